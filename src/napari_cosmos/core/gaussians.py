"""Gaussians that share one covariance matrix, fitted to host arrays or to batches of tensors."""

from typing import NamedTuple

import numpy as np

from .arrays import Array, get_namespace

MAX_RIDGE_INCREASES = 8


class TiedGaussians(NamedTuple):
    """`slopes @ x + offsets` is each component's log density at x, up to a term that all share."""

    slopes: Array
    offsets: Array
    proportions: Array
    whitening: Array
    """The inverse of the covariance's Cholesky factor."""
    precision: Array


def fit_tied_gaussians(
    points: Array, scatter: Array, memberships: Array, min_ridge: Array, relative_ridge: float = 0
) -> TiedGaussians:
    """Run the maximisation step of expectation maximisation, in the precision of `scatter`.

    `scatter` is `points.mT @ points` over the cell count, and `memberships` has the shape
    (..., components, cells). The covariance's trace is increased by `min_ridge`, and by
    `relative_ridge` times itself.
    """
    cell_count, width = points.shape[-2:]
    sizes = memberships.sum(-1, dtype=scatter.dtype)[..., None] + 1e-6
    means, proportions = memberships @ points / sizes, sizes / cell_count
    covariance = scatter - (means * proportions).mT @ means
    ridge = min_ridge + relative_ridge * abs(compute_traces(covariance))
    whitening = _invert_cholesky_factors(covariance, ridge / width)
    precision = whitening.mT @ whitening
    slopes = means @ precision
    offsets = (slopes * means).sum(-1)[..., None] / -2
    return TiedGaussians(slopes, offsets, proportions, whitening, precision)


def compute_traces(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1).sum(-1)[..., None, None]


def _invert_cholesky_factors(covariance: Array, ridge: Array) -> Array:
    """Not LU: MKL's batched LU fails past 150 dimensions once the thread count has been set."""
    xp = get_namespace(covariance)
    identity = xp.eye(covariance.shape[-1], device=covariance.device)
    if xp is np:
        return np.linalg.inv(np.linalg.cholesky(covariance + ridge * identity))
    for _ in range(MAX_RIDGE_INCREASES):
        factors, errors = xp.linalg.cholesky_ex(covariance.addcmul(identity, ridge))
        if not errors.any():
            break
        # With no variance within components, float32 rounding can make the covariance indefinite.
        ridge = xp.where(errors[:, None, None] > 0, 10 * ridge, ridge)
    return xp.linalg.solve_triangular(factors, identity, upper=False)

"""Batches of tied Gaussian mixtures, alone or under a Potts prior (a hidden Markov field).

scikit-learn's has no such prior, and fits one mixture at a time on the CPU. Memberships have the
shape fits x components x cells. Points are cells x dimensions, or one such matrix for each fit.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..gaussians import compute_traces, fit_tied_gaussians
from .sparse import SparseMatrix

RIDGE = 1e-3
CONVERGENCE_TOLERANCE = 1e-4
# Subnormal probabilities slow the CPU down.
MIN_LOG_ODDS = -30
ABSENT_LOG_ODDS = -1e30
KMEANS_TRIAL_COUNT = 4


class Mixtures(NamedTuple):
    posteriors: Tensor
    log_likelihood: Tensor
    """The mean over cells, less a constant."""

    @property
    def labels(self) -> Tensor:
        return find_best_components(self.posteriors)


class PottsPrior(NamedTuple):
    average: SparseMatrix
    cost: float
    """A cell's log prior is this times the mean posterior of its neighbours."""
    max_evidence: float
    """A cell's own values favour one component over another by at most this log ratio."""


def encode_one_hot(labels: Tensor, count: int) -> Tensor:
    """Turn labels of shape (..., cells) into memberships of shape (..., count, cells)."""
    shape = (*labels.shape[:-1], count, labels.shape[-1])
    return torch.zeros(shape, device=labels.device).scatter_(-2, labels.unsqueeze(-2), 1)


def find_best_components(scores: Tensor) -> Tensor:
    """Return `scores.argmax(-2)`, which torch does not vectorise on the CPU."""
    ranks = torch.arange(scores.shape[-2] - 1, -1, -1, device=scores.device, dtype=scores.dtype)
    return (len(ranks) - 1 - _mark_maxima(scores).mul_(ranks[:, None]).amax(-2)).long()


def average_memberships(average: SparseMatrix, memberships: Tensor) -> Tensor:
    return (average @ memberships.flatten(0, 1).T).T.unflatten(0, memberships.shape[:2])


def fit_mixtures(
    points: Tensor, memberships: Tensor, max_iterations: int, prior: PottsPrior | None = None
) -> Mixtures:
    """Run expectation maximisation on centred `points`. A component that starts empty stays so."""
    scatter, transposed = points.mT @ points / points.shape[-2], points.mT.contiguous()
    min_ridge = 1e-6 * compute_traces(scatter) + 1e-30
    exclusion = (memberships.sum(2, keepdim=True) == 0) * ABSENT_LOG_ODDS
    result = Mixtures(memberships, points.new_full((len(memberships),), -torch.inf))
    is_active = torch.ones(len(memberships), dtype=torch.bool, device=points.device)
    active_count = len(memberships)
    for _ in range(max_iterations):
        fit = fit_tied_gaussians(points, scatter, result.posteriors, min_ridge, RIDGE)
        offsets = fit.offsets + exclusion
        odds = (fit.slopes @ transposed).add_(offsets if prior else offsets + fit.proportions.log())
        if prior:
            odds.clamp_(min=odds.amax(1, keepdim=True) - prior.max_evidence).add_(exclusion)
            odds.add_(average_memberships(prior.average, result.posteriors), alpha=prior.cost)
        top = odds.amax(1, keepdim=True)
        total = odds.sub_(top).clamp_min_(MIN_LOG_ODDS).exp_().sum(1, keepdim=True)
        log_precision = fit.whitening.diagonal(dim1=1, dim2=2).log().sum(1)
        log_likelihood = top.add_(total.log()).mean((1, 2)) + log_precision
        log_likelihood.sub_((fit.precision * scatter).sum((1, 2)), alpha=0.5)
        updated = Mixtures(odds.div_(total), log_likelihood)
        if active_count < len(memberships):  # a converged fit must not depend on its batch
            masks = (is_active[:, None, None], is_active)
            updated = Mixtures(*map(torch.where, masks, updated, result))
        is_active = (updated.log_likelihood - result.log_likelihood).abs() >= CONVERGENCE_TOLERANCE
        result = updated
        if not (active_count := int(is_active.sum())):
            break
    return result


def draw_kmeans_quantiles(rng: np.random.Generator, cell_count: int, count: int) -> np.ndarray:
    """Draw the random numbers of one k-means++ start on the host, so that all devices agree."""
    first = np.full((1, KMEANS_TRIAL_COUNT), (rng.integers(cell_count) + 0.5) / cell_count)
    return np.vstack([first, rng.random((count - 1, KMEANS_TRIAL_COUNT))])


def run_kmeans(points: Tensor, quantiles: Tensor, iteration_count: int) -> Tensor:
    """Return memberships from greedy k-means++ and Lloyd's iterations, for each of `quantiles`."""
    fit_count, count, _ = quantiles.shape
    fits = torch.arange(fit_count, device=points.device)
    batched, transposed = points.expand(fit_count, -1, -1), points.mT.contiguous()
    norms = transposed.square().sum(-2, keepdim=True)

    def score_centers(centers: Tensor) -> Tensor:
        return (centers @ transposed).sub_(centers.square().sum(2, keepdim=True), alpha=0.5)

    # An upper bound of all squared distances, so that the first draw is uniform.
    nearest = (4 * norms.amax() + 1e-30).expand(fit_count, points.shape[-2])
    chosen = []
    for draws in quantiles.unbind(1):
        # In fixed point: a GPU's cumulative sum of floats differs between runs.
        cumulative = (nearest / nearest.amax(1, keepdim=True).clamp_min(1e-30) * 2**30).long()
        cumulative = cumulative.cumsum(1)
        indices = torch.searchsorted(cumulative, (draws * cumulative[:, -1:]).long())
        trials = batched[fits[:, None], indices.clamp_max(points.shape[-2] - 1)]
        distances = norms.sub(score_centers(trials), alpha=2).clamp_min_(0)
        best = distances.clamp_(max=nearest[:, None]).sum(2).argmin(1)
        chosen.append(trials[fits, best])
        nearest = distances[fits, best]
    centers = torch.stack(chosen, dim=1)
    for _ in range(iteration_count - 1):
        members = _mark_maxima(score_centers(centers))
        centers = members @ points / members.sum(2, keepdim=True).clamp_min(1)
    return encode_one_hot(find_best_components(score_centers(centers)), count)


def _mark_maxima(scores: Tensor) -> Tensor:
    return torch.eq(scores, scores.amax(-2, keepdim=True), out=torch.empty_like(scores))

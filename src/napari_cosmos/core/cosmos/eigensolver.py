"""The smallest eigenpairs of a normalised graph Laplacian, in float32 on any device.

Chebyshev-filtered subspace iteration (Zhou et al. 2006). ARPACK runs only on the host, and
`torch.lobpcg` needs a dense decomposition after each product with the matrix.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..arrays import upload_like
from ..components import decompose_symmetric
from ..progress import report_progress
from .sparse import SparseMatrix

BLOCK_SIZE = 32
MAX_ITERATIONS, MAX_DEGREE = 30, 300
# One filter amplifies by at most this, so that float32 still separates the vectors.
MAX_AMPLIFICATION = 1e4
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 1e-6


def find_smallest_eigenpairs(
    adjacency: SparseMatrix, null_vector: Tensor, count: int
) -> tuple[np.ndarray, Tensor]:
    """Return up to `count` eigenpairs of I - `adjacency`, apart from its unit `null_vector`."""
    size = len(null_vector)
    start = np.random.default_rng(0).random((size, min(BLOCK_SIZE, size - 1)), np.float32) - 0.5
    vectors = upload_like(start, null_vector)
    for iteration in range(MAX_ITERATIONS):
        report_progress("Diffusing", iteration / MAX_ITERATIONS)
        basis = torch.linalg.qr(torch.cat([null_vector[:, None], vectors], dim=1)).Q[:, 1:]
        products = basis - adjacency @ basis
        values, rotation = (each[..., ::-1] for each in decompose_symmetric(basis.T @ products))
        rotation = upload_like(rotation, basis)
        eigenvectors = basis @ rotation
        residuals = products @ rotation - eigenvectors * upload_like(values, basis)
        cutoff = float(np.clip(values[-1], ABSOLUTE_TOLERANCE, 1.9))
        residual = float(residuals[:, :count].square().sum(0).max().sqrt())
        if residual < max(RELATIVE_TOLERANCE * cutoff, ABSOLUTE_TOLERANCE):
            break
        vectors = _apply_filter(adjacency, eigenvectors, cutoff)
    return values[:count], eigenvectors[:, :count]


def _apply_filter(adjacency: SparseMatrix, vectors: Tensor, cutoff: float) -> Tensor:
    """Damp the Laplacian's eigenvalues from `cutoff` to 2, which are mapped onto [-1, 1]."""
    scale, shift = 2 / (2 - cutoff), cutoff / (2 - cutoff)
    degree = min(int(math.acosh(MAX_AMPLIFICATION) / math.acosh(scale + shift)), MAX_DEGREE)
    doubled = adjacency.replace_data(2 * scale * adjacency.data)
    previous, current = vectors, (doubled @ vectors).div_(2).add_(vectors, alpha=shift)
    for _ in range(degree - 1):
        following = (doubled @ current).add_(current, alpha=2 * shift).sub_(previous)
        previous, current = current, following
    return current

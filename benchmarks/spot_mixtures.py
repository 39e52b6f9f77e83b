"""Simulated spots with known cell-type fractions. This module needs no anndata."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import gen_batches

CELLS_PER_TYPE, MARKER_FOLD, PLATFORM_LOG_SD = 40, 12, 0.5


class Mixtures(NamedTuple):
    spot_counts: sp.csr_matrix
    fractions: np.ndarray
    cell_counts: sp.csr_matrix
    cell_codes: np.ndarray


def generate_mixtures(
    spot_count: int, type_count: int, gene_count: int, depth: float = 1500, seed: int = 0
) -> Mixtures:
    """Generate a reference, and spots whose genes each have a random platform factor."""
    rng = np.random.default_rng(seed)
    is_marker = np.arange(gene_count) % (2 * type_count) == np.arange(type_count)[:, None]
    profiles = rng.lognormal(0, 0.7, gene_count) * np.where(is_marker, MARKER_FOLD, 1)
    profiles /= profiles.sum(axis=1, keepdims=True)
    codes = np.arange(type_count).repeat(CELLS_PER_TYPE)
    cells = sp.csr_matrix(rng.poisson(2 * gene_count * profiles[codes]), dtype=np.float32)
    profiles *= rng.lognormal(0, PLATFORM_LOG_SD, gene_count)
    fractions = rng.dirichlet(np.full(type_count, 1.5 / type_count), spot_count)
    blocks = [
        sp.csr_matrix(rng.poisson(depth * fractions[rows] @ profiles), dtype=np.float32)
        for rows in gen_batches(spot_count, 5000)
    ]
    return Mixtures(sp.vstack(blocks, "csr"), fractions, cells, codes)

"""Moran's I of many features, with permutation P values that need no sampling."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from ..adjacency import find_spatial_edges
from ..progress import report_progress

# The dense values of one block of cells fit in the processor's cache.
BLOCK_VALUE_COUNT, MIN_BLOCK_SIZE = 2**18, 64
# The variance is undefined for fewer.
MIN_CELL_COUNT = 4


class _Sums(NamedTuple):
    """Sums that add over sections. The last three are cumulants of `cross_product`."""

    square_sum: np.ndarray
    cross_product: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    third_cumulant: np.ndarray


def compute_morans_i(
    values: sp.csr_array, xy: np.ndarray, sections: Iterable[np.ndarray], n_neighbors: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's I, its z score, and the upper tail under permutation.

    Values are centered and permuted within each of `sections`, which are arrays of row indices.
    The tail allows for skewness: in a normal tail, two adjacent cells would make a rare feature
    significant. Constant features give NaN.
    """
    from scipy.stats import pearson3

    sums = _Sums(*np.sum([_sum_section(values, xy, rows, n_neighbors) for rows in sections], 0))
    with np.errstate(all="ignore"):
        z = (sums.cross_product - sums.mean) / np.sqrt(sums.variance)
        skewness = np.nan_to_num(sums.third_cumulant / sums.variance**1.5)
        return sums.cross_product / sums.square_sum, z, pearson3.sf(z, skewness)


def _sum_section(values: sp.csr_array, xy: np.ndarray, rows: np.ndarray, n_neighbors: int) -> _Sums:
    report_progress("Linking neighbours", 0)
    # In tree order, a block of cells has most of its neighbors within the block.
    rows = rows[KDTree(xy[rows], balanced_tree=False).indices]
    n, (sources, targets) = len(rows), find_spatial_edges(xy[rows], n_neighbors)
    weights = sp.csr_array((1 / np.bincount(sources)[sources], (sources, targets)), (n, n))
    symmetric = sp.csr_array(weights + weights.T)
    upper = sp.csr_array(sp.triu(symmetric, 1), dtype=np.float32)
    cross_product, m2, m3, m4 = _sum_products(values, rows, upper)

    # Cliff and Ord (1981), for weights whose sum is n.
    s1, s2 = np.square(symmetric.data).sum() / 2, np.square(symmetric.sum(axis=1)).sum()
    plain = n * ((n * n - 3 * n + 3) * s1 - n * s2 + 3 * n * n)
    kurtotic = (n * n - n) * s1 - 2 * n * s2 + 6 * n * n
    second_moment = (plain * m2**2 - kurtotic * n * m4) / ((n - 1) * (n - 2) * (n - 3) * n * n)
    mean = -m2 / (n - 1)
    # As for independent values: one term for single edges, and one for triangles.
    triangles = (symmetric @ symmetric).multiply(symmetric).sum()
    third_cumulant = (symmetric.data**3).sum() / 2 * (m3 / n) ** 2 + triangles * (m2 / n) ** 3
    return _Sums(m2, cross_product, mean, second_moment - mean**2, third_cumulant)


def _sum_products(values: sp.csr_array, rows: np.ndarray, upper: sp.csr_array) -> np.ndarray:
    """Return x'Wx and the sums of the second to fourth powers, for the centered `values[rows]`."""
    section = values if len(rows) == values.shape[0] else values[rows]
    mean = (np.bincount(section.indices, section.data, values.shape[1]) / len(rows)).astype("f4")
    totals = np.zeros((4, values.shape[1]))
    block_size = max(BLOCK_VALUE_COUNT // values.shape[1], MIN_BLOCK_SIZE)
    for start in range(0, len(rows), block_size):
        report_progress("Measuring autocorrelation", start / len(rows))
        block = upper[start : start + block_size]
        size = block.shape[0]
        # The block's own cells come first, as `upper` links only to later cells.
        cells = np.union1d(np.arange(start, start + size), block.indices)
        local = (block.data, cells.searchsorted(block.indices), block.indptr)
        centered = values[rows[cells]].toarray()
        centered -= mean
        own, lagged = centered[:size], sp.csr_array(local, (size, len(cells))) @ centered
        totals[0] += np.einsum("ij,ij->j", own, lagged)
        squares = np.square(own, out=lagged)
        totals[1] += squares.sum(axis=0)
        totals[2] += np.einsum("ij,ij->j", squares, own)
        totals[3] += np.einsum("ij,ij->j", squares, squares)
    # A constant feature leaves only the rounding error of its mean.
    return totals * (totals[1] > len(rows) * np.square(1e-6 * mean))

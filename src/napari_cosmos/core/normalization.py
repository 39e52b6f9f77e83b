"""Normalisations that keep zeros at zero, for scipy's CSR arrays and for `SparseMatrix`.

scanpy's own run parallel numba code, which needs seconds to compile and can abort the process when
a worker thread and napari enter numba together. The tests compare these with scanpy's results.
"""

import numpy as np
import scipy.sparse as sp

from .arrays import Array, download, get_namespace, upload_like

TF_IDF_SCALE = 10_000
ROW_CHUNK_SIZE = 1024


def _divide_rows(matrix: Array, divisors: Array) -> Array:
    """Divide each row by its entry in `divisors`, which may be zero for an empty row."""
    if not sp.issparse(matrix):
        return matrix.replace_data(matrix.data / divisors.index_select(0, matrix.row_indices))
    data, divisors = np.empty_like(matrix.data), divisors.astype(matrix.dtype)
    # np.repeat holds the GIL, and would freeze the window if given a whole matrix.
    for first_row in range(0, matrix.shape[0], ROW_CHUNK_SIZE):
        starts = matrix.indptr[first_row : first_row + ROW_CHUNK_SIZE + 1]
        entries = slice(starts[0], starts[-1])
        repeated = np.repeat(divisors[first_row : first_row + ROW_CHUNK_SIZE], np.diff(starts))
        np.divide(matrix.data[entries], repeated, out=data[entries])
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def compute_median_depth(counts: Array) -> float:
    depth = download(counts.sum(axis=1))
    return float(np.median(depth[depth > 0]))


def normalize_depth(counts: Array, total: float | None = None) -> Array:
    """Scale each cell to `total`, or else to the median total."""
    if counts.shape[1] == 1:  # a single feature would become constant
        return counts
    return _divide_rows(counts, counts.sum(axis=1) / (total or compute_median_depth(counts)))


def compute_centered_log_ratio(counts: Array) -> Array:
    """Return log(1 + count / the cell's geometric mean), as Seurat and muon do."""
    log_means = counts.log1p().sum(axis=1) / counts.shape[1]
    return _divide_rows(counts, get_namespace(counts).exp(log_means)).log1p()


def compute_inverse_frequency(counts: Array) -> np.ndarray:
    return counts.shape[0] / download(counts.sum(axis=0)).clip(np.finfo(np.float32).eps)


def compute_tf_idf(counts: Array, idf: np.ndarray | None = None) -> Array:
    """Return log(1 + 10,000 x term frequency x inverse document frequency), as Signac does."""
    weighted = _divide_rows(counts, counts.sum(axis=1))
    factors = TF_IDF_SCALE * (compute_inverse_frequency(counts) if idf is None else idf)
    factors = factors if sp.issparse(counts) else upload_like(factors, counts)
    weighted.data *= factors[weighted.indices]
    return weighted.log1p()

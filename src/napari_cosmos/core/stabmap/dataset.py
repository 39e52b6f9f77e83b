"""One dataset of a mosaic, and its scaling."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from ..centered_matrix import CenteredMatrix, compute_column_moments, split_row_blocks
from ..progress import report_progress
from .params import StabMapParams

UNLABELED = -1
# The relative standard deviation of a constant feature after float32 rounding.
CONSTANT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Dataset:
    values: CenteredMatrix
    modality: np.ndarray
    """The modality index of each feature."""
    informative: np.ndarray
    """Mask of the features to use when there are more than `n_variable_genes`."""
    labels: np.ndarray | None = None
    """The class index of each cell, or `UNLABELED`."""
    scores: np.ndarray | None = None
    """Precomputed scores that replace the principal components of a reference."""
    units: np.ndarray | None = None
    """Factors that convert `values` back to expression levels, or NaN where there are none."""

    @property
    def n_cells(self) -> int:
        return self.values.shape[0]


def compute_mean_and_std(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and standard deviation, which is exactly 0 for a constant."""
    cell_count = matrix.shape[0]
    mean, squares = compute_column_moments(matrix)
    deviation = np.sqrt(np.maximum(squares - cell_count * mean**2, 0) / (cell_count - 1))
    return mean, np.where(deviation > CONSTANT_TOLERANCE * np.abs(mean), deviation, 0)


def standardize_features(
    matrix: sp.csr_array, mean: np.ndarray, deviation: np.ndarray, params: StabMapParams
) -> sp.csr_array:
    """Clip and scale `matrix`. It stays sparse, since `CenteredMatrix` subtracts the means."""
    cell_count = matrix.shape[0]
    scale = deviation if params.center else np.hypot(deviation, mean / (1 - 1 / cell_count) ** 0.5)
    factor = 1 / np.where(deviation > 0, scale if params.scale else 1, np.inf)
    clip_radius = params.clip * deviation if params.clip else np.inf
    low, high, factor = np.array([mean - clip_radius, mean + clip_radius, factor], matrix.dtype)
    data = np.empty_like(matrix.data)
    for entries in split_row_blocks(matrix.nnz, 4):
        columns = matrix.indices[entries].astype(np.intp)
        data[entries] = matrix.data[entries].clip(low[columns], high[columns]) * factor[columns]
        report_progress("Scaling", entries.start / matrix.nnz)
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)

"""A sparse matrix that acts as if its column means had been subtracted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from .progress import report_progress

BLOCK_ENTRIES = 1 << 22
# Above this feature count, randomized SVD replaces the Gram matrix decomposition.
MAX_EXACT_FEATURE_COUNT = 2500


def split_row_blocks(row_count: int, entries_per_row: float, min_size: int = 1) -> Iterator[slice]:
    """Yield row slices of about `BLOCK_ENTRIES` entries, to bound memory and cancellation delay."""
    size = max(int(BLOCK_ENTRIES / max(entries_per_row, 1)), min_size)
    return (slice(start, start + size) for start in range(0, row_count, size))


@dataclass(frozen=True)
class CenteredMatrix:
    matrix: sp.csr_array
    mean: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray | sp.csr_array) -> Self:
        matrix = sp.csr_array(values)
        return cls(matrix, sum_columns(matrix, np.positive)[0] / matrix.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def is_wide(self) -> bool:
        return self.shape[1] > MAX_EXACT_FEATURE_COUNT

    def select_columns(self, columns: np.ndarray) -> Self:
        if np.array_equal(columns, np.arange(self.shape[1])):
            return self
        return type(self)(self.matrix[:, columns], self.mean[columns])

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        """Select `rows`, keeping the column means of the whole matrix."""
        return type(self)(self.matrix[rows], self.mean)

    def to_dense(self) -> np.ndarray:
        values = self.matrix.toarray()
        values -= self.mean.astype(values.dtype)
        return values

    def multiply(self, weights: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Multiply by `weights`, selecting `columns` per block to avoid a full copy."""
        row_count, dtype = self.shape[0], self.matrix.dtype
        product = np.empty((row_count, weights.shape[1]), dtype)
        weights = np.ascontiguousarray(weights, dtype)
        for rows in split_row_blocks(row_count, self.matrix.nnz / row_count):
            block = self.select_rows(rows)
            block = block if columns is None else block.select_columns(columns)
            product[rows] = block.matrix @ weights - (block.mean @ weights).astype(dtype)
            report_progress("Projecting", rows.start / row_count)
        return product

    def multiply_transposed(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(self.matrix.dtype, copy=False)
        return self.matrix.T @ values - np.outer(self.mean, values.sum(axis=0, dtype=float))

    def compute_gram(self) -> np.ndarray:
        """Return the Gram matrix, from dense blocks, which multiply faster than sparse ones."""
        row_count, feature_count = self.shape
        gram = np.zeros((feature_count, feature_count))
        for rows in split_row_blocks(row_count, feature_count):
            block = self.select_rows(rows).to_dense()
            gram += block.T @ block
            report_progress("Reducing", rows.start / row_count)
        return gram


def sum_columns(matrix: sp.csr_array, *functions: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return a row of float64 column sums for each of `functions` of the stored values."""
    sums = np.zeros((len(functions), matrix.shape[1]))
    # In blocks whose float64 copies fit the CPU cache.
    for entries in split_row_blocks(matrix.nnz, 32):
        columns = matrix.indices[entries].astype(np.intp)
        values = matrix.data[entries].astype(float)
        sums += [np.bincount(columns, function(values), matrix.shape[1]) for function in functions]
    return sums


def compute_column_moments(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and sum of squares."""
    sums, squares = sum_columns(matrix, np.positive, np.square)
    return sums / matrix.shape[0], squares

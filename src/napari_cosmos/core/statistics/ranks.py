"""Sort each feature once, after which a group's rank sum needs only the group's own values."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp
from joblib import cpu_count

from ..centered_matrix import sum_columns
from .permutation import ScoreDistribution, describe_scores

# Row blocks with this many entries are transposed within the CPU cache.
BLOCK_ENTRY_COUNT = 1 << 21
# Threads help only above this mean entry count per column; below it, the GIL dominates.
MIN_THREADED_COLUMN_SIZE = 2000


@dataclass(frozen=True, eq=False)
class Scores:
    """Each feature's scores for a permutation test: its mean ranks, or its values."""

    levels: list[np.ndarray]
    """The sorted distinct non-zero values of each feature."""
    scores: list[np.ndarray]
    """The score of each level, less that of the feature's zeros."""
    zero_rank: np.ndarray
    distribution: ScoreDistribution
    moments: np.ndarray
    """Per feature: the positive count, the sum, the sum of squares and the sum after `undo_log`."""

    @classmethod
    def from_values(
        cls, values: sp.csr_array, undo_log: Callable[[np.ndarray], np.ndarray], use_ranks: bool
    ) -> Self:
        """Score `values`, which must have no stored zeros."""

        def score_column(_: int, column: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[float]]:
            zero_count = values.shape[0] - len(column)
            negative_count = int(column.searchsorted(np.float32(0)))
            is_last = np.ones(len(column), bool)
            np.not_equal(column[1:], column[:-1], out=is_last[:-1])
            ends = is_last.nonzero()[0] + 1
            levels, counts = column[ends - 1], ends.astype(float)
            counts[1:] -= ends[:-1]
            zero_rank = negative_count + (zero_count + 1) / 2
            if use_ranks:
                scores = ends - counts / 2 + (0.5 - zero_rank)
                scores[levels.searchsorted(np.float32(0)) :] += zero_count
            else:
                scores = levels.astype(float)
            weighted = counts * levels
            summary = [
                zero_rank,
                len(column) - negative_count,
                weighted.sum(),
                (weighted * levels).sum(),
                (counts * undo_log(levels)).sum(),
                *describe_scores(scores, counts, zero_count),
            ]
            return levels, scores.astype(np.float32) if use_ranks else levels, summary

        levels, scores, summaries = zip(*_map_sorted_columns(values, score_column), strict=True)
        table = np.array(summaries, float).T
        return cls(list(levels), list(scores), table[0], ScoreDistribution(*table[5:]), table[1:5])

    def sum_scores(self, rows: sp.csr_array) -> np.ndarray:
        """Return each feature's sum of `scores` over `rows`, a row subset of the values."""

        def sum_column(feature: int, column: np.ndarray) -> float:
            indices = self.levels[feature].searchsorted(column)
            return self.scores[feature][indices].sum(dtype=float)

        return np.array(_map_sorted_columns(rows, sum_column))


def compute_moments(rows: sp.csr_array, undo_log: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return `Scores.moments` for `rows`, a row subset of the values."""
    # `undo_log` gets the stored precision, so that the subset's sums cancel those of all rows.
    return sum_columns(
        rows, lambda x: x > 0, np.positive, np.square, lambda x: undo_log(x.astype(rows.dtype))
    )


def _map_sorted_columns[T](values: sp.csr_array, func: Callable[[int, np.ndarray], T]) -> list[T]:
    row_count, feature_count = values.shape
    size = max(BLOCK_ENTRY_COUNT, 500 * feature_count)
    splits = np.searchsorted(values.indptr, np.arange(size, values.nnz, size))
    boundaries = np.unique([0, *splits, row_count])

    def transpose_block(rows: tuple[int, int]) -> tuple[np.ndarray, list[int]]:
        starts = values.indptr[rows[0] : rows[1] + 1]
        entries = slice(starts[0], starts[-1])
        block = sp.csr_array((len(starts) - 1, feature_count), dtype=values.dtype)
        # The constructor would copy these.
        block.data, block.indices = values.data[entries], values.indices[entries]
        block.indptr = starts - starts[0]
        columns = block.tocsc()
        return columns.data, columns.indptr.tolist()

    def map_columns(features: Iterable[int]) -> list[T]:
        results = []
        for feature in features:
            column = np.concatenate([data[ptr[feature] : ptr[feature + 1]] for data, ptr in blocks])
            column.sort()
            results.append(func(feature, column))
        return results

    thread_count = cpu_count() if values.nnz > MIN_THREADED_COLUMN_SIZE * feature_count else 1
    with ThreadPoolExecutor(thread_count) as pool:
        blocks = list(pool.map(transpose_block, pairwise(boundaries)))
        chunks = np.array_split(np.arange(feature_count), 8 * thread_count)
        return list(chain.from_iterable(pool.map(map_columns, map(np.ndarray.tolist, chunks))))

"""Exact nearest neighbors, of host arrays and of device tensors.

scikit-learn's search is slower: it works in float64, and pushes every distance to a heap.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from .arrays import Array, get_namespace
from .progress import report_progress

STAGE = "Finding neighbours"


def search_exhaustively(
    queries: Array,
    points: Array,
    count: int,
    chunks: Iterable[slice],
    offsets: Array | float = 0,
    *,
    excludes_diagonal: bool = False,
    map_chunks: Callable[..., Iterable[slice]] = map,
) -> Array:
    """Return each query's `count` first `points`, by squared distance less their `offsets`.

    `chunks` partitions the queries, and `map_chunks` may be a thread pool's `map`. With
    `excludes_diagonal`, query i does not find point i.
    """
    xp = get_namespace(points)
    # The query's own norm is the same for every point, so it is omitted.
    half_norms = ((points * points).sum(1) - offsets) / 2
    dtype = np.int32 if xp is np else xp.int64
    neighbors = xp.empty((len(queries), count), dtype=dtype, device=points.device)
    # numpy has no addmm, so the norms are one more row of the product.
    weights = np.vstack([-points.T, half_norms]) if xp is np else points.T

    def search_chunk(rows: slice) -> slice:
        if xp is np:
            augmented = np.column_stack([queries[rows], np.ones(len(queries[rows]))])
            scores = augmented.astype(weights.dtype) @ weights
        else:
            scores = xp.addmm(half_norms, queries[rows], weights, alpha=-1)
        if excludes_diagonal:  # in the flattened scores, the diagonal has a constant stride
            scores.reshape(-1)[rows.start :: len(points) + 1][: len(scores)] = math.inf
        neighbors[rows] = select_smallest(scores, count)
        return rows

    for rows in map_chunks(search_chunk, chunks):
        report_progress(STAGE, rows.start / len(queries))
    return neighbors


def select_smallest(scores: Array, count: int) -> Array:
    """Find each row's `count` smallest, within the `count` column groups of smallest minimum."""
    xp, (row_count, column_count) = get_namespace(scores), scores.shape
    if (group_size := int(0.6 * math.sqrt(column_count / count))) < 2:
        return _find_smallest(scores, count)
    group_count = column_count // group_size
    grouped_count = group_size * group_count
    minima = xp.amin(scores[:, :grouped_count].reshape(row_count, group_size, group_count), 1)
    columns = xp.arange(column_count, device=scores.device)
    members = _find_smallest(minima, count)[:, :, None] + columns[:grouped_count:group_count]
    ungrouped = xp.broadcast_to(columns[grouped_count:], (row_count, column_count - grouped_count))
    members = xp.hstack([members.reshape(row_count, -1), ungrouped])
    return _gather(members, _find_smallest(_gather(scores, members), count))


def _find_smallest(scores: Array, count: int) -> Array:
    if isinstance(scores, np.ndarray):
        columns = np.argpartition(scores, count - 1, axis=1)[:, :count]
        return _gather(columns, _gather(scores, columns).argsort(axis=1))
    if count == 1:  # topk has a large cost for each row on the CPU
        return scores.min(1, keepdim=True).indices
    return scores.topk(count, largest=False).indices


def _gather(values: Array, columns: Array) -> Array:
    is_host = isinstance(values, np.ndarray)
    return np.take_along_axis(values, columns, 1) if is_host else values.gather(1, columns)

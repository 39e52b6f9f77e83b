"""Run the neighbor search on the host's threads. It dominates a large projection's run time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.preprocessing import normalize
from threadpoolctl import ThreadpoolController

from ..centered_matrix import split_row_blocks
from ..search import search_exhaustively

BLAS = ThreadpoolController().select(user_api="blas")


def find_nearest(
    queries: np.ndarray, points: np.ndarray, count: int, metric: str = "euclidean"
) -> np.ndarray:
    """Return the indices of each query's `count` nearest `points`, nearest first."""
    count, offsets = min(count, len(points)), 0
    if metric == "cosine":
        points = normalize(points)
        offsets = (points * points).sum(1)  # cancels the norms, so the dot product ranks
    chunks = split_row_blocks(len(queries), 2 * len(points), min_size=16)
    thread_count = max((library["num_threads"] for library in BLAS.info()), default=1)
    with BLAS.limit(limits=1), ThreadPoolExecutor(thread_count) as pool:
        return search_exhaustively(queries, points, count, chunks, offsets, map_chunks=pool.map)

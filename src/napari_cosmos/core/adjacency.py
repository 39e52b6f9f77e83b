"""Neighbor lists and their sparse adjacency matrices."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

TIE_TOLERANCE = 1e-3
# The largest number of equidistant cells on a square or hexagonal grid, at typical `n_neighbors`.
MAX_TIE_COUNT = 12
CHUNK_SIZE = 1 << 16


def find_spatial_edges(xy: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return edges, 2 x E, to each cell's `n_neighbors` nearest cells and any tied with the last.

    On a grid nearly every cell has such ties; keeping all of them favors no direction or row
    order.
    """
    cell_count = len(xy)
    n_neighbors = min(n_neighbors, cell_count - 1)
    tree, edges = KDTree(xy, balanced_tree=False), []
    # Querying in tree order improves cache locality.
    for cells in np.array_split(tree.indices, -(-cell_count // CHUNK_SIZE)):
        for extra_count in (1, MAX_TIE_COUNT):
            ranks = range(1, min(n_neighbors + 1 + extra_count, cell_count) + 1)
            distances, targets = tree.query(xy[cells], ranks, workers=-1)
            is_linked = distances <= distances[:, [n_neighbors]] * (1 + TIE_TOLERANCE)
            has_more = is_linked[:, -1] & (extra_count < MAX_TIE_COUNT)
            sources = np.broadcast_to(cells[:, None], targets.shape)
            is_linked &= (targets != sources) & ~has_more[:, None]
            edges.append(np.stack([sources[is_linked], targets[is_linked]]))
            cells = cells[has_more]
    return np.hstack(edges)


def build_adjacency(
    neighbors: np.ndarray, values: np.ndarray | None = None, n_columns: int | None = None
) -> sp.csr_array:
    """Return `neighbors` as a matrix of `values`, or of ones; it is square by default."""
    point_count, count = neighbors.shape
    entries = np.ones(neighbors.size, np.float32) if values is None else values.flatten()
    indptr = np.arange(point_count + 1) * count
    shape = (point_count, n_columns or point_count)
    return sp.csr_array((entries, neighbors.flatten(), indptr), shape=shape)


def compute_neighbor_mean(neighbors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` that each row of `neighbors` lists."""
    means = build_adjacency(neighbors, n_columns=len(values)) @ values
    means /= neighbors.shape[1]
    return means

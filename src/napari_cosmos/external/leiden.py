"""Leiden community detection (Traag et al. 2019)."""

import numpy as np
import scipy.sparse as sp

from ..core.progress import report_progress

ITERATION_COUNT = 2


def run_leiden(affinities: sp.csr_array, resolution: float, seed: int) -> np.ndarray:
    """Maximize modularity, and return each cell's cluster, numbered from 0."""
    from graspologic_native import leiden_csr

    graph, cell_count = affinities.astype(np.float64).sorted_indices(), affinities.shape[0]
    _, clusters = leiden_csr(
        graph.indptr.astype(np.int64),
        graph.indices.astype(np.int32),
        graph.data,
        cell_count,
        resolution=resolution,
        iterations=ITERATION_COUNT,
        seed=seed,
    )
    report_progress("Clustering", 1)
    return np.array([clusters[cell] for cell in range(cell_count)])

"""The two-dimensional UMAP layout of an embedding."""

import warnings

import numpy as np

from ..core.progress import progress_range

MAX_CELL_COUNT = 15_000
NEIGHBOR_COUNT = 15
EPOCH_COUNT = 100


def compute_umap(points: np.ndarray, metric: str, seed: int) -> np.ndarray:
    from sklearn.preprocessing import normalize

    from ..core.stabmap.search import find_nearest
    from .worker_process import run_in_subprocess

    points = normalize(points) if metric == "cosine" else points
    neighbor_count = min(NEIGHBOR_COUNT + 1, len(points) - 1)  # UMAP counts the cell itself
    with progress_range(0, 0.2):
        neighbors = find_nearest(points, points, neighbor_count)
    distances = np.column_stack([np.linalg.norm(points - points[n], axis=1) for n in neighbors.T])
    centered = points - points.mean(axis=0)
    init = np.resize(np.linalg.svd(centered, full_matrices=False)[0][:, :2].T, (2, len(points))).T

    def fit_layout() -> np.ndarray:
        # The first import after an install compiles numba code for about a minute.
        from umap import UMAP

        warnings.filterwarnings("ignore", r"precomputed_knn\[2\]")  # only transform() needs it
        model = UMAP(
            n_neighbors=neighbor_count,
            precomputed_knn=(neighbors, distances),
            init=10 * init / np.abs(init).max(),
            min_dist=0.3,
            n_epochs=EPOCH_COUNT,
            compatibility_layout=True,
            random_state=seed,
            n_jobs=1,
        )
        return model.fit_transform(points).astype(float)

    with progress_range(0.3, 1):
        return run_in_subprocess(fit_layout, "Laying out the UMAP")

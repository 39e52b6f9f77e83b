"""Cluster an embedding into domains. Leiden and k-means run on the host."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from torch import Tensor

from ..arrays import download
from ..components import compute_pca_scores
from ..errors import CosmosError
from ..progress import progress_range, report_progress
from ..sampling import sample_row_indices
from .affinity import build_affinity_graph
from .borders import ClusteringInputs
from .device import upload
from .hierarchy import Hierarchy, renumber_by_size
from .mixture import encode_one_hot, fit_mixtures
from .neighbors import average_neighbors, find_sample_neighbors
from .params import CosmosParams
from .splitting import build_hierarchy

# From a symmetric graph, a resolution and a seed to labels. `core` does not import its library.
type Leiden = Callable[[sp.csr_array, float, int], np.ndarray]

COMPONENT_COUNT = 20
KMEANS_START_COUNT = 10
MAX_FITTED_CELL_COUNT = 20_000
MAX_RESOLUTION_ATTEMPTS = 12


class Domains(NamedTuple):
    labels: np.ndarray
    """Numbered from 0 for the largest."""
    confidence: np.ndarray
    hierarchy: Hierarchy | None


def cluster_embedding(
    embedding: Tensor,
    params: CosmosParams,
    inputs: ClusteringInputs | None,
    run_leiden: Leiden | None,
) -> Domains:
    """Cluster by `params`. A tissue with no spatial pattern has a confidence of 0."""
    report_progress("Clustering", 0)
    count, hierarchy = params.n_domains, None
    has_pattern = inputs is None or inputs.has_pattern
    if params.resolution is not None:
        labels = _find_communities(embedding, params, None, run_leiden)
    else:
        if count is None or params.clustering == "mixture":
            with progress_range(0, 1 if params.clustering == "mixture" else 0.5):
                hierarchy = build_hierarchy(embedding, inputs, params)
            count = count or hierarchy.suggest_count()
            if params.clustering == "mixture" and count <= len(hierarchy):
                return Domains(*hierarchy.find_domains(count), hierarchy)
        with progress_range(0.5, 1):
            if params.clustering == "leiden":
                labels = _find_communities(embedding, params, count, run_leiden)
            # The other methods can leave a domain empty, where k-means cannot.
            if params.clustering != "leiden" or _count_labels(labels) < count:
                labels = _run_best_kmeans(embedding, count, params.seed)
        if (cluster_count := _count_labels(labels)) < count:
            raise CosmosError(
                f"n_domains={count} exceeds the {cluster_count} distinct clusters in the "
                "embedding; the cells are too alike."
            )
    ranks = renumber_by_size(download(labels))
    confidence = download(_compute_posterior(embedding, upload(ranks, labels.device)))
    return Domains(ranks, confidence if has_pattern else np.zeros_like(confidence), hierarchy)


def count_votes(labels: Tensor, count: int, neighbors: Tensor) -> Tensor:
    """Return the frequency of each label in each row of `neighbors`, as cells x `count`."""
    return average_neighbors(neighbors, encode_one_hot(labels, count).T)


def _count_labels(labels: Tensor) -> int:
    return int(labels.bincount().count_nonzero())


def _compute_posterior(embedding: Tensor, labels: Tensor) -> Tensor:
    members = encode_one_hot(labels[None], _count_labels(labels))
    posteriors = fit_mixtures(compute_pca_scores(embedding, COMPONENT_COUNT), members, 1).posteriors
    return posteriors[0].gather(0, labels[None])[0]


def _find_communities(
    embedding: Tensor, params: CosmosParams, count: int | None, run_leiden: Leiden | None
) -> Tensor:
    """Run Leiden for `count` communities, or at `params.resolution` if `count` is None."""
    if run_leiden is None:
        raise CosmosError("Leiden needs run_leiden=napari_cosmos.external.leiden.run_leiden.")
    rows = upload(sample_row_indices(len(embedding), params.sample_cells), embedding.device)
    sample = embedding[rows]
    with progress_range(0, 0.3):
        graph = build_affinity_graph(sample, params.leiden_neighbors)
    if count is None:
        with progress_range(0.3, 0.9):
            labels = run_leiden(graph, params.resolution or 1, params.seed)
    else:
        with progress_range(0.3, 0.9):
            labels = search_resolution(graph, count, params.seed, run_leiden)
        labels = merge_closest(labels, download(compute_pca_scores(sample, COMPONENT_COUNT)), count)
    with progress_range(0.9, 1):
        neighbors = find_sample_neighbors(embedding, rows)
    return count_votes(upload(labels, rows.device).long(), labels.max() + 1, neighbors).argmax(1)


def merge_closest(labels: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    """Merge clusters by Ward's criterion until at most `count` are left."""
    while True:
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if len(sizes) <= count:
            return labels
        members = sp.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
        centers = members @ points / sizes[:, None]
        cost = cdist(centers, centers, "sqeuclidean") / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(cost, np.inf)
        target, source = np.unravel_index(cost.argmin(), cost.shape)
        labels[labels == source] = target


def _run_best_kmeans(embedding: Tensor, count: int, seed: int) -> Tensor:
    from sklearn.cluster import KMeans

    points = download(compute_pca_scores(embedding, COMPONENT_COUNT)).astype(float)
    sample = points[np.random.default_rng(seed).permutation(len(points))[:MAX_FITTED_CELL_COUNT]]
    random_state = np.random.RandomState(seed)
    fits = []
    for start in range(KMEANS_START_COUNT):
        fits.append(KMeans(count, n_init=1, random_state=random_state).fit(sample))
        report_progress("Clustering", start / KMEANS_START_COUNT)
    # Rounded, since the summation order of threads perturbs the inertia of equal fits.
    best = min(fits, key=lambda fit: np.float32(fit.inertia_))
    return upload(best.predict(points), embedding.device).long()


def search_resolution(graph: sp.csr_array, count: int, seed: int, run_leiden: Leiden) -> np.ndarray:
    """Bisect the resolution for `count` clusters, or else for the smallest count above it."""
    low, high, resolution = 0.0, np.inf, 0.3
    best_labels = np.arange(graph.shape[0])
    for attempt in range(MAX_RESOLUTION_ATTEMPTS):
        fraction = attempt / MAX_RESOLUTION_ATTEMPTS
        with progress_range(fraction, fraction):
            labels = run_leiden(graph, resolution, seed)
        if labels.max() + 1 < count:
            low = resolution
        else:
            high, best_labels = resolution, min(best_labels, labels, key=np.max)
        if best_labels.max() + 1 == count:
            break
        resolution = min((low + high) / 2, 3 * resolution)
    return best_labels

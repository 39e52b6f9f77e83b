"""The embedding metrics of the StabMap paper. Each takes arrays with one row per cell."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax

from .core.adjacency import build_adjacency
from .core.centered_matrix import split_row_blocks
from .core.errors import CosmosError
from .core.stabmap.classification import find_majority_labels
from .core.stabmap.search import find_nearest

__all__ = ["jaccard", "label_accuracy", "lisi", "nearest_cells"]

BISECTION_COUNT = 28


def label_accuracy(
    known: ArrayLike, labels: ArrayLike, unknown: ArrayLike, truth: ArrayLike, k: int = 5
) -> float:
    """Compute the accuracy of k-nearest-neighbor label transfer.

    Cells with a missing label are excluded from both sides.

    Parameters
    ----------
    known
        Embedding of the reference cells, of shape (cell_count, component_count).
    labels
        Label of each row of `known`.
    unknown
        Embedding of the query cells, with the columns of `known`.
    truth
        True label of each row of `unknown`.
    k
        Number of nearest reference cells that vote.

    Returns
    -------
    The fraction of query cells whose majority label equals their `truth`.

    Examples
    --------
    >>> nc.metrics.label_accuracy([[0], [9]], ["T", "B"], [[1], [8]], ["T", "T"], k=1)
    0.5
    """
    known, labels = _select_labeled(known, labels, "known and labels")
    unknown, truth = _select_labeled(unknown, truth, "unknown and truth")
    codes, classes = pd.factorize(labels)
    predicted, _ = find_majority_labels(codes[find_nearest(unknown, known, k)])
    return float(np.mean(classes[predicted] == truth))


def jaccard(first: ArrayLike, second: ArrayLike, k: int = 100) -> np.ndarray:
    """Compute the Jaccard index of each cell's nearest neighbors in two embeddings.

    Parameters
    ----------
    first, second
        Embeddings of shape (cell_count, component_count), with the same cells in the same order.
    k
        Number of neighbors, excluding the cell itself.

    Returns
    -------
    One value per cell, from 0 for disjoint neighbors to 1 for identical ones.
    """
    embeddings = _validate_pair(first, second)
    graph, other_graph = (build_adjacency(_find_other_neighbors(each, k)) for each in embeddings)
    overlaps = graph.multiply(other_graph).sum(axis=1, dtype=float)
    return overlaps / (2 * graph.sum(axis=1) - overlaps)


def nearest_cells(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Rank each cell's row of `second` among all of its rows, by distance to its row of `first`.

    Parameters
    ----------
    first, second
        Embeddings of shape (cell_count, component_count), with the same cells in the same order.
        Both have the same columns.

    Returns
    -------
    One rank per cell; 1 is best. `scipy.stats.ecdf` of the ranks is the paper's curve.
    """
    first, second = _validate_pair(first, second)
    counts = np.empty(len(first), int)
    for rows in split_row_blocks(len(first), len(second)):
        distances = cdist(first[rows], second, "sqeuclidean")
        counts[rows] = (distances <= distances.diagonal(rows.start)[:, None]).sum(axis=1)
    return counts


def lisi(embedding: ArrayLike, groups: ArrayLike, perplexity: int = 30) -> np.ndarray:
    """Compute the local inverse Simpson's index (Korsunsky et al. 2019).

    Parameters
    ----------
    embedding
        Array of shape (cell_count, component_count), with more than `3 * perplexity` rows.
    groups
        Group of each cell, such as its batch. Missing values form one group.
    perplexity
        Effective number of neighbors.

    Returns
    -------
    The effective number of groups around each cell, from 1 to the group count.
    """
    codes = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    points, groups = _validate_pair(embedding, codes, "embedding and groups")
    if len(points) <= 3 * perplexity:
        raise CosmosError(
            f"perplexity={perplexity} requires over {3 * perplexity} cells, not {len(points)}."
        )
    neighbors = _find_other_neighbors(points, int(3 * perplexity))
    distances = np.column_stack([np.linalg.norm(points - points[n], axis=1) for n in neighbors.T])
    weights = _compute_kernel_weights(distances, perplexity)
    rows = np.repeat(np.arange(len(points)), neighbors.shape[1])
    # The constructor sums the weights of a cell's neighbors in one group.
    group_weights = csr_array((weights.ravel(), (rows, groups[neighbors].ravel())))
    return 1 / group_weights.power(2).sum(axis=1)


def _compute_kernel_weights(distances: np.ndarray, perplexity: int) -> np.ndarray:
    """Return the row-wise softmax of `-beta * distances`, with `beta` bisected for `perplexity`."""
    excess = distances - distances.min(axis=1, keepdims=True)
    excess /= np.maximum(excess.max(axis=1, keepdims=True), np.finfo(float).tiny)
    log_beta = np.zeros((len(distances), 1))
    for step in 16 / 2 ** np.arange(BISECTION_COUNT):
        weights = softmax(-np.exp(log_beta) * excess, axis=1)
        log_beta += step * np.sign(entr(weights).sum(axis=1, keepdims=True) - np.log(perplexity))
    return weights


def _validate_pair(
    first: ArrayLike, second: ArrayLike, names: str = "first and second"
) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(first, float), np.asarray(second)
    if len(first) != len(second):
        counts = f"{len(first)} and {len(second)}"
        raise CosmosError(f"{names} need equal row counts, but have {counts}.")
    return first, second


def _select_labeled(
    points: ArrayLike, labels: ArrayLike, names: str
) -> tuple[np.ndarray, np.ndarray]:
    points, labels = _validate_pair(points, np.asarray(labels, object), names)
    if pd.isna(labels).all():
        raise CosmosError(f"{names} have no labeled cell.")
    return points[pd.notna(labels)], labels[pd.notna(labels)]


def _find_other_neighbors(points: np.ndarray, count: int) -> np.ndarray:
    neighbors = find_nearest(points, points.astype(float), count + 1)
    # Among identical cells, a cell need not be its own first neighbour.
    others_first = np.argsort(neighbors == np.arange(len(points))[:, None], axis=1, kind="stable")
    return np.take_along_axis(neighbors, others_first, 1)[:, :-1]

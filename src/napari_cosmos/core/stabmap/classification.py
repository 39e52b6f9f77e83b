"""Class probabilities from coordinates. Labels are non-negative class indices."""

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from ..centered_matrix import split_row_blocks
from ..gaussians import fit_tied_gaussians
from ..progress import report_progress
from .neighbor_graph import NeighborGraph
from .search import BLAS

INVERSE_PENALTY = 0.3
MAX_TRAINING_WEIGHT = 10_000
SELF_WEIGHT = 0.2
GAUSSIAN_WEIGHT = 0.4
EM_ITERATIONS = 5
RIDGE_PER_DIMENSION = 1e-4
# Below 1, since the classifier was trained on another platform.
EVIDENCE_POWER = 0.5
MIN_PROBABILITY = 1e-6
MAX_RECENTERING_COUNT = 5
# In mean cosine similarity. A smaller gain is as often due to self-reinforcing wrong labels.
MIN_GAIN = 0.08
CONVERGENCE_TOLERANCE = 0.01


def find_majority_labels(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's most frequent label and its frequency; ties go to the first in the row."""
    support = np.zeros(votes.shape, np.int16)
    for column in votes.T:
        support += votes == column[:, None]
    best_indices = support.argmax(axis=1, keepdims=True)
    return np.take_along_axis(votes, best_indices, 1)[:, 0], support.max(axis=1) / votes.shape[1]


def predict_class_probabilities(
    reference: np.ndarray, labels: np.ndarray, query: np.ndarray
) -> np.ndarray:
    """Return class-balanced logistic regression probabilities, one column per class present."""
    if labels.min() == labels.max():
        return np.ones((len(query), 1), np.float32)
    # More cells would otherwise weaken the penalty, which limits overfitting to one platform.
    inverse_penalty = INVERSE_PENALTY * min(MAX_TRAINING_WEIGHT / len(labels), 1)
    model = LogisticRegression(alpha=1 / inverse_penalty, class_weight="balanced", max_iter=300)
    # Its many small products run several times slower on more threads.
    with BLAS.limit(limits=1):
        model.fit(normalize(reference.astype(float)), labels)
    blocks = (normalize(query[rows]) for rows in split_row_blocks(*query.shape))
    return np.vstack([model.predict_proba(block) for block in blocks], dtype=np.float32)


def smooth_probabilities(probabilities: np.ndarray, graph: NeighborGraph) -> np.ndarray:
    """Smooth over similar cells, which uses the features that the reference lacks.

    Two estimates are mixed: the mean over neighbours, and a Gaussian for each class, fitted to the
    dataset's own coordinates by expectation maximisation.
    """
    neighbor_means = graph.average_neighbors(probabilities)
    averaged = SELF_WEIGHT * probabilities + (1 - SELF_WEIGHT) * neighbor_means
    # Without this prior, a class absent from the dataset would be assigned to some cells.
    counts = np.bincount(averaged.argmax(axis=1), minlength=averaged.shape[1]) + 0.5
    log_prior, fitted = np.log(counts, dtype=np.float32), probabilities
    evidence = EVIDENCE_POWER * np.log(probabilities + MIN_PROBABILITY) + log_prior
    points, ridge = graph.coordinates, RIDGE_PER_DIMENSION * graph.coordinates.shape[1]
    scatter = (points.T @ points).astype(float) / len(points)
    for _ in range(EM_ITERATIONS):
        slopes, offsets, *_ = fit_tied_gaussians(points, scatter, fitted.T, ridge)
        scores = points @ slopes.T.astype(np.float32) + offsets.T.astype(np.float32) + evidence
        # Subnormal numbers would slow the next iteration several times over.
        fitted = softmax(np.maximum(scores - scores.max(axis=1, keepdims=True), -30), axis=1)
    return GAUSSIAN_WEIGHT * fitted + (1 - GAUSSIAN_WEIGHT) * averaged


def compute_class_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.array([values[labels == label].mean(axis=0) for label in np.unique(labels)])


def estimate_composition(
    reference: np.ndarray, labels: np.ndarray, query: np.ndarray, graph: NeighborGraph
) -> np.ndarray | None:
    """Return the class proportions of `query`, or None if recentering on them gains too little.

    Each dataset is centered on its own mean. A query of glia alone would then lie around the mean
    of a reference of mostly neurons, and many of its cells would be misclassified as neurons.
    """
    query = query[graph.landmarks] - query.mean(axis=0)
    graph = graph.get_landmark_neighbors()
    profiles = normalize(graph.average_neighbors(query))
    means = compute_class_means(reference, labels)
    center, proportions = np.zeros(reference.shape[1]), None
    history: list[tuple[float, np.ndarray | None]] = []
    for iteration in range(MAX_RECENTERING_COUNT + 1):
        probabilities = predict_class_probabilities(reference - center, labels, query)
        predicted = smooth_probabilities(probabilities, graph).argmax(axis=1)
        directions = normalize(means - center)[predicted]
        score = float(np.einsum("ij,ij->", profiles, directions)) / len(predicted)
        if history and score < history[-1][0] + CONVERGENCE_TOLERANCE:
            break
        history.append((score, proportions))
        proportions = np.bincount(predicted, minlength=len(means)) / len(predicted)
        center = proportions @ means
        report_progress("Labelling", iteration / MAX_RECENTERING_COUNT)
    return history[-1][1] if history[-1][0] > history[0][0] + MIN_GAIN else None

"""Score how well each cell's shared features match a population of the reference.

The embedding cannot detect novelty: it has no axis for a cell type that the reference lacks.
The scores use the features that a cell overexpresses, since unrelated types lack the same ones.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from ..adjacency import compute_neighbor_mean
from ..centered_matrix import MAX_EXACT_FEATURE_COUNT, CenteredMatrix
from ..progress import report_progress
from .class_profiles import ClassProfiles
from .classification import MIN_PROBABILITY

CELLS_PER_POPULATION = 60
MAX_SUBCLUSTER_COUNT = 16
MIN_CELL_COUNT = 15
# Chosen by removing classes from references; see benchmarks/transfer_rejection.py.
# The minimum cosine to a cell's own class, by the median cosine, which is higher on one platform.
MEDIAN_COSINES, MIN_CLASS_COSINES = (0, 0.5, 0.76, 0.86), (0, 0.5, 0.5, 0.8)
# In median norms. The direction of a cell near the dataset's mean is mostly noise.
DISTINCT_NORM_RATIOS = (1, 1.5)
MIN_MARKER_COSINE = 0.18
MEDIAN_MARKER_FRACTION = 0.5
MAX_NOISE_FRACTION = 0.4


class Populations(NamedTuple):
    """The classes of a reference, followed by their subclusters."""

    profiles: ClassProfiles
    classes: np.ndarray
    """Each population's index among the classes present."""


def find_populations(
    values: sp.csr_array, coordinates: np.ndarray, labels: np.ndarray
) -> Populations:
    """Split each class into subclusters by `coordinates`, since it may be heterogeneous."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    classes, class_count = list(range(len(members))), len(members)
    for index, rows in enumerate(members[:class_count]):
        if (count := min(len(rows) // CELLS_PER_POPULATION, MAX_SUBCLUSTER_COUNT)) > 1:
            subclusters = KMeans(count, n_init=1, random_state=0).fit_predict(coordinates[rows])
            large_clusters = np.flatnonzero(np.bincount(subclusters) > MIN_CELL_COUNT)
            members += [rows[subclusters == cluster] for cluster in large_clusters]
            classes += [index] * len(large_clusters)
        report_progress("Comparing", index / class_count)
    return Populations(ClassProfiles.from_members(values, members), np.array(classes))


def compute_similarity_scores(
    reference: ClassProfiles,
    populations: Populations,
    query: CenteredMatrix,
    neighbors: np.ndarray,
    predicted: np.ndarray,
) -> np.ndarray:
    """Return a score for each row of `query`, which is below 1 for a novel cell.

    `neighbors` holds row indices of `query`, and `predicted` row indices of `reference`.
    """
    columns = np.argsort(-populations.profiles.between_variance, kind="stable")
    columns = np.sort(columns[:MAX_EXACT_FEATURE_COUNT])
    profiles = query.select_columns(columns).to_dense()
    for _ in range(2):  # single-cell profiles are too noisy to match
        profiles = compute_neighbor_mean(neighbors, profiles)
        report_progress("Comparing", 1)
    # The query is centered on its own composition, so the reference must be too.
    proportions = np.bincount(predicted, minlength=len(reference.sizes)) / len(predicted)
    center = (proportions @ reference.means).astype(profiles.dtype)
    targets = (populations.profiles.means - center)[:, columns]
    is_own_class = populations.classes == predicted[:, None]
    scores = np.minimum(
        _score_own_class(profiles, targets, is_own_class), _score_top_features(profiles, targets)
    )
    # Every cosine to a mean that is largely sampling error is low, so it is no evidence.
    squares = np.square(reference.means - center).sum(axis=1)
    is_noisy = reference.noise * (1 - proportions) ** 2 > MAX_NOISE_FRACTION * squares
    return np.where(is_noisy[predicted], np.inf, scores.clip(min=0))


def _score_own_class(
    profiles: np.ndarray, targets: np.ndarray, is_own_class: np.ndarray
) -> np.ndarray:
    """Score whether a distinct cell overexpresses the features that its class does."""
    cosines = normalize(profiles.clip(min=0)) @ normalize(targets.clip(min=0)).T
    minimum = np.interp(np.median(cosines.max(axis=1)), MEDIAN_COSINES, MIN_CLASS_COSINES)
    norms = np.linalg.norm(profiles, axis=1)
    distinctness = np.interp(norms / (np.median(norms) or 1), DISTINCT_NORM_RATIOS, (0, 1))
    own_cosines = np.where(is_own_class, cosines, 0).max(axis=1)
    return (own_cosines + MIN_PROBABILITY) / np.maximum(minimum * distinctness, MIN_PROBABILITY)


def _score_top_features(profiles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Score whether each cell's most overexpressed features are high in any population."""
    cosines = (normalize(np.square(profiles.clip(min=0))) @ normalize(targets).T).max(axis=1)
    minimum = min(MIN_MARKER_COSINE, MEDIAN_MARKER_FRACTION * np.median(cosines))
    # With a few features, a cell may overexpress none.
    return np.where(profiles.max(axis=1) > 0, cosines / max(minimum, MIN_PROBABILITY), np.inf)

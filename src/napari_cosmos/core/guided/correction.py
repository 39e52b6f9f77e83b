"""Correct existing domains around the strokes that contradict them."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from scipy.special import expit

from ..progress import report_progress
from ..sampling import sample_row_indices
from .classifier import compute_distances
from .strokes import BIN_SIZE, Annotations, FeatureMap, find_connected_sets

# The reach of a stroke is the larger of these, in cell spacings and in its own RMS radii.
MIN_REACH, REACH_FACTOR = 10, 2
# The cost of a distance of one reach, relative to the variance within domains.
DISTANCE_COST = 2
NEIGHBOR_COUNT, MAX_ANCHOR_COUNT = 8, 24
MAX_SAMPLE_SIZE = 20_000


def correct_labels(
    feature_map: FeatureMap, annotations: Annotations, labels: np.ndarray, confidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `labels` and `confidence`, changed only within the reach of contradicting strokes.

    A cell takes a stroke's label if it is in a domain that the stroke overrides, is more like the
    stroke than like that domain, and is connected to the stroke through such cells.
    """
    features, space = feature_map.features, feature_map.space
    means, variance = _fit_domains(features, labels, max(labels.max(), annotations.labels.max()))
    corrected, confidence = labels.copy(), confidence.copy()
    best_gains = np.zeros(len(labels), np.float32)
    is_contradicting = labels[annotations.rows] != annotations.labels
    strokes = np.unique(annotations.strokes[is_contradicting])
    confirming = KDTree(space.xy[annotations.rows[~is_contradicting]])
    for index, stroke in enumerate(strokes):
        report_progress("Correcting domains", index / len(strokes))
        seeds = annotations[is_contradicting & (annotations.strokes == stroke)]
        rows, distances, gains = _score_candidates(feature_map, seeds.rows, labels, means, variance)
        is_seed = np.isin(rows, seeds.rows, kind="table")
        is_moved = gains > 0
        # A stroke that agrees with the domains protects the cells that are nearer to it.
        limit = distances.max(initial=0)
        protected_within = confirming.query(space.xy[rows[is_moved]], distance_upper_bound=limit)[0]
        is_moved[is_moved] = distances[is_moved] < protected_within
        rows, gains, is_seed = (each[is_moved | is_seed] for each in (rows, gains, is_seed))
        xy = space.xy[rows] / (BIN_SIZE * feature_map.spacing)
        parts = find_connected_sets(xy, np.zeros(len(rows), int))
        is_moved = np.isin(parts, parts[is_seed]) & (gains > best_gains[rows])
        rows, gains = rows[is_moved], gains[is_moved]
        corrected[rows], best_gains[rows] = seeds.labels[0], gains
        confidence[rows] = expit(gains)
    return corrected, confidence


def _fit_domains(
    features: np.ndarray, labels: np.ndarray, max_label: int
) -> tuple[np.ndarray, float]:
    """Return each label's mean, with that of the label -1 last, and the variance around them."""
    indices = labels % (count := max_label + 2), np.arange(len(labels))
    members = sp.coo_array((np.ones(len(labels), np.float32), indices), (count, len(labels)))
    means = members @ features / members.sum(axis=1).clip(1)[:, None]
    rows = slice(None, None, len(labels) // MAX_SAMPLE_SIZE + 1)
    means = means.astype(np.float32)
    return means, float(_compute_squared_distances(features[rows], means, labels[rows]).mean()) or 1


def _score_candidates(
    feature_map: FeatureMap,
    seeds: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    variance: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cells that `seeds` may change, their distances, and their gains from doing so."""
    features, xy, sections = feature_map.features, feature_map.space.xy, feature_map.space.sections
    radius = np.sqrt(xy[seeds].var(axis=0).sum())
    reach = max(MIN_REACH * feature_map.spacing, REACH_FACTOR * radius)
    low, high = xy[seeds].min(axis=0) - reach, xy[seeds].max(axis=0) + reach
    rows = np.flatnonzero((xy[:, 0] >= low[0]) & (xy[:, 0] <= high[0]))
    rows = rows[(xy[rows, 1] >= low[1]) & (xy[rows, 1] <= high[1])]
    rows = rows[
        np.isin(labels[rows], np.unique(labels[seeds]), kind="table")
        & (sections[rows] == sections[seeds[0]])
    ]

    anchors = xy[seeds[sample_row_indices(len(seeds), MAX_ANCHOR_COUNT)]]
    offsets = (np.subtract(each, low).astype(np.float32) for each in (anchors, xy[rows]))
    all_distances = compute_distances(*offsets)
    is_near = (distances := all_distances.min(axis=0)) <= reach
    rows, distances = rows[is_near], distances[is_near]
    nearest = all_distances.argmin(axis=0)[is_near]
    # A long stroke crosses varied tissue, so each cell is compared with its nearest part.
    neighbor_count = min(max(NEIGHBOR_COUNT, len(seeds) // len(anchors)), len(seeds))
    neighbors = KDTree(xy[seeds]).query(anchors, range(1, neighbor_count + 1))[1]
    targets, values = features[seeds[neighbors]].mean(axis=1), features.take(rows, axis=0)
    gains = _compute_squared_distances(values, means, labels[rows])
    gains -= _compute_squared_distances(values, targets, nearest)
    return rows, distances, gains / variance - DISTANCE_COST * (distances / reach) ** 2


def _compute_squared_distances(
    values: np.ndarray, centers: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    offsets = centers.take(indices, axis=0)
    offsets -= values
    return np.einsum("ij,ij->i", offsets, offsets)

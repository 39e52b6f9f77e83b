"""Transfer the references' labels to the cells of another dataset."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..centered_matrix import CenteredMatrix
from ..progress import progress_range, report_progress, split_progress
from .class_profiles import ClassProfiles
from .classification import (
    MIN_PROBABILITY,
    compute_class_means,
    estimate_composition,
    find_majority_labels,
    predict_class_probabilities,
    smooth_probabilities,
)
from .dataset import UNLABELED
from .embedding import Embedding, Mosaic
from .neighbor_graph import NeighborGraph, build_neighbor_graph, sample_indices
from .novelty_detection import Populations, compute_similarity_scores, find_populations
from .reference_fit import correlate_levels, find_contradicted_classes, find_reference_mismatch
from .search import find_nearest
from .topology import Path

MAX_TRAINING_CELL_COUNT = 32_000
MIN_CLASS_SAMPLE_SIZE = 60
# Among more classes that the shared features cannot separate, a label is probably wrong.
MAX_EQUIVALENT_CLASS_COUNT = 2
TIE_BREAKING_WEIGHT = 0.01
# Smoothed probabilities are underconfident.
CONFIDENCE_POWER = 1.3


class TransferredLabels(NamedTuple):
    labels: np.ndarray
    """The class index of each cell, or `UNLABELED` if it matches no labeled population."""
    confidence: np.ndarray
    mismatches: dict[str, str]
    """For each reference that labels no cell, the reason."""


class LinkEnd(NamedTuple):
    """The shared features of sampled cells, in one dataset of a link."""

    values: CenteredMatrix
    units: np.ndarray


class LabelPrediction(NamedTuple):
    classes: np.ndarray
    probabilities: np.ndarray
    similarity: np.ndarray
    mismatch: str | None


def transfer_labels(
    mosaic: Mosaic,
    embedding: Embedding,
    target: str,
    weights: Mapping[str, float],
    is_mixture: bool = False,
) -> TransferredLabels:
    """Label `target` from the datasets in `weights`, each of which has labels.

    A dataset with different class proportions is recentered in `embedding`, in place.
    `is_mixture` states that the rows of `target` are spots or bins.
    """
    labels = {name: mosaic.datasets[name].labels for name in sorted(weights)}
    references = {name: codes for name, codes in labels.items() if codes is not None}
    if (params := mosaic.params).classifier == "vote":
        codes = np.concatenate(list(references.values()))
        points = np.vstack(list(map(embedding.get_coordinates, references)))[codes != UNLABELED]
        query = embedding.get_coordinates(target)
        neighbors = find_nearest(query, points, params.n_neighbors, params.metric)
        return TransferredLabels(*find_majority_labels(codes[codes != UNLABELED][neighbors]), {})

    paths = {name: mosaic.topology.find_paths(name)[target] for name in references}
    graphs = {}
    for name, bounds in split_progress({n for path in paths.values() for n in path[1:]}, 0, 0.6):
        with progress_range(*bounds):
            graphs[name] = build_neighbor_graph(mosaic.datasets[name], params.seed)
    predictions = {}
    for name, bounds in split_progress(references, 0.6, 1):
        with progress_range(*bounds):
            predictions[name] = _predict_path(mosaic, embedding, paths[name], graphs, is_mixture)
    combined = _combine_predictions(
        list(predictions.values()), [weights[name] for name in references], params.strictness
    )
    mismatches = {name: each.mismatch for name, each in predictions.items() if each.mismatch}
    return TransferredLabels(*combined, mismatches if params.strictness else {})


def _predict_path(
    mosaic: Mosaic,
    embedding: Embedding,
    path: Path,
    graphs: Mapping[str, NeighborGraph],
    is_mixture: bool,
) -> LabelPrediction:
    """Label each dataset on `path` in turn; a bridge is the reference for the next link."""
    # Only the reference's own blocks are projected through the features of this path.
    reference_columns = [block.columns for block in embedding.blocks if block.reference == path[0]]
    columns = slice(reference_columns[0].start, reference_columns[-1].stop)
    labels, mismatch = np.asarray(mosaic.datasets[path[0]].labels), None

    def select_link_end(name: str, rows: np.ndarray, features: np.ndarray) -> LinkEnd:
        dataset = mosaic.datasets[name]
        units = np.full(len(features), np.nan) if dataset.units is None else dataset.units[features]
        return LinkEnd(dataset.values.select_rows(rows).select_columns(features), units)

    for (upstream, downstream), bounds in split_progress(list(pairwise(path))):
        rows, graph = _sample_training_rows(labels, mosaic.params.seed), graphs[downstream]
        source_columns, target_columns = mosaic.get_shared_columns(upstream, downstream).T
        source = select_link_end(upstream, rows, source_columns)
        target = select_link_end(downstream, graph.landmarks, target_columns)
        reference, labels = embedding.get_coordinates(upstream)[rows, columns], labels[rows]
        query = embedding.get_coordinates(downstream)[:, columns]
        with progress_range(*bounds):
            probabilities = _classify_cells(reference, labels, query, graph, mosaic.params.center)
            with progress_range(0.6, 1):
                populations = find_populations(source.values.matrix, reference, labels)
                prediction = _validate_prediction(
                    source, labels, populations, target, graph, probabilities, is_mixture
                )
        if prediction.mismatch and not mismatch:
            link = f"from {upstream} to {downstream}, " if len(path) > 2 else ""
            mismatch = link + prediction.mismatch
        if downstream != path[-1]:
            # At any `strictness`, at least half of a bridge remains for training.
            threshold = min(mosaic.params.strictness, float(np.median(prediction.similarity)))
            labels, _ = _combine_predictions([prediction], [1], threshold)
    similarity = np.zeros_like(prediction.similarity) if mismatch else prediction.similarity
    return prediction._replace(similarity=similarity, mismatch=mismatch)


def _sample_training_rows(labels: np.ndarray, seed: int) -> np.ndarray:
    classes, rng = np.unique(labels[labels != UNLABELED]), np.random.default_rng(seed)
    size = max(MAX_TRAINING_CELL_COUNT // len(classes), MIN_CLASS_SAMPLE_SIZE)
    return np.concatenate([sample_indices(np.flatnonzero(labels == c), size, rng) for c in classes])


def _classify_cells(
    reference: np.ndarray,
    labels: np.ndarray,
    query: np.ndarray,
    graph: NeighborGraph,
    is_centered_separately: bool,
) -> np.ndarray:
    """Return class probabilities from each side's coordinates. `query` may be recentered."""
    proportions, center = None, query.mean(axis=0, dtype=float)
    if is_centered_separately:
        with progress_range(0, 0.4):
            proportions = estimate_composition(reference, labels, query, graph)
    if proportions is not None:
        weighted_center = proportions @ compute_class_means(reference, labels)
        query += weighted_center - center
        center = weighted_center
    center = center.astype(reference.dtype)
    probabilities = predict_class_probabilities(reference - center, labels, query - center)
    report_progress("Labelling", 0.5)
    return smooth_probabilities(probabilities, graph)


def _validate_prediction(
    source: LinkEnd,
    labels: np.ndarray,
    populations: Populations,
    target: LinkEnd,
    graph: NeighborGraph,
    probabilities: np.ndarray,
    is_mixture: bool,
) -> LabelPrediction:
    """Compare the shared features: of the whole datasets, of each class and of each cell."""
    reference = ClassProfiles.from_labels(source.values.matrix, labels)
    predicted = probabilities.argmax(axis=1)
    landmark_classes, neighbors = predicted[graph.landmarks], graph.neighbors[graph.landmarks]
    similarity = compute_similarity_scores(
        reference, populations, target.values, neighbors, landmark_classes
    )[graph.neighbors[:, 0]]

    query_means = ClassProfiles.from_labels(target.values.matrix, landmark_classes).means
    query_levels = np.vstack([target.values.mean, query_means]) * target.units
    correlations = correlate_levels(query_levels, reference.means * source.units)
    if correlations is not None:
        contradicted = find_contradicted_classes(correlations, np.unique(landmark_classes))
        similarity[np.isin(predicted, contradicted)] = 0

    # Smoothing would give a cluster one arbitrary class of an equivalent set, with confidence.
    is_equivalent = reference.find_equivalent_classes()
    set_sizes = is_equivalent.sum(axis=1)
    similarity[set_sizes[predicted] > MAX_EQUIVALENT_CLASS_COUNT] = 0
    if set_sizes.max() > 1:
        sharing = (is_equivalent / set_sizes[:, None]).astype(probabilities.dtype)
        probabilities = probabilities @ sharing + TIE_BREAKING_WEIGHT * probabilities

    # Where the levels are reliable, they have already excluded the classes that are absent.
    is_low_contrast = is_mixture or correlations is not None
    compared = reference if len(reference.sizes) > 1 else populations.profiles
    mismatch = find_reference_mismatch(target.values.matrix, compared, is_low_contrast)
    return LabelPrediction(np.unique(labels), probabilities, similarity, mismatch)


def _combine_predictions(
    predictions: list[LabelPrediction], weights: list[float], strictness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Average each class over the references that have it, weighted by similarity to the cell."""
    classes = np.unique(np.concatenate([prediction.classes for prediction in predictions]))
    support = np.zeros((len(predictions[0].similarity), len(classes)), np.float32)
    weight_sums = np.zeros(len(classes), np.float32)
    for prediction, weight in zip(predictions, np.divide(weights, max(weights)), strict=True):
        columns = np.searchsorted(classes, prediction.classes)
        cell_weights = np.minimum(prediction.similarity, 2) ** 2 + MIN_PROBABILITY
        cell_weights[prediction.similarity < strictness] = 0
        support[:, columns] += (weight**2 * cell_weights)[:, None] * prediction.probabilities
        weight_sums[columns] += weight
    support /= weight_sums
    support **= CONFIDENCE_POWER
    total = support.sum(axis=1)
    labels = np.where(total > 0, classes[support.argmax(axis=1)], UNLABELED)
    return labels, support.max(axis=1) / np.where(total > 0, total, 1)

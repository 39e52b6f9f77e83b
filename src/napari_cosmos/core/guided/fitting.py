"""Label all cells from annotated ones, with a confidence and a cross-validated accuracy."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..cosmos.hierarchy import Hierarchy
from ..sampling import sample_row_indices
from .classifier import Trainer
from .strokes import Annotations, FeatureMap

# The fit is cubic in the annotated cells that it uses.
MAX_TRAINING_SIZE, MIN_TRAINING_SIZE_PER_LABEL = 300, 12
# Prediction is linear in the kernel's entries: cells x centers.
MAX_KERNEL_SIZE, MIN_CENTERS_PER_LABEL = 48_000_000, 3
FOLD_COUNT = 5
# The confidence's offset, in logits, has a prior of this precision; a stroke is one observation.
OFFSET_PRECISION = 4
OFFSETS = np.linspace(-3, 3, 121)
SEEDS_PER_CLUSTER = 20
# A cluster belongs to a label if it holds this fraction of the label's annotated cells.
MIN_CLAIMED_FRACTION = 0.3


class GuidedFit(NamedTuple):
    labels: np.ndarray
    confidence: np.ndarray
    accuracy: float | None = None
    """The mean over left-out strokes; None if no label has two."""
    tested_stroke_count: int = 0


def fit_labels(
    feature_map: FeatureMap, annotations: Annotations, label_count: int | None = None
) -> GuidedFit:
    """Classify every cell. Strokes of labels from `label_count` on are not cross-validated."""
    count = annotations.labels.max() + 1
    training = annotations.sample(max(MAX_TRAINING_SIZE, MIN_TRAINING_SIZE_PER_LABEL * count))
    trainer = Trainer(feature_map.features, training)
    center_count = max(MAX_KERNEL_SIZE // len(feature_map), MIN_CENTERS_PER_LABEL * count)
    classifier = trainer.compress(trainer.fit(np.arange(len(training))), center_count)
    prediction = classifier.predict(feature_map.features)
    labels, confidence = prediction.scores.argmax(axis=0), prediction.compute_confidence()
    labels[annotations.rows] = annotations.labels

    strokes, is_correct, tested_confidence = _cross_validate(trainer, label_count or count)
    if not len(strokes):
        return GuidedFit(labels, confidence)
    weights = 1 / np.bincount(strokes)[strokes]
    offset = _fit_offset(tested_confidence, is_correct, weights)
    confidence /= confidence + (1 - confidence) * float(np.exp(-offset))
    accuracy = float(np.average(is_correct, weights=weights))
    return GuidedFit(labels, confidence, accuracy, len(np.unique(strokes)))


def _cross_validate(
    trainer: Trainer, label_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each left-out cell's stroke, whether it is predicted correctly, and the confidence."""
    annotations = trainer.annotations
    _, first_indices, strokes = np.unique(annotations.strokes, True, True)
    # Without its only stroke, a label could not be predicted.
    stroke_counts = np.bincount(annotations.labels[first_indices])
    is_tested = (stroke_counts[annotations.labels] > 1) & (annotations.labels < label_count)
    is_tested &= len(stroke_counts) > 1
    folds = np.where(is_tested, strokes % FOLD_COUNT, -1)
    labels, confidence = np.empty(len(folds), int), np.empty(len(folds))
    for fold in np.unique(folds[is_tested]):
        is_held_out = folds == fold
        prediction = trainer.fit(np.flatnonzero(~is_held_out)).predict(trainer.labeled[is_held_out])
        labels[is_held_out] = prediction.scores.argmax(axis=0)
        confidence[is_held_out] = prediction.compute_confidence()
    return strokes[is_tested], (labels == annotations.labels)[is_tested], confidence[is_tested]


def _fit_offset(confidence: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> float:
    """Return the most probable shift of the confidence's logit on this tissue."""
    logits = logit(confidence.clip(0.01, 0.99)) + OFFSETS[:, None]
    log_likelihoods = np.log(expit(np.where(is_correct, logits, -logits))) @ weights
    return float(OFFSETS[(log_likelihoods - OFFSET_PRECISION * OFFSETS**2 / 2).argmax()])


def seed_unannotated_clusters(
    labels: np.ndarray, annotations: Annotations, hierarchy: Hierarchy, count: int
) -> np.ndarray | None:
    """Give new labels to samples of `count` clusters that hold no label's annotations.

    The clusters are those of the coarsest cut of `hierarchy` with so many. If no cut has them,
    the result is None.
    """
    label_count = annotations.labels.max() + 1
    for cut_size in range(count + 1, len(hierarchy) + 1):
        clusters = hierarchy.cut(cut_size)
        table = np.zeros((label_count, cut_size))
        np.add.at(table, (annotations.labels, clusters[annotations.rows]), 1)
        limits = np.minimum(MIN_CLAIMED_FRACTION * table.sum(axis=1), table.max(axis=1))
        sizes = np.bincount(clusters[labels < 0], minlength=cut_size)
        sizes[(table >= limits[:, None]).any(axis=0)] = 0
        if np.count_nonzero(sizes) >= count:
            seeded = labels.copy()
            for index, cluster in enumerate(np.argsort(-sizes, kind="stable")[:count]):
                rows = np.flatnonzero((clusters == cluster) & (labels < 0))
                seeded[rows[sample_row_indices(len(rows), SEEDS_PER_CLUSTER)]] = label_count + index
            return seeded
    return None

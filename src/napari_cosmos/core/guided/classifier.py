"""A Gaussian-process classifier of annotated cells, plus a discriminant self-trained on all."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import expit, softmax

from ..progress import report_progress
from ..sampling import sample_row_indices
from .strokes import Annotations

LENGTH_SCALE, NOISE_VARIANCE, SCORE_SCALE = 2, 0.2, 12
# An annotation has half its weight if the others give its label this multiple of chance.
OUTLIER_RATIO, OUTLIER_VARIANCE = 0.3, 0.5
# Turns the kernel's scores into calibrated logits. All constants were tuned on public sections.
INVERSE_TEMPERATURE = 0.33
# The confidence is halved at this distance from the most similar annotated cell.
NOVELTY_DISTANCE, NOVELTY_SLOPE = 1.2, 7
UNLABELED_CELL_COUNT = 2000
CHUNK_ENTRY_COUNT = 1 << 18


class Blend(NamedTuple):
    """The weights of the terms of the scores, and the settings of the self-training."""

    kernel_weight: float
    discriminant_weight: float
    prior_weight: float
    shrinkage: float
    round_count: float
    inverse_temperature: float
    """Turns the scores into calibrated logits."""


# A few strokes sample little of their regions' variation, so unannotated cells must supply it.
CLUSTERED_BLEND = Blend(0.15, 0.5, 0.5, 0.7, 5, 0.17)
SCATTERED_BLEND = Blend(1, 0.25, 1, 0.3, 1, INVERSE_TEMPERATURE)
# The mean distance to the nearest annotation, relative to that to as many random cells, up to
# which annotations are scattered, and from which they are clustered.
COVERAGE_RATIOS, COVERAGE_CELL_COUNT, MIN_SCATTERED_COUNT = (1.1, 1.35), 500, 4


class Prediction(NamedTuple):
    scores: np.ndarray
    """Calibrated logits, as labels x cells."""
    distances: np.ndarray
    """From each cell to the most similar annotated cell, in the space of the features."""

    def compute_confidence(self) -> np.ndarray:
        """Return the probability of the best label, reduced for cells unlike all annotations."""
        logits = self.scores - self.scores.max(axis=0)
        familiarity = expit(NOVELTY_SLOPE * (NOVELTY_DISTANCE - self.distances))
        return familiarity / np.exp(logits, out=logits).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Classifier:
    """The scores are `weights @ kernel + slopes @ features + intercepts`."""

    centers: np.ndarray
    weights: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray

    def predict(self, features: np.ndarray) -> Prediction:
        scores = np.empty((len(self.intercepts), len(features)), np.float32)
        nearest = np.empty(len(features), np.float32)
        chunk_size = CHUNK_ENTRY_COUNT // len(self.centers)
        for start in range(0, len(features), chunk_size):
            report_progress("Classifying cells", start / len(features))
            rows = slice(start, start + chunk_size)
            distances = compute_distances(self.centers, features[rows])
            nearest[rows] = distances.min(axis=0)
            scores[:, rows] = self.weights @ apply_kernel(distances)
            scores[:, rows] += self.slopes @ features[rows].T + self.intercepts[:, None]
        return Prediction(scores, nearest)


def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return all Euclidean distances by one matrix product, which is much faster than `cdist`."""
    left = np.column_stack([-2 * first, np.square(first).sum(1), np.ones_like(first[:, 0])])
    right = np.column_stack([second, np.ones_like(second[:, 0]), np.square(second).sum(1)])
    squared = left @ right.T
    return np.sqrt(np.abs(squared, out=squared), out=squared)


def apply_kernel(distances: np.ndarray) -> np.ndarray:
    """Overwrite `distances` with the exponential kernel."""
    distances *= -1 / LENGTH_SCALE
    return np.exp(distances, out=distances)


def choose_blend(features: np.ndarray, annotations: Annotations) -> Blend:
    """Interpolate by how well the annotations cover the features, compared with random cells."""
    rng = np.random.default_rng(0)
    queries, random_rows = (
        rng.choice(len(features), min(count, len(features)), replace=False)
        for count in (COVERAGE_CELL_COUNT, len(annotations))
    )
    actual, expected = (
        compute_distances(features[rows], features[queries]).min(axis=0).mean()
        for rows in (annotations.rows, random_rows)
    )
    fraction = np.interp(actual / max(expected, 1e-6), COVERAGE_RATIOS, [1, 0])
    fraction *= min(len(annotations) / (annotations.labels.max() + 1) / MIN_SCATTERED_COUNT, 1)
    values = np.average([CLUSTERED_BLEND, SCATTERED_BLEND], 0, [1 - fraction, fraction])
    return Blend(*values.tolist())


def _estimate_reliability(
    covariance: np.ndarray, targets: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Weigh each annotation by its leave-one-out prediction. Each label's best has weight 1."""
    precision = scipy.linalg.inv(covariance)
    scores = targets - targets @ precision / precision.diagonal()
    ratios = (softmax(INVERSE_TEMPERATURE * scores, axis=0) * members).sum(axis=0) * len(members)
    reliability = ratios / (ratios + OUTLIER_RATIO)
    return reliability / ((members * reliability).max(axis=1) @ members)


class Trainer:
    """Fits classifiers to subsets of `annotations`, which share the kernel matrices."""

    def __init__(self, features: np.ndarray, annotations: Annotations) -> None:
        self.annotations, self.labeled = annotations, features[annotations.rows]
        self.members = np.eye(annotations.labels.max() + 1, dtype=np.float32)[:, annotations.labels]
        self.blend = choose_blend(features, annotations)
        unlabeled = features[sample_row_indices(len(features), UNLABELED_CELL_COUNT)]
        self.points = np.vstack([self.labeled, unlabeled])
        self.kernel = apply_kernel(compute_distances(self.labeled, self.points))
        # Annotations are not a random sample, so they count only as the cells that they are.
        self.point_weights = np.ones(len(self.points), np.float32)
        self.point_weights[: len(annotations)] = min(len(unlabeled) / len(features), 1) / 2
        self.point_weights /= self.point_weights.sum()
        self.second_moment = (self.points.T * self.point_weights) @ self.points

    def fit(self, indices: np.ndarray) -> Classifier:
        """Fit to the annotations at `indices`, which must include every label."""
        members, kernel = self.members[:, indices], self.kernel[indices]
        covariance = kernel[:, indices] + NOISE_VARIANCE * np.eye(len(indices), dtype=np.float32)
        targets = SCORE_SCALE * (members - members.mean(axis=0))
        reliability = _estimate_reliability(covariance, targets, members)
        covariance += np.diag(OUTLIER_VARIANCE * (1 / reliability - 1))
        weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(covariance), targets.T).T
        scores = weights @ kernel
        # Users annotate small and large regions alike, so their sizes are estimated from all cells.
        log_priors = np.log(softmax(scores, axis=0) @ self.point_weights + 1e-9)
        logits = 2 * (scores + log_priors[:, None])
        blend = self.blend
        log_priors *= blend.prior_weight
        for _ in range(round(blend.round_count)):
            posteriors = softmax(logits, axis=0)
            posteriors[:, indices] += reliability * (members - posteriors[:, indices])
            slopes, intercepts = self._fit_discriminant(posteriors * self.point_weights, blend)
            intercepts += log_priors
            logits = blend.kernel_weight * scores + slopes @ self.points.T + intercepts[:, None]
        terms = blend.kernel_weight * weights, slopes, intercepts
        return Classifier(self.labeled[indices], *(blend.inverse_temperature * t for t in terms))

    def _fit_discriminant(
        self, memberships: np.ndarray, blend: Blend
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes = memberships.sum(axis=1)
        means = memberships @ self.points / sizes[:, None]
        covariance = self.second_moment - (means.T * sizes) @ means
        ridge = blend.shrinkage * max(np.trace(covariance), 1e-3) / len(covariance)
        covariance = (1 - blend.shrinkage) * covariance + ridge * np.eye(len(covariance))
        slopes = blend.discriminant_weight * np.linalg.solve(covariance, means.T).T
        return slopes.astype(np.float32), -(slopes * means).sum(axis=1).astype(np.float32) / 2

    def compress(self, classifier: Classifier, center_count: int) -> Classifier:
        """Approximate a fit to all annotations by least squares on `center_count` of them."""
        if len(self.annotations) <= center_count:
            return classifier
        is_center = np.isin(self.annotations.rows, self.annotations.sample(center_count).rows)
        basis = np.vstack([self.kernel[is_center], self.points.T, np.ones(len(self.points))])
        solution = np.linalg.lstsq(basis.T, (classifier.weights @ self.kernel).T, 1e-6)[0].T
        weights, slopes, intercepts = np.split(solution.astype(np.float32), [center_count, -1], 1)
        return replace(
            classifier,
            centers=self.labeled[is_center],
            weights=weights,
            slopes=classifier.slopes + slopes,
            intercepts=classifier.intercepts + intercepts[:, 0],
        )

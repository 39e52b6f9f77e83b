"""The expression profiles of a reference's cell types, and their calibration to a tissue."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ..arrays import Array
from ..progress import report_progress

PSEUDOCOUNTS_PER_FEATURE = 4
COMPOSITION_PRIOR_WEIGHT = 10
PLATFORM_ITERATION_COUNT = 10
MAX_FEATURE_COUNT = 1000
CELL_CHUNK_SIZE = 2048


class TypeCounts(NamedTuple):
    """The sufficient statistics of a reference. A type that it lacks has a `cell_counts` of 0."""

    counts: np.ndarray
    """Types x features: the summed counts."""
    cell_counts: np.ndarray
    cell_depths: np.ndarray
    """Each type's mean total count, over all the features of the reference."""

    @classmethod
    def from_cells(cls, counts: Array, codes: np.ndarray, type_count: int) -> Self:
        """Sum the rows of `counts` by `codes`, except empty rows and those with code -1."""
        rows = np.flatnonzero((codes >= 0) & (counts.sum(axis=1) > 0))
        sums = np.zeros((type_count, counts.shape[1]))
        for chunk in np.array_split(rows, 1 + len(rows) // CELL_CHUNK_SIZE):
            report_progress("Summing counts", 0)
            sums += np.eye(type_count)[codes[chunk]].T @ counts[chunk]
        cell_counts = np.bincount(codes[rows], minlength=type_count)
        return cls(sums, cell_counts, sums.sum(axis=1) / cell_counts.clip(1))

    def add_missing_types(self, other: Self) -> Self:
        """Copy the types that only `other` has, rescaled by the types that both have."""
        is_shared = (self.cell_counts > 0) & (other.cell_counts > 0)
        feature_factors, depth_factor = np.ones(self.counts.shape[1]), 1.0
        if is_shared.any():
            weights = np.minimum(self.cell_counts, other.cell_counts)[is_shared]
            own_sums, other_sums = (
                weights / each.cell_counts[is_shared] @ each.counts[is_shared]
                for each in (self, other)
            )
            # A feature that the shared types do not express keeps a factor near 1.
            other_sums *= own_sums.sum() / max(other_sums.sum(), 1)
            pseudocount = PSEUDOCOUNTS_PER_FEATURE + 0.1 * own_sums.mean()
            feature_factors = (own_sums + pseudocount) / (other_sums + pseudocount)
            depth_factor = weights @ self.cell_depths[is_shared]
            depth_factor /= weights @ other.cell_depths[is_shared]
        is_missing = self.cell_counts == 0
        return type(self)(
            np.where(is_missing[:, None], other.counts * feature_factors, self.counts),
            np.where(is_missing, other.cell_counts, self.cell_counts),
            np.where(is_missing, other.cell_depths * depth_factor, self.cell_depths),
        )


def normalize_rows(values: Array) -> Array:
    return values / values.sum(axis=-1, keepdims=True)


def compute_profiles(counts: np.ndarray) -> np.ndarray:
    """Return each type's feature proportions, shrunk toward the mean profile."""
    # Types are weighted by the square root of their counts, so that neither the most abundant
    # nor the noisiest one dominates.
    mean_profile = normalize_rows(counts.sum(axis=1).clip(1) ** -0.5 @ counts)
    return normalize_rows(counts + PSEUDOCOUNTS_PER_FEATURE * counts.shape[1] * mean_profile)


def select_informative_features(counts: np.ndarray, tissue_totals: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the features that best distinguish the types in the tissue.

    Types take turns to contribute their next best marker, so that a rare type keeps its own.
    """
    detected = np.flatnonzero((counts.sum(axis=0) > 0) & (tissue_totals > 0))
    if len(detected) <= MAX_FEATURE_COUNT:
        return detected
    profiles = compute_profiles(counts[:, detected])
    ratios = profiles / profiles.mean(axis=0)
    divergences = tissue_totals[detected] * (ratios * np.log(ratios) - ratios + 1) * (ratios > 1)
    best_ranks = np.argsort(-divergences, axis=1, kind="stable").argsort(axis=1).min(axis=0)
    return np.sort(detected[np.argsort(best_ranks, kind="stable")[:MAX_FEATURE_COUNT]])


def estimate_composition(
    profiles: np.ndarray, tissue_profile: np.ndarray, cell_counts: np.ndarray
) -> np.ndarray:
    """Return the mixture of `profiles` that needs the least platform effect to give the tissue."""
    prior = COMPOSITION_PRIOR_WEIGHT * normalize_rows(np.sqrt(cell_counts))
    log_tissue, feature_count = np.log(tissue_profile), len(tissue_profile)

    def compute_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixture = weights @ profiles
        residuals = log_tissue - np.log(mixture)
        residuals -= residuals.mean()
        square_sum = residuals @ residuals + 1e-6
        loss = feature_count / 2 * np.log(square_sum) - prior @ np.log(weights)
        gradient = -feature_count / square_sum * weights * (profiles @ (residuals / mixture))
        gradient -= prior
        return loss, gradient - weights * gradient.sum()

    start = np.log(normalize_rows(prior))
    bounds = [(-30, 30)] * len(start)
    return softmax(minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x)


def apply_platform_factors(
    profiles: np.ndarray, composition: np.ndarray, tissue_profile: np.ndarray
) -> np.ndarray:
    """Rescale each feature, so that `composition` of the profiles gives `tissue_profile`."""
    for _ in range(PLATFORM_ITERATION_COUNT):
        profiles = normalize_rows(profiles * (tissue_profile / (composition @ profiles)))
    return profiles

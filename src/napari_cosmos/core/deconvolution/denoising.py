"""Denoise fractions with all of the tissue's features, including those the reference lacks."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import download
from ..components import compute_randomized_svd
from ..cosmos.device import upload
from .count_matrix import CountMatrix

MIN_COMPONENT_COUNT, MAX_COMPONENT_COUNT, COMPONENTS_PER_TYPE = 15, 60, 1.5
MAX_FEATURE_COUNT = 2000
RESIDUAL_DISPERSION = 10.0
MIN_RESIDUAL, MAX_RESIDUAL = -5, 8


class Denoiser(NamedTuple):
    """A regression of fractions on the principal components of Pearson residuals."""

    features: np.ndarray
    tissue_profile: Tensor
    coefficients: Tensor
    """Features x types."""
    intercept: Tensor

    @classmethod
    def fit(cls, counts: CountMatrix, fractions: Tensor) -> Self:
        device, totals = fractions.device, counts.sum_each_column()
        features = np.sort(np.argsort(-totals, kind="stable")[:MAX_FEATURE_COUNT])
        features = features[totals[features] > 0]
        profile = upload(totals[features] / totals[features].sum(), device)
        residuals = compute_residuals(counts.select_columns(features).upload_dense(device), profile)
        count = COMPONENTS_PER_TYPE * fractions.shape[1]
        count = int(np.clip(count, MIN_COMPONENT_COUNT, MAX_COMPONENT_COUNT))
        scores, axes = compute_randomized_svd(residuals, count, center=True)
        mean = fractions.mean(0)
        gram, moments = download(scores.T @ scores), download(scores.T @ (fractions - mean))
        coefficients = upload(axes @ np.linalg.lstsq(gram, moments, rcond=1e-5)[0], device)
        return cls(features, profile, coefficients, mean - residuals.mean(0) @ coefficients)

    def apply(self, counts: CountMatrix, fractions: Tensor) -> Tensor:
        """Average `fractions` with their prediction from `counts`."""
        spots = counts.select_columns(self.features).upload_dense(fractions.device)
        predicted = compute_residuals(spots, self.tissue_profile) @ self.coefficients
        return (fractions + project_onto_simplex(predicted + self.intercept)) / 2


def compute_residuals(spots: Tensor, tissue_profile: Tensor) -> Tensor:
    """Return clipped Pearson residuals under a negative binomial with one profile."""
    means = spots.sum(1, keepdim=True).clamp(min=1e-6) * tissue_profile
    deviations = torch.addcmul(means, means, means, value=1 / RESIDUAL_DISPERSION).sqrt_()
    return (spots - means).div_(deviations).clamp_(MIN_RESIDUAL, MAX_RESIDUAL)


def project_onto_simplex(values: Tensor) -> Tensor:
    """Return the nearest non-negative rows that sum to 1 (Held et al. 1974)."""
    type_count, ordered = values.shape[1], values.sort(1, descending=True).values
    # A product, as cumsum is not deterministic on CUDA.
    triangle = torch.ones(type_count, type_count, device=values.device).triu()
    thresholds = (ordered @ triangle - 1) / triangle.sum(0)
    return (values - thresholds.amax(1, keepdim=True)).clamp(min=0)

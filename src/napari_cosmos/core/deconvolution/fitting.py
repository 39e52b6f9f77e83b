"""Fit a negative binomial mixture of cell-type profiles to each spot.

The parameters that all spots share are fitted on a sample. All spots are then solved in chunks,
so time is linear in their number and no dense array has more than a chunk or a sample of them.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import download
from ..cosmos.device import split_rows, upload
from ..progress import progress_range, report_progress
from ..sampling import sample_row_indices
from .count_matrix import CountMatrix
from .denoising import Denoiser
from .pooling import find_pools
from .profiles import (
    TypeCounts,
    apply_platform_factors,
    compute_profiles,
    estimate_composition,
    normalize_rows,
    select_informative_features,
)

# The negative binomial's size parameter: the variance is mean + mean ** 2 / DISPERSION.
DISPERSION = 15.0
ROUND_COUNT, ROUND_ITERATION_COUNT, FINAL_ITERATION_COUNT = 10, 12, 30
MAX_STEP_FACTOR = 4
MEAN_RELIABILITY, RELIABILITY_PRIOR_WEIGHT = 0.8, 0.15
SAMPLE_SIZE, MIN_POOLED_DEPTH = 2000, 600
STAGE = "Estimating fractions"


class MixtureModel(NamedTuple):
    profiles: Tensor
    """Types x features, on the tissue's platform. Rows sum to 1."""
    composition: Tensor
    """Each type's share of the tissue's counts, which is the mean of each spot's prior."""


def estimate_fractions(
    counts: CountMatrix,
    shared_features: np.ndarray,
    reference: TypeCounts,
    device: torch.device,
    xy: np.ndarray | None = None,
) -> np.ndarray:
    """Estimate the fraction of each spot's cells that are of each type.

    Parameters
    ----------
    counts
        Spots x all the features of the tissue.
    shared_features
        The column of `counts` for each feature of `reference`.
        At least one must be detected in both.
    reference
        Every type must have cells.
    device
        The device of the operations over spots.
    xy
        The coordinates, by which shallow bins are pooled to fit the shared parameters.

    Returns
    -------
    A float32 array of spots x types. Rows sum to 1, or are NaN for a spot with no shared counts.
    """
    totals = counts.select_columns(shared_features).sum_each_column()
    features = select_informative_features(reference.counts, totals)
    shared_counts = counts.select_columns(shared_features[features])
    reference = reference._replace(counts=reference.counts[:, features])
    rows = np.flatnonzero(shared_counts.sum_each_row())
    sample_rows = rows[sample_row_indices(len(rows), SAMPLE_SIZE)]
    pools = find_pools(xy, sample_rows, MIN_POOLED_DEPTH * len(rows) / totals[features].sum())
    is_sampled = len(sample_rows) < len(rows) or len(pools) > 1
    calibration_end = 0.95 / (1 + is_sampled * len(rows) / SAMPLE_SIZE / ROUND_COUNT)
    with progress_range(0, calibration_end):
        blocks = (shared_counts.select_rows(members).upload_dense(device) for members in pools)
        pooled = reduce(torch.add, blocks)
        model, weights = calibrate_model(pooled, normalize_rows(totals[features]), reference)
    if len(pools) > 1:
        with progress_range(calibration_end, calibration_end):
            weights = solve_spots(shared_counts.select_rows(sample_rows), model)

    # A type with more RNA per cell has fewer cells than its share of the counts. The square root
    # discounts the part of the reference's depths that is specific to its platform.
    cell_factors = upload(reference.cell_depths**-0.5, device)
    sample_fractions = normalize_rows(weights * cell_factors)
    with progress_range(calibration_end, calibration_end, STAGE):
        denoiser = Denoiser.fit(counts.select_rows(sample_rows), sample_fractions)
    fractions = np.full((len(counts.rows), len(cell_factors)), np.nan, np.float32)
    for chunk in split_rows(len(rows), max(len(features), len(denoiser.features)), device):
        ends = np.interp([chunk.start, chunk.stop], [0, len(rows)], [calibration_end, 1])
        with progress_range(*ends):
            if is_sampled:
                weights = solve_spots(shared_counts.select_rows(rows[chunk]), model)
                estimates = normalize_rows(weights * cell_factors)
            else:
                estimates = sample_fractions[chunk]
            denoised = denoiser.apply(counts.select_rows(rows[chunk]), estimates)
            fractions[rows[chunk]] = download(denoised)
    report_progress(STAGE, 1)
    return fractions


def solve_spots(counts: CountMatrix, model: MixtureModel) -> Tensor:
    spots = counts.upload_dense(model.profiles.device)
    start = model.composition.expand(len(spots), -1)
    return update_weights(spots, start, model, FINAL_ITERATION_COUNT)


def calibrate_model(
    spots: Tensor, tissue_profile: np.ndarray, reference: TypeCounts
) -> tuple[MixtureModel, Tensor]:
    """Alternate between the shared parameters and the weights of `spots`, and return both."""
    device, depths = spots.device, spots.sum(1)
    reference_profiles = compute_profiles(reference.counts)
    composition = estimate_composition(reference_profiles, tissue_profile, reference.cell_counts)
    weights = upload(composition, device).expand(len(spots), -1)
    reliability = np.full(len(tissue_profile), MEAN_RELIABILITY)
    for round_index in range(ROUND_COUNT):
        mean_weights = normalize_rows(download(depths @ weights).astype(float))
        # Over-relaxed like the weights, as it converges slowly where one type dominates.
        composition = normalize_rows(mean_weights * (mean_weights / composition).clip(0.5, 2))
        profiles = apply_platform_factors(reference_profiles, composition, tissue_profile)
        if round_index:
            reliability = estimate_reliability(spots, weights, profiles, tissue_profile)
        profiles = normalize_rows(tissue_profile + reliability * (profiles - tissue_profile))
        model = MixtureModel(upload(profiles, device), upload(composition, device))
        with progress_range(round_index / ROUND_COUNT, (round_index + 1) / ROUND_COUNT):
            weights = update_weights(spots, weights, model, ROUND_ITERATION_COUNT)
    return model, weights


def estimate_reliability(
    spots: Tensor, weights: Tensor, profiles: np.ndarray, tissue_profile: np.ndarray
) -> np.ndarray:
    """Return each feature's slope of observed on predicted enrichment, shrunk and within 0 to 1."""
    means = spots.sum(1, keepdim=True) * upload(tissue_profile, spots.device)
    predicted = weights @ upload(profiles / tissue_profile - 1, spots.device)
    weighted = predicted / (means + DISPERSION)
    sums = [(weighted * (spots - means)).sum(0), (weighted * predicted * means).sum(0)]
    products, squares = download(torch.stack(sums)).astype(float) / tissue_profile
    if products.sum() <= 0 or np.median(squares) <= 0:
        return np.full(len(tissue_profile), MEAN_RELIABILITY)
    mean_slope = products.sum() / squares.sum()
    prior_weight = RELIABILITY_PRIOR_WEIGHT * np.median(squares)
    relative_slopes = (products / mean_slope + prior_weight) / (squares + prior_weight)
    return (MEAN_RELIABILITY * relative_slopes).clip(0, 1)


def update_weights(
    spots: Tensor, weights: Tensor, model: MixtureModel, iteration_count: int
) -> Tensor:
    """Apply multiplicative updates to each type's share of each spot's counts.

    The prior adds one pseudocount per type, distributed as `model.composition`.
    """
    type_count, depths = len(model.profiles), spots.sum(1, keepdim=True)
    pseudocounts, transposed = type_count * model.composition, model.profiles.T.contiguous()
    scaled_depths = DISPERSION * depths
    means, precisions = torch.empty_like(spots), torch.empty_like(spots)
    for iteration in range(iteration_count):
        report_progress(STAGE, iteration / iteration_count)
        torch.mm(weights * depths, model.profiles, out=means)
        torch.add(means, DISPERSION, out=precisions).reciprocal_()
        ratios = torch.div(spots, means, out=means).mul_(precisions)
        observed = torch.addcmul(pseudocounts, weights * scaled_depths, ratios @ transposed)
        expected = (precisions @ transposed).mul_(scaled_depths).add_(type_count)
        updated = observed.div_(expected)
        # Over-relaxation: repeating the step halves the number of iterations to convergence.
        steps = (updated / weights).clamp_(1 / MAX_STEP_FACTOR, MAX_STEP_FACTOR)
        weights = normalize_rows(updated.mul_(steps))
    return weights

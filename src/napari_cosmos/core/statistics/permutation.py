"""Permutation P values of a group's score sum, for many features and without sampling.

With heavy ties the sum is far from normal: it mostly depends on how many of the group's cells lie
outside the largest tie. That count is hypergeometric and is enumerated exactly. Only the sum given
the count is approximated, from its first three moments.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, log_ndtr, xlogy

type Count = NDArray[np.integer] | int

# Above this variance of the count, its distribution is smooth and needs no enumeration.
MAX_ENUMERATED_VARIANCE = 50
FEATURE_CHUNK_SIZE = 512


class ScoreDistribution(NamedTuple):
    """For each feature, its most frequent score and the moments of all other scores."""

    mode: np.ndarray
    other_count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    third_moment: np.ndarray
    max_gap: np.ndarray
    """The largest difference between adjacent other scores, for the continuity correction."""


def describe_scores(scores: np.ndarray, counts: np.ndarray, zero_count: int) -> list[float]:
    """Return one feature's `ScoreDistribution`, given its sorted distinct non-zero `scores`."""
    mode = 0.0
    if len(counts) and counts[mode_index := counts.argmax()] > zero_count:
        mode = scores[mode_index]
        scores, counts = np.delete(scores, mode_index), np.delete(counts, mode_index)
        if zero_count:
            index = scores.searchsorted(0)
            scores, counts = np.insert(scores, index, 0), np.insert(counts, index, zero_count)
    if len(scores) < 2:
        return [mode, counts.sum(), scores.sum(), 0, 0, 0]
    count = counts.sum()
    # einsum, because BLAS starts threads of its own inside each worker thread.
    mean = np.einsum("i,i", counts, scores) / count
    centered = scores - mean
    squares = centered * centered * counts
    third_moment = np.einsum("i,i", squares, centered) / count
    max_gap = (scores[1:] - scores[:-1]).max()
    return [mode, count, mean, squares.sum() / count, third_moment, max_gap]


def compute_log_tail(
    distribution: ScoreDistribution, sums: np.ndarray, group_size: int, cell_count: int
) -> np.ndarray:
    """Return the log probability that `group_size` random cells have a sum as extreme as `sums`.

    The tail is one-sided. The two-sided P value is twice this probability, at most 1.
    """
    mode, other_count, mean, variance, third_moment, max_gap = distribution
    # Make the mode 0, and reflect each feature so that its tail is the upper one.
    sums, mean, fraction = sums - group_size * mode, mean - mode, other_count / cell_count
    sign = np.where(sums >= group_size * fraction * mean, 1, -1)
    sums, mean, third_moment = sign * sums, sign * mean, sign * third_moment

    bernoulli_variance = fraction * (1 - fraction)
    # The moments of all cells, which are a mixture of the mode and the other scores.
    mixing_term = bernoulli_variance * mean * (3 * variance + (1 - 2 * fraction) * mean**2)
    moments = (
        fraction * mean,
        fraction * variance + bernoulli_variance * mean**2,
        fraction * third_moment + mixing_term,
        np.maximum(max_gap, np.abs(mean) - np.sqrt(3 * variance)),
    )
    log_tail = _approximate_log_tail(sums, group_size, cell_count, moments)
    count_variance = group_size * (1 - group_size / cell_count) * bernoulli_variance
    enumerated = np.flatnonzero(count_variance <= MAX_ENUMERATED_VARIANCE)
    log_factorial = gammaln(np.arange(cell_count + 1) + 1)
    columns = np.array([sums, other_count, mean, variance, third_moment, max_gap])
    for start in range(0, len(enumerated), FEATURE_CHUNK_SIZE):
        chunk = enumerated[start : start + FEATURE_CHUNK_SIZE]
        log_tail[chunk] = _enumerate_log_tail(columns[:, chunk], group_size, log_factorial)
    # The observed group is itself one of the permutations.
    return log_tail.clip(-_log_binomial(cell_count, group_size, log_factorial), 0)


def _enumerate_log_tail(
    columns: np.ndarray, group_size: int, log_factorial: np.ndarray
) -> np.ndarray:
    """Sum over each possible count of the group's cells that are outside the largest tie."""
    cell_count, other_count = len(log_factorial) - 1, columns[1].astype(int)
    min_count = (group_size - (cell_count - other_count)).clip(0)
    term_counts = other_count.clip(max=group_size) - min_count + 1
    starts = term_counts.cumsum() - term_counts
    counts = np.arange(term_counts.sum()) - np.repeat(starts - min_count, term_counts)
    population = np.repeat(other_count, term_counts)
    sums, _, *moments = np.repeat(columns, term_counts, axis=1)
    terms = (
        _log_binomial(population, counts, log_factorial)
        + _log_binomial(cell_count - population, group_size - counts, log_factorial)
        - _log_binomial(cell_count, group_size, log_factorial)
        + _approximate_log_tail(sums, counts, population, moments)
    )
    return np.logaddexp.reduceat(terms, starts)


def _approximate_log_tail(
    sums: np.ndarray, sample_size: Count, population: Count, moments: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the log upper tail of the sum of a sample without replacement, given the moments.

    It is that of the scaled Poisson variable with the sum's first three moments, by Peizer and
    Pratt's normalising transformation. Without skewness it is the normal tail.
    """
    mean, variance, third_moment, max_gap = moments
    factor = sample_size * ((population - sample_size) / np.maximum(population - 1, 1))
    skew_factor = (population - 2 * sample_size) / np.maximum(population - 2, 1)
    deviation, excess = np.sqrt(factor * variance), sums - sample_size * mean
    with np.errstate(divide="ignore", invalid="ignore"):
        step = skew_factor * third_moment / variance
        skewness = step / deviation
        z = (excess - np.maximum(max_gap, np.abs(step)) / 2) / deviation
        relative = (skewness * z).clip(-1)
        deviance = 2 * (xlogy(1 + relative, 1 + relative) - relative)
        shrinkage = np.where(np.abs(relative) < 1e-4, 1, np.sqrt(deviance) / np.abs(relative))
        log_tail = log_ndtr(-(z + skewness / 6) * shrinkage)
    is_reached = excess <= 1e-9 * (np.abs(sums) + np.abs(mean))
    return np.where(deviation > 0, log_tail, np.where(is_reached, 0, -np.inf))


def _log_binomial(total: Count, chosen: Count, log_factorial: np.ndarray) -> np.ndarray:
    return log_factorial[total] - log_factorial[chosen] - log_factorial[total - chosen]

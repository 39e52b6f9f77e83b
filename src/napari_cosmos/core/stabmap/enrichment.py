"""The paper's local test for enrichment of a marked population in one condition."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import expit, logit
from scipy.stats import chi2

from ..centered_matrix import split_row_blocks
from ..progress import progress_range, split_progress
from .search import find_nearest

MAX_ITERATIONS = 25
MAX_STEP_SIZE = 2.0
# The estimate diverges where one condition has no marked neighbor.
MAX_LOG_ODDS = 10.0


def count_marked_neighbors(
    cells: np.ndarray, samples: Sequence[tuple[np.ndarray, np.ndarray]], count: int, metric: str
) -> np.ndarray:
    """Count the marked cells among the `count` nearest, as cells x samples.

    Each of `samples` is a pair of coordinates and a boolean mask of the marked cells.
    """
    counts = np.empty((len(cells), len(samples)), np.int32)
    blocks = list(product(range(len(samples)), split_row_blocks(len(cells), count)))
    for (column, rows), bounds in split_progress(blocks):
        coordinates, marks = samples[column]
        with progress_range(*bounds, "Counting marked cells"):
            neighbors = find_nearest(cells[rows], coordinates, count, metric)
        counts[rows, column] = marks[neighbors].sum(axis=1)
    return counts


def fit_local_enrichment(
    counts: np.ndarray, trials: int, overall: np.ndarray, is_case: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's coefficient of the condition, and its likelihood-ratio P value.

    The binomial model is logit(p) = b0 + b1 * `overall` + b2 * `is_case`.
    """
    null_design = np.ones((len(overall), 1))
    if np.ptp(overall) > 0:
        null_design = np.column_stack([null_design, (overall - overall.mean()) / overall.std()])
    _, null_fit = _fit_binomial_glm(null_design, counts, trials)
    full_design = np.column_stack([null_design, is_case])
    coefficients, full_fit = _fit_binomial_glm(full_design, counts, trials)
    p_values = chi2.sf(2 * np.maximum(full_fit - null_fit, 0), df=1)
    effects = coefficients[:, -1].clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    return np.where(np.ptp(counts, axis=1) > 0, effects, 0), p_values


def _fit_binomial_glm(
    design: np.ndarray, counts: np.ndarray, trials: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit all rows by Newton's method; return their coefficients and log likelihoods."""
    coefficients = logit((counts + 0.5) / (trials + 1)) @ np.linalg.pinv(design).T
    outer = np.einsum("si,sj->sij", design, design)
    for _ in range(MAX_ITERATIONS):
        expected = expit(coefficients @ design.T)
        hessian = np.tensordot(trials * expected * (1 - expected), outer, 1)
        gradient = ((counts - trials * expected) @ design)[..., None]
        step = np.linalg.solve(hessian + 1e-9 * np.eye(design.shape[1]), gradient)[..., 0]
        step_size = np.abs(step).max(axis=1, keepdims=True)
        coefficients += step / np.maximum(step_size / MAX_STEP_SIZE, 1)
        if step_size.max() < 1e-7:
            break
    log_odds = coefficients @ design.T
    return coefficients, (counts * log_odds - trials * np.logaddexp(0, log_odds)).sum(axis=1)

"""The t test of one coefficient of a linear model, for many responses."""

import numpy as np
from scipy.special import stdtr


def fit_last_coefficient(design: np.ndarray, responses: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the coefficient of the last column of `design`, its t and its two-sided P value.

    `design` has full column rank. A response that it fits exactly has no t and no P value.
    """
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ responses
    residual_df = design.shape[0] - design.shape[1]
    variance = np.square(responses - design @ coefficients).sum(axis=0) / residual_df
    variance[variance <= np.square(1e-7 * responses).mean(axis=0)] = np.nan
    t = coefficients[-1] / np.sqrt(variance * np.square(inverse[-1]).sum())
    return coefficients[-1], t, 2 * stdtr(residual_df, -np.abs(t))

"""Natural cubic regression splines, with knots at quantiles as R's `ns` places them."""

import numpy as np

from ..errors import CosmosError


def build_spline_basis(position: np.ndarray, points: np.ndarray, df: int) -> np.ndarray:
    """Evaluate an intercept and up to `df` basis functions at `points`; `position` sets knots."""
    from scipy.interpolate import CubicSpline

    if df < 1:
        raise CosmosError(f"df must be at least 1, not {df!r}.")
    knots = np.unique(np.quantile(position, np.linspace(0, 1, df + 1)))
    columns = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(points)
    return np.column_stack([np.ones(len(points)), columns[:, 1:]])


def fit_splines(
    position: np.ndarray, values: np.ndarray, points: np.ndarray, df: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fit of each column of `values` at `points`, and its standard error."""
    basis, output_basis = (build_spline_basis(position, each, df) for each in (position, points))
    inverse = np.linalg.pinv(basis.T @ basis)
    weights = inverse @ (basis.T @ values)
    variance = np.square(values - basis @ weights).sum(axis=0) / max(len(basis) - len(inverse), 1)
    leverage = ((output_basis @ inverse) * output_basis).sum(axis=1)
    return output_basis @ weights, np.sqrt(np.outer(leverage, variance))

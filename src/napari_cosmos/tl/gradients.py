"""Features that change with pseudotime, or along a path through the tissue."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData
from scipy.special import fdtrc, stdtr

from ..core.centered_matrix import split_row_blocks, sum_columns
from ..core.errors import CosmosError
from ..core.progress import progress_range, report_progress, split_progress
from ..core.statistics.splines import build_spline_basis
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_column, is_quantity
from ..data.tissue import PSEUDOTIME
from .feature_values import add_fdr, build_profiles, list_imputed_features
from .projection.imputation import impute_rows, load_all_references
from .spatial_paths import SpatialPath

MIN_CELL_COUNT = 10
IMPUTATION_CHUNK_SIZE = 5_000_000


@accept_anndata
def associated_features(
    tissue: MuData,
    key: str = PSEUDOTIME,
    *,
    max_p: float = 1e-10,
    modalities: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Find the features that correlate with a numeric column.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A numeric column of `obs`. Cells without a value are excluded.
    max_p
        The P value threshold; 1 gives every feature that varies.
    modalities
        The modalities to test; all by default.

    Returns
    -------
    By feature key, highest `r` first: `modality`, `feature`, `symbol`, Pearson's `r`, `p` and
    `fdr`.

    Examples
    --------
    >>> nc.pl.heatmap(tissue, nc.tl.associated_features(tissue))
    """
    if not is_quantity(column := get_column(tissue, key)):
        raise CosmosError(f"key={key!r} must be a numeric column, not labels.")
    finite_rows, position = _select_finite(column.to_numpy(float, na_value=np.nan), key)
    direction = (position - position.mean()) / np.linalg.norm(position - position.mean())
    tables = []
    for profile, bounds in split_progress(build_profiles(tissue, modalities)):
        with progress_range(*bounds):
            explained, total = _project_features(profile.values, finite_rows, direction[:, None])
        r = (explained[:, 0] / np.sqrt(total)).clip(-1, 1)
        with np.errstate(divide="ignore"):
            p = 2 * stdtr(len(position) - 2, -np.abs(r) * np.sqrt((len(position) - 2) / (1 - r**2)))
        tables.append(add_fdr(profile.features.assign(r=r, p=p)))
    table = pd.concat(tables).sort_values("r", ascending=False, kind="stable")
    return table[(table["p"] < max_p) | (table["p"].notna() & (max_p >= 1))]


@accept_anndata
def trends(
    tissue: MuData,
    course: SpatialPath,
    *,
    imputed: bool = False,
    modalities: Sequence[str] | None = None,
    df: int = 3,
) -> pd.DataFrame:
    """Test each feature for a smooth change along a path.

    An F-test compares a natural cubic spline with a constant.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    course
        The result of `nc.tl.along_path` or `nc.tl.principal_curve`.
    imputed
        Whether to test the references' features in place of the measured ones. Neighbouring cells
        share imputed values, so those P values are too small.
    modalities
        The modalities to test; all by default.
    df
        The degrees of freedom of the spline.

    Returns
    -------
    By feature key, highest `f` first: the explained variance `r2`, the position `peak` of the
    maximum, `p` and `fdr`.

    Examples
    --------
    >>> nc.tl.trends(tissue, nc.tl.principal_curve(tissue, {"cosmos_domain": "1"}))
    """
    all_positions = course.position.reindex(tissue.obs_names).to_numpy()
    finite_rows, position = _select_finite(all_positions, "course")
    basis = np.linalg.qr(build_spline_basis(position, position, df))[0][:, 1:]
    sample_indices = np.argsort(position)[:: max(len(position) // 200, 1)]
    residual_df = len(position) - basis.shape[1] - 1

    def test_features(table: pd.DataFrame, values: sp.csr_array, rows: np.ndarray) -> pd.DataFrame:
        explained, total = _project_features(values, rows, basis)
        r2 = ((explained**2).sum(axis=1) / total).clip(0, 1)
        with np.errstate(divide="ignore"):
            f = r2 / (1 - r2) * residual_df / basis.shape[1]
        peak = position[sample_indices][(explained @ basis[sample_indices].T).argmax(axis=1)]
        return table.assign(f=f, r2=r2, peak=peak, p=fdtrc(basis.shape[1], residual_df, f))

    tables = []
    if imputed:
        blocks = _split_imputed_features(tissue, len(finite_rows))
        for block, (start, end) in split_progress(blocks):
            with progress_range(start, middle := (start + end) / 2):
                imputed_values = impute_rows(tissue, list(block.index), rows=finite_rows)
            with progress_range(middle, end):
                values = sp.csr_array(imputed_values[block.index].to_numpy())
                tables.append(test_features(block, values, np.arange(len(finite_rows))))
    else:
        for profile, bounds in split_progress(build_profiles(tissue, modalities)):
            with progress_range(*bounds):
                tables.append(test_features(profile.features, profile.values, finite_rows))
    by_modality = pd.concat(tables).dropna(subset="p").groupby("modality", sort=False)
    if not by_modality.ngroups:
        raise CosmosError("No feature varies along the path given as course.")
    table = pd.concat(add_fdr(rows) for _, rows in by_modality)
    return table.sort_values("f", ascending=False, kind="stable")


def _split_imputed_features(tissue: MuData, cell_count: int) -> list[pd.DataFrame]:
    with progress_range(0, 0):
        load_all_references(tissue, ())
    size, tables = max(IMPUTATION_CHUNK_SIZE // cell_count, 1), list_imputed_features(tissue)
    return [table[start : start + size] for table in tables for start in range(0, len(table), size)]


def _select_finite(position: np.ndarray, parameter_name: str) -> tuple[np.ndarray, np.ndarray]:
    finite_rows = np.flatnonzero(np.isfinite(position))
    if len(finite_rows) < MIN_CELL_COUNT or np.ptp(position[finite_rows]) == 0:
        raise CosmosError(
            f"{parameter_name} has too few cells with different values: {len(finite_rows)} in all."
        )
    return finite_rows, position[finite_rows]


def _project_features(
    values: sp.csr_array, rows: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Project `rows` on the centred, orthonormal `basis`; also return sums of squares, or NaN."""
    products = np.zeros((values.shape[1], basis.shape[1]))
    moments = np.zeros((2, values.shape[1]))
    # In parts, as the product widens the values to double precision.
    for part in split_row_blocks(len(rows), values.nnz / values.shape[0]):
        report_progress("Testing features", part.start / len(rows))
        block = values[rows[part]]
        products += block.T @ basis[part]
        moments += sum_columns(block, np.positive, np.square)
    sums, squares = moments
    total = squares - sums**2 / len(basis)
    return products, np.where(total > 1e-10 * squares, total, np.nan)

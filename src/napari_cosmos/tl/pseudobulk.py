"""Sum the counts of groups of cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_column
from ..data.joining import join
from ..data.records import set_record
from .feature_scales import find_raw_source
from .feature_values import Profile, build_profiles
from .sample_design import CELL_COUNT, PSEUDOBULK, build_indicator, get_cell_counts


def sum_counts(profile: Profile, membership: sp.csr_array) -> np.ndarray | None:
    """Return `membership` times the modality's counts, or None if it has no counts."""
    cells, assay = profile.tissue.obs_names, profile.tissue.mod[profile.modality]
    source, _ = find_raw_source(assay, profile.source)
    if not assay.obs_names.equals(cells):
        if ((rows := assay.obs_names.get_indexer(cells)) < 0).any():
            raise CosmosError(f"{profile.modality} lacks some cells; align it with nc.io.join.")
        membership = membership @ build_indicator(rows, assay.n_obs).T
    sums = membership @ source.matrix
    sums = sums.toarray() if sp.issparse(sums) else np.asarray(sums)
    if not np.isfinite(sums).all():
        raise CosmosError(f"{profile.modality} has NaN or infinite values.")
    if (sums < 0).any() or (sums % 1).any():
        return None
    return sums if source.columns is None else sums[:, source.columns]


@accept_anndata
def aggregate_counts(tissue: MuData, by: str | Sequence[str]) -> MuData:
    """Sum the counts of each group of cells into a pseudobulk tissue.

    `compare_expression` and `compare_proportions` give the same result on it as on the cells.

    Parameters
    ----------
    tissue
        A MuData or an AnnData. Modalities without counts are left out, with a warning.
    by
        Columns of `obs`, such as the section and the domain. A missing value is a group too.

    Returns
    -------
    A MuData with a row for each combination of values. Its `obs` has `by` and `cell_count`.
    """
    keys = list(dict.fromkeys([by] if isinstance(by, str) else by))
    codes = np.zeros(tissue.n_obs, int)
    for key in keys:
        column_codes, distinct = pd.factorize(get_column(tissue, key), sort=True)
        codes = pd.factorize(codes * (len(distinct) + 1) + column_codes + 1, sort=True)[0]
    first_rows = np.unique(codes, return_index=True)[1]
    membership = build_indicator(codes, len(first_rows))
    obs = tissue.obs[keys].iloc[first_rows].reset_index(drop=True).rename(index=str)
    assays = {}
    for profile in build_profiles(tissue):
        if (counts := sum_counts(profile, membership)) is None:
            warn(f"Left out {profile.modality}, which has no counts to sum.")
        else:
            assays[profile.modality] = AnnData(counts, obs[[]], tissue.mod[profile.modality].var)
    if not assays:
        raise CosmosError(f"None of {', '.join(tissue.mod)} has counts to sum.")
    obs[CELL_COUNT] = (membership @ get_cell_counts(tissue)).astype(int)
    return build_pseudobulk(assays, obs)


def build_pseudobulk(assays: dict[str, AnnData], obs: pd.DataFrame) -> MuData:
    pseudobulk = join(assays)
    pseudobulk.obs = obs
    set_record(pseudobulk.uns, PSEUDOBULK, {"format_version": 1})
    return pseudobulk

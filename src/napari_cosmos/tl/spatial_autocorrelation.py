"""Features whose values are similar in neighboring cells."""

from collections.abc import Sequence

import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from ..core.progress import progress_range, split_progress
from ..core.statistics.autocorrelation import MIN_CELL_COUNT, compute_morans_i
from ..data.regions import Where
from ..data.tissue import coordinates
from ..operations.operation import operation
from .feature_values import add_fdr, build_profiles
from .section_selection import check_positive, list_section_rows


@operation()
def find_spatially_variable_features(
    tissue: MuData,
    where: Where | None = None,
    *,
    modalities: Sequence[str] | None = None,
    n_neighbors: int = 6,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank the features by the Moran's I of their normalised values.

    Each section is centred and permuted alone, so a difference between sections does not count.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    where
        The cells, as for `nc.tl.select`; all by default.
    modalities
        The modalities to test; all by default.
    n_neighbors
        The number of spatial neighbours of each cell. Cells at the same distance all count.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    By feature key, highest `morans_i` first: `modality`, `feature`, `symbol`, the z `score`, the
    one-sided `p`, and `fdr` within the modality. These are NaN for a constant feature.

    Examples
    --------
    >>> nc.tl.find_spatially_variable_features(tissue).head(20)
    """
    check_positive("n_neighbors", n_neighbors)
    if not (sections := list_section_rows(tissue, where, MIN_CELL_COUNT)):
        raise CosmosError(f"Moran's I needs {MIN_CELL_COUNT} cells in a section.")
    xy, tables = coordinates(tissue), []
    for profile, bounds in split_progress(build_profiles(tissue, modalities)):
        with progress_range(*bounds):
            morans_i, z, p = compute_morans_i(profile.values, xy, sections, int(n_neighbors))
        tables.append(add_fdr(profile.features.assign(morans_i=morans_i, score=z, p=p)))
    return pd.concat(tables).sort_values("morans_i", ascending=False, kind="stable")

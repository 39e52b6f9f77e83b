"""Uses of cell-type fractions: as a modality, and as the composition of regions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.fractions import get_fractions
from ..data.regions import Where, compute_mask, get_region_names
from ..data.tissue import KIND


@accept_anndata
def build_fraction_modality(tissue: MuData, key: str) -> AnnData:
    """Convert cell-type fractions to a modality that `nc.tl.cosmos` can train on.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A table of fractions in `obsm`, such as "fractions_cell_type".

    Returns
    -------
    An AnnData of the kind "reduced" with the square roots of the fractions, so that Euclidean
    distances are Hellinger distances. A spot without fractions gets the tissue's mean.

    Examples
    --------
    >>> assay = nc.tl.build_fraction_modality(tissue, "fractions_cell_type")
    >>> tissue = nc.io.with_modality(tissue, "fractions", assay)
    >>> nc.tl.cosmos(tissue)
    """
    fractions = get_fractions(tissue, key)
    values = np.sqrt(fractions.fillna(fractions.mean()).to_numpy(np.float32))
    var = pd.DataFrame(index=[f"sqrt fraction of {name}" for name in fractions])
    return AnnData(values, tissue.obs[[]], var, uns={KIND: "reduced"})


@accept_anndata
def compute_region_composition(
    tissue: MuData, key: str, regions: Mapping[str, Where] | None = None
) -> pd.DataFrame:
    """Average the cell-type fractions of the spots in each region.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A table of fractions in `obsm`, such as "fractions_cell_type".
    regions
        By name, selections as for `nc.tl.select`, which may overlap; by default the drawn regions.

    Returns
    -------
    A table of regions x types. Each row sums to 1. A region with no fractions is left out.

    Examples
    --------
    >>> nc.tl.compute_region_composition(tissue, "fractions_cell_type")
    """
    fractions = get_fractions(tissue, key)
    if regions is None:
        regions = {name: name for name in get_region_names(tissue)}
    if not isinstance(regions, Mapping):
        raise CosmosError(f"regions must map names to selections, not {type(regions).__name__}.")
    if not regions:
        raise CosmosError("There are no regions; draw one, or pass regions=.")
    means = [fractions[compute_mask(tissue, where)].mean() for where in regions.values()]
    table = pd.DataFrame(means, pd.Index(list(map(str, regions)), name="region")).dropna()
    if table.empty:
        raise CosmosError(f"No spot of the regions has fractions in obsm[{key!r}].")
    return table.rename_axis(columns=key)

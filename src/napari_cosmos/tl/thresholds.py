"""Select cells by thresholds on features."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from .feature_scales import check_value_scale
from .feature_values import ProfileCache, get_normalized_values
from .spatial_smoothing import check_neighbor_count, smooth_values


@accept_anndata
def select_by_thresholds(
    tissue: MuData,
    *,
    above: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    values: str | None = None,
    smooth: int = 0,
) -> pd.Index:
    """Return the names of the cells that meet every threshold.

    A key is anything numeric that `nc.pl.spatial` draws, and has the same values as there. A cell
    without a value meets no threshold.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    above
        For each key, an exclusive lower limit.
    at_most
        For each key, an inclusive upper limit.
    values
        The scale of measured features: "log", "normalized" or "raw"; by default, that of `markers`.
    smooth
        The number of spatial neighbors over which the values are averaged first.

    Returns
    -------
    Cell names, in the order of `obs_names`.

    Examples
    --------
    >>> cells = nc.tl.select_by_thresholds(tissue, above={"CD3E": 1}, at_most={"CD8A": 0})
    >>> nc.tl.add_region(tissue, "Helper T cells", cells)
    """
    check_value_scale(values)
    check_neighbor_count(smooth)
    if not (above or at_most):
        raise CosmosError("Give at least one threshold in above or at_most.")
    cache, mask = ProfileCache(), np.ones(tissue.n_obs, bool)
    for name, limits, compare in (
        ("above", above, np.greater),
        ("at_most", at_most, np.less_equal),
    ):
        if not isinstance(limits, Mapping | None):
            raise CosmosError(f"{name} must map features to numbers, not {limits!r}.")
        for key, limit in (limits or {}).items():
            if not isinstance(limit, Real) or np.isnan(float(limit)):
                raise CosmosError(f"{name}[{key!r}] must be a number, not {limit!r}.")
            column = get_normalized_values(tissue, [key], cache, values).iloc[:, 0].to_numpy()
            if smooth:
                column = smooth_values(column, cache.get_smoothing_graph(tissue, smooth))
            # Matrices hold single precision, in which a stored 0.1 would exceed the limit 0.1.
            mask &= compare(column.astype(np.float32), np.float32(float(limit)))
    return tissue.obs_names[mask]

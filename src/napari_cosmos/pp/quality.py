"""Per-cell quality metrics."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData


def quality(assay: AnnData) -> pd.DataFrame:
    """Compute per-cell quality metrics.

    Parameters
    ----------
    assay
        An AnnData.

    Returns
    -------
    A table by cell name, with `depth`, the sum of `X`, and `features`, the count of nonzero values.
    """
    values: Any = np.zeros((assay.n_obs, 0)) if assay.X is None else assay.X
    if sp.issparse(values):
        values = sp.csr_array(values)
        features = values.count_nonzero(axis=1)
    else:
        features = np.count_nonzero(values, axis=1)
    depth = np.asarray(values.sum(axis=1), float).ravel()
    return pd.DataFrame({"depth": depth, "features": features}, assay.obs_names)

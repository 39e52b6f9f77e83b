"""Negative binomial tests of pseudobulk counts, through PyDESeq2."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ..core.progress import report_progress

# Few samples give an unreliable prior.
MAX_PRIOR_DF_RATIO = 1.5
STEPS = (
    "fit_size_factors",
    "fit_genewise_dispersions",
    "fit_dispersion_trend",
    "fit_dispersion_prior",
    "fit_MAP_dispersions",
    "fit_LFC",
    "calculate_cooks",
)


def fit_last_coefficient(design: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the log2 fold change for the last column of `design`, its Wald statistic and P value.

    The statistic is referred to a t distribution with the degrees of freedom of the residuals
    and of the dispersion prior, as in limma. The normal distribution gives too many false
    discoveries with few samples.
    """
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    frame = pd.DataFrame(design).rename(index=str, columns="x{}".format)
    with warnings.catch_warnings(action="ignore"):
        model = DeseqDataSet(
            counts=pd.DataFrame(counts.round().astype(np.int64)).rename(index=str, columns=str),
            metadata=frame,
            design=frame,
            size_factors_fit_type="poscounts",
            refit_cooks=False,
            n_cpus=1,
            quiet=True,
        )
        for index, step in enumerate(STEPS):
            report_progress("Comparing samples", index / len(STEPS))
            getattr(model, step)()
        contrast = np.eye(design.shape[1])[-1]
        test = DeseqStats(model, contrast, independent_filter=False, n_cpus=1, quiet=True)
        test.summary()
    table, residual_df = test.results_df, design.shape[0] - design.shape[1]
    # The logarithm of a variance with d degrees of freedom has a variance of about 2 / (d - 1).
    prior_df = min(1 + 2 / model.uns["prior_disp_var"], MAX_PRIOR_DF_RATIO * residual_df)
    # PyDESeq2 gives no P value where one sample is an outlier.
    p = (2 * stdtr(residual_df + prior_df, -table["stat"].abs())).where(table["pvalue"].notna())
    return table["log2FoldChange"].to_numpy(), table["stat"].to_numpy(), p.to_numpy()

"""Tests between conditions, in which samples are the replicates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData

from ..core.errors import CosmosError
from ..core.progress import progress_range, split_progress
from ..core.statistics.linear_contrast import fit_last_coefficient
from ..data.columns import get_labels
from ..data.regions import Where
from ..data.tissue import DOMAIN
from ..external import deseq
from ..operations.operation import operation
from .feature_values import Profile, add_fdr, build_profiles
from .pseudobulk import sum_counts
from .sample_design import CELL_COUNT, Design, build_design, build_indicator, get_cell_counts

# A feature is tested if this many counts are spread over at least two replicates.
MIN_TOTAL_COUNT = 10
# Size factors assume that most features are unchanged, so with fewer they absorb the effect.
MIN_FEATURE_COUNT = 3


@operation()
def compare_expression(
    tissue: MuData,
    condition: str,
    sample: str | None = None,
    where: Where | None = None,
    *,
    covariates: str | Sequence[str] = (),
    groups: Sequence[Any] | None = None,
    modalities: Sequence[str] | None = None,
    min_cells: int = 10,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Test each feature between two conditions, with samples as the replicates.

    Counts are summed in each sample and tested with PyDESeq2. Other values, such as intensities,
    and modalities of one or two features are averaged in each sample and tested with a linear
    model.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    condition
        The column of conditions in `obs`.
    sample
        The column of patients or animals. By default, a column with a name such as `patient`,
        `animal` or `sample` that groups the sections, or else that of the sections. If a sample
        has both conditions, the design is paired.
    where
        A domain, cell type or region, as for `nc.tl.select`; all cells by default.
    covariates
        Columns of `obs` to adjust for, each with one value in a sample.
    groups
        The tested condition and the reference. With two conditions, the default reference is the
        one named like a control, or else the first category.
    modalities
        The modalities to test; all by default.
    min_cells
        A sample with fewer cells is left out, with a warning.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    By feature key, lowest `p` first: `modality`, `feature`, `symbol`, `log2_fold_change` of
    `tested` over `reference`, the test statistic `score`, `p`, and `fdr` within the modality.
    These are NaN for a feature with too few counts.

    Examples
    --------
    >>> nc.tl.compare_expression(tissue, "treatment", "mouse", {"cosmos_domain": "2"})
    """
    design = build_design(tissue, condition, sample, where, covariates, groups, min_cells)
    tables = []
    for profile, bounds in split_progress(build_profiles(tissue, modalities)):
        with progress_range(*bounds):
            columns = zip(("log2_fold_change", "score", "p"), _test(profile, design), strict=True)
        tables.append(add_fdr(profile.features.assign(**dict(columns))))
    table = pd.concat(tables).assign(tested=design.groups[0], reference=design.groups[1])
    return table.sort_values("p", kind="stable")


def _test(profile: Profile, design: Design) -> np.ndarray:
    """Return the log2 fold change, statistic and P value of each feature, as rows."""
    results = np.full((3, len(profile.features)), np.nan)
    counts = sum_counts(profile, design.membership)
    if counts is not None and counts.shape[1] >= MIN_FEATURE_COUNT:
        is_tested = (counts.sum(axis=0) >= MIN_TOTAL_COUNT) & ((counts > 0).sum(axis=0) > 1)
        for name in design.replicates["sample"][counts[:, is_tested].sum(axis=1) == 0]:
            raise CosmosError(f"The sample {name!r} has too few counts in {profile.modality}.")
        results[:, is_tested] = deseq.fit_last_coefficient(design.matrix, counts[:, is_tested])
        return results
    source, sums = profile.source, counts
    if sums is None:
        values = profile.values
        parts = source.undo_log(values.data), values.indices, values.indptr
        sums = (design.membership @ sp.csr_array(parts, values.shape)).toarray()
    means = sums / design.replicates[[CELL_COUNT]].to_numpy()
    if source.is_scaled and counts is None:
        results[1:] = fit_last_coefficient(design.matrix, means)[1:]
    else:
        # Half of the lowest positive mean stands in for a zero.
        floor = np.where(means > 0, means, np.inf).min(axis=0) / 2
        logs = np.log2(np.maximum(means, floor)[:, np.isfinite(floor)])
        results[:, np.isfinite(floor)] = fit_last_coefficient(design.matrix, logs)
    return results


@operation()
def compare_proportions(
    tissue: MuData,
    condition: str,
    sample: str | None = None,
    where: Where | None = None,
    *,
    key: str = DOMAIN,
    covariates: str | Sequence[str] = (),
    groups: Sequence[Any] | None = None,
    min_cells: int = 10,
) -> pd.DataFrame:
    """Test the proportion of each domain or cell type between two conditions.

    This is a linear model of each sample's log odds. Proportions sum to 1, so a rise in one label
    lowers the others.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    condition, sample, where, covariates, groups, min_cells
        As for `compare_expression`.
    key
        A column of labels in `obs`, or a table of fractions in `obsm`.

    Returns
    -------
    By label: the means `proportion_tested` and `proportion_reference`, their `log2_fold_change`,
    the adjusted `log2_odds_ratio`, its t statistic `score`, `p` and `fdr`. `attrs["samples"]` has
    a record of each sample's `sample`, `condition` and `proportions`.

    Examples
    --------
    >>> nc.pl.sample_proportions(nc.tl.compare_proportions(tissue, "treatment", "mouse"))
    """
    design = build_design(tissue, condition, sample, where, covariates, groups, min_cells)
    membership = design.membership * get_cell_counts(tissue)
    if key not in tissue.obs and isinstance(fractions := tissue.obsm.get(key), pd.DataFrame):
        counts = pd.DataFrame(membership @ fractions.fillna(0).to_numpy(), columns=list(fractions))
    else:
        labels = get_labels(tissue, key).cat
        indicator = build_indicator(labels.codes.to_numpy(), len(labels.categories))
        counts = pd.DataFrame((membership @ indicator.T).toarray(), columns=labels.categories)
    counts = counts.loc[:, counts.sum() > 0].rename(columns=str)
    totals = counts.to_numpy().sum(axis=1, keepdims=True)
    if counts.shape[1] < 2 or not totals.all():
        raise CosmosError(f"key={key!r} needs two labels, and a labelled cell in each sample.")
    log_odds = np.log2((counts + 0.5) / (totals - counts + 0.5)).to_numpy()
    effect, t, p = fit_last_coefficient(design.matrix, log_odds)
    proportions, (tested, reference) = counts / totals, design.groups
    means = proportions.groupby(design.replicates["condition"]).mean().T
    with np.errstate(divide="ignore"):
        fold_change = np.log2(means[tested] / means[reference])
    table = pd.DataFrame({"proportion_tested": means[tested]}).rename_axis("label")
    table = table.assign(proportion_reference=means[reference], log2_fold_change=fold_change)
    table = add_fdr(table.assign(log2_odds_ratio=effect, score=t, p=p))
    table = table.assign(tested=tested, reference=reference)
    samples = design.replicates.assign(proportions=proportions.to_dict("records"))
    table.attrs["samples"] = samples.to_dict("records")
    return table

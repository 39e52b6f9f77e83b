"""Remove cells and features by limits on their quality metrics."""

import json
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.anndata_adapter import accept_anndata
from ..data.joining import Part, join_parts
from ..data.mudata_options import override_mudata_settings
from ..data.records import get_record, set_record
from ..data.regions import Where, compute_mask
from ..data.tissue import get_source_paths
from .kinds import infer_assay_family
from .quality_metrics import get_count_assay, list_metrics

FILTERS = "quality_filters"
FILTER_COLUMNS = ["rule", "modality", "limit", "tested", "removed"]
type Limit = float | Mapping[str, float] | None


def get_primary_modality(tissue: MuData) -> str:
    """Return the modality to which a plain number applies: the first RNA, or else the first."""
    genes = (name for name, assay in tissue.mod.items() if infer_assay_family(assay, name) == "rna")
    return next(genes, next(iter(tissue.mod)))


def _expand_limit(tissue: MuData, rule: str, limit: Limit) -> dict[str, float]:
    if limit is None:
        return {}
    limits = dict(limit) if isinstance(limit, Mapping) else {get_primary_modality(tissue): limit}
    for name, value in limits.items():
        if name not in tissue.mod:
            raise CosmosError(f"There is no modality {name!r}; use {', '.join(tissue.mod)}.")
        if not isinstance(value, Real) or np.isnan(value):
            raise CosmosError(f"{rule} must be a number, not {value!r}.")
        if rule.endswith("fraction") and not 0 <= value <= 1:
            raise CosmosError(f"{rule} must be from 0 to 1, not {value!r}.")
    return {name: float(value) for name, value in limits.items()}


def find_failing_cells(
    tissue: MuData, limits: Mapping[str, Limit], metrics: Mapping[Any, pd.Series]
) -> dict[tuple[str, str, float], np.ndarray]:
    """Return the mask of the cells that each (rule, modality, limit) removes."""
    masks = {}
    for rule, limit in limits.items():
        bound, metric = rule.split("_", 1)
        for name, value in _expand_limit(tissue, rule, limit).items():
            if (values := metrics.get((metric, name), metrics.get((metric, None)))) is None:
                raise CosmosError(f"{rule} does not apply, as {name} has no {metric}.")
            is_failing = values < value if bound == "min" else values > value
            masks[rule, name, value] = is_failing.to_numpy(bool, na_value=False)
    return masks


@accept_anndata
def filter_cells(
    tissue: MuData,
    *,
    min_counts: Limit = None,
    max_counts: Limit = None,
    min_features: Limit = None,
    max_features: Limit = None,
    max_mitochondrial_fraction: Limit = None,
    max_control_fraction: Limit = None,
    min_area: float | None = None,
    max_area: float | None = None,
    exclude: Where | None = None,
) -> MuData:
    """Remove the cells whose metrics of `calculate_qc_metrics` are beyond a limit.

    Parameters
    ----------
    tissue
        A MuData or an AnnData. It is not changed.
    min_counts, max_counts, min_features, max_features
        A number for the RNA, or else the first modality; or a mapping from modality to number.
        A cell at a limit is kept.
    max_mitochondrial_fraction, max_control_fraction
        The same, from 0 to 1.
    min_area, max_area
        In the unit of the vendor's column.
    exclude
        Further cells to remove, such as a fold, as for `nc.tl.select`.

    Returns
    -------
    A MuData of the remaining cells. `list_filters` gives the number that each rule removed.

    Examples
    --------
    >>> tissue = nc.pp.filter_cells(tissue, min_counts=500, max_mitochondrial_fraction=0.3)
    """
    limits = {rule: limit for rule, limit in locals().items() if rule.startswith(("min_", "max_"))}
    masks: dict[Any, np.ndarray] = find_failing_cells(tissue, limits, list_metrics(tissue))
    if exclude is not None:
        masks["exclude", None, None] = compute_mask(tissue, exclude)
    is_removed = np.any([np.zeros(tissue.n_obs, bool), *masks.values()], axis=0)
    rules = [[*rule, tissue.n_obs, int(mask.sum())] for rule, mask in masks.items()]
    causes = ", ".join(f"{count:,} by {rule}" for rule, *_, count in rules if count)
    if is_removed.all():
        raise CosmosError(f"None of the {tissue.n_obs:,} cells meets the thresholds: {causes}.")
    if is_removed.any():
        warn(f"Left out {is_removed.sum():,} of {tissue.n_obs:,} cells: {causes}.")
    return _record_rules(
        join_parts([Part.from_tissue(tissue)], tissue.obs_names[~is_removed]), rules
    )


@accept_anndata
def filter_features(tissue: MuData, *, min_cells: Limit = None, min_counts: Limit = None) -> MuData:
    """Remove the features that are rarely detected.

    Parameters
    ----------
    tissue
        A MuData or an AnnData. It is not changed.
    min_cells, min_counts
        The number of cells with a nonzero value, and the total: a number for the RNA, or else the
        first modality; or a mapping from modality to number.

    Returns
    -------
    A MuData of the remaining features. `list_filters` gives the number that each rule removed.
    """
    assays, rules = dict(tissue.mod), []
    for rule, limit in {"min_cells": min_cells, "min_counts": min_counts}.items():
        for name, value in _expand_limit(tissue, rule, limit).items():
            values = sp.csr_array((counts := get_count_assay(assay := assays[name])).X)
            if not counts.var_names.equals(assay.var_names):
                values = values[:, counts.var_names.get_indexer(assay.var_names)]
            totals = values.count_nonzero(axis=0) if rule == "min_cells" else values.sum(axis=0)
            if not (is_kept := totals >= value).any():
                raise CosmosError(f"No feature of {name} meets {rule}={value:g}.")
            rules.append([f"features: {rule}", name, value, assay.n_vars, int((~is_kept).sum())])
            with override_mudata_settings():
                assays[name] = assay[:, is_kept].copy()
    return _record_rules(join_parts([Part(assays, get_source_paths(tissue), tissue)]), rules)


def _read_rules(tissue: MuData) -> list[dict[str, Any]]:
    return json.loads(get_record(tissue.uns, FILTERS).get("rules", "[]"))


def _record_rules(tissue: MuData, rules: list[list[Any]]) -> MuData:
    entries = _read_rules(tissue) + [dict(zip(FILTER_COLUMNS, rule, strict=True)) for rule in rules]
    if entries:
        set_record(tissue.uns, FILTERS, {"format_version": 1, "rules": json.dumps(entries)})
    return tissue


@accept_anndata
def list_filters(tissue: MuData) -> pd.DataFrame:
    """List the quality filters that have been applied, in order.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Returns
    -------
    By `rule`: its `modality` and `limit`, and the numbers of cells or features that it `tested` and
    `removed`. A cell that fails several rules of one call counts in each.
    """
    return pd.DataFrame(_read_rules(tissue), columns=FILTER_COLUMNS).set_index("rule")

"""A tissue's quality metrics, and limits that separate their outliers."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from ..data.anndata_adapter import accept_anndata
from ..data.columns import is_quantity
from ..data.section_record import get_section_column, read_section_labels
from ..data.tissue import CONTROLS, ROLES, get_gene_symbols
from ..data.unflattening import get_named_entries
from .kinds import infer_assay_family, select_sample_rows
from .quality import quality

COUNTS, FEATURES = "counts", "features"
MITOCHONDRIAL, CONTROL, AREA = "mitochondrial_fraction", "control_fraction", "area"
# MT-CO1, mt-Co1, R's mt.Co1 and the fly's mt:CoI.
MITOCHONDRIAL_GENE = r"(?i)mt[-.:_]"
AREA_COLUMN = re.compile(r"(cell[ _.:]*)?area([ _.]?(um2|µm\^?2|px))?", re.I)
ISOTYPE = r"(?i)ig[gm]|isotype"
# Outliers lie this many robust standard deviations from the median.
OUTLIER_DISTANCE = 3.5


def get_metric_column(metric: str, modality: str | None) -> str:
    return metric if modality is None else f"{modality}_{metric}"


def get_count_assay(assay: AnnData) -> AnnData:
    """Return the counts in a layer or in `raw` if X is normalized or scaled, or else `assay`."""
    layers = get_named_entries(assay.layers)
    names = sorted((name for name in layers if "count" in name.lower()), key=len)
    candidates = [(layers[name], assay.var) for name in names]
    if (raw := assay.raw) is not None and raw.var_names.is_unique:
        candidates += [(raw.X, raw.var)] if assay.var_names.isin(raw.var_names).all() else []

    def has_counts(matrix: Any) -> bool:
        sample = sp.csr_array(matrix[select_sample_rows(assay)].astype(float)).data
        return np.array_equal(sample, np.abs(sample).round())

    if not candidates or has_counts(assay.X):
        return assay
    return next((AnnData(x, assay.obs[[]], var) for x, var in candidates if has_counts(x)), assay)


def list_metrics(tissue: MuData) -> dict[tuple[str, str | None], pd.Series]:
    """Return each available metric by its name and its modality. The area has no modality."""
    metrics: dict[tuple[str, str | None], pd.Series] = {}
    for name, assay in tissue.mod.items():
        if assay.X is None or not assay.n_vars:
            continue
        counts = get_count_assay(assay)
        depth, features = (values for _, values in quality(counts).items())
        metrics |= {(COUNTS, name): depth, (FEATURES, name): features}
        symbols = get_gene_symbols(counts.var).astype(str)
        if (is_mitochondrial := np.asarray(symbols.str.match(MITOCHONDRIAL_GENE), float)).any():
            metrics[MITOCHONDRIAL, name] = (counts.X @ is_mitochondrial / depth).fillna(0)
        if (controls := _sum_controls(assay, name, len(tissue.mod) > 1)) is not None:
            metrics[CONTROL, name] = (controls / (depth + controls)).fillna(0)
    for column in filter(AREA_COLUMN.fullmatch, map(str, tissue.obs)):
        if is_quantity(tissue.obs[column]):
            metrics.setdefault((AREA, None), tissue.obs[column])
    return {key: values.reindex(tissue.obs_names) for key, values in metrics.items()}


def _sum_controls(assay: AnnData, name: str, has_other_modalities: bool) -> Any:
    """Sum the control features that reading has moved out of X, or return None."""
    roles = json.loads(assay.uns.get(ROLES, "{}"))
    columns = [key for key, role in roles.items() if role == "control" and key in assay.obs]
    blocks = [(columns, assay.obs[columns].to_numpy(float))]
    if CONTROLS in assay.obsm:
        blocks.append((list(assay.uns[CONTROLS]), assay.obsm[CONTROLS]))
    sums = []
    for names, values in blocks:
        is_own = np.ones(len(names), bool)
        # The modalities of one file each keep all of its controls.
        if has_other_modalities:
            is_isotype = np.asarray(pd.Index(names, dtype="str").str.contains(ISOTYPE))
            is_own = is_isotype == (infer_assay_family(assay, name) == "protein")
        sums += [values @ is_own.astype(float)] if is_own.any() else []
    return sum(sums) if sums else None


@accept_anndata
def calculate_qc_metrics(
    tissue: MuData, *, by_section: bool = False, inplace: bool = False
) -> pd.DataFrame:
    """Calculate the quality metrics of each cell in each modality.

    If X is normalised or scaled, they are of the counts in a layer or in `raw`, if there are any.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    by_section
        Whether to return each section's medians and its `cell_count`, instead of each cell's row.
    inplace
        Whether to also write each cell's metrics to `obs`, as `qc_<column>`.

    Returns
    -------
    The columns `<modality>_counts` and `<modality>_features`. Where they apply,
    `<modality>_mitochondrial_fraction` by gene symbol, `<modality>_control_fraction` for control
    probes and isotypes, and the `area` that the vendor gives.

    Examples
    --------
    >>> nc.pp.calculate_qc_metrics(tissue, by_section=True)
    """
    metrics = {get_metric_column(*key): values for key, values in list_metrics(tissue).items()}
    table = pd.DataFrame(metrics, tissue.obs_names)
    if inplace:
        tissue.obs = tissue.obs.assign(**table.add_prefix("qc_"))
    if not by_section:
        return table
    column = get_section_column(tissue)
    sections = read_section_labels(tissue, column, table.index) if column else ["all"] * len(table)
    groups = table.groupby(pd.Categorical(sections))
    return groups.median().assign(cell_count=groups.size()).rename_axis("section")


def suggest_limits(metric: str, values: pd.Series) -> tuple[float | None, float | None]:
    """Return the limits beyond which `values` are outliers, or None where there are none."""
    from scipy.stats import median_abs_deviation

    values, is_fraction = values.dropna(), metric in (MITOCHONDRIAL, CONTROL)
    scaled = values if is_fraction else np.log1p(values.clip(lower=0))
    spread = OUTLIER_DISTANCE * median_abs_deviation(scaled, scale="normal")
    if not spread > 0:
        return None, None
    limits = np.median(scaled) + np.array([-spread, spread])
    low, high = (float(f"{each:.3g}") for each in (limits if is_fraction else np.expm1(limits)))
    has_low = not is_fraction and low > values.min()
    return low if has_low else None, high if high < values.max() else None

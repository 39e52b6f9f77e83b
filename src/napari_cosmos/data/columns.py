"""Find a tissue's labels, numbers and embeddings by name."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData
from natsort import natsorted

from ..core.errors import CosmosError
from .label_values import clean_labels
from .palette import build_palette, get_saved_colors
from .section_record import get_section_column
from .tissue import EMBEDDING, SPATIAL, argsort_names, is_result, list_result_columns

MAX_CATEGORY_COUNT = 200
FRACTIONS_PREFIX = "fractions_"


def is_quantity(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def has_few_values(values: pd.Series) -> bool:
    """Avoid a full count of the distinct values where possible, as each recolouring calls this."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        if len(values.dtype.categories) <= MAX_CATEGORY_COUNT:
            return True
    elif values.iloc[: 10 * MAX_CATEGORY_COUNT].nunique() > MAX_CATEGORY_COUNT:
        return False
    return values.nunique() <= MAX_CATEGORY_COUNT


def _has_any_value(values: pd.Series) -> bool:
    return bool(pd.notna(values.array[:1]).any() or values.notna().any())


def get_column(tissue: MuData, key: str) -> pd.Series:
    if key not in tissue.obs:
        known = ", ".join(map(str, tissue.obs.columns[:12]))
        advice = "run nc.tl.cosmos first" if key.startswith("cosmos_") else f"use {known}"
        raise CosmosError(f"There is no column {key!r}; {advice}.")
    return tissue.obs[key]


def list_fraction_keys(tissue: MuData) -> dict[str, tuple[str, Any]]:
    """Map each "fractions_<label>:<type>" to its table in `obsm` and its column there."""
    names = (name for name in tissue.obsm if name.startswith(FRACTIONS_PREFIX))
    tables = {name: table for name in names if isinstance(table := tissue.obsm[name], pd.DataFrame)}
    return {f"{name}:{column}": (name, column) for name in tables for column in tables[name]}


def find_fraction(tissue: MuData, key: str) -> pd.Series | None:
    """Return the fractions of the cell type that `key` names, with that type as their name."""
    if not key.startswith(FRACTIONS_PREFIX) or key not in (keys := list_fraction_keys(tissue)):
        return None
    name, column = keys[key]
    return pd.Series(tissue.obsm[name][column].to_numpy(float), tissue.obs_names, name=column)


def get_labels(tissue: MuData, key: str) -> pd.Series:
    """Return `obs[key]` as a categorical, with "NA" as missing. Integer labels are accepted."""
    return _clean_categories(tissue, key)[0]


def _clean_categories(tissue: MuData, key: str) -> tuple[pd.Series, np.ndarray]:
    """Return the labels, and the index that each category has in the column."""
    values = get_column(tissue, key)
    if not isinstance(values.dtype, pd.CategoricalDtype):
        if (count := values.nunique()) > MAX_CATEGORY_COUNT:
            raise CosmosError(
                f"{key} has {count:,} different values; labels allow {MAX_CATEGORY_COUNT}."
            )
        values = values.astype(pd.CategoricalDtype(natsorted(values.dropna().unique())))
    labels, indices = clean_labels(values)
    # A user may give a domain or a section any name.
    if indices is None or key in (*list_result_columns(tissue), get_section_column(tissue)):
        return values, np.arange(len(values.cat.categories))
    return labels, indices


def get_colors(tissue: MuData, key: str) -> list[str]:
    indices = _clean_categories(tissue, key)[1]
    saved = get_saved_colors(tissue.uns, key, indices.max(initial=-1) + 1)
    return [saved[index] for index in indices] if saved else build_palette(len(indices))


def list_label_keys(tissue: MuData) -> list[str]:
    """List the label columns of `obs`, results first."""
    columns = ((key, values) for key, values in tissue.obs.items() if not is_quantity(values))
    keys = [key for key, values in columns if has_few_values(values) and _has_any_value(values)]
    return sorted(keys, key=lambda key: not is_result(key))


def list_embeddings(tissue: MuData) -> dict[str, tuple[pd.Index, np.ndarray]]:
    """List each embedding with its cell names. A modality's key has the form "rna:X_pca"."""
    containers = {"": tissue} | {f"{name}:": assay for name, assay in tissue.mod.items()}
    found = {
        prefix + key: (container.obs_names, values)
        for prefix, container in containers.items()
        for key, values in container.obsm.items()
        if not (key == SPATIAL or key.endswith("_inputs") or "neighbors" in key)
        if not key.startswith(FRACTIONS_PREFIX)
        if not sp.issparse(values) and values.ndim == 2 and values.shape[1] > 1
        if np.asarray(values[:1]).dtype.kind == "f"
    }
    return dict(sorted(found.items(), key=lambda item: item[0] != EMBEDDING))


def get_embedding(tissue: MuData, key: str) -> tuple[pd.Index, np.ndarray]:
    """Return the cells with a finite row in embedding `key`, in name order, and those rows."""
    if key not in (found := list_embeddings(tissue)):
        advice = f"use {', '.join(found)}" if found else "run nc.tl.cosmos first"
        raise CosmosError(f"There is no embedding {key!r}; {advice}.")
    cells, values = found[key]
    points, rows = np.asarray(values), argsort_names(cells)
    rows = rows[np.isfinite(points).all(axis=1)[rows]]
    return cells[rows], points[rows]

"""The annotations that guide domains: their forms as input, and their column in a tissue."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData
from natsort import natsorted

from ..core.errors import CosmosError, warn
from .columns import MAX_CATEGORY_COUNT, get_column
from .label_values import clean_labels
from .regions import Where, compute_mask

ANNOTATION = "cosmos_annotation"

type AnnotationSource = pd.Series | str | Mapping[Any, Where]
type CellGroups = dict[str, list[str]]
"""The sorted cell names of each annotation."""


def get_annotations(tissue: MuData) -> pd.Categorical:
    """Return the saved annotation of each cell, which is missing for most."""
    if ANNOTATION in tissue.obs:
        return pd.Categorical(tissue.obs[ANNOTATION])
    return pd.Categorical.from_codes(np.full(tissue.n_obs, -1), [])


def group_cells(tissue: MuData, annotations: pd.Categorical) -> CellGroups:
    """Return the sorted cell names of each annotation that has any."""
    rows = np.flatnonzero(annotations.codes >= 0)
    groups = pd.Series(tissue.obs_names[rows]).groupby(annotations[rows], observed=True)
    return {str(name): sorted(cells) for name, cells in groups}


def assign_cells(groups: CellGroups, name: str | None, cells: Iterable[str]) -> CellGroups:
    """Return `groups` with `cells` moved to `name`, or removed if it is None."""
    moved = set(cells)
    result = {key: [cell for cell in group if cell not in moved] for key, group in groups.items()}
    if name is not None:
        result[name] = sorted([*result.get(name, ()), *moved])
    return {key: group for key, group in result.items() if group}


def resolve_annotations(tissue: MuData, annotations: AnnotationSource) -> pd.Categorical:
    """Return each cell's annotation, with no unused category. Raise if it is empty or ambiguous."""
    if isinstance(annotations, str):
        annotations = get_column(tissue, annotations)
    if isinstance(annotations, pd.Series):
        rows, values = _list_series_rows(tissue, annotations)
    elif isinstance(annotations, Mapping):
        rows, values = _list_selected_rows(tissue, annotations)
    else:
        raise CosmosError(
            "annotations must be a Series of names indexed by cell, the name of a column, or a "
            f"mapping from names to selections, not {type(annotations).__name__}."
        )
    if not len(rows):
        raise CosmosError("annotations is empty; give at least one cell a name.")
    if (count := len(values.categories)) > MAX_CATEGORY_COUNT:
        raise CosmosError(f"annotations has {count:,} names; the limit is {MAX_CATEGORY_COUNT}.")
    codes = np.full(tissue.n_obs, -1, np.int16)
    codes[rows] = values.codes
    if len(conflicts := np.flatnonzero(codes[rows] != values.codes)):
        row = rows[conflicts[0]]
        raise CosmosError(
            f"annotations gives two names to {len(np.unique(rows[conflicts])):,} of its cells: "
            f"{tissue.obs_names[row]!r} is both {values[conflicts[0]]!r} and "
            f"{values.categories[codes[row]]!r}. Remove the overlap."
        )
    return pd.Categorical.from_codes(codes, values.categories)


def _list_series_rows(tissue: MuData, series: pd.Series) -> tuple[np.ndarray, pd.Categorical]:
    labels = series.dropna()
    if not isinstance(labels.dtype, pd.CategoricalDtype):
        labels = labels.astype(pd.CategoricalDtype(natsorted(labels.unique())))
    values = _normalize_names(pd.Categorical(labels))
    cells, values = labels.index[~values.isna()], values.dropna()
    rows = tissue.obs_names.get_indexer(cells.astype(tissue.obs_names.dtype))
    if (is_unknown := rows < 0).any():
        unknown = f"{is_unknown.sum():,} annotated cells, such as {cells[is_unknown][0]!r},"
        if is_unknown.all():
            raise CosmosError(
                f"None of the {unknown} is in the tissue, whose cell names look like "
                f"{tissue.obs_names[0]!r}."
            )
        warn(f"{unknown} are not in the tissue, and are left out.")
    return rows[~is_unknown], values[~is_unknown].remove_unused_categories()


def _list_selected_rows(
    tissue: MuData, selections: Mapping[Any, Where]
) -> tuple[np.ndarray, pd.Categorical]:
    codes, keys = pd.factorize(pd.Series(list(selections), dtype=object))
    names = _normalize_names(pd.Categorical.from_codes(codes, keys))
    parts = [_select_rows(tissue, name, where) for name, where in selections.items()]
    for name, is_missing, rows in zip(selections, names.isna(), parts, strict=True):
        if is_missing or not len(rows):
            fault = "has no name" if is_missing else "selects no cells"
            raise CosmosError(f"annotations[{name!r}] {fault}.")
    return np.concatenate([np.empty(0, int), *parts]), names.repeat(list(map(len, parts)))


def _select_rows(tissue: MuData, name: Any, where: Where) -> np.ndarray:
    if where is None or isinstance(where, Number):
        raise CosmosError(
            f"annotations[{name!r}] must be a selection of cells, not {where!r}; "
            "pass a mapping from cells to names as a Series."
        )
    rows = np.flatnonzero(compute_mask(tissue, where))
    is_name_list = isinstance(where, list | pd.Index) and len(rows) and isinstance(where[0], str)
    if is_name_list and (count := len(set(where)) - len(rows)):
        warn(f"{count:,} cells of annotations[{name!r}] are not in the tissue, and are left out.")
    return rows


def _normalize_names(values: pd.Categorical) -> pd.Categorical:
    """Make the categories stripped text, in their order. "NA" and its variants become missing."""
    # A partly filled column of integers holds floats.
    names = [
        str(int(name) if isinstance(name, float) and name.is_integer() else name).strip()
        for name in values.categories
    ]
    cleaned = clean_labels(pd.Series(names, dtype=object))[0]
    codes, categories = pd.factorize(cleaned.astype(object))
    return pd.Categorical.from_codes(np.append(codes, -1)[values.codes], list(categories))

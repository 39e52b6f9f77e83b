"""Rename, recolour, reorder, hide, merge and split the labels of a column, with undo."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import is_color_like, to_hex
from mudata import MuData

from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError
from ..data.columns import get_colors, get_embedding, get_labels
from ..data.hidden_labels import get_hidden_labels, set_hidden_labels
from ..data.palette import build_palette
from ..data.records import get_record
from ..data.regions import Where, compute_mask
from ..data.section_record import get_section_column
from ..data.tissue import (
    CURATED,
    DOMAIN,
    EMBEDDING,
    RECORD,
    get_undo_history,
    is_trained,
    set_undo_history,
)
from ..operations.operation import ResultUpdate, operation

MAX_UNDO_COUNT = 50


@dataclass(frozen=True, eq=False)
class VisibilityUpdate(ResultUpdate):
    """A column's hidden labels, before they are committed."""

    key: str
    hidden: Sequence[str]
    is_undo: bool = field(default=False, kw_only=True)

    @classmethod
    def from_tissue(cls, tissue: MuData, key: str) -> VisibilityUpdate:
        """Return the update that restores the current state."""
        return VisibilityUpdate(key, get_hidden_labels(tissue).get(key, []), is_undo=True)

    def commit(self, tissue: MuData) -> None:
        history = get_undo_history(tissue)
        history = history[:-1] if self.is_undo else (*history, self.from_tissue(tissue, self.key))
        set_undo_history(tissue, history[-MAX_UNDO_COUNT:])
        set_hidden_labels(tissue, self.key, self.hidden)


@dataclass(frozen=True, eq=False)
class LabelUpdate(VisibilityUpdate):
    """A column's labels, and their colours in the order of its categories."""

    labels: pd.Series
    colors: Mapping[str, str]
    is_curated: bool = True

    @classmethod
    def from_tissue(cls, tissue: MuData, key: str) -> LabelUpdate:
        if key == get_section_column(tissue):
            raise CosmosError(f"The column {key!r} names the sections, so it cannot be edited.")
        labels = get_labels(tissue, key).cat.rename_categories(str)
        colors = dict(zip(labels.cat.categories, get_colors(tissue, key), strict=True))
        is_curated = bool(get_record(tissue.uns, RECORD).get(CURATED))
        hidden = get_hidden_labels(tissue).get(key, [])
        return cls(key, hidden, labels, colors, is_curated, is_undo=True)

    def derive_edit(self, **changes: Any) -> LabelUpdate:
        return replace(self, is_curated=True, is_undo=False, **changes)

    def commit(self, tissue: MuData) -> None:
        super().commit(tissue)
        labels = self.labels.cat.set_categories(list(self.colors))
        tissue.obs[self.key] = labels.reindex(tissue.obs_names)
        tissue.uns[f"{self.key}_colors"] = list(self.colors.values())
        if self.key == DOMAIN and is_trained(tissue):
            tissue.uns[RECORD] = tissue.uns[RECORD] | {CURATED: self.is_curated}


@operation(reads=["{key}"])
def rename_domains(tissue: MuData, names: Mapping[Any, str], *, key: str = DOMAIN) -> ResultUpdate:
    """Rename labels, keeping their colours.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    names
        The new name of each label to rename.
    key
        A column of labels in `obs`.

    Notes
    -----
    Writes `obs[key]` and `uns["<key>_colors"]`. `undo` reverts it.

    Examples
    --------
    >>> nc.tl.rename_domains(tissue, {"1": "Cortex"})
    """
    current = LabelUpdate.from_tissue(tissue, key)
    renamed = _rename_labels(current, names)
    if len(renamed.colors) < len(current.colors):
        advice = "merge the two, or choose another name"
        raise CosmosError(f"names={dict(names)!r} duplicates a label; {advice}.")
    return renamed


@operation(reads=["{key}"])
def recolor_domains(
    tissue: MuData, colors: Mapping[Any, str], *, key: str = DOMAIN
) -> ResultUpdate:
    """Set the colours of labels, for the viewer and every figure.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    colors
        The matplotlib colour of each label to change.
    key
        A column of labels in `obs`.

    Notes
    -----
    Writes `obs[key]` and `uns["<key>_colors"]`. `undo` reverts it.

    Examples
    --------
    >>> nc.tl.recolor_domains(tissue, {"1": "#d55e00", "2": "teal"})
    """
    current = LabelUpdate.from_tissue(tissue, key)
    if not (isinstance(colors, Mapping) and all(map(is_color_like, colors.values()))):
        raise CosmosError(f"colors must map labels to matplotlib colors, not {colors!r}.")
    names = _check_labels(key, list(colors), current.colors)
    changes = dict(zip(names, map(to_hex, colors.values()), strict=True))
    return current.derive_edit(colors={**current.colors, **changes})


@operation(reads=["{key}"])
def reorder_domains(tissue: MuData, order: Sequence[Any], *, key: str = DOMAIN) -> ResultUpdate:
    """Set the order of labels in legends, tables and plots. Each label keeps its colour.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    order
        The labels that come first. The others follow in their current order.
    key
        A column of labels in `obs`.

    Notes
    -----
    Writes the categories of `obs[key]` and `uns["<key>_colors"]`. `undo` reverts it.

    Examples
    --------
    >>> nc.tl.reorder_domains(tissue, ["3", "1", "2"])
    """
    current = LabelUpdate.from_tissue(tissue, key)
    names = _check_labels(key, order, current.colors)
    if len(set(names)) < len(names):
        raise CosmosError(f"order={names!r} lists a label more than once.")
    colors = {name: current.colors[name] for name in (*names, *current.colors)}
    return current.derive_edit(colors=colors)


@operation(reads=["{key}"])
def hide_domains(tissue: MuData, labels: Sequence[Any], *, key: str = DOMAIN) -> ResultUpdate:
    """Make labels transparent in maps coloured by `key`. Their cells stay in every analysis.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    labels
        All labels to hide; an empty list shows every label again.
    key
        A column of labels in `obs`.

    Notes
    -----
    Writes the saved view in `uns`. `undo` reverts it, and new domains are all shown.

    Examples
    --------
    >>> nc.tl.hide_domains(tissue, ["2"])
    """
    known = list(map(str, get_labels(tissue, key).cat.categories))
    names = _check_labels(key, labels, known)
    return VisibilityUpdate(key, [name for name in known if name in names])


@operation(reads=["{key}"])
def merge_domains(
    tissue: MuData, labels: Sequence[Any], *, name: str | None = None, key: str = DOMAIN
) -> ResultUpdate:
    """Merge several labels into one, with the colour of the first.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    labels
        At least two labels.
    name
        The merged label; by default, the first of `labels`.
    key
        A column of labels in `obs`.

    Notes
    -----
    Writes `obs[key]` and `uns["<key>_colors"]`. `undo` reverts it.
    """
    current, merged = LabelUpdate.from_tissue(tissue, key), list(dict.fromkeys(map(str, labels)))
    if isinstance(labels, str) or len(merged) < 2:
        raise CosmosError(f"labels must list at least two labels, not {labels!r}.")
    if name in current.colors.keys() - merged:
        raise CosmosError(f"name={name!r} duplicates a label; merge it too, or choose another.")
    name = name or merged[0]
    result = _rename_labels(current, dict.fromkeys(merged, name))
    return result.derive_edit(colors={**result.colors, name: current.colors[merged[0]]})


@operation(reads=["{key}"])
def split_domain(
    tissue: MuData,
    label: Any,
    *,
    by: Where | None = None,
    parts: int = 2,
    embedding: str = EMBEDDING,
    key: str = DOMAIN,
) -> ResultUpdate:
    """Split a label by clustering an embedding, or by a selection.

    The first part keeps the name and colour, and the others are named like "3.2".

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    label
        The label to split.
    by
        A selection, as for `nc.tl.select`. The cells inside it form the second part.
    parts
        The number of clusters, if `by` is None.
    embedding
        A key of `obsm`, or a modality's as in "rna:X_pca".
    key
        A column of labels in `obs`.

    Notes
    -----
    Writes `obs[key]` and `uns["<key>_colors"]`. `undo` reverts it.
    """
    from ..core.cosmos.pipeline import find_domains

    current, label = LabelUpdate.from_tissue(tissue, key), str(label)
    label_mask = compute_mask(tissue, {key: label})
    if by is not None:
        part = pd.Series(compute_mask(tissue, by), tissue.obs_names, int)[label_mask]
    else:
        cells, points = get_embedding(tissue, embedding)
        rows = cells.isin(tissue.obs_names[label_mask])
        if not 2 <= parts <= (size := rows.sum()):
            raise CosmosError(f"parts={parts} must be from 2 to the {size:,} cells of {label!r}.")
        part = pd.Series(find_domains(points[rows], CosmosParams(n_domains=parts))[0], cells[rows])
    if part.nunique() < 2:
        raise CosmosError(f"by must select some cells of label={label!r}, but not all.")

    numbered = (f"{label}.{number}" for number in count(2))
    names = [label, *islice((name for name in numbered if name not in current.colors), part.max())]
    used_colors = set(current.colors.values())
    palette = build_palette(len(used_colors) + len(names))
    unused_colors = (color for color in palette if color not in used_colors)
    colors = {}
    for name, color in current.colors.items():
        colors[name] = color
        if name == label:
            colors |= dict(zip(names[1:], unused_colors, strict=False))
    labels = current.labels.astype(object)
    labels[part.index] = part.map(names.__getitem__)
    hidden = [*current.hidden, *names[1:]] if label in current.hidden else current.hidden
    return current.derive_edit(labels=labels.astype("category"), colors=colors, hidden=hidden)


@operation(reads=[DOMAIN])
def undo(tissue: MuData) -> ResultUpdate:
    """Revert the latest edit of labels since the tissue was read or clustered.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Notes
    -----
    Restores the edited column of `obs` and its colours and hidden labels in `uns`.
    """
    if not (history := get_undo_history(tissue)):
        raise CosmosError("There is nothing to undo.")
    return history[-1]


def _check_labels(key: str, labels: Iterable[Any], known: Collection[str]) -> list[str]:
    """Return `labels` as strings. A single string is one label."""
    names = list(map(str, labels if pd.api.types.is_list_like(labels) else [labels]))
    for name in names:
        if name not in known:
            raise CosmosError(f"{key} has no label {name!r}; use {', '.join(known)}.")
    return names


def _rename_labels(current: LabelUpdate, names: Mapping[Any, str]) -> LabelUpdate:
    _check_labels(current.key, list(names), current.colors)
    new_names = {str(old): str(name).strip() for old, name in names.items()}
    if not all(new_names.values()):
        raise CosmosError(f"A label's new name must not be empty: {new_names!r}.")
    new_names = {old: new_names.get(old, old) for old in current.colors}
    colors = {new_names[old]: color for old, color in current.colors.items()}
    # The last entry maps the code of a missing label, -1, to itself.
    new_codes = np.array([*map(list(colors).index, new_names.values()), -1])
    values = pd.Categorical.from_codes(new_codes[current.labels.cat.codes], list(colors))
    # A merged label is hidden only if all of its parts were.
    shown = {new for old, new in new_names.items() if old not in current.hidden}
    hidden = [name for name in colors if name not in shown]
    labels = pd.Series(values, current.labels.index)
    return current.derive_edit(labels=labels, colors=colors, hidden=hidden)

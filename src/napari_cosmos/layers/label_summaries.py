"""The contents of the table of domains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from mudata import MuData
from napari.layers import Points

from ..core.errors import CosmosError
from ..data.columns import get_colors, get_labels, list_label_keys
from ..data.fractions import list_fraction_tables
from ..data.hidden_labels import get_hidden_labels
from ..data.tissue import PROJECTION_PREFIX
from ..tl.feature_values import Profile
from ..tl.label_statistics import composition
from ..tl.marker_tests import MIN_CELL_COUNT, compute_marker_table
from .points import get_layer_tissue, get_point_rows

MARKER_COUNT, CELL_TYPE_COUNT = 6, 3
MAX_MARKER_FDR, MIN_CELL_TYPE_FRACTION = 0.05, 0.05
CELL_TYPE_COLUMN = re.compile(r"cell.?type", re.I)


class Link(NamedTuple):
    """A text, and the colour key that a click on it selects."""

    text: str
    key: str
    suffix: str = ""
    """Follows `text`, and is never elided."""


@dataclass(frozen=True)
class LabelRow:
    name: str
    color: str
    cell_count: int
    is_hidden: bool


@dataclass(frozen=True)
class LabelSummary:
    markers: dict[str, list[Link]]
    """By modality."""
    cell_types: list[Link]


def list_label_rows(layer: Points, key: str) -> list[LabelRow]:
    """List the labels of column `key` in order. Deleted points are not counted."""
    tissue, rows = get_layer_tissue(layer), get_point_rows(layer)
    labels, hidden = get_labels(tissue, key).array, get_hidden_labels(tissue).get(key, [])
    codes = labels.codes[rows[rows >= 0]]
    counts = np.bincount(codes[codes >= 0], minlength=len(labels.categories))
    columns = zip(map(str, labels.categories), get_colors(tissue, key), counts, strict=True)
    return [LabelRow(name, color, int(count), name in hidden) for name, color, count in columns]


def find_cell_type_key(tissue: MuData, labels_key: str) -> str | None:
    """Prefer estimated fractions, then transferred labels, then a column named like cell_type."""
    columns = [key for key in list_label_keys(tissue) if key != labels_key]
    transferred = [key for key in columns if key.startswith(PROJECTION_PREFIX)]
    annotated = filter(CELL_TYPE_COLUMN.search, columns)
    return next(iter([*list_fraction_tables(tissue), *transferred, *annotated]), None)


def find_leading_cell_types(tissue: MuData, labels_key: str) -> dict[str, list[Link]]:
    if (key := find_cell_type_key(tissue, labels_key)) is None:
        return {}
    try:
        table = composition(tissue, key, labels_key)
    except CosmosError:  # no cell has a value in both
        return {}

    def list_links(fractions: pd.Series) -> list[Link]:
        leading = fractions[fractions >= MIN_CELL_TYPE_FRACTION].nlargest(CELL_TYPE_COUNT)
        return [
            Link(name, key if key in tissue.obs else f"{key}:{name}", f" {fraction:.0%}")
            for name, fraction in leading.items()
        ]

    return {label: list_links(fractions) for label, fractions in table.iterrows()}


def find_top_markers(profiles: Sequence[Profile], inside: np.ndarray) -> dict[str, list[Link]]:
    """Return each modality's most significantly raised features in the cells `inside`."""
    if not MIN_CELL_COUNT <= inside.sum() <= len(inside) - MIN_CELL_COUNT:
        return {}
    table = compute_marker_table(profiles, inside, ~inside, "wilcoxon")
    raised = table[(table["score"] > 0) & (table["fdr"] <= MAX_MARKER_FDR)]
    return {
        modality: [Link(str(name), key) for key, name in rows["symbol"][:MARKER_COUNT].items()]
        for modality, rows in raised.groupby("modality")
    }

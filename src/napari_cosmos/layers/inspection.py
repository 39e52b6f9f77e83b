"""Summary and markers of the selected cells, computed in a worker thread."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from threading import Lock

import numpy as np
import pandas as pd
from mudata import MuData
from napari.layers import Points
from scipy.spatial import KDTree

from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.columns import get_labels
from ..data.fractions import list_fraction_tables
from ..data.regions import Where, compute_mask
from ..data.tissue import coordinates, estimate_spacing, get_recorded_preparation
from ..data.voronoi_raster import VoronoiRaster, build_voronoi_raster
from ..tl.feature_values import Profile, build_profiles
from ..tl.marker_tests import compare_groups
from ..tl.region_summary import Summary, compute_summary, list_result_labels
from .label_summaries import LabelSummary, Link, find_leading_cell_types, find_top_markers
from .pairing import select_rows
from .points import get_layer_tissue, get_point_rows

DIMMED_COLOR = (0.1, 0.1, 0.12, 0.6)
OVERLAY_SIZE = 900


@dataclass(frozen=True, eq=False)
class Selection:
    title: str
    where: Where
    is_outlined: bool = False
    """Whether a shape already outlines the selection."""


@dataclass(frozen=True, eq=False)
class Inspection:
    selection: Selection
    cells: pd.Index
    summary: Summary
    markers: pd.DataFrame | None
    error_message: str
    overlay: tuple[np.ndarray, np.ndarray] | None
    """Pixels that dim the other cells, and their matrix."""


class SelectionCache:
    """Expensive intermediate results that all selections of one layer share."""

    def __init__(self, layer: Points) -> None:
        self._tissue = get_layer_tissue(layer)
        self._rows, self._kinds = get_point_rows(layer), _list_recorded_kinds(self._tissue)
        self._top_markers: dict[bytes, dict[str, list[Link]]] = {}
        # A superseded job may still be ranking; the next one waits and reuses the ranks.
        self._lock = Lock()

    def matches_layer(self, layer: Points) -> bool:
        is_same = get_layer_tissue(layer) is self._tissue and len(layer.data) == len(self._rows)
        return is_same and _list_recorded_kinds(self._tissue) == self._kinds

    @cached_property
    def _subset(self) -> MuData:
        return select_rows(self._tissue, [], self._rows)

    @cached_property
    def _profiles(self) -> list[Profile]:
        return build_profiles(self._subset)

    @cached_property
    def _voronoi_raster(self) -> VoronoiRaster:
        return build_voronoi_raster(coordinates(self._subset), OVERLAY_SIZE)

    @cached_property
    def _cell_index(self) -> tuple[KDTree, pd.Index, float]:
        rows = self._rows[self._rows >= 0]
        cells, xy = self._tissue.obs_names[rows], coordinates(self._tissue)[rows]
        return KDTree(xy, balanced_tree=False), cells, estimate_spacing(xy)

    def find_cell_at(self, xy: np.ndarray) -> str | None:
        tree, cells, spacing = self._cell_index
        distance, row = tree.query(xy, distance_upper_bound=0.75 * spacing)
        return cells[row] if np.isfinite(distance) else None

    def inspect_selection(
        self, selection: Selection, against: Where | None, key: str
    ) -> Inspection:
        report_progress("Inspecting", 0)
        with self._lock:
            tissue, raster = self._get_current_subset(), self._voronoi_raster
        keys = list(dict.fromkeys([*filter(None, [key]), *list_result_labels(tissue)]))
        summary = compute_summary(tissue, selection.where, keys, raster)
        mask, overlay = compute_mask(tissue, selection.where), None
        if not selection.is_outlined:
            overlay = raster.paint(np.where(mask[:, None], 0, DIMMED_COLOR)), raster.matrix
        report_progress("Finding markers", 0.3)
        table, error_message = None, ""
        try:
            with self._lock:
                table, error_message = compare_groups(
                    tissue, self._profiles, selection.where, against, "wilcoxon"
                )
        except CosmosError as error:
            error_message = str(error)
        return Inspection(selection, tissue.obs_names[mask], summary, table, error_message, overlay)

    def summarize_labels(self, key: str) -> dict[str, LabelSummary]:
        """Markers are cached by a label's cells, so a rename or a reorder tests nothing again."""
        with self._lock:
            tissue = self._get_current_subset()
        labels, summaries = get_labels(tissue, key).array, {}
        cell_types = find_leading_cell_types(tissue, key)
        for code, name in enumerate(map(str, labels.categories)):
            report_progress("Finding markers", code / len(labels.categories))
            inside = labels.codes == code
            if (digest := sha256(np.packbits(inside).data).digest()) not in self._top_markers:
                with self._lock:
                    self._top_markers[digest] = find_top_markers(self._profiles, inside)
            summaries[name] = LabelSummary(self._top_markers[digest], cell_types.get(name, []))
        return summaries

    def _get_current_subset(self) -> MuData:
        """Return the subset without deleted points, updated with the current annotations."""
        if (subset := self._subset) is not self._tissue:
            subset.obs, subset.uns = self._tissue.obs.loc[subset.obs_names], self._tissue.uns
            for key, table in list_fraction_tables(self._tissue).items():
                subset.obsm[key] = table.loc[subset.obs_names]
        return subset


def _list_recorded_kinds(tissue: MuData) -> dict[str, str]:
    return {name: each["kind"] for name, each in get_recorded_preparation(tissue).items()}

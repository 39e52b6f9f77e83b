"""The base of the workspace: the selection, its markers and the hovered cell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import napari
import pandas as pd
from mudata import MuData
from pandas.api.types import is_float
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QWidget

from ..data.columns import list_label_keys
from ..data.regions import get_region_names
from ..data.section_record import SECTIONS
from ..data.tissue import WEIGHT_PREFIX, is_run_column, list_result_columns
from ..layers import analyses
from ..layers.analyses import Analysis
from ..layers.inspection import Inspection, Selection
from ..layers.points import COLOR_BY
from ..pl.colors import get_title
from ..tl.marker_tests import PSEUDOREPLICATION_CAVEAT
from .job_panel import JobPanel
from .qt_utils import (
    ChoiceBox,
    StatusLabel,
    create_button,
    create_column,
    create_label,
    create_row,
    create_secondary_label,
    elide_text,
    set_tooltip,
)
from .runner import Runner
from .selector import Selector
from .table_view import TableView

TOOLS = {
    "Lasso": ("add_polygon_lasso", "Draw around a region by hand."),
    "Polygon": ("add_polygon", "Click its corners, and double-click to finish."),
    "Path": ("add_polyline", "Click along a line, and double-click to finish; then see Trends."),
    "Move": ("select", "Select, move or delete the shapes."),
    "Pick": ("pan_zoom", "Click a domain on the tissue."),
}
TOOL_HINTS = {hint for _, hint in TOOLS.values()}
SELECTION_HINT = "Draw a shape, select points, or click a domain on the tissue or in the legend."
MAX_LISTED_LABELS = 4


class SelectionView(QWidget):
    """The size, composition and markers of the selection."""

    def __init__(self) -> None:
        super().__init__()
        self.inspection: Inspection | None = None
        self.title, self.details = StatusLabel(), StatusLabel()
        self.against = ChoiceBox({}, "The comparison group of the marker test.", min_length=4)
        self.modality = ChoiceBox({}, "The modality whose markers are listed.", min_length=4)
        self.markers = TableView(fills_width=True)
        self.markers.setMinimumHeight(110)
        self.all_button = create_button("All…", "Every feature, to plot or to save.")
        caution = create_secondary_label("One section has no replicates: FDR only ranks.")
        set_tooltip(caution, PSEUDOREPLICATION_CAVEAT)
        options = create_row((self.modality, 2), (self.against, 3), (self.all_button, 0))
        self._marker_view = create_column(options, self.markers, caution)
        create_column(self.details, self._marker_view, parent=self)
        self.modality.currentIndexChanged.connect(self._list_markers)
        self.show_inspection(None)

    def set_region_names(self, names: list[str]) -> None:
        self.against.set_items({None: "against the rest"} | {n: f"against {n}" for n in names})

    def show_message(self, text: str) -> None:
        self.show_inspection(None)
        self.title.set_status(text)

    def show_inspection(
        self, inspection: Inspection | None, unit: str = "cells", tissue: MuData | None = None
    ) -> None:
        self.inspection = inspection
        self._marker_view.setVisible(inspection is not None)
        if inspection is None:
            self.title.set_status(SELECTION_HINT)
            self.details.set_status("")
            return
        summary = inspection.summary
        size = summary.describe().replace("cell", unit.removesuffix("s"), 1)
        self.title.set_status(f"{elide_text(inspection.selection.title, 40)}: {size}")
        self.title.setStyleSheet("font-weight: bold")
        lines = [
            f"{get_title(key, tissue)}: {_format_proportions(counts, summary.n_cells)}"
            for key, counts in summary.label_counts.items()
            if len(counts)
        ]
        means = summary.means.dropna(subset="inside")
        is_weight = means.index.astype(str).str.startswith(WEIGHT_PREFIX)
        if is_weight.sum() > 1:
            weights = means["inside"][is_weight].items()
            named = (f"{key.removeprefix(WEIGHT_PREFIX)} {value:.2f}" for key, value in weights)
            lines.append(f"Weights: {', '.join(named)}")
        for key, row in means[~is_weight].iterrows():
            rest = f", against {row['rest']:.2f} elsewhere" if pd.notna(row["rest"]) else ""
            lines.append(f"{get_title(key, tissue)}: {row['inside']:.2f}{rest}")
        self.details.set_status("\n".join([*lines, *filter(None, [inspection.error_message])]))
        names = [] if inspection.markers is None else sorted(set(inspection.markers["modality"]))
        self.modality.set_items({name: name for name in names})
        self.modality.setVisible(len(names) > 1)
        self.all_button.setEnabled(bool(names))
        self._list_markers()

    def _list_markers(self) -> None:
        table = None if self.inspection is None else self.inspection.markers
        if table is None:
            self.markers.show_table(pd.DataFrame())
            return
        rows = table[table["modality"] == self.modality.currentText()]
        is_scaled = rows["log2_fold_change"].isna().all()
        effect = {"cohens_d": "Cohen's d"} if is_scaled else {"log2_fold_change": "log2 FC"}
        columns = {"symbol": "Feature", **effect, "auc": "AUC", "fdr": "FDR"}
        shown = rows[list(columns)].round(dict.fromkeys([*effect, "auc"], 2))
        shown = shown.rename(columns=columns)
        self.markers.show_table(shown.dropna(axis=1, how="all"))


def _format_proportions(counts: pd.Series, total: int) -> str:
    largest = (counts / total).iloc[:MAX_LISTED_LABELS].items()
    named = [f"{elide_text(str(k), 18)} ({value:.0%})" for k, value in largest if value >= 0.005]
    return ", ".join([*named, "…"] if len(counts) > len(named) else named)


class SelectionPanel(JobPanel):
    refreshed = Signal()
    """The layer, its results, its colours or the selection have changed."""
    inspected = Signal(object)
    """The selected cells, or None."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.selector = Selector(napari_viewer, self)
        self.inspector = Runner(self)
        self._is_stale = False
        self._labels_key = ""
        self._layout: object = None
        self.click_handler: Callable[[str], None] | None = None
        """Callback for the next clicked cell, set by a tool."""
        self.tool_buttons = {text: create_button(text, hint) for text, (_, hint) in TOOLS.items()}
        self.view = SelectionView()
        self.hover = create_label()
        self.hover.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.hover.setFixedHeight(2 * self.hover.fontMetrics().lineSpacing())
        self._hovered_cell: str | None = None
        self._tools = create_column(create_row(*self.tool_buttons.values()))

        for text, (mode, hint) in TOOLS.items():
            self.tool_buttons[text].setMinimumWidth(40)
            self.tool_buttons[text].clicked.connect(partial(self._activate_tool, mode, hint))
        self.selector.selected.connect(self._inspect_selection)
        self.selector.clicked.connect(self._on_cell_clicked)
        self.selector.hovered.connect(self._describe_cell)
        self.selector.regions_changed.connect(self.refresh_tabs)
        self.colors.legend.picked.connect(self.select_label)
        self.colors.shown.connect(self.refresh_tabs)
        self.view.against.activated.connect(self._inspect_selection)
        self.view.markers.picked.connect(self.colors.color_by)
        self.connect_analysis(self.view.all_button, self.build_marker_analysis)
        self.inspector.failed.connect(self._on_inspection_failed)

    @property
    def selection(self) -> Selection | None:
        return self.selector.selection

    @property
    def where(self) -> Any:
        """The selected cells as an argument of the API, or None."""
        return self.selection and self.selection.where

    @property
    def color_key(self) -> str | None:
        return None if self.layer is None else self.layer.metadata.get(COLOR_BY)

    @property
    def labels_key(self) -> str:
        """The most recently displayed label column, or "" if there is none.

        Colouring by a feature does not change it.
        """
        keys = [] if self.layer is None else list_label_keys(self.tissue)
        preferred = (self.color_key, self._labels_key, *keys)
        self._labels_key = next((key for key in preferred if key in keys), "")
        return self._labels_key

    def build_marker_analysis(self) -> Analysis:
        where = self.where if self.selection else []
        return analyses.build_markers(where, self.view.against.currentData())

    def refresh_tabs(self) -> None:
        if self.layer is not None:
            self.view.set_region_names(get_region_names(self.tissue))
            self.refreshed.emit()
        self._describe_cell(self._hovered_cell)

    def _change_layer(self) -> None:
        self.inspector.cancel()
        self.click_handler = None
        self.selector.set_layer(self.layer)
        super()._change_layer()

    def _refresh_controls(self) -> None:
        layout = None if self.layer is None else self.tissue.uns.get(SECTIONS)
        if layout is not self._layout:  # the selected area no longer matches its cells
            self._layout = layout
            self.selector.set_layer(self.layer)
        super()._refresh_controls()
        self._inspect_selection()

    def _enable_controls(self) -> None:
        super()._enable_controls()
        self._tools.setEnabled(self.has_cells and not self.runner.is_busy)

    def _activate_tool(self, mode: str, hint: str, *_: object) -> None:
        self.progress.set_status(hint)
        if mode == "pan_zoom":
            self.viewer.layers.selection.active = self.layer
            self.layer.mode = mode  # type: ignore[union-attr]
        else:
            self.selector.start_drawing(mode)

    def _on_cell_clicked(self, cell: str) -> None:
        if self.click_handler is not None:
            handler, self.click_handler = self.click_handler, None
            handler(cell)
        elif (key := self.labels_key) and pd.notna(label := self.tissue.obs[key].get(cell)):
            self.select_label(str(label))

    def select_label(self, label: str) -> None:
        """Select the cells of `label`, or clear the selection if they are already selected."""
        if key := self.labels_key:
            where = {key: label}
            is_repeated = isinstance(self.where, dict) and self.where == where
            title = f"{get_title(key, self.tissue)} {label}"
            self.selector.set_selection(None if is_repeated else Selection(title, where))

    def _describe_cell(self, cell: str | None) -> None:
        self._hovered_cell = cell
        if cell is None or self.layer is None or cell not in self.tissue.obs_names:
            self.hover.setText("")
            return
        shown = [key for key in (self.color_key, self.labels_key) if key and key in self.tissue.obs]
        results = [key for key in list_result_columns(self.tissue) if not is_run_column(key)]
        values = self.tissue.obs.loc[cell, list(dict.fromkeys([*shown, *results]))].dropna()
        details = [
            f"{get_title(key, self.tissue)}: {f'{value:.3g}' if is_float(value) else value}"
            for key, value in values.items()
        ]
        if (feature := self.colors.feature) and pd.notna(value := feature.values.get(cell)):
            details.insert(0, f"{feature.title}: {value:.3g}")
        self.hover.setText(" · ".join([cell, *details]))

    def _inspect_selection(self, *_: object) -> None:
        """While a shape is dragged, each result is shown before the next is started."""
        self.refresh_tabs()
        if self.layer is None or self.selection is None:
            self.inspector.cancel()
            self._show_inspection(None)
        elif self.inspector.is_busy:
            self._is_stale = True
        else:
            self._is_stale = False
            cache, against = self.selector.selection_cache, self.view.against.currentData()
            job = partial(cache.inspect_selection, self.selection, against, self.labels_key)
            self.inspector.start(job, self._show_inspection)
            if self.view.inspection is None:
                self.view.show_message("Ranking the features…")

    def _show_inspection(self, inspection: Inspection | None) -> None:
        self.view.show_inspection(inspection, self.unit, inspection and self.tissue)
        if inspection is not None and self.progress.status.text() in TOOL_HINTS:
            self.progress.set_status("")
        self.selector.show_selection_overlay(inspection.overlay if inspection else None)
        self.inspected.emit(inspection and inspection.cells)
        if inspection is not None and self._is_stale:
            self._inspect_selection()

    def _on_inspection_failed(self, message: str) -> None:
        self._show_inspection(None)
        self.view.show_message(message)
        if self._is_stale:
            self._inspect_selection()

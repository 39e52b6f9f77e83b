"""One plot with its table, linked to the colouring, the selection and the labels of its layer."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backend_bases import MouseButton
from matplotlib.backends.backend_qt import NavigationToolbar2QT
from matplotlib.path import Path as Outline
from matplotlib.widgets import LassoSelector
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QScrollArea, QSizePolicy, QSplitter, QWidget
from superqt import QElidingLabel
from superqt.utils import qdebounced

from ..io.writing import write_table
from ..layers.analyses import AnalysisResult, bind_analysis
from ..layers.export import bind_figure_export
from ..layers.inspection import Selection
from ..layers.points import get_layer_tissue
from ..pl.colors import get_title
from ..pl.links import find_link
from .file_dialogs import ask_to_save, get_default_directory
from .plot_canvas import PlotCanvas
from .qt_utils import (
    catch_errors,
    create_button,
    create_column,
    create_row,
    set_tooltip,
)
from .runner import Runner
from .table_view import TableView

FIGURE_FORMATS = {".pdf": "PDF", ".svg": "SVG", ".png": "PNG"}
UNSELECTED_ALPHA = 0.08


class PlotTab(QWidget):
    closed = Signal(object)

    def __init__(self, panel: Any, result: AnalysisResult) -> None:
        super().__init__()
        self.panel, self.layer = panel, panel.layer
        self.setWindowTitle(result.analysis.title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._runner = Runner(panel)
        self._schedule_refresh = qdebounced(self._refresh_plot, 0, parent=self)
        self.scroll_area = QScrollArea()
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setFrameShape(QScrollArea.Shape.NoFrame)
        self.table = TableView()
        self.caption = QElidingLabel(result.analysis.caption)
        self.caption.setTextFormat(Qt.TextFormat.PlainText)
        self.caption.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        set_tooltip(self.caption, result.analysis.caption)
        self.zoom_button = create_button("Zoom", "Then drag a box. Press again for the whole plot.")
        self.table_toggle = create_button("Table", "Show the values beside the plot.")
        self.figure_button = create_button(
            "Save figure…", "As PDF, SVG or PNG. Export sets a size."
        )
        self.table_button = create_button("Save table…", "As CSV, with every row.")
        splitter = QSplitter()
        for part in (self.scroll_area, self.table):
            splitter.addWidget(part)
        splitter.setSizes([600, 400])
        buttons = (self.zoom_button, self.table_toggle, self.figure_button, self.table_button)
        footer = create_row(self.caption, *((button, 0) for button in buttons))
        footer.setContentsMargins(4, 0, 4, 2)
        create_column(splitter, footer, parent=self).layout().setStretch(0, 1)  # type: ignore[union-attr]

        has_table = result.table is not None
        for button in (self.zoom_button, self.table_toggle):
            button.setCheckable(True)
        for button in (self.table_toggle, self.table_button):
            button.setVisible(has_table)
        self.table_toggle.setChecked(has_table and result.analysis.shows_table)
        self.table.setVisible(self.table_toggle.isChecked())
        self._show_result(result)

        self.table_toggle.toggled.connect(self.table.setVisible)
        self.zoom_button.clicked.connect(self._toggle_zoom)
        self.figure_button.clicked.connect(self._save_figure)
        self.table_button.clicked.connect(self._save_table)
        self.table.picked.connect(self._color_by_row)
        self._runner.failed.connect(self._show_refresh_error)
        for signal, slot in self._list_connections():
            signal.connect(slot)
        self._is_closed = False

    def _list_connections(self) -> list[tuple[Any, Any]]:
        panel, choice = self.panel, self.panel.layer_choice
        changes = (panel.refreshed, choice.chosen, choice.others_changed)
        busy = (panel.runner.busy_changed, self._enable_controls)
        return [busy, *((signal, self._on_layer_changed) for signal in changes)]

    def _enable_controls(self, is_busy: bool) -> None:
        self.figure_button.setEnabled(not is_busy)

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._schedule_refresh()

    def closeEvent(self, event: Any) -> None:
        # Qt deletes the tab later, and it would receive the workspace's signals until then.
        if not self._is_closed:
            self._is_closed = True
            for signal, slot in self._list_connections():
                signal.disconnect(slot)
            self._schedule_refresh.cancel()
            self._runner.cancel()
            self._runner.deleteLater()
            self.closed.emit(self)
        super().closeEvent(event)

    def _show_result(self, result: AnalysisResult) -> None:
        self.result, self.canvas = result, PlotCanvas(result.figure)
        self._toolbar = NavigationToolbar2QT(self.canvas, self.canvas, coordinates=False)
        self._toolbar.hide()
        self.zoom_button.setChecked(False)
        self.canvas.mpl_connect("button_release_event", self._follow_link)
        self.canvas.mpl_connect("motion_notify_event", self._update_cursor)
        self.scroll_area.setWidget(self.canvas)
        if (table := result.table) is not None:
            shown = table.reset_index(allow_duplicates=True).set_axis(table.index)
            # A feature's key and name only repeat its symbol.
            shown = shown.drop(columns=["key", "feature"]) if "symbol" in shown else shown
            if table.index.name == "key" and "key" in shown:
                shown = shown.assign(key=shown["key"].map(get_title)).rename(
                    columns={"key": "name"}
                )
            self.table.show_table(shown)

    def _on_layer_changed(self) -> None:
        if self.panel.layer is None or self.layer not in self.panel.viewer.layers:
            self.close()
        else:
            self._schedule_refresh()

    def _refresh_plot(self) -> None:
        """Run the analysis again if its labels were edited, once the tab is visible."""
        if self.isVisible() and self.result.is_outdated(get_layer_tissue(self.layer)):
            self._runner.start(bind_analysis(self.layer, self.result.analysis), self._show_result)
        else:
            self._runner.cancel()

    def _show_refresh_error(self, message: str) -> None:
        self.panel.show_error(f"The plot {self.windowTitle()} is out of date: {message}")

    def _activate_layer(self) -> bool:
        """Make this plot's layer the workspace's, unless a job prevents that."""
        if self.panel.layer != self.layer and not self.panel.runner.is_busy:
            self.panel.layer_choice.select_layer(self.layer)
        return self.panel.layer == self.layer

    def _toggle_zoom(self, is_zooming: bool) -> None:
        self._toolbar.zoom()
        if not is_zooming:
            self._toolbar.home()

    def _update_cursor(self, event: Any) -> None:
        if not self.zoom_button.isChecked():
            shapes = Qt.CursorShape
            self.canvas.setCursor(
                shapes.PointingHandCursor if find_link(event) else shapes.ArrowCursor
            )

    def _follow_link(self, event: Any) -> None:
        if event.button != MouseButton.LEFT or self.zoom_button.isChecked():
            return
        if (link := find_link(event)) is not None and self._activate_layer():
            if link.label is None or link.key != self.panel.labels_key:
                self.panel.colors.color_by(link.key)
            if link.label is not None:
                self.panel.select_label(link.label)

    def _color_by_row(self, key: str) -> None:
        table: Any = self.result.table
        if table.index.name == "key" and self._activate_layer():
            self.panel.colors.color_by(key)

    def _save_figure(self) -> None:
        if self._activate_layer():
            name = f"{self.result.analysis.file_stem}.pdf"
            self.panel.save_as(name, FIGURE_FORMATS, partial(bind_figure_export, self.result))

    def _save_table(self) -> None:
        default = Path(get_default_directory(self.layer), f"{self.result.analysis.file_stem}.csv")
        with catch_errors(self.panel.show_error):
            if path := ask_to_save(self, default, {".csv": "Table"}):
                write_table(self.result.table, path, overwrite=True)
                self.panel.progress.set_status(f"Saved {path.name}.")


class ScatterTab(PlotTab):
    """A scatter plot of cells with lasso selection, linked to the viewer's selection."""

    def _list_connections(self) -> list[tuple[Any, Any]]:
        return [*super()._list_connections(), (self.panel.inspected, self._highlight_cells)]

    def _show_result(self, result: AnalysisResult) -> None:
        super()._show_result(result)
        axes = result.figure.axes[0]
        self._scatter: Any = axes.collections[0]
        self._colors = np.array(self._scatter.get_facecolor())
        self._lasso = LassoSelector(axes, self._select_cells, props={"color": "black"})
        inspection = self.panel.view.inspection
        self._highlight_cells(inspection and inspection.cells)

    def _highlight_cells(self, cells: pd.Index | None) -> None:
        colors = self._colors.copy()
        if cells is not None and self.panel.layer == self.layer:
            colors[~self.result.tissue.obs_names.isin(cells), 3] *= UNSELECTED_ALPHA
        self._scatter.set_facecolors(colors)
        self.canvas.draw_idle()

    def _select_cells(self, vertices: Any) -> None:
        xy = np.ma.filled(self._scatter.get_offsets(), np.nan)
        cells = list(self.result.tissue.obs_names[Outline(vertices).contains_points(xy)])
        if self._activate_layer():
            selection = Selection("Selection in the UMAP", cells) if cells else None
            self.panel.selector.set_selection(selection)

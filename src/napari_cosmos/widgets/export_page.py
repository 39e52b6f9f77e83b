"""The Export page: a figure at its printed size with a preview, the report and the script."""

from functools import partial
from typing import Any

from qtpy.QtCore import QRect, QSize, Qt
from qtpy.QtGui import QImage, QPainter
from qtpy.QtWidgets import QDoubleSpinBox, QInputDialog, QMenu, QSizePolicy, QWidget
from superqt.utils import qdebounced

from .. import io, pl
from ..core.errors import CosmosError
from ..data.section_record import get_section_rows
from ..io.label_exports import PROGRAMS
from ..layers.analyses import Analysis, AnalysisResult
from ..layers.export import bind_figure_export, bind_figure_preview, bind_script_export
from ..layers.view_figure import build_view_figure
from ..pl.drawing import DPI_RANGE
from ..pl.page_layout import FONT_SIZE_RANGE, SIZE_RANGE_MM
from .plot_dock import PlotDock, get_plot_dock
from .plot_tab import FIGURE_FORMATS
from .qt_utils import (
    ChoiceBox,
    StatusLabel,
    catch_errors,
    create_button,
    create_column,
    create_form_layout,
    create_label,
    create_row,
    create_spin_box,
)
from .runner import Runner
from .selection_panel import SelectionPanel

VIEW, PLOT = "view", "plot"
PREVIEW_DELAY_MS = 300
MIN_PREVIEW_SIZE = QSize(200, 130)
# One column of a journal, at its usual size of text.
DEFAULT_WIDTH_MM, DEFAULT_HEIGHT_MM, DEFAULT_FONT_SIZE, DEFAULT_DPI = 89, 70, 7, 300
# The events of a layer that can change the figure.
LAYER_EVENTS = frozenset(
    [
        "visible",
        "opacity",
        "blending",
        "contrast_limits",
        "gamma",
        "colormap",
        "size",
        "data",
        "metadata",
        "affine",
        "scale",
        "translate",
        "rotate",
        "shear",
        "inserted",
        "removed",
        "reordered",
    ]
)


class Preview(QWidget):
    """Shows an image as large as fits, with its proportions."""

    def __init__(self) -> None:
        super().__init__()
        self.image = QImage()
        self.setMinimumSize(MIN_PREVIEW_SIZE)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def show_png(self, png: bytes) -> None:
        self.image = QImage.fromData(png)
        self.update()

    def paintEvent(self, event: Any) -> None:
        if self.image.isNull():
            return
        ratio, mode = self.devicePixelRatioF(), Qt.AspectRatioMode.KeepAspectRatio
        scaled = self.image.scaled(
            self.size() * ratio, mode, Qt.TransformationMode.SmoothTransformation
        )
        target = QRect(0, 0, round(scaled.width() / ratio), round(scaled.height() / ratio))
        target.moveLeft((self.width() - target.width()) // 2)
        painter = QPainter(self)
        painter.drawImage(target, scaled)
        painter.setPen(Qt.GlobalColor.gray)
        painter.drawRect(target.adjusted(0, 0, -1, -1))
        painter.end()


class ExportPage(QWidget):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self._runner = Runner(self)
        self._plot_dock: PlotDock | None = None
        self._debounced_preview = qdebounced(self._draw_preview, PREVIEW_DELAY_MS, parent=self)
        sources = {VIEW: "The tissue, as in the viewer", PLOT: "The plot under the viewer"}
        self.source = ChoiceBox(sources, "The view's zoom, rotation and visible layers are kept.")
        self.width_mm = _create_field(DEFAULT_WIDTH_MM, SIZE_RANGE_MM, " mm", "Width of the page")
        self.height_mm = _create_field(DEFAULT_HEIGHT_MM, SIZE_RANGE_MM, " mm", "Its height")
        self.font_size = _create_field(DEFAULT_FONT_SIZE, FONT_SIZE_RANGE, " pt", "Of all text", 1)
        self.dpi = _create_field(DEFAULT_DPI, DPI_RANGE, " dpi", "Resolution of images, and of PNG")
        self.preview, self.note = Preview(), StatusLabel()
        self.figure_button = create_button(
            "Save figure…", "As PDF, SVG or PNG, with editable text."
        )
        self.report_button = create_button("Report…", "One web page of maps, markers and settings.")
        self.script_button = create_button(
            "Script…",
            "Python that repeats what was done to this layer, with each figure and table.",
        )
        self.labels_button = create_button("Labels", "Save the labels for another program.")
        self.labels_button.setMenu(menu := QMenu(self))
        for program, title in PROGRAMS.items():
            menu.addAction(f"For {title}…", partial(self._save_labels, program))
        form = create_form_layout(fields := QWidget())
        form.addRow("Figure", self.source)
        form.addRow(
            "Size", create_row(self.width_mm, (create_label("by", wrap=False), 0), self.height_mm)
        )
        form.addRow(
            "Font", create_row(self.font_size, (create_label("at", wrap=False), 0), self.dpi)
        )
        others = create_row(self.report_button, self.script_button, panel.save_button)
        buttons = create_row((self.figure_button, 2), self.labels_button)
        create_column(fields, self.preview, self.note, buttons, others, parent=self)

        viewer, camera = panel.viewer, panel.viewer.scene.camera.events
        views = (camera.zoom, camera.center, camera.orientation, viewer.canvas.events.size)
        axes = (viewer.dims.events.order, viewer.dims.events.ndisplay, viewer.canvas.grid.events)
        for event in (*views, *axes):
            event.connect(self._schedule_preview)
        viewer.layers.events.connect(self._on_layer_event)
        for field in (self.width_mm, self.height_mm, self.font_size, self.dpi):
            field.valueChanged.connect(self._schedule_preview)
        for signal in (self.source.key_changed, panel.refreshed, panel.layer_choice.chosen):
            signal.connect(self._schedule_preview)
        self._runner.failed.connect(self._show_preview_error)
        self.figure_button.clicked.connect(self._save_figure)
        self.report_button.clicked.connect(self._save_report)
        self.script_button.clicked.connect(self._save_script)

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        if (dock := get_plot_dock(self.panel.viewer)) is not None and dock is not self._plot_dock:
            self._plot_dock = dock
            dock.currentChanged.connect(self._schedule_preview)
        self._schedule_preview()

    def _on_layer_event(self, event: Any) -> None:
        if event.type in LAYER_EVENTS:
            self._schedule_preview()

    def _schedule_preview(self, *_: object) -> None:
        if self.isVisible():
            self._debounced_preview()

    def _get_save_options(self) -> dict[str, Any]:
        size_mm = self.width_mm.value(), self.height_mm.value()
        return {
            "dpi": round(self.dpi.value()),
            "size_mm": size_mm,
            "font_size": self.font_size.value(),
        }

    def _describe_source(self) -> tuple[Analysis | AnalysisResult, list[str]]:
        """Return what to draw, and notes on it."""
        if not self.panel.has_cells:
            raise CosmosError("Open a tissue first.")
        if self.source.currentData() == VIEW:
            figure = build_view_figure(self.panel.viewer, self.panel.layer)
            return figure.analysis, figure.notes
        dock = get_plot_dock(self.panel.viewer)
        tab: Any = None if dock is None else dock.currentWidget()
        if tab is None or tab.layer != self.panel.layer:
            raise CosmosError("Show a plot of this layer first, under Explore.")
        return tab.result, []

    def _draw_preview(self) -> None:
        self._runner.cancel()
        if not self.isVisible():
            return
        with catch_errors(self._show_preview_error):
            source, notes = self._describe_source()
            job = bind_figure_preview(source, self.panel.layer, **self._get_save_options())
            self._runner.start(job, partial(self._show_preview, notes))

    def _show_preview(self, notes: list[str], png: bytes) -> None:
        self.preview.show_png(png)
        self.note.set_status(" ".join(notes))

    def _show_preview_error(self, message: str) -> None:
        self.preview.show_png(b"")
        self.note.set_error(message)

    def _save_figure(self) -> None:
        with catch_errors(self._show_preview_error):
            source = self._describe_source()[0]
            analysis = source if isinstance(source, Analysis) else source.analysis
            bind_job = partial(bind_figure_export, source, **self._get_save_options())
            self.panel.save_as(f"{analysis.file_stem}.pdf", FIGURE_FORMATS, bind_job)

    def _save_labels(self, program: str) -> None:
        sections, options = list(get_section_rows(self.panel.tissue)), {}
        if not (key := self.panel.labels_key):
            self.panel.show_error("This tissue has no labels to save.")
            return
        if len(sections) > 1:
            options["section"], is_accepted = QInputDialog.getItem(
                self, "Labels", "Section", sections, 0, False
            )
            if not is_accepted:
                return
        suffix = ".geojson" if program == "qupath" else ".csv"
        formats = {suffix: PROGRAMS[program]}
        self.panel.write_file(
            f"labels{suffix}", formats, io.export_labels, key=key, program=program, **options
        )

    def _save_report(self) -> None:
        title = self.panel.layer and self.panel.layer.name
        self.panel.write_file("report.html", {".html": "Web page"}, pl.report, title=title)

    def _save_script(self) -> None:
        self.panel.save_as("analysis.py", {".py": "Python"}, bind_script_export)


def _create_field(
    value: float, limits: tuple[float, float], suffix: str, tooltip: str, decimals: int = 0
) -> QDoubleSpinBox:
    field = create_spin_box("", tooltip, decimals)
    field.setRange(*limits)
    field.setSuffix(suffix)
    field.setValue(value)
    return field

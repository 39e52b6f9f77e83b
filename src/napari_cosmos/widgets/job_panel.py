"""The base of the workspace: layer selection, one job at a time, colouring, opening and saving."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import napari
from mudata import MuData
from napari.layers import Points
from qtpy.QtCore import QEvent, Signal
from qtpy.QtWidgets import QPushButton, QWidget

from .. import tl
from ..core.errors import CosmosWarning
from ..data.hidden_labels import get_hidden_labels
from ..data.section_record import SECTIONS
from ..data.tissue import HISTOLOGY, get_source_paths
from ..io.registry import FORMATS
from ..layers.analyses import Analysis, AnalysisResult, bind_analysis
from ..layers.arrangement import add_layers
from ..layers.execution import Job, PendingUpdate, bind_function, bind_update
from ..layers.export import ExportResult, bind_result_export, bind_writer
from ..layers.frames import LayerData
from ..layers.hooks import read_layers
from ..layers.pairing import Candidates, list_modality_candidates
from ..layers.points import get_layer_tissue, has_tissue, raise_layer
from ..layers.raster_view import rasterize_large_layers
from ..operations.calls import TISSUE, Call, build_call
from ..pp.observation_units import UNIT_RECORD, detect_observation_unit
from .color_picker import ColorPicker
from .file_dialogs import RESULT_FORMATS, Formats, ask_for_directory, ask_for_inputs, ask_to_save
from .layer_choice import LayerChoice
from .plot_dock import show_plot
from .progress_view import ProgressView
from .qt_utils import (
    catch_errors,
    create_button,
    create_column,
    create_row,
    set_tooltip,
)
from .runner import Runner

EMPTY_STATE_MESSAGE = (
    "Drop a section's files or directory on the viewer, or use File > Open Sample."
)
SUPERSEDABLE_OPERATIONS = (tl.domains, tl.pseudotime)


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list that holds the `CosmosWarning` messages once the block exits."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield notes
    notes += [str(each.message) for each in caught if each.category is CosmosWarning]


class JobPanel(QWidget):
    """Compare layers with `==`, not `is`, because napari may pass proxies."""

    layer_changed = Signal()
    candidates_changed = Signal()
    """The layer's results or the other layers have changed."""
    committed = Signal(object)
    """Emitted with the `Call` of each operation that has changed the layer."""
    cancelled = Signal()
    failed = Signal()

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        rasterize_large_layers(napari_viewer)
        self.runner = Runner(self)
        self.layer_choice = LayerChoice(napari_viewer.layers)
        self.progress = ProgressView(self.runner)
        self.colors = ColorPicker(napari_viewer.layers)
        self.open_button = create_button("Open…", "Open one or more files of a tissue section.")
        self.directory_button = create_button("Directory…", f"Open the output of {FORMATS}.")
        self.cancel_button = create_button("Cancel", "Stop, and keep the earlier results.")
        self.save_button = create_button(
            "Save result…",
            "Everything as .h5mu, one matrix for scanpy as .h5ad, or a table as .csv.",
        )
        set_tooltip(self.layer_choice, "The layer that every page works on.")
        row = create_row(self.layer_choice, (self.open_button, 0), (self.directory_button, 0))
        self._layer_row = create_column(row)
        self.unit = "cells"
        """What the layer's points are: "cells", "spots" or "bins"."""
        self._unit_inputs: list[object] = []
        self.activity = ""
        """The latest job's type: "computing", "adjusting", "loading", "opening" or "saving"."""

        self.open_button.clicked.connect(
            lambda: self.open_paths(ask_for_inputs(self, "Open one section's files"))
        )
        self.directory_button.clicked.connect(lambda: self.open_paths(ask_for_directory(self)))
        self.cancel_button.clicked.connect(self._cancel_job)
        self.save_button.clicked.connect(self._save_result)
        self.layer_choice.chosen.connect(self._change_layer)
        self.layer_choice.others_changed.connect(self.refresh_candidates)
        self.colors.tissue_changed.connect(self.refresh_candidates)
        self.colors.painted.connect(lambda: raise_layer(self.layer, self.viewer.layers))
        self.colors.legend.toggled.connect(self._record_hidden_labels)
        self.runner.busy_changed.connect(self._enable_controls)
        self.runner.failed.connect(self.show_error)

    def describe_layer(self) -> str:
        return EMPTY_STATE_MESSAGE if self.layer is None else ""

    def describe_state(self) -> str:
        """Return the status text while no job runs."""
        return self.describe_layer()

    def refresh_status(self, *notes: str) -> None:
        self.progress.set_status(self.describe_state(), *notes)

    def refresh_colors(self) -> None:
        """List the columns of the layer, and the features of every layer that has its cells."""
        layer = self.layer
        candidates = [] if layer is None else list_modality_candidates(layer, self.viewer.layers)
        self.colors.set_layer(layer, [item.tissue for item in candidates])

    def refresh_candidates(self) -> None:
        self._refresh_controls()
        self.candidates_changed.emit()

    def _refresh_controls(self) -> None:
        self._detect_unit()
        self.refresh_colors()
        hidden = {} if self.layer is None else get_hidden_labels(self.tissue)
        if hidden != self.colors.options.hide:
            self.colors.update_options(hide=hidden)
        self._enable_controls()

    def _detect_unit(self) -> None:
        """Detect again only if an input was replaced, as it reads every position."""
        if not self.has_cells:
            self.unit, self._unit_inputs = "cells", []
            return
        tissue = self.tissue
        inputs = [tissue.obs_names, *map(tissue.uns.get, (UNIT_RECORD, HISTOLOGY, SECTIONS))]
        if list(map(id, inputs)) != list(map(id, self._unit_inputs)):
            self.unit, self._unit_inputs = detect_observation_unit(tissue).name, inputs

    def _record_hidden_labels(self) -> None:
        """Apply a toggle in the legend to the tissue, so that it is scripted and can be undone."""
        if self.layer is not None and (key := self.colors.choice.currentData()):
            hidden = self.colors.options.hide.get(key, [])
            self.compute(build_call(tl.hide_domains, TISSUE, hidden, key=key))

    @property
    def layer(self) -> Points | None:
        return self.layer_choice.layer

    @property
    def tissue(self) -> MuData:
        """The tissue of `layer`, which must not be None."""
        return get_layer_tissue(self.layer)

    @property
    def has_cells(self) -> bool:
        return self.layer is not None and len(self.layer.data) > 0

    @property
    def is_locked(self) -> bool:
        """Whether a job is running that cannot be superseded; only "adjusting" jobs can."""
        return self.runner.is_busy and self.activity != "adjusting"

    def changeEvent(self, event: Any) -> None:
        """Cancel the job when the panel is closed, because napari only reparents it."""
        if event.type() == QEvent.Type.ParentChange:
            is_closed = self.parent() is None
            if is_closed and self.activity != "saving":
                self.runner.cancel()
            self.layer_choice.set_paused(is_closed)
        super().changeEvent(event)

    def _change_layer(self) -> None:
        if self.activity in ("computing", "adjusting"):
            self.runner.cancel()
        # napari fits the view only to the first layer, which may have no coordinates.
        if self.layer is not None and len(self.viewer.layers[0].data) == 0:
            self.viewer.reset_view()
        self._refresh_controls()
        self.layer_changed.emit()
        self.refresh_status()

    def _enable_controls(self) -> None:
        is_busy, has_layer = self.runner.is_busy, self.layer is not None
        self.cancel_button.setEnabled(is_busy and self.activity != "saving")
        self.cancel_button.setVisible(is_busy)
        self._layer_row.setEnabled(not self.is_locked)
        self.colors.setEnabled(has_layer)
        self.save_button.setEnabled(has_layer and not is_busy)

    def start_job(self, activity: str, job: Job[Any], on_result: Callable[[Any], Any]) -> None:
        if self.is_locked:  # a click on the canvas can start a job while the buttons are disabled
            return
        self.activity = activity
        self.runner.start(job, on_result)

    def run_function(self, function: Callable[..., Any], on_result: Callable[[Any], None]) -> None:
        """Call `function` on the layer's tissue in a worker."""
        self.start_job("computing", bind_function(self.layer, function), on_result)

    def compute(self, call: Call, color_by: str | None = None, candidates: Candidates = ()) -> None:
        """Run the operation `call` on the layer, and then colour it by `color_by`."""
        activity = "adjusting" if call.function in SUPERSEDABLE_OPERATIONS else "computing"
        job = bind_update(self.layer, call, candidates)
        self.start_job(activity, job, partial(self.commit_update, self.layer, color_by))

    def commit_update(self, layer: Points, color_by: str | None, update: PendingUpdate) -> None:
        with catch_errors(self.show_error):
            with capture_warnings() as notes:
                update.commit(layer, self.viewer.layers)
            self.refresh_candidates()
            if color_by is not None:
                self.colors.color_by(color_by)
            self.refresh_status(*self.runner.warnings, *notes)
            self.committed.emit(update.call)

    def run_analysis(self, analysis: Analysis, show: Callable[..., Any] | None = None) -> None:
        """Run `analysis`, and pass its `AnalysisResult` to `show` or else to the plot dock."""

        def on_result(result: AnalysisResult) -> None:
            analysis.record_calls(self.layer, result.tissue.obs_names)
            self.refresh_status(*self.runner.warnings)
            (show or partial(show_plot, self))(result)

        self.start_job("computing", bind_analysis(self.layer, analysis), on_result)

    def connect_analysis(self, button: QPushButton, build_analysis: Callable[[], Analysis]) -> None:
        button.clicked.connect(lambda: self.run_analysis(build_analysis()))

    def _cancel_job(self) -> None:
        self.runner.cancel()
        self.progress.set_status("Cancelled. Nothing was changed.")
        self.cancelled.emit()

    def show_error(self, message: str) -> None:
        self.progress.status.set_error(message)
        self.failed.emit()

    def open_paths(self, paths: list[str]) -> None:
        if paths:
            self.start_job("opening", partial(read_layers, paths), self.add_layers)

    def add_layers(self, layers: list[LayerData]) -> Points:
        if has_tissue(added := add_layers(self.viewer, layers)):
            self.layer_choice.select_layer(added)
        self.viewer.reset_view()
        self.refresh_status(*self.runner.warnings)
        return added

    def save_as(self, name: str, formats: Formats, bind_job: Callable[..., Job[Any]]) -> None:
        """Ask for a path, and run the job that `bind_job(layer, path)` returns."""
        if (layer := self.layer) is None:
            return

        def on_result(path: Path, saved: ExportResult) -> None:
            saved.record_call(layer)
            message = " ".join(filter(None, ["Saved", path.name, saved.note]))
            self.progress.set_status(f"{message}.", *self.runner.warnings)

        first_input = Path(next(iter(get_source_paths(self.tissue).values()), "."))
        with catch_errors(self.show_error):
            if path := ask_to_save(self, first_input.parent / name, formats):
                self.start_job("saving", bind_job(layer, path), partial(on_result, path))

    def write_file(self, name: str, formats: Formats, writer: Callable, **options: Any) -> None:
        """Ask for a path, and call the public function `writer` on the tissue."""
        self.save_as(name, formats, partial(bind_writer, writer, **options))

    def _save_result(self) -> None:
        bind_job = partial(bind_result_export, layers=self.viewer.layers)
        self.save_as("cosmos-result.h5mu", RESULT_FORMATS, bind_job)

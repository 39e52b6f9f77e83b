"""The jobs that save a layer's result, figures, regions, report or script."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mudata import MuData
from napari.components import LayerList
from napari.layers import Points

from .. import pl
from ..core.progress import report_progress
from ..data.joining import take_snapshot
from ..operations.calls import TISSUE, Call, Output, build_call
from ..pl.drawing import render_page
from .analyses import Analysis, AnalysisResult, bind_analysis
from .call_history import CALL_HISTORY, write_script
from .execution import Job, bind_function, record_calls, record_geometry
from .hooks import save_layers
from .images import record_layer_transforms
from .points import TISSUE as TISSUE_KEY
from .points import get_layer_tissue


@dataclass(frozen=True)
class ExportResult:
    """The result of an export, with the call to append to the history, if any."""

    call: Call | None = None
    """Its arguments are the tissue and a path, which the script moves to its output directory."""
    note: str = ""
    record_figure: Callable[[Points], None] | None = None

    def record_call(self, layer: Points) -> None:
        if self.record_figure is not None:
            self.record_figure(layer)
        if (call := self.call) is not None:
            record_geometry(layer)
            record_calls(layer, [replace(call, arguments=(TISSUE, Output(call.arguments[1].name)))])


def bind_result_export(layer: Points, path: Path, layers: LayerList) -> Job[ExportResult]:
    """Return the job that saves the layer's result, overwriting `path`."""
    record_layer_transforms(tissue := get_layer_tissue(layer), layer, layers)
    positions, state, kind = layer.as_layer_data_tuple()
    state = {**state, "metadata": layer.metadata | {TISSUE_KEY: take_snapshot(tissue)}}

    def save_result() -> ExportResult:
        report_progress("Saving", 0)
        save_layers(str(path), [(positions, state, kind)], overwrite=True)
        return ExportResult()

    return save_result


def bind_writer(
    writer: Callable[..., Any], layer: Points, path: Path, *, note: str = "", **options: Any
) -> Job[ExportResult]:
    """Return the job that calls a public `writer`, overwriting `path`.

    "{}" in `note` is replaced by the return value of `writer`.
    """
    call = build_call(writer, TISSUE, path, **options)

    def call_writer(tissue: MuData) -> ExportResult:
        report_progress("Saving", 0)
        returned = call.evaluate(partial(writer, overwrite=True), {TISSUE: tissue})
        return ExportResult(call, note.format(returned))

    return bind_function(layer, call_writer)


def _bind_drawing(source: Analysis | AnalysisResult, layer: Points) -> Job[AnalysisResult]:
    return bind_analysis(layer, source) if isinstance(source, Analysis) else source.redraw_figure


def bind_figure_preview(
    source: Analysis | AnalysisResult, layer: Points, **options: Any
) -> Job[bytes]:
    """Return the job that renders the page of `bind_figure_export` as a small PNG."""
    draw_figure = _bind_drawing(source, layer)
    return lambda: render_page(draw_figure().figure, **options)


def bind_figure_export(
    source: Analysis | AnalysisResult, layer: Points, path: Path, **options: Any
) -> Job[ExportResult]:
    """Return the job that saves a figure with the `options` of `pl.save`, overwriting `path`."""
    draw_figure = _bind_drawing(source, layer)

    def save_figure() -> ExportResult:
        result = draw_figure()
        report_progress("Saving", 0.9)
        pl.save(result.figure, path, overwrite=True, **options)
        cells, suffix = result.tissue.obs_names, path.suffix.lower()
        record = partial(result.analysis.record_calls, cells=cells, suffix=suffix, **options)
        return ExportResult(record_figure=record)

    return save_figure


def bind_script_export(layer: Points, path: Path) -> Job[ExportResult]:
    """Return the job that writes the layer's history as a script."""
    history = layer.metadata[CALL_HISTORY]

    def save_script(tissue: MuData) -> ExportResult:
        files = write_script(history, tissue, path, overwrite=True)
        names = " and ".join(file.name for file in files)
        return ExportResult(note=f"with its data in {names}" if files else "")

    return bind_function(layer, save_script)

"""Histograms of the quality metrics with draggable limits, and the filter that they define."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.widgets import SpanSelector
from mudata import MuData
from superqt.utils import signals_blocked

from .. import pl, pp
from ..data.palette import BASE_PALETTE
from ..data.tissue import coordinates
from ..layers import filtering
from ..layers.analyses import Analysis
from ..layers.execution import bind_function
from ..operations.calls import TABLE, TISSUE, Call, build_call
from ..pl.condition_figures import draw_histograms
from ..pl.drawing import create_figure
from ..pp.filtering import find_failing_cells
from ..pp.quality_metrics import get_metric_column, list_metrics, suggest_limits
from .page import Page
from .qt_utils import ChoiceBox, create_button, create_label, create_row, create_spin_box
from .runner import Runner
from .selection_panel import SelectionPanel

type Metric = tuple[str, str | None]
HISTOGRAM_HEIGHT = 130


def _measure_cells(tissue: MuData) -> tuple[MuData, dict[Metric, pd.Series], np.ndarray]:
    return tissue, list_metrics(tissue), coordinates(tissue)


class QualityTab(Page):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__(panel)
        self._measurer = Runner(self)
        self._measured: tuple[MuData, dict[Metric, pd.Series], np.ndarray] | None = None
        self._limits: dict[Metric, tuple[float | None, float | None]] = {}
        self._undo_stack: list[filtering.LayerContent] = []
        self._marked_layer: Any = None
        self.span: SpanSelector | None = None
        self.metric_choice = ChoiceBox({}, "The metric whose limits are shown.", min_length=4)
        self.suggest_button = create_button("Suggest", "Set limits at this metric's outliers.")
        self.plot_button = create_button("Plot all", "Every metric, by section.")
        self.canvas = FigureCanvasQTAgg(create_figure(4, 1.3))
        self.canvas.setFixedHeight(HISTOGRAM_HEIGHT)
        self.minimum = create_spin_box("No minimum", "Cells below it are removed.", 3)
        self.maximum = create_spin_box("No maximum", "Cells above it are removed.", 3)
        self.summary = create_label()
        self.filter_button = create_button("Remove marked", "Remove the cells beyond any limit.")
        self.exclude_button = create_button(
            "Remove selection", "Draw around a fold with the Lasso of the Explore page first."
        )
        self.undo_button = create_button("Undo", "Restore the cells, until a result is computed.")
        self.min_cells = create_spin_box("No minimum", "Of the modality of the metric above.")
        self.min_cells.setSuffix(" cells")
        self.features_button = create_button("Remove rare features", "Those in fewer cells.")
        self._set_layout(
            create_row(self.metric_choice, (self.suggest_button, 0), (self.plot_button, 0)),
            self.canvas,
            create_row(self.minimum, self.maximum),
            self.summary,
            create_row(self.filter_button, self.exclude_button, (self.undo_button, 0)),
            create_row(self.min_cells, (self.features_button, 0)),
        )

        self.metric_choice.currentIndexChanged.connect(self._draw_histogram)
        for box in (self.minimum, self.maximum):
            box.valueChanged.connect(self._read_boxes)
        self.suggest_button.clicked.connect(self._suggest_limits)
        self.filter_button.clicked.connect(lambda: self._filter(pp.filter_cells, **self._rules))
        self.exclude_button.clicked.connect(
            lambda: self._filter(pp.filter_cells, exclude=panel.where)
        )
        self.features_button.clicked.connect(self._filter_features)
        self.undo_button.clicked.connect(self._undo)
        table = build_call(pp.calculate_qc_metrics, TISSUE, by_section=True, into=TABLE)
        analysis = Analysis("Quality metrics", [table], build_call(pl.qc_metrics, TISSUE))
        panel.connect_analysis(self.plot_button, lambda: analysis)
        panel.committed.connect(self._clear_undo_stack)
        panel.refreshed.connect(self._enable_controls)
        self._measurer.failed.connect(self.summary.setText)
        self._refresh_layer()

    @property
    def _current_metric(self) -> Metric | None:
        metrics = self._measured[1] if self._measured else {}
        return next(
            (m for m in metrics if get_metric_column(*m) == self.metric_choice.currentData()), None
        )

    @property
    def _rules(self) -> dict[str, Any]:
        """The limits as arguments of `filter_cells`."""
        rules: dict[str, Any] = {}
        for (metric, modality), limits in self._limits.items():
            for rule, limit in zip((f"min_{metric}", f"max_{metric}"), limits, strict=True):
                if limit is not None:
                    rules[rule] = rules.get(rule, {}) | {modality: limit} if modality else limit
        return rules

    def _refresh_layer(self) -> None:
        self._undo_stack.clear()
        self._measure()

    def _measure(self) -> None:
        self._measurer.cancel()
        self._measured, self._limits = None, {}
        self._mark_cells()
        if self.panel.has_cells:
            self._measurer.start(bind_function(self.layer, _measure_cells), self._show_metrics)

    def _show_metrics(self, measured: Any) -> None:
        self._measured = measured
        columns = [get_metric_column(*metric) for metric in measured[1]]
        self.metric_choice.set_items({column: column.replace("_", " ") for column in columns})
        self._draw_histogram()

    def _draw_histogram(self) -> None:
        if self._measured is None or (metric := self._current_metric) is None:
            return
        if self.span is not None:
            self.span.disconnect_events()
        self.canvas.figure.clear()
        axes, values = self.canvas.figure.add_subplot(), self._measured[1][metric].astype(float)
        draw_histograms(axes, values, [np.arange(len(values))], ["#808080"])
        axes.tick_params(labelsize=7)
        axes.set_autoscale_on(False)
        style = {"facecolor": BASE_PALETTE[0], "alpha": 0.2}
        self.span = SpanSelector(axes, self._read_span, "horizontal", interactive=True, props=style)
        self._set_limits(*self._limits.get(metric, (None, None)))

    def _read_span(self, low: float, high: float) -> None:
        """Treat a limit beyond every value, or a click without a drag, as no limit."""
        if self._measured is not None and (metric := self._current_metric) is not None:
            values = self._measured[1][metric]
            has_low, has_high = values.min() < low < high, low < high < values.max()
            low, high = (float(f"{limit:.3g}") for limit in (low, high))
            self._set_limits(low if has_low else None, high if has_high else None)

    def _read_boxes(self) -> None:
        self._set_limits(self.minimum.value() or None, self.maximum.value() or None)

    def _suggest_limits(self) -> None:
        if self._measured is not None and (metric := self._current_metric) is not None:
            self._set_limits(*suggest_limits(metric[0], self._measured[1][metric]))

    def _set_limits(self, low: float | None, high: float | None) -> None:
        if self._measured is None or self.span is None or not (metric := self._current_metric):
            return
        is_fraction, values = metric[0].endswith("fraction"), self._measured[1][metric]
        self._limits[metric] = low, high = None if is_fraction else low, high
        self.minimum.setEnabled(not is_fraction)
        for box, limit in ((self.minimum, low), (self.maximum, high)):
            with signals_blocked(box):
                box.setDecimals(3 if values.max() < 100 else 0)
                box.setMaximum(1 if is_fraction else 10**9)
                box.setValue(limit or 0)
        self.span.extents = (low or values.min(), high or values.max())
        self.canvas.draw_idle()
        self._mark_cells()

    def _mark_cells(self) -> None:
        if self._marked_layer is not None and self._marked_layer != self.layer:
            filtering.mark_cells(self._marked_layer, self.viewer.layers, np.empty((0, 2)))
        marked, text, self._marked_layer = np.empty((0, 2)), "", self.layer
        if self._measured is not None:
            tissue, metrics, xy = self._measured
            masks = find_failing_cells(tissue, self._rules, metrics).values()
            marked = xy[np.any([np.zeros(len(xy), bool), *masks], axis=0)]
            text = f"{len(marked):,} of {len(xy):,} are marked. A cluster may be a real region."
            text = text if len(marked) else "Drag the edges of the blue range to set limits."
        if self.layer is not None:
            filtering.mark_cells(self.layer, self.viewer.layers, marked)
        self.summary.setText(text)
        self._enable_controls()

    def _filter_features(self) -> None:
        modality = (self._current_metric or ("", None))[1]
        limit = int(self.min_cells.value())
        self._filter(pp.filter_features, min_cells={modality: limit} if modality else limit)

    def _filter(self, function: Any, **options: Any) -> None:
        call = build_call(function, TISSUE, into=TISSUE, **options)
        job = filtering.bind_filter(self.layer, call)
        self.panel.start_job("computing", job, partial(self._apply_filter, call))

    def _apply_filter(self, call: Call, result: tuple[pd.Index, MuData]) -> None:
        self._undo_stack.append(filtering.apply_filter(self.layer, call, *result))
        self._show_changed_layer(
            *self.runner.warnings or [f"{result[1].n_vars:,} features remain."]
        )

    def _undo(self) -> None:
        filtering.undo_filter(self.layer, self._undo_stack.pop())
        self._show_changed_layer()

    def _show_changed_layer(self, *notes: str) -> None:
        self.panel.selector.set_layer(self.layer)
        self.panel.refresh_candidates()
        self._measure()
        self.panel.refresh_status(*notes)

    def _clear_undo_stack(self) -> None:
        """Undoing would discard the new result."""
        self._undo_stack.clear()
        self._enable_controls()

    def _enable_controls(self) -> None:
        self.setEnabled(self.panel.has_cells and not self.runner.is_busy)
        self.filter_button.setEnabled(bool(self._rules))
        self.exclude_button.setEnabled(self.panel.selection is not None)
        self.undo_button.setEnabled(bool(self._undo_stack))

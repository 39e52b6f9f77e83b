"""Colour a layer by a result, an annotation or a searched feature, and show its legend."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from mudata import MuData
from napari.components import LayerList
from napari.layers import Points
from qtpy.QtCore import QStringListModel, QTimer, Signal
from qtpy.QtWidgets import QSizePolicy, QWidget
from superqt.utils import qdebounced

from ..data.columns import list_fraction_keys, list_label_keys
from ..data.tissue import list_result_columns
from ..layers.overlay import is_outline_layer
from ..layers.painting import LayerPainter, Painting, PaintRequest
from ..layers.points import COLOR_BY, get_color_options, get_layer_tissue
from ..pl.color_options import ColorOptions
from ..pl.colors import (
    Blend,
    Coloring,
    get_title,
    list_colorable_columns,
    list_feature_keys,
    list_imputed_keys,
)
from ..tl.feature_values import is_imputed_key, list_depth_keys
from ..tl.projection.record import get_reference_cache
from .color_popup import ColorPopup
from .feature_search import FeatureSearch
from .legend import Legend
from .qt_utils import ChoiceBox, catch_errors, create_button, create_form_layout, create_row
from .runner import Runner

STEP_INTERVAL_MS = 10


class ColorPicker(QWidget):
    """Its height is constant. Slow colourings run in a worker, and only the latest is shown."""

    painted = Signal()
    shown = Signal()
    """Emitted when the displayed colours or their columns may have changed."""
    tissue_changed = Signal()
    """Emitted when the layer's tissue is replaced."""

    def __init__(self, layers: LayerList) -> None:
        super().__init__()
        self._layers = layers
        self._layer: Points | None = None
        self._painter: LayerPainter | None = None
        self._pending: PaintRequest | None = None
        """The user's latest request, until it is displayed."""
        self._painting: Painting | None = None
        self._tissue_by_feature: dict[str, MuData] = {}
        self._searchable: list[MuData] = []
        self._indexed_sources: list[object] = []
        self._runner = Runner(self)
        self._steps: tuple[Iterator[bool], object] | None = None
        """What remains of showing a worker's result, and the points that it is for."""
        self._step_timer = QTimer(self)
        self._step_timer.setSingleShot(True)
        self._step_timer.setInterval(STEP_INTERVAL_MS)
        self._step_timer.timeout.connect(self._run_next_step)
        self.primary: Coloring | None = None
        """The displayed colouring, or the first channel of a blend."""
        self.feature: Coloring | None = None
        """`primary`, if it is of a feature."""
        self._debounced_sync = qdebounced(self._on_layer_changed, 0, parent=self)
        self.choice = ChoiceBox()
        self.feature_keys = QStringListModel(self)
        tooltip = "Colour by a measured feature, or by one imputed from a reference."
        self.search = FeatureSearch(self.feature_keys, "Search genes and proteins", tooltip)
        tooltip = "Style, values, colour map, range, smoothing, blend and outlines."
        self.options_button = create_button("Options…", tooltip)
        self.popup = ColorPopup(self, layers, self.feature_keys)
        self.legend = Legend()
        self.style_row, self.note = self.popup.style_row, self.legend.note

        form = create_form_layout(self)
        form.setVerticalSpacing(4)
        form.addRow("Colour by", create_row(self.choice, (self.options_button, 0)))
        form.addRow("Feature", self.search)
        form.addRow(self.legend)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

        self.choice.key_changed.connect(self.color_by)
        self.search.found.connect(self.color_by)
        self.search.failed.connect(self.note.set_status)
        self.options_button.clicked.connect(lambda: self.popup.show_below(self))
        self.popup.edited.connect(lambda changes: self.update_options(**changes))
        self.style_row.choice.key_changed.connect(self._set_style)
        self.legend.toggled.connect(self._toggle_label)
        self._runner.failed.connect(self._show_error)
        layers.events.removed.connect(self._on_layer_removed)

    @property
    def options(self) -> ColorOptions:
        return self._get_request().options

    @property
    def is_busy(self) -> bool:
        return self._runner.is_busy or self._steps is not None

    def set_layer(self, layer: Points | None, searchable: Iterable[MuData]) -> None:
        """List the layer's columns and the features of `searchable`, without recolouring."""
        if layer != self._layer:
            for name in ("metadata", "data"):
                if self._layer is not None:
                    self._layer.events[name].disconnect(self._schedule_sync)
                if layer is not None:
                    layer.events[name].connect(self._schedule_sync)
            self._layer, self._pending, self._painting = layer, None, None
            self._painter = None if layer is None else LayerPainter(layer, self._layers)
        self._searchable = list(searchable)
        self.style_row.set_layer(layer)
        self._sync_with_layer()

    def color_by(self, key: str | None) -> None:
        """Colour by `key`. A blend and a numeric range belong to the previous key, and end."""
        request = self._get_request()
        if key != request.key:
            request = replace(
                request, options=_drop_numeric_limits(replace(request.options, blend=()))
            )
        self._request_painting(replace(request, key=key))

    def update_options(self, **changes: Any) -> None:
        """Change fields of `options`, and repaint."""
        request = self._get_request()
        options = request.options
        if changes.get("values", options.values) != options.values:
            options = _drop_numeric_limits(options)
        self._request_painting(replace(request, options=replace(options, **changes)))

    def set_hidden_labels(self, column: str, labels: Iterable[str]) -> None:
        self.update_options(hide={**self.options.hide, column: list(labels)})

    def _toggle_label(self, label: str) -> None:
        if self._painting is not None and (column := self._painting.request.key):
            self.set_hidden_labels(column, sorted({*self.options.hide.get(column, ())} ^ {label}))

    def _set_style(self, style: str) -> None:
        self._request_painting(replace(self._get_request(), style=style))

    def _get_request(self) -> PaintRequest:
        if self._layer is None:
            return PaintRequest(None, ColorOptions())
        displayed = PaintRequest(self._layer.metadata.get(COLOR_BY), get_color_options(self._layer))
        return self._pending or displayed

    def _schedule_sync(self) -> None:
        if not (self._painter and self._painter.is_writing_view):
            self._debounced_sync()

    def _on_layer_changed(self) -> None:
        layer, sources = self._layer, self._indexed_sources
        self._sync_with_layer()
        if layer is not None and get_layer_tissue(layer) is not sources[0]:
            self.tissue_changed.emit()

    def _on_layer_removed(self, event: Any) -> None:
        """Turn the outlines off when their layer is deleted in napari's layer list."""
        request, layer = self._get_request(), self._layer
        if (
            layer in self._layers
            and request.options.outlines
            and is_outline_layer(event.value, layer)
        ):
            self._pending = replace(request, options=replace(request.options, outlines=None))
            self._schedule_sync()

    def _sync_with_layer(self) -> None:
        """Update the controls and the colours, as the layer's results may have changed."""
        own = [] if self._layer is None else [get_layer_tissue(self._layer)]
        tissues = {id(tissue): tissue for tissue in (*own, *self._searchable)}
        sources = [*tissues.values(), *(get_reference_cache(own[0]).values() if own else ())]
        if list(map(id, sources)) != list(map(id, self._indexed_sources)):
            self._indexed_sources = sources
            self._tissue_by_feature = {
                key: tissue
                for tissue in reversed(tissues.values())
                for key in list_feature_keys(tissue)
            } | {key: tissue for tissue in own for key in list_imputed_keys(tissue)}
            # Short names first, so that CD4 comes before CD44.
            self.feature_keys.setStringList(sorted(self._tissue_by_feature, key=len))
        self._start_painting()

    def _request_painting(self, request: PaintRequest) -> None:
        self._pending = None if self._layer is None else request
        self._start_painting()

    def _start_painting(self) -> None:
        self._runner.cancel()
        self._steps = None
        if self._layer is None or self._painter is None:
            self.choice.set_items({None: "None"})
            self._show_painting(None)
            return
        tissue = get_layer_tissue(self._layer)
        request = self._list_keys(tissue, self._get_request())
        owners = {
            key: self._tissue_by_feature.get(key)
            for key in [request.key or "", *request.options.blend]
        }
        sources = {
            key: owner for key, owner in owners.items() if owner is not None and owner is not tissue
        }
        job = self._painter.bind_painting(request, sources)
        if self._painter.needs_worker(request):
            self._runner.start(job, partial(self._schedule_steps, self._painter, self._layer.data))
            self.note.set_status("Colouring…" if self._pending else "")
        else:
            with catch_errors(self._show_error):
                list(self._iterate_steps(self._painter, job()))

    def _list_keys(self, tissue: MuData, request: PaintRequest) -> PaintRequest:
        """Fill the choices, and return `request` without the keys that `tissue` lacks."""
        columns = list_result_columns(tissue) + list_colorable_columns(tissue)
        columns += [*list_fraction_keys(tissue), *list_depth_keys(tissue)]
        labels, options = list_label_keys(tissue), request.options

        def is_known(key: str | None) -> bool:
            return key in columns or key in self._tissue_by_feature

        key = request.key if is_known(request.key) else None
        outlines = options.outlines if options.outlines in labels else None
        options = replace(options, blend=list(filter(is_known, options.blend)), outlines=outlines)
        keys = [*columns, key] if key else columns
        self.choice.set_items({None: "None"} | {each: get_title(each, tissue) for each in keys})
        self.choice.select_key(key)
        self.popup.set_label_titles({each: get_title(each, tissue) for each in labels})
        return replace(request, key=key, options=options)

    def _iterate_steps(self, painter: LayerPainter, painting: Painting) -> Iterator[bool]:
        is_requested = self._pending is not None
        for _ in painter.apply_painting(painting, is_forced=is_requested):
            yield True
        self._pending = None
        self.style_row.sync_with_layer()
        self._show_painting(painting, is_requested=is_requested)

    def _schedule_steps(self, painter: LayerPainter, positions: object, painting: Painting) -> None:
        self._steps = self._iterate_steps(painter, painting), positions
        self._step_timer.start()

    def _run_next_step(self) -> None:
        if (current := self._steps) is None:
            return
        steps, positions = current
        if self._layer not in self._layers or self._layer.data is not positions:  # type: ignore[union-attr]
            self._steps = None  # the layer or its points changed, which starts another job
        elif next(steps, False):
            self._step_timer.start()
        elif self._steps is current:
            self._steps = None

    def _show_painting(self, painting: Painting | None, *, is_requested: bool = False) -> None:
        self._painting, self.primary, self.feature = painting, None, None
        request = PaintRequest(None, ColorOptions()) if painting is None else painting.request
        coloring = None if painting is None else painting.coloring
        if painting is not None and (first := painting.cell_coloring) is not None:
            self.primary = first = first.channels[0] if isinstance(first, Blend) else first
            is_column = request.key in get_layer_tissue(self._layer).obs
            self.feature = first if first.scale and not is_column else None
        is_imputed = any(map(is_imputed_key, [request.key or "", *request.options.blend]))
        self.note.set_status("Imputed, and not measured here." if is_imputed else "")
        self.legend.show_coloring(coloring, painting.unit if painting else "")
        self.popup.show_options(request.options, coloring)
        if is_requested:
            if self.feature is None:
                self.search.clear()
            self.painted.emit()
        self.shown.emit()

    def _show_error(self, message: str) -> None:
        """Keep the displayed colours, and return the controls to them."""
        self._pending = None
        self.choice.select_key(self._get_request().key)
        self.popup.show_options(self.options, self._painting.coloring if self._painting else None)
        self.style_row.sync_with_layer()
        for label in (self.note, self.popup.status):
            label.set_error(message)


def _drop_numeric_limits(options: ColorOptions) -> ColorOptions:
    """Keep only percentiles, which suit any values."""
    vmin, vmax = (each if isinstance(each, str) else None for each in (options.vmin, options.vmax))
    return replace(options, vmin=vmin, vmax=vmax)

"""The colour picker's popup: value scale, colour map, range, smoothing, blend and outlines."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from napari.components import LayerList
from napari.layers import Points
from qtpy.QtCore import QPoint, QStringListModel, Qt, Signal
from qtpy.QtWidgets import QFrame, QLineEdit, QSlider, QWidget
from superqt.utils import signals_blocked

from ..core.errors import CosmosError
from ..data.voronoi_raster import STYLES
from ..layers.overlay import find_overlay, get_visible_layer
from ..pl.color_options import ColorOptions
from ..pl.colors import Blend, Coloring, Gradient
from ..pl.styling import Style
from ..tl.spatial_smoothing import MAX_NEIGHBOR_COUNT
from .feature_search import FeatureSearch
from .qt_utils import (
    ChoiceBox,
    StatusLabel,
    create_button,
    create_column,
    create_form_layout,
    create_label,
    create_row,
    create_spin_box,
    ignore_wheel,
    set_tooltip,
)

VALUE_TITLES = {
    None: "As in the marker tests",
    "log": "Log",
    "normalized": "Normalised",
    "raw": "Raw",
}
COLORMAPS = (
    "viridis",
    "magma",
    "inferno",
    "plasma",
    "cividis",
    "turbo",
    "Reds",
    "Blues",
    "Greys",
    "coolwarm",
)
OUTLINE_COLORS = {None: "Automatic", "white": "White", "black": "Black"}
POPUP_WIDTH = 340


class StyleRow(QWidget):
    """Show a layer's colours as points, filled regions or outlines, at a chosen opacity."""

    def __init__(self, layers: LayerList) -> None:
        super().__init__()
        self._layers = layers
        self._layer: Points | None = None
        tooltip = "Outlines suit domains and labels, and leave the histology clear."
        self.choice = ChoiceBox({style: style.capitalize() for style in STYLES}, tooltip)
        self.opacity = QSlider(Qt.Orientation.Horizontal)
        self.opacity.setRange(0, 100)
        set_tooltip(self.opacity, "Opacity")
        ignore_wheel(self.opacity)
        create_column(create_row(self.choice, self.opacity), parent=self)
        self.opacity.valueChanged.connect(self._apply_opacity)
        for event in (layers.events.inserted, layers.events.removed):
            event.connect(self.sync_with_layer, position="last")
        layers.events.connect(self._on_layer_event)

    def set_layer(self, layer: Points | None) -> None:
        self._layer = layer
        self.sync_with_layer()

    def _on_layer_event(self, event: Any) -> None:
        """Follow napari's own slider. A change of style sets the opacity too."""
        if event.type == "opacity":
            self.sync_with_layer()

    def sync_with_layer(self) -> None:
        if self._layer is None:
            return
        overlay = find_overlay(self._layer, self._layers)
        self.choice.select_key(overlay.style if overlay else "points")
        with signals_blocked(self.opacity):
            self.opacity.setValue(round(100 * get_visible_layer(self._layer, self._layers).opacity))

    def _apply_opacity(self, percent: int) -> None:
        if self._layer is not None:
            get_visible_layer(self._layer, self._layers).opacity = percent / 100


class ColorPopup(QFrame):
    edited = Signal(object)
    """Emitted with the changed fields of `ColorOptions`."""

    def __init__(self, parent: QWidget, layers: LayerList, keys: QStringListModel) -> None:
        super().__init__(parent, Qt.WindowType.Popup)
        self.setObjectName("color_popup")
        self.setStyleSheet("#color_popup { border: 1px solid gray }")
        self.setFixedWidth(POPUP_WIDTH)
        self._options = ColorOptions()
        self.style_row = StyleRow(layers)
        self.values = ChoiceBox(VALUE_TITLES, "The scale of measured genes, proteins and peaks.")
        self.cmap = ChoiceBox({None: "Automatic"} | {name: name for name in COLORMAPS})
        self.vmin, self.vmax = QLineEdit(), QLineEdit()
        tooltip = "Average each value with this many nearest neighbours in its section."
        self.smooth = create_spin_box("Off", tooltip)
        self.smooth.setMaximum(MAX_NEIGHBOR_COUNT)
        self.smooth.setSuffix(" neighbours")
        tooltip = "Mix in a feature of any modality as another colour."
        self.blend = [FeatureSearch(keys, f"{nth} feature", tooltip) for nth in ("2nd", "3rd")]
        self.outlines = ChoiceBox({}, "Draw the boundaries between these labels on top.", 6)
        self.outline_color = ChoiceBox(OUTLINE_COLORS, "The colour of the boundaries.", 6)
        self.reset_button = create_button("Reset", "Restore the default options.")
        self.status = StatusLabel()

        form = create_form_layout(self)
        form.setContentsMargins(10, 10, 10, 10)
        form.addRow("Show as", self.style_row)
        form.addRow("Values", self.values)
        form.addRow("Colour map", self.cmap)
        form.addRow("Range", create_row(self.vmin, (create_label("to", wrap=False), 0), self.vmax))
        form.addRow("Smoothing", self.smooth)
        form.addRow("Blend with", create_row(*self.blend))
        form.addRow("Outlines of", create_row((self.outlines, 3), (self.outline_color, 2)))
        form.addRow("", self.reset_button)
        form.addRow(self.status)

        for name in ("values", "cmap", "outlines", "outline_color"):
            getattr(self, name).key_changed.connect(partial(self._emit_field, name))
        for name in ("vmin", "vmax"):
            set_tooltip(field := getattr(self, name), "A number, or a percentile such as p99.")
            field.editingFinished.connect(partial(self._emit_limit, name))
        self.smooth.valueChanged.connect(lambda count: self._emit_field("smooth", int(count)))
        for index, field in enumerate(self.blend):
            field.found.connect(partial(self._emit_blend, index))
            field.cleared.connect(partial(self._emit_blend, index, None))
            field.failed.connect(self.status.set_error)
        self.reset_button.clicked.connect(self._emit_defaults)

    def show_below(self, anchor: QWidget) -> None:
        self.adjustSize()
        corner = anchor.mapToGlobal(QPoint(anchor.width() - self.width(), anchor.height()))
        screen = anchor.screen().availableGeometry()
        self.move(max(corner.x(), screen.left()), min(corner.y(), screen.bottom() - self.height()))
        self.show()

    def set_label_titles(self, titles: Mapping[str, str]) -> None:
        self.outlines.set_items({None: "None", **titles})
        self.outlines.select_key(self._options.outlines)

    def show_options(self, options: ColorOptions, coloring: Coloring | None) -> None:
        """Show `options`, and enable those that apply to `coloring`."""
        previous, self._options = self._options, options
        self.status.set_status("")
        for name in ("values", "cmap", "outlines", "outline_color"):
            getattr(self, name).select_key(getattr(options, name))
        with signals_blocked(self.smooth):
            self.smooth.setValue(options.smooth)
        # Unchanged fields keep their text, which the user may be editing.
        if options.blend != previous.blend:
            for field, key in zip(self.blend, [*options.blend, "", ""], strict=False):
                field.setText(key)
                field.setCursorPosition(0)
        limits = [f"{each:.3g}" for each in getattr(coloring, "limits", ())] or ["p1", "p99"]
        for name, automatic in zip(("vmin", "vmax"), limits, strict=True):
            getattr(self, name).setPlaceholderText(automatic)
            if (limit := getattr(options, name)) != getattr(previous, name):
                getattr(self, name).setText("" if limit is None else str(limit).removesuffix(".0"))
        for widget in (self.values, self.vmin, self.vmax, self.smooth, *self.blend):
            widget.setEnabled(isinstance(coloring, Gradient | Blend))
        self.cmap.setEnabled(isinstance(coloring, Gradient))
        self.outline_color.setEnabled(options.outlines is not None)

    def _emit_defaults(self) -> None:
        """Keep the hidden labels, which the popup does not show."""
        self.edited.emit(dict(vars(ColorOptions(hide=self._options.hide))))

    def _emit_field(self, name: str, value: object) -> None:
        self.edited.emit({name: value})

    def _emit_limit(self, name: str) -> None:
        text = getattr(self, name).text().strip().lower()
        limit: Any = text or None
        try:
            limit = limit if not text or text.startswith("p") else float(text)
            Style(**{name: limit}).get_limits([0], (0, 1))
        except ValueError, CosmosError:
            self.status.set_error(
                f"{text!r} is not a number such as 2.5 or a percentile such as p99."
            )
            return
        if limit != getattr(self._options, name):
            self._emit_field(name, limit)

    def _emit_blend(self, index: int, key: str | None) -> None:
        keys: list[str | None] = [*self._options.blend, None, None]
        keys[index] = key
        self._emit_field("blend", list(dict.fromkeys(filter(None, keys))))

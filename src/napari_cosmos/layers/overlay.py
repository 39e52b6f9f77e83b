"""Draw a Points layer's colours as filled regions or as outlines, and label boundaries on top."""

from typing import Any, ClassVar, Self

import numpy as np
from napari.components import LayerList
from napari.layers import Image, Layer, Points

from ..data.voronoi_raster import VoronoiRaster, build_voronoi_raster
from .frames import (
    build_child_layer_options,
    find_child_layers,
    find_child_metadata,
    insert_layer,
    list_transform_events,
    set_child_matrix,
    swap_xy,
)
from .points import OUTLINES
from .raster_view import RASTER_THRESHOLD, TRANSPARENT_IMAGE

OVERLAY = "overlay"
LAYER_SUFFIXES = {OVERLAY: "areas", OUTLINES: "outlines"}
DEFAULT_OPACITY = {"points": 1.0, "regions": 0.5, "outlines": 1.0}

type Prerendered = tuple[np.ndarray, str, VoronoiRaster, np.ndarray]
"""Colours, a style and a raster, with the pixels that a worker rendered from them."""


class _VoronoiImage:
    """An Image layer in the frame of a Points layer's Voronoi raster."""

    key: ClassVar[str]
    """In the layer's metadata."""

    def __init__(self, points: Points, layers: LayerList, raster: VoronoiRaster) -> None:
        self._points, self._layers, self._matrix = points, layers, raster.matrix
        self.raster: VoronoiRaster | None = None
        """None while the image is turned off."""
        # Pixels follow in a separate step, as inserting a layer is slow enough alone.
        frame = build_child_layer_options(points, raster.matrix, {self.key: self})
        name = f"{points.name} {LAYER_SUFFIXES[self.key]}"
        self.layer = Image(TRANSPARENT_IMAGE, rgb=True, name=name, visible=False, **frame)
        self._insert_layer()
        for event, slot in self._list_connections():
            event.connect(slot)

    @classmethod
    def find_active(cls, points: Points, layers: LayerList) -> Self | None:
        image = find_child_metadata(points, layers, cls.key)
        return image if image is not None and image.raster is not None else None

    @classmethod
    def ensure_layer(cls, points: Points, layers: LayerList, raster: VoronoiRaster) -> Self:
        return find_child_metadata(points, layers, cls.key) or cls(points, layers, raster)

    def show_pixels(self, pixels: np.ndarray, raster: VoronoiRaster) -> None:
        previous, self.raster = self.raster, raster
        if pixels is not self.layer.data and not np.array_equal(pixels, self.layer.data):
            self.layer.data = pixels
        if raster.matrix is not self._matrix:
            self._matrix = raster.matrix
            self._sync_transform()
        if previous is None:
            self._sync_visibility()

    def turn_off(self) -> None:
        if len(self._points.data) <= RASTER_THRESHOLD:
            self._layers.remove(self.layer)
        else:  # napari runs a full garbage collection on each removal, which stalls the window
            self.raster, self.layer.visible, self.layer.data = None, False, TRANSPARENT_IMAGE

    def _insert_layer(self) -> None:
        raise NotImplementedError

    def _list_connections(self) -> list[tuple[Any, Any]]:
        return [
            (self._points.events.visible, self._sync_visibility),
            *((event, self._sync_transform) for event in list_transform_events(self._points)),
            (self._layers.events.removed, self._on_layer_removed),
        ]

    def _sync_visibility(self) -> None:
        self.layer.visible = self._points.visible and self.raster is not None

    def _sync_transform(self) -> None:
        set_child_matrix(self.layer, self._points, self._matrix)

    def _on_layer_removed(self, event: Any) -> None:
        if event.value in (self._points, self.layer):
            self._detach_layer()

    def _detach_layer(self) -> None:
        for emitter, slot in self._list_connections():
            emitter.disconnect(slot)
        self.layer.visible = False


class OutlineImage(_VoronoiImage):
    """The boundaries of a label column, above the Points layer."""

    key = OUTLINES

    def _insert_layer(self) -> None:
        self.layer.interpolation2d = "linear"
        insert_layer(self._layers, self._layers.index(self._points) + 1, self.layer)

    def _list_connections(self) -> list[tuple[Any, Any]]:
        return [*super()._list_connections(), (self._layers.events.reordered, self._sync_order)]

    def _sync_order(self) -> None:
        layers = self._layers
        if (index := layers.index(self.layer)) < (points_index := layers.index(self._points)):
            layers.move(index, points_index + 1)


class Overlay(_VoronoiImage):
    """Mirrors the Points layer, which stays transparent for hovering and selection."""

    key = OVERLAY
    style = "points"
    prerendered: Prerendered | None = None

    def _render_pixels(self, raster: VoronoiRaster) -> np.ndarray:
        if self.prerendered is not None:
            colors, style, source, pixels = self.prerendered
            if (style, source) == (self.style, raster) and np.array_equal(
                colors, self._points.face_color
            ):
                return pixels
        return raster.paint(self._points.face_color, self.style)

    def show_style(self, style: str, raster: VoronoiRaster) -> None:
        self.style = style
        self.show_pixels(self._render_pixels(raster), raster)

    def set_style(self, style: str, raster: VoronoiRaster) -> None:
        """Show `style` in place of the points."""
        self.show_style(style, raster)
        if self._points.opacity:
            self._points.opacity = 0
        self.layer.opacity = DEFAULT_OPACITY[style]

    def turn_off(self) -> None:
        super().turn_off()
        self._points.opacity = 1

    def _insert_layer(self) -> None:
        self._layers.insert(self._layers.index(self._points), self.layer)
        self._layers.selection.active = self._points

    def _list_connections(self) -> list[tuple[Any, Any]]:
        events = self._points.events
        own = [(events.face_color, self._repaint_image), (events.data, self._rebuild_raster)]
        return [*own, *super()._list_connections()]

    def _repaint_image(self) -> None:
        # While points are being deleted, the colours change before the positions.
        if self.raster and len(self._points.face_color) == self.raster.n_cells:
            self.layer.data = self._render_pixels(self.raster)

    def _rebuild_raster(self, event: Any) -> None:
        is_final = str(event.action) in ("added", "removed", "changed")
        if self.raster and is_final and 0 < len(self._points.data) == len(self._points.face_color):
            raster = build_voronoi_raster(swap_xy(self._points.data))
            self.show_pixels(self._render_pixels(raster), raster)

    def _detach_layer(self) -> None:
        super()._detach_layer()
        if self.raster is not None:
            self._points.opacity = 1


def find_overlay(points: Points, layers: LayerList) -> Overlay | None:
    return Overlay.find_active(points, layers)


def set_display_style(
    points: Points, layers: LayerList, style: str, raster: VoronoiRaster | None = None
) -> None:
    """Set the style. `raster` is the Voronoi raster of `points`, if it is already built."""
    overlay = find_overlay(points, layers)
    if style != "points" and len(points.data):
        raster = (
            raster
            or (overlay.raster if overlay else None)
            or build_voronoi_raster(swap_xy(points.data))
        )
        Overlay.ensure_layer(points, layers, raster).set_style(style, raster)
    elif overlay is not None:
        overlay.turn_off()


def get_visible_layer(points: Points, layers: LayerList) -> Points | Image:
    overlay = find_overlay(points, layers)
    return points if overlay is None else overlay.layer


def find_outline_layer(points: Points, layers: LayerList) -> Image | None:
    image = OutlineImage.find_active(points, layers)
    return None if image is None else image.layer


def is_outline_layer(layer: Layer, points: Points) -> bool:
    return bool(find_child_layers(points, [layer], OUTLINES))

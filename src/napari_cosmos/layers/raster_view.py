"""Draw a Points layer as a raster: of its cells' outlines, or of very many points."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import wraps
from itertools import product
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer, Points
from napari.settings import get_settings

from ..data.polygon_raster import PolygonRaster
from ..data.raster import Raster, rasterize_spots
from ..data.transforms import apply_affine, make_scaling
from ..pp.cell_shapes import DISC
from .cell_shapes import CellShapes, ShapeCache, get_shape_choice
from .culling import can_cull, enable_culling, list_color_events
from .frames import (
    OWNER,
    build_child_layer_options,
    find_child_layers,
    get_world_matrix,
    list_transform_events,
    set_child_matrix,
    swap_xy,
)
from .points import has_tissue

# A layer above RASTER_THRESHOLD points draws at most MAX_DRAWN_POINTS of them.
RASTER_THRESHOLD, MAX_DRAWN_POINTS = 50_000, 30_000
# Key of `layer.metadata`
RASTER = "raster"
SYNCED_ATTRIBUTES = ("visible", "opacity", "blending")
TRANSPARENT_IMAGE = np.zeros((2, 2, 4), np.uint8)
# Fraction of the view added on each side, so that a short pan needs no redraw.
MARGIN = 0.2
STEPS_PER_DOUBLING = 2
MIN_PIXEL_COUNT, MAX_PIXEL_COUNT = 64, 2400
PIXEL_COUNT_3D = 1200
_connected_events = WeakSet[object]()


@dataclass(frozen=True, eq=False)
class Viewport:
    """Bounds in the layer's (x, y) coordinates."""

    low: np.ndarray
    high: np.ndarray
    pixel_size: float
    """At least a screen pixel, and constant over a range of zoom levels."""
    limits: np.ndarray
    """The bounds of the content. A raster beyond them would widen napari's whole view."""

    def add_margin(self) -> Viewport:
        margin = MARGIN * (self.high - self.low)
        low, high = np.clip([self.low - margin, self.high + margin], *self.limits)
        return Viewport(low, high, self.pixel_size, self.limits)

    def covers_viewport(self, other: Viewport) -> bool:
        contains = (self.low <= other.low).all() and (self.high >= other.high).all()
        return bool(contains) and self.pixel_size == other.pixel_size


def compute_box_mask(xy: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    x, y = xy.T
    return (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])


def get_viewport(viewer: ViewerModel, points: Points, padding: float = 0) -> Viewport:
    """Return the part of the view that is within `padding` of the points' bounds."""
    low, high = limits = swap_xy(np.nan_to_num(points.extent.data)) + np.array(
        [[-padding], [padding]]
    )
    span = float((high - low).max()) or 1.0
    if sorted(viewer.dims.displayed) != [viewer.dims.ndim - 2, viewer.dims.ndim - 1]:
        return Viewport(low, high, span / PIXEL_COUNT_3D, limits)
    to_data = np.linalg.inv(get_world_matrix(points))
    if (units := viewer.layers.units) is not None:
        to_data[:2, :2] *= [(1 * units[axis]).m_as(points.units[axis]) for axis in (-1, -2)]
    height, width = viewer.canvas.viewbox_size(viewer.layers)
    world = [viewer.canvas_to_world(corner) for corner in product((0, height), (0, width))]
    corners = apply_affine(to_data, swap_xy(np.array(world)))
    # Clip to the cells, so that panning over empty space causes no redraw.
    low, high = corners.min(axis=0).clip(low, high), corners.max(axis=0).clip(low, high)
    pixel = np.linalg.norm(to_data[:2, :2], 2) / viewer.scene.camera.zoom
    pixel = min(max(pixel, (high - low).max() / MAX_PIXEL_COUNT), span / MIN_PIXEL_COUNT)
    step = np.ceil(STEPS_PER_DOUBLING * np.log2(pixel))
    return Viewport(low, high, float(2 ** (step / STEPS_PER_DOUBLING)), limits)


def _prevent_reentry(method: Callable[[RasterView], None]) -> Callable[..., None]:
    """Ignore recursive calls: napari refreshes every layer when the image's extent changes."""

    @wraps(method, assigned=["__name__"])  # napari stores callbacks by name
    def call_guarded(view: RasterView, *_: object) -> None:
        if not view._is_updating:
            view._is_updating = True
            try:
                method(view)
            finally:
                view._is_updating = False

    return call_guarded


class RasterView:
    """An Image layer that mirrors a Points layer, which still holds every cell."""

    def __init__(self, points: Points, viewer: ViewerModel) -> None:
        self._points, self._viewer = points, viewer
        self._viewport: Viewport | None = None
        self._raster_mask: np.ndarray | None = None
        """Whether each point belongs in the raster; None while they are drawn as points."""
        self._raster: Raster | PolygonRaster | None = None
        self._shape_cache = ShapeCache(points)
        self._raster_inputs: tuple[Any, ...] = ()
        self._painted_colors = np.empty(0)
        self._matrix = self._get_placeholder_matrix()
        self._is_updating = False
        shared = {name: getattr(points, name) for name in SYNCED_ATTRIBUTES}
        frame = build_child_layer_options(points, self._matrix, {RASTER: True})
        self.layer = Image(TRANSPARENT_IMAGE, rgb=True, **shared, **frame)
        self._sync_name()
        self._disable_culling = enable_culling(points, self._select_drawn_rows, self._find_point)
        for event, slot in self._list_connections():
            event.connect(slot)
        self._register_drag_callback()
        self._viewport = (required := self._get_required_viewport()) and required.add_margin()
        self._refresh_points()
        # Last, as napari draws a frame while it makes an image's controls.
        layers, selected = viewer.layers, list(viewer.layers.selection)
        layers.insert(layers.index(points), self.layer)
        layers.selection.clear()
        layers.selection.update(selected)

    def _list_connections(self) -> list[tuple[Any, Any]]:
        viewer, point_events, image = self._viewer, self._points.events, self.layer.events
        camera, layers = viewer.scene.camera.events, viewer.layers.events
        views = (camera.zoom, camera.center, viewer.canvas.events.size, viewer.canvas.grid.events)
        axes = (viewer.dims.events.ndisplay, viewer.dims.events.order, viewer.dims.events.units)
        transform_events = (*list_transform_events(self._points), point_events.units)
        view_events = (*views, *axes, point_events.data, point_events.opacity)
        synced_events = [each[name] for each in (point_events, image) for name in SYNCED_ATTRIBUTES]
        return [
            *((event, self._on_camera_changed) for event in view_events),
            *((event, self._on_transform_changed) for event in transform_events),
            *((event, self._repaint_raster) for event in list_color_events(self._points)),
            *((event, self._sync_attribute) for event in synced_events),
            (self._points.selected_data.events.items_changed, self._repaint_raster),
            (point_events.set_data, self._redraw_raster),
            (point_events.data, self._sync_transform),
            (point_events.name, self._sync_name),
            (point_events.mode, self._register_drag_callback),
            (image.affine, self._sync_transform),
            (layers.reordered, self._sync_layer_order),
            (layers.removed, self._on_layer_removed),
            (viewer.layers.selection.events.changed, self._forward_selection),
        ]

    @property
    def _xy(self) -> np.ndarray:
        return self._points.data[:, ::-1]

    def _get_placeholder_matrix(self) -> np.ndarray:
        """Keep the transparent image within the points, because it counts in napari's extent."""
        low, high = swap_xy(np.nan_to_num(self._points.extent.data))
        return make_scaling((high - low).max() / 1000 or 1, (low + high) / 2)

    def _get_required_viewport(self) -> Viewport | None:
        # With an overlay the points are transparent, but would still be expensive to draw.
        if not self._points.opacity:
            return None
        shapes = self._shape_cache.update()
        return get_viewport(self._viewer, self._points, shapes.radius if shapes else 0)

    def _get_drawn_shapes(self) -> CellShapes | None:
        """Return the outlines, if the cells have any and are wide enough to show them."""
        shapes, view = self._shape_cache.shapes, self._viewport
        return shapes if shapes and view and shapes.is_resolved(view.pixel_size) else None

    def _refresh_points(self) -> None:
        self._points.refresh(thumbnail=False, extent=False)

    def _on_camera_changed(self) -> None:
        before, required = self._viewport, self._get_required_viewport()
        is_covered = before and required and before.covers_viewport(required)
        if required is not before and not is_covered:
            self._viewport = required and required.add_margin()
            self._refresh_points()

    def _select_drawn_rows(self) -> np.ndarray:
        self._raster_mask, points = None, self._points
        if (view := self._viewport) is not None and len(points.data):
            self._shape_cache.update()
            radius = (
                shapes.radius if (shapes := self._get_drawn_shapes()) else points.size.mean() / 2
            )
            is_visible = compute_box_mask(self._xy, view.low - radius, view.high + radius)
            is_visible &= points.shown
            if (count := np.count_nonzero(is_visible)) > MAX_DRAWN_POINTS or shapes:
                self._raster_mask = is_visible
            elif count:
                return np.flatnonzero(is_visible)
        return np.empty(0, int)

    @_prevent_reentry
    def _redraw_raster(self) -> None:
        if self._raster_mask is not None and self._viewport is not None:
            diameter, pixel = self._points.size.mean(), self._viewport.pixel_size
            # napari refreshes every layer whenever one is inserted or removed.
            shapes, view = self._get_drawn_shapes(), self._viewport
            inputs: Any = (shapes, shapes and view, pixel, diameter, self._raster_mask, self._xy)
            if self._raster and all(map(np.array_equal, inputs, self._raster_inputs, strict=True)):
                self._update_pixels()
                return
            if shapes:
                self._raster = shapes.rasterize(self._xy, self._raster_mask, view)
            else:
                self._raster = rasterize_spots(self._xy, self._raster_mask, diameter, pixel)
            self._raster_inputs = (*inputs[:-1], self._xy.copy("K"))
            self._matrix, self._painted_colors = self._raster.matrix, np.empty(0)
            self._update_pixels()
            set_child_matrix(self.layer, self._points, self._matrix)
        elif self._raster is not None:
            self._raster, self.layer.data = None, TRANSPARENT_IMAGE

    @_prevent_reentry
    def _repaint_raster(self) -> None:
        self._update_pixels()

    def _update_pixels(self) -> None:
        colors = self._points.face_color.copy()
        # While points are being deleted, the colours change before the positions.
        if self._raster is None or self._raster.n_spots != len(colors):
            return
        if selected := self._points.selected_data:
            rows = np.fromiter(selected, int, len(selected))
            colors[rows[rows < len(colors)]] = get_settings().appearance.highlight.highlight_color
        if not np.array_equal(colors, self._painted_colors):
            self._painted_colors, self.layer.data = colors, self._raster.paint(colors)

    @_prevent_reentry
    def _sync_transform(self) -> None:
        if self._raster is None:
            self._matrix = self._get_placeholder_matrix()
        set_child_matrix(self.layer, self._points, self._matrix)

    def _on_transform_changed(self) -> None:
        if self.layer.units != self._points.units:
            self.layer.units = self._points.units
        self._sync_transform()
        self._on_camera_changed()

    def _sync_attribute(self, event: Any) -> None:
        value = getattr(event.source, event.type)
        for layer in (self._points, self.layer):
            if getattr(layer, event.type) != value:
                setattr(layer, event.type, value)

    def _sync_name(self) -> None:
        self.layer.name = f"{self._points.name} raster"

    def _sync_layer_order(self) -> None:
        layers = self._viewer.layers
        if layers.index(self.layer) != (position := layers.index(self._points)) - 1:
            layers.move(layers.index(self.layer), position)

    def _forward_selection(self) -> None:
        """Select the Points layer instead of the raster, for controls, hovering and deletion."""
        if self.layer in (selection := self._viewer.layers.selection):
            selection.symmetric_difference_update({self.layer} | ({self._points} - set(selection)))

    def _find_point(self, position: np.ndarray) -> int | None:
        """Return the index of the point at `position`. Also runs in napari's status thread."""
        xy, shown, viewport = self._xy, self._points.shown, self._viewport
        if len(xy) != len(shown) or not len(xy):
            return None
        location, radius = position[:-3:-1], self._points.size.mean() / 2
        if (shapes := self._get_drawn_shapes()) and len(shapes.offsets) == len(xy):
            is_near = compute_box_mask(xy, location - shapes.radius, location + shapes.radius)
            return shapes.find_cell(xy, np.flatnonzero(is_near & shown), location)
        if self._raster is not None and viewport is not None:
            radius = max(radius, viewport.pixel_size)
        near = np.flatnonzero(compute_box_mask(xy, location - radius, location + radius) & shown)
        return int(near[np.square(xy[near] - location).sum(axis=1).argmin()]) if len(near) else None

    def _register_drag_callback(self) -> None:
        """Move the callback after napari's, which is appended on each mode change."""
        callbacks = self._points.mouse_drag_callbacks
        callbacks[:] = [*(each for each in callbacks if each != self._select_box), self._select_box]

    def _select_box(self, points: Points, event: Any) -> Generator[None]:
        """Select by box in the raster, because napari selects only rendered points."""
        if points.mode != "select" or not (self._raster or self._viewport is None):
            return
        start = event.position
        is_additive = any(key in event.modifiers for key in ("Shift", "Control"))
        yield
        if event.type != "mouse_move" or (points.selected_data and not is_additive):
            return
        before = set(points.selected_data)
        while event.type == "mouse_move":
            yield
        corners = swap_xy(np.array(list(map(points.world_to_data, (start, event.position)))))
        inside = compute_box_mask(self._xy, corners.min(axis=0), corners.max(axis=0)) & points.shown
        points.selected_data = before.symmetric_difference(np.flatnonzero(inside).tolist())

    def _on_layer_removed(self, event: Any) -> None:
        if event.value not in (self._points, self.layer):
            return
        for emitter, slot in self._list_connections():
            emitter.disconnect(slot)
        self._points.mouse_drag_callbacks.remove(self._select_box)
        self._disable_culling()
        if event.value is self._points:
            self._viewer.layers.remove(self.layer)
        self._points.refresh(extent=False)


def rasterize_layer(viewer: ViewerModel, layer: Layer) -> None:
    """Rasterize `layer`, if it is one of this plugin's and is large or has outlines."""
    if not (isinstance(layer, Points) and (has_tissue(layer) or OWNER in layer.metadata)):
        return
    is_required = len(layer.data) > RASTER_THRESHOLD or get_shape_choice(layer)[0] != DISC
    is_possible = layer.ndim == 2 and can_cull(layer)
    if is_required and is_possible and not find_child_layers(layer, viewer.layers, RASTER):
        RasterView(layer, getattr(viewer, "__wrapped__", viewer))


def rasterize_large_layers(viewer: ViewerModel) -> None:
    """Rasterize the large layers in `viewer`, including any that are inserted later."""
    viewer = getattr(viewer, "__wrapped__", viewer)  # a panel's is a proxy
    if (inserted := viewer.layers.events.inserted) not in _connected_events:
        _connected_events.add(inserted)
        inserted.connect(lambda event: rasterize_layer(viewer, event.value), position="last")
        for layer in list(viewer.layers):
            rasterize_layer(viewer, layer)

"""Draw the spots in view as pies of their cell-type fractions, once they are large on screen."""

from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Points, Surface

from ..data.columns import FRACTIONS_PREFIX
from ..data.fractions import get_fraction_colors, list_fraction_tables
from ..data.pie_geometry import build_wedges
from ..data.tissue import PROJECTION_PREFIX
from .frames import (
    build_child_layer_options,
    find_child_metadata,
    insert_layer,
    list_transform_events,
    set_child_matrix,
    swap_xy,
)
from .points import COLOR_BY, get_layer_tissue, get_point_rows
from .raster_view import Viewport, compute_box_mask, get_viewport

# Key of `layer.metadata`
PIES = "pies"
MIN_PIE_PIXELS, MAX_PIE_COUNT = 22, 6000
# Covers the antialiased edge of the point below.
RELATIVE_DIAMETER = 1.04


def find_shown_fractions(points: Points) -> str | None:
    """Return the key of the fractions whose type or dominant label colors `points`, if any."""
    color_key = points.metadata.get(COLOR_BY) or ""
    for key in list_fraction_tables(get_layer_tissue(points)):
        label_column = PROJECTION_PREFIX + key.removeprefix(FRACTIONS_PREFIX)
        if color_key == label_column or color_key.startswith(f"{key}:"):
            return key
    return None


class PieView:
    """A Surface layer directly above a Points layer, with a triangle fan for each wedge."""

    def __init__(self, points: Points, viewer: ViewerModel) -> None:
        self._points, self._viewer = points, viewer
        self._viewport: Viewport | None = None
        self._is_updating = False
        self.drawn_points = np.empty(0, int)
        """The indices of the points that have a pie."""
        *mesh, colors = self._build_placeholder()
        options = build_child_layer_options(points, metadata={PIES: self})
        options |= {"name": f"{points.name} pies", "blending": "translucent_no_depth"}
        self.layer = Surface(tuple(mesh), vertex_colors=colors, shading="none", **options)
        insert_layer(viewer.layers, viewer.layers.index(points) + 1, self.layer)
        for event, slot in self._list_connections():
            event.connect(slot)
        self._redraw_pies()

    def _list_connections(self) -> list[tuple[Any, Any]]:
        viewer, points = self._viewer, self._points.events
        camera = viewer.scene.camera.events
        views = (camera.zoom, camera.center, viewer.canvas.events.size, viewer.dims.events.ndisplay)
        changes = (points.face_color, points.data, points.size, points.visible)
        return [
            *((event, self._on_camera_changed) for event in views),
            *((event, self._redraw_pies) for event in changes),
            *((event, self._sync_transform) for event in list_transform_events(self._points)),
            (points.units, self._sync_transform),
            (viewer.layers.events.reordered, self._sync_order),
            (viewer.layers.events.removed, self._on_layer_removed),
        ]

    def _get_required_viewport(self) -> Viewport | None:
        points = self._points
        if not (points.visible and len(points.data) and find_shown_fractions(points)):
            return None
        viewport = get_viewport(self._viewer, points)
        return viewport if points.size.mean() >= MIN_PIE_PIXELS * viewport.pixel_size else None

    def _on_camera_changed(self) -> None:
        before, required = self._viewport, self._get_required_viewport()
        if required is not before and not (
            before and required and before.covers_viewport(required)
        ):
            self._redraw_pies()

    def _redraw_pies(self) -> None:
        points = self._points
        # napari refreshes every layer when an extent changes. While points are being deleted,
        # the colors change before the positions.
        if self._is_updating or len(points.face_color) != len(points.data):
            return
        self._viewport = (required := self._get_required_viewport()) and required.add_margin()
        before, self.drawn_points = self.drawn_points, self._select_points()
        if len(before) or len(self.drawn_points):
            vertices, faces, colors = self._build_mesh() or self._build_placeholder()
            self._is_updating = True
            try:
                self.layer.vertex_colors = None
                self.layer.data = vertices, faces
                self.layer.vertex_colors = colors
            finally:
                self._is_updating = False

    def _select_points(self) -> np.ndarray:
        if (view := self._viewport) is None:
            return np.empty(0, int)
        points, radius = self._points, self._points.size.mean() / 2
        is_drawn = compute_box_mask(points.data[:, ::-1], view.low - radius, view.high + radius)
        indices = np.flatnonzero(is_drawn & points.shown & (get_point_rows(points) >= 0))
        return indices if len(indices) <= MAX_PIE_COUNT else indices[:0]

    def _build_mesh(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        points, indices = self._points, self.drawn_points
        if not len(indices) or (key := find_shown_fractions(points)) is None:
            return None
        tissue, diameter = get_layer_tissue(points), RELATIVE_DIAMETER * points.size.mean()
        fractions = tissue.obsm[key].iloc[get_point_rows(points)[indices]].to_numpy(float)
        wedges = build_wedges(swap_xy(points.data[indices]), fractions, diameter)
        if not len(wedges.vertices):
            return None
        colors = wedges.map_colors(get_fraction_colors(tissue, key))
        vertex_colors = colors.repeat(np.diff(wedges.offsets), axis=0)
        return swap_xy(wedges.vertices), wedges.triangulate(), vertex_colors

    def _build_placeholder(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a transparent triangle within the points, as it counts in napari's extent."""
        low, high = np.nan_to_num(self._points.extent.data)
        return np.array([low, high, (low[0], high[1])]), np.array([[0, 1, 2]]), np.zeros((3, 4))

    def _sync_transform(self) -> None:
        self.layer.units = self._points.units
        set_child_matrix(self.layer, self._points)
        self._on_camera_changed()

    def _sync_order(self) -> None:
        layers = self._viewer.layers
        if (index := layers.index(self.layer)) < (points_index := layers.index(self._points)):
            layers.move(index, points_index + 1)

    def _on_layer_removed(self, event: Any) -> None:
        if event.value in (self._points, self.layer):
            for emitter, slot in self._list_connections():
                emitter.disconnect(slot)
            if event.value is self._points and self.layer in self._viewer.layers:
                self._viewer.layers.remove(self.layer)


def find_pie_view(points: Points, viewer: ViewerModel) -> PieView | None:
    return find_child_metadata(points, viewer.layers, PIES)


def set_pies_enabled(points: Points, viewer: ViewerModel, *, is_enabled: bool) -> None:
    """Add or remove the pie layer of `points`."""
    viewer, points = (getattr(each, "__wrapped__", each) for each in (viewer, points))  # proxies
    view = find_pie_view(points, viewer)
    if is_enabled and view is None:
        PieView(points, viewer)
    elif view is not None and not is_enabled:
        viewer.layers.remove(view.layer)

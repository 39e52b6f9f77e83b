"""Track the selection from shapes, selected points, clicks and the pointer."""

from collections.abc import Generator
from typing import Any

import napari
import numpy as np
import shapely
from napari.layers import Image, Points, Shapes
from qtpy.QtCore import QObject, Signal
from superqt.utils import qthrottled

from ..data.transforms import apply_affine
from ..layers.frames import (
    build_child_layer_options,
    find_child_layers,
    get_world_matrix,
    insert_layer,
    set_child_matrix,
    swap_xy,
)
from ..layers.inspection import Selection, SelectionCache
from ..layers.points import get_layer_cells
from ..layers.shapes import LINE_TYPES, RegionLayer, find_region_layer, get_areas, get_vertices
from .runner import call_on_destroyed

THROTTLE_MS = 80
CLICK_TOLERANCE_PIXELS = 4
# Key of `layer.metadata`
SELECTION_OVERLAY = "selection_overlay"


class Selector(QObject):
    selected = Signal(object)
    clicked = Signal(str)
    hovered = Signal(object)
    regions_changed = Signal()

    def __init__(self, viewer: napari.Viewer, parent: Any) -> None:
        super().__init__(parent)
        self.viewer, self._panel = viewer, parent
        self.layer: Points | None = None
        self.selection: Selection | None = None
        self.line: np.ndarray | None = None
        """The selected path, in the cells' coordinates."""
        self._cache: SelectionCache | None = None
        self._active_layer: Any = None
        self._last_state: object = None
        self._throttled_update = qthrottled(
            self._update_selection, THROTTLE_MS, leading=False, parent=self
        )
        viewer.layers.selection.events.active.connect(self._connect_active_layer)
        # napari's lists would keep a closed panel alive, and call into it.
        hooks = [
            (viewer.mouse_drag_callbacks, self._on_press),
            (viewer.mouse_move_callbacks, self._on_move),
        ]
        for callbacks, hook in hooks:
            callbacks.append(hook)
        call_on_destroyed(self, lambda: [callbacks.remove(hook) for callbacks, hook in hooks])

    def set_layer(self, layer: Points | None) -> None:
        self.show_selection_overlay(None)
        self.layer, self._cache, self.line, self._last_state = layer, None, None, None
        self.set_selection(None)
        self._connect_active_layer()

    @property
    def selection_cache(self) -> SelectionCache:
        if self._cache is None or not self._cache.matches_layer(self.layer):
            self._cache = SelectionCache(self.layer)
        return self._cache

    def set_selection(self, selection: Selection | None) -> None:
        self.selection = selection
        if selection is not None and not selection.is_outlined:
            self.line = None
        self.selected.emit(selection)

    def get_region_layer(self) -> RegionLayer:
        layers = self.viewer.layers
        return find_region_layer(self.layer, layers) or RegionLayer(self.layer, layers)

    def start_drawing(self, mode: str) -> None:
        layer = self.get_region_layer().layer
        layer.visible = True
        self.viewer.layers.selection.active = layer
        layer.mode = mode

    def show_selection_overlay(self, overlay: tuple[np.ndarray, np.ndarray] | None) -> None:
        """Reuse the layer, as napari can crash if layers are removed during a selection change."""
        if (points := self.layer) is None:
            return
        existing = find_child_layers(points, layers := self.viewer.layers, SELECTION_OVERLAY)
        for layer in existing:
            if overlay is not None:
                layer.data = overlay[0]
                set_child_matrix(layer, points, overlay[1])
            layer.visible = overlay is not None
        if overlay is not None and not existing:
            frame = build_child_layer_options(points, overlay[1], {SELECTION_OVERLAY: True})
            layer = Image(overlay[0], name="selection", **frame)
            insert_layer(layers, layers.index(points) + 1, layer)

    def _connect_active_layer(self) -> None:
        previous, self._active_layer = self._active_layer, self.viewer.layers.selection.active
        for name in ("data", "set_data", "highlight"):
            if isinstance(previous, Shapes | Points):
                previous.events[name].disconnect(self._schedule_update)
            if isinstance(self._active_layer, Shapes | Points):
                self._active_layer.events[name].connect(self._schedule_update)
        self._schedule_update()

    def _schedule_update(self) -> None:
        self._throttled_update()

    def _update_selection(self) -> None:
        active = self._active_layer
        if self.layer is None or self.layer not in self.viewer.layers or not len(self.layer.data):
            return
        if isinstance(active, Shapes):
            self._select_from_shapes(active)
        elif active == self.layer:
            state = frozenset(active.selected_data), len(active.data)
            if state != self._last_state and state[0]:
                cells = get_layer_cells(active).iloc[sorted(state[0])].dropna()
                self.set_selection(Selection(f"Selected {self._panel.unit}", list(cells)))
            elif self._cache is not None and not self._cache.matches_layer(active):
                self.set_selection(self.selection)
            self._last_state = state

    def _select_from_shapes(self, shapes: Shapes) -> None:
        data, shape_types = shapes.data, shapes.shape_type  # napari builds both at each access
        indices = sorted(index for index in shapes.selected_data if index < len(data))
        # A shape that has just been drawn is not always selected.
        if not indices and shapes.nshapes and str(shapes.mode).startswith("add"):
            indices = [shapes.nshapes - 1]
        region_layer = find_region_layer(self.layer, [shapes])
        names = region_layer.names if region_layer else []
        frames = get_world_matrix(shapes).tobytes(), get_world_matrix(self.layer).tobytes()
        state = [data[index].tobytes() for index in indices], names, frames
        if state == self._last_state:
            return
        self._last_state = state
        self.regions_changed.emit()
        lines = [index for index in indices if shape_types[index] in LINE_TYPES]
        self.line = get_vertices(shapes, lines, self.layer)[lines[-1]] if lines else None
        named = list(dict.fromkeys(filter(None, (names[i] for i in indices if i < len(names)))))
        if region_layer and named:
            areas = list(region_layer.get_areas(named).values())
        else:
            areas = list(get_areas(shapes, indices, self.layer).values())
        if areas:
            title = " + ".join(named) or "Drawn shape"
            self.set_selection(Selection(title, shapely.union_all(areas), is_outlined=True))
        elif lines or (self.selection and self.selection.is_outlined and not shapes.nshapes):
            self.set_selection(None)

    def _find_cell_at(self, position: Any) -> str | None:
        if self.layer is None or not len(self.layer.data) or not self._panel.isVisible():
            return None
        to_layer = np.linalg.inv(get_world_matrix(self.layer))
        [xy] = apply_affine(to_layer, swap_xy(np.array([position])))
        return self.selection_cache.find_cell_at(xy)

    def _on_move(self, _viewer: Any, event: Any) -> None:
        self.hovered.emit(self._find_cell_at(event.position))

    def _on_press(self, _viewer: Any, event: Any) -> Generator[None]:
        start, active = np.array(event.pos), self.viewer.layers.selection.active
        is_click = event.button == 1 and (active is None or str(active.mode) == "pan_zoom")
        yield
        while event.type == "mouse_move":
            is_click &= bool(np.abs(event.pos - start).max() <= CLICK_TOLERANCE_PIXELS)
            yield
        if is_click and (cell := self._find_cell_at(event.position)) is not None:
            self.clicked.emit(cell)

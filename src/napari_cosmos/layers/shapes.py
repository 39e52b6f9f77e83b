"""Shapes as areas and lines in a tissue's coordinates, and the layer that holds its regions."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
import shapely
from napari.components import LayerList
from napari.layers import Layer, Points, Shapes
from shapely.geometry.base import BaseGeometry

from ..data.regions import regions, resolve_area, set_regions
from ..data.tissue import estimate_spacing
from ..data.transforms import apply_affine
from .frames import (
    build_child_layer_options,
    find_child_metadata,
    get_world_matrix,
    list_transform_events,
    set_child_matrix,
    swap_xy,
)
from .points import get_layer_tissue

# Key of `layer.metadata`
REGION_LAYER = "region_layer"
LINE_TYPES = ("line", "path")
ELLIPSE_VERTEX_COUNT = 96
EDGE_COLOR = "#00e5ff"


def get_vertices(shapes: Shapes, indices: Iterable[int], points: Points) -> dict[int, np.ndarray]:
    """Convert shapes through world coordinates, because each layer has its own transform."""
    data, shape_types = shapes.data, shapes.shape_type  # napari builds both at each access
    to_points = np.linalg.inv(get_world_matrix(points)) @ get_world_matrix(shapes)
    vertices = {}
    for index in indices:
        xy = swap_xy(data[index]).astype(float)
        if shape_types[index] == "ellipse":  # stored as the corners of its box
            angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
            offsets = np.cos(angles) * (xy[1] - xy[0]) + np.sin(angles) * (xy[3] - xy[0])
            xy = xy.mean(axis=0) + offsets / 2
        vertices[index] = apply_affine(to_points, xy)
    return vertices


def get_areas(shapes: Shapes, indices: Iterable[int], points: Points) -> dict[int, BaseGeometry]:
    """Return the area of each shape in `indices` that is not a line."""
    tissue, shape_types = get_layer_tissue(points), shapes.shape_type
    rings = get_vertices(shapes, (i for i in indices if shape_types[i] not in LINE_TYPES), points)
    return {index: resolve_area(tissue, ring) for index, ring in rings.items() if len(ring) >= 3}


def find_region_layer(points: Points, layers: Iterable[Layer]) -> RegionLayer | None:
    return find_child_metadata(points, layers, REGION_LAYER)


class RegionLayer:
    """A Shapes layer of the tissue's regions. Shapes with one name form its parts and holes."""

    def __init__(self, points: Points, layers: LayerList) -> None:
        self._points, self._is_redrawing = points, False
        self._vertex_bytes: dict[str, list[bytes]] = {}
        extent = np.ptp(points.data, axis=0).max()
        self.layer = Shapes(
            name=f"{points.name} regions",
            ndim=2,
            edge_color=EDGE_COLOR,
            edge_width=max(extent / 300, 0.1 * estimate_spacing(points.data)),
            face_color="transparent",
            opacity=1,
            features={"name": np.empty(0, object)},
            text={"string": "{name}", "color": EDGE_COLOR, "size": 10},
            **build_child_layer_options(points, metadata={REGION_LAYER: self}),
        )
        self.redraw_shapes()
        layers.append(self.layer)
        self.layer.events.data.connect(self._on_data_changed)
        for event in list_transform_events(points):
            event.connect(self._sync_transform)

    @property
    def names(self) -> list[str]:
        """The region name of each shape; empty for a line."""
        return list(self.layer.features["name"])

    def get_areas(self, names: Iterable[str]) -> dict[str, BaseGeometry]:
        """Return the areas as currently drawn, including during a drag."""
        areas, shape_names = dict.fromkeys(names, shapely.Polygon()), self.names
        indices = [index for index, name in enumerate(shape_names) if name in areas]
        for index, area in get_areas(self.layer, indices, self._points).items():
            areas[shape_names[index]] ^= area
        return areas

    def redraw_shapes(self) -> None:
        """Rebuild the shapes from the tissue's regions, preserving lines."""
        drawn = zip(self.layer.shape_type, self.layer.data, strict=True)
        shapes = [("", shape_type, data) for shape_type, data in drawn if shape_type in LINE_TYPES]
        to_layer = np.linalg.inv(get_world_matrix(self.layer)) @ get_world_matrix(self._points)
        for name, region in regions(get_layer_tissue(self._points)).items():
            rings = () if isinstance(region, list) else shapely.get_rings(shapely.get_parts(region))
            for ring in rings:
                shapes.append((name, "polygon", swap_xy(apply_affine(to_layer, ring.coords[:-1]))))
        self._is_redrawing = True
        self.layer.selected_data = set()
        self.layer.data = []
        if shapes:
            _, shape_types, vertices = map(list, zip(*shapes, strict=True))
            self.layer.add(vertices, shape_type=shape_types)
        self._set_names([name for name, *_ in shapes])
        self._is_redrawing, self._vertex_bytes = False, self._get_vertex_bytes()

    def _sync_transform(self) -> None:
        set_child_matrix(self.layer, self._points)

    def _set_names(self, names: list[str]) -> None:
        self.layer.features = {"name": np.array(names, object)}
        # A new shape takes its features from the defaults, which follow the selection.
        self.layer.feature_defaults = {"name": ""}

    def _get_vertex_bytes(self) -> dict[str, list[bytes]]:
        found = defaultdict(list)
        for name, data in zip(self.names, self.layer.data, strict=True):
            found[name].append(data.tobytes())
        return found

    def _on_data_changed(self, event: Any) -> None:
        action = str(event.action)
        if self._is_redrawing or action not in ("added", "removed", "changed"):
            return
        named_regions, names = regions(get_layer_tissue(self._points)), self.names
        unused_names = (name for n in count(1) if (name := f"Region {n}") not in named_regions)
        known_count = sum(map(len, self._vertex_bytes.values()))
        new_types = self.layer.shape_type[known_count:]
        names[known_count:] = ["" if k in LINE_TYPES else next(unused_names) for k in new_types]
        self._set_names(names)
        # Read back only the modified shapes, because napari stores single precision.
        before, self._vertex_bytes = self._vertex_bytes, self._get_vertex_bytes()
        for name in before.keys() - self._vertex_bytes.keys():
            named_regions.pop(name, None)
        named_regions |= self.get_areas(
            name for name, drawn in self._vertex_bytes.items() if name and before.get(name) != drawn
        )
        set_regions(get_layer_tissue(self._points), named_regions)

"""Transforms between a tissue's (x, y) and napari's world, in micrometres if known."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from napari.components import LayerList
from napari.layers import Layer

LayerData = tuple[Any, dict[str, Any], str]

# Key of `layer.metadata`: the `unique_id` of the Points layer that it belongs to.
OWNER = "owner"
SWAPPED_AXES = [1, 0, 2]
IDENTITY = np.eye(3)
TRANSFORM_ATTRIBUTES = ("affine", "scale", "translate", "rotate", "shear")


def swap_xy(xy: np.ndarray) -> np.ndarray:
    """Convert (x, y) to napari's (row, column), or the reverse."""
    return xy[:, :-3:-1].copy()


def make_canvas_affine(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.ix_(SWAPPED_AXES, SWAPPED_AXES)]


def get_world_matrix(layer: Layer) -> np.ndarray:
    """Return the affine matrix from the layer's (x, y, 1) to world coordinates."""
    corners = np.zeros((3, layer.ndim))
    corners[0, -1] = corners[1, -2] = 1
    x, y, origin = swap_xy(np.array([layer.data_to_world(corner) for corner in corners]))
    return np.vstack([np.column_stack([x - origin, y - origin, origin]), [0, 0, 1]])


def set_world_matrix(layer: Layer, matrix: np.ndarray) -> None:
    for name, identity in (("scale", (1, 1)), ("translate", (0, 0))):
        if not np.array_equal(getattr(layer, name), identity):
            setattr(layer, name, identity)
    if not np.array_equal(layer.rotate, np.eye(2)):
        layer.rotate = 0
    layer.affine = make_canvas_affine(matrix)


def set_child_matrix(layer: Layer, points: Layer, matrix: np.ndarray = IDENTITY) -> None:
    """Transform `layer`, whose coordinates `matrix` maps to those of `points`."""
    set_world_matrix(layer, get_world_matrix(points) @ matrix)


def list_transform_events(layer: Layer) -> list[Any]:
    """Return the events that can change `get_world_matrix(layer)`."""
    return [layer.events[name] for name in TRANSFORM_ATTRIBUTES]


def build_unit_options(microns_per_unit: float | None) -> dict[str, Any]:
    scale, unit = (microns_per_unit, "um") if microns_per_unit else (1, "px")
    return {"scale": (scale, scale), "units": (unit, unit)}


def build_child_layer_options(
    points: Layer, matrix: np.ndarray = IDENTITY, metadata: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the options of a child layer; `matrix` maps its coordinates to those of `points`."""
    affine = make_canvas_affine(get_world_matrix(points) @ matrix)
    metadata = {OWNER: points.unique_id, **(metadata or {})}
    return {"affine": affine, "units": points.units, "metadata": metadata}


def find_child_layers(points: Layer, layers: Iterable[Layer], key: str = OWNER) -> list[Layer]:
    children = (layer for layer in layers if layer.metadata.get(OWNER) == points.unique_id)
    return [layer for layer in children if key in layer.metadata]


def find_child_metadata(points: Layer, layers: Iterable[Layer], key: str) -> Any:
    """Return `metadata[key]` of the first child layer that has `key`, or None."""
    return next((layer.metadata[key] for layer in find_child_layers(points, layers, key)), None)


def insert_layer(layers: LayerList, index: int, layer: Layer) -> None:
    """Insert `layer` without changing the active layer."""
    active = layers.selection.active
    layers.insert(index, layer)
    layers.selection.active = active

"""Order a tissue's layers and keep them in one coordinate system."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import LayerList, ViewerModel
from napari.layers import Image, Layer, Points

from ..core.errors import CosmosError, warn
from ..data.tissue import has_coordinates
from ..histology.alignment import Alignment, align
from ..histology.attachment import add_image
from ..histology.pyramids import is_image
from ..histology.record import get_image
from ..histology.tissue_image import TissueImage
from ..histology.units import microns_per_unit
from .frames import (
    LayerData,
    build_unit_options,
    find_child_layers,
    get_world_matrix,
    set_world_matrix,
)
from .images import (
    DETACHED,
    IMAGE,
    build_image_layer,
    find_image_layer,
    find_image_layers,
    get_displayed_matrix,
    update_image_transform,
)
from .pairing import is_same_section
from .points import get_layer_tissue, has_tissue
from .raster_view import RASTER_THRESHOLD, rasterize_large_layers
from .section_names import add_section_name_layer, link_name_layer

# By `id`, as viewers are not hashable.
_prepared_viewers: set[int] = set()


def add_layers(viewer: ViewerModel, layers: Iterable[LayerData]) -> Points:
    """Add the result of `build_layer_data`, and return the Points layer of cells."""
    layer_data = add_section_name_layer(layers)
    prepare_viewer(viewer)
    return [_add_layer(viewer, *layer) for layer in layer_data][-1]


def _add_layer(viewer: ViewerModel, data: Any, options: dict[str, Any], kind: str) -> Any:
    """Show a large layer only once it is culled, as napari would first upload every point."""
    is_deferred = kind == "points" and len(data) > RASTER_THRESHOLD and "visible" not in options
    layer = Layer.create(data, options | {"visible": False} if is_deferred else options, kind)
    viewer.add_layer(layer)
    if is_deferred:
        layer.visible = True
    return layer


def prepare_viewer(viewer: ViewerModel) -> None:
    """Link layers on insertion, because napari opens dropped files one at a time."""
    viewer.layers.events.inserted.connect(_on_layer_inserted, position="last")
    rasterize_large_layers(viewer)
    if id(viewer) not in _prepared_viewers:
        _prepared_viewers.add(id(viewer))
        weakref.finalize(viewer, _prepared_viewers.discard, id(viewer))
        viewer.layers.events.connect(partial(_on_layers_event, weakref.ref(viewer)))


def _on_layers_event(get_viewer: Callable[[], ViewerModel | None], event: Any) -> None:
    """Show the scale bar only for lengths, as napari labels pixels like "2 kpx"."""
    is_tissue_event = event.type in ("inserted", "removed") and has_tissue(event.value)
    if not (is_tissue_event or event.type == "units") or (viewer := get_viewer()) is None:
        return
    if sections := [layer for layer in viewer.layers if has_tissue(layer) and len(layer.data)]:
        viewer.canvas.overlays.scale_bar.visible = all(map(_is_calibrated, sections))


def _is_calibrated(points: Points) -> bool:
    """Compare by name, because pint takes "px" for a length, the CSS pixel."""
    return str(points.units[-1]) == "micrometer"


def _on_layer_inserted(event: Any) -> None:
    layers, new = event.source, event.value
    spatial_layers = [
        each for each in layers if has_tissue(each) and has_coordinates(get_layer_tissue(each))
    ]
    if not spatial_layers or not (new in spatial_layers or DETACHED in new.metadata):
        return
    points = new if new in spatial_layers else spatial_layers[-1]
    link_name_layer(points, layers)
    tissue = get_layer_tissue(points)
    for other in spatial_layers:
        if other.units != points.units and is_same_section(tissue, get_layer_tissue(other)):
            is_unitless = _is_calibrated(other) and not _is_calibrated(points)
            unitless, calibrated = (points, other) if is_unitless else (other, points)
            sync_transforms(unitless, layers, microns_per_unit(get_layer_tissue(calibrated)))
    for detached in [layer for layer in layers if DETACHED in layer.metadata]:
        try:
            attach_image_layer(detached, points, layers)
        except CosmosError as error:
            warn(f"{error} It can be done on the Histology tab of the Data page.")


def attach_image_layer(
    layer: Image, points: Points, layers: LayerList, section: str | None = None
) -> TissueImage:
    """Add an Image layer to the tissue's images, preserving any manual transform."""
    tissue, previous_image = get_layer_tissue(points), layer.metadata.get(IMAGE)
    path = previous_image.path if previous_image else layer.source.path and Path(layer.source.path)
    if path and (previous_image or is_image(path)):
        image = add_image(tissue, path, section=section)
    elif layer.multiscale or layer.ndim != 2:
        raise CosmosError(
            f"Layer {layer.name!r} is not a single-scale 2D image; add its file instead."
        )
    else:
        image = add_image(tissue, np.asarray(layer.data), name=layer.name, section=section)
    if DETACHED not in layer.metadata and not np.allclose(get_world_matrix(layer), np.eye(3)):
        align(tissue, Alignment(image.name, get_displayed_matrix(layer, image, points), "hand", ""))
    layer.metadata = layer.metadata | {IMAGE: image}
    show_image(points, layers, image.name)
    return get_image(tissue, image.name)


def show_image(points: Points, layers: LayerList, name: str) -> Image:
    """Show the tissue's image `name` below its cells."""
    image = get_image(tissue := get_layer_tissue(points), name)
    if (layer := find_image_layer(image, layers)) is None:
        layer = Layer.create(*build_image_layer(image, get_world_matrix(points), points.units))
        layers.append(layer)
    for other_image, other in find_image_layers(tissue, layers).items():
        if image.has_common_cells(other_image):
            other.visible = other == layer
    lowest_index = min(map(layers.index, [points, *find_child_layers(points, layers)]))
    if layers.index(layer) > lowest_index:
        layers.move(layers.index(layer), lowest_index)
    sync_transforms(points, layers)
    return layer


def sync_transforms(points: Points, layers: LayerList, microns: float | None = None) -> None:
    """Update the layer transforms after the tissue's alignment or units change."""
    if microns := microns or microns_per_unit(get_layer_tissue(points)):
        set_layer_units(points, layers, microns)
    for image, layer in find_image_layers(get_layer_tissue(points), layers).items():
        update_image_transform(layer, image, points)


def set_layer_units(points: Points, layers: LayerList, microns: float | None) -> None:
    # Read first, because some child layers update on the points' transform events.
    before = get_world_matrix(points)
    children = [(layer, get_world_matrix(layer)) for layer in find_child_layers(points, layers)]
    for name, value in build_unit_options(microns).items():
        setattr(points, name, value)
    change = get_world_matrix(points) @ np.linalg.inv(before)
    for layer, world in children:
        set_world_matrix(layer, change @ world)
        layer.units = points.units

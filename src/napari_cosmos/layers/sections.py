"""Recompute a layer's section layout, and update its images and child layers."""

import numpy as np
import pandas as pd
from napari.components import LayerList
from napari.layers import Points

from ..data.joining import take_snapshot
from ..data.section_record import get_layout, get_section_column
from ..data.tissue import coordinates, estimate_spot_diameter
from ..histology.record import list_aligned_images, select_first_images
from ..histology.units import microns_per_unit
from ..operations.calls import TISSUE, build_call
from ..pp.section_layout import compute_section_bounds, overlaps_other_section
from ..pp.sections import set_sections
from .arrangement import set_layer_units, sync_transforms
from .execution import record_calls, record_geometry
from .frames import (
    build_child_layer_options,
    find_child_layers,
    insert_layer,
    set_child_matrix,
    swap_xy,
)
from .images import find_image_layers, record_layer_transforms
from .overlay import OVERLAY
from .points import OUTLINES, get_layer_cells, get_layer_tissue, show_results
from .points import TISSUE as TISSUE_KEY
from .raster_view import RASTER
from .section_names import SECTION_NAMES, build_name_layer
from .shapes import REGION_LAYER, find_region_layer


def set_layer_sections(layer: Points, layers: LayerList, column: str | None) -> None:
    """Apply `set_sections` to a layer, preserving its colours."""
    previous, cells = get_layer_tissue(layer), get_layer_cells(layer)
    record_layer_transforms(previous, layer, layers)
    # A snapshot, because a duplicated layer shares the tissue and must not change.
    set_sections(tissue := take_snapshot(previous), column)
    record_geometry(layer)

    xy, rows = coordinates(tissue), tissue.obs_names.get_indexer(pd.Index(cells))
    layer.metadata = layer.metadata | {TISSUE_KEY: tissue}
    layer.selected_data = set()
    layer.data = np.where(rows[:, None] < 0, layer.data, swap_xy(xy)[rows])
    layer.size = estimate_spot_diameter(xy)
    show_results(layer, tissue)
    # Record the offsets: the script may lack the images and cells that determined them.
    offsets = get_layout(tissue).offsets
    record_calls(layer, [build_call(set_sections, TISSUE, column, offsets=offsets)])

    if microns_per_unit(previous) and not microns_per_unit(tissue):
        set_layer_units(layer, layers, None)
    sync_transforms(layer, layers)
    _show_images(layer, layers)
    for other in find_child_layers(layer, layers):
        if not other.metadata.keys() & {OUTLINES, OVERLAY, REGION_LAYER, RASTER, SECTION_NAMES}:
            other.visible = False
    _show_names(layer, layers)
    if (region_layer := find_region_layer(layer, layers)) is not None:
        region_layer.redraw_shapes()


def resolve_section_overlap(layer: Points, layers: LayerList) -> bool:
    """Recompute the layout if an image overlaps another section, and return whether it did."""
    tissue = get_layer_tissue(layer)
    if (column := get_section_column(tissue)) is None:
        return False
    boxes = compute_section_bounds(tissue)
    if any(overlaps_other_section(image, boxes) for image in list_aligned_images(tissue)):
        set_layer_sections(layer, layers, column)
        return True
    _show_names(layer, layers)
    return False


def _show_images(points: Points, layers: LayerList) -> None:
    """Show one image per section, preferring those that are already visible."""
    found = find_image_layers(get_layer_tissue(points), layers)
    first_images = select_first_images(sorted(found, key=lambda image: not found[image].visible))
    for image, layer in found.items():
        layer.visible = image in first_images


def _show_names(points: Points, layers: LayerList) -> None:
    """Reuse the layer, as napari can crash if layers are removed during a selection change."""
    if get_section_column(get_layer_tissue(points)) is None:
        for layer in find_child_layers(points, layers, SECTION_NAMES):
            # Hidden points count in the extent, as do points deleted while hidden.
            layer.visible, layer.data = True, layer.data[:0]
            layer.visible = False
        return
    positions, arguments = build_name_layer(get_layer_tissue(points), points.name)
    for layer in (existing := find_child_layers(points, layers, SECTION_NAMES)):
        layer.visible, layer.data, layer.features = True, positions, arguments["features"]
        set_child_matrix(layer, points)
    if not existing:
        frame = build_child_layer_options(points, metadata={SECTION_NAMES: True})
        insert_layer(layers, layers.index(points), Points(positions, **arguments, **frame))

"""Translate what the viewer shows into a call of `nc.pl.spatial`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from napari.components import ViewerModel
from napari.layers import Image, Points

from .. import pl
from ..core.errors import CosmosError
from ..data.transforms import apply_affine, get_scale, make_rotation, make_scaling
from ..histology.tissue_image import TissueImage
from ..operations.calls import TISSUE, build_call
from ..pl.colors import list_depth_keys
from ..pl.figures import MARGIN
from ..pl.map_images import list_corners
from ..pp.section_layout import compute_bounds
from .analyses import Analysis
from .cell_shapes import CELL_SHAPE, get_shape_choice
from .frames import find_child_layers, get_world_matrix, swap_xy
from .images import IMAGE, find_image_layers, get_displayed_matrix
from .overlay import OVERLAY, find_outline_layer, find_overlay, get_visible_layer
from .pies import PIES, find_pie_view, find_shown_fractions
from .points import COLOR_BY, OUTLINES, get_color_options, get_layer_tissue
from .raster_view import RASTER
from .section_names import SECTION_NAMES
from .shapes import REGION_LAYER, find_region_layer

VIEW_TITLE = "Tissue"
COLORMAP_SAMPLE_COUNT = 33


@dataclass(frozen=True)
class ViewFigure:
    analysis: Analysis
    notes: list[str]
    """The ways in which the figure differs from the canvas."""


def build_view_figure(viewer: ViewerModel, points: Points) -> ViewFigure:
    """Describe the canvas's part of the tissue, with its orientation and its visible layers."""
    dims, layers, tissue = viewer.dims, viewer.layers, get_layer_tissue(points)
    is_planar = dims.ndisplay == 2 and sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1]
    if not is_planar or viewer.canvas.grid.enabled:
        raise CosmosError("A figure needs the 2D view of the tissue, without the grid.")
    cells, overlay = get_visible_layer(points, layers), find_overlay(points, layers)
    opacity = float(cells.opacity) if cells.visible else 0.0
    if (key := points.metadata.get(COLOR_BY)) is None and opacity:
        raise CosmosError("Colour the tissue by something first, or hide its layer.")
    image_layers = find_image_layers(tissue, layers)
    shown = [(image, layer) for image, layer in image_layers.items() if layer.visible]
    shown = sorted((pair for pair in shown if pair[0].is_aligned), key=lambda p: layers.index(p[1]))
    images, contents = {}, []
    for image, layer in shown:
        matrix = get_displayed_matrix(layer, layer.metadata[IMAGE], points)
        is_above = layers.index(layer) > layers.index(cells)
        images[image.name] = _describe_image(image, layer, matrix, is_above)
        extent = np.array([[0, 0], image.shape[::-1]]) - 0.5
        contents.append(apply_affine(image.frame @ matrix, list_corners(extent)))
    window, notes = _describe_window(viewer, points, contents)
    window |= {"images": images or False, "spot_size": float(f"{points.size.mean():.5g}")}
    pies = find_pie_view(points, viewer)
    if pies is not None and pies.layer.visible and len(pies.drawn_points):
        call = build_call(pl.fraction_pies, TISSUE, find_shown_fractions(points), **window)
        drawn_kinds: Sequence[str] = (PIES, RASTER, SECTION_NAMES)
    else:
        regions = find_region_layer(points, layers)
        names = regions.names if regions is not None and regions.layer.visible else []
        shape, is_filled = get_shape_choice(points)
        window |= {"shape": shape, "filled": is_filled} if CELL_SHAPE in points.metadata else {}
        call = build_call(
            pl.spatial,
            TISSUE,
            key or list_depth_keys(tissue)[:1],
            style=overlay and overlay.style,
            opacity=None if opacity == 1 else opacity,
            show_regions=list(filter(None, dict.fromkeys(names))) or False,
            **window,
            **_describe_coloring(points, find_outline_layer(points, layers)),
        )
        drawn_kinds = (PIES, RASTER, SECTION_NAMES, OVERLAY, OUTLINES, REGION_LAYER)
    drawn = [points, *(layer for _, layer in shown)]
    drawn += [layer for kind in drawn_kinds for layer in find_child_layers(points, layers, kind)]
    if omitted := [layer.name for layer in layers if layer.visible and layer not in drawn]:
        notes.append(f"Not in the figure: {', '.join(omitted)}.")
    return ViewFigure(Analysis(VIEW_TITLE, [], call), notes)


def _describe_coloring(points: Points, outline_layer: Image | None) -> dict[str, Any]:
    options = get_color_options(points).to_keywords()
    if outline_layer is None or not outline_layer.visible:
        return options | {"outlines": None, "outline_color": None}
    if outline_layer.opacity < 1:
        pixels = np.asarray(outline_layer.data).reshape(-1, 4)
        color = pixels[pixels[:, 3].argmax()] / 255 * [1, 1, 1, outline_layer.opacity]
        options["outline_color"] = to_hex(tuple(color), keep_alpha=True)
    return options


def _describe_image(
    image: TissueImage, layer: Image, matrix: np.ndarray, is_above: bool
) -> dict[str, Any]:
    """Return the fields of `ImageDisplay` that differ from its defaults."""
    limits = list(map(float, layer.contrast_limits))
    is_plain_rgb = layer.rgb and layer.dtype == np.uint8 and limits == [0, 255]
    colors = None
    if not layer.rgb and layer.colormap.name != "gray":
        sample_count = min(len(layer.colormap.colors), COLORMAP_SAMPLE_COUNT)
        colors = [to_hex(tuple(c)) for c in layer.colormap.map(np.linspace(0, 1, sample_count))]
    drift = apply_affine(np.linalg.solve(image.matrix, matrix), size := image.shape[::-1]) - size
    is_moved = np.abs(drift).max() > 0.1 or not np.allclose(matrix, image.matrix, 1e-3, 1e-6)
    options = {
        "opacity": None if layer.opacity == 1 else float(layer.opacity),
        "contrast_limits": None if is_plain_rgb else limits,
        "gamma": None if layer.gamma == 1 else float(layer.gamma),
        "cmap": colors,
        "additive": layer.blending == "additive" or None,
        "above_cells": is_above or None,
        "matrix": matrix.tolist() if is_moved else None,
    }
    return {name: value for name, value in options.items() if value is not None}


def _describe_window(
    viewer: ViewerModel, points: Points, image_corners: list[np.ndarray]
) -> tuple[dict[str, Any], list[str]]:
    """Return `crop`, `rotation` and `flip`, without the canvas's empty margins, and any note."""
    height, width = viewer.canvas.viewbox_size(viewer.layers)
    world = [viewer.canvas_to_world(corner) for corner in ((0, 0), (0, width), (height, 0))]
    to_data = np.linalg.inv(get_world_matrix(points))
    if (units := viewer.layers.units) is not None:
        to_data[:2, :2] *= [(1 * units[axis]).m_as(points.units[axis]) for axis in (-1, -2)]
    origin, right, bottom = apply_affine(to_data, swap_xy(np.array(world)))
    # The steps in the tissue of one pixel to the right, and of one pixel down.
    steps = np.column_stack([(right - origin) / width, (bottom - origin) / height])
    flip, scale = bool(np.linalg.det(steps) < 0), get_scale(steps)
    upright = np.linalg.inv(steps) * [-1 if flip else 1, 1]
    rotation = round(float(np.degrees(np.arctan2(upright[1, 0], upright[0, 0]))), 4)
    turn = make_rotation(rotation, flip)
    is_stretched = not np.allclose(turn[:2, :2] @ steps / scale, np.eye(2), atol=0.01)

    to_page = turn @ make_scaling(1, -(center := (right + bottom) / 2))
    cells = compute_bounds(apply_affine(to_page, swap_xy(points.data)))
    cells += np.array([[-1], [1]]) * (MARGIN * np.ptp(cells, axis=0).max() + points.size.mean())
    low, high = compute_bounds(cells, *(apply_affine(to_page, each) for each in image_corners))
    half_size = scale * np.array([width, height]) / 2
    low, high = np.maximum(low, -half_size), np.minimum(high, half_size)
    if (low >= high).any():
        raise CosmosError("The tissue is outside the view.")
    center = apply_affine(np.linalg.inv(to_page), (low + high) / 2)
    decimals = 2 - int(np.floor(np.log10(scale)))
    crop = np.round([center - (high - low) / 2, center + (high - low) / 2], decimals).T.ravel()
    options = {"crop": tuple(crop.tolist()), "rotation": rotation or None, "flip": flip or None}
    notes = ["The layer is stretched; the figure has the tissue's proportions."]
    return options, notes if is_stretched else []

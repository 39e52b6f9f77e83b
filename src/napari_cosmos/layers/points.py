"""Build layers from a tissue, and synchronize a Points layer with it."""

import json
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba
from mudata import MuData
from napari.components import LayerList
from napari.layers import Image, Layer, Points
from pandas.api.extensions import take
from scipy.spatial import KDTree

from ..core.errors import CosmosError, warn
from ..data.tissue import (
    DOMAIN,
    VIEW,
    coordinates,
    estimate_spot_diameter,
    has_coordinates,
    is_result,
)
from ..data.transforms import make_scaling
from ..histology.coverage import format_unaligned_warning
from ..histology.record import list_tissue_images
from ..histology.tissue_image import UNALIGNED
from ..histology.units import microns_per_unit
from ..operations.calls import Call
from ..pl.color_options import ColorOptions
from ..pl.colors import Coloring
from .call_history import CALL_HISTORY, CallHistory
from .frames import LayerData, build_unit_options, find_child_layers, swap_xy
from .images import build_image_layer

# Keys of `layer.metadata`
TISSUE = "tissue"
COLOR_BY = "color_by"
COLOR_OPTIONS = "color_options"
REFERENCE = "reference"
OUTLINES = "outlines"
CELL = "cell"
# Translucent, so that the histology shows until there is something to colour by.
DEFAULT_COLOR = "#3f90da66"
MAX_THUMBNAIL_POINTS = 30_000
# Inputs and result of `get_point_rows`, keyed by `id(layer.data)` until that array is freed.
_point_row_cache: dict[int, tuple[pd.DataFrame, pd.Index, np.ndarray]] = {}


def build_layer_data(
    tissue: MuData, name: str | None = None, source: Call | None = None
) -> list[LayerData]:
    """Return the image layers, then the Points layer. `source` is the call that reads `tissue`."""
    metadata = {TISSUE: tissue, CALL_HISTORY: CallHistory.from_tissue(tissue, source)}
    name = name or " + ".join(tissue.mod)
    if not has_coordinates(tissue):
        options = {"name": f"{name} (no coordinates)", "metadata": metadata}
        return [(np.empty((0, 2)), options, "points")]
    frame = build_unit_options(microns_per_unit(tissue))
    xy = coordinates(tissue)
    coloring, view = _get_initial_coloring(tissue)
    colors = DEFAULT_COLOR if coloring is None else coloring.to_rgba()
    points = {
        "name": name,
        "features": _build_features(tissue, np.arange(tissue.n_obs), list(tissue.obs.columns)),
        "metadata": metadata | view,
        "size": estimate_spot_diameter(xy),
        "face_color": colors,
        # napari forces a border on small points, which would turn a dense layer grey.
        "border_color": colors,
        "border_width": 0,
        **frame,
    }
    # napari often computes the extent, which is much faster in column-major order.
    return [*_build_image_layers(tissue, frame), (np.asfortranarray(swap_xy(xy)), points, "points")]


def _build_image_layers(tissue: MuData, frame: dict[str, Any]) -> list[LayerData]:
    layers: list[LayerData] = []
    for image in list_tissue_images(tissue):
        try:
            layers.append(build_image_layer(image, make_scaling(frame["scale"]), frame["units"]))
        except CosmosError as error:
            warn(f"The image is not shown: {error}")
            continue
        layers[-1][1]["visible"] = len(layers) == 1
        if image.in_scanpy_layout and image.placed_by == UNALIGNED:
            warn(format_unaligned_warning(image))
    return layers


def _get_initial_coloring(tissue: MuData) -> tuple[Coloring | None, dict[str, Any]]:
    """Return the saved colouring, or else the first fallback that applies, and its metadata."""
    view = json.loads(tissue.uns.get(VIEW, "{}"))
    saved_key, saved_options = view.get(COLOR_BY), view.get(COLOR_OPTIONS, {})
    for key, keywords in ((saved_key, saved_options), (saved_key, {}), (DOMAIN, {})):
        if key is not None:
            with suppress(CosmosError, TypeError):  # a later version may save other options
                options = ColorOptions(**keywords)
                return options.build_coloring(tissue, key), {COLOR_BY: key, COLOR_OPTIONS: options}
    return None, {COLOR_BY: None}


def get_color_options(layer: Points) -> ColorOptions:
    return layer.metadata.get(COLOR_OPTIONS) or ColorOptions()


def serialize_view(metadata: Mapping[str, Any]) -> str:
    """Return the value of `uns[VIEW]` for a layer with this `metadata`."""
    keywords = metadata.get(COLOR_OPTIONS, ColorOptions()).to_keywords()
    options = {COLOR_OPTIONS: keywords} if keywords else {}
    return json.dumps({COLOR_BY: metadata.get(COLOR_BY), **options})


def has_tissue(layer: Layer) -> bool:
    return isinstance(layer, Points) and isinstance(layer.metadata.get(TISSUE), MuData)


def get_layer_tissue(layer: Points) -> MuData:
    return layer.metadata[TISSUE]


def _match_rows(positions: np.ndarray, features: pd.DataFrame, tissue: MuData) -> np.ndarray:
    if len(positions) == 0:
        return np.empty(0, int)
    expected = swap_xy(coordinates(tissue))
    has_same_shape = positions.shape == expected.shape
    if has_same_shape and all(map(np.array_equal, positions.T, expected.T, strict=False)):
        return np.arange(len(positions))
    names = features[CELL] if CELL in features else [None] * len(features)
    rows = tissue.obs_names.get_indexer(pd.Index(names, dtype=object))
    # Assigning to `layer.data` keeps the first rows of `features`, whatever points are kept.
    mismatched = np.flatnonzero((rows < 0) | (expected[rows] != positions[:, -2:]).any(axis=1))
    if len(mismatched):
        distances, nearest = KDTree(expected).query(positions[mismatched, -2:])
        rows[mismatched[distances == 0]] = nearest[distances == 0]
    # A new point copies another point's features, including the cell name.
    return np.where(pd.Index(rows).duplicated(), -1, rows)


def get_point_rows(layer: Points) -> np.ndarray:
    """Return each point's row index in the tissue, or -1 for a manually added point."""
    positions, features, tissue = layer.data, layer.features, get_layer_tissue(layer)
    if (cached := _point_row_cache.get(key := id(positions))) is None:
        weakref.finalize(positions, _point_row_cache.pop, key, None)
    if cached is None or cached[0] is not features or cached[1] is not tissue.obs_names:
        rows = _match_rows(positions, features, tissue)
        cached = _point_row_cache[key] = features, tissue.obs_names, rows
    return cached[2]


def _get_cell_names(tissue: MuData, rows: np.ndarray) -> pd.Series:
    names = take(tissue.obs_names.to_numpy(object), rows, allow_fill=True)
    return pd.Series(names, dtype=object, name=CELL)


def resolve_point_cells(positions: np.ndarray, features: pd.DataFrame, tissue: MuData) -> pd.Series:
    """Return each point's cell name, or NaN for a manually added point."""
    return _get_cell_names(tissue, _match_rows(positions, features, tissue))


def get_layer_cells(layer: Points) -> pd.Series:
    return _get_cell_names(get_layer_tissue(layer), get_point_rows(layer))


def show_results(layer: Points, tissue: MuData) -> None:
    """Link `layer` to `tissue`, and put its results among the layer's features."""
    rows = get_point_rows(layer)
    is_same_cells = get_layer_tissue(layer).obs_names.equals(tissue.obs_names)
    # Matching names takes over a second at a million cells.
    if is_same_cells and np.array_equal(rows, np.arange(tissue.n_obs)):
        cells = pd.Series(tissue.obs_names.array)
    else:
        cells = get_layer_cells(layer)
        rows = tissue.obs_names.get_indexer(cells)
    # Labels with colours of their own may have been edited.
    edited = [column for column in tissue.obs if f"{column}_colors" in tissue.uns]
    kept = [column for column in layer.features if not (is_result(column) or column in edited)]
    updated = [column for column in tissue.obs if column not in kept]
    results = _build_features(tissue, rows, updated)
    # A duplicated layer shares this dictionary, so it is replaced and not edited.
    layer.metadata = {**layer.metadata, TISSUE: tissue}
    layer.features = layer.features[kept].assign(**{**results, CELL: cells})


def color_points(layer: Points, key: str | None, coloring: Coloring | None) -> None:
    """Colour the points by `coloring`, which has one value for each of them."""
    layer.metadata = {**layer.metadata, COLOR_BY: key}
    set_point_colors(layer, None if coloring is None else coloring.to_rgba())


def set_point_colors(layer: Points, colors: np.ndarray | None) -> None:
    if len(layer.data) == 0:
        return
    layer.face_color_mode = layer.border_color_mode = "direct"
    # The two property setters would upload every point three times.
    layer.face_color[:] = to_rgba(DEFAULT_COLOR) if colors is None else colors
    layer.border_color[:] = layer.face_color
    layer.events.face_color()
    if len(layer.data) <= MAX_THUMBNAIL_POINTS:
        layer.refresh(data_displayed=False, highlight=False, extent=False)


def raise_layer(layer: Points, layers: LayerList) -> None:
    """Show `layer`, above any image or points that would cover it."""
    if not layer.visible:
        layer.visible = True
    position = layers.index(layer)
    # Its own images, such as the outlines and the dimming of a selection, belong above it.
    own_images = [child for child in find_child_layers(layer, layers) if isinstance(child, Image)]
    above = (other for other in list(layers)[position + 1 :] if other not in own_images)
    if any(other.visible and isinstance(other, Image | Points) for other in above):
        layers.move(position, len(layers))


def _build_features(tissue: MuData, rows: np.ndarray, columns: list[str]) -> pd.DataFrame:
    table = tissue.obs[[column for column in columns if column != CELL]]
    table = table.rename_axis(CELL).reset_index()
    is_complete = np.array_equal(rows, np.arange(len(table)))
    return table if is_complete else table.reindex(rows).reset_index(drop=True)

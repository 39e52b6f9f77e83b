"""The outlines in which a Points layer's cells are drawn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from napari.layers import Points

from ..data.outlines import OUTLINE_KEYS, fill_missing_outlines
from ..data.polygon_raster import PolygonRaster, rasterize_outlines
from ..pp.cell_shapes import DISC, get_cell_shapes, list_cell_shapes
from .points import get_layer_tissue, get_point_rows, has_tissue

# Key of `layer.metadata`: the shape, and whether it is filled.
CELL_SHAPE = "cell_shape"
# Cell widths in pixels. Narrower cells are drawn as discs, or else without their edges.
MIN_POLYGON_WIDTH, MIN_EDGE_WIDTH = 4, 10
SAMPLE_SIZE = 5000
# Few cells are larger than this many times the largest of the sample.
RADIUS_FACTOR = 1.5


def get_shape_choice(points: Points) -> tuple[str, bool]:
    shapes = (
        list_cell_shapes(get_layer_tissue(points))
        if has_tissue(points) and len(points.data)
        else []
    )
    shape, is_filled = points.metadata.get(CELL_SHAPE, (None, True))
    return shape if shape in (*shapes, DISC) else next(iter(shapes), DISC), is_filled


@dataclass(frozen=True, eq=False)
class CellShapes:
    offsets: np.ndarray
    """Each point's vertices, relative to it."""
    width: float
    """That of a typical cell."""
    radius: float
    is_filled: bool

    def is_resolved(self, pixel_size: float) -> bool:
        return self.width >= MIN_POLYGON_WIDTH * pixel_size

    def rasterize(self, xy: np.ndarray, mask: np.ndarray, viewport: Any) -> PolygonRaster:
        pixel_count, vertex_count = self.width / viewport.pixel_size, self.offsets.shape[1]
        # A small cell needs no more vertices than it is wide in pixels, and at least six.
        step = max(min(int(vertex_count // max(pixel_count, 6)), 4), 1)
        style = "shaded" if pixel_count >= MIN_EDGE_WIDTH else "flat"
        return rasterize_outlines(
            xy,
            self.offsets[:, ::step],
            np.flatnonzero(mask),
            (viewport.low, viewport.high),
            viewport.pixel_size,
            style if self.is_filled else "lines",
        )

    def find_cell(self, xy: np.ndarray, rows: np.ndarray, location: np.ndarray) -> int | None:
        """Return the last of `rows` whose outline holds `location`, as that one is drawn on top."""
        polygons = shapely.polygons(xy[rows, None] + self.offsets[rows])
        return next(map(int, rows[shapely.intersects_xy(polygons, *location)][::-1]), None)


class ShapeCache:
    """Holds a layer's `CellShapes` until its points, its outlines or its choice change."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self._inputs: list[Any] = []
        self.shapes: CellShapes | None = None

    def update(self) -> CellShapes | None:
        points = self._points
        if not has_tissue(points) or not len(points.data):
            self._inputs, self.shapes = [], None
            return None
        tissue = get_layer_tissue(points)
        arrays = [
            c.obsm.get(k) for c in (tissue, *tissue.mod.values()) for k in OUTLINE_KEYS.values()
        ]
        inputs = [points.data, points.metadata.get(CELL_SHAPE), tissue.obs_names, *arrays]
        # While points are added or deleted, the features change after the positions.
        if len(points.features) != len(points.data):
            self._inputs, self.shapes = [], None
        elif list(map(id, inputs)) != list(map(id, self._inputs)):
            self._inputs, self.shapes = inputs, self._build_shapes()
        return self.shapes

    def _build_shapes(self) -> CellShapes | None:
        points, (shape, is_filled) = self._points, get_shape_choice(self._points)
        if shape == DISC:
            return None
        diameter, rows = float(points.size.mean()), get_point_rows(points)
        offsets = get_cell_shapes(get_layer_tissue(points), shape, diameter)
        if not np.array_equal(rows, np.arange(len(offsets))):
            offsets = np.where(rows[:, None, None] < 0, np.nan, offsets[rows])
            offsets = fill_missing_outlines(offsets, diameter)
        sample = offsets[:: len(offsets) // SAMPLE_SIZE + 1]
        width = float(np.median(np.ptp(sample, axis=1)))
        return CellShapes(offsets, width, RADIUS_FACTOR * float(np.abs(sample).max()), is_filled)

"""A rasterized Voronoi diagram of the cells, for drawing regions and outlines."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.errors import CosmosError
from .raster import look_up_colors
from .tissue import estimate_spacing
from .transforms import apply_affine, make_scaling

STYLES = ("points", "regions", "outlines")
MIN_SIDE, MAX_SIDE = 1400, 3000
# With fewer, many cells of a large section would get no pixel.
PIXELS_PER_SPACING = 2
OUTSIDE = -1
# In units of the cell spacing: the radius of a cell, and that of the morphological closing.
CELL_RADIUS, CLOSING_RADIUS = 0.6, 0.9


@dataclass(frozen=True, eq=False)
class VoronoiRaster:
    cell_rows: np.ndarray
    """For each pixel, the row of the nearest cell, or `OUTSIDE`."""
    matrix: np.ndarray
    """From (column, row, 1) to the cells' (x, y, 1)."""
    n_cells: int

    def paint(self, colors: np.ndarray, style: str = "regions") -> np.ndarray:
        """Return RGBA bytes, given each cell's RGBA from 0 to 1. Outlines are inside regions."""
        if style not in STYLES:
            raise CosmosError(f"style must be one of {', '.join(STYLES)}, not {style!r}.")
        packed = look_up_colors(colors, self.cell_rows)
        if style == "outlines":
            packed *= find_boundaries(packed, max(round(max(packed.shape) / 400), 1))
        return packed[..., None].view(np.uint8)


def find_boundaries(image: np.ndarray, radius: int) -> np.ndarray:
    """Mark the pixels within `radius` of another value. scipy's rank filters are far slower."""
    mask = np.zeros(image.shape, bool)
    for values, marks in ((image, mask), (image.T, mask.T)):
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    for marks in (mask, mask.T):
        reach = 1
        while (step := min(reach, radius - reach)) > 0:
            marks[step:] |= marks[:-step]
            marks[:-step] |= marks[step:]
            reach += step
    return mask


def build_voronoi_raster(xy: np.ndarray, side: int | None = None) -> VoronoiRaster:
    spacing = estimate_spacing(xy)
    margin = (CELL_RADIUS + CLOSING_RADIUS + 0.5) * spacing
    low, extent = xy.min(axis=0) - margin, np.ptp(xy, axis=0) + 2 * margin
    side = side or int(np.clip(PIXELS_PER_SPACING * extent.max() / spacing, MIN_SIDE, MAX_SIDE))
    matrix = make_scaling(pixel_size := extent.max() / (side - 1), low)
    columns, rows = np.rint(apply_affine(np.linalg.inv(matrix), xy)).astype(int).T
    seeds = np.full(np.ceil(extent[::-1] / pixel_size).astype(int) + 1, OUTSIDE, np.int32)
    seeds[rows, columns] = np.arange(len(xy))
    distance, nearest = ndimage.distance_transform_edt(seeds == OUTSIDE, return_indices=True)
    dilated = distance <= (CELL_RADIUS + CLOSING_RADIUS) * spacing / pixel_size
    closed = ndimage.distance_transform_edt(dilated) > CLOSING_RADIUS * spacing / pixel_size
    inside = closed | (seeds != OUTSIDE)
    return VoronoiRaster(np.where(inside, seeds[tuple(nearest)], OUTSIDE), matrix, len(xy))

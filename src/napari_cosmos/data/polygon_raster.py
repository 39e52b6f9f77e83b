"""Rasterize many small polygons at once, by scan lines."""

from dataclasses import dataclass

import numpy as np

from .raster import look_up_colors
from .transforms import make_scaling


@dataclass(frozen=True, eq=False)
class PolygonRaster:
    """It has the interface of `Raster`."""

    source: np.ndarray
    """For each pixel, the row of its cell, or -1."""
    matrix: np.ndarray
    """From (column, row, 1) to the cells' (x, y, 1)."""
    n_spots: int
    is_edge: np.ndarray | None = None
    """The pixels that are drawn darker, to separate cells of one color."""

    def paint(self, colors: np.ndarray) -> np.ndarray:
        """Return RGBA bytes, given each cell's RGBA from 0 to 1."""
        pixels = look_up_colors(colors, self.source)
        if self.is_edge is not None:
            # A packed pixel less a quarter of each color channel.
            mask = np.array([63, 63, 63, 0], np.uint8).view(np.uint32)
            pixels -= (pixels >> 2 & mask) * self.is_edge
        return pixels[..., None].view(np.uint8)


def _expand_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each pair."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def fill_polygons(vertices: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return, for each pixel, the index of the last polygon that holds its center, or -1.

    `vertices` has the shape (polygon_count, vertex_count, 2), in (column, row).
    """
    (height, width), (x, y) = shape, (np.ascontiguousarray(vertices[..., n]) for n in (0, 1))
    levels = np.ceil(y).clip(0, height).astype(np.int32)
    next_levels = np.roll(levels, -1, axis=1)
    edges = np.flatnonzero(levels != next_levels)
    first, second = levels.ravel()[edges], next_levels.ravel()[edges]
    counts = np.abs(second - first)
    rows = _expand_ranges(np.minimum(first, second), counts)
    ends = edges + np.where((edges + 1) % x.shape[1], 1, 1 - x.shape[1])
    x, y = x.ravel(), y.ravel()
    slopes = (x[ends] - x[edges]) / (y[ends] - y[edges])
    crossings = np.repeat(x[edges], counts)
    crossings += (rows - np.repeat(y[edges], counts)) * np.repeat(slopes, counts)
    owners = np.repeat(edges // vertices.shape[1], counts)
    # Sorted by polygon, row and column, consecutive crossings enclose a span.
    keys = (owners * height + rows) * (width + 1) + np.ceil(crossings).clip(0, width).astype(int)
    keys.sort()
    lengths, (lines, columns) = keys[1::2] - keys[::2], np.divmod(keys[::2], width + 1)
    owners, rows = np.divmod(lines, height)
    labels = np.full(height * width, -1, np.int32)
    labels[_expand_ranges(rows * width + columns, lengths)] = np.repeat(owners, lengths)
    return labels.reshape(shape)


def find_edge_pixels(labels: np.ndarray) -> np.ndarray:
    """Mark the pixels that have a neighbor with another label."""
    is_edge = np.zeros(labels.shape, bool)
    for values, marks in ((labels, is_edge), (labels.T, is_edge.T)):
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    return is_edge


def rasterize_outlines(
    xy: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    pixel_size: float,
    style: str,
) -> PolygonRaster:
    """Rasterize the cells at `rows` within `bounds`, as "flat", "shaded" or "lines"."""
    corner = np.floor(bounds[0] / pixel_size) * pixel_size
    width, height = np.ceil((bounds[1] - corner) / pixel_size).astype(int).clip(1) + 1
    vertices = offsets[rows] + (xy[rows] - corner).astype(np.float32)[:, None]
    vertices /= pixel_size
    source = np.append(rows, -1).astype(np.int32)[fill_polygons(vertices, (height, width))]
    is_edge = None if style == "flat" else find_edge_pixels(source)
    if style == "lines" and is_edge is not None:
        source, is_edge = np.where(is_edge, source, -1), None
    return PolygonRaster(source, make_scaling(pixel_size, corner), len(xy), is_edge)

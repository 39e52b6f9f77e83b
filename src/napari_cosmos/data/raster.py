"""Rasterize spots. Each pixel has the mean color of the spots centered in it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .transforms import make_scaling

# A wider spot gets coarser pixels, which bounds the work for each.
MAX_RASTER_SIDE = 12


@dataclass(frozen=True, eq=False)
class Raster:
    means: sp.csc_array
    """Averaging matrix from all spots to the occupied pixels."""
    source: np.ndarray
    """For each pixel, the row of `means` that colours it, or -1."""
    matrix: np.ndarray
    """From (column, row, 1) to the spots' (x, y, 1)."""

    @property
    def n_spots(self) -> int:
        return self.means.shape[1]

    def paint(self, colors: np.ndarray) -> np.ndarray:
        """Return RGBA bytes, given each spot's RGBA from 0 to 1."""
        alpha = colors[:, 3:]
        if alpha.min() == alpha.max():
            blended = self.means @ colors
        else:  # premultiply, so that a transparent spot does not tint its pixel
            premultiplied = np.einsum("ij,i->ij", colors, alpha[:, 0])
            premultiplied[:, 3:] = alpha
            blended = self.means @ premultiplied
            blended[:, :3] /= np.maximum(blended[:, 3:], 1e-6)
        return look_up_colors(blended, self.source)[..., None].view(np.uint8)


def look_up_colors(colors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the RGBA bytes of `colors[rows]`, packed as uint32. Row -1 is transparent."""
    table = np.zeros((len(colors) + 1, 4), np.uint8)
    np.add(colors * 255, 0.5, out=table[:-1], casting="unsafe")
    return table.view(np.uint32).ravel()[rows]


def rasterize_spots(
    xy: np.ndarray, is_visible: np.ndarray, diameter: float, pixel_size: float
) -> Raster:
    """Rasterize the visible spots, on a pixel grid that does not depend on `is_visible`."""
    pixel_size = max(pixel_size, diameter / MAX_RASTER_SIDE)
    # Padded, or rounding would leave empty pixels in a dense section.
    radius = max(diameter / 2 / pixel_size + 0.5, 1)
    margin = int(radius)
    x, y = (np.floor(axis[is_visible] / pixel_size).astype(np.intp) for axis in xy.T)
    left, top = x.min() - margin, y.min() - margin
    width, height = x.max() + margin + 1 - left, y.max() + margin + 1 - top
    pixel_indices = (y - top) * width + (x - left)
    counts = np.bincount(pixel_indices, minlength=height * width)
    occupied = np.flatnonzero(counts)
    occupied_indices = np.arange(len(occupied), dtype=np.int32)
    source = np.full(height * width, -1, np.int32)
    for row_offset, column_offset in _list_disk_offsets(radius):
        source[occupied + (row_offset * width + column_offset)] = occupied_indices
    starts = np.concatenate([[0], np.cumsum(is_visible)])
    weights = 1 / counts[pixel_indices].astype(np.float32)
    means = sp.csc_array((weights, source[pixel_indices], starts), (len(occupied), len(xy)))
    corner = (np.array([left, top]) + 0.5) * pixel_size
    return Raster(means, source.reshape(height, width), make_scaling(pixel_size, corner))


def _list_disk_offsets(radius: float) -> np.ndarray:
    """List offsets by decreasing distance, so that the nearest spot is written last."""
    offsets = np.indices((2 * int(radius) + 1,) * 2).reshape(2, -1).T - int(radius)
    distances = np.hypot(*offsets.T)
    order = np.argsort(-distances, kind="stable")
    return offsets[order[distances[order] <= radius]]

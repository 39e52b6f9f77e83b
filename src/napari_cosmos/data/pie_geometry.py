"""The wedges of pie glyphs, for figures and for the canvas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgba_array

SEGMENTS_PER_CIRCLE = 32
BORDER_COLOR, BORDER_FRACTION = "#202020", 0.07


class Wedges(NamedTuple):
    """Polygons that each consist of a center, followed by the points of an arc."""

    vertices: np.ndarray
    offsets: np.ndarray
    """The index of each wedge's center in `vertices`, followed by the vertex count."""
    type_indices: np.ndarray

    def map_colors(self, type_colors: Sequence[str]) -> np.ndarray:
        """Return the RGBA color of each wedge."""
        return to_rgba_array([*type_colors, BORDER_COLOR])[self.type_indices]

    def list_polygons(self) -> list[np.ndarray]:
        return np.split(self.vertices, self.offsets[1:])[:-1]

    def triangulate(self) -> np.ndarray:
        """Return the vertex indices of a triangle fan for each wedge."""
        centers = self.offsets[:-1].repeat(np.diff(self.offsets))
        indices = np.arange(len(self.vertices))
        return np.column_stack([centers, indices - 1, indices])[indices - centers >= 2]


def build_wedges(xy: np.ndarray, fractions: np.ndarray, diameter: float) -> Wedges:
    """Build a wedge for each positive fraction, clockwise from the top where y points down.

    Each pie starts with a disc of type index -1, which shows as its border.
    """
    columns = np.column_stack([(fractions > 0).any(axis=1), fractions])
    rows, column_indices = np.nonzero(columns > 0)
    sizes, type_indices = columns[rows, column_indices], column_indices - 1
    starts = columns.cumsum(axis=1)[rows, column_indices] - sizes
    segment_counts = np.ceil(sizes * SEGMENTS_PER_CIRCLE).astype(int)
    offsets = np.r_[0, np.cumsum(segment_counts + 2)]
    wedges = np.arange(len(rows)).repeat(segment_counts + 2)
    steps = np.arange(offsets[-1]) - offsets[wedges] - 1  # -1 is the center
    angles = 2 * np.pi * (starts[wedges] + steps * (sizes / segment_counts)[wedges])
    wedge_radii = np.where(type_indices < 0, 1, 1 - BORDER_FRACTION) * diameter / 2
    radii = np.where(steps < 0, 0, wedge_radii[wedges])[:, None]
    vertices = xy[rows[wedges]] + radii * np.column_stack([np.sin(angles), -np.cos(angles)])
    return Wedges(vertices, offsets, type_indices)

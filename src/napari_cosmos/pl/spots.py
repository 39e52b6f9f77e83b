"""Discs and cell outlines for matplotlib. Very many discs are drawn as one image."""

from typing import Any, Literal

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, PolyCollection

from ..data.raster import MAX_RASTER_SIDE, rasterize_spots

# Past this, points are drawn as pixels, as a PDF of them would be slow to open.
MAX_VECTOR_POINT_COUNT = 20_000
MAX_DISC_COUNT = 100_000
Units = Literal["xy", "points"]


class Spots(EllipseCollection):
    """`units` of the `diameter` are "xy", which are the data's, or "points"."""

    def __init__(
        self, axes: Axes, xy: np.ndarray, colors: np.ndarray, diameter: float, units: Units
    ) -> None:
        super().__init__(
            diameter, diameter, 0, units=units, offsets=xy, offset_transform=axes.transData
        )
        self.set(facecolor=colors, rasterized=len(xy) > MAX_VECTOR_POINT_COUNT)
        self._diameter, self._is_in_data = diameter, units == "xy"

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        axes: Any = self.axes
        pixel_xy = axes.transData.transform(np.ma.filled(self.get_offsets(), np.nan))
        is_visible = ((pixel_xy >= axes.bbox.min) & (pixel_xy <= axes.bbox.max)).all(axis=1)
        scale = abs(axes.transData.get_matrix()[0, 0])
        diameter = self._diameter * (scale if self._is_in_data else renderer.points_to_pixels(1))
        if is_visible.sum() <= MAX_DISC_COUNT or diameter > MAX_RASTER_SIDE:
            super().draw(renderer)
            return
        raster, style = rasterize_spots(pixel_xy, is_visible, diameter, 1), renderer.new_gc()
        style.set_clip_rectangle(axes.bbox)
        pixels = raster.paint(np.asarray(self.get_facecolor()))
        renderer.draw_image(style, *(raster.matrix[:2, 2] - 0.5), pixels)
        style.restore()


def create_polygons(vertices: np.ndarray, colors: np.ndarray, is_filled: bool) -> PolyCollection:
    return PolyCollection(
        vertices,  # type: ignore[arg-type]
        facecolors=colors if is_filled else "none",
        edgecolors=colors * [0.75, 0.75, 0.75, 1] if is_filled else colors,
        linewidths=0.15 if is_filled else 0.5,
        rasterized=len(vertices) > MAX_VECTOR_POINT_COUNT,
    )

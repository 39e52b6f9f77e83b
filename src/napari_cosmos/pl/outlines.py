"""The boundaries between labels, drawn over another colouring."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from ..data.raster import look_up_colors
from ..data.transforms import apply_affine
from ..data.voronoi_raster import VoronoiRaster, find_boundaries
from .colors import Categories, Coloring, Gradient

LUMA_WEIGHTS = (0.299, 0.587, 0.114, 0)
HALO_OPACITY = 0.9
LINE_WIDTH_POINTS = 0.8
# A line on the canvas is about this fraction of the raster's longer side.
LINE_WIDTH_FRACTION = 1 / 500
MAX_VECTOR_VERTEX_COUNT = 200_000


@dataclass(frozen=True, eq=False)
class Outlines:
    labels: pd.Series
    """Categorical, with a value for each cell of the raster."""
    color: str

    @property
    def halo_color(self) -> tuple[float, float, float, float]:
        """The opposite of `color`, so that the line is also visible on the background."""
        color = to_rgba(self.color)
        return to_rgba("black" if _is_light(color) else "white", HALO_OPACITY * color[3])

    def select_cells(self, cells: pd.Index) -> Outlines:
        return replace(self, labels=self.labels.reindex(cells))

    def paint(self, raster: VoronoiRaster) -> np.ndarray:
        """Return the lines as RGBA bytes, in the frame of `raster`."""
        codes = self._rasterize_codes(raster)
        radius = int(np.ceil(max(codes.shape) * LINE_WIDTH_FRACTION / 2))
        # 0 outside the line, 1 in its halo and 2 in its core.
        depth = np.add(
            find_boundaries(codes, 2 * radius), find_boundaries(codes, radius), dtype=np.uint8
        )
        # Transparent pixels have the halo's colour, so that interpolation does not tint it.
        colors = np.array([to_rgba(self.halo_color, 0), self.halo_color, to_rgba(self.color)])
        packed = look_up_colors(colors, depth)
        return packed[..., None].view(np.uint8)

    def draw(self, axes: Axes, raster: VoronoiRaster) -> None:
        """Add the same boundaries to `axes` as vector lines."""
        from contourpy import contour_generator

        codes = self._rasterize_codes(raster)
        lines = [
            apply_affine(raster.matrix, np.asarray(line))
            for code in np.unique(codes[codes >= 0])
            for line in contour_generator(z=codes == code, line_type="Separate").lines(0.5)
        ]
        collection = LineCollection(lines, colors=self.color, linewidths=LINE_WIDTH_POINTS)
        collection.set(rasterized=sum(map(len, lines)) > MAX_VECTOR_VERTEX_COUNT, gid="outlines")
        halo = LineCollection(lines, colors=[self.halo_color], linewidths=2.6 * LINE_WIDTH_POINTS)
        halo.set_rasterized(collection.get_rasterized())
        # All halos lie below all lines, as adjacent labels share their boundary.
        for each in (halo, collection):
            axes.add_collection(each, autolim=False)

    def _rasterize_codes(self, raster: VoronoiRaster) -> np.ndarray:
        """Return each pixel's label code, or -1 outside the labelled cells."""
        codes = self.labels.cat.codes.to_numpy()
        return np.append(codes, codes.dtype.type(-1))[raster.cell_rows]


def _is_light(rgba: tuple[float, ...]) -> bool:
    return bool(np.dot(rgba, LUMA_WEIGHTS) > 0.5)


def choose_outline_color(coloring: Coloring | None) -> str:
    """Contrast with the colour of low values, which most cells have."""
    if isinstance(coloring, Gradient):
        is_light = _is_light(colormaps.get_cmap(coloring.colormap)(0.15))
    else:
        is_light = coloring is None or isinstance(coloring, Categories)
    return "black" if is_light else "white"

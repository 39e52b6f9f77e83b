"""Compute a layer's colours in any thread, and apply them on the main thread."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from threading import Lock

import numpy as np
import pandas as pd
from mudata import MuData
from napari.components import LayerList
from napari.layers import Points
from pandas.api.extensions import take

from ..core.progress import report_progress
from ..data.columns import FRACTIONS_PREFIX
from ..data.voronoi_raster import VoronoiRaster, build_voronoi_raster
from ..pl.color_options import ColorOptions
from ..pl.colors import Coloring
from ..pp.observation_units import detect_observation_unit
from ..tl.feature_values import ProfileCache
from .execution import Job
from .frames import swap_xy
from .overlay import OutlineImage, Overlay, Prerendered, find_overlay, set_display_style
from .pairing import select_rows
from .points import COLOR_BY, COLOR_OPTIONS, get_layer_tissue, get_point_rows, set_point_colors

# Above these cell counts, the colours and the neighbor or Voronoi geometry need a worker.
MAX_INLINE_CELL_COUNT, MAX_INLINE_GEOMETRY_CELL_COUNT = 200_000, 20_000


@dataclass(frozen=True)
class PaintRequest:
    key: str | None
    options: ColorOptions
    style: str | None = None
    """A new display style, or None to keep the current one."""


@dataclass(frozen=True, eq=False)
class Painting:
    request: PaintRequest
    coloring: Coloring | None
    """With one value for each point."""
    colors: np.ndarray | None
    raster: VoronoiRaster | None
    outline_pixels: np.ndarray | None
    areas: Prerendered | None
    cell_coloring: Coloring | None
    """Indexed by unique cell names, without manually added points."""
    unit: str
    """The plural noun for the points: "cells", "spots" or "bins"."""


class LayerPainter:
    """Holds what the colourings of one layer share."""

    def __init__(self, layer: Points, layers: LayerList) -> None:
        self._layer, self._layers = layer, layers
        self.is_writing_view = False
        """Whether the current metadata event is this painter's own."""
        self._profiles = ProfileCache()
        self._tissue: MuData | None = None
        self._subset: tuple[np.ndarray, MuData] | None = None
        self._raster: tuple[np.ndarray, VoronoiRaster] | None = None
        self._unit: tuple[list[object], str] | None = None
        self._colors: np.ndarray | None = None
        # A superseded job may still be building a graph; the next one waits and reuses it.
        self._lock = Lock()

    def needs_worker(self, request: PaintRequest) -> bool:
        # Outlines also add a layer, which napari does not allow during another's insertion.
        if request.options.outlines is not None or self._lock.locked():
            return True
        has_geometry = request.options.smooth or self._is_new_overlay(request)
        limit = MAX_INLINE_GEOMETRY_CELL_COUNT if has_geometry else MAX_INLINE_CELL_COUNT
        return len(self._layer.data) > limit

    def bind_painting(self, request: PaintRequest, sources: Mapping[str, MuData]) -> Job[Painting]:
        """Return the job for `request`. `sources` maps keys of other layers to their tissues."""
        tissue, rows = get_layer_tissue(self._layer), get_point_rows(self._layer)
        key, options = request.key, request.options
        overlay = find_overlay(self._layer, self._layers)
        style = request.style or (overlay.style if overlay else "points")
        overlay_raster = overlay.raster if overlay else None
        needs_raster = len(rows) and not overlay_raster and (options.outlines or style != "points")
        xy = swap_xy(self._layer.data) if needs_raster else None

        def compute_painting() -> Painting:
            with self._lock:
                report_progress("Colouring", 0)
                is_complete = np.array_equal(rows, np.arange(tissue.n_obs))
                shown = self._get_shown_tissue(tissue, None if is_complete else rows)
                cell_coloring = None
                if key is not None:
                    cell_coloring = options.build_coloring(shown, key, self._profiles, sources)
                report_progress("Colouring", 0.5)
                unit = self._get_unit(tissue)
                raster = overlay_raster if xy is None else self._get_raster(xy)
            coloring, outlines = cell_coloring, options.build_outlines(shown, cell_coloring)
            if not is_complete:
                cells = pd.Index(take(tissue.obs_names.to_numpy(object), rows, allow_fill=True))
                coloring = coloring and coloring.select_cells(cells)
                outlines = outlines and outlines.select_cells(cells)
            colors = None if coloring is None else coloring.to_rgba().astype(np.float32)
            pixels = outlines.paint(raster) if outlines and raster else None
            areas = None
            if colors is not None and raster and style != "points":
                areas = colors, style, raster, raster.paint(colors, style)
            return Painting(request, coloring, colors, raster, pixels, areas, cell_coloring, unit)

        return compute_painting

    def apply_painting(self, painting: Painting, *, is_forced: bool) -> Iterator[None]:
        """Show `painting`, yielding after each slow step so that the window can handle events.

        Unless `is_forced`, unchanged colours leave those that the user set in napari.
        """
        layer, layers, request = self._layer, self._layers, painting.request
        before, after = self._colors, painting.colors
        is_changed = before is not None and after is not None and not np.array_equal(before, after)
        self._colors = after
        if (overlay := find_overlay(layer, layers)) is not None:
            overlay.prerendered = painting.areas
        if is_forced or is_changed:
            view = {COLOR_BY: request.key, COLOR_OPTIONS: request.options}
            self.is_writing_view = True
            try:
                layer.metadata = layer.metadata | view
            finally:
                self.is_writing_view = False
            if after is None or not np.array_equal(after, layer.face_color):
                set_point_colors(layer, after)
                yield
        if request.style is not None:
            if self._is_new_overlay(request) and painting.raster is not None:
                overlay = Overlay.ensure_layer(layer, layers, painting.raster)
                yield
                overlay.prerendered = painting.areas
                overlay.show_style(request.style, painting.raster)
                yield
            set_display_style(layer, layers, request.style, painting.raster)
            yield
        if painting.outline_pixels is None or painting.raster is None:
            if (image := OutlineImage.find_active(layer, layers)) is not None:
                image.turn_off()
        else:
            image = OutlineImage.ensure_layer(layer, layers, painting.raster)
            yield
            image.show_pixels(painting.outline_pixels, painting.raster)

    def _is_new_overlay(self, request: PaintRequest) -> bool:
        has_overlay = find_overlay(self._layer, self._layers) is not None
        return request.style not in (None, "points") and not has_overlay

    def _get_shown_tissue(self, tissue: MuData, rows: np.ndarray | None) -> MuData:
        """Drop deleted points as jobs do, so that the range and smoothing match an export."""
        is_stale = self._subset is not None and self._subset[0] is not rows
        if is_stale or tissue is not self._tissue:
            self._tissue, self._subset, self._profiles = tissue, None, ProfileCache()
        if rows is None or not (rows >= 0).any():
            return tissue
        if self._subset is None:
            self._subset = rows, select_rows(tissue, [], rows)
        if (subset := self._subset[1]) is not tissue:
            subset.obs, subset.uns = tissue.obs.loc[subset.obs_names], tissue.uns
            for name in (name for name in tissue.obsm if name.startswith(FRACTIONS_PREFIX)):
                if isinstance(table := tissue.obsm[name], pd.DataFrame):
                    subset.obsm[name] = table.loc[subset.obs_names]
        return subset

    def _get_unit(self, tissue: MuData) -> str:
        """Detect the unit again only after a record, such as an override, is replaced."""
        records = [tissue, *tissue.uns.values()]
        if self._unit is None or list(map(id, records)) != list(map(id, self._unit[0])):
            self._unit = records, detect_observation_unit(tissue).name
        return self._unit[1]

    def _get_raster(self, xy: np.ndarray) -> VoronoiRaster:
        if self._raster is None or not np.array_equal(self._raster[0], xy):
            self._raster = xy, build_voronoi_raster(xy)
        return self._raster[1]

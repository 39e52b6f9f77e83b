"""A Labels layer on which cells are annotated with napari's brush, and its script lines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from mudata import MuData
from napari.components import ViewerModel
from napari.layers import Labels, Points
from napari.utils.colormaps import DirectLabelColormap
from skimage.draw import disk

from .. import tl
from ..data.annotations import CellGroups
from ..data.tissue import coordinates
from ..data.transforms import apply_affine
from ..data.voronoi_raster import OUTSIDE, VoronoiRaster, build_voronoi_raster
from ..tl.guided_features import get_tissue_features
from .call_history import CALL_HISTORY
from .frames import build_child_layer_options, list_transform_events, set_child_matrix

# Key of `layer.metadata`
ANNOTATION_BRUSH = "annotation_brush"
# Values of the Labels layer. The names follow them.
MARKER_LABEL, FIRST_NAME_LABEL = 1, 2
# Annotations are darker than their domains, so that they show on top of them.
SHADE = 0.55
# The default brush's diameter is the larger of these, in cell spacings and in tissue widths.
BRUSH_SPACINGS, BRUSH_FRACTION = 2, 1 / 80
# In default brush diameters: the marker's radius, and the view's side around it.
MARKER_RADIUS, VIEW_SIDE = 1, 20


@dataclass(frozen=True, eq=False)
class BrushGeometry:
    cells: pd.Index
    xy: np.ndarray
    raster: VoronoiRaster
    diameter: float
    """Of the default brush, in pixels of `raster`."""

    @classmethod
    def from_tissue(cls, tissue: MuData) -> BrushGeometry:
        """Also compute the features, so that the first stroke is as fast as the others."""
        spacing, xy = get_tissue_features(tissue).feature_map.spacing, coordinates(tissue)
        raster = build_voronoi_raster(xy)
        diameter = max(BRUSH_SPACINGS * spacing, BRUSH_FRACTION * np.ptp(xy, axis=0).max())
        return cls(tissue.obs_names, xy, raster, diameter / raster.matrix[0, 0])

    def matches_tissue(self, tissue: MuData) -> bool:
        rows = self.cells.get_indexer(tissue.obs_names)
        return np.array_equal(self.xy[rows[rows >= 0]], coordinates(tissue)[rows >= 0])

    def find_pixels(self, xy: np.ndarray) -> np.ndarray:
        """Return the (row, column) of each of `xy`."""
        return np.rint(apply_affine(np.linalg.inv(self.raster.matrix), xy)).astype(int)[:, ::-1]


class AnnotationBrush:
    """Shows annotated cells, and passes each stroke's cells and name (None to erase) on."""

    def __init__(
        self,
        points: Points,
        geometry: BrushGeometry,
        on_stroke: Callable[[str | None, pd.Index], None],
    ) -> None:
        self.points, self.geometry, self._on_stroke = points, geometry, on_stroke
        self._names: list[str] = []
        self._cell_pixels = tuple(geometry.find_pixels(geometry.xy).T)
        # The layer's data, apart from any stroke in progress.
        self._rendered = np.zeros(geometry.raster.cell_rows.shape, np.uint16)
        options = build_child_layer_options(
            points, geometry.raster.matrix, {ANNOTATION_BRUSH: True}
        )
        name = f"{points.name} annotations"
        self.layer = Labels(self._rendered.copy(), name=name, opacity=0.85, **options)
        self.layer.brush_size = max(round(geometry.diameter), 1)
        for event in list_transform_events(points):
            event.connect(self._sync_transform)

    def select_name(self, name: str, colors: Mapping[str, str]) -> None:
        """Make the brush paint `name`, and colour each name by `colors`."""
        shades = {
            self._get_label(n): (*(SHADE * np.array(to_rgb(c))), 1) for n, c in colors.items()
        }
        defaults = {None: "gray", 0: "transparent", MARKER_LABEL: "white"}
        self.layer.colormap = DirectLabelColormap(color_dict=defaults | shades)
        self.layer.selected_label = self._get_label(name)

    def draw(self, annotations: CellGroups, marker: Sequence[float] | None = None) -> None:
        """Show `annotations`, and a ring around the (x, y) of `marker`."""
        # The last entry is that of `OUTSIDE`.
        labels = np.zeros(len(self.geometry.cells) + 1, np.uint16)
        for name, cells in annotations.items():
            labels[self.geometry.cells.get_indexer(cells)] = self._get_label(name)
        labels[OUTSIDE] = 0
        rendered = labels[self.geometry.raster.cell_rows]
        if marker is not None:
            [center] = self.geometry.find_pixels(np.array([marker]))
            radius, ring = MARKER_RADIUS * self.geometry.diameter, np.zeros(rendered.shape, bool)
            ring[disk(center, radius * 1.15 + 1, shape=ring.shape)] = True
            ring[disk(center, radius, shape=ring.shape)] = False
            rendered[ring & (rendered == 0)] = MARKER_LABEL
        # A fit can finish during the next stroke, whose pixels must survive.
        np.copyto(self.layer.data, rendered, where=self.layer.data == self._rendered)
        self._rendered = rendered
        self.layer.refresh(thumbnail=False)

    def center_view(self, viewer: ViewerModel, xy: Sequence[float]) -> None:
        [pixel] = self.geometry.find_pixels(np.array([xy]))
        side = VIEW_SIDE * self.geometry.diameter
        center, corner = (np.array(self.layer.data_to_world(p)) for p in (pixel, pixel + side))
        camera = viewer.scene.camera
        camera.center = tuple(center)
        camera.zoom = min(viewer.canvas.size) * np.sqrt(2) / np.linalg.norm(corner - center)

    def _get_label(self, name: str) -> int:
        if name not in self._names:
            self._names.append(name)
        return FIRST_NAME_LABEL + self._names.index(name)

    def _sync_transform(self) -> None:
        set_child_matrix(self.layer, self.points, self.geometry.raster.matrix)

    def read_stroke(self) -> bool:
        """Pass on what was painted since the last call, and return whether there was anything."""
        data = self.layer.data
        if not (is_changed := data != self._rendered).any():
            return False
        rows = np.flatnonzero(is_changed[self._cell_pixels])
        if not len(rows):  # a stroke between the centers takes the cell that it covers most
            covered = pd.Series(self.geometry.raster.cell_rows[is_changed])
            rows = covered[covered != OUTSIDE].mode().to_numpy()[:1]
        names = {0: None} | dict(enumerate(self._names, FIRST_NAME_LABEL))
        label = int(data[is_changed][0])
        data[...] = self._rendered
        if label in names and len(rows):
            self._on_stroke(names[label], self.geometry.cells[rows])
        else:
            self.layer.refresh()
        return True


def drop_superseded_fit(layer: Points) -> None:
    """Keep only the latest of two consecutive guided fits of one mode in the layer's history."""
    history = layer.metadata[CALL_HISTORY]
    fits = [call for call in history.calls[-2:] if call.function is tl.fit_guided_domains]
    if len(fits) == 2 and len({call.options.get("correct_locally") for call in fits}) == 1:
        history = replace(history, calls=(*history.calls[:-2], fits[1]))
        with layer.events.metadata.blocker():
            layer.metadata = layer.metadata | {CALL_HISTORY: history}

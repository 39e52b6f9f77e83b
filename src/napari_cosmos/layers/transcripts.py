"""A layer of the picked genes' molecules, which is redrawn for each view."""

import numpy as np
from matplotlib.colors import to_rgba_array
from mudata import MuData
from napari.components import ViewerModel
from napari.layers import Image, Points

from .. import io
from ..data.molecule_raster import rasterize_molecules
from .frames import build_child_layer_options, find_child_metadata, insert_layer, set_child_matrix
from .raster_view import TRANSPARENT_IMAGE, Viewport, get_viewport

# Key of `layer.metadata`
TRANSCRIPTS = "transcripts"
GENE_COLORS = (
    "#ff3030",
    "#30ff30",
    "#ffe020",
    "#20e0ff",
    "#ff50ff",
    "#ff9020",
    "#ffffff",
    "#9080ff",
)
# In screen pixels.
DOT_SIDE = 3


def read_molecules(tissue: MuData, gene: str, path: str | None) -> np.ndarray:
    """Return the rows x and y, sorted by x so that a view is a slice. This can run in a worker."""
    x, y = io.read_transcripts(tissue, gene, path)[["x", "y"]].to_numpy(np.float32).T
    return np.stack([x[order := x.argsort()], y[order]])


class TranscriptView:
    def __init__(self, points: Points, viewer: ViewerModel) -> None:
        self._points, self._viewer = points, viewer
        self.genes: dict[str, tuple[str, np.ndarray]] = {}
        """The color and the molecules of each gene."""
        self._viewport: Viewport | None = None
        options = build_child_layer_options(points, metadata={TRANSCRIPTS: self})
        self.layer = Image(TRANSPARENT_IMAGE, rgb=True, name="transcripts", **options)
        camera = viewer.scene.camera.events
        self._events = (camera.zoom, camera.center, viewer.canvas.events.size)
        for event in self._events:
            event.connect(self._follow_camera)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        insert_layer(viewer.layers, len(viewer.layers), self.layer)

    def add_gene(self, name: str, molecules: np.ndarray) -> None:
        used = [color for color, _ in self.genes.values()]
        self.genes[name] = min(GENE_COLORS, key=used.count), molecules
        self._redraw()

    def remove_gene(self, name: str) -> None:
        del self.genes[name]
        self._redraw()

    def _get_viewport(self) -> Viewport:
        # Molecules also lie beyond the outermost centroids.
        return get_viewport(self._viewer, self._points, 2 * self._points.size.mean())

    def _follow_camera(self) -> None:
        if self._viewport is not None and not self._viewport.covers_viewport(self._get_viewport()):
            self._redraw()

    def _redraw(self) -> None:
        if not (self.genes and len(self._points.data)):
            self._viewport, self.layer.visible = None, False
            return
        self.layer.visible = self.layer.visible or self._viewport is None
        self._viewport = view = self._get_viewport().add_margin()
        colors, genes = zip(*self.genes.values(), strict=True)
        rgba, side = to_rgba_array(colors), DOT_SIDE * view.pixel_size
        self.layer.data, matrix = rasterize_molecules(genes, rgba, view.low, view.high, side)
        set_child_matrix(self.layer, self._points, matrix)

    def _on_layer_removed(self, event: object) -> None:
        if self._points in (layers := self._viewer.layers) and self.layer in layers:
            return
        for emitter in self._events:
            emitter.disconnect(self._follow_camera)
        layers.events.removed.disconnect(self._on_layer_removed)
        self.genes.clear()
        if self.layer in layers:
            layers.remove(self.layer)


def find_transcript_view(points: Points, viewer: ViewerModel) -> TranscriptView | None:
    return find_child_metadata(points, viewer.layers, TRANSCRIPTS)

"""Two Points layers of corresponding landmarks, on the image and on the cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.components import LayerList
from napari.layers import Points

from ..data.transforms import get_scale
from ..histology.tissue_image import TissueImage
from .frames import build_child_layer_options, set_child_matrix, swap_xy

RELATIVE_POINT_SIZE = 0.02
COLORS = {"image": "#ffd60a", "cells": "#00e5ff"}


class Landmarks:
    """The active layer alternates after each click. Image landmarks move with the image."""

    def __init__(
        self, points: Points, image: TissueImage, layers: LayerList, on_change: Callable[[], object]
    ) -> None:
        self._points, self._layers, self._on_change = points, layers, on_change
        size = RELATIVE_POINT_SIZE * np.ptp(points.data, axis=0).max()
        self.on_image = self._add_layer("image", image.frame @ image.matrix, size)
        self.on_cells = self._add_layer("cells", image.frame, size)
        self._activate_next_layer()

    def _add_layer(self, side: str, matrix: np.ndarray, size: float) -> Points:
        layer = Points(
            name=f"landmarks on the {side}",
            ndim=2,
            size=size / get_scale(matrix),
            symbol="cross" if side == "image" else "ring",
            face_color=COLORS[side],
            border_color="black",
            features={"pair": np.empty(0, int)},
            text={"string": "{pair}", "color": COLORS[side], "anchor": "upper_right"},
            **build_child_layer_options(self._points, matrix),
        )
        layer.events.data.connect(self._on_data_changed)
        self._layers.append(layer)
        return layer

    def get_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return swap_xy(self.on_image.data), swap_xy(self.on_cells.data)

    @property
    def next_side(self) -> str:
        return "cells" if len(self.on_image.data) > len(self.on_cells.data) else "image"

    def sync_with_image(self, image: TissueImage) -> None:
        set_child_matrix(self.on_image, self._points, image.frame @ image.matrix)
        set_child_matrix(self.on_cells, self._points, image.frame)

    def remove_layers(self) -> None:
        for layer in (self.on_image, self.on_cells):
            layer.events.data.disconnect(self._on_data_changed)
            if layer in self._layers:
                self._layers.remove(layer)

    def _on_data_changed(self, event: Any) -> None:
        if str(event.action) in ("added", "removed", "changed"):
            event.source.features = {"pair": np.arange(len(event.source.data)) + 1}
            if str(event.action) == "added":
                self._activate_next_layer()
            self._on_change()

    def _activate_next_layer(self) -> None:
        layer = self.on_cells if self.next_side == "cells" else self.on_image
        if layer in self._layers:
            self._layers.selection.active = layer
            layer.mode = "add"

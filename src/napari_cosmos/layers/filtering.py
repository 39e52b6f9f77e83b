"""Mark the cells that a filter would remove, apply the filter to a layer, and undo it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData
from napari.components import LayerList
from napari.layers import Points

from ..data.joining import take_snapshot
from ..data.tissue import HISTOLOGY, REGIONS
from ..operations import calls
from .call_history import CALL_HISTORY
from .execution import Job, bind_function, mark_changed, record_calls, record_geometry
from .frames import build_child_layer_options, find_child_layers, insert_layer, swap_xy
from .points import TISSUE, get_layer_cells, get_layer_tissue, show_results
from .raster_view import MAX_DRAWN_POINTS

# Key of `layer.metadata`
FILTER_MARKS = "filter_marks"
MARK_COLOR = "#ff2020"


@dataclass(frozen=True, eq=False)
class LayerContent:
    positions: np.ndarray
    features: pd.DataFrame
    metadata: dict[str, Any]

    def assign_to(self, layer: Points) -> None:
        size, layer.selected_data, layer.metadata = layer.size.mean(), set(), self.metadata
        layer.data = self.positions
        layer.features, layer.size = self.features, size
        show_results(layer, self.metadata[TISSUE])


def mark_cells(layer: Points, layers: LayerList, xy: np.ndarray) -> None:
    """Draw a cross at each of `xy`, or at an even sample if they are too many to draw."""
    positions = swap_xy(xy[:: len(xy) // MAX_DRAWN_POINTS + 1])
    # Reused, as napari can crash if a layer is removed during a selection change.
    for marks in (existing := find_child_layers(layer, layers, FILTER_MARKS)):
        marks.visible, marks.data = True, positions
        marks.visible = len(positions) > 0
    if len(positions) and not existing:
        frame = build_child_layer_options(layer, metadata={FILTER_MARKS: True})
        style = {"face_color": MARK_COLOR, "border_width": 0, "size": 1.3 * layer.size.mean()}
        marks = Points(positions, name="Cells to remove", symbol="x", **style, **frame)
        insert_layer(layers, len(layers), marks)


def bind_filter(layer: Points, call: calls.Call) -> Job[tuple[pd.Index, MuData]]:
    """Return the job that gives the cells before `call`, and the tissue after it."""
    return bind_function(layer, lambda tissue: (tissue.obs_names, call.run({calls.TISSUE: tissue})))


def apply_filter(layer: Points, call: calls.Call, cells: pd.Index, tissue: MuData) -> LayerContent:
    """Show the result `tissue` of `call` on `cells`, and return the content that it replaces."""
    previous = LayerContent(layer.data, layer.features.copy(), dict(layer.metadata))
    record_geometry(layer, cells)
    record_calls(layer, [call], cells=cells)
    history = replace(layer.metadata[CALL_HISTORY], cells=tissue.obs_names)
    is_kept = get_layer_cells(layer).isin(tissue.obs_names).to_numpy()
    features = layer.features[is_kept].reset_index(drop=True)
    metadata = layer.metadata | {TISSUE: tissue, CALL_HISTORY: history}
    LayerContent(np.asfortranarray(layer.data[is_kept]), features, metadata).assign_to(layer)
    mark_changed(layer)
    return previous


def undo_filter(layer: Points, previous: LayerContent) -> None:
    """Restore `previous`, keeping the regions and the alignment from after the filter."""
    tissue, current = take_snapshot(previous.metadata[TISSUE]), get_layer_tissue(layer)
    tissue.uns |= {key: current.uns[key] for key in (REGIONS, HISTOLOGY) if key in current.uns}
    metadata = layer.metadata | {TISSUE: tissue, CALL_HISTORY: previous.metadata[CALL_HISTORY]}
    replace(previous, metadata=metadata).assign_to(layer)

"""Bind work to a layer, so that it can run in another thread and be committed afterwards.

Each `bind_` function reads the layers at once, and returns a job that no longer touches them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import is_not
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData
from napari.components import LayerList
from napari.layers import Points

from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.joining import take_snapshot
from ..data.section_record import SECTIONS
from ..data.tissue import HISTOLOGY, METHODS, REGIONS, coordinates
from ..operations.calls import TISSUE, Call
from ..operations.operation import ResultUpdate, get_operation
from .call_history import CALL_HISTORY, CallHistory, build_geometry_calls
from .pairing import Candidates, join_candidates, select_rows
from .points import get_layer_tissue, get_point_rows, has_tissue, show_results

type Job[T] = Callable[[], T]


class _LayerSnapshot:
    """The state of a layer when a job starts."""

    def __init__(self, layer: Points, candidates: Candidates = ()) -> None:
        tissue = get_layer_tissue(layer)
        # A snapshot, because another panel may modify the layer's tissue during the job.
        self.tissue = take_snapshot(tissue)
        self.rows, self.state = get_point_rows(layer), _get_layer_state(layer)
        self.external = [item for item in candidates if item.tissue is not tissue]

    def build_tissue(self) -> MuData:
        report_progress("Selecting cells", 0)
        coordinates(self.tissue)  # raise for missing coordinates, not for having no points
        return select_rows(self.tissue, self.external, self.rows)


@dataclass(frozen=True)
class PendingUpdate:
    snapshot: _LayerSnapshot
    tissue: MuData
    """The job's input."""
    result: ResultUpdate
    candidates: Candidates
    call: Call
    reads: Sequence[str]

    def _resolve_target(self, layer: Points) -> MuData:
        current = get_layer_tissue(layer)
        if not any(map(is_not, _get_layer_state(layer), self.snapshot.state, strict=False)):
            return current if self.tissue is self.snapshot.tissue else self.tissue
        # Another panel modified the layer during the job.
        missing = [item for item in self.candidates if item.name not in current.mod]
        tissue = join_candidates(current, missing, pd.Series(self.tissue.obs_names))
        for key in self.reads:
            before = _get_values(self.tissue, key, tissue.obs_names)
            if not (before.empty or before.equals(_get_values(tissue, key, tissue.obs_names))):
                raise CosmosError(f"{key} changed while the job was running; run it again.")
        return tissue

    def commit(self, layer: Points, layers: LayerList) -> None:
        tissue = self._resolve_target(layer)
        others = [other for other in layers if other != layer and has_tissue(other)]
        # A duplicate of the layer keeps the results that it shows.
        is_shared = any(get_layer_tissue(other) is tissue for other in others)
        tissue = take_snapshot(tissue) if is_shared else tissue
        self.result.commit(tissue)
        show_results(layer, tissue)
        external = {}
        for item in self.candidates:
            if item.layer != layer:
                history = item.layer.metadata[CALL_HISTORY]
                external[item.name] = history.build_load_call(item.modality, item.assay)
                item.layer.visible = False
        record_calls(layer, [self.call.drop_loaded_values()], external, self.tissue.obs_names)
        mark_changed(layer)
        layers.selection.active = layer


def _get_values(tissue: MuData, key: str, cells: pd.Index) -> pd.DataFrame:
    """Return the `obs` column or `obsm` array `key`, or an empty table if neither exists."""
    values = tissue.obs[key] if key in tissue.obs else tissue.obsm.get(key)
    return pd.DataFrame(values, tissue.obs_names).loc[cells]


def record_calls(
    layer: Points, calls: Iterable[Call], external: Any = (), cells: pd.Index | None = None
) -> None:
    """Append `calls` to the layer's history. `cells` defaults to the layer's current cells."""
    tissue = get_layer_tissue(layer)
    if cells is None:
        cells, rows = tissue.obs_names, get_point_rows(layer)
        if not np.array_equal(rows, np.arange(len(cells))):
            cells = cells[np.sort(rows[rows >= 0])]
    history = layer.metadata[CALL_HISTORY].append_calls(cells, tissue.mod, calls, external)
    _set_history(layer, history)


def replace_tissue(layer: Points, tissue: MuData, call: Call) -> None:
    """Show `tissue`, the result of `call`, in place of the layer's own."""
    record_geometry(layer)
    show_results(layer, tissue)
    record_calls(layer, [replace(call, into=TISSUE)])
    mark_changed(layer)


def _set_history(layer: Points, history: CallHistory) -> None:
    with layer.events.metadata.blocker():
        layer.metadata = layer.metadata | {CALL_HISTORY: history}


def mark_changed(layer: Points) -> None:
    _set_history(layer, replace(layer.metadata[CALL_HISTORY], revision=object()))


def has_unsaved_changes(layer: Points) -> bool:
    return not layer.metadata[CALL_HISTORY].is_saved(get_layer_tissue(layer), len(layer.data))


def record_geometry(layer: Points, cells: pd.Index | None = None) -> None:
    calls = build_geometry_calls(get_layer_tissue(layer), layer.metadata[CALL_HISTORY])
    record_calls(layer, calls, cells=cells)


def _get_layer_state(layer: Points) -> list[object]:
    """Return objects of which at least one is replaced by any modification."""
    tissue = get_layer_tissue(layer)
    records = map(tissue.uns.get, [HISTOLOGY, REGIONS, SECTIONS, *METHODS])
    return [tissue, layer.metadata[CALL_HISTORY], *records]


def bind_update(layer: Points, call: Call, candidates: Candidates = ()) -> Job[PendingUpdate]:
    """Return the job that computes `call`, an operation on `TISSUE`, with `candidates` joined."""
    snapshot, operation = _LayerSnapshot(layer, candidates), get_operation(call.function)

    def compute_update() -> PendingUpdate:
        variables = {TISSUE: (tissue := snapshot.build_tissue())}
        report_progress("Starting", 0)
        update = call.evaluate(operation.compute, variables)
        reads = call.evaluate(operation.get_read_keys, variables)
        return PendingUpdate(snapshot, tissue, update, candidates, call, reads)

    return compute_update


def bind_function[T](layer: Points, function: Callable[[MuData], T]) -> Job[T]:
    """Return the job that calls `function` on the layer's tissue, without deleted points."""
    snapshot = _LayerSnapshot(layer)
    return lambda: function(snapshot.build_tissue())

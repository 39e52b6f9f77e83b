"""Find the modalities that can join a layer's cells.

napari opens dropped files one at a time, so the assays of one section arrive as separate layers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from napari.layers import Layer, Points

from ..data.joining import Part, join_parts, make_unique_names
from ..data.tissue import (
    get_recorded_preparation,
    get_source_paths,
    get_stored_coordinates,
    has_coordinates,
)
from .points import get_layer_tissue, has_tissue


@dataclass(frozen=True)
class ModalityCandidate:
    """A modality of the selected layer, or of another layer with the same cells."""

    layer: Points
    tissue: MuData
    modality: str
    name: str
    """Unique among the candidates."""
    suggested: bool

    @property
    def assay(self) -> AnnData:
        return self.tissue.mod[self.modality]

    @property
    def path(self) -> str | None:
        return get_source_paths(self.tissue).get(self.modality)

    def to_part(self) -> Part:
        return Part({self.name: self.assay}, {self.name: self.path} if self.path else {})


Candidates = Sequence[ModalityCandidate]


def list_modality_candidates(layer: Points, layers: Iterable[Layer]) -> list[ModalityCandidate]:
    """List the layer's modalities, then those of other layers that share cells with it."""
    tissue = get_layer_tissue(layer)
    trained = get_recorded_preparation(tissue)
    candidates = [
        ModalityCandidate(layer, tissue, name, name, suggested=name in trained or not trained)
        for name, assay in tissue.mod.items()
        if assay.n_vars
    ]
    others = [(other, get_layer_tissue(other)) for other in filter(has_tissue, layers)]
    overlapping = [
        (is_same_section(tissue, other_tissue), other, other_tissue)
        for other, other_tissue in others
        if other_tissue is not tissue and other_tissue.obs_names.isin(tissue.obs_names).any()
    ]
    # This section's layers first, so that their modalities keep their names.
    for is_same, other, other_tissue in sorted(overlapping, key=lambda each: not each[0]):
        for modality in other_tissue.mod:
            is_new = not any(_is_same_modality(item, other_tissue, modality) for item in candidates)
            if is_new and other_tissue.mod[modality].n_vars:
                _, renamed = make_unique_names([[item.name for item in candidates], [modality]])
                name = renamed[modality]
                suggested = is_same and not trained and name == modality
                candidates.append(ModalityCandidate(other, other_tissue, modality, name, suggested))
    return candidates


def _is_same_modality(candidate: ModalityCandidate, tissue: MuData, modality: str) -> bool:
    path = get_source_paths(tissue).get(modality)
    same_file = path is not None and candidate.path == path
    return candidate.assay is tissue.mod[modality] or (same_file and candidate.modality == modality)


def is_same_section(first: MuData, second: MuData) -> bool:
    """Compare cell names, directories and coordinates, as Visium and DBiT reuse barcodes."""
    shared = first.obs_names.intersection(second.obs_names)
    nested = len(shared) == min(first.n_obs, second.n_obs)
    if shared.empty or not (nested or _get_directories(first) & _get_directories(second)):
        return False
    if not (has_coordinates(first) and has_coordinates(second)):
        return True
    first_xy, second_xy = (get_stored_coordinates(each, shared) for each in (first, second))
    return np.allclose(first_xy, second_xy)


def _get_directories(tissue: MuData) -> set[Path]:
    return {Path(path).parent for path in get_source_paths(tissue).values()}


def _is_subset(names: pd.Index, cells: pd.Series) -> bool:
    """Avoid hashing where possible, because it holds the GIL and blocks the UI thread."""
    if len(cells) < len(names):
        return False
    return names.equals(pd.Index(cells, dtype=names.dtype)) or bool(names.isin(cells).all())


def join_candidates(tissue: MuData, candidates: Candidates, cells: pd.Series) -> MuData:
    """Join `candidates` and subset to `cells`. Return `tissue` itself if nothing changes."""
    external = [item.to_part() for item in candidates if item.tissue is not tissue]
    if not external and not tissue.is_view and _is_subset(tissue.obs_names, cells):
        return tissue
    return join_parts([Part.from_tissue(tissue), *external], only_cells=pd.Index(cells.dropna()))


def select_rows(tissue: MuData, candidates: Candidates, rows: np.ndarray) -> MuData:
    """Like `join_candidates`, for the result of `get_point_rows`."""
    is_complete = np.array_equal(rows, np.arange(tissue.n_obs))
    if is_complete and not tissue.is_view and all(item.tissue is tissue for item in candidates):
        return tissue
    return join_candidates(tissue, candidates, pd.Series(tissue.obs_names[rows[rows >= 0]]))

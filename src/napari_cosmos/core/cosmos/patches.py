"""Tiles of the tissue with their halo. A small tissue is one patch with no halo."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..components import compute_rms_norm
from .device import upload
from .fitted import EncoderInput
from .graph import SpatialGraph
from .params import CosmosParams
from .smoothing import ENCODER_HOP_COUNT, Scales
from .sparse import Matrix, SparseMatrix

# At the finest scale, each layer still takes this share from the neighbors.
MIN_MIXING = 0.2


@dataclass(frozen=True, eq=False)
class Tiling:
    """The matrices and graph from which patches are extracted."""

    matrices: Sequence[Matrix]
    inputs: Sequence[EncoderInput]
    graph: SpatialGraph
    params: CosmosParams
    smoothing: int
    targets: Tensor | None = None
    """What the embedding must reconstruct: centered, with a mean squared norm of 1."""

    @cached_property
    def propagation(self) -> SparseMatrix:
        is_symmetric = self.params.graph == "symmetric"
        mixing = max(
            Scales.from_smoothing(self.smoothing).encoder_hop_count / ENCODER_HOP_COUNT, MIN_MIXING
        )
        return self.graph.build_propagation(
            self.params.n_neighbors, is_symmetric=is_symmetric, mixing=mixing
        )

    @property
    def average(self) -> SparseMatrix:
        return self.graph.get_average(self.params.n_neighbors)

    def compute_features(self, index: int, rows: Tensor | slice) -> Matrix:
        """Return the input of encoder `index` for `rows`."""
        fitted = self.inputs[index]
        matrix = self.matrices[fitted.modality][rows]
        return matrix if fitted.is_direct else fitted.components(matrix)


class Patch:
    """The cells in `core`, which is sorted, and then the others that their encoding depends on."""

    def __init__(self, tiling: Tiling, core: np.ndarray) -> None:
        space, device = tiling.graph.space, tiling.graph.device
        self.tiling, self.core = tiling, upload(core, device).long()
        self.rows = _add_halo(self.core, tiling.average)
        self.features = [tiling.compute_features(i, self.rows) for i in range(len(tiling.inputs))]
        # The weights are those of the whole graph, so that the core is encoded exactly.
        self.graph = self._take_subgraph(tiling.propagation)
        xy = space.xy[core].T.astype(float, order="C")
        # Stage coordinates can be too large for float32 to distinguish cells.
        xy -= xy.min(axis=1, keepdims=True)
        self.xy = upload((xy / (xy.max() or 1)).T, device)
        self.sections = upload(space.sections[core], device)

    @cached_property
    def local_averages(self) -> list[Tensor]:
        """Each modality's two-hop averages in the core, centered, with its prior as RMS norm."""
        average, averages = self._take_subgraph(self.tiling.average), []
        for each, features in zip(self.tiling.inputs, self.features, strict=True):
            components: Array = each.components(features) if each.is_direct else features
            values = (average @ (average @ components))[: len(self.core)]
            values -= values.mean(0)
            averages.append(values * (each.prior / compute_rms_norm(values)))
        return averages

    @cached_property
    def targets(self) -> Tensor:
        assert self.tiling.targets is not None, "only a tiling with targets reconstructs"
        return self.tiling.targets[self.core]

    def _take_subgraph(self, graph: SparseMatrix) -> SparseMatrix:
        if len(self.core) == graph.shape[0]:
            return graph
        subgraph = graph[self.rows].take_columns(self.rows)
        subgraph.is_symmetric = graph.is_symmetric
        return subgraph


def _add_halo(core: Tensor, links: SparseMatrix) -> Tensor:
    if len(core) == links.shape[0]:
        return core
    is_reached = torch.zeros(links.shape[0], dtype=torch.bool, device=core.device)
    rings = [core]
    for _ in range(ENCODER_HOP_COUNT):
        is_reached.index_fill_(0, rings[-1], True)
        linked = links[rings[-1]].indices
        rings.append(linked[~is_reached[linked]].unique().long())
    return torch.cat(rings)

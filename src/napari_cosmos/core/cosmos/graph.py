"""Spatial neighbor graphs on a device."""

import torch
from torch import Tensor

from ..progress import report_progress
from ..space import SAMPLE_TILE_SIZE, SpatialIndex
from .device import upload
from .geometric import gcn_norm
from .sparse import SparseMatrix, compute_keys


class SpatialGraph:
    """Builds each matrix of a `space` once. Only the k-d tree search runs on the host."""

    def __init__(self, space: SpatialIndex, device: torch.device) -> None:
        self.space, self.device = space, device
        self._averages: dict[tuple[int, bool], SparseMatrix] = {}
        self._samples: dict[tuple[int, int], tuple[Tensor, SpatialGraph]] = {}

    def __len__(self) -> int:
        return len(self.space)

    def get_sample(
        self, sample_cells: int, tile_size: int = SAMPLE_TILE_SIZE
    ) -> "tuple[Tensor, SpatialGraph]":
        """Return the indices of `SpatialIndex.sample`, and the graph of those cells alone."""
        if (key := (sample_cells, tile_size)) not in self._samples:
            rows = self.space.sample(*key)
            if len(rows) == len(self):
                return upload(rows, self.device), self
            graph = SpatialGraph(self.space[rows], self.device)
            self._samples[key] = upload(rows, self.device).long(), graph
        return self._samples[key]

    def get_average(self, n_neighbors: int, *, with_self: bool = True) -> SparseMatrix:
        """Return the matrix that averages over each cell's neighbours, linked both ways."""
        if (key := (n_neighbors, with_self)) not in self._averages:
            if with_self or (n_neighbors, True) not in self._averages:
                links = self._link_cells(n_neighbors, is_symmetric=True, with_self=with_self)
            else:
                looped = self._averages[n_neighbors, True]
                links = looped.replace_data((looped.indices != looped.row_indices).float())
            counts = links.sum(axis=1).clamp_min(1)
            weights = links.data / counts.index_select(0, links.row_indices)
            self._averages[key] = links.replace_data(weights)
        return self._averages[key]

    def build_propagation(
        self, n_neighbors: int, *, is_symmetric: bool, mixing: float = 1
    ) -> SparseMatrix:
        """Return the GCN-normalized adjacency with self loops; row i sums the cells listing i.

        It is blended with the identity, which has the weight 1 - `mixing`.
        """
        if is_symmetric:
            links = self.get_average(n_neighbors)
        else:
            links = self._link_cells(n_neighbors, is_symmetric=False, with_self=True)
        edges = torch.stack([links.indices, links.row_indices]).long()
        weights = gcn_norm(edges, num_nodes=len(self), add_self_loops=False)[1]
        if mixing < 1:
            weights = mixing * weights + (1 - mixing) * (links.indices == links.row_indices)
        return SparseMatrix(weights, links.indices, links.indptr, links.shape, is_symmetric)

    def _link_cells(self, n_neighbors: int, *, is_symmetric: bool, with_self: bool) -> SparseMatrix:
        sources, targets = upload(self.space.list_edges(n_neighbors), self.device)
        pairs = [(targets, sources)]
        if is_symmetric:
            pairs.append((sources, targets))
        if with_self:
            pairs.append((cells := torch.arange(len(self), device=self.device), cells))
        shape = (len(self), len(self))
        keys = torch.cat([compute_keys(*pair, shape) for pair in pairs])
        return SparseMatrix.from_keys(keys.sort().values.unique_consecutive(), shape)


def apply_repeatedly(average: SparseMatrix, values: Tensor, hop_count: int) -> Tensor:
    for hop in range(hop_count):
        report_progress("Smoothing", hop / hop_count)
        values = average @ values
    return values

"""Score, merge and sharpen partitions by each cell's unsmoothed values and neighbor labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..components import compute_pca_scores
from ..progress import progress_range, split_progress
from .graph import SpatialGraph, apply_repeatedly
from .mixture import PottsPrior, average_memberships, encode_one_hot, fit_mixtures
from .params import CosmosParams
from .smoothing import Scales, build_layer_average
from .sparse import SparseMatrix

BORDER_NEIGHBOR_COUNT = 12
VIEW_COMPONENT_COUNT = 16
# Relative to the border cost. Below 1, no single cell can differ from all of its neighbours, so a
# scattered cell type makes no domain.
MAX_EVIDENCE = 0.65
# The weight of the fraction of within-label edges, relative to the fit to unsmoothed values.
COMPACTNESS_WEIGHT = 1.5
MIN_POSTERIOR = 1e-3


@dataclass(frozen=True, eq=False)
class ClusteringInputs:
    """The spatial graph, the cells' unsmoothed factors, and their smoothing scale."""

    graph: SpatialGraph
    own: Tensor
    smoothing: int
    has_pattern: bool = True

    @cached_property
    def layer_average(self) -> SparseMatrix:
        return build_layer_average(self.own, self.graph, self.smoothing)

    def compute_views(self, embedding: Tensor, rows: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return `rows` of `embedding` and `own` at each scale, and all rows of the second view."""
        scales, views = Scales.from_smoothing(self.smoothing), []
        components = compute_pca_scores(embedding, VIEW_COMPONENT_COUNT)
        for values, hop_count in (components, scales.encoder_hop_count), (self.own, 0):
            for scale, bounds in split_progress(scales):
                with progress_range(*bounds):
                    values = apply_repeatedly(self.layer_average, values, scale - hop_count)
                views.append(values[rows])
                hop_count = scale
                if len(views) == 2:
                    points = values
        return views, points


def get_border_cost(params: CosmosParams, smoothing: int) -> float:
    """Where cells need no smoothing, a prior on their neighbors would erase thin structures."""
    return params.border_cost if smoothing > 1 else 0


class PottsSmoother:
    """A Potts model over batches of labels below `count`, of shape partitions x cells."""

    def __init__(self, values: Tensor, average: SparseMatrix | None, cost: float) -> None:
        self.values, self.average, self.cost = values - values.mean(0), average, cost

    @classmethod
    def from_graph(cls, values: Tensor, graph: SpatialGraph | None, cost: float) -> Self:
        if graph is None:
            return cls(values, None, 0)
        return cls(values, graph.get_average(BORDER_NEIGHBOR_COUNT, with_self=False), cost)

    def select_cells(self, cells: Tensor) -> "PottsSmoother":
        assert self.average is not None, "a smoother without a graph has no cost, so is not used"
        if len(cells) == len(self.values):
            return self
        return PottsSmoother(self.values[cells], self.average[cells].take_columns(cells), self.cost)

    def sharpen(
        self, labels: Tensor, count: int, iterations: int = 6, *, keeps_labels: bool = True
    ) -> Tensor:
        """With `keeps_labels`, a partition that would lose a label is returned unchanged."""
        if self.average is None or not self.cost:
            return labels
        prior = PottsPrior(self.average, self.cost, MAX_EVIDENCE * self.cost)
        sharpened = fit_mixtures(
            self.values, encode_one_hot(labels, count), iterations, prior
        ).labels
        if not keeps_labels:
            return sharpened
        # A domain that only the embedding resolves must not be lost.
        is_lost = find_present_labels(labels, count) & ~find_present_labels(sharpened, count)
        return torch.where(is_lost.any(1, keepdim=True), labels, sharpened)

    def merge(self, labels: Tensor, count: int, target_count: int) -> Tensor:
        """Merge the least separable label pairs, and renumber the labels below `target_count`."""
        members = encode_one_hot(labels, count)
        posteriors = fit_mixtures(self.values, members, 1).posteriors
        identity = torch.eye(count, device=labels.device)
        indices = torch.arange(count, device=labels.device)
        for _ in range(count - target_count):
            sizes = members.mean(2, keepdim=True)
            own_posterior = (members * posteriors).sum(1, keepdim=True).clamp_min(MIN_POSTERIOR)
            # The increase in each cell's log posterior, less that expected by chance.
            gain = members @ (posteriors / own_posterior).log1p_().mT / labels.shape[1]
            gain -= sizes * (sizes.mT / sizes).log1p()
            gain += COMPACTNESS_WEIGHT * self._compute_contacts(members)
            is_pair = (sizes * sizes.mT > 0).triu(1)
            best = torch.where(is_pair, gain + gain.mT, -torch.inf).flatten(1).argmax(1, True)
            is_merged = (indices == best % count) & ((sizes > 0).sum(1) > target_count)
            mapping = torch.where(is_merged, best // count, indices)
            labels, merging = mapping.gather(1, labels), identity[mapping].mT
            members, posteriors = merging @ members, merging @ posteriors
        return (find_present_labels(labels, count).cumsum(1) - 1).gather(1, labels)

    def _compute_contacts(self, members: Tensor) -> Tensor:
        """Return the fraction of all edges that lead from each label to each other."""
        if self.average is None:
            return members.new_zeros(*members.shape[:2], members.shape[1])
        return members @ average_memberships(self.average, members).mT / members.shape[2]


def find_present_labels(labels: Tensor, count: int) -> Tensor:
    """Return a mask of shape partitions x `count`."""
    is_present = torch.zeros(len(labels), count, dtype=torch.bool, device=labels.device)
    return is_present.scatter_(1, labels, True)

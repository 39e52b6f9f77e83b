"""Choose a tissue's smoothing scale without labels, and smooth along its layers."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..progress import progress_range
from .device import upload
from .graph import SpatialGraph, apply_repeatedly
from .sparse import SparseMatrix

CANDIDATES = (1, 2, 3, 5, 8, 13, 21, 34, 55)
NEIGHBOR_COUNT, LAYER_NEIGHBOR_COUNT = 6, 12
FACTOR_COUNT = 8
HIDDEN_FRACTION = 0.03
# Folds are added until they hide about this many cells in all.
HIDDEN_CELL_COUNT, MAX_FOLD_COUNT = 1000, 16
# Wide enough that most cells are further from a tile's edge than the largest scale reaches.
TILE_SIZE = 2500
ORIENTATION_HOP_FACTOR = 4
CROSS_LAYER_PENALTY = 4
ENCODER_HOP_COUNT = 2


class Scales(NamedTuple):
    """Rounds of neighbor averaging: the chosen scale and its neighbors in the Fibonacci series."""

    fine: int
    middle: int
    coarse: int

    @classmethod
    def from_smoothing(cls, smoothing: int) -> Self:
        fine = int(0.62 * smoothing + 0.15)
        return cls(fine, smoothing, smoothing + max(fine, 1))

    @property
    def encoder_hop_count(self) -> int:
        """The rounds that the encoder's two layers perform."""
        return min(self.fine, ENCODER_HOP_COUNT)


def choose_smoothing(factors: Tensor, graph: SpatialGraph, sample_cells: int) -> int:
    """Return the scale at which the surroundings best predict the factors of hidden cells."""
    rows, graph = graph.get_sample(sample_cells, TILE_SIZE)
    average, values = graph.get_average(NEIGHBOR_COUNT), factors[rows, :FACTOR_COUNT]
    fold_count = min(int(HIDDEN_CELL_COUNT / HIDDEN_FRACTION / len(rows)) + 1, MAX_FOLD_COUNT)
    draws = np.random.default_rng(0).random((len(rows), fold_count)) < HIDDEN_FRACTION
    cells, folds = upload(np.array(draws.nonzero()), graph.device)
    # Adjacent cells share technical noise, such as diffused transcripts, so they are hidden too.
    is_visible = (average @ upload(draws.astype(np.float32), graph.device) == 0)[:, :, None]
    sums = torch.nn.functional.pad(values, (0, 1), value=1)[:, None] * is_visible
    best, best_error, hop_count = CANDIDATES[0], np.inf, 0
    for candidate in CANDIDATES:
        with progress_range(0, 0, "Choosing the smoothing"):
            smoothed = apply_repeatedly(average, sums.flatten(1), candidate + 1 - hop_count)
        sums, hop_count = smoothed.view_as(sums), candidate + 1
        hidden = sums[cells, folds]
        predictions = hidden[:, :-1] / hidden[:, -1:].clamp_min(1e-12)
        if (error := float((values[cells] - predictions).square().sum())) >= best_error:
            break
        best, best_error = candidate, error
    return best


def build_layer_average(factors: Tensor, graph: SpatialGraph, smoothing: int) -> SparseMatrix:
    """Return a neighbor average that mixes cells along the layers of `factors`, not across them."""
    xy = upload(graph.space.xy - graph.space.xy.mean(axis=0), graph.device)
    links = graph.get_average(NEIGHBOR_COUNT)
    with progress_range(0, 0.3):
        smoothed = apply_repeatedly(links, factors[:, :FACTOR_COUNT], smoothing)
    offsets = _compute_offsets(links, xy)
    lengths = torch.hypot(*offsets)
    if not len(lengths := lengths[lengths > 0]):
        return links
    spacing = lengths.median()
    dx, dy = (
        (stencil := links.replace_data(links.data * offset / spacing)) @ smoothed
        - stencil.sum(axis=1)[:, None] * smoothed
        for offset in offsets
    )
    structure = torch.stack([(dx * dx).sum(1), (dx * dy).sum(1), (dy * dy).sum(1)], dim=1)
    with progress_range(0.3, 1):
        xx, mixed, yy = apply_repeatedly(links, structure, ORIENTATION_HOP_FACTOR * smoothing).T
    # The squared offset along the main gradient, times the structure tensor's coherence.
    trace = (xx + yy).clamp_min(1e-20)
    cosine, sine = (xx - yy) / trace, 2 * mixed / trace
    links = graph.get_average(LAYER_NEIGHBOR_COUNT)
    x, y = (offset.div_(spacing) for offset in _compute_offsets(links, xy))
    coherence, cosine, sine = (
        each.index_select(0, links.row_indices)
        for each in (torch.hypot(cosine, sine), cosine, sine)
    )
    squared = x * x + y * y
    across = coherence.mul_(squared).addcmul_(cosine, x * x - y * y).div_(2).addcmul_(sine, x * y)
    weights = squared.div_(-2).sub_(across, alpha=CROSS_LAYER_PENALTY).clamp_min_(-30).exp_()
    totals = links.replace_data(weights).sum(axis=1)
    return links.replace_data(weights.div_(totals.index_select(0, links.row_indices)))


def _compute_offsets(links: SparseMatrix, xy: Tensor) -> list[Tensor]:
    return [
        axis.index_select(0, links.indices).sub_(axis.index_select(0, links.row_indices))
        for axis in xy.T.contiguous()
    ]

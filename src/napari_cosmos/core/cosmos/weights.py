"""Modality weights by weighted nearest neighbours (WNN; Hao et al. 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..progress import progress_range, report_progress, split_progress
from ..sampling import sample_row_indices
from .device import split_rows, upload
from .neighbors import (
    average_neighbors,
    compute_pair_distances,
    find_nearest_neighbors,
    find_sample_neighbors,
)
from .sparse import SparseMatrix, compute_keys

STAGE = "Weighing modalities"
CROSS_AFFINITY_FLOOR = 1e-4
MIN_BANDWIDTH = 1e-6


def compute_sampled_weights(
    embeddings: Sequence[Tensor], n_neighbors: int, sample_size: int
) -> Tensor:
    """Compute the weights of `sample_size` cells; the others average their nearest of those."""
    cell_count = len(embeddings[0])
    if len(embeddings) == 1:
        return embeddings[0].new_ones(cell_count, 1)
    rows = upload(sample_row_indices(cell_count, sample_size), embeddings[0].device)
    fraction = len(rows) / (len(rows) + (cell_count - len(rows)) / 40)
    with progress_range(0, fraction):
        weights = compute_modality_weights([points[rows] for points in embeddings], n_neighbors)
    with progress_range(fraction, 1, STAGE):
        return average_neighbors(
            find_sample_neighbors(torch.cat(list(embeddings), dim=1), rows), weights
        )


def compute_modality_weights(embeddings: Sequence[Tensor], n_neighbors: int) -> Tensor:
    """Return weights, cells x modalities, that sum to 1. `n_neighbors` counts the cell itself.

    A modality has more weight where its own neighbours predict a cell better than the others' do.
    """
    neighbors, bandwidths = [], []
    for points, (start, end) in split_progress(embeddings):
        middle = (start + end) / 2
        with progress_range(start, middle, STAGE):
            neighbors.append(find_nearest_neighbors(points, n_neighbors - 1))
        with progress_range(middle, end):
            bandwidths.append(_compute_bandwidths(points, neighbors[-1]))

    scores = []
    for index, points in enumerate(embeddings):
        closest = torch.linalg.vector_norm(points - points[neighbors[index][:, 0]], dim=1)
        scale = (bandwidths[index] - closest).clamp_min(MIN_BANDWIDTH)
        predictions = torch.stack([average_neighbors(each, points) for each in neighbors])
        errors = torch.linalg.vector_norm(points - predictions, dim=2)
        affinities = list(torch.exp(-(errors - closest).clamp_min(0) / scale))
        within = affinities.pop(index)
        scores.append((within / (torch.stack(affinities) + CROSS_AFFINITY_FLOOR)).logsumexp(0))
    return torch.stack(scores, dim=1).softmax(1)


def _compute_bandwidths(points: Tensor, neighbors: Tensor) -> Tensor:
    """Return each cell's mean distance to the farthest cells with the least neighbor overlap."""
    cell_count, size, device = len(points), neighbors.shape[1] + 1, points.device
    members = torch.cat([torch.arange(cell_count, device=device)[:, None], neighbors], dim=1).int()
    starts = torch.arange(cell_count + 1, device=device, dtype=members.dtype) * size
    ones = points.new_ones(members.numel())
    reverse_neighbors = SparseMatrix(ones, members.flatten(), starts, (cell_count, cell_count)).T
    # Identical cells share their neighbours, so a row can overlap every other.
    max_overlap_count = int(reverse_neighbors.indptr.diff()[members].sum(1).max())
    bandwidths = points.new_empty(cell_count)
    for batch in split_rows(cell_count, max_overlap_count / 2, device):
        report_progress(STAGE, batch.start / cell_count)
        shape = (batch.stop - batch.start, cell_count)
        paths = reverse_neighbors[members[batch].flatten()]
        keys = compute_keys(paths.row_indices // size, paths.indices, shape).sort().values
        keys, overlaps = keys.unique_consecutive(return_counts=True)
        rows = keys // cell_count
        histogram = (rows * (size + 1) + overlaps).bincount(minlength=shape[0] * (size + 1))
        # The (size + 1)th smallest overlap; past every overlap where there are fewer.
        cutoffs = (histogram.view(shape[0], -1).cumsum(1) <= size).sum(1)
        pairs = SparseMatrix.from_keys(keys[overlaps <= cutoffs.index_select(0, rows)], shape)
        rows, counts = pairs.row_indices, pairs.indptr.diff()
        distances = compute_pair_distances(points, rows + batch.start, pairs.indices)
        ranks = torch.arange(len(rows), device=device) - pairs.indptr.index_select(0, rows)
        padded = SparseMatrix(
            distances, ranks, pairs.indptr, (shape[0], max(int(counts.max()), size))
        )
        bandwidths[batch] = padded.to_dense().topk(size).values.sum(1) / counts.clamp_max(size)
    return bandwidths

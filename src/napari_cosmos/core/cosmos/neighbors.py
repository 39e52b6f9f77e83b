"""Nearest neighbours in an embedding: exact within a sample, and approximate from all cells."""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ..components import fit_pca
from ..progress import progress_range, report_progress
from ..search import STAGE, search_exhaustively, select_smallest
from .device import split_rows
from .sparse import SparseMatrix

SEARCHED_COMPONENT_COUNT = 20
SAMPLE_NEIGHBOR_COUNT = 5
# A query is compared with this many times the samples that an average centroid holds.
CANDIDATE_FACTOR = 12
LLOYD_ITERATIONS = 2
QUERY_TILE_SIZE = 64


def find_nearest_neighbors(points: Tensor, count: int) -> Tensor:
    """Return the indices of each point's `count` nearest other points, nearest first."""
    centered = points - points.mean(0)
    count = min(count, len(points) - 1)
    chunks = split_rows(len(points), len(points), points.device)
    return search_exhaustively(centered, centered, count, chunks, excludes_diagonal=True)


def find_approximate_neighbors(points: Tensor, samples: Tensor, count: int) -> Tensor:
    """Return the indices of `count` near `samples` for each of `points`, nearest first.

    This is an inverted file index: a point searches only the candidates of its nearest centroid.
    """
    projection = fit_pca(samples, SEARCHED_COMPONENT_COUNT)
    points, samples, count = projection(points), projection(samples), min(count, len(samples))
    candidate_count = max(math.isqrt(CANDIDATE_FACTOR * len(samples)), 4 * count)
    if len(samples) <= 4 * candidate_count:
        return _search_on_device(points, samples, count)

    with progress_range(0, 0.1):
        centroids, candidates = _build_index(samples, candidate_count)
    with progress_range(0.1, 0.5):
        assigned = _search_on_device(points, centroids, 1)[:, 0]
    tiles, tile_centroids, positions = _group_into_tiles(assigned, len(centroids))
    keys = samples[candidates].mT.contiguous()
    half_norms = keys.square().sum(1, keepdim=True) / 2
    neighbor_batches = []
    for batch in split_rows(len(tiles), QUERY_TILE_SIZE * candidate_count, points.device):
        report_progress(STAGE, 0.5 + batch.start / len(tiles) / 2)
        lists = tile_centroids[batch]
        scores = torch.baddbmm(half_norms[lists], points[tiles[batch]], keys[lists], alpha=-1)
        nearest = select_smallest(scores.flatten(0, 1), count).view(len(lists), -1)
        neighbor_batches.append(candidates[lists].gather(1, nearest).view(-1, count))
    return torch.cat(neighbor_batches)[positions]


def find_sample_neighbors(points: Tensor, sample_indices: Tensor) -> Tensor:
    """Return neighbors as indices into `sample_indices`; a sampled cell maps to itself."""
    own_indices = torch.arange(len(sample_indices), device=points.device)[:, None]
    if len(sample_indices) == len(points):
        return own_indices
    neighbors = find_approximate_neighbors(points, points[sample_indices], SAMPLE_NEIGHBOR_COUNT)
    neighbors[sample_indices] = own_indices
    return neighbors


def average_neighbors(neighbors: Tensor, values: Tensor) -> Tensor:
    """Return the mean of the rows of `values` that each row of `neighbors` lists."""
    return embedding_bag(neighbors, values.contiguous(), mode="sum").div_(neighbors.shape[1])


def compute_pair_distances(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return the distance from `points[first[i]]` to `points[second[i]]`, for every i."""
    distances = points.new_empty(len(first))
    for rows in split_rows(len(first), 8 * points.shape[1], points.device):
        differences = points.index_select(0, first[rows]).sub_(points.index_select(0, second[rows]))
        distances[rows] = torch.linalg.vector_norm(differences, dim=1)
    return distances


def _search_on_device(
    queries: Tensor, points: Tensor, count: int, offsets: Tensor | float = 0
) -> Tensor:
    chunks = split_rows(len(queries), len(points), queries.device)
    return search_exhaustively(queries, points, count, chunks, offsets)


def _build_index(samples: Tensor, candidate_count: int) -> tuple[Tensor, Tensor]:
    """Return k-means centroids, and for each its own samples followed by those nearest its cell."""
    centroids = samples[:: max(candidate_count // CANDIDATE_FACTOR, 1)]
    indices = torch.arange(len(samples), device=samples.device)
    for iteration in range(LLOYD_ITERATIONS + 1):
        with progress_range(0, 0):
            assigned = _search_on_device(samples, centroids, 1)[:, 0]
        if iteration < LLOYD_ITERATIONS:
            shape, ones = (len(centroids), len(samples)), samples.new_ones(len(samples))
            members = SparseMatrix.from_entries(assigned, indices, ones, shape)
            centroids = members @ samples / members.sum(axis=1).clamp_min(1)[:, None]
    offsets = (samples - centroids[assigned]).square().sum(1)
    return centroids, _search_on_device(centroids, samples, candidate_count, offsets)


def _group_into_tiles(labels: Tensor, label_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return padded tiles of indices of one label, their labels, and the position of each index."""
    sorted_labels, order = labels.int().sort(stable=True)
    sizes = labels.bincount(minlength=label_count)
    padding = -sizes % QUERY_TILE_SIZE
    shifts = pad(padding.cumsum(0), (1, 0))
    positions = torch.empty_like(order)
    positions[order] = torch.arange(len(order), device=order.device) + shifts[sorted_labels]
    tile_labels = torch.repeat_interleave((sizes + padding) // QUERY_TILE_SIZE)
    tiles = order.new_zeros(len(tile_labels) * QUERY_TILE_SIZE)
    tiles[positions] = torch.arange(len(order), device=order.device)
    return tiles.view(-1, QUERY_TILE_SIZE), tile_labels, positions

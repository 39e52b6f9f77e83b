"""The weighted neighbour graph of an embedding, for Leiden and for diffusion."""

import math

import scipy.sparse as sp
import torch
from torch import Tensor

from ..adjacency import build_adjacency
from ..arrays import download
from .neighbors import compute_pair_distances, find_nearest_neighbors

BISECTION_COUNT = 24


def build_affinity_graph(embedding: Tensor, n_neighbors: int) -> sp.csr_array:
    """Return UMAP's fuzzy graph (McInnes et al. 2018) on the host, as scanpy's `neighbors` does.

    scanpy's route imports umap, which takes up to a minute to compile. `n_neighbors` counts the
    cell itself.
    """
    neighbors = find_nearest_neighbors(embedding, n_neighbors - 1).sort(dim=1).values
    cell_count, count = neighbors.shape
    cells = torch.arange(cell_count, device=embedding.device).repeat_interleave(count)
    distances = compute_pair_distances(embedding, cells, neighbors.flatten()).view(-1, count)
    excess = (distances - distances.amin(1, keepdim=True)).T.contiguous()

    # Each cell's scale is such that its memberships sum to log2(n_neighbors).
    log_scale, step = excess.new_full((cell_count,), -7), 4.0
    for _ in range(BISECTION_COUNT):
        membership = (excess / -log_scale.exp()).clamp_min_(-30).exp_()
        log_scale.sub_((membership.sum(0) - math.log2(count + 1)).sign_(), alpha=step)
        step /= 2
    directed = build_adjacency(download(neighbors), download(membership.T))
    transposed = directed.T.tocsr()
    return directed + transposed - directed * transposed

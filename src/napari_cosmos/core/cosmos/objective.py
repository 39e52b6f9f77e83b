"""The terms of the loss: Deep Graph Infomax, the spatial penalty and reconstruction."""

import torch
from torch import Tensor
from torch.nn import functional

from .device import upload

SAMPLE_SIZE = 256


def compute_infomax_loss(views: Tensor, discriminator: Tensor) -> Tensor:
    """Return the loss of classifying real (`views[:, 0]`) and shuffled (`views[:, 1]`) cells.

    This is twice the paper's equation 7, the scale on which its authors chose alpha.
    """
    summary = views.mean(0)[0].sigmoid()
    real, shuffled = (views @ (discriminator @ summary)).unbind(1)
    return functional.softplus(-real).mean() + functional.softplus(shuffled).mean()


def compute_spatial_penalty(
    embedding: Tensor, xy: Tensor, sections: Tensor, generator: torch.Generator
) -> Tensor:
    """Estimate equation 8 from the pairs between two random sets of cells.

    It is high when cells far apart in one section are close in the embedding.
    """
    cells = upload(torch.randint(len(xy), (2 * SAMPLE_SIZE,), generator=generator), xy.device)
    mask = sections[cells[:SAMPLE_SIZE], None] == sections[cells[SAMPLE_SIZE:]]
    spatial_distances = _compute_relative_distances(xy[cells], mask)
    # On CUDA, the gradient of index_select adds a repeated cell's terms in any order.
    latent_distances = _compute_relative_distances(functional.embedding(cells, embedding), mask)
    return (spatial_distances * (1 - latent_distances)).sum() / mask.sum().clamp_min(1)


def compute_reconstruction_loss(embedding: Tensor, decoder: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error of decoding `targets`, whose mean squared norm is 1."""
    centered = embedding - embedding.mean(0)
    # Expanded, so that no cells x targets tensor is allocated.
    quadratic_term = ((centered.T @ centered) * (decoder @ decoder.T)).sum()
    return 1 + (quadratic_term - 2 * ((centered.T @ targets) * decoder).sum()) / len(targets)


def _compute_relative_distances(points: Tensor, mask: Tensor) -> Tensor:
    distances = torch.cdist(points[:SAMPLE_SIZE], points[SAMPLE_SIZE:]) * mask
    return distances / distances.max().clamp_min(1e-12)

"""One COSMOS model: an encoder for each modality, their fusion, and the loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import upload_like
from ..components import compute_principal_axes, compute_skew_signs
from .device import upload
from .encoder import Encoder
from .objective import compute_infomax_loss, compute_reconstruction_loss, compute_spatial_penalty
from .patches import Patch

CONSTANT_CHANNEL_BIAS = 0.3


class Model(nn.Module):
    def __init__(
        self,
        input_widths: Sequence[int],
        width: int,
        generator: torch.Generator,
        target_count: int = 0,
    ) -> None:
        super().__init__()
        self.generator = generator
        self.encoders = nn.ModuleList(Encoder(n, width, generator) for n in input_widths)
        bound = width**-0.5
        discriminator = torch.empty(width, width).uniform_(-bound, bound, generator=generator)
        self.discriminator = nn.Parameter(discriminator)
        self.decoder = nn.Parameter(torch.zeros(width, target_count))

    @torch.no_grad()
    def initialize_from(self, targets: Sequence[Tensor]) -> None:
        """Make the encoders' sum the joint principal components of the modalities' averages.

        The last channel is a constant, so that L2 normalization preserves a cell's magnitude.
        """
        joint, width = torch.cat(list(targets), dim=1), len(self.discriminator)
        axes = compute_principal_axes(joint)[1][:, : width - 1]
        axes = axes * compute_skew_signs(joint @ upload_like(axes, joint))
        axes = np.pad(axes, ((0, 0), (0, width - axes.shape[1])))
        starts = np.cumsum([target.shape[1] for target in targets])[:-1]
        encoders: Any = self.encoders
        for encoder, modality_axes in zip(encoders, np.split(axes, starts), strict=True):
            encoder.first.weight.copy_(torch.tensor(modality_axes * np.sqrt(len(targets))))
            encoder.second.weight.copy_(torch.eye(width))
            encoder.second.bias[-1] = CONSTANT_CHANNEL_BIAS
            for layer in (encoder.first, encoder.second):
                layer.slope.fill_(1)
        self.discriminator.zero_()

    def encode(self, patch: Patch, permutations: Sequence[Tensor] | None = None) -> list[Tensor]:
        """Return each modality's real and shuffled views, with independent permutations."""
        if permutations is None:
            orders = (torch.randperm(f.shape[0], generator=self.generator) for f in patch.features)
            permutations = [upload(order, patch.xy.device) for order in orders]
        inputs = zip(self.encoders, patch.features, permutations, strict=True)
        views = [encoder(features, patch.graph, order) for encoder, features, order in inputs]
        return [each if len(each) == len(patch.xy) else each[: len(patch.xy)] for each in views]

    def compute_loss(
        self, views: Tensor, patch: Patch, alpha: float, reconstruction: float = 0
    ) -> Tensor:
        """Return equation 8 for the fused `views`, plus the reconstruction loss."""
        loss, real = compute_infomax_loss(views, self.discriminator), views[:, 0]
        if alpha > 0:
            penalty = compute_spatial_penalty(real, patch.xy, patch.sections, self.generator)
            loss = loss + alpha * penalty
        if reconstruction > 0:
            error = compute_reconstruction_loss(real, self.decoder, patch.targets)
            loss = loss + reconstruction * error
        return loss


def fuse_views(encoded: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Sum the modalities' views under `weights`, cells x modalities (equations 4 and 6)."""
    fused = encoded[0] * weights[:, 0, None, None]
    for modality, views in enumerate(encoded[1:], start=1):
        fused.addcmul_(views, weights[:, modality, None, None])
    return fused

"""An ensemble of models that share an optimizer and the modality weights."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ..arrays import download
from ..errors import CosmosError
from ..progress import progress_range, report_progress, split_progress
from .device import upload
from .model import Model, fuse_views
from .patches import Patch, Tiling

TILE_SIZE = 512
# Patches are reused between epochs in a tissue of up to this many cells.
MAX_CACHED_CELL_COUNT = 100_000


def get_epoch_batch_size(device: torch.device) -> int:
    """Return the epoch count between loss downloads, each of which synchronizes a GPU."""
    return 1 if device.type == "cpu" else 10


class Ensemble:
    def __init__(self, tiling: Tiling, target_count: int) -> None:
        self.tiling = tiling
        self.params = params = tiling.params
        self.device = tiling.graph.device
        self.batches = tiling.graph.space.build_minibatches(params.sample_cells, TILE_SIZE)
        self._patches: dict[int, Patch] = {}
        first_patch = self._get_patch(0)
        generator = torch.Generator().manual_seed(params.seed)
        widths = [features.shape[1] for features in first_patch.features]
        self.models = [
            Model(widths, params.width, generator, target_count) for _ in range(params.n_models)
        ]
        # A full matrix has no components to initialize from.
        if params.start == "components" and not any(each.is_direct for each in tiling.inputs):
            for model in self.models:
                model.initialize_from(first_patch.local_averages)
        self.network = nn.ModuleList(self.models).to(self.device)
        # At the full rate, the encoders memorize a small tissue's noise.
        rate = params.learning_rate * min(len(tiling.graph) / max(params.full_rate_cells, 1), 1)
        self.optimizer = torch.optim.Adam(self.network.parameters(), rate, fused=True)
        self.priors = upload(np.array([float(each.prior) for each in tiling.inputs]), self.device)
        self.weights = (self.priors / self.priors.sum()).repeat(len(tiling.graph), 1)
        self.losses: list[float] = []

    def export_parameters(self) -> dict[str, np.ndarray]:
        return {key: download(each.detach()) for key, each in self._list_saved_parameters()}

    def load_parameters(self, parameters: Mapping[str, np.ndarray]) -> None:
        for key, each in self._list_saved_parameters():
            each.detach().copy_(upload(parameters[key], self.device))

    def _list_saved_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each parameter with its key, which is part of the file format."""
        for model_index, model in enumerate(self.models):
            yield f"{model_index}.discriminator", model.discriminator
            yield f"{model_index}.decoder", model.decoder
            encoders: Any = model.encoders
            for index, encoder in enumerate(encoders):
                for name, layer in (("first", encoder.first), ("second", encoder.second)):
                    prefix = f"{model_index}.encoders.{index}.{name}"
                    yield f"{prefix}.weight", layer.weight
                    yield f"{prefix}.bias", layer.bias
                    yield f"{prefix}.slope", layer.slope

    def train_epochs(self, last_epoch: int, patience: int, min_epochs: int) -> None:
        """Train until `last_epoch` or early stopping, and restore the best parameters."""
        best_loss, epochs_since_best, best_snapshot = math.inf, 0, self._snapshot_parameters()
        for loss, snapshot in self._iterate_epochs(last_epoch):
            if not math.isfinite(loss):
                raise CosmosError(
                    f"The loss at epoch {len(self.losses) + 1} is {loss}; check the preparation of "
                    f"each modality, or lower learning_rate={self.params.learning_rate}."
                )
            self.losses.append(loss)
            epochs_since_best += 1
            if loss < best_loss:
                best_loss, epochs_since_best, best_snapshot = loss, 0, snapshot
            report_progress("Training", len(self.losses) / self.params.max_epochs, loss=loss)
            if epochs_since_best > patience and len(self.losses) > min_epochs:
                break
        chunks = best_snapshot.split([each.numel() for each in self.network.parameters()])
        for parameter, values in zip(self.network.parameters(), chunks, strict=True):
            parameter.detach().copy_(values.view_as(parameter))

    def _get_patch(self, epoch: int) -> Patch:
        index = epoch % len(self.batches)
        patch = self._patches.get(index) or Patch(self.tiling, self.batches[index])
        if index == 0 or len(self.tiling.graph) <= MAX_CACHED_CELL_COUNT:
            self._patches[index] = patch
        return patch

    def _iterate_epochs(self, last_epoch: int) -> Iterator[tuple[float, Tensor]]:
        """Yield each epoch's loss, and the parameters at which it was computed."""
        batch_size = get_epoch_batch_size(self.device)
        for first_epoch in range(len(self.losses), last_epoch, batch_size):
            losses, snapshots = [], []
            for epoch in range(first_epoch, min(first_epoch + batch_size, last_epoch)):
                snapshots.append(self._snapshot_parameters())
                losses.append(self._backpropagate(self._get_patch(epoch)))
                self.optimizer.step()
            yield from zip(torch.stack(losses).tolist(), snapshots, strict=True)

    def _snapshot_parameters(self) -> Tensor:
        return parameters_to_vector(p.detach() for p in self.network.parameters())

    def _backpropagate(self, patch: Patch) -> Tensor:
        self.optimizer.zero_grad()
        weights, params, losses = self.weights[patch.core], self.params, []
        for model in self.models:
            views = fuse_views(model.encode(patch), weights)
            losses.append(model.compute_loss(views, patch, params.alpha, params.reconstruction))
            losses[-1].backward()
        return torch.stack(losses).detach().mean()

    def embed_modalities(self) -> list[Tensor]:
        """Return each modality's embedding, concatenated over the models, with unit norm."""
        embeddings = []
        for index, bounds in split_progress(range(len(self.tiling.inputs))):
            get_features, outputs = partial(self.tiling.compute_features, index), []
            for model, model_bounds in split_progress(self.models, *bounds):
                encoder: Any = model.encoders[index]
                with progress_range(*model_bounds):
                    outputs.append(encoder.embed(get_features, self.tiling.propagation))
            joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
            embeddings.append(joined.mul_(len(outputs) ** -0.5))
        return embeddings

"""The two-stage schedule: equal weights, then WNN weights, each with early stopping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..components import compute_rms_norm
from ..progress import progress_range, report_progress
from .borders import ClusteringInputs
from .device import describe_device
from .ensemble import Ensemble
from .fitted import EncoderInput
from .graph import SpatialGraph, apply_repeatedly
from .inputs import fit_inputs
from .params import CosmosParams
from .patches import Tiling
from .smoothing import choose_smoothing
from .sparse import Matrix
from .weights import compute_sampled_weights

WNN_PROGRESS_FRACTION = 0.15


@dataclass(frozen=True)
class TrainingResult:
    embedding: Tensor
    own: Tensor
    """Each cell's unsmoothed spatial factors."""
    weights: Tensor
    losses: list[float]
    wnn_epoch: int
    """Epochs trained before the weights were computed."""
    device: str
    inputs: Sequence[EncoderInput]
    parameters: dict[str, np.ndarray]
    smoothing: int

    def copy_to_host(self) -> Self:
        return replace(
            self, embedding=self.embedding.cpu(), own=self.own.cpu(), weights=self.weights.cpu()
        )


def train_model(
    matrices: Sequence[Matrix],
    graph: SpatialGraph,
    params: CosmosParams,
    log_depths: Sequence[Tensor | None] = (),
) -> tuple[TrainingResult, ClusteringInputs]:
    """Train on one prepared matrix for each modality; rows are the cells of `graph`."""
    with progress_range(0, 0):
        inputs, has_pattern = fit_inputs(matrices, graph, params, log_depths)
        matrices, own = apply_inputs(matrices, inputs)
        smoothing = params.smoothing or choose_smoothing(own, graph, params.sample_cells)
        context, targets = ClusteringInputs(graph, own, smoothing, has_pattern), None
        if params.reconstruction and params.max_epochs:
            targets = apply_repeatedly(context.layer_average, own, smoothing)
            targets = (targets := targets - targets.mean(0)) / compute_rms_norm(targets)
    report_progress("Starting the encoders", 0)
    ensemble = Ensemble(Tiling(matrices, inputs, graph, params, smoothing, targets), own.shape[1])

    last_epoch = min(params.wnn_epoch, params.max_epochs)
    with progress_range(0, 1 - WNN_PROGRESS_FRACTION, "Training with equal weights"):
        ensemble.train_epochs(last_epoch, params.patience_before_wnn, min_epochs=0)
    wnn_epoch = len(ensemble.losses)

    fraction = wnn_epoch * (1 - WNN_PROGRESS_FRACTION) / max(params.max_epochs, 1)
    with progress_range(fraction, fraction):
        embeddings = ensemble.embed_modalities()
    with progress_range(fraction, fraction + WNN_PROGRESS_FRACTION):
        _update_weights(ensemble, embeddings)

    if wnn_epoch < params.max_epochs:
        del embeddings
        with progress_range(WNN_PROGRESS_FRACTION, 1, "Training with modality weights"):
            ensemble.train_epochs(params.max_epochs, params.patience_after_wnn, params.min_epochs)
        with progress_range(1, 1):
            embeddings = ensemble.embed_modalities()
    return _build_fit(ensemble, embeddings, own, wnn_epoch), context


def apply_inputs(
    matrices: Sequence[Matrix], inputs: Sequence[EncoderInput]
) -> tuple[list[Matrix], Tensor]:
    """Return `matrices` with the norms of their rows limited, and the spatial factors."""
    limited, own = list(matrices), None
    for each in inputs:
        if each.limit is not None:
            limited[each.modality] = each.limit(matrices[each.modality])
        term = each.own(limited[each.modality])
        own = term if own is None else own.add_(term)
    assert own is not None, "a model has an input"
    return limited, own


def embed_cells(tiling: Tiling, own: Tensor, parameters: dict[str, np.ndarray]) -> TrainingResult:
    """Encode other cells with the inputs and `parameters` of a fit, and compute their weights."""
    report_progress("Linking neighbours", 0)
    ensemble = Ensemble(tiling, parameters["0.decoder"].shape[1])
    ensemble.load_parameters(parameters)
    with progress_range(0, 0.4):
        embeddings = ensemble.embed_modalities()
    with progress_range(0.4, 1):
        _update_weights(ensemble, embeddings)
    return _build_fit(ensemble, embeddings, own, 0)


def _update_weights(ensemble: Ensemble, embeddings: Sequence[Tensor]) -> None:
    if (params := ensemble.params).max_epochs:
        weights = compute_sampled_weights(embeddings, params.wnn_neighbors, params.sample_cells)
        ensemble.weights = weights.mul_(ensemble.priors).div_(weights.sum(1, keepdim=True))


def _build_fit(
    ensemble: Ensemble, embeddings: Sequence[Tensor], own: Tensor, wnn_epoch: int
) -> TrainingResult:
    tiling, fused = ensemble.tiling, torch.zeros_like(embeddings[0])
    weights = fused.new_zeros(len(fused), len(tiling.matrices))
    for each, embedding, weight in zip(tiling.inputs, embeddings, ensemble.weights.T, strict=True):
        fused.addcmul_(embedding, weight[:, None])
        weights[:, each.modality] = weight
    return TrainingResult(
        fused,
        own,
        weights,
        ensemble.losses,
        wnn_epoch,
        describe_device(ensemble.device),
        tiling.inputs,
        ensemble.export_parameters(),
        tiling.smoothing,
    )

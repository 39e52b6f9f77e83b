"""The entry points of COSMOS: host arrays in, one upload, and host arrays out.

They need no anndata, so they also run on a bare GPU server.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..arrays import download
from ..progress import progress_range, report_progress, split_progress
from ..space import SpatialIndex
from .batch_effects import correct_sections, sample_anchors
from .borders import ClusteringInputs
from .clustering import Domains, Leiden, cluster_embedding
from .device import run_on_device, upload
from .diffusion import compute_pseudotime
from .fitted import FittedPreprocessor
from .graph import SpatialGraph
from .hierarchy import Hierarchy
from .inputs import COMPONENT_COUNT, fit_depth_effect
from .modality import Modality
from .params import CosmosParams
from .preparation import PreparedModality, prepare_modality, remove_depth_effect
from .smoothing import choose_smoothing
from .training import TrainingResult, train_model


@dataclass(frozen=True, eq=False)
class CosmosResult:
    fit: TrainingResult
    """With its tensors on the host."""
    domains: np.ndarray
    confidence: np.ndarray
    pseudotime: np.ndarray
    root: int
    recipes: Sequence[FittedPreprocessor]
    anchors: Sequence[np.ndarray]
    has_pattern: bool = True
    hierarchy: Hierarchy | None = None


def run_cosmos(
    modalities: Sequence[Modality],
    space: SpatialIndex,
    params: CosmosParams,
    roots: np.ndarray | None = None,
    run_leiden: Leiden | None = None,
) -> CosmosResult:
    """Compute domains, weights and pseudotime from counts and coordinates, on `params.device`."""

    def run_job(device: torch.device) -> CosmosResult:
        graph = SpatialGraph(space, device)
        with progress_range(0, 0.15):
            prepared = _prepare_modalities(modalities, graph, params)
        preprocessors, matrices, log_depths = map(list, zip(*prepared, strict=True))
        del prepared
        report_progress("Linking neighbours", 0.15)
        anchors = sample_anchors(matrices, graph)
        with progress_range(0.15, 0.65):
            fit, inputs = train_model(matrices, graph, params, log_depths)
        del matrices
        with progress_range(0.65, 0.85, "Finding domains"):
            domains = cluster_embedding(fit.embedding, params, inputs, run_leiden)
        with progress_range(0.85, 1, "Ordering in pseudotime"):
            times, root = compute_pseudotime(fit.embedding, space, roots, params)
        report_progress("Finishing", 1)
        return CosmosResult(
            fit.copy_to_host(),
            domains.labels,
            domains.confidence,
            download(times),
            root,
            preprocessors,
            anchors,
            inputs.has_pattern,
            domains.hierarchy,
        )

    return run_on_device(run_job, params.device)


def find_domains(
    embedding: np.ndarray,
    params: CosmosParams,
    space: SpatialIndex | None = None,
    own: np.ndarray | None = None,
    run_leiden: Leiden | None = None,
    *,
    has_pattern: bool = True,
) -> Domains:
    """Cluster `embedding`, spatially if the cells' `space` and `own` factors are given."""

    def run_job(device: torch.device) -> Domains:
        with progress_range(0, 1, "Finding domains"):
            inputs = None
            if space is not None and own is not None:
                graph, factors = SpatialGraph(space, device), _upload_points(own, device)
                smoothing = params.smoothing or choose_smoothing(
                    factors, graph, params.sample_cells
                )
                inputs = ClusteringInputs(graph, factors, smoothing, has_pattern)
            return cluster_embedding(_upload_points(embedding, device), params, inputs, run_leiden)

    return run_on_device(run_job, params.device)


def find_pseudotime(
    embedding: np.ndarray, space: SpatialIndex, roots: np.ndarray | None, params: CosmosParams
) -> tuple[np.ndarray, int]:
    """Return each cell's pseudotime and the index of the root."""

    def run_job(device: torch.device) -> tuple[np.ndarray, int]:
        with progress_range(0, 1, "Ordering in pseudotime"):
            points = _upload_points(embedding, device)
            times, root = compute_pseudotime(points, space, roots, params)
        return download(times), root

    return run_on_device(run_job, params.device)


def _upload_points(points: np.ndarray, device: torch.device) -> Tensor:
    return upload(np.asarray(points, np.float32), device)


def _prepare_modalities(
    modalities: Sequence[Modality], graph: SpatialGraph, params: CosmosParams
) -> list[PreparedModality]:
    if is_corrected := params.correct_sections and len(graph.space.members) > 1:
        params = replace(params, n_components=params.n_components or COMPONENT_COUNT)
    prepared = []
    for modality, bounds in split_progress(modalities, 0, 0.5 if is_corrected else 1):
        with progress_range(*bounds, f"Preparing {modality.name}"):
            fitted, matrix, log_depth = prepare_modality(modality, params, graph.device)
        if params.spatial_inputs and log_depth is not None and isinstance(matrix, Tensor):
            fitted = replace(
                fitted, depth_effect=fit_depth_effect(matrix, log_depth, graph, params)
            )
        prepared.append(remove_depth_effect(PreparedModality(fitted, matrix, log_depth)))
    if is_corrected:
        with progress_range(0.5, 1):
            correct_sections([each.matrix for each in prepared], graph)
    return prepared

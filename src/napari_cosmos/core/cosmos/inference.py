"""Predict the domains and pseudotime of new cells from a saved model's examples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..arrays import download
from ..errors import CosmosError
from ..progress import progress_range, split_progress
from ..space import SpatialIndex
from .batch_effects import correct_sections
from .borders import PottsSmoother, get_border_cost
from .clustering import count_votes
from .device import CPU, run_on_device, split_rows, upload
from .fitted import Examples, NormLimit, TrainedModel
from .graph import SpatialGraph, apply_repeatedly
from .modality import Modality
from .neighbors import average_neighbors, find_approximate_neighbors
from .novelty import find_novel_cells, is_separate_fit
from .params import CosmosParams
from .patches import Tiling
from .pipeline import CosmosResult
from .preparation import apply_preprocessor
from .smoothing import Scales
from .sparse import Matrix
from .training import apply_inputs, embed_cells

NEIGHBOR_COUNT = 10
# A cell matches an example that is this much nearer than the last of its neighbors.
MAX_MATCH_RATIO = 0.4
# Part of the model format: examples are matched at two scales, this many rounds apart.
SPATIAL_NEIGHBOR_COUNT, EXTRA_HOP_COUNT = 6, 6


def compute_example_points(
    embedding: np.ndarray, space: SpatialIndex, smoothing: int, rows: np.ndarray
) -> np.ndarray:
    """Return the points at `rows` to which new cells are matched."""
    graph = SpatialGraph(space, CPU)
    return download(_concatenate_scales(upload(embedding, CPU), graph, smoothing))[rows]


def _concatenate_scales(embedding: Tensor, graph: SpatialGraph, smoothing: int) -> Tensor:
    scales, average = Scales.from_smoothing(smoothing), graph.get_average(SPATIAL_NEIGHBOR_COUNT)
    with progress_range(0, 0):
        fine = apply_repeatedly(average, embedding, scales.fine - scales.encoder_hop_count)
        return torch.cat([fine, apply_repeatedly(average, fine, EXTRA_HOP_COUNT)], dim=1)


def apply_trained(
    trained: TrainedModel,
    examples: Examples,
    modalities: Sequence[Modality],
    space: SpatialIndex,
    params: CosmosParams,
) -> CosmosResult:
    """Apply `trained` to `modalities`, which are in the order of `trained.recipes`.

    Cells that are unlike the training data get the domain -1.
    """
    preprocessors, count = list(trained.recipes.values()), int(examples.domain.max()) + 1

    def run_job(device: torch.device) -> CosmosResult:
        graph, matrices = SpatialGraph(space, device), []
        pairs = list(zip(preprocessors, modalities, strict=True))
        for (preprocessor, modality), bounds in split_progress(pairs, 0, 0.2):
            with progress_range(*bounds, f"Preparing {modality.name}"):
                matrices.append(matrix := apply_preprocessor(preprocessor, modality, device).matrix)
            if isinstance(matrix, Tensor) and is_separate_fit(preprocessor, matrix):
                raise CosmosError(
                    f"The components of {modality.name} were fitted to its own cells, so they are "
                    "not the model's; train on counts, or reduce all sections together."
                )
        if params.correct_sections:
            with progress_range(0.2, 0.3):
                correct_sections(matrices, graph, trained.anchors)
        with progress_range(0.3, 0.5, "Comparing with the model"):
            is_novel = _compare_modalities(trained, matrices, graph)
        matrices, own = apply_inputs(matrices, trained.inputs)
        with progress_range(0.5, 0.8):
            tiling = Tiling(matrices, trained.inputs, graph, params, trained.smoothing)
            fit = embed_cells(tiling, own, trained.parameters)
        del matrices, tiling

        points, domains, times = (upload(values, device) for values in examples)
        with progress_range(0.8, 1, "Finding domains"):
            queries = _concatenate_scales(fit.embedding, graph, trained.smoothing)
            neighbors = find_approximate_neighbors(queries, points, NEIGHBOR_COUNT)
        # A rare structure can be missing from the anchors and still be among the examples.
        novel_rows = is_novel.nonzero()[:, 0]
        for chunk in split_rows(len(novel_rows), NEIGHBOR_COUNT * points.shape[1], device):
            rows = novel_rows[chunk]
            distances = (points[neighbors[rows]] - queries[rows, None]).norm(dim=2)
            is_novel[rows] = distances.amin(1) > MAX_MATCH_RATIO * distances.amax(1)
        votes = count_votes(domains.long(), count, neighbors)
        cost = get_border_cost(params, trained.smoothing)
        smoother = PottsSmoother.from_graph(NormLimit.fit(own)(own), graph, cost)
        labels = smoother.sharpen(votes.argmax(1)[None], count, keeps_labels=False)[0]
        terms = torch.stack([times.nan_to_num(), times.isfinite().float()], dim=1)
        times = torch.div(*average_neighbors(neighbors, terms).unbind(1))
        times.masked_fill_(is_novel, torch.nan)
        return CosmosResult(
            fit.copy_to_host(),
            download(labels.masked_fill(is_novel, -1)),
            download(votes.gather(1, labels[:, None])[:, 0].masked_fill(is_novel, 0)),
            download(times),
            int(times.nan_to_num(torch.inf).argmin()),
            preprocessors,
            trained.anchors,
        )

    return run_on_device(run_job, params.device)


def _compare_modalities(
    trained: TrainedModel, matrices: Sequence[Matrix], graph: SpatialGraph
) -> Tensor:
    """Return a mask of the cells that any modality with a full prior finds novel."""
    is_novel = torch.zeros(len(graph), dtype=torch.bool, device=graph.device)
    indices = [each.modality for each in trained.inputs if each.prior == 1]
    for index, bounds in split_progress(indices):
        if trained.anchors and isinstance(matrix := matrices[index], Tensor):
            with progress_range(*bounds):
                is_novel |= find_novel_cells(matrix, trained.anchors[index], graph)
    return is_novel

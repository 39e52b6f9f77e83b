"""The model against torch-geometric layers and the exact formula of the penalty."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph
from support import build_square_grid
from torch import nn
from torch.testing import assert_close
from torch_geometric.nn import DeepGraphInfomax, GCNConv

from napari_cosmos import CosmosParams
from napari_cosmos.core.adjacency import find_spatial_edges
from napari_cosmos.core.cosmos.device import CPU, upload
from napari_cosmos.core.cosmos.graph import SpatialGraph
from napari_cosmos.core.cosmos.inputs import fit_inputs
from napari_cosmos.core.cosmos.model import Model, fuse_views
from napari_cosmos.core.cosmos.objective import compute_spatial_penalty
from napari_cosmos.core.cosmos.patches import Patch, Tiling
from napari_cosmos.core.cosmos.sparse import SparseMatrix
from napari_cosmos.core.space import SpatialIndex

CELL_COUNT, WIDTH = 90, 12


def build_tiling(matrices, xy, **settings):
    """Build a `Tiling` whose encoders read `matrices` directly."""
    params, graph = (
        CosmosParams.from_preset("paper", **settings),
        SpatialGraph(SpatialIndex(xy), CPU),
    )
    matrices = [
        SparseMatrix.from_scipy(m, CPU) if sp.issparse(m) else upload(m, CPU) for m in matrices
    ]
    return Tiling(matrices, fit_inputs(matrices, graph, params)[0], graph, params, params.smoothing)


class ReferenceEncoder(nn.Module):
    def __init__(self, feature_counts, weights):
        super().__init__()
        self.weights = weights
        self.stacks = nn.ModuleList(
            nn.ModuleList(
                [GCNConv(n, WIDTH), nn.PReLU(WIDTH), GCNConv(WIDTH, WIDTH), nn.PReLU(WIDTH)]
            )
            for n in feature_counts
        )

    def forward(self, matrices, edges):
        encoded = [
            nn.functional.normalize(prelu2(conv2(prelu1(conv1(x, edges)), edges)))
            for x, (conv1, prelu1, conv2, prelu2) in zip(matrices, self.stacks, strict=True)
        ]
        return (torch.stack(encoded, dim=1) * self.weights[..., None]).sum(1)


def pair_parameters(model, reference):
    """Yield each parameter, its reference counterpart, and whether that is transposed."""
    yield model.discriminator, reference.weight, False
    for encoder, stack in zip(model.encoders, reference.encoder.stacks, strict=True):
        for layer, conv, prelu in ((encoder.first, *stack[:2]), (encoder.second, *stack[2:])):
            yield layer.weight, conv.lin.weight, True
            yield layer.bias, conv.bias, False
            yield layer.slope, prelu.weight, False


@pytest.mark.parametrize("feature_counts", [(7,), (20, 5), (9, 30, 4)])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("graph", ["symmetric", "directed"])
def test_encoder_loss_and_gradients_match_torch_geometric(
    feature_counts, storage, graph, monkeypatch
):
    # scikit-learn's reference graph does not keep near ties.
    monkeypatch.setattr("napari_cosmos.core.adjacency.TIE_TOLERANCE", 0)
    rng = np.random.default_rng(0)
    generator = torch.Generator().manual_seed(0)
    xy = rng.random((CELL_COUNT, 2))
    matrices = [rng.poisson(0.7, (CELL_COUNT, n)).astype(np.float32) for n in feature_counts]
    weights = torch.rand(CELL_COUNT, len(feature_counts), generator=generator).softmax(1)
    permutations = [torch.randperm(CELL_COUNT, generator=generator) for _ in feature_counts]

    model = Model(feature_counts, WIDTH, generator)
    reference = DeepGraphInfomax(
        WIDTH,
        ReferenceEncoder(feature_counts, weights),
        summary=lambda z, *_: z.mean(0).sigmoid(),
        corruption=lambda xs, edges: ([x[s] for x, s in zip(xs, permutations, strict=True)], edges),
    )
    with torch.no_grad():
        for parameter, reference_parameter, is_transposed in pair_parameters(model, reference):
            parameter.normal_(0, 0.5, generator=generator)
            reference_parameter.copy_(parameter.T if is_transposed else parameter)

    links = kneighbors_graph(xy, 10)
    links = links + links.T if graph == "symmetric" else links
    edges = torch.tensor(np.array(links.nonzero()), dtype=torch.long)
    real, shuffled, summary = reference([torch.tensor(m) for m in matrices], edges)
    expected = reference.loss(real, shuffled, summary)
    expected.backward()

    patch = Patch(
        build_tiling([storage(m) for m in matrices], xy, graph=graph), np.arange(CELL_COUNT)
    )
    views = fuse_views(model.encode(patch, permutations), weights)
    loss = model.compute_loss(views, patch, alpha=0)
    loss.backward()

    assert_close(views[:, 0], real)
    assert_close(views[:, 1], shuffled)
    assert_close(loss, expected)
    for parameter, reference_parameter, is_transposed in pair_parameters(model, reference):
        assert reference_parameter.grad.abs().max() > 1e-4
        assert_close(
            parameter.grad,
            reference_parameter.grad.T if is_transposed else reference_parameter.grad,
            atol=2e-6,
            rtol=1e-4,
        )


def test_encode_shuffles_modalities_independently():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(CELL_COUNT, 5))
    patch = Patch(
        build_tiling([matrix, matrix], rng.random((CELL_COUNT, 2))), np.arange(CELL_COUNT)
    )
    model = Model([5, 5], WIDTH, torch.Generator().manual_seed(0))
    model.encoders[1].load_state_dict(model.encoders[0].state_dict())
    first, second = model.encode(patch)
    assert_close(first[:, 0], second[:, 0])
    assert not torch.allclose(first[:, 1], second[:, 1], atol=0.1)


@pytest.mark.parametrize("graph", ["symmetric", "directed"])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_patch_encoding_matches_full_graph(graph, storage, monkeypatch):
    rng = np.random.default_rng(0)
    matrix = rng.poisson(0.7, (2000, 9)).astype(np.float32)
    tiling = build_tiling([storage(matrix)], rng.random((2000, 2)), graph=graph)
    model = Model([9], WIDTH, torch.Generator().manual_seed(0))
    monkeypatch.setattr("napari_cosmos.core.cosmos.device.CPU_CHUNK_SIZE", 5000)
    expected = model.encoders[0].embed(partial(tiling.compute_features, 0), tiling.propagation)
    for core in (
        *tiling.graph.space.split_into_tiles(150),
        *tiling.graph.space.split_into_tiles(2000),
    ):
        patch = Patch(tiling, core)
        assert len(patch.rows) < 4 * len(core)
        assert_close(model.encode(patch)[0][:, 0], expected[core])


def test_spatial_penalty_ignores_pairs_across_sections():
    xy, sections = torch.tensor(build_square_grid(20)), torch.arange(400) % 2
    embedding = torch.randn(400, 4, generator=torch.Generator().manual_seed(0), dtype=xy.dtype)
    offsets = sections[:, None] * 50
    penalties = [
        compute_spatial_penalty(values, coordinates, sections, torch.Generator().manual_seed(0))
        for values, coordinates in ((embedding, xy), (embedding + offsets, xy + offsets))
    ]
    assert_close(*penalties)


def compute_exact_penalty(embedding, xy):
    spatial_distances, embedding_distances = cdist(xy, xy), cdist(embedding, embedding)
    return (
        spatial_distances
        / spatial_distances.max()
        * (1 - embedding_distances / embedding_distances.max())
    ).mean()


def test_spatial_penalty_matches_exact_sum_and_favors_smooth_embedding():
    rng = np.random.default_rng(0)
    xy = build_square_grid(35)
    smooth_embedding = np.column_stack([np.cos(xy / 12), np.sin(xy / 12)])
    generator = torch.Generator().manual_seed(0)
    penalties = []
    for embedding in (smooth_embedding, rng.permutation(smooth_embedding)):
        draws = [
            compute_spatial_penalty(
                torch.tensor(embedding), torch.tensor(xy), torch.zeros(len(xy)), generator
            )
            for _ in range(100)
        ]
        penalties.append(np.mean(draws))
        assert penalties[-1] == pytest.approx(compute_exact_penalty(embedding, xy), rel=0.04)
    assert penalties[0] < 0.85 * penalties[1]


def test_spatial_penalty_gradient_matches_exact_sum():
    generator = torch.Generator().manual_seed(0)
    xy = torch.tensor(build_square_grid(15))
    embedding = torch.randn(len(xy), 4, generator=generator, dtype=xy.dtype, requires_grad=True)
    spatial_distances, embedding_distances = torch.cdist(xy, xy), torch.cdist(embedding, embedding)
    full = (
        spatial_distances
        / spatial_distances.max()
        * (1 - embedding_distances / embedding_distances.max())
    ).mean()
    sampled = sum(
        compute_spatial_penalty(embedding, xy, torch.zeros(len(xy)), generator) for _ in range(200)
    )
    gradients = [torch.autograd.grad(value, embedding)[0].ravel() for value in (full, sampled)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.8


def test_spatial_edges_keep_tied_neighbors():
    xy = build_square_grid(9) * 0.1 + 1000
    sources, targets = find_spatial_edges(xy, 10)
    offsets = xy[targets[sources == 40]] - xy[40]
    assert len(offsets) == 12
    assert offsets.sum(axis=0) == pytest.approx([0, 0], abs=1e-9)


def test_spatial_edges_exclude_self_loops_of_coincident_cells():
    sources, targets = find_spatial_edges(np.repeat(build_square_grid(4), 3, axis=0), 2)
    assert (sources != targets).all()
    assert (sources // 3 == targets // 3).all()

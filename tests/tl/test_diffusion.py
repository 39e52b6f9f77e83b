import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
import torch
from anndata import AnnData
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import napari_cosmos as nc
from napari_cosmos.core.cosmos.affinity import build_affinity_graph
from napari_cosmos.core.cosmos.pipeline import find_pseudotime
from napari_cosmos.core.space import SpatialIndex


def simulate_arc(n_cells, noise):
    """Simulate a curved gradient along a strip of tissue."""
    rng = np.random.default_rng(0)
    along = np.sort(rng.random(n_cells))
    embedding = np.column_stack([np.cos(4 * along), np.sin(4 * along), 0 * along])
    embedding += rng.normal(0, noise, embedding.shape)
    return embedding.astype(np.float32), np.column_stack([along, rng.random(n_cells) / 5])


def compute_pseudotime(embedding, xy, root=None):
    return find_pseudotime(
        embedding, SpatialIndex(xy), None if root is None else np.array([root]), nc.CosmosParams()
    )


def test_affinity_graph_matches_umap_formula():
    points, _ = simulate_arc(80, 0.1)
    expected = np.zeros((80, 80))
    for cell, distances in enumerate(cdist(points, points)):
        neighbor_indices = np.argsort(distances)[1:10]
        excess_distances = distances[neighbor_indices] - distances[neighbor_indices[0]]
        sigma = brentq(lambda s, b=excess_distances: np.exp(-b / s).sum() - np.log2(10), 1e-6, 10)
        expected[cell, neighbor_indices] = np.exp(-excess_distances / sigma)
    expected = expected + expected.T - expected * expected.T
    np.testing.assert_allclose(
        build_affinity_graph(torch.tensor(points), 10).toarray(), expected, atol=1e-4
    )


def test_pseudotime_matches_scanpy():
    embedding, xy = simulate_arc(400, 0.1)
    graph = sp.csr_matrix(build_affinity_graph(torch.tensor(embedding), 20))
    cells = AnnData(embedding, obsp={"connectivities": graph})
    cells.uns = {"iroot": 7, "neighbors": {"params": {"n_neighbors": 20}}}
    sc.tl.diffmap(cells)
    sc.tl.dpt(cells)
    np.testing.assert_allclose(
        compute_pseudotime(embedding, xy, 7)[0], cells.obs["dpt_pseudotime"], atol=1e-3
    )


def test_pseudotime_follows_a_long_gradient():
    embedding, xy = simulate_arc(4000, 0.01)
    times, root = compute_pseudotime(embedding, xy)
    assert abs(spearmanr(times, xy[:, 0]).statistic) > 0.99
    assert times[root] == 0


def test_default_root_is_at_the_inner_end():
    rng = np.random.default_rng(0)
    xy = rng.uniform(-1, 1, (600, 2))
    radius = np.linalg.norm(xy, axis=1)
    for sign in (1, -1):
        _, root = compute_pseudotime(sign * radius[:, None] + rng.normal(0, 0.05, (600, 3)), xy)
        assert radius[root] < 0.3


@pytest.mark.parametrize(("gap", "unreached"), [(0, 0), (50, 100)])
def test_pseudotime_crosses_domains_only_where_spatially_adjacent(gap, unreached):
    embedding, xy = simulate_arc(400, 0.1)
    embedding[300:] += 100
    xy[300:] += gap
    times, _ = compute_pseudotime(embedding, xy, root=0)
    assert np.isfinite(times).sum() == 400 - unreached
    assert not np.isinf(times).any()


def test_root_changes_only_the_pseudotime(trained):
    before = trained.obs.copy()
    root = before["cosmos_pseudotime"].idxmax()
    nc.tl.pseudotime(trained, root=root)
    assert trained.obs.loc[root, "cosmos_pseudotime"] == 0
    assert trained.uns["cosmos"]["root"] == root
    nc.tl.pseudotime(trained)
    assert trained.obs.equals(before)

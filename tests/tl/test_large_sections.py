"""The tiled and sampled path, forced on small tissues by a small `sample_cells`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from support import FAST_SETTINGS, RESULTS, compute_ari

import napari_cosmos as nc
from napari_cosmos.core.cosmos import ensemble
from napari_cosmos.core.space import SpatialIndex
from napari_cosmos.data import memory

SAMPLED = {"sample_cells": 500}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr("napari_cosmos.core.sampling.MIN_SAMPLE_SIZE", 0)


def simulate_section(n_cells=5000):
    return nc.datasets.synthetic_tissue(n_cells, image=False, seed=5)


@pytest.mark.slow
def test_sampled_training_matches_exact_training():
    exact, sampled = simulate_section(), simulate_section()
    nc.tl.cosmos(exact, n_domains=6)
    nc.tl.cosmos(sampled, n_domains=6, **SAMPLED)
    scores = [
        compute_ari(each.obs["region"], each.obs["cosmos_domain"]) for each in (exact, sampled)
    ]
    assert scores[1] > max(scores[0] - 0.02, 0.9)
    assert sampled.obs[RESULTS].notna().all(axis=None)
    np.testing.assert_allclose(sampled.obs.filter(like="_weight_").sum(axis=1), 1, atol=1e-5)
    weight = sampled.obs.groupby("region", observed=True)["cosmos_weight_rna"].mean()
    assert weight["Germinal centre"] < 0.5 < weight["Muscle"]

    root = exact.obs_names[exact.obs["region"] == "Muscle"][0]
    nc.tl.pseudotime(exact, root=root)
    nc.tl.pseudotime(sampled, root=root)
    assert sampled.obs.loc[root, "cosmos_pseudotime"] == 0
    assert spearmanr(*(each.obs["cosmos_pseudotime"] for each in (exact, sampled)))[0] > 0.8
    nc.tl.domains(sampled, resolution=0.3)
    assert compute_ari(sampled.obs["region"], sampled.obs["cosmos_domain"]) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("sample_cells", [1900, 700, 450, 150])
def test_embedding_is_invariant_to_tiling(sample_cells):
    whole, tiled = simulate_section(2000), simulate_section(2000)
    nc.tl.cosmos(whole, n_domains=2, clustering="kmeans")
    nc.tl.apply_model(whole, whole, correct_sections=False)
    record = whole.uns["cosmos"]
    record["params"] = record["params"].replace(": 10000", f": {sample_cells}")
    nc.tl.apply_model(tiled, whole, correct_sections=False)
    assert f'"sample_cells": {sample_cells}' in tiled.uns["cosmos"]["params"]
    # All but the weights, which are sampled, is the same.
    errors = np.linalg.norm(whole.obsm["X_cosmos"] - tiled.obsm["X_cosmos"], axis=1)
    assert np.median(errors) < 0.15


@pytest.mark.slow
def test_minibatch_size_is_independent_of_cell_count(monkeypatch):
    sizes, backpropagate = [], ensemble.Ensemble._backpropagate
    monkeypatch.setattr(
        ensemble.Ensemble,
        "_backpropagate",
        lambda e, p: sizes.append(len(p.core)) or backpropagate(e, p),
    )
    for n_cells in (1500, 9000):
        nc.tl.cosmos(simulate_section(n_cells), n_domains=3, **FAST_SETTINGS, **SAMPLED)
    assert 400 < min(sizes) <= max(sizes) < 600


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_sampled_training_is_invariant_to_order_and_storage(preset):
    tissue, rng = simulate_section(2000), np.random.default_rng(0)
    assays = {n: a[rng.permutation(2000), rng.permutation(a.n_vars)] for n, a in tissue.mod.items()}
    shuffled = nc.io.join({name: assay.copy() for name, assay in assays.items()})
    shuffled["rna"].X = shuffled["rna"].X.toarray()
    for each in (tissue, shuffled):
        nc.tl.cosmos(
            each, preset=preset, n_domains=4, sample_cells=120, device="cpu", **FAST_SETTINGS
        )
    pd.testing.assert_frame_equal(shuffled.obs.loc[tissue.obs_names, RESULTS], tissue.obs[RESULTS])


def test_sampled_preprocessor_approximates_full_components():
    rna = simulate_section()["rna"]
    whole, sampled = (nc.pp.prepare(rna, n_components=3, sample_cells=n) for n in (9000, 200))
    assert not np.allclose(whole.matrix, sampled.matrix)
    distances = [cdist(each.matrix[:200], each.matrix[-200:]).ravel() for each in (whole, sampled)]
    assert np.corrcoef(*distances)[0, 1] > 0.95


def test_cosmos_reports_nan_outside_the_sample():
    tissue = simulate_section(3000)
    tissue["rna"].X.data[-1] = np.nan
    with pytest.raises(nc.CosmosError, match=r"1 in all.*'cell3000'"):
        nc.tl.cosmos(tissue, sample_cells=100)


@given(st.integers(2, 3000), st.integers(1, 4), st.integers(100, 900), st.sampled_from([0, 1, 40]))
def test_tiles_and_minibatches_partition_the_cells(n_cells, n_sections, size, height):
    rng = np.random.default_rng(n_cells)
    space = SpatialIndex(
        rng.random((n_cells, 2)) * [1, height], rng.integers(n_sections, size=n_cells)
    )
    tiles = space.split_into_tiles(size)
    assert all(len(rows) <= size and np.ptp(space.sections[rows]) == 0 for rows in tiles)
    for parts in (tiles, space.build_minibatches(size, 512)):
        np.testing.assert_array_equal(np.sort(np.concatenate(parts)), np.arange(n_cells))
    assert len(space.sample(size)) == pytest.approx(min(4 * size, n_cells), rel=0.2)
    assert np.ptp(space.sections[space.list_edges(6)], axis=0).sum() == 0


def test_cosmos_checks_memory_before_preprocessing(tissue, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2**28)
    monkeypatch.setattr("napari_cosmos.tl.spatial_domains.build_modality", None)
    with pytest.raises(nc.CosmosError, match=r"400 cells needs about .* GiB .* has 0.2 GiB"):
        nc.tl.cosmos(tissue)

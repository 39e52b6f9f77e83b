import copy
import inspect
import json
import re
from typing import Unpack, get_type_hints

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mudata import MuData
from support import FAST_SETTINGS, RESULTS, build_square_grid, compute_ari

import napari_cosmos as nc
from napari_cosmos.tl.spatial_domains import CosmosSettings


def test_cosmos_settings_match_the_dataclass():
    parameters = inspect.signature(nc.tl.cosmos).parameters
    settings = {n: s for n, s in nc.CosmosParams.get_settings().items() if n not in parameters}
    types = get_type_hints(nc.CosmosParams)
    assert parameters["settings"].annotation == Unpack[CosmosSettings]
    assert get_type_hints(CosmosSettings) == {name: types[name] for name in settings}
    assert not CosmosSettings.__required_keys__

    section = inspect.getdoc(nc.tl.cosmos).split("Other Parameters")[1].split("\n\n")[0]
    defaults = re.findall(r"(?ms)^(\w+)\n.*?Default:\s+`(.*?)`", section)
    assert dict(defaults) == {
        name: repr(s.default).replace("'", '"') for name, s in settings.items()
    }


@pytest.mark.slow
def test_cosmos_needs_both_modalities_for_every_border():
    tissue = nc.datasets.synthetic_tissue(3000, image=False, seed=3)
    region = tissue.obs["region"]

    def score_border(*pair):
        return compute_ari(region[region.isin(pair)], tissue.obs["cosmos_domain"])

    follicle, wall = ("Mantle", "Germinal centre"), ("Stroma", "Muscle")
    nc.tl.cosmos(tissue, n_domains=5, modalities=["rna"])
    assert score_border(*follicle) < 0.2 < score_border(*wall)
    nc.tl.cosmos(tissue, n_domains=5, modalities=["protein"])
    assert score_border(*wall) < 0.2 < score_border(*follicle)
    nc.tl.cosmos(tissue, n_domains=6)
    assert min(score_border(*follicle), score_border(*wall)) > 0.5
    assert compute_ari(region, tissue.obs["cosmos_domain"]) > 0.75
    weight = tissue.obs["cosmos_weight_rna"]
    assert weight[region.isin(follicle)].mean() < 0.5 < weight[region.isin(wall)].mean()


def test_cosmos_writes_results_and_preserves_matrices(tissue):
    before = {name: assay.X.copy() for name, assay in tissue.mod.items()}
    nc.tl.cosmos(tissue, n_domains=4, seed=7, **FAST_SETTINGS)
    assert list(tissue.obs["cosmos_domain"].cat.categories) == ["1", "2", "3", "4"]
    assert tissue.obs["cosmos_domain"].value_counts(sort=False).is_monotonic_decreasing
    np.testing.assert_allclose(tissue.obs.filter(like="cosmos_weight_").sum(axis=1), 1, atol=1e-6)
    assert tissue.obs["cosmos_pseudotime"].agg(["min", "max"]).tolist() == [0, 1]
    assert tissue.obsm["X_cosmos"].shape == (400, 32)
    record = tissue.uns["cosmos"]
    assert (record["seed"], len(record["loss"]), record["format_version"]) == (7, 14, 2)
    assert json.loads(record["params"])["n_domains"] == 4
    assert json.loads(record["preparation"])["protein"]["kind"] == "protein"
    assert all((matrix != tissue[name].X).nnz == 0 for name, matrix in before.items())


@pytest.fixture(scope="module")
def grid_tissue():
    tissue = nc.datasets.synthetic_tissue(400, n_genes=60, n_proteins=16, image=False)
    tissue["rna"].obsm["spatial"] = build_square_grid(20)
    tissue = nc.io.join(tissue.mod)
    nc.tl.cosmos(tissue, device="cpu", **FAST_SETTINGS)
    return tissue


@pytest.mark.slow
@settings(max_examples=5)
@given(st.integers(0, 999), st.booleans(), st.permutations(["rna", "protein"]))
def test_cosmos_is_invariant_to_order_and_storage(grid_tissue, seed, dense, names):
    rng = np.random.default_rng(seed)
    assays = {}
    for name in names:
        assay = grid_tissue[name]
        assays[name] = assay[rng.permutation(assay.n_obs), rng.permutation(assay.n_vars)].copy()
        if dense:
            assays[name].X = assays[name].X.toarray()
    shuffled = nc.io.join(assays)
    nc.tl.cosmos(shuffled, device="cpu", **FAST_SETTINGS)
    actual = shuffled.obs.loc[grid_tissue.obs_names, RESULTS]
    pd.testing.assert_frame_equal(actual, grid_tissue.obs[RESULTS], check_exact=True)


def test_cosmos_is_invariant_to_coordinate_units(grid_tissue):
    transformed = nc.io.join(grid_tissue.mod)
    transformed.obsm["spatial"] = transformed.obsm["spatial"] * 0.37 + 5e6
    nc.tl.cosmos(transformed, device="cpu", **FAST_SETTINGS)
    assert compute_ari(grid_tissue.obs["cosmos_domain"], transformed.obs["cosmos_domain"]) > 0.98


def test_cosmos_embedding_depends_on_the_seed(trained):
    before = trained.obsm["X_cosmos"]
    nc.tl.cosmos(trained, seed=1, **FAST_SETTINGS)
    assert not np.allclose(before, trained.obsm["X_cosmos"], atol=0.01)


def test_cosmos_replaces_weights_when_modalities_change(tissue):
    three = nc.io.join(tissue, {"more": tissue["rna"][:, :20].copy()})
    nc.tl.cosmos(three, **FAST_SETTINGS)
    weights = three.obs.filter(like="cosmos_weight_")
    assert weights.shape[1] == 3
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)
    nc.tl.cosmos(three, modalities=["more"], **FAST_SETTINGS)
    assert three.obs.filter(like="cosmos_weight_").mean().to_dict() == {"cosmos_weight_more": 1}


def test_paper_preset_trains_on_sparse_matrices(tissue):
    nc.tl.cosmos(tissue, preset="paper", n_domains=4, wnn_epoch=20, max_epochs=30)
    assert tissue.obsm["X_cosmos"].shape[1] == 50
    assert "components" not in tissue.uns["cosmos"]["preparation"]
    assert compute_ari(tissue.obs["region"], tissue.obs["cosmos_domain"]) > 0.25


def test_preparation_overrides_the_detected_kind(tissue):
    nc.tl.cosmos(tissue, preparation={"protein": "peaks"}, **FAST_SETTINGS)
    assert "LSI" in json.loads(tissue.uns["cosmos"]["preparation"])["protein"]["summary"]


@pytest.mark.filterwarnings("ignore")
def test_cosmos_aligns_modalities_by_cell_name(trained):
    assays = {"protein": trained["protein"][:9:-1].copy(), "rna": trained["rna"].copy()}
    ragged, aligned = MuData(assays), nc.io.join(assays)
    for tissue in (ragged, aligned):
        nc.tl.cosmos(tissue, device="cpu", **FAST_SETTINGS)
        nc.tl.domains(tissue, n_domains=3)
    pd.testing.assert_frame_equal(ragged.obs.loc[aligned.obs_names, RESULTS], aligned.obs[RESULTS])
    assert ragged.obs.loc[trained.obs_names[:10], RESULTS].isna().all(axis=None)


def test_cosmos_handles_a_region_without_counts(tissue):
    values = tissue["protein"].X.toarray()
    values[tissue.obsm["spatial"][:, 0] < np.median(tissue.obsm["spatial"][:, 0])] = 0
    tissue["protein"].X = values
    for preset in ("default", "paper"):
        nc.tl.cosmos(tissue, preset=preset, n_domains=4, **FAST_SETTINGS)
        assert tissue.obs[RESULTS].notna().all(axis=None)


@pytest.mark.slow
def test_cosmos_handles_minimal_and_sampled_sizes():
    for n_cells in (30, 10_500):
        tissue = nc.datasets.synthetic_tissue(n_cells, n_genes=40, image=False)
        nc.tl.cosmos(tissue, **FAST_SETTINGS)
        assert tissue.obs[RESULTS].notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": "nobody"}, "no cell 'nobody'"),
        ({"modalities": ["atac"]}, "no modality 'atac'; use rna, protein"),
        ({"modalities": []}, "at least one modality"),
        ({"preparation": {"rna": "raw"}}, "one of rna, protein, peaks"),
        ({"device": "tpu"}, "no device 'tpu'"),
    ],
)
def test_cosmos_preserves_results_after_an_error(trained, options, message):
    obs, uns = trained.obs.copy(), copy.deepcopy(trained.uns)
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.cosmos(trained, **options)
    pd.testing.assert_frame_equal(trained.obs, obs)
    np.testing.assert_equal(trained.uns, uns)


def test_cosmos_rejects_invalid_tissues(tissue):
    with pytest.raises(nc.CosmosError, match="not DataFrame"):
        nc.tl.cosmos(tissue.obs)
    with pytest.raises(nc.CosmosError, match=r"\.copy\(\)"):
        nc.tl.cosmos(tissue[:100])
    with pytest.raises(nc.CosmosError, match=r"run nc\.tl\.cosmos first"):
        nc.tl.domains(tissue, n_domains=3)

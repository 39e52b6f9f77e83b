import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import napari_cosmos as nc
from napari_cosmos.core.cosmos.clustering import merge_closest
from napari_cosmos.core.cosmos.pipeline import find_domains
from napari_cosmos.external.leiden import run_leiden


def simulate_blobs(count, n_cells=300):
    centers = 12 * np.eye(16)[:count]
    points, truth = make_blobs(n_cells, centers=centers, random_state=0)
    return points.astype(np.float32), truth


@given(st.integers(1, 40), st.sampled_from(["mixture", "kmeans", "leiden"]), st.integers(1, 6))
def test_find_domains_returns_exactly_n_domains(count, method, n_blobs):
    params = nc.CosmosParams(n_domains=count, clustering=method, leiden_neighbors=15)
    assert set(
        find_domains(simulate_blobs(n_blobs, 150)[0], params, run_leiden=run_leiden)[0]
    ) == set(range(count))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mixture", "kmeans", "leiden"])
@pytest.mark.parametrize("count", [2, 3, 7, 11])
def test_find_domains_detects_separated_clusters(count, method):
    points, truth = simulate_blobs(count, 600)
    actual, confidence, _ = find_domains(
        points, nc.CosmosParams(clustering=method), run_leiden=run_leiden
    )
    assert confidence.mean() > 0.8
    assert adjusted_rand_score(truth, actual) == 1


@pytest.mark.slow
def test_border_cost_refines_borders():
    tissue = nc.datasets.synthetic_tissue(1500, image=False)
    scores = []
    for cost in (0, nc.CosmosParams.border_cost):
        nc.tl.cosmos(tissue, n_domains=6, border_cost=cost)
        scores.append(adjusted_rand_score(tissue.obs["region"], tissue.obs["cosmos_domain"]))
    assert scores[1] > scores[0] + 0.03
    shares = pd.crosstab(tissue.obs["cosmos_domain"], tissue.obs["region"], normalize="index")
    assert shares.max(axis=1).min() > 0.5
    is_misassigned = (
        tissue.obs["cosmos_domain"].map(shares.idxmax(axis=1).to_dict()).astype(str)
        != tissue.obs["region"]
    )
    confidence = tissue.obs["cosmos_domain_confidence"]
    assert confidence[is_misassigned].mean() < confidence[~is_misassigned].mean()


def test_domains_uses_the_suggested_count(trained):
    table = nc.tl.stability(trained)
    nc.tl.domains(trained)
    assert list(table.index[table["suggested"]]) == [trained.obs["cosmos_domain"].nunique()]


def test_domains_cuts_nested_levels_and_keeps_names(trained, monkeypatch):
    monkeypatch.setattr("napari_cosmos.core.cosmos.pipeline.find_domains", None)
    nc.tl.rename_domains(trained, {name: f"Zone {name}" for name in "12345"})
    for count in range(6, 12):
        before, colors = trained.obs["cosmos_domain"], trained.uns["cosmos_domain_colors"]
        nc.tl.domains(trained, n_domains=count)
        after = trained.obs["cosmos_domain"]
        table = pd.crosstab(before, after) > 0
        assert table.shape == (count - 1, count)
        assert (table.sum() == 1).all()
        unchanged = table.index[table.sum(axis=1) == 1]
        assert (after.astype(str) == before.astype(str))[before.isin(unchanged)].all()
        expected = pd.Series(colors, before.cat.categories)
        actual = pd.Series(trained.uns["cosmos_domain_colors"], after.cat.categories)
        assert actual[unchanged].equals(expected[unchanged])
        assert actual.is_unique


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 30])
def test_domains_equals_a_new_run_after_saving(tissue, tmp_path, count):
    nc.tl.cosmos(tissue, n_domains=5)
    nc.write(tissue, tmp_path / "result.h5mu")
    nc.tl.domains(saved := nc.read(tmp_path / "result.h5mu"), n_domains=count)
    nc.tl.cosmos(tissue, n_domains=count)
    assert adjusted_rand_score(tissue.obs["cosmos_domain"], saved.obs["cosmos_domain"]) == 1


def test_domains_ignores_the_hierarchy_of_other_cells(trained):
    subset = trained[::2].copy()
    nc.tl.domains(subset, n_domains=4)
    assert subset.obs["cosmos_domain"].nunique() == 4
    assert len(subset.uns["cosmos"]["hierarchy"]["leaves"]) == subset.n_obs


def test_merge_closest_matches_ward_linkage():
    points = np.random.default_rng(0).normal(size=(60, 3))
    expected = AgglomerativeClustering(5, linkage="ward").fit_predict(points)
    assert adjusted_rand_score(expected, merge_closest(np.arange(60), points, 5)) == 1


@pytest.mark.filterwarnings("ignore")
def test_find_domains_rejects_more_domains_than_distinct_cells():
    with pytest.raises(nc.CosmosError, match="too alike"):
        find_domains(np.repeat(np.eye(3), 20, axis=0), nc.CosmosParams(n_domains=5))


def test_domains_ignores_an_unavailable_recorded_device(trained):
    record = trained.uns["cosmos"]
    record["params"] = record["params"].replace('"auto"', '"cuda:7"')
    nc.tl.domains(trained, resolution=1)
    settings = json.loads(trained.uns["cosmos"]["params"])
    assert (settings["device"], settings["resolution"], settings["n_domains"]) == (
        "cuda:7",
        1,
        None,
    )


def test_domains_changes_only_the_domains(trained):
    before, embedding = trained.obs.copy(), trained.obsm["X_cosmos"]
    counts = []
    for options in ({"n_domains": 12}, {"resolution": 0.1}, {"resolution": 3}, {"n_domains": 5}):
        nc.tl.domains(trained, **options)
        counts.append(trained.obs["cosmos_domain"].nunique())
        assert len(trained.uns["cosmos_domain_colors"]) == counts[-1]
    assert counts[0] == 12
    assert counts[1] < counts[2]
    assert trained.obs.equals(before)
    assert trained.obsm["X_cosmos"] is embedding

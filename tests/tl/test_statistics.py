"""Each statistic against scanpy, scipy, squidpy or statsmodels."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.stats
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DATA,
    build_square_grid,
    build_tissue_at,
    list_case_files,
    needs_data,
    read_case_truth,
)

import napari_cosmos as nc
from napari_cosmos.core.adjacency import find_spatial_edges

pytestmark = pytest.mark.filterwarnings("ignore")


def log_normalize(tissue):
    rna = tissue["rna"].copy()
    sc.pp.normalize_total(rna)
    sc.pp.log1p(rna)
    return rna


@pytest.mark.parametrize("test", ["wilcoxon", "t-test"])
@pytest.mark.parametrize("other", [None, "Stroma"])
def test_markers_match_scanpy(tissue, test, other):
    rna = log_normalize(tissue)
    options = {"reference": other or "rest", "method": test, "tie_correct": True}
    sc.tl.rank_genes_groups(rna, "region", groups=["Mantle"], **options)
    expected = sc.get.rank_genes_groups_df(rna, "Mantle").set_index("names")
    table = nc.tl.markers(
        tissue, {"region": "Mantle"}, against=other and {"region": other}, test=test
    )
    actual = table[table["modality"] == "rna"].set_index("feature").loc[expected.index]
    # The two differ where scanpy's approximation fails: in the tails, and under heavy ties.
    assert np.corrcoef(actual["score"], expected["scores"])[0, 1] > 0.97
    if test == "wilcoxon":
        np.testing.assert_allclose(actual["p"], expected["pvals"], rtol=0.15, atol=0.04)
    else:  # the larger of Welch's and the permutation test's
        assert (actual["p"] / expected["pvals"]).min() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(actual["fdr"], scipy.stats.false_discovery_control(actual["p"]))
    linear = pd.DataFrame(np.expm1(rna.X.toarray()), rna.obs_names, rna.var_names)
    region = rna.obs["region"]
    others = region == other if other else region != "Mantle"
    fold_change = np.log2(linear[region == "Mantle"].mean() / linear[others].mean())
    np.testing.assert_allclose(actual["log2_fold_change"], fold_change[actual.index], atol=0.1)
    assert table["score"].is_monotonic_decreasing


@given(st.integers(0, 999), st.sampled_from([0.5, 2, 100]), st.booleans())
def test_auc_matches_scipy_with_ties_zeros_and_negatives(seed, spread, whole):
    rng = np.random.default_rng(seed)
    tissue = build_tissue_at(build_square_grid(7))
    tissue["rna"].X = values = rng.normal(0, spread, (49, 12)).round().astype(np.float32)
    values[:, 3], values[:, -1], values[0, 0] = 2, 0, -1
    inside = rng.permutation(49) < 15
    others = ~inside & (whole | (rng.random(49) < 0.6))
    table = nc.tl.markers(tissue, inside, against=others).sort_index()
    expected = scipy.stats.mannwhitneyu(values[inside], values[others], method="asymptotic")
    np.testing.assert_allclose(table["auc"], expected.statistic / inside.sum() / others.sum(), 1e-6)
    assert (table["p"].iloc[[3, -1]] == 1).all()
    assert table["log2_fold_change"].isna().all()


def test_domain_markers_show_symbols_and_preserve_counts(tissue):
    tissue["rna"].var["Gene Symbol"] = [f"S{number}" for number in range(60)]
    before = tissue["rna"].X.copy()
    table = nc.tl.domain_markers(tissue, "region", top=2)
    assert len(table) == 6 * 2 * 2
    own = nc.tl.markers(tissue, {"region": "Mantle"}, modalities="rna")
    assert list(table.query("label == 'Mantle' and modality == 'rna'").index) == list(own.index[:2])
    assert own.loc["S0, Gene001 (rna)", "symbol"] == "S0"
    assert (before != tissue["rna"].X).nnz == 0
    with pytest.raises(nc.CosmosError, match="need 3 cells in each group"):
        nc.tl.markers(tissue, list(tissue.obs_names[:2]))


def test_associated_features_match_scipy(tissue):
    tissue.obs["depth"] = np.where(
        np.arange(400) % 9, 1.0 * (tissue.obs["cell_type"] == "T cell"), np.nan
    )
    known = tissue.obs["depth"].notna().to_numpy()
    expected = scipy.stats.pearsonr(
        log_normalize(tissue).X.toarray()[known], tissue.obs[["depth"]][known]
    )
    actual = nc.tl.associated_features(tissue, "depth", max_p=1, modalities="rna").sort_index()
    np.testing.assert_allclose(actual["r"], expected.statistic, atol=1e-5)
    np.testing.assert_allclose(actual["p"], expected.pvalue, rtol=1e-2)
    strong = nc.tl.associated_features(tissue, "depth", max_p=1e-4, modalities="rna")
    assert 0 < len(strong) == (expected.pvalue < 1e-4).sum()


def compute_spline_f_test(position, values):
    """Use the truncated-power basis of Hastie, Tibshirani and Friedman."""
    t = (position - position.min()) / np.ptp(position)
    knots = np.quantile(t, [0, 1 / 3, 2 / 3, 1])
    d = [((t - k).clip(0) ** 3) / (1 - k) for k in knots[:-1]]
    fit = sm.OLS(values, np.column_stack([np.ones_like(t), t, d[0] - d[2], d[1] - d[2]])).fit()
    return fit.fvalue, fit.f_pvalue


def test_trends_match_statsmodels(projected):
    low, high = np.percentile(projected.obsm["spatial"], [5, 95], axis=0)
    path = nc.tl.along_path(projected, [low, high])
    position = path.position.to_numpy()
    measured = log_normalize(projected)[path.position.index, "Gene003"].X.toarray().ravel()
    imputed = nc.tl.impute(projected, "Gene080").iloc[:, 0][path.position.index]
    for values, key in ((measured, "Gene003 (rna)"), (imputed, imputed.name)):
        row = nc.tl.trends(projected, path, imputed="imputed" in key).loc[key]
        np.testing.assert_allclose(
            [row["f"], row["p"]], compute_spline_f_test(position, values), 1e-3
        )


def test_along_path_measures_micrometers_from_the_start():
    nc.histology.set_units(tissue := build_tissue_at(build_square_grid(10)), 5)
    position = nc.tl.along_path(tissue, [(7, 2), (1, 2)], reach=1.2).position
    xy = pd.DataFrame(tissue.obsm["spatial"], tissue.obs_names).loc[position.index]
    assert (set(xy[0]), set(xy[1])) == (set(range(1, 8)), {1, 2, 3})
    np.testing.assert_allclose(position, 5 * (7 - xy[0]))


def test_principal_curve_follows_an_arc():
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(0, 1.1 * np.pi, 600), rng.normal(100, 5, 600)
    tissue = build_tissue_at(np.column_stack([-np.cos(angle), np.sin(angle)]) * radius[:, None])
    path = nc.tl.principal_curve(tissue, list(tissue.obs_names))
    assert np.corrcoef(path.position, angle)[0, 1] > 0.995
    assert np.abs(np.linalg.norm(path.line[5:-5], axis=1) - 100).max() < 6


def test_contacts_match_squidpy(tissue):
    import squidpy

    left = tissue.obsm["spatial"][:, 0] < np.percentile(tissue.obsm["spatial"][:, 0], 70)
    actual = nc.tl.contacts(tissue, "cell_type", left)
    cells = anndata.AnnData(obs=tissue.obs[left][["cell_type"]])
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.remove_unused_categories()
    edges = find_spatial_edges(tissue.obsm["spatial"][left], 6)
    graph = scipy.sparse.csr_matrix((np.ones(edges.shape[1]), edges), (left.sum(),) * 2)
    cells.obsp["spatial_connectivities"] = graph.maximum(graph.T)
    options = {"n_perms": 4000, "rng": 0, "copy": True, "show_progress_bar": False}
    z, counts, _ = squidpy.gr.nhood_enrichment(cells, cluster_key="cell_type", **options)
    np.testing.assert_allclose(actual["z"], z.ravel(), rtol=0.06, atol=0.08)
    np.testing.assert_array_equal(actual["links"], (counts / (1 + np.eye(len(z)))).ravel())


@needs_data
def test_markers_find_myelin_in_white_matter():
    tissue = nc.read(DATA / "tissue" / "dlpfc_151675")
    polygon = [(3200, 9200), (5200, 8800), (6600, 10200), (6600, 11400), (3200, 11600)]
    assert tissue.obs["layer"][nc.tl.select(tissue, polygon)].eq("WM").mean() > 0.8
    assert "ENSG00000123560" in list(nc.tl.markers(tissue, polygon)["feature"][:3])


@needs_data
def test_pseudotime_from_the_hippocampus_follows_the_layers():
    tissue = nc.read(*list_case_files("visual_cortex"))
    tissue.obs["layer"] = read_case_truth("visual_cortex")
    nc.tl.cosmos(tissue, n_domains=6)
    nc.tl.pseudotime(tissue, root_in={"layer": "HPC/CC"})
    order = tissue.obs["layer"].map(["HPC/CC", "L6", "L5", "L4", "L2/3", "L1"].index)
    assert order[tissue.uns["cosmos"]["root"]] == 0
    assert scipy.stats.spearmanr(order, tissue.obs["cosmos_pseudotime"]).statistic >= 0.9


def test_gradients_are_invariant_to_block_size(projected, monkeypatch):
    xy = projected.obsm["spatial"]
    projected.obs["x"] = np.where(xy[:, 1] > np.median(xy[:, 1]), xy[:, 0], np.nan)
    path = nc.tl.principal_curve(projected, {"region": "Stroma"})
    whole = nc.tl.associated_features(projected, "x", max_p=1), nc.tl.trends(projected, path)
    monkeypatch.setattr("napari_cosmos.core.centered_matrix.BLOCK_ENTRIES", 300)
    chunked = nc.tl.associated_features(projected, "x", max_p=1), nc.tl.trends(projected, path)
    for expected, actual in zip(whole, chunked, strict=True):
        pd.testing.assert_frame_equal(actual, expected)

    key, r2 = next(nc.tl.trends(projected, path, imputed=True, df=1)["r2"].items())
    imputed = nc.tl.impute(projected, key)[key]
    assert r2 == pytest.approx(imputed.corr(path.position) ** 2, abs=1e-5)


@pytest.mark.parametrize("in_order", [True, False])
def test_markers_preserve_the_matrices(tissue, in_order):
    matrices = [assay.X if in_order else assay.X[:, ::-1] for assay in tissue.mod.values()]
    tissue = nc.io.join(
        {n: anndata.AnnData(x, tissue.obs) for n, x in zip(tissue.mod, matrices, strict=True)}
    )
    before = [matrix.toarray() for matrix in matrices]
    assert len(nc.tl.markers(tissue, {"region": "Stroma"})) == tissue.n_vars
    for matrix, values in zip(matrices, before, strict=True):
        np.testing.assert_array_equal(matrix.toarray(), values)

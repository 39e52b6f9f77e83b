"""Imputation, holdout validation, placement and enrichment, before and after saving."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scanpy
from scipy.spatial import KDTree
from support import STABMAP_COLUMNS, add_chimera_samples, write_matrix_market

import napari_cosmos as nc
from napari_cosmos.tl.projection import imputation
from napari_cosmos.tl.projection.imputation_check import describe_holdout

IMPUTED = "Gene081 (imputed from atlas)"
DESIGN = {"sample": "sample", "condition": "genotype", "marked": "tomato"}


def test_impute_averages_normalized_neighbors(projected, reference):
    scanpy.pp.normalize_total(reference)  # in place, which must not affect the cached reference
    scanpy.pp.log1p(reference)
    expected = (
        reference[:, "Gene081"]
        .X.toarray()[projected.obsm["stabmap_neighbors_0"].astype(int), 0]
        .mean(1)
    )
    for name in ("Gene081", "gene081", IMPUTED):
        result = nc.tl.impute(projected, [name])
        np.testing.assert_allclose(result[IMPUTED], expected, rtol=1e-4)
    assert list(nc.tl.impute(projected, ["Gene090", "Gene001"]).columns.str[:7]) == [
        "Gene090",
        "Gene001",
    ]


def test_impute_correlates_with_ground_truth(reference):
    full_assay = nc.datasets.synthetic_tissue(800, n_genes=90, image=False)["rna"]
    nc.tl.project(tissue := nc.io.join({"rna": full_assay[:, :60].copy()}), {"atlas": reference})
    markers = ["Gene061", "Gene066", "Gene081"]
    expected = (
        full_assay[:, markers]
        .to_df()
        .groupby(full_assay.obs["cell_type"], observed=True)
        .transform("mean")
    )
    assert (nc.tl.impute(tissue, markers).set_axis(markers, axis=1).corrwith(expected) > 0.6).all()


def test_impute_rejects_invalid_features(tissue, reference, monkeypatch):
    with pytest.raises(nc.CosmosError, match=r"run nc\.tl\.project first"):
        nc.tl.impute(tissue, "Gene001")
    nc.tl.project(tissue, {"a": reference, "b": reference})
    with pytest.raises(nc.CosmosError, match="No reference has a feature 'Cux2'"):
        nc.tl.impute(tissue, "Cux2")
    with pytest.raises(nc.CosmosError, match=r"use .*imputed from a.* or .*imputed from b"):
        nc.tl.impute(tissue, "Gene001")
    monkeypatch.setattr(imputation, "MAX_VALUE_COUNT", 800)
    with pytest.raises(nc.CosmosError, match=r"features has 3 names; .* is 2"):
        nc.tl.impute(tissue, ["Gene001", "Gene002", "Gene003"])


def test_impute_finds_moved_reference_of_saved_result(tissue, reference, reference_file, tmp_path):
    nc.tl.project(tissue, nc.io.read_references(reference_file), label="cell_type")
    expected = nc.tl.impute(tissue, "Gene081")
    nc.write(tissue[::2].copy(), tmp_path / "result.h5mu")
    with pytest.raises(nc.CosmosError, match="is an input file"):
        nc.write(nc.read(tmp_path / "result.h5mu"), tmp_path / "result.h5mu")

    def impute_saved(directory):
        return nc.tl.impute(nc.read(directory / "result.h5mu"), "Gene081")

    pd.testing.assert_frame_equal(impute_saved(tmp_path), expected[::2], check_index_type=False)
    (moved := tmp_path / "moved").mkdir()
    shutil.move(tmp_path / "result.h5mu", moved)
    reference_file.unlink()
    with pytest.raises(nc.CosmosError, match=r"atlas is no longer at .*atlas\.h5ad"):
        impute_saved(moved)
    reference[::-1, ::-1].copy().write_h5ad(moved / "atlas.h5ad")
    np.testing.assert_array_equal(impute_saved(moved), expected[::2])
    reference[1:].copy().write_h5ad(moved / "atlas.h5ad")
    with pytest.raises(nc.CosmosError, match="atlas has changed"):
        impute_saved(moved)


def test_impute_accepts_in_memory_reference_after_reload(projected, reference, tmp_path):
    nc.write(projected, tmp_path / "result.h5mu")
    reopened = nc.read(tmp_path / "result.h5mu")
    assert (list(reopened.mod), reopened.n_obs) == (["rna", "protein"], 400)
    pd.testing.assert_frame_equal(
        nc.tl.place(reopened),
        nc.tl.place(projected),
        check_index_type=False,
        check_categorical=False,
    )
    with pytest.raises(nc.CosmosError, match="was not read from a file"):
        nc.tl.impute(reopened, "Gene081")
    result = nc.tl.impute(reopened, "Gene081", references={"any name": reference})
    np.testing.assert_array_equal(result[IMPUTED], nc.tl.impute(projected, "Gene081")[IMPUTED])


def test_project_abbreviates_home_directory(tissue, reference_file, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(reference_file.parent))
    nc.tl.project(tissue, {"atlas": reference_file})
    assert '"paths": ["~/atlas.h5ad"]' in tissue.uns["stabmap"]["references"]
    assert nc.tl.impute(tissue.copy(), "Gene081")[IMPUTED].std() > 0


def test_read_accepts_format_1_projection_and_rejects_newer_format(tmp_path):
    result = nc.read(Path(__file__).parents[2] / "data" / "format-1-stabmap.h5mu")
    assert result.obs[STABMAP_COLUMNS].notna().all(axis=None)
    assert nc.tl.impute(result, "Gene030").notna().all(axis=None)
    assert len(nc.tl.place(result)) == 80
    assert len(nc.tl.check_imputation(result)) == 4
    result.uns["stabmap"]["format_version"] = 99
    nc.write(result, tmp_path / "future.h5mu")
    with pytest.raises(nc.CosmosError, match="saved by a newer"):
        nc.read(tmp_path / "future.h5mu")


def test_write_escapes_formulas_in_labels_and_features(tissue, reference, tmp_path):
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories(
        {"T cell": "=1+1"}
    )
    reference.var_names = [*reference.var_names[:-1], "@a/b"]
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    imputed = nc.tl.impute(tissue, "@a/b")
    nc.write(tissue, tmp_path / "cells.csv", columns=imputed)
    table = pd.read_csv(tmp_path / "cells.csv")
    assert list(table) == ["cell", "x", "y", *STABMAP_COLUMNS, "'@a/b (imputed from atlas)"]
    assert "'=1+1" in set(table["stabmap_cell_type"])
    nc.write(tissue, tmp_path / "all.h5mu", columns=imputed)
    saved = nc.read(tmp_path / "all.h5mu").obs["@a_b (imputed from atlas)"]
    np.testing.assert_allclose(saved.astype(float), imputed.iloc[:, 0])


def test_check_imputation_detects_permuted_reference(tissue, reference):
    rng = np.random.default_rng(0)
    scores = []
    for names in (reference.var_names, rng.permutation(reference.var_names)):
        reference.var_names = names
        nc.tl.project(tissue, {"atlas": reference})
        table = nc.tl.check_imputation(tissue)
        assert len(table) == 12
        scores.append(table["correlation"].mean() / table["ceiling"].mean())
    assert scores[0] > 0.7 > 0.3 > scores[1]


@pytest.mark.parametrize(("median", "rating"), [(0.07, "poor"), (0.3, "moderate"), (0.7, "good")])
def test_check_summary_and_figure_start_with_median_r(median, rating):
    correlations = median + np.array([0.05, 0, -0.05])
    table = pd.DataFrame(
        {"feature": list("abc"), "reference": "atlas", "correlation": correlations}
    ).assign(ceiling=correlations + 0.02)
    expected = f"Median r = {median:.2f}: imputation is {rating}"
    summary = describe_holdout(table)
    assert summary.startswith(expected)
    assert ("Do not rely" in summary) == (rating == "poor")
    assert "%" not in summary
    assert nc.pl.imputation_check(table).axes[0].get_title().startswith(expected)


def test_report_of_imputed_features_includes_the_check(projected, tmp_path):
    table = nc.tl.check_imputation(projected)
    assert table.attrs["summary"].startswith(f"Median r = {table['correlation'].median():.2f}")
    nc.pl.report(projected, tmp_path / "report.html", features="Gene080 (imputed from atlas)")
    assert table.attrs["summary"] in (tmp_path / "report.html").read_text()


def test_check_imputation_does_not_leak_held_out_features(tissue, reference):
    """Independent noise can be imputed only through data leakage."""
    rng = np.random.default_rng(0)
    for assay in (tissue["rna"], reference):
        assay.X = rng.normal(size=assay.shape) + 5.5
    nc.tl.project(tissue, {"atlas": reference}, modalities="rna")
    assert nc.tl.check_imputation(tissue)[["correlation", "ceiling"]].mean().abs().max() < 0.05


def test_place_maps_cells_near_same_type(projected):
    placed = nc.tl.place(projected)
    assert placed["label"].value_counts().sum() == 600
    _, nearest = KDTree(projected.obsm["spatial"]).query(placed[["x", "y"]])
    is_same_type = projected.obs["cell_type"].to_numpy()[nearest] == placed["label"].to_numpy()
    assert is_same_type[placed["label"].isin(["T cell", "Epithelial cell"])].mean() > 0.75
    spread = placed.groupby("label", observed=True)["spread"].median()
    assert spread["Macrophage"] > spread.filter(like="Germinal").iloc[0]


@pytest.mark.slow
def test_joint_umap_mixes_datasets_and_separates_types(projected):
    table = nc.tl.joint_umap(projected)
    pd.testing.assert_frame_equal(table, nc.tl.joint_umap(projected))
    query, target = (table[table["dataset"] == name] for name in ("tissue", "atlas"))
    assert (len(query), len(target)) == (400, 600)
    axes = ["umap1", "umap2"]
    assert (
        nc.metrics.label_accuracy(target[axes], target["label"], query[axes], query["label"]) > 0.7
    )
    assert len(nc.pl.joint_umap(table).axes) == 2


def project_chimeras(rates, effect):
    tissue = nc.datasets.synthetic_tissue(600, n_genes=100, image=False)
    reference = add_chimera_samples(
        nc.datasets.synthetic_reference(9000, n_genes=100), rates, effect
    )
    nc.tl.project(tissue, {"chimeras": reference}, label="cell_type")
    return tissue


def test_enrichment_localizes_simulated_effect():
    tissue = project_chimeras([0.2, 0.3, 0.4, 0.15, 0.3, 0.25], effect=0.4)
    nc.tl.enrichment(tissue, **DESIGN)
    is_target = tissue.obs["cell_type"] == "T cell"
    enriched = tissue.obs["stabmap_enrichment_call"] == "enriched"
    assert enriched[is_target].mean() > 0.75
    assert enriched[~is_target].mean() < 0.03
    effects = tissue.obs["stabmap_enrichment"].copy()
    nc.tl.enrichment(tissue, **DESIGN | {"marked": ("tomato", True)}, case="control")
    np.testing.assert_allclose(tissue.obs["stabmap_enrichment"], -effects, atol=1e-6)


def test_enrichment_key_added_writes_prefix_and_keeps_default_results(tissue, reference):
    nc.tl.project(tissue, {"atlas": add_chimera_samples(reference, [0.2, 0.3, 0.4, 0.25])})
    nc.tl.enrichment(tissue, **DESIGN)
    before, record = tissue.obs.copy(), tissue.uns["stabmap"]["enrichment"]
    nc.tl.enrichment(tissue, **DESIGN, case="control", key_added="control")
    added = [f"control_enrichment{suffix}" for suffix in ("", "_p", "_fdr", "_call")]
    pd.testing.assert_frame_equal(tissue.obs.drop(columns=added), before)
    assert before["stabmap_enrichment"].std() > 0
    np.testing.assert_allclose(tissue.obs[added[0]], -before["stabmap_enrichment"], atol=1e-6)
    assert len(tissue.uns["control_enrichment_call_colors"]) == 3
    assert tissue.uns["stabmap"]["enrichment"] == record
    with pytest.raises(nc.CosmosError, match="key_added='cosmos'"):
        nc.tl.enrichment(tissue, **DESIGN, key_added="cosmos")


def test_enrichment_requires_default_projection(tissue, reference):
    nc.tl.project(tissue, {"atlas": add_chimera_samples(reference, [0.3] * 4)}, key_added="other")
    with pytest.raises(nc.CosmosError, match=r"run nc\.tl\.project first"):
        nc.tl.enrichment(tissue, **DESIGN, key_added="other")


def test_enrichment_controls_false_positives():
    tissue = project_chimeras([0.03, 0.3, 0.8, 0.35, 0.05, 0.4], effect=0)
    nc.tl.enrichment(tissue, **DESIGN)
    assert (tissue.obs["stabmap_enrichment_fdr"] < 0.05).mean() < 0.01
    assert (tissue.obs["stabmap_enrichment_p"] < 0.05).mean() < 0.1
    # The published model gives false positives when the marked fractions differ this widely.
    nc.tl.enrichment(tissue, **DESIGN, preset="paper")
    assert (tissue.obs["stabmap_enrichment_fdr"] < 0.05).mean() > 0.5


@pytest.mark.parametrize(
    ("sample_count", "change", "message"),
    [
        (4, {"sample": "donor"}, "their columns are 'cell_type', 'sample'"),
        (4, {"condition": "sample"}, "condition='sample' must have 2 values, not 4"),
        (4, {"condition": "cell_type"}, "more than one 'cell_type'"),
        (4, {"marked": "cell_type"}, r"marked must be \('cell_type', value\)"),
        (4, {"case": "sick"}, "'control' or 'mutant'"),
        (4, {"n_neighbors": 1000}, "n_neighbors must be"),
        (3, {}, "'mutant' has 1 sample"),
        (14, {}, "cells; the minimum is 50"),
    ],
)
def test_enrichment_rejects_invalid_design(tissue, reference, sample_count, change, message):
    nc.tl.project(tissue, {"atlas": add_chimera_samples(reference, [0.3] * sample_count)})
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.enrichment(tissue, **DESIGN | change)


def test_impute_reloads_reference_from_directory(tissue, reference, tmp_path):
    features = [(name, name, "Gene Expression") for name in reference.var_names]
    write_matrix_market(tmp_path / "atlas", reference.X.toarray(), reference.obs_names, features)
    nc.tl.project(tissue, nc.io.read_references(tmp_path / "atlas"))
    nc.write(tissue, tmp_path / "result.h5mu")
    result = nc.tl.impute(nc.read(tmp_path / "result.h5mu"), "Gene081")
    np.testing.assert_array_equal(result, nc.tl.impute(tissue, "Gene081"))

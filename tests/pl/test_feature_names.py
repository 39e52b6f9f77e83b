"""A feature needs its modality only where its name is ambiguous."""

import numpy as np
import pytest

import napari_cosmos as nc
from napari_cosmos.pl.colors import build_coloring


def draw_umap(tissue, name):
    tissue.obsm["flat"] = tissue.obsm["spatial"].copy()
    return nc.pl.umap(tissue, name, embedding="flat")


def draw_trend(tissue, name):
    return nc.pl.trends(tissue, nc.tl.principal_curve(tissue, {"region": "Stroma"}), [name])


@pytest.mark.parametrize("draw", [nc.pl.spatial, draw_umap, draw_trend])
@pytest.mark.parametrize("name", ["Cux2", "Gene002"])
def test_figures_accept_a_name_or_symbol(tissue, draw, name):
    tissue["rna"].var["gene_symbols"] = ["", "Cux2", *[""] * 58]
    key = "Cux2, Gene002 (rna)"
    actual, expected = (draw(tissue, each).axes[-1] for each in (name, key))
    assert actual.get_title() == "Cux2"
    for getter in ("get_facecolor", "get_offsets"):
        np.testing.assert_array_equal(
            *(getattr(axes.collections[0], getter)() for axes in (actual, expected))
        )


def test_spatial_accepts_a_feature_of_an_anndata(tissue):
    tissue["rna"].obsm["spatial"] = tissue.obsm["spatial"]
    actual = nc.pl.spatial(tissue["rna"], "Gene002").axes[0].collections[0].get_facecolor()
    np.testing.assert_allclose(actual, build_coloring(tissue, "Gene002 (rna)").to_rgba())


@pytest.mark.parametrize("draw", [nc.pl.spatial, draw_umap, draw_trend])
def test_ambiguous_symbol_error_lists_the_keys(tissue, draw):
    tissue["rna"].var["gene_symbols"] = ["Cux2", "Cux2", *[""] * 58]
    with pytest.raises(nc.CosmosError, match=r"'Cux2, Gene001 \(rna\)' or 'Cux2, Gene002 \(rna\)'"):
        draw(tissue, "Cux2")


def test_obs_column_takes_precedence(tissue):
    tissue.obs["Gene002"] = -1.0 - np.arange(400)
    np.testing.assert_array_equal(build_coloring(tissue, "Gene002").values, tissue.obs["Gene002"])
    assert draw_trend(tissue, "Gene002").axes[-1].collections[0].get_offsets()[:, 1].max() < 0
    assert build_coloring(tissue, "Gene002 (rna)").values.min() >= 0
    with pytest.raises(nc.CosmosError, match="'region' of obs must be numeric"):
        draw_trend(tissue, "region")


def test_only_an_unmeasured_feature_is_imputed(projected):
    assert build_coloring(projected, "Gene002").title == "Gene002 (rna)"
    coloring, expected = build_coloring(projected, "Gene080"), nc.tl.impute(projected, "Gene080")
    np.testing.assert_array_equal(coloring.values, expected[coloring.title])
    with pytest.raises(nc.CosmosError, match="no column or feature 'Absent'"):
        build_coloring(projected, "Absent")


def test_absent_result_column_does_not_load_references(projected, monkeypatch):
    monkeypatch.setattr("napari_cosmos.tl.projection.imputation.load_references", None)
    with pytest.raises(nc.CosmosError, match="no column or feature 'cosmos_domain'"):
        build_coloring(projected, "cosmos_domain")


def test_report_resolves_names_and_checks_the_imputation(projected, tmp_path):
    nc.pl.report(projected, tmp_path / "r.html", features=["Gene002", "Gene080", "Depth of rna"])
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    for title in ("Gene002 (rna)", "Gene080 (imputed from ", "Depth of rna", "Imputation check"):
        assert f"<h2>{title}" in page

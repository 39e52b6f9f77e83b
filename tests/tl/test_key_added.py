import numpy as np
import pandas as pd
import pytest
from support import FAST_SETTINGS, RESULTS, STABMAP_COLUMNS

import napari_cosmos as nc
from napari_cosmos.pl.colors import build_coloring
from napari_cosmos.tl import embedding_layout


def test_cosmos_writes_the_same_results_under_the_prefix(trained, tmp_path):
    nc.tl.cosmos(trained, n_domains=5, key_added="mine", **FAST_SETTINGS)
    nc.write(trained, tmp_path / "cells.csv")
    table = pd.read_csv(tmp_path / "cells.csv")
    for column in RESULTS:
        assert table[column.replace("cosmos", "mine")].equals(table[column])
    assert {"X_mine", "mine", "mine_domain_colors"} <= {*trained.obsm, *trained.uns}


def test_key_added_preserves_the_default_results(trained):
    before, record = trained.obs[RESULTS].copy(), dict(trained.uns["cosmos"])
    root = before["cosmos_pseudotime"].idxmax()
    nc.tl.domains(trained, n_domains=2, key_added="coarse")
    nc.tl.pseudotime(trained, root=root, key_added="reversed")
    nc.tl.apply_model(trained, trained, correct_sections=False, key_added="applied")
    assert trained.obs["coarse_domain"].nunique() == 2
    assert trained.obs.loc[root, "reversed_pseudotime"] == 0
    assert trained.obs["applied_domain"].nunique() == 5
    pd.testing.assert_frame_equal(trained.obs[RESULTS], before)
    assert trained.uns["cosmos"]["params"] == record["params"]


def test_domains_reclusters_the_run_of_its_prefix(tissue):
    nc.tl.cosmos(tissue, n_domains=5, key_added="mine", **FAST_SETTINGS)
    nc.tl.domains(tissue, n_domains=3, key_added="mine")
    assert tissue.obs["mine_domain"].nunique() == 3
    assert "cosmos_domain" not in tissue.obs


@pytest.fixture
def fast_umap(monkeypatch):
    """Replace the layout by the first two components, which identify the input embedding."""
    monkeypatch.setattr(embedding_layout, "compute_umap", lambda points, *_: points[:, :2])


@pytest.mark.usefixtures("fast_umap")
def test_umap_writes_under_the_prefix(trained):
    nc.tl.umap(trained, key_added="other")
    assert "X_cosmos_umap" not in trained.obsm
    np.testing.assert_array_equal(trained.obsm["X_other_umap"], trained.obsm["X_cosmos"][:, :2])
    points = nc.pl.umap(trained, embedding="X_other").axes[0].collections[0]
    np.testing.assert_array_equal(points.get_offsets(), trained.obsm["X_other_umap"])


@pytest.mark.usefixtures("fast_umap")
@pytest.mark.parametrize("options", [{"key_added": "mine"}, {"embedding": "X_mine"}])
def test_umap_uses_the_run_of_its_prefix(trained, options):
    nc.tl.cosmos(trained, n_domains=3, modalities=["rna"], key_added="mine", **FAST_SETTINGS)
    nc.tl.umap(trained, **options)
    points = nc.pl.umap(trained, "mine_domain", embedding="X_mine").axes[0].collections[0]
    np.testing.assert_array_equal(points.get_offsets(), trained.obsm["X_mine"][:, :2])
    assert len(np.unique(points.get_facecolor(), axis=0)) == 3


def test_spatial_draws_a_prefixed_run_with_the_default_color_scales(tissue):
    default = tissue.copy()
    nc.tl.cosmos(default, n_domains=5, **FAST_SETTINGS)
    nc.tl.cosmos(tissue, n_domains=5, key_added="mine", **FAST_SETTINGS)
    panels = {axes.get_title(): axes for axes in nc.pl.spatial(tissue).axes}
    for column in RESULTS:
        actual = panels[column.replace("cosmos", "mine")].collections[0].get_facecolor()
        np.testing.assert_allclose(actual, build_coloring(default, column).to_rgba())


def test_project_keeps_the_default_projection(projected, reference):
    before = nc.tl.impute(projected, "Gene080")
    nc.tl.project(projected, {"half": reference[::2].copy()}, label="cell_type", key_added="half")
    assert {*STABMAP_COLUMNS, "half_cell_type", "half_cell_type_confidence"} <= set(projected.obs)
    assert "X_half" in projected.obsm
    pd.testing.assert_frame_equal(nc.tl.impute(projected, "Gene080"), before)


@pytest.mark.parametrize("key", ["", "a/b", "stabmap", "cosmos_run1", "histology", "spatial", 3])
def test_key_added_rejects_invalid_prefixes(tissue, key):
    with pytest.raises(nc.CosmosError, match="key_added"):
        nc.tl.cosmos(tissue, key_added=key)

"""What a saved .h5ad holds, and how changes made to it in scanpy are read."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from mudata import MuData
from support import build_grid_section, build_grid_sections

import napari_cosmos as nc

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


def fill_slots(assay, seed):
    rng, assay = np.random.default_rng(seed), assay.copy()
    assay.raw = assay.copy()
    assay = assay[:, 2:].copy()
    assay.layers.update({"counts": assay.X * 2, f"only_{seed}": assay.X * 3})
    assay.var[f"flag_{seed}"] = rng.random(assay.n_vars) < 0.5
    assay.obs["depth"] = rng.random(assay.n_obs)
    assay.obsm["X_pca"] = rng.random((assay.n_obs, 3 + seed))
    assay.varm["PCs"] = rng.random((assay.n_vars, 3 + seed))
    assay.varm["table"] = pd.DataFrame({f"rank_{seed}": range(assay.n_vars)}, assay.var_names)
    assay.obsp["connectivities"] = sp.random(assay.n_obs, assay.n_obs, format="csr", rng=rng)
    assay.varp["correlation"] = sp.random(assay.n_vars, assay.n_vars, 0.2, format="csr", rng=rng)
    assay.uns["note"] = f"note {seed}"
    return assay


def to_dense(values):
    return values.toarray() if sp.issparse(values) else np.asarray(values)


def edit_and_read(tissue, directory, edit):
    nc.write(tissue, directory / "result.h5ad")
    saved = anndata.read_h5ad(directory / "result.h5ad")
    edited = edit(saved)
    (saved if edited is None else edited.copy()).write_h5ad(directory / "edited.h5ad")
    return nc.read(directory / "edited.h5ad")


@pytest.mark.parametrize("names", [["rna"], ["rna", "protein"]])
def test_h5ad_round_trip_keeps_every_slot(tissue, tmp_path, names):
    assays = {name: fill_slots(tissue[name], seed) for seed, name in enumerate(names)}
    assays["rna"].obsm["spatial"] = xyz = np.c_[tissue.obsm["spatial"], np.linspace(0, 1, 400)]
    nc.write(nc.io.join(assays), tmp_path / "result.h5ad")

    saved = anndata.read_h5ad(tmp_path / "result.h5ad")
    np.testing.assert_array_equal(saved.obsm["spatial"], xyz)
    assert saved.uns["note"] == "note 0"
    assert saved.raw.n_vars == sum(assay.raw.n_vars for assay in assays.values())
    reopened = nc.read(tmp_path / "result.h5ad")
    for name, expected in assays.items():
        actual = reopened[name]
        for slot in ("layers", "obsm", "varm", "obsp", "varp"):
            entries = getattr(actual, slot)
            assert set(entries) == set(getattr(expected, slot)), slot
            for key, values in getattr(expected, slot).items():
                np.testing.assert_array_equal(to_dense(entries[key]), to_dense(values))
        pd.testing.assert_frame_equal(actual.var, expected.var, check_index_type=False)
        np.testing.assert_array_equal(actual.obs["depth"], expected.obs["depth"])
        np.testing.assert_array_equal(to_dense(actual.raw.X), to_dense(expected.raw.X))
        assert list(actual.raw.var_names) == list(expected.raw.var_names)
        assert actual.uns["note"] == expected.uns["note"]


def test_h5ad_raw_covers_modality_without_raw(tissue, tmp_path):
    tissue["rna"].raw = tissue["rna"].copy()
    nc.write(tissue, tmp_path / "result.h5ad")
    assert "Protein01" in anndata.read_h5ad(tmp_path / "result.h5ad").raw.var_names
    assert nc.read(tmp_path / "result.h5ad")["protein"].raw is None


def test_h5ad_keeps_plottable_library(tmp_path):
    assay = build_grid_section()
    assay.uns["spatial"]["slide"]["scalefactors"]["spot_diameter_fullres"] = 7
    assay.uns["spatial"]["slide"]["metadata"] = {"chemistry": "v1"}
    nc.write(nc.io.join({"rna": assay}), tmp_path / "result.h5ad")
    for content in (anndata.read_h5ad(tmp_path / "result.h5ad"), nc.read(tmp_path / "result.h5ad")):
        np.testing.assert_equal(content.uns["spatial"], assay.uns["spatial"])


def test_h5ad_rejects_modality_with_missing_cells(tissue, tmp_path):
    unaligned = MuData({"rna": tissue["rna"], "protein": tissue["protein"][5:].copy()})
    with pytest.raises(nc.CosmosError, match="'protein' lacks 5 of the cells"):
        nc.write(unaligned, tmp_path / "result.h5ad")


def test_read_keeps_entries_added_in_scanpy(tissue, tmp_path):
    def edit(saved):
        saved.layers["added"] = saved.X * 2
        saved.raw = saved.copy()
        saved.X = saved.X.log1p()
        saved.varm["PCs"] = np.ones((saved.n_vars, 2))
        saved.obsm["X_umap"] = np.ones((saved.n_obs, 2))
        saved.obs["leiden"] = "0"
        saved.uns["note"] = "mine"
        saved.uns["spatial"]["added"] = {"scalefactors": {"tissue_hires_scalef": 1}}

    reopened = edit_and_read(tissue, tmp_path, edit)
    for name, assay in reopened.mod.items():
        counts = to_dense(tissue[name].X)
        np.testing.assert_array_equal(to_dense(assay.layers["added"]), 2 * counts)
        np.testing.assert_array_equal(to_dense(assay.raw.X), counts)
        np.testing.assert_allclose(to_dense(assay.X), np.log1p(counts), rtol=1e-6)
        assert assay.varm["PCs"].shape == (assay.n_vars, 2)
    assert "X_umap" in reopened.obsm
    assert "leiden" in reopened.obs
    assert (reopened.uns["note"], list(reopened.uns["spatial"])) == ("mine", ["added"])


def test_read_keeps_renamed_features(tissue, tmp_path):
    tissue["protein"].var_names = ["Gene001", *tissue["protein"].var_names[1:]]

    def edit(saved):
        saved.var_names = saved.var_names.str.replace("Gene002", "Actb")

    reopened = edit_and_read(tissue, tmp_path, edit)
    assert list(reopened["rna"].var_names[:2]) == ["Gene001", "Actb"]
    assert reopened["protein"].var_names[0] == "Gene001"


def test_read_keeps_subset_of_cells_and_features(trained, tmp_path):
    reopened = edit_and_read(trained, tmp_path, lambda saved: saved[::-2, 5:30])
    assert (list(reopened.mod), reopened.shape) == (["rna"], (200, 25))
    np.testing.assert_array_equal(reopened.obsm["X_cosmos"], trained.obsm["X_cosmos"][::-2])
    nc.tl.domains(reopened, n_domains=2)
    assert reopened.obs["cosmos_domain"].nunique() == 2


def test_read_keeps_results_without_modality_column(trained, tmp_path):
    reopened = edit_and_read(trained, tmp_path, lambda saved: setattr(saved, "var", saved.var[[]]))
    assert (list(reopened.mod), reopened.n_vars) == (["edited"], trained.n_vars)
    assert reopened.uns["cosmos"]["params"] == trained.uns["cosmos"]["params"]


def test_read_lays_out_renamed_sections(tmp_path):
    def edit(saved):
        saved.obs["section"] = saved.obs["section"].cat.rename_categories(["left", "right"])

    reopened = edit_and_read(build_grid_sections(), tmp_path, edit)
    assert len(np.unique(nc.coordinates(reopened), axis=0)) == reopened.n_obs

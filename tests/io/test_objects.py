"""`nc.read` of AnnData and MuData objects, and `nc.io.to_anndata`."""

import anndata
import joblib
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from PIL import Image
from support import FAST_SETTINGS, build_coordinate_image, build_grid_section

import napari_cosmos as nc

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


def hash_content(data):
    slots = [dict(getattr(data, slot)) for slot in ("obsm", "uns")]
    matrices = [hash_content(a) for a in data.mod.values()] if hasattr(data, "mod") else data.X
    return joblib.hash(
        [data.obs.to_csv(), data.obs.dtypes.to_csv(), data.var.to_csv(), slots, matrices]
    )


def assert_same_annotations(actual, expected):
    for slot in ("obs", "var"):
        pd.testing.assert_frame_equal(getattr(actual, slot), getattr(expected, slot))
    assert set(actual.obsm) == set(expected.obsm)
    assert set(actual.uns) == set(expected.uns)
    np.testing.assert_array_equal(actual.obsm["spatial"], expected.obsm["spatial"])


def assert_same_tissue(actual, expected):
    assert_same_annotations(actual, expected)
    assert list(actual.mod) == list(expected.mod)
    for name, assay in expected.mod.items():
        assert (sp.csr_matrix(actual[name].X) != sp.csr_matrix(assay.X)).nnz == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"matrix": {"X": "doubled"}, "preparation": {"X": "protein"}, "min_depth": {"X": 150}},
        {"microns_per_unit": 2, "section": "sample"},
    ],
)
def test_read_anndata_matches_its_file(tissue, tmp_path, options):
    assay = tissue["rna"].copy()
    assay.layers["doubled"] = 2 * assay.X
    assay.obs["sample"] = ["a", "b"] * 200
    digest = hash_content(assay)
    actual = nc.read(assay, **options)
    assert hash_content(assay) == digest
    assay.write_h5ad(tmp_path / "X.h5ad")
    expected = nc.read(tmp_path / "X.h5ad", **options)
    assert_same_tissue(actual, expected)
    assert_same_tissue(nc.read(anndata.read_h5ad(tmp_path / "X.h5ad", "r"), **options), expected)


@pytest.mark.parametrize("backed", [None, "r"])
@pytest.mark.parametrize(
    ("suffix", "load"), [("h5ad", anndata.read_h5ad), ("h5mu", mudata.read_h5mu)]
)
def test_read_loaded_result_matches_its_file(trained, tmp_path, monkeypatch, suffix, load, backed):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(build_coordinate_image()).save("he.png")
    nc.histology.add_image(trained, "he.png", matrix=np.eye(3))
    nc.write(trained, path := f"result.{suffix}")
    expected = nc.read(path)
    actual = nc.read(load(path, backed=backed))
    assert_same_tissue(actual, expected)
    assert list(actual.mod) == ["rna", "protein"]
    assert nc.histology.images(actual)[0].path.samefile("he.png")


def test_read_shares_nothing_with_mudata(trained):
    digest, tissue = hash_content(trained), nc.read(trained)
    nc.tl.domains(tissue, n_domains=2)
    tissue["rna"].X.data[:] = 0
    tissue.obsm["X_cosmos"][:] = 0
    tissue.uns["cosmos"]["note"] = "changed"
    assert hash_content(trained) == digest


def test_read_keeps_input_files_of_mudata_protected(files):
    with pytest.raises(nc.CosmosError, match="is an input file"):
        nc.write(nc.read(nc.read(*files)), files[0])


def test_read_keeps_results_written_into_anndata(tissue):
    assay = tissue["rna"].copy()
    assay.varm["PCs"] = np.ones((assay.n_vars, 2))
    nc.tl.cosmos(assay, n_domains=3, **FAST_SETTINGS)
    actual = nc.read(assay)
    assert list(actual.obs["cosmos_domain"]) == list(assay.obs["cosmos_domain"])
    assert list(actual["X"].varm) == ["PCs"]
    nc.tl.domains(actual, n_domains=2)
    assert [data.obs["cosmos_domain"].nunique() for data in (actual, assay)] == [2, 3]


def test_read_joins_objects_and_paths_in_order(tissue, files, tmp_path):
    Image.fromarray(build_coordinate_image()).save(tmp_path / "he.png")
    protein, view = tissue["protein"], tissue["rna"][10:]
    actual = nc.read(protein, files[0], view, protein, tmp_path / "he.png")
    assert [(n, a.n_vars) for n, a in actual.mod.items()] == [("X", 16), ("rna", 60), ("X_2", 60)]
    assert (actual.n_obs, view.is_view) == (390, True)
    assert [image.name for image in nc.histology.images(actual)] == ["he"]


def test_read_splits_anndata_by_feature_type():
    assay = build_grid_section()
    assay.var["feature_types"] = ["Gene Expression"] * 8 + ["Antibody Capture"] * 4
    assert {n: a.n_vars for n, a in nc.read(assay).mod.items()} == {"rna": 8, "protein": 4}


def test_read_rejects_invalid_objects():
    with pytest.raises(nc.CosmosError, match=r"paths must be .* not DataFrame"):
        nc.read(pd.DataFrame())
    with pytest.raises(nc.CosmosError, match=r"AnnData .* read_as='cells'"):
        nc.read(build_grid_section(), read_as="cells")


def test_to_anndata_matches_saved_file(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained.obs["note"] = ["a", None] * 200
    nc.write(trained, "result.h5ad")
    actual, expected = nc.io.to_anndata(trained), anndata.read_h5ad("result.h5ad")
    pd.testing.assert_frame_equal(actual.obs, expected.obs, check_categorical=False)
    pd.testing.assert_frame_equal(actual.var, expected.var, check_index_type=False)
    assert (actual.X != expected.X).nnz == 0
    np.testing.assert_equal(dict(actual.obsm), dict(expected.obsm))
    np.testing.assert_equal(actual.uns, expected.uns)
    assert list(nc.read(actual).mod) == ["rna", "protein"]


@pytest.mark.parametrize("is_anndata", [False, True])
def test_to_anndata_shares_nothing_with_tissue(is_anndata):
    assay = build_grid_section()
    assay.obs["depth"], assay.uns["notes"] = 1.0, {"values": np.ones(2)}
    tissue = assay if is_anndata else nc.io.join({"rna": assay})
    digest, converted = hash_content(tissue), nc.io.to_anndata(tissue)
    converted.X[:] = converted.obsm["spatial"][:] = converted.uns["notes"]["values"][:] = 0
    converted.obs.loc[converted.obs_names[0], "depth"] = 0
    converted.uns["spatial"].clear()
    assert hash_content(tissue) == digest

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from support import DATA, needs_data

import napari_cosmos as nc


def test_read_joins_files_by_cell_name(files, tissue):
    for order in (files, files[::-1]):
        actual = nc.read(*order)
        assert list(actual.mod) == [path.stem for path in order]
        rows = tissue.obs_names.get_indexer(actual.obs_names)
        np.testing.assert_array_equal(actual.obsm["spatial"], tissue.obsm["spatial"][rows])
        assert list(actual.obs["region"]) == list(tissue.obs["region"].iloc[rows])
        for name in actual.mod:
            assert (tissue[name].X[rows] != actual[name].X).nnz == 0


def test_join_uses_first_coordinates(tissue):
    protein = tissue["protein"].copy()
    protein.obsm["spatial"] = tissue.obsm["spatial"] * 2
    joined = nc.io.join({"protein": protein, "rna": tissue["rna"]})
    np.testing.assert_array_equal(joined.obsm["spatial"], protein.obsm["spatial"])


def test_read_warns_of_dropped_cells(files, tissue):
    tissue["protein"][25:].copy().write_h5ad(files[1])
    with pytest.warns(nc.CosmosWarning, match=r"Kept the 375 cells.*dropped 25 from rna\.h5ad"):
        assert nc.read(*files).n_obs == 375


@pytest.mark.filterwarnings("ignore")
def test_read_aligns_ragged_h5mu(tissue, tmp_path):
    ragged = MuData({"rna": tissue["rna"][10:].copy(), "protein": tissue["protein"][::-1].copy()})
    ragged.obs["mine"] = ragged.obs_names.str.upper()
    ragged.write(tmp_path / "both.H5MU")
    actual = nc.read(tmp_path / "both.H5MU")
    assert (
        list(actual["protein"].obs_names) == list(actual.obs_names) == list(tissue.obs_names[10:])
    )
    assert list(actual.obs["mine"]) == list(actual.obs_names.str.upper())
    np.testing.assert_array_equal(actual.obsm["spatial"], tissue.obsm["spatial"][10:])


@pytest.mark.filterwarnings("ignore")
def test_read_reports_duplicate_names_in_h5mu(tissue, tmp_path):
    rna = tissue["rna"].copy()
    rna.obs_names = ["duplicate", "duplicate", *rna.obs_names[2:]]
    MuData({"rna": rna, "protein": tissue["protein"]}).write(tmp_path / "both.h5mu")
    with pytest.raises(
        nc.CosmosError, match=r"both\.h5mu \(rna\) has repeated cell names.*duplicate"
    ):
        nc.read(tmp_path / "both.h5mu")


def test_round_trip_does_not_duplicate_obs_columns(tissue, tmp_path):
    tissue["rna"].obs["gaps"] = [np.nan, 1.0] * 200
    tissue["rna"].obs["text"] = ["a", None] * 200
    tissue.uns["cosmos"] = "another program's"
    nc.write(nc.io.join(tissue), tmp_path / "saved.h5mu")
    assert list(nc.read(tmp_path / "saved.h5mu").obs) == ["region", "cell_type", "gaps", "text"]


def test_join_accepts_backed_anndata(files, tissue):
    joined = nc.io.join({"rna": anndata.read_h5ad(files[0], backed="r")})
    assert (joined["rna"].X != tissue["rna"].X).nnz == 0


def test_read_splits_file_by_feature_type(tissue, tmp_path):
    both = anndata.concat([tissue["rna"], tissue["protein"]], axis=1, merge="first")
    both.var["feature_types"] = ["Gene Expression"] * 60 + ["Antibody Capture"] * 16
    both.write_h5ad(tmp_path / "sample.h5ad")
    actual = nc.read(tmp_path / "sample.h5ad")
    assert {name: assay.n_vars for name, assay in actual.mod.items()} == {"rna": 60, "protein": 16}


def test_read_does_not_split_by_gene_biotype(tissue, tmp_path):
    tissue["rna"].var["feature_type"] = ["protein_coding", "lncRNA"] * 30
    tissue["rna"].write_h5ad(tmp_path / "sample.h5ad")
    assert list(nc.read(tmp_path / "sample.h5ad").mod) == ["sample"]


def test_read_renames_duplicate_and_reserved_modalities(tissue, tmp_path):
    paths = [tmp_path / directory / "spatial.h5ad" for directory in "ab"]
    for path in paths:
        path.parent.mkdir()
        tissue["rna"].write_h5ad(path)
    with warnings.catch_warnings(action="error"):
        actual = nc.read(*paths)
    assert list(actual.mod) == ["spatial_2", "spatial_3"]
    np.testing.assert_array_equal(actual.obsm["spatial"], tissue.obsm["spatial"])


def test_join_keeps_conflicting_annotations(tissue):
    tissue["rna"].obs["depth"], tissue["protein"].obs["depth"] = 1, 2
    joined = nc.io.join(tissue.mod)
    assert (joined.obs["depth"].iloc[0], joined.obs["protein:depth"].iloc[0]) == (1, 2)


def test_join_selects_coordinate_columns_by_name(tissue):
    rna, xy = tissue["rna"].copy(), tissue.obsm["spatial"]
    rna.obsm["spatial"] = pd.DataFrame({"z": 0, "Y": xy[:, 1], "X": xy[:, 0]}, rna.obs_names)
    np.testing.assert_array_equal(nc.io.join({"rna": rna}).obsm["spatial"], xy)


@needs_data
@pytest.mark.parametrize("version", ["v0.1.2", "v0.2.4", "v0.4.1"])
def test_read_parses_h5mu_of_other_mudata_versions(version):
    with pytest.raises(nc.CosmosError, match=r"no coordinates.*mdata_axis0\.h5mu"):
        nc.read(DATA / "formats" / "h5mu" / version / "mdata_axis0.h5mu")

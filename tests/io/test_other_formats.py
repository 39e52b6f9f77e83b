"""The COSMOS authors' .h5, and SpatialData."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from support import DATA, build_coordinate_image, needs_data, sample_image_at_cells

import napari_cosmos as nc

pytestmark = pytest.mark.filterwarnings("ignore")
XY = np.array([[1.0, 2], [3, 4], [5, 7]])


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def test_read_cosmos_h5_brain_layout(tmp_path):
    rna, atac = np.arange(12.0).reshape(3, 4), -np.arange(15.0).reshape(3, 5)
    layers = np.array(["L1", "CP", "L1"], "S")
    tissue = nc.read(write_h5(tmp_path / "b.h5", X_RNA=rna, X_ATAC=atac, Pos=XY, LayerName=layers))
    assert list(tissue.mod) == ["rna", "atac"]
    np.testing.assert_array_equal(tissue["atac"].X.toarray(), atac)
    np.testing.assert_array_equal(tissue.obsm["spatial"], XY)
    assert list(tissue.obs["LayerName"]) == ["L1", "CP", "L1"]


def test_read_cosmos_h5_embryo_layout_checks_sizes(tmp_path):
    datasets = {"X_gene": np.ones((3, 2)), "X_protein": [[1], [2], [3]], "pos": XY}
    datasets |= {"gene": [b"Gad1", b"Cd4"], "protein": [b"CD4"]}
    write_h5(tmp_path / "e.h5", **datasets)
    tissue = nc.read(tmp_path)
    assert list(tissue["rna"].var_names) == ["Gad1", "Cd4"]
    assert tissue["protein"].to_df().to_dict("list") == {"CD4": [1, 2, 3]}
    for change, message in (
        ({"gene": [b"a"]}, "1 gene, not 2"),
        ({"pos": np.ones((7, 2))}, "7 pos"),
    ):
        with pytest.raises(nc.CosmosError, match=message):
            nc.read(write_h5(tmp_path / "e.h5", **datasets | change))


@pytest.fixture
def spatial_data():
    """Build circles on the pixels (10, 20) and (80, 5) of a rotated, scaled image."""
    from spatialdata import SpatialData, models, transformations

    def make_affine(matrix):
        return transformations.Affine(np.array(matrix, float), ("x", "y"), ("x", "y"))

    image = models.Image2DModel.parse(
        build_coordinate_image().transpose(2, 0, 1),
        scale_factors=[2],
        transformations={"slide": make_affine([[0, -4, 300], [4, 0, 8], [0, 0, 1]])},
    )
    circles = models.ShapesModel.parse(
        np.array([[109.0, 25], [139, 165]]),
        geometry=0,
        radius=1,
        index=[5, 9],
        transformations={
            "slide": make_affine(np.diag([2, 2, 1])),
            "global": make_affine(np.eye(3)),
        },
    )
    tables = {}
    for name, ids in (("rna", [5, 9]), ("protein", [9, 5])):
        obs = pd.DataFrame({"id": ids, "region": pd.Categorical(["spots"] * 2)})
        table = anndata.AnnData(np.array(ids, float)[:, None], obs)
        tables[name] = models.TableModel.parse(table, "spots", "region", "id")
    return SpatialData({"he": image}, shapes={"spots": circles}, tables=tables)


@pytest.fixture
def store(spatial_data, tmp_path):
    spatial_data.write(tmp_path / "s.zarr")
    return tmp_path / "s.zarr"


def test_read_spatialdata_applies_transformations(store):
    tissue = nc.read(store)
    assert sample_image_at_cells(tissue) == [[10, 20], [80, 5]]
    np.testing.assert_array_equal(tissue["rna"].X, tissue["protein"].X)
    other = nc.read(store, read_as="global")
    assert sorted(other.obsm["spatial"].tolist()) == [[109, 25], [139, 165]]
    assert nc.histology.images(other) == []


@pytest.mark.parametrize("is_backed", [False, True])
def test_read_spatialdata_object_matches_store(spatial_data, store, is_backed):
    import spatialdata

    source = spatialdata.read_zarr(store) if is_backed else spatial_data
    for read_as in (None, "global", {"SpatialData": "global"}):
        actual = nc.read(source, read_as=read_as)
        expected = nc.read(store, read_as=read_as and "global")
        assert list(actual.mod) == list(expected.mod)
        pd.testing.assert_frame_equal(actual.obs, expected.obs)
        np.testing.assert_array_equal(actual.obsm["spatial"], expected.obsm["spatial"])
    tissue = nc.read(source)
    assert sample_image_at_cells(tissue) == [[10, 20], [80, 5]]
    assert nc.histology.images(tissue)[0].path == (store / "images" / "he" if is_backed else None)
    assert (list(source["rna"].obs_names), list(source["rna"].obsm)) == (["0", "1"], [])


def test_read_spatialdata_object_requires_table(spatial_data):
    spatial_data.tables = {}
    with pytest.raises(nc.CosmosError, match="SpatialData has no tables"):
        nc.read(spatial_data)


def test_read_finds_image_in_moved_store(store, tmp_path):
    nc.write(nc.read(store), tmp_path / "r.h5mu")
    (tmp_path / "elsewhere").mkdir()
    for name in ("r.h5mu", "s.zarr"):
        shutil.move(tmp_path / name, tmp_path / "elsewhere")
    assert not nc.histology.images(nc.read(tmp_path / "elsewhere" / "r.h5mu"))[0].is_missing


@needs_data
@pytest.mark.parametrize("system", ["global", "affine", "sequence"])
def test_read_label_centroids_match_spatialdata(system):
    import spatialdata

    path = DATA / "formats" / "spatialdata" / "blobs_v3.zarr"
    tissue = nc.read(path, read_as=system)
    expected = spatialdata.get_centroids(spatialdata.read_zarr(path)["blobs_labels"], system)
    expected = expected.compute().loc[tissue.obs["instance_id"], ["x", "y"]]
    np.testing.assert_allclose(tissue.obsm["spatial"], expected)

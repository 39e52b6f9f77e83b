"""Outlines, channels, intensities, transcripts and their exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from anndata import AnnData
from skimage.draw import disk
from skimage.measure import regionprops_table

import napari_cosmos as nc
from napari_cosmos.data.outlines import build_polygons, pack_polygons
from napari_cosmos.data.polygon_raster import fill_polygons
from napari_cosmos.histology import intensities
from napari_cosmos.io.transcripts import find_transcript_files
from napari_cosmos.pipeline.execution import read_tissue
from napari_cosmos.pp.cell_shapes import get_cell_shapes, list_cell_shapes

FORMATS = Path(__file__).parents[3] / "shared/data/formats"
MARKERS = ["CD3", "CD20", "PanCK"]


@pytest.fixture(scope="module")
def xenium(tmp_path_factory):
    return nc.datasets.write_synthetic_xenium(tmp_path_factory.mktemp("xenium"), 120, n_genes=20)


@pytest.fixture
def segmentation(tmp_path):
    rng, mask = np.random.default_rng(0), np.zeros((90, 120), np.uint32)
    for index, center in enumerate(np.indices((6, 8)).reshape(2, -1).T * 15 + 7):
        mask[disk(center, rng.uniform(3, 7))] = 1000 * index + 5
    pixels = rng.integers(0, 256, (3, 90, 120), np.uint8)
    channels = {"Name": MARKERS, "Color": [0x00FF00FF, -1, -1]}
    metadata = {"axes": "CYX", "Channel": channels, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(
        tmp_path / "slide.ome.tif", pixels, metadata=metadata, photometric="minisblack"
    )
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    properties = ("label", "centroid", "area", "intensity_mean")
    expected = regionprops_table(mask, np.moveaxis(pixels, 0, 2), properties)
    return tmp_path / "slide.ome.tif", tmp_path / "mask.tif", pd.DataFrame(expected)


@pytest.mark.parametrize("seed", range(5))
def test_fill_polygons_matches_shapely(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, (12, 9)))
    offsets = np.dstack([np.cos(angles), np.sin(angles)]) * rng.uniform(2, 12, (12, 9, 1))
    vertices, (rows, columns) = offsets + rng.uniform(-5, 45, (12, 1, 2)), np.indices((30, 40))
    expected = np.full((30, 40), -1)
    for index, polygon in enumerate(shapely.polygons(vertices)):
        expected[shapely.contains_xy(polygon, columns, rows)] = index
    np.testing.assert_array_equal(fill_polygons(vertices, (30, 40)), expected)


def test_pack_polygons_keeps_short_rings_and_resamples_long_ones():
    box, circle = shapely.box(0, 0, 2, 3), shapely.Point(9, 9).buffer(4, 50)
    parts = shapely.MultiPolygon([shapely.box(5, 5, 6, 6), box])
    rings = pack_polygons(np.array([box, circle, parts, None, shapely.Point(1, 1)], object))
    np.testing.assert_allclose(rings.areas, [6, circle.area, 6, np.nan, np.nan])
    packed = shapely.polygons(rings.vertices[:3])
    assert shapely.equals(packed[[0, 2]], box).all()
    assert packed[1].intersection(circle).area > 0.98 * circle.area


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
def test_outlines_follow_their_cells_through_sections_and_files(xenium, tmp_path, suffix):
    section = nc.read(xenium)
    tissue = nc.io.join_sections({"a": section, "b": nc.io.join(section, without=["cell001"])})
    nc.write(tissue, tmp_path / f"result{suffix}")
    reopened = nc.read(tmp_path / f"result{suffix}")
    polygons = build_polygons(reopened, "cell")
    assert shapely.contains_xy(polygons, *nc.coordinates(reopened).T).all()
    np.testing.assert_allclose(shapely.area(polygons), reopened.obs["cell_area"], 1e-4)
    np.testing.assert_allclose(reopened.obs["nucleus_area"], reopened.obs["cell_area"] / 4, 1e-4)


def test_read_counts_unusable_outlines_and_names_missing_files(xenium, tmp_path):
    directory = shutil.copytree(xenium, tmp_path / "run")
    table = pd.read_parquet(directory / "cell_boundaries.parquet")
    table.loc[0, "vertex_x"] = np.nan
    table["cell_id"] = table["cell_id"].replace({"cell002": "other", "cell003": "another"})
    table.to_parquet(directory / "cell_boundaries.parquet")
    (directory / "nucleus_boundaries.parquet").write_text("damaged")
    (directory / "transcripts.parquet").unlink()
    with pytest.warns(nc.CosmosWarning) as caught:
        tissue = nc.read(directory)
    text = " ".join(str(each.message) for each in caught)
    assert "1 invalid outlines of cell_boundaries.parquet, and 2 that belong to no cell" in text
    assert "nucleus_boundaries.parquet are not shown" in text
    assert (tissue.n_obs, tissue.obs["cell_area"].count()) == (120, 117)
    with pytest.raises(nc.CosmosError, match=r"no transcripts\.parquet"):
        nc.io.read_transcripts(tissue, "Gene001")


@pytest.mark.parametrize("name", ["transcripts.parquet", "transcripts.csv.gz"])
def test_transcripts_give_the_counts_of_their_cells(xenium, tmp_path, name):
    tissue, path = nc.read(xenium), None
    if name.endswith(".gz"):
        pd.read_parquet(xenium / "transcripts.parquet").to_csv(path := tmp_path / name, sep=";")
    with pytest.warns(nc.CosmosWarning, match="no transcripts of Absent"):
        molecules = nc.io.read_transcripts(tissue, ["gene003", "Gene010", "Absent"], path)
    x, y = molecules[molecules["gene"] == "gene003"][["x", "y"]].to_numpy().T
    counts = shapely.contains_xy(build_polygons(tissue, "cell")[:, None], x, y).sum(axis=1)
    np.testing.assert_array_equal(counts, next(iter(tissue.mod.values())).to_df()["Gene003"])
    assert len(nc.io.read_transcripts(tissue, "Gene003", path, min_quality=0)) > len(x)


def test_segmentation_matches_regionprops(segmentation, monkeypatch):
    monkeypatch.setattr(intensities, "TILE_SIDE", 50)
    image, mask, expected = segmentation
    tissue = read_tissue([image], mask=mask)
    assert list(tissue.obs_names) == list(expected["label"].astype(str))
    assert (list(tissue["protein"].var_names), nc.histology.microns_per_unit(tissue)) == (
        MARKERS,
        0.5,
    )
    np.testing.assert_allclose(tissue["protein"].X, expected.filter(like="intensity"), 1e-6)
    np.testing.assert_allclose(nc.coordinates(tissue), expected[["centroid-1", "centroid-0"]])
    np.testing.assert_allclose(tissue.obs["cell_area"], expected["area"] / 4)
    np.testing.assert_allclose(
        nc.histology.measure_intensities(tissue).X, tissue["protein"].X, 0.02
    )
    assert nc.histology.list_channels(tissue)[0].color == "#00ff00"
    with pytest.raises(nc.CosmosError, match="not a label mask"):
        nc.io.read_segmentation(image, tifffile.imwrite(mask, np.full((90, 120), 0.5)) or mask)


def test_outlines_round_trip_through_qupath_and_masks(segmentation, tmp_path):
    image, mask, expected = segmentation
    tissue = nc.io.read_segmentation(image, mask)
    tissue.obs["type"] = pd.Categorical(["T", '"B"'] * 24)
    nc.io.export_labels(tissue, path := tmp_path / "cells.geojson", "type", program="qupath")
    feature = json.loads(path.read_text())["features"][1]
    assert feature["properties"]["classification"]["name"] == '"B"'
    # QuPath's coordinates start at the corner of the first pixel.
    centroid = shapely.geometry.shape(feature["geometry"]).centroid
    assert (centroid.x, centroid.y) == pytest.approx((22.5, 7.5), abs=0.05)
    for source in (path, mask):
        cells = AnnData(np.ones((48, 2)), obsm={"spatial": nc.coordinates(tissue)[::-1]})
        nc.histology.add_image(cells, image, matrix=np.eye(3))
        nc.io.add_outlines(cells, source)
        np.testing.assert_allclose(cells.obsm["cell_outlines"].mean(axis=1), 0, atol=0.4)
        assert np.corrcoef(cells.obs["cell_area"][::-1], expected["area"])[0, 1] > 0.999
    cells.obsm["spatial"] += 7.5
    with pytest.raises(nc.CosmosError, match=r"outlines of mask\.tif contain a cell"):
        nc.io.add_outlines(cells, mask)


@pytest.mark.parametrize(
    ("program", "header"), [("xenium", "cell_id,group"), ("loupe", "Barcode,type")]
)
def test_export_labels_uses_the_vendor_names(xenium, tmp_path, program, header):
    tissue = nc.io.join_sections(dict.fromkeys("ab", nc.read(xenium)))
    tissue.obs["type"] = pd.Categorical([None, "T"] * 120)
    nc.io.export_labels(tissue, tmp_path / "out.csv", "type", program=program, section="b")
    assert (tmp_path / "out.csv").read_text().splitlines()[:2] == [header, "cell002,T"]


def test_bins_are_squares_of_their_lattice():
    grid = np.indices((9, 9)).reshape(2, -1).T
    xy = (grid @ [1, 1j] * 8 * np.exp(0.2j))[:, None].view(float)
    names = [f"s_008um_{row:05}_{column:05}-1" for row, column in grid]
    tissue = nc.io.join(AnnData(np.ones((81, 2)), pd.DataFrame(index=names), obsm={"spatial": xy}))
    squares = shapely.polygons(xy[:, None] + get_cell_shapes(tissue, *list_cell_shapes(tissue), 1))
    assert shapely.union_all(squares).area == pytest.approx(72**2, 1e-4)


def test_spatialdata_store_opens_in_both_packages(xenium, tmp_path):
    import spatialdata

    tissue = nc.read(directory := shutil.copytree(xenium, tmp_path / "run"))
    tissue = nc.io.with_modality(tissue, "stains", nc.histology.measure_intensities(tissue))
    tissue.obs["Cell type"], tissue.obs["cell_type"] = pd.Categorical(["a", "b"] * 60), 1.5
    nc.tl.add_region(tissue, "L2/3", shapely.box(0, 0, 100, 100))
    for _ in range(2):
        nc.write(tissue, path := tmp_path / "result.zarr")
    assert [each.name for each in tmp_path.glob("*") if "zarr" in each.name] == ["result.zarr"]
    expected = nc.histology.measure_intensities(tissue).to_df()
    shutil.rmtree(directory)

    store = spatialdata.read_zarr(path)
    assert shapely.contains_xy(store["cells"].geometry, *nc.coordinates(tissue).T).all()
    assert (list(store["regions"]["name"]), store["table"].shape) == (["L2/3"], (120, 33))
    reopened = nc.read(path)
    assert list(reopened.mod) == list(tissue.mod)
    pd.testing.assert_frame_equal(
        reopened.obs, tissue.obs, check_index_type=False, check_categorical=False
    )
    assert nc.tl.regions(reopened) == nc.tl.regions(tissue)
    pd.testing.assert_frame_equal(
        nc.histology.measure_intensities(reopened).to_df(), expected, check_index_type=False
    )
    with pytest.raises(nc.CosmosError, match="is an input"):
        nc.write(reopened, path)
    store["other"] = AnnData(np.ones((2, 2)))
    store.write_element("other")
    with pytest.raises(nc.CosmosError, match="holds tables/other,"):
        nc.write(reopened, path, overwrite=True)
    with pytest.warns(nc.CosmosWarning, match=r"table\(s\) other"):
        assert list(nc.read(path).mod) == list(tissue.mod)
    (tmp_path / "other.zarr").mkdir()
    with pytest.raises(nc.CosmosError, match="Cannot save"):
        nc.write(tissue, tmp_path / "other.zarr", overwrite=True)


@pytest.mark.skipif(not FORMATS.exists(), reason="needs the public data")
@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
@pytest.mark.parametrize(
    "name", ["xenium", "merscope", "merscope_vpt_images", "cosmx", "cosmx_protein"]
)
def test_real_outlines_contain_their_centroids(name):
    polygons = build_polygons(tissue := nc.read(FORMATS / name), "cell")
    assert shapely.intersects_xy(polygons, *nc.coordinates(tissue).T).mean() > 0.95
    if name in ("xenium", "cosmx"):
        molecules = nc.io.read_transcripts(tissue, next(iter(tissue.mod.values())).var_names)
        assert (
            shapely.contains_xy(shapely.union_all(polygons), molecules.x, molecules.y).sum() > 2000
        )
    assert bool(find_transcript_files(tissue)) == (name != "cosmx_protein")


def test_each_section_uses_its_own_image_and_transcripts(xenium, tmp_path):
    directory = shutil.copytree(xenium, tmp_path / "run")
    (directory / "transcripts.parquet").unlink()
    tissue = nc.io.join_sections({"a": (section := nc.read(xenium)), "b": nc.read(directory)})
    expected = nc.histology.measure_intensities(section).X
    actual = nc.histology.measure_intensities(tissue).X
    np.testing.assert_allclose(actual, np.vstack([expected] * 2), 0.02)
    with pytest.warns(nc.CosmosWarning, match=r"transcripts for the section\(s\) b"):
        nc.io.read_transcripts(tissue, "Gene003")


def test_transcripts_ignore_padding_and_the_case_of_headings(xenium, tmp_path):
    text = "Feature_Name,X_Location,Y_Location,QV\n A ,1,2,30\nA,3,4,10\nA,5,6,40\n"
    (path := tmp_path / "transcripts.csv").write_text(text)
    assert list(nc.io.read_transcripts(nc.read(xenium), "A", path)["x"]) == [1, 5]
    path.write_text(text + "A,#REF!,1,30\n")
    with pytest.raises(nc.CosmosError, match="#REF!"):
        nc.io.read_transcripts(nc.read(xenium), "A", path)


@pytest.mark.parametrize("channel_count", [2, 5])
def test_interleaved_samples_are_channels(segmentation, tmp_path, channel_count):
    pixels = np.ones((90, 120, 1), np.uint16) * np.arange(1, channel_count + 1, dtype=np.uint16)
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(path := tmp_path / "interleaved.tif", pixels, **options)
    tissue = nc.io.read_segmentation(path, segmentation[1])
    np.testing.assert_allclose(tissue["protein"].X[0], pixels[0, 0])


def test_export_labels_keeps_a_barcode_suffix_that_equals_the_section(tmp_path):
    obs = pd.DataFrame({"slide": list("1122"), "type": "T"}, ["A-1", "C-1", "G-1", "T-1"])
    cells = AnnData(np.ones((4, 2)), obs, obsm={"spatial": np.arange(8.0).reshape(4, 2)})
    nc.set_sections(cells, "slide")
    nc.io.export_labels(cells, path := tmp_path / "out.csv", "type", program="loupe", section="1")
    assert path.read_text().splitlines()[1:] == ["A-1,T", "C-1,T"]

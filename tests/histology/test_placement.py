import gzip
import json

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from support import build_square_grid, build_tissue_at, write_space_ranger

import napari_cosmos as nc
from napari_cosmos.data.transforms import get_scale
from napari_cosmos.histology.attachment import describe_image
from napari_cosmos.histology.coverage import warn_about_images

pytestmark = pytest.mark.filterwarnings("error::napari_cosmos.CosmosWarning")
# On a scan of 4,000 x 3,000 pixels.
SPOTS = 200 * build_square_grid(12) + [800, 400]
FACTORS = {"tissue_hires_scalef": 0.5, "tissue_lowres_scalef": 0.15, "spot_diameter_fullres": 130}


def build_library(key="hires", width=2000, gray_level=0, **factors):
    pixels = np.full((width * 3 // 4, width), gray_level, np.uint8)
    return {"images": {key: pixels}, "scalefactors": FACTORS | factors}


def build_tissue(xy=SPOTS, **libraries):
    tissue = build_tissue_at(xy)
    tissue.uns["spatial"] = libraries
    return tissue


def get_pixel_sizes(tissue):
    return [get_scale(image.matrix) for image in nc.histology.images(tissue)]


@pytest.mark.parametrize(
    ("key", "width", "factors"),
    [
        ("hires", 600, {}),
        ("lowres", 2000, {}),
        ("hires", 400, {"tissue_lowres_scalef": 0.1, "tissue_hires_scalef": 0.4}),
    ],
)
def test_library_image_gets_scale_of_its_size(key, width, factors):
    tissue = build_tissue(A=build_library(key, width, **factors))
    assert get_pixel_sizes(tissue) == pytest.approx([4000 / width])
    with pytest.warns(nc.CosmosWarning, match=f"A {key} has the size of another resolution"):
        warn_about_images(tissue)


@pytest.mark.parametrize("rows", [slice(None), slice(20), slice(1)])
@pytest.mark.parametrize(("key", "width"), [("hires", 2000), ("lowres", 600)])
def test_library_image_keeps_correct_scale(key, width, rows):
    tissue = build_tissue(SPOTS[rows], A=build_library(key, width))
    warn_about_images(tissue)
    assert get_pixel_sizes(tissue) == pytest.approx([4000 / width])


def test_renamed_image_keeps_full_resolution_frame(tmp_path):
    tissue = build_tissue(A=build_library("hires", 600))
    ring = [[700, 300], [1100, 300], [1100, 700], [700, 700], [700, 300]]
    (path := tmp_path / "r.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    (area,) = nc.io.read_regions(tissue, path).values()
    assert len(nc.tl.select(tissue, area)) == 4


@pytest.mark.parametrize(("key", "width"), [("hires", 2000), ("lowres", 600)])
@pytest.mark.parametrize("unit", [0.15, 0.5])
def test_library_image_follows_scaled_coordinates(key, width, unit):
    tissue = build_tissue(unit * SPOTS, A=build_library(key, width))
    assert get_pixel_sizes(tissue) == pytest.approx([unit * 4000 / width])


def test_library_image_is_unaligned_for_array_indices():
    tissue = build_tissue(build_square_grid(12), A=build_library())
    assert not nc.histology.images(tissue)[0].is_aligned


def test_coverage_counts_cells_outside_image():
    tissue = build_tissue(np.add(SPOTS, [2100, 0]), A=build_library())
    message = "72 of 144 cells lie outside the image A hires"
    assert message in describe_image(tissue, nc.histology.images(tissue)[0])
    with pytest.warns(nc.CosmosWarning, match=message):
        warn_about_images(tissue)
    with pytest.warns(nc.CosmosWarning, match="144 of 144 cells lie outside"):
        nc.histology.add_image(tissue, np.zeros((9, 9)), matrix=np.eye(3))


@pytest.mark.parametrize(("column", "label"), [("library_id", "B-2"), ("orig.ident", "B.2")])
def test_plot_shows_image_of_own_library(column, label):
    libraries = {"A": build_library(microns_per_pixel=1)}
    libraries["B-2"] = build_library("lowres", 600, microns_per_pixel=2)
    libraries["B-2"]["images"]["lowres"] = np.full((450, 600, 3), (0, 0, 255), np.uint8)
    tissue = build_tissue(**libraries)
    with pytest.warns(nc.CosmosWarning, match="no column names the library"):
        warn_about_images(tissue)
    tissue.obs[column] = label
    assert [image.name for image in nc.histology.images(tissue)] == ["B-2 lowres"]
    assert nc.histology.microns_per_unit(tissue) == 2
    pixels = nc.pl.spatial(tissue, column).axes[0].images[0].get_array()
    assert list(pixels[len(pixels) // 2, pixels.shape[1] // 2, :3] > 0) == [False, False, True]


def test_join_sections_keeps_image_of_own_library():
    tissues = {name: build_tissue() for name in ("left", "right")}
    for tissue, library in zip(tissues.values(), "BA", strict=True):
        tissue.uns["spatial"] = {"A": build_library(gray_level=1), "B": build_library(gray_level=2)}
        tissue.obs["library_id"] = library
    images = nc.histology.images(nc.io.join_sections(tissues))
    actual = [(image.section_names, image.stored[0, 0]) for image in images]
    assert actual == [(("left",), 2), (("right",), 1)]


def test_add_image_uses_scale_factors_of_same_prefix(tmp_path):
    for prefix, scale in {"GSM1_a_": 0.02, "GSM2_b_": 0.01}.items():
        text = json.dumps({"tissue_lowres_scalef": scale})
        (tmp_path / f"{prefix}scalefactors_json.json.gz").write_bytes(gzip.compress(text.encode()))
    iio.imwrite(path := tmp_path / "GSM1_a_tissue_lowres_image.png", np.zeros((60, 80), np.uint8))
    assert get_scale(nc.histology.add_image(build_tissue(), path).matrix) == pytest.approx(50)


@pytest.mark.parametrize(
    ("unit", "declared_unit"), [(1, None), (0.25, None), (2, 2), (0.125, 0.125), (0.25, 0.25)]
)
def test_add_image_converts_pixel_size_to_unit(tmp_path, unit, declared_unit):
    tissue = build_tissue_at((2 * build_square_grid(10) + 1) / unit)
    nc.histology.set_units(tissue, declared_unit)
    path = tmp_path / "scan.ome.tif"
    tifffile.imwrite(path, np.zeros((80, 80), np.uint8), metadata={"PhysicalSizeX": 0.25})
    assert get_scale(nc.histology.add_image(tissue, path).matrix) == pytest.approx(0.25 / unit)


def test_read_warns_about_cells_outside_image(tmp_path):
    assay = build_tissue_at(np.add(SPOTS, [2100, 0]))["rna"]
    assay.uns["spatial"] = {"A": build_library()}
    assay.write_h5ad(path := tmp_path / "rna.h5ad")
    with pytest.warns(nc.CosmosWarning, match="72 of 144 cells lie outside the image A hires"):
        nc.read(path)
    with pytest.warns(nc.CosmosWarning, match="72 of 144 cells lie outside the image"):
        nc.read_sections({"left": [path], "right": [path]})


def test_read_scales_large_image_named_lowres(tmp_path):
    spatial = write_space_ranger(tmp_path) / "spatial"
    (spatial / "tissue_hires_image.png").unlink()
    iio.imwrite(spatial / "tissue_lowres_image.png", np.zeros((400, 4000), np.uint8))
    factors = {"tissue_hires_scalef": 1, "tissue_lowres_scalef": 0.15}
    (spatial / "scalefactors_json.json").write_text(json.dumps(factors))
    with pytest.warns(nc.CosmosWarning, match=r"another resolution|off the tissue"):
        assert get_pixel_sizes(nc.read(tmp_path)) == pytest.approx([1])


@pytest.mark.parametrize("spacing", [0.02, 50])
def test_spot_diameter_ignores_duplicate_coordinates(spacing):
    tissue = build_tissue_at(np.repeat(spacing * build_square_grid(12), 8, axis=0))
    (library,) = nc.io.to_anndata(tissue).uns["spatial"].values()
    assert library["scalefactors"]["spot_diameter_fullres"] == pytest.approx(0.9 * spacing)

from itertools import combinations
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import shapely
from napari.layers import Layer
from support import (
    build_coordinate_image,
    build_grid_section,
    build_grid_sections,
    build_square_grid,
    build_tissue_at,
)

import napari_cosmos as nc
from napari_cosmos.layers.points import build_layer_data
from napari_cosmos.layers.section_names import add_section_name_layer
from napari_cosmos.pp.sections import get_section_labels


def make_overlapping_sections(names=("a", "b", "c"), side=6):
    tissue = build_tissue_at(np.tile(build_square_grid(side), (len(names), 1)))
    tissue.obs["slide"] = np.repeat(names, side**2)
    return tissue


def sample_image_colors(tissue):
    """Return the pixel of a visible image under each cell, using napari's transforms."""
    *images, _, points = (
        Layer.create(*each) for each in add_section_name_layer(build_layer_data(tissue))
    )
    colors = np.full((tissue.n_obs, 3), -1)
    for image in (image for image in images if image.visible):
        positions = np.rint([image.world_to_data(points.data_to_world(p)) for p in points.data])
        is_inside = ((positions >= 0) & (positions < image.data.shape[:2])).all(axis=1)
        assert (colors[is_inside] == -1).all()
        colors[is_inside] = image.data[tuple(positions[is_inside].astype(int).T)]
    return colors


def assert_cells_on_section_images(tissue, column="section", shifts=(("s10", 0), ("s2", 50))):
    shift = tissue.obs[column].astype(str).map(dict(shifts)).to_numpy()[:, None]
    np.testing.assert_array_equal(
        sample_image_colors(tissue)[:, :2], tissue.obsm["spatial"] + shift
    )


def test_section_labels_use_natural_order():
    tissue = make_overlapping_sections(("s10", "s2", "s1"))
    assert get_section_labels(tissue, tissue.obs_names) is None
    labels = get_section_labels(tissue, tissue.obs_names[::-1][:40], "slide")
    assert list(labels.categories) == ["s1", "s2"]
    assert list(labels) == ["s1"] * 36 + ["s2"] * 4
    nc.set_sections(tissue, "slide")
    assert list(get_section_labels(tissue, tissue.obs_names).categories) == ["s1", "s2", "s10"]
    assert get_section_labels(tissue, tissue.obs_names[:30]) is None


def test_set_sections_rejects_invalid_column():
    tissue = make_overlapping_sections()
    nc.set_sections(tissue, "slide")
    before = nc.coordinates(tissue)
    tissue.obs["incomplete"] = [None, " ", *tissue.obs["slide"][2:]]
    tissue.obs["depth"] = np.arange(tissue.n_obs) / 7
    for column, message in {
        "x": "no column 'x'",
        "incomplete": "for 2 cells",
        "depth": "108 v",
    }.items():
        with pytest.raises(nc.CosmosError, match=message):
            nc.set_sections(tissue, column)
    with pytest.raises(nc.CosmosError, match="lacks b, c"):
        nc.set_sections(tissue, "slide", offsets={"a": (0, 0), "b": (np.nan, 1)})
    with pytest.raises(nc.CosmosError, match="names the sections"):
        nc.tl.rename_domains(tissue, {"a": "z"}, key="slide")
    np.testing.assert_array_equal(nc.coordinates(tissue), before)
    tissue.obs["slide"] = tissue.obs["slide"].replace("a", "z")
    with pytest.raises(nc.CosmosError, match="set_sections again"):
        nc.coordinates(tissue)


def test_layout_separates_sections_and_survives_subsetting():
    tissue = make_overlapping_sections(list("abcde"))
    tissue["rna"].obs["own"] = tissue.obs.pop("slide")
    stored_xy = tissue.obsm["spatial"].copy()
    nc.set_sections(tissue, "own")
    xy = nc.coordinates(tissue)
    shapes = list(map(shapely.MultiPoint, np.split(xy, 5)))
    assert min(a.distance(b) for a, b in combinations(shapes, 2)) >= 5
    assert np.ptp((xy - stored_xy).reshape(5, -1, 2), axis=1).max() < 1e-9
    np.testing.assert_array_equal(tissue.obsm["spatial"], stored_xy)
    subset = nc.io.join(tissue, without=tissue.obs_names[:50])
    np.testing.assert_array_equal(nc.coordinates(subset), xy[50:])
    nc.set_sections(tissue, None)
    np.testing.assert_array_equal(nc.coordinates(tissue), stored_xy)


def test_layout_keeps_sections_on_shared_image():
    tissue = nc.io.join({"rna": build_grid_section()})
    nc.set_sections(tissue, "half")
    assert_cells_on_section_images(tissue, "half", {"left": 0, "right": 0})


def test_unassigned_image_is_hidden_until_assigned():
    tissue = nc.io.join({"rna": build_grid_section()})
    tissue.obs["mixed"] = np.random.default_rng(0).choice(["a", "b"], 36)
    with pytest.warns(nc.CosmosWarning, match="which section slide hires"):
        nc.set_sections(tissue, "mixed")
    assert (sample_image_colors(tissue) == -1).all()
    assert not nc.pl.spatial(tissue, "mixed").axes[0].images
    with pytest.raises(nc.CosmosError, match="choose one of a, b"):
        nc.histology.add_image(tissue, build_coordinate_image())
    nc.histology.assign(tissue, "b")
    is_b = (tissue.obs["mixed"] == "b").to_numpy()
    np.testing.assert_array_equal(
        sample_image_colors(tissue)[is_b, :2], tissue.obsm["spatial"][is_b]
    )


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_read_declares_visium_libraries_as_sections(tmp_path):
    assays = {"V1": build_grid_section(), "V2": build_grid_section(shift=50, seed=1)}
    concatenated = anndata.concat(assays, label="library_id")
    concatenated.obs["patient"] = concatenated.obs["library_id"].map({"V1": "Zoe", "V2": "Al"})
    concatenated.uns["spatial"] = {
        name: assay.uns["spatial"]["slide"] for name, assay in assays.items()
    }
    concatenated.write_h5ad(tmp_path / "both.h5ad")
    with pytest.warns(nc.CosmosWarning, match="taken as sections"):
        tissue = nc.read(tmp_path / "both.h5ad")
    assert list(tissue.obs_names[[0, 36]]) == ["c0000-V1", "c0000-V2"]
    assert_cells_on_section_images(tissue, "library_id", {"V1": 0, "V2": 50})
    tissue = nc.read(tmp_path / "both.h5ad", section="patient")
    assert_cells_on_section_images(tissue, "patient", {"Zoe": 0, "Al": 50})
    nc.set_sections(tissue, None)
    nc.write(tissue, tmp_path / "one.h5mu")
    assert get_section_labels(nc.read(tmp_path / "one.h5mu"), tissue.obs_names) is None


@pytest.mark.parametrize("suffix", ["h5mu", "h5ad"])
def test_read_restores_section_images(suffix, tmp_path):
    tissue = build_grid_sections(("s10", "=a/b"))
    nc.write(tissue, tmp_path / f"result.{suffix}")
    reopened = nc.read(tmp_path / f"result.{suffix}")
    np.testing.assert_array_equal(nc.coordinates(reopened), nc.coordinates(tissue))
    assert_cells_on_section_images(reopened, shifts={"s10": 0, "=a/b": 50})


def test_write_exports_stored_coordinates(tmp_path):
    tissue = build_grid_sections()
    for suffix in ("csv", "h5ad"):
        nc.write(tissue, tmp_path / f"result.{suffix}")
    table, flat = pd.read_csv(tmp_path / "result.csv"), anndata.read_h5ad(tmp_path / "result.h5ad")
    assert list(table["section"]) == ["s10"] * 36 + ["s2"] * 36
    for xy in (table[["x", "y"]], flat.obsm["spatial"]):
        np.testing.assert_array_equal(xy, np.tile(10 * build_square_grid(6) + 5, (2, 1)))
    corners = {key: entry["images"]["hires"][0, 0, 0] for key, entry in flat.uns["spatial"].items()}
    assert corners == {"s10": 0, "s2": 50}


def test_read_opens_format_1_sections():
    tissue = nc.read(Path(__file__).parents[1] / "data" / "format-1-sections.h5mu")
    assert_cells_on_section_images(tissue)
    assert set(tissue.obs.loc[nc.tl.select(tissue, "corner"), "section"]) == {"s10"}
    assert nc.histology.microns_per_unit(tissue) == 2


def test_set_sections_moves_regions_with_cells():
    tissue = make_overlapping_sections()
    nc.tl.add_region(tissue, "all three", shapely.box(-0.5, -0.5, 1.5, 2.5))
    nc.set_sections(tissue, "slide")
    start = nc.coordinates(tissue)[40]
    nc.tl.add_region(tissue, "in b", shapely.Point(start).buffer(1.2))
    cells = {name: list(nc.tl.select(tissue, name)) for name in nc.tl.regions(tissue)}
    assert list(map(len, cells.values())) == [18, 4]
    nc.set_sections(tissue, "slide", offsets={"a": (0, 90), "b": (-40, 7), "c": (0, 0)})
    assert {name: list(nc.tl.select(tissue, name)) for name in cells} == cells
    assert nc.tl.regions(tissue)["in b"].area == pytest.approx(np.pi * 1.2**2, rel=0.01)
    with pytest.warns(nc.CosmosWarning, match="in b no longer fits"):
        nc.set_sections(tissue, None)
    assert nc.tl.regions(tissue)["all three"].area == pytest.approx(6)
    assert {name: list(nc.tl.select(tissue, name)) for name in cells} == cells

import json
from html import escape

import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.colors import to_hex
from matplotlib.image import imread
from support import (
    INJECTION_STRINGS,
    build_grid_section,
    build_grid_sections,
    build_stained_section,
    build_tissue_at,
)

import napari_cosmos as nc
from napari_cosmos.data.transforms import apply_affine
from napari_cosmos.histology.stain import is_outdated
from napari_cosmos.pl.colors import build_coloring
from napari_cosmos.tl.projection.normalized_sources import build_two_hop_average


def test_contacts_exclude_edges_between_sections():
    tissue = build_grid_sections()
    nc.set_sections(tissue, "section", offsets={"s10": (0, 0), "s2": (1, 1)})
    single_section = [
        nc.tl.contacts(nc.io.join({"rna": build_grid_section(seed=n)}), "half") for n in (0, 1)
    ]
    actual = nc.tl.contacts(tissue, "half")
    for column in ("links", "expected"):
        np.testing.assert_allclose(
            actual[column], single_section[0][column] + single_section[1][column]
        )
    with pytest.raises(nc.CosmosError, match="lie in s2, s10"):
        nc.tl.principal_curve(tissue, {"half": "left"})


def test_two_hop_average_stays_within_sections():
    rows, columns = build_two_hop_average(
        nc.coordinates(build_grid_sections(list("abcd")))
    ).nonzero()
    np.testing.assert_array_equal(rows // 36, columns // 36)


def test_proportions_use_map_colors_and_appear_in_the_report(tmp_path):
    tissue = build_grid_sections(INJECTION_STRINGS[1:3])
    tissue.obs["cosmos_domain"] = pd.Categorical(tissue.obs["half"], ["right", "unused", "left"])
    table = nc.tl.proportions(tissue)
    assert table.to_dict("index") == {
        "$x$": {"right": 1 / 2, "unused": 0, "left": 1 / 2},
        "<b>": {"right": 2 / 3, "unused": 0, "left": 1 / 3},
    }
    assert nc.tl.proportions(tissue, "half", counts=True).loc["<b>", "left"] == 12
    bars = nc.pl.proportions(tissue).axes[0].containers
    np.testing.assert_allclose([each.datavalues for each in bars], table.T)
    colors = [to_hex(each[0].get_facecolor()) for each in bars]
    assert colors == build_coloring(tissue, "cosmos_domain").colors
    nc.pl.report(tissue, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Domain by section" in page
    assert escape("in <b>") in page
    nc.set_sections(tissue, None)
    with pytest.raises(nc.CosmosError, match="set_sections"):
        nc.tl.proportions(tissue)


def test_spatial_labels_each_section_on_its_image(tmp_path):
    tissue = build_grid_sections()
    figure = nc.pl.spatial(tissue, "half", opacity=0)
    figure.savefig(tmp_path / "map.png", dpi=figure.dpi)
    pixels, axes = 255 * imread(tmp_path / "map.png")[::-1], figure.axes[0]
    x, y = axes.transData.transform(nc.coordinates(tissue)).astype(int).T
    expected = tissue.obsm["spatial"] + np.repeat([0, 50], 36)[:, None]
    assert np.abs(pixels[y, x, :2] - expected).max() < 3
    assert [text.get_text() for text in axes.texts] == ["s2", "s10"]


def test_geojson_uses_section_coordinates(tmp_path):
    tissue, path = build_grid_sections(), tmp_path / "regions.geojson"
    shift = nc.coordinates(tissue)[0] - tissue.obsm["spatial"][0]
    nc.tl.add_region(tissue, "box", shapely.box(*shift, *(shift + 20)))
    assert nc.io.write_regions(tissue, path) == "s10 hires"
    [feature] = json.loads(path.read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == pytest.approx(
        [0.5, 0.5, 20.5, 20.5]
    )
    for pixels_of, section in {None: "s10", "s2 hires": "s2"}.items():
        area = nc.io.read_regions(tissue, path, pixels_of=pixels_of)["box"]
        assert list(tissue.obs.loc[nc.tl.select(tissue, area), "section"]) == [section] * 4

    nc.tl.add_region(tissue, "left", {"half": "left"})
    with pytest.raises(nc.CosmosError, match="for one section"):
        nc.io.write_regions(tissue, path)
    with pytest.warns(nc.CosmosWarning, match="other sections of box, left"):
        nc.io.write_regions(tissue, path, pixels_of="the coordinates of s2")
    [(name, area)] = nc.io.read_regions(tissue, path).items()
    expected = nc.tl.select(tissue, {"half": "left", "section": "s2"})
    assert (name, list(nc.tl.select(tissue, area))) == ("left", list(expected))
    path.write_text(json.dumps(feature))
    with pytest.raises(nc.CosmosError, match="for one section"):
        nc.io.read_regions(tissue, path)


@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
def test_histology_aligns_and_measures_each_section_separately():
    image, spots = build_stained_section()
    transformed = 2 * spots[:, ::-1] + 900
    tissue = nc.io.join_sections({"a": build_tissue_at(spots), "b": build_tissue_at(transformed)})
    nc.histology.add_image(tissue, image, section="a")
    nc.histology.add_image(tissue, image, section="b", name="second")
    with pytest.raises(nc.CosmosError, match="section b has no aligned image"):
        nc.histology.morphology(tissue)
    fit = nc.histology.fit_outline(tissue, image="second")
    assert np.abs(apply_affine(fit.matrix, spots) - transformed).max() < 16
    nc.histology.align(tissue, [[0, 2, 900], [2, 0, 900]], image="second")
    nc.histology.add_image(single_section := build_tissue_at(spots), image)
    stain = nc.histology.morphology(tissue)
    for section_values in np.split(stain.X, 2):
        np.testing.assert_allclose(
            section_values, nc.histology.morphology(single_section).X, atol=1e-3
        )
    tissue = nc.io.with_modality(tissue, "morphology", stain)
    assert not is_outdated(tissue)
    nc.histology.flip(tissue, image="second")
    assert is_outdated(tissue)

"""The picker alone, on a viewer model, so that no canvas is created."""

import json

import numpy as np
import pytest
from matplotlib import colormaps
from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

import napari_cosmos as nc
from napari_cosmos.data.tissue import VIEW
from napari_cosmos.layers import overlay, painting
from napari_cosmos.layers.overlay import find_outline_layer
from napari_cosmos.layers.points import (
    build_layer_data,
    get_color_options,
    raise_layer,
    serialize_view,
    show_results,
)
from napari_cosmos.pl.color_options import ColorOptions
from napari_cosmos.widgets.color_picker import ColorPicker

GENE, PROTEIN = "Gene001 (rna)", "Protein03 (protein)"


@pytest.fixture
def model():
    return ViewerModel()


def add_points(model, tissue):
    positions, options, _ = build_layer_data(tissue)[-1]
    return model.add_points(positions, **options)


@pytest.fixture
def layer(model, tissue):
    return add_points(model, tissue)


@pytest.fixture
def picker(model, layer, qtbot):
    qtbot.addWidget(picker := ColorPicker(model.layers))
    picker.set_layer(layer, [])
    picker.show()
    yield picker
    qtbot.waitUntil(lambda: not picker.is_busy, timeout=30_000)


@pytest.fixture
def wait_until_painted(picker, qtbot):
    def wait_until_painted():
        qtbot.wait(5)
        qtbot.waitUntil(lambda: not picker.is_busy, timeout=30_000)

    return wait_until_painted


def assert_colors(layer, tissue, key, **options):
    expected = ColorOptions(**options).build_coloring(tissue, key).to_rgba()
    np.testing.assert_allclose(layer.face_color, expected, atol=1e-6)


def test_color_picker_popup_sets_scale_range_and_colormap(picker, layer, tissue, enter_text):
    enter_text(picker.search, "gene001")
    picker.popup.values.setCurrentText("Raw")
    picker.popup.cmap.setCurrentText("Reds")
    enter_text(picker.popup.vmin, "1")
    enter_text(picker.popup.vmax, "5")
    expected = colormaps["Reds"]((tissue["rna"].X.toarray()[:, 0] - 1) / 4)
    np.testing.assert_allclose(layer.face_color, expected, atol=1e-6)
    for text, message in (("high", "not a number"), ("0", "exceeds")):
        enter_text(picker.popup.vmax, text)
        assert message in picker.popup.status.text()
        np.testing.assert_allclose(layer.face_color, expected, atol=1e-6)


def test_color_picker_new_key_ends_blend_and_numeric_range(picker, layer, tissue, enter_text):
    picker.color_by(GENE)
    enter_text(picker.popup.blend[0], "protein03")
    picker.popup.smooth.setValue(6)
    picker.update_options(vmin=0.5, vmax="p90")
    assert_colors(layer, tissue, GENE, blend=[PROTEIN], smooth=6, vmin=0.5, vmax="p90")
    picker.color_by(PROTEIN)
    assert get_color_options(layer).to_keywords() == {"smooth": 6, "vmax": "p90"}
    assert picker.popup.blend[0].text() == picker.popup.vmin.text() == ""


def test_color_picker_height_is_constant(picker, tissue, qtbot):
    tissue.obs["many"] = [f"label {index % 60}" for index in range(tissue.n_obs)]
    heights = set()
    for key in (None, GENE, "many"):
        picker.color_by(key)
        qtbot.wait(5)
        heights.add(picker.sizeHint().height())
    assert len(heights) == 1
    assert picker.legend.verticalScrollBar().maximum() > 0


def test_color_picker_right_click_hides_a_label(picker, layer, tissue, qtbot):
    picker.color_by("region")
    for expected_alpha in (tissue.obs["region"] != "Mantle", 1):
        entries = picker.legend.content.findChildren(QWidget)
        entry = next(each for each in entries if "Mantle: " in each.toolTip())
        qtbot.mouseClick(entry, Qt.MouseButton.RightButton)
        np.testing.assert_array_equal(layer.face_color[:, 3], expected_alpha)


def test_color_picker_drops_superseded_results(
    picker, layer, tissue, monkeypatch, wait_until_painted
):
    monkeypatch.setattr(painting, "MAX_INLINE_CELL_COUNT", 0)
    painted_keys = []
    picker.painted.connect(lambda: painted_keys.append(layer.metadata["color_by"]))
    for key in ("region", PROTEIN, GENE):
        picker.color_by(key)
    picker.set_layer(layer, [])
    wait_until_painted()
    assert painted_keys == [GENE]
    assert_colors(layer, tissue, GENE)


def test_color_picker_matches_an_export_after_deletion(picker, layer, tissue, wait_until_painted):
    picker.color_by(GENE)
    picker.update_options(smooth=6)
    layer.remove(list(range(150)))
    wait_until_painted()
    assert_colors(layer, tissue[150:].copy(), GENE, smooth=6)


def test_color_picker_follows_new_label_colors(picker, layer, tissue, wait_until_painted):
    picker.color_by("region")
    tissue.uns["region_colors"] = ["#ff0000"] * tissue.obs["region"].nunique()
    show_results(layer, tissue)
    wait_until_painted()
    assert (layer.face_color == [1, 0, 0, 1]).all()


def test_color_picker_outlines_stay_above_until_removed(picker, model, layer, wait_until_painted):
    picker.color_by(GENE)
    picker.popup.outlines.setCurrentText("region")
    wait_until_painted()
    outlines, image = find_outline_layer(layer, model.layers), model.add_image(np.zeros((2, 2)))
    assert 0 < (outlines.data[..., 3] > 0).mean() < 0.2
    raise_layer(layer, model.layers)
    assert list(model.layers) == [image, layer, outlines]
    model.layers.remove(outlines)
    wait_until_painted()
    assert picker.options.outlines is picker.popup.outlines.currentData() is None


def test_color_picker_restores_a_saved_view(picker, model, layer, tissue, wait_until_painted):
    picker.color_by(GENE)
    picker.update_options(blend=[PROTEIN], values="raw", outlines="region")
    wait_until_painted()
    tissue.uns[VIEW] = serialize_view(layer.metadata)
    assert next(iter(json.loads(tissue.uns[VIEW]))) == "color_by"
    picker.set_layer(reopened := add_points(model, tissue), [])
    wait_until_painted()
    assert_colors(reopened, tissue, GENE, blend=[PROTEIN], values="raw")
    assert find_outline_layer(reopened, model.layers) is not None


def test_color_picker_shows_the_symbol_of_an_ensembl_id(picker, model, tissue, enter_text):
    rna = tissue["rna"].copy()
    rna.var["gene_symbol"] = rna.var_names
    rna.var_names = [f"ENSG{index:011d}" for index in range(rna.n_vars)]
    picker.set_layer(add_points(model, nc.io.join({"rna": rna})), [])
    enter_text(picker.search, "ensg00000000000")
    assert picker.choice.currentText() == GENE


def test_color_picker_reuses_the_areas_of_a_large_layer(
    picker, model, layer, monkeypatch, wait_until_painted
):
    monkeypatch.setattr(painting, "MAX_INLINE_CELL_COUNT", 0)
    monkeypatch.setattr(overlay, "RASTER_THRESHOLD", 0)
    for style, key in (("Regions", GENE), ("Points", GENE), ("Outlines", "region")):
        picker.color_by(key)
        picker.style_row.choice.setCurrentText(style)
        wait_until_painted()
        image, _ = model.layers
        if style == "Points":
            assert (image.visible, layer.opacity) == (False, 1)
            assert overlay.find_overlay(layer, model.layers) is None
        else:
            raster = overlay.find_overlay(layer, model.layers).raster
            assert (image.visible, layer.opacity) == (True, 0)
            assert np.array_equal(image.data, raster.paint(layer.face_color, style.lower()))


def test_color_picker_lists_fractions_by_cell_type(picker, layer, tissue):
    shares = np.linspace(0, 1, tissue.n_obs)
    tissue.obsm["fractions_type"] = tissue.obs[[]].assign(Astro=shares, Oligo=1 - shares)
    picker.set_layer(layer, [])
    picker.choice.setCurrentText("Fraction of Oligo")
    assert_colors(layer, tissue, "fractions_type:Oligo")

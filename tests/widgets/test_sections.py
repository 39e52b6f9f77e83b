import runpy

import imageio.v3 as iio
import numpy as np
import pytest
import shapely
from qtpy.QtWidgets import QFileDialog
from support import build_coordinate_image, build_grid_section, build_grid_sections
from window import TIMEOUT_MS, add_tissue, choose_item, list_overflowing_areas, read_canvas_colors

import napari_cosmos as nc
from napari_cosmos.layers.call_history import CALL_HISTORY, write_script
from napari_cosmos.layers.images import record_layer_transforms
from napari_cosmos.layers.points import get_layer_cells, get_layer_tissue

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


@pytest.fixture
def wait_until_idle(panel, qtbot):
    return lambda: qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)


def replay_script(layer, directory):
    write_script(layer.metadata[CALL_HISTORY], get_layer_tissue(layer), directory / "again.py")
    return runpy.run_path(str(directory / "again.py"))["tissue"]


def choose_image(panel, text):
    """Select by text without asserting it, because selection renames the item."""
    panel.image_choice.setCurrentText(text)
    panel.image_choice.activated.emit(panel.image_choice.currentIndex())


def assert_aligned_with_images(viewer, layer, shifts):
    tissue = get_layer_tissue(layer)
    layer.visible = False
    expected = tissue.obsm["spatial"] + np.repeat(shifts, 36)[:, None]
    assert (
        np.abs(255 * read_canvas_colors(viewer, nc.coordinates(tissue))[:, :2] - expected).max() < 3
    )


def test_section_choice_updates_the_layout_and_the_script(viewer, panel, qtbot, tmp_path):
    nc.set_sections(tissue := build_grid_sections(), None)
    layer = add_tissue(viewer, tissue)
    layer.selected_data = {0, 40}
    layer.remove_selected()
    cells = list(get_layer_cells(layer))
    choose_item(qtbot, panel.sections, "By section")
    assert list(get_layer_cells(layer)) == cells
    np.testing.assert_array_equal(
        layer.data[:, ::-1], nc.coordinates(replay_script(layer, tmp_path))
    )
    assert list(viewer.layers["rna sections"].text.values) == ["s2", "s10"]
    assert_aligned_with_images(viewer, layer, [0, 50])
    choose_item(qtbot, panel.sections, "One section")
    np.testing.assert_array_equal(
        layer.data[:, ::-1], np.delete(tissue.obsm["spatial"], [0, 40], 0)
    )
    assert [each.visible for each in viewer.layers if each != layer].count(True) == 1
    choose_item(qtbot, panel.sections, "By section")
    assert list(viewer.layers["rna sections"].text.values) == ["s2", "s10"]


@pytest.mark.slow
@pytest.mark.parametrize("panel_name", ["Histology"])
def test_dropped_result_and_images_are_matched_to_sections(viewer, panel, qtbot, tmp_path):
    nc.write(build_grid_sections(), tmp_path / "result.h5mu")
    layer = viewer.open(tmp_path / "result.h5mu", plugin="napari-cosmos")[-1]
    assert_aligned_with_images(viewer, layer, [0, 50])
    for name, shift in {"s2_he": 20, "scan": 80}.items():
        iio.imwrite(tmp_path / f"{name}.png", build_coordinate_image(64, 68) + np.uint8(shift))
        viewer.open(tmp_path / f"{name}.png", plugin="napari-cosmos")
    choose_item(qtbot, panel.section_choice, "s10")
    choose_image(panel, "Use the layer scan")
    assert_aligned_with_images(viewer, layer, [80, 20])


@pytest.mark.parametrize("panel_name", ["Histology"])
def test_histology_panel_assigns_an_unassigned_image(viewer, panel, qtbot, tmp_path):
    tissue = nc.io.join({"rna": build_grid_section()})
    tissue.obs["mixed"] = np.random.default_rng(0).choice(["a", "b"], 36)
    nc.set_sections(tissue, "mixed")
    layer = add_tissue(viewer, tissue)
    assert not viewer.layers["slide hires"].visible
    choose_item(qtbot, panel.section_choice, "b")
    choose_image(panel, "Use slide hires")
    assert viewer.layers["slide hires"].visible
    assert nc.histology.images(replay_script(layer, tmp_path))[0].section_names == ("b",)


@pytest.mark.parametrize("panel_name", ["Load"])
@pytest.mark.slow
def test_load_panel_opens_files_as_sections(
    viewer, panel, wait_until_idle, click, enter_text, qtbot, tmp_path
):
    files = [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    for index, file in enumerate(files):
        build_grid_section(shift=50 * index).write_h5ad(file)
    panel.add_files(files)
    wait_until_idle()
    choose_item(qtbot, panel.sections, "Several, by file")
    wait_until_idle()
    enter_text(panel.inputs.controls["section", files[1]], "tumour")
    wait_until_idle()
    click(panel.open_button)
    wait_until_idle()
    layer = viewer.layers[-1]
    assert_aligned_with_images(viewer, layer, [0, 50])
    assert list(replay_script(layer, tmp_path).obs["section"].unique()) == ["a", "tumour"]
    assert not list_overflowing_areas(panel)

    click(panel.inputs.controls["remove", "b.h5ad"])
    wait_until_idle()
    choose_item(qtbot, panel.sections, "By half")
    wait_until_idle()
    click(panel.open_button)
    wait_until_idle()
    assert list(nc.tl.proportions(replay_script(viewer.layers[-1], tmp_path), "half")) == [
        "left",
        "right",
    ]


@pytest.mark.parametrize("panel_name", ["Histology"])
@pytest.mark.slow
def test_histology_panel_adds_an_image_to_the_selected_section(
    viewer, panel, wait_until_idle, click, qtbot, tmp_path, monkeypatch
):
    layer = add_tissue(viewer, build_grid_sections(("a", "b", "c")))
    iio.imwrite(tmp_path / "wide.png", build_coordinate_image(60, 200) + np.uint8(20))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "wide.png"), ""))
    choose_item(qtbot, panel.section_choice, "b")
    assert panel.image.name == "b hires"
    click(panel.add_button)
    wait_until_idle()
    assert_aligned_with_images(viewer, layer, [0, 20, 100])

    click(panel.landmark_button)
    corners = np.array([[0.0, 0], [0, 40], [30, 0]])
    start = nc.coordinates(get_layer_tissue(layer))[36, ::-1] - 5
    panel.landmarks.on_image.add(corners)
    panel.landmarks.on_cells.add(
        [panel.landmarks.on_cells.world_to_data(start + c - 3) for c in corners]
    )
    click(panel.preview_button)
    click(panel.accept_button)
    viewer.layers["wide"].translate = (1, 1)
    record_layer_transforms(get_layer_tissue(layer), layer, viewer.layers)
    image = nc.histology.images(replay_script(layer, tmp_path))[0]
    assert image.section_names == ("b",)
    np.testing.assert_allclose(image.matrix[:2], [[1, 0, -2], [0, 1, -2]], atol=1e-4)


@pytest.mark.parametrize("panel_name", ["Inspect"])
def test_script_omits_failed_exports(viewer, panel, wait_until_idle, click, tmp_path, monkeypatch):
    nc.tl.add_region(tissue := build_grid_sections(), "far", shapely.box(0, 0, 20, 20))
    layer = add_tissue(viewer, tissue)
    panel.tabs.open_page("Plots")
    click(panel.plots.proportions_button)
    wait_until_idle()
    panel.tabs.open_page("Regions")
    for path in (tmp_path / "gone" / "lost.geojson", tmp_path / "kept.geojson"):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, p=path: (str(p), ""))
        click(panel.regions.export_button)
        wait_until_idle()
    replay_script(layer, tmp_path)
    written = {file.name for file in (tmp_path / "again-output").glob("[!.]*")}
    assert written == {"01-proportions.pdf", "01-proportions.csv", "kept.geojson", "result.h5mu"}

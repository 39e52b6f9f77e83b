"""Fractions on the Cell types page, in a real window."""

import runpy

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba_array
from qtpy.QtCore import Qt
from spot_cases import make_fraction_tissue, make_spot_case
from window import add_tissue, choose_item, list_overflowing_areas, wait_until_idle

import napari_cosmos as nc
from napari_cosmos.layers.export import bind_script_export
from napari_cosmos.layers.inspection import Selection
from napari_cosmos.layers.pies import find_pie_view

KEY = "fractions_type"


@pytest.fixture
def panel_name():
    return "StabMap"


@pytest.mark.slow
def test_page_estimates_fractions_and_exports_their_script(
    viewer, panel, click, qtbot, mock_file_dialog, tmp_path
):
    def click_and_wait(widget):
        click(widget)
        wait_until_idle(panel)

    spots, reference, truth = make_spot_case()
    spots.write_h5ad(tmp_path / "spots.h5ad")
    reference.obs["type"] = reference.obs["type"].astype("category")
    reference.write_h5ad(mock_file_dialog(tmp_path / "atlas.h5ad"))
    viewer.open(tmp_path / "spots.h5ad", plugin="napari-cosmos")
    wait_until_idle(panel)
    assert panel.unit_choice.description.text().startswith("Treated as spots")
    for text in ("Cells", "Bins"):
        choose_item(qtbot, panel.unit_choice.choice, text)
        wait_until_idle(panel)
        assert panel.deconvolve_button.isVisible() == (text == "Bins")
    click_and_wait(panel.inputs.add_button)
    click_and_wait(panel.deconvolve_button)
    fractions = panel.tissue.obsm[KEY]
    assert (fractions - truth).abs().mean(axis=None) < 0.05
    assert panel.panel.color_key == f"{KEY}:{fractions.mean().idxmax()}"
    assert not list_overflowing_areas(panel)

    types = panel.fractions.types
    position = types.visualItemRect(types.item(3)).center()
    qtbot.mouseClick(types.viewport(), Qt.MouseButton.LeftButton, pos=position)
    wait_until_idle(panel)
    assert panel.panel.color_key == f"{KEY}:{fractions.mean().idxmin()}"
    panel.panel.selector.set_selection(Selection("Corner", ["spot0", "spot1"]))
    wait_until_idle(panel)
    means = fractions.loc[["spot0", "spot1"]].mean()
    assert types.item(0).text() == f"{means.max():.0%}  {means.idxmax()}"
    view = panel.fractions
    for button in (view.composition_button, view.pie_button, view.modality_button):
        click_and_wait(button)

    click_and_wait(panel.project_button)
    click_and_wait(panel.fit_button)
    assert panel.progress.status.text() == nc.tl.check_reference_fit(panel.tissue).attrs["summary"]

    bind_script_export(panel.layer, tmp_path / "script.py")()
    repeated = runpy.run_path(str(tmp_path / "script.py"))["tissue"]
    pd.testing.assert_frame_equal(repeated.obsm[KEY], fractions)
    assert list(repeated.mod) == list(panel.tissue.mod) == ["spots", "type fractions"]
    assert nc.pp.detect_observation_unit(repeated).name == "bins"
    (table_path,) = (tmp_path / "script-output").glob("*composition.csv")
    np.testing.assert_allclose(pd.read_csv(table_path, index_col=0).loc["Corner"], means)
    assert len(list((tmp_path / "script-output").glob("*.pdf"))) == 3


def test_pies_are_drawn_only_for_large_spots_in_view(viewer, panel):
    tissue, colors = make_fraction_tissue(), ["#ff0000", "#00ff00", "#0000ff", "#ffff00"]
    tissue.obsm[KEY].loc["spot45"], tissue.uns[f"{KEY}_colors"] = [0.25, 0.5, 0, 0.25], colors
    layer, camera = add_tissue(viewer, tissue), viewer.scene.camera
    panel.fractions.show_fractions(KEY)
    wait_until_idle(panel)
    view, camera.zoom = find_pie_view(layer, viewer), 0.1
    assert len(view.drawn_points) == 0

    camera.center, camera.zoom = (0, 500, 400), 3
    assert 0 < len(view.drawn_points) < 40
    pixels = viewer.screenshot(flash=False)[..., :3] / 255
    offsets = 60 * np.array([[-1, 1], [1, 1], [1, -1], [-1, -1]])  # clockwise from the top right
    sampled = pixels[*(np.array(pixels.shape[:2]) // 2 + offsets).T]
    np.testing.assert_allclose(sampled, to_rgba_array(colors)[[0, 1, 1, 3], :3], atol=0.02)

    layer.selected_data = {0, 45}
    layer.remove_selected()
    wait_until_idle(panel)
    assert "spot45" not in set(layer.features["cell"].iloc[view.drawn_points])
    panel.colors.color_by(None)
    wait_until_idle(panel)
    assert len(view.drawn_points) == 0
    viewer.layers.remove(layer)
    assert view.layer not in viewer.layers

import runpy

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt
from window import add_tissue, get_canvas_position, list_overflowing_areas, wait_until_idle

import napari_cosmos as nc
from napari_cosmos.layers.call_history import CALL_HISTORY, write_script
from napari_cosmos.operations.calls import TISSUE, build_call
from napari_cosmos.widgets.guide_tab import GuideTab

LEFT_BUTTON, NO_KEYS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
UPPER, LOWER = [(80, 60), (160, 60), (240, 60)], [(80, 180), (160, 180), (240, 180)]


@pytest.fixture
def tab(viewer, panel, trained):
    add_tissue(viewer, trained)
    viewer.reset_view()
    tab = panel.tabs.open_page("Guide").findChild(GuideTab)
    wait_until_idle(panel)
    return tab


@pytest.fixture
def drag(viewer, panel, qtbot):
    def drag(path, during=lambda: None, *, wait=True):
        worlds = (panel.layer.data_to_world(xy[::-1]) for xy in path)
        (canvas, first), *rest = (get_canvas_position(viewer, world) for world in worlds)
        qtbot.mousePress(canvas, LEFT_BUTTON, NO_KEYS, first)
        for _, position in rest:
            qtbot.mouseMove(canvas, position)
            qtbot.wait(30)
            during()
        qtbot.mouseRelease(canvas, LEFT_BUTTON, NO_KEYS, position)
        if wait:
            wait_until_idle(panel)

    return drag


@pytest.fixture
def add_name(tab, panel, enter_text):
    def add_name(name):
        enter_text(tab.new_name, name)
        wait_until_idle(panel)

    return add_name


def get_annotated_cells(panel, name):
    return set(panel.tissue.obs_names[panel.tissue.obs["cosmos_annotation"] == name])


def assert_follows_path(tab, name, path):
    geometry, line = tab.brush.geometry, shapely.LineString(path)
    radius = geometry.diameter * geometry.raster.matrix[0, 0] / 2
    inner, outer = (
        set(nc.tl.select(tab.panel.tissue, line.buffer(f * radius))) for f in (0.8, 1.2)
    )
    assert set() < inner <= get_annotated_cells(tab.panel, name) <= outer


@pytest.mark.slow
def test_guide_tab_fits_strokes_and_exports_one_call(tab, panel, drag, add_name, click, tmp_path):
    unguided = panel.tissue.obs["cosmos_domain"]
    add_name("Upper")
    drag(UPPER, wait=False)
    tab.new_name.setText("Lower")
    tab._add_name()
    # The first fit is committed in the middle of this stroke.
    drag(LOWER, during=lambda: wait_until_idle(panel))
    assert_follows_path(tab, "Upper", UPPER)
    assert_follows_path(tab, "Lower", LOWER)
    obs = panel.tissue.obs.copy()
    assert list(obs["cosmos_domain"].cat.categories) == ["Upper", "Lower"]
    assert panel.layer.metadata["color_by"] == "cosmos_domain"
    assert not list_overflowing_areas(panel)

    click(tab.tools["erase"])
    drag(LOWER[:2])
    assert (
        0 < len(get_annotated_cells(panel, "Lower")) < (obs["cosmos_annotation"] == "Lower").sum()
    )
    click(tab.undo_button)
    wait_until_idle(panel)
    assert panel.tissue.obs[obs.columns].equals(obs)
    assert list(nc.tl.runs(panel.tissue)) == ["unguided"]

    write_script(panel.layer.metadata[CALL_HISTORY], panel.tissue, script := tmp_path / "run.py")
    assert script.read_text(encoding="utf-8").count("fit_guided_domains") == 1
    repeated = runpy.run_path(str(script))["tissue"].obs["cosmos_domain"]
    assert list(repeated) == list(obs["cosmos_domain"])

    for _ in range(2):
        click(tab.undo_button)
        wait_until_idle(panel)
    assert panel.tissue.obs["cosmos_domain"].equals(unguided)
    assert not tab.brush.layer.data.any()


def test_guide_tab_corrects_present_domains_and_follows_renaming(tab, panel, drag, add_name, click):
    before = panel.tissue.obs["cosmos_domain"].astype(str)
    tab.correct_locally.setChecked(True)
    add_name("Island")
    drag(UPPER[:2])
    after = panel.tissue.obs["cosmos_domain"].astype(str)
    assert set(after[after != before]) == {"Island"}
    assert (after == before).mean() > 0.75

    cells = get_annotated_cells(panel, "Island")
    panel.panel.compute(build_call(nc.tl.rename_domains, TISSUE, {"Island": "Nest"}))
    wait_until_idle(panel)
    click(tab.update_button)
    wait_until_idle(panel)
    assert get_annotated_cells(panel, "Nest") == cells
    assert "Island" not in set(panel.tissue.obs["cosmos_domain"])

    add_name("Corner")
    corners = np.array([(40, 150), (120, 150), (120, 220)])
    layer = tab.brush.layer
    layer.paint_polygon(tab.brush.geometry.find_pixels(corners), layer.selected_label)
    wait_until_idle(panel)
    assert get_annotated_cells(panel, "Corner") == set(nc.tl.select(panel.tissue, corners))


@pytest.mark.slow
def test_guide_tab_imports_regions_and_moves_to_suggestions(
    viewer, tab, panel, click, mock_file_dialog, tmp_path
):
    areas = {"Upper": shapely.box(80, 40, 240, 80), "Lower": shapely.box(80, 160, 240, 200)}
    nc.tl.set_regions(source := panel.tissue.copy(), areas)
    nc.io.write_regions(source, mock_file_dialog(tmp_path / "qupath.geojson"))
    click(tab.import_button)
    wait_until_idle(panel)
    for name, area in areas.items():
        assert get_annotated_cells(panel, name) == set(nc.tl.select(source, area))

    for _, row in nc.tl.suggest_annotations(panel.tissue, 2).iterrows():
        click(tab.next_button)
        wait_until_idle(panel)
        center = panel.layer.world_to_data(viewer.scene.camera.center[1:])
        assert np.allclose(center, [row["y"], row["x"]], atol=2)

    obs = panel.tissue.obs.copy()
    nc.tl.set_regions(panel.tissue, areas | {"All": shapely.box(0, 0, 900, 900)})
    panel.panel.refresh_candidates()
    wait_until_idle(panel)
    click(tab.regions_button)
    wait_until_idle(panel)
    assert "two names" in panel.progress.status.text()
    assert panel.tissue.obs.equals(obs)

import imageio.v3 as iio
import numpy as np
import pytest
from qtpy.QtWidgets import QFileDialog
from skimage.transform import AffineTransform
from support import build_coordinate_image, build_stained_section, build_tissue_at
from window import (
    TIMEOUT_MS,
    add_tissue,
    choose_item,
    get_workspace,
    list_overflowing_areas,
    open_panel,
    read_canvas_colors,
)

import napari_cosmos as nc
from napari_cosmos.layers.points import get_layer_tissue

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
IMAGE, SPOTS = build_stained_section()
TRANSFORM = AffineTransform(rotation=2, scale=(-3, 3), translation=(50, 900))


@pytest.fixture
def panel_name():
    return "Histology"


@pytest.fixture
def click_and_wait(panel, click, qtbot):
    def click_and_wait(button):
        click(button)
        qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)

    return click_and_wait


@pytest.fixture
def points(viewer, panel, click_and_wait, tmp_path, monkeypatch):
    """Return cells that are rotated, flipped and scaled relative to their image."""
    layer = add_tissue(viewer, build_tissue_at(TRANSFORM(SPOTS)))
    iio.imwrite(tmp_path / "he.png", IMAGE)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "he.png"), ""))
    click_and_wait(panel.add_button)
    return layer


def get_alignment_error(viewer, points):
    pixel_coordinates = [
        viewer.layers["he"].world_to_data(points.data_to_world(p)) for p in points.data
    ]
    return np.abs(np.array(pixel_coordinates)[:, ::-1] - SPOTS).max()


def save_and_read(panel, click_and_wait, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "r.h5mu"), ""))
    click_and_wait(get_workspace(panel).save_button)
    return nc.read(tmp_path / "r.h5mu")


@pytest.mark.slow
def test_outline_fit_can_be_rejected_or_accepted(
    viewer, panel, points, click_and_wait, tmp_path, monkeypatch
):
    assert [layer.name for layer in viewer.layers] == ["he", "rna"]
    assert "not yet aligned" in panel.details.text()
    click_and_wait(panel.outline_button)
    assert get_alignment_error(viewer, points) < 8
    assert (
        nc.histology.images(save_and_read(panel, click_and_wait, tmp_path, monkeypatch))[
            0
        ].placed_by
        == "nothing"
    )
    click_and_wait(panel.reject_button)
    assert get_alignment_error(viewer, points) > 50

    click_and_wait(panel.outline_button)
    click_and_wait(panel.accept_button)
    click_and_wait(panel.transform_buttons["Turn ↻"])
    assert get_alignment_error(viewer, points) > 50
    click_and_wait(panel.undo_button)
    points.visible = False
    assert (read_canvas_colors(viewer, TRANSFORM(SPOTS))[:, 1] < 0.7).mean() > 0.9
    matrix = nc.histology.images(save_and_read(panel, click_and_wait, tmp_path, monkeypatch))[
        0
    ].matrix
    assert np.abs(AffineTransform(matrix)(SPOTS) - TRANSFORM(SPOTS)).max() < 24
    assert not list_overflowing_areas(panel)

    click_and_wait(panel.stain_button)
    assert list(get_layer_tissue(points).mod) == ["rna", "morphology"]
    click_and_wait(panel.transform_buttons["Flip ↔"])
    assert "has moved since" in panel.progress.status.text()


def test_landmarks_alternate_between_layers_and_align_the_image(
    viewer, panel, points, click_and_wait
):
    click_and_wait(panel.landmark_button)
    for landmark in [(40, 50), (360, 110), (170, 230)]:
        assert not panel.preview_button.isEnabled()
        on_image = viewer.layers["he"].data_to_world(landmark[::-1])
        for world in (on_image, points.data_to_world(TRANSFORM(landmark)[0, ::-1])):
            active = viewer.layers.selection.active
            active.add(active.world_to_data(world))
    assert panel.progress.status.text().startswith("Residual 0 units")
    click_and_wait(panel.preview_button)
    click_and_wait(panel.accept_button)
    assert get_alignment_error(viewer, points) < 1e-3
    assert len(viewer.layers) == 2


def test_save_records_a_manual_transform(
    viewer, panel, points, click_and_wait, tmp_path, monkeypatch
):
    viewer.layers["he"].affine = TRANSFORM.params[np.ix_([1, 0, 2], [1, 0, 2])]
    image = nc.histology.images(save_and_read(panel, click_and_wait, tmp_path, monkeypatch))[0]
    np.testing.assert_allclose(image.matrix, TRANSFORM.params, atol=1e-4)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_separately_dropped_files_are_linked_in_any_order(viewer, panel, tmp_path, qtbot, order):
    xy = np.array([[10, 20], [80, 5], [33, 51]])
    tissue = build_tissue_at(xy)
    tissue["rna"].to_df().to_csv(tmp_path / "rna.csv", index_label="cell")
    rows = (f"{name},{x},{y}\n" for name, (x, y) in zip(tissue.obs_names, xy, strict=True))
    (tmp_path / "where.csv").write_text("cell,x,y\n" + "".join(rows))
    iio.imwrite(
        tmp_path / "he.tif", build_coordinate_image(), resolution=(2e4, 2e4), resolutionunit=3
    )
    for index in order:
        viewer.open(tmp_path / ["rna.csv", "where.csv", "he.tif"][index], plugin="napari-cosmos")
    points, image = viewer.layers["where"], viewer.layers["he"]
    assert viewer.layers.index(image) < viewer.layers.index(points)
    pixel_coordinates = [image.world_to_data(points.data_to_world(point)) for point in points.data]
    np.testing.assert_allclose(pixel_coordinates, xy[:, ::-1], atol=1e-6)
    assert tuple(points.scale) == (0.5, 0.5)
    qtbot.waitUntil(lambda: panel.image_choice.currentText() == "he")
    domains = open_panel(viewer, "Find domains")
    assert [candidate.name for candidate, _ in domains.modalities.get_selected()] == ["rna"]


def test_panel_attaches_and_removes_another_plugins_image(viewer, panel, click_and_wait, qtbot):
    points = add_tissue(viewer, build_tissue_at(SPOTS))
    viewer.add_image(IMAGE, name="he")
    qtbot.waitUntil(lambda: panel.image_choice.count() == 1)
    panel.image_choice.setCurrentIndex(0)
    panel.image_choice.activated.emit(0)
    assert [layer.name for layer in viewer.layers] == ["he", "rna"]
    assert "400 x 260 pixels, placed by its pixels" in panel.details.text()
    click_and_wait(panel.remove_button)
    assert nc.histology.images(get_layer_tissue(points)) == []


def test_overlay_styles_leave_the_histology_visible(viewer, panel, qtbot):
    tissue = build_tissue_at(SPOTS)
    tissue.obs["side"] = np.where(SPOTS[:, 0] < 200, "left", "right")
    tissue.uns["side_colors"] = ["#ff0000", "#0000ff"]
    nc.histology.add_image(tissue, np.full_like(IMAGE, 255))
    points = add_tissue(viewer, tissue)
    between = np.array([[100.0, 100], [300, 76]])
    choose_item(qtbot, panel.colors.style_row.choice, "Regions")
    choose_item(qtbot, panel.colors.choice, "side")
    expected = [[1, 0.5, 0.5], [0.5, 0.5, 1]]
    np.testing.assert_allclose(read_canvas_colors(viewer, between), expected, atol=0.02)
    panel.colors.style_row.opacity.setValue(100)
    points.selected_data = set(np.flatnonzero(SPOTS[:, 0] > 250))
    points.remove_selected()
    np.testing.assert_allclose(
        read_canvas_colors(viewer, between), [[1, 0, 0], [1, 1, 1]], atol=0.02
    )
    choose_item(qtbot, panel.colors.style_row.choice, "Outlines")
    np.testing.assert_allclose(read_canvas_colors(viewer, between), 1, atol=0.02)
    across = np.column_stack([np.linspace(190, 202, 60), np.full(60, 80)])
    assert read_canvas_colors(viewer, across)[:, 1].min() < 0.3
    choose_item(qtbot, panel.colors.style_row.choice, "Points")
    assert (len(viewer.layers), points.opacity) == (2, 1)


def test_details_count_cells_outside_image(viewer, panel):
    tissue = build_tissue_at([[10, 20], [80, 5], [500, 51]])
    nc.histology.add_image(tissue, build_coordinate_image(), matrix=np.eye(3))
    add_tissue(viewer, tissue)
    assert "1 of 3 cells lie outside the image" in panel.details.text()

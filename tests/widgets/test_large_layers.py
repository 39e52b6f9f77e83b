"""Rasterized layers, with the thresholds lowered to a few thousand cells."""

import numpy as np
import pytest
from napari.layers import Layer
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QApplication
from window import add_tissue

import napari_cosmos as nc
from napari_cosmos.layers import raster_view
from napari_cosmos.layers.arrangement import sync_transforms
from napari_cosmos.layers.frames import get_world_matrix, swap_xy
from napari_cosmos.layers.overlay import set_display_style
from napari_cosmos.layers.points import color_points
from napari_cosmos.layers.sections import set_layer_sections
from napari_cosmos.pl.colors import build_coloring

N_CELLS, MAX_DRAWN_POINTS = 3000, 600


@pytest.fixture(autouse=True)
def _lower_thresholds(monkeypatch):
    monkeypatch.setattr(raster_view, "RASTER_THRESHOLD", 1000)
    monkeypatch.setattr(raster_view, "MAX_DRAWN_POINTS", MAX_DRAWN_POINTS)


@pytest.fixture
def tissue():
    tissue = nc.datasets.synthetic_tissue(N_CELLS, n_genes=20, n_proteins=4, image=False)
    del tissue.uns["histology"]  # its units
    return tissue


@pytest.fixture
def points(viewer, tissue):
    points = add_tissue(viewer, tissue)
    color_points(points, "region", build_coloring(tissue, "region"))
    viewer.canvas.overlays.scale_bar.visible = False
    QApplication.processEvents()
    viewer.reset_view()
    return points


def count_drawn_points(points):
    return len(points._view_indices)


def get_canvas_positions(viewer, points):
    """Compute each point's canvas (row, column) from the camera alone."""
    world = swap_xy(
        (np.c_[swap_xy(points.data), np.ones(len(points.data))] @ get_world_matrix(points).T)[:, :2]
    )
    camera = viewer.scene.camera
    offsets = world[:, list(viewer.dims.displayed)] - camera.center[1:]
    return offsets * camera.zoom + np.array(viewer.canvas.size) / 2


def read_visible_colors(viewer, points):
    """Return the indices of the visible points, and the pixel colour at each."""
    pixels = viewer.screenshot(flash=False)[..., :3] / 255
    positions = get_canvas_positions(viewer, points) * pixels.shape[0] / viewer.canvas.size[0]
    rows = np.flatnonzero(((positions > 0) & (positions < pixels.shape[:2])).all(axis=1))
    assert len(rows) > 20
    return rows, pixels[tuple(positions[rows].astype(int).T)]


def assert_true_colors(viewer, points):
    rows, actual = read_visible_colors(viewer, points)
    expected = points.face_color[rows, :3] * points.opacity * points.shown[rows, None]
    # A few cells lie under their neighbours.
    assert (np.abs(actual - expected).max(axis=1) < 0.03).mean() > 0.93


def test_raster_is_used_from_the_first_frame(viewer, tissue, tmp_path):
    nc.write(tissue, tmp_path / "big.h5mu")
    drawn = []
    viewer.window._qt_viewer.canvas.events.draw.connect(
        lambda _: drawn.extend(
            count_drawn_points(layer) for layer in viewer.layers if layer.name == "big"
        )
    )
    (points,) = viewer.open(tmp_path / "big.h5mu", plugin="napari-cosmos")
    assert viewer.screenshot(flash=False)[..., 2].mean() > 15
    assert set(drawn) == {1}
    assert [layer.name for layer in viewer.layers] == ["big raster", "big"]
    assert viewer.layers.selection.active is points

    points.remove([5, 6])
    viewer.layers.save(str(tmp_path / "saved.h5mu"), plugin="napari-cosmos")
    assert list(nc.read(tmp_path / "saved.h5mu").obs_names) == list(tissue.obs_names.delete([5, 6]))

    small = add_tissue(viewer, nc.datasets.synthetic_tissue(900, image=False))
    assert (len(viewer.layers), count_drawn_points(small)) == (3, 900)


def test_raster_colors_match_at_every_zoom(viewer, panel, points, tissue):
    assert panel.layer == points
    camera, raster = viewer.scene.camera, viewer.layers[0]
    for key in ("cell_type", "Gene003 (rna)"):
        viewer.reset_view()
        panel.colors.color_by(key)
        np.testing.assert_allclose(
            points.face_color, build_coloring(tissue, key).to_rgba(), atol=1e-6
        )
        assert count_drawn_points(points) == 1
        assert_true_colors(viewer, points)
        camera.zoom *= 9
        for shift in (0, 150):
            camera.center = np.add(camera.center, shift)
            assert 20 < count_drawn_points(points) <= MAX_DRAWN_POINTS
            assert not raster.data.any()
            assert_true_colors(viewer, points)


def test_raster_tracks_layer_changes(viewer, points, tissue):
    raster = viewer.layers[0]
    points.opacity = 0.5
    points.shown = (tissue.obs["region"] != "Mantle").to_numpy()
    assert_true_colors(viewer, points)
    points.opacity, points.shown = 1, True

    points.remove(list(range(0, N_CELLS, 2)))
    points.rotate, points.translate = 30, (500, -200)
    nc.histology.set_units(tissue, 0.25)
    sync_transforms(points, viewer.layers)
    for order in ((0, 1), (1, 0)):
        viewer.dims.order = order
        viewer.reset_view()
        assert count_drawn_points(points) == 1
        assert_true_colors(viewer, points)

    raster.visible = viewer.canvas.overlays.scale_bar.visible = False
    assert not points.visible
    color_points(points, None, None)
    assert not viewer.screenshot(flash=False)[..., :3].any()
    points.face_color, points.visible = "red", True
    assert_true_colors(viewer, points)

    points.face_color = "region"
    points.features = points.features.assign(region=points.features["cell_type"])
    assert_true_colors(viewer, points)

    points.name = "tumour"
    assert raster.name == "tumour raster"
    other = viewer.add_image(np.zeros((4, 4)), units="um")
    viewer.layers.move(viewer.layers.index(points), 3)
    assert list(viewer.layers) == [other, raster, points]
    viewer.layers.select_all()
    viewer.layers.remove_selected()
    assert not viewer.layers
    viewer.add_layer(points)
    assert (len(viewer.layers), count_drawn_points(points)) == (2, 1)


def test_viewport_handles_other_units_and_3d(viewer, points):
    points.units = "um"
    viewer.add_image(np.zeros((4, 4)), units="nm", visible=False)
    viewer.reset_view()
    viewer.scene.camera.zoom *= 6
    assert 20 < count_drawn_points(points) <= MAX_DRAWN_POINTS
    is_drawn = viewer.screenshot(flash=False)[..., :3].any(axis=2)
    assert (np.ptp(np.argwhere(is_drawn), axis=0) > 0.9 * np.array(is_drawn.shape)).all()
    viewer.dims.ndisplay = 3
    viewer.reset_view()
    assert count_drawn_points(points) == 1
    assert viewer.screenshot(flash=False)[..., :3].any(axis=2).mean() > 0.1


def test_raster_handles_outlines_duplication_and_removal(viewer, points):
    set_display_style(points, viewer.layers, "outlines")
    assert not viewer.layers[0].data.any()
    set_display_style(points, viewer.layers, "points")
    assert_true_colors(viewer, points)
    duplicate = viewer.add_layer(Layer.create(*points.as_layer_data_tuple()))
    assert (len(viewer.layers), count_drawn_points(duplicate)) == (4, 1)
    viewer.layers.remove(viewer.layers[2])
    assert (count_drawn_points(duplicate), count_drawn_points(points)) == (N_CELLS, 1)


def test_raster_supports_hovering_and_selection(viewer, points, tissue, qtbot):
    for row in (7, 1234, N_CELLS - 1):
        status = points.get_status(points.data_to_world(points.data[row]), world=True)
        assert f"cell: {tissue.obs_names[row]}" in status["value"]
    assert points.get_value((-500, -500)) is None

    window = viewer.window._qt_viewer
    listed = window.layers.visualRect(window.layers.model().index(1, 0)).center()
    qtbot.mouseClick(window.layers.viewport(), Qt.MouseButton.LeftButton, pos=listed)
    assert viewer.layers.selection.active is points

    def drag_mouse(*positions, keys=Qt.KeyboardModifier.NoModifier):
        first, *rest = (QPoint(round(column), round(row)) for row, column in positions)
        qtbot.mousePress(window.canvas.native, Qt.MouseButton.LeftButton, keys, first)
        for position in rest:
            qtbot.mouseMove(window.canvas.native, position)
            qtbot.wait(30)
        qtbot.mouseRelease(
            window.canvas.native, Qt.MouseButton.LeftButton, keys, [first, *rest][-1]
        )

    points.mode = "select"
    positions, middle = get_canvas_positions(viewer, points), np.array(viewer.canvas.size) // 2
    drag_mouse((2, 2), (40, 40), middle)
    inside, near = ((positions < middle + gap).all(axis=1) for gap in (-1.5, 1.5))
    assert inside.sum() > 300
    assert set(np.flatnonzero(inside)) <= set(points.selected_data) <= set(np.flatnonzero(near))
    rows, actual = read_visible_colors(viewer, points)
    is_marked = np.abs(actual - points.face_color[rows, :3]).max(axis=1) > 0.03
    assert (is_marked == inside[rows]).mean() > 0.97

    row = np.flatnonzero(~near)[50]
    drag_mouse(positions[row])
    assert set(points.selected_data) == {row}
    points.remove_selected()
    assert tissue.obs_names[row] not in set(points.features["cell"])


def test_raster_updates_after_a_section_layout_change(viewer, tissue):
    tissue.obs["slide"] = np.resize(["a", "b", "c"], N_CELLS)
    nc.set_sections(tissue, "slide")
    points = add_tissue(viewer, tissue)
    color_points(points, "region", build_coloring(tissue, "region"))
    points.remove(list(range(0, N_CELLS, 7)))
    camera = viewer.scene.camera
    for column in (None, "slide"):
        camera.zoom, camera.center = 30 * camera.zoom, points.data.max(axis=0)
        set_layer_sections(points, viewer.layers, column)
        margin = 0.1 * np.ptp(points.data, axis=0).max()  # for the names
        np.testing.assert_allclose(viewer.layers.extent.world, points.extent.world, atol=margin)
        viewer.reset_view()
        assert count_drawn_points(points) == 1
        assert_true_colors(viewer, points)

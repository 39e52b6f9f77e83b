"""The plot dock and the Export page, against the pixels of a real window."""

import runpy

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from scipy.ndimage import maximum_filter, minimum_filter
from support import build_coordinate_image
from window import TIMEOUT_MS, add_tissue, wait_until_idle

import napari_cosmos as nc
from napari_cosmos.layers.overlay import find_outline_layer
from napari_cosmos.layers.points import get_layer_tissue
from napari_cosmos.layers.view_figure import build_view_figure
from napari_cosmos.operations.calls import TISSUE, build_call
from napari_cosmos.widgets.plot_dock import get_plot_dock


@pytest.fixture
def panel_name():
    return "Inspect"


@pytest.fixture
def points(viewer, panel, tissue):
    matrix = np.diag([*tissue.obsm["spatial"].max(axis=0) / 90, 1])
    nc.histology.add_image(tissue, build_coordinate_image(100, 100), matrix=matrix)
    layer = add_tissue(viewer, tissue)
    panel.colors.color_by("region")
    wait_until_idle(panel)
    return layer


def measure_mismatch(viewer, points):
    """Return the fraction of the canvas where the figure of the view has other colors."""
    screenshot = viewer.screenshot(flash=False)[..., :3].astype(int)
    figure = build_view_figure(viewer, points).analysis.figure.run(
        {TISSUE: get_layer_tissue(points)}
    )
    (canvas := FigureCanvasAgg(figure)).draw()
    # The view is inside the tissue, so the axes must span the whole canvas.
    box, pixels = figure.axes[0].bbox, np.asarray(canvas.buffer_rgba())[..., :3]
    assert box.width / box.height == pytest.approx(np.divide(*screenshot.shape[1::-1]), rel=0.01)
    # Antialiasing differs, so compare only where the canvas has no edge.
    window = (7, 7, 1)
    is_smooth = (maximum_filter(screenshot, window) - minimum_filter(screenshot, window) < 10).all(
        axis=2
    )
    assert is_smooth.mean() > 0.4
    v, u = (np.argwhere(is_smooth) + 0.5).T / np.array(is_smooth.shape)[:, None]
    rows, columns = len(pixels) - box.y1 + v * box.height, box.x0 + u * box.width
    errors = np.abs(pixels[rows.astype(int), columns.astype(int)] - screenshot[is_smooth])
    return (errors.max(axis=1) > 8).mean()


def test_view_figure_matches_the_canvas(viewer, panel, points):
    image, camera = viewer.layers[0], viewer.scene.camera
    viewer.canvas.background_color_override = "white"
    viewer.reset_view()
    zoom = 4 * camera.zoom

    def rotate_layers():
        center = np.array(camera.center[1:])
        turn = np.array([[0.8, -0.6], [0.6, 0.8]])
        matrix = np.vstack([np.column_stack([turn, center - turn @ center]), [0, 0, 1]])
        for layer in (points, image):
            layer.affine = matrix @ layer.affine.affine_matrix

    changes = {
        "zoom": lambda: None,
        "rotation": rotate_layers,
        "flip": lambda: setattr(camera, "orientation2d", ("down", "left")),
        "transposed axes": lambda: setattr(viewer.dims, "order", (1, 0)),
        "opacity": lambda: setattr(points, "opacity", 0.5),
        "hidden label": lambda: panel.colors.set_hidden_labels("region", ["Stroma", "Mantle"]),
        "contrast": lambda: setattr(image, "contrast_limits", (20, 120)),
        "hidden image": lambda: setattr(image, "visible", False),
    }
    for name, change in changes.items():
        change()
        viewer.reset_view()
        camera.zoom, camera.center = zoom, np.add(camera.center, [0, 5, -15])
        wait_until_idle(panel)
        assert measure_mismatch(viewer, points) < 0.015, name
    image.visible, points.visible = True, False
    assert measure_mismatch(viewer, points) < 0.015


def click_in_plot(qtbot, tab, display_xy):
    position = QPoint(round(display_xy[0]), round(tab.canvas.height() - display_xy[1]))
    qtbot.mouseClick(tab.canvas, Qt.MouseButton.LeftButton, pos=position)


def test_plot_is_linked_to_the_canvas(viewer, panel, points, click, qtbot):
    box, visible_height = panel.plots.groups, viewer.canvas.size[0] / viewer.scene.camera.zoom
    box.features.setText("gene003, Gene001 Absent")
    click(box.buttons["Dot plot"])
    wait_until_idle(panel)
    tab = get_plot_dock(viewer).currentWidget()
    assert tab.caption.text() == "Not found: Absent."
    assert tab.mapToGlobal(QPoint()).y() > panel.mapToGlobal(QPoint()).y()
    wait_until_idle(get_plot_dock(viewer))
    assert viewer.canvas.size[0] / viewer.scene.camera.zoom == pytest.approx(visible_height, 0.05)
    axes = tab.canvas.figure.axes[0]
    click_in_plot(qtbot, tab, axes.transData.transform((1, 2)))
    assert panel.color_key == "Gene001 (rna)"
    label = axes.get_yticklabels()[1]
    click_in_plot(qtbot, tab, label.get_window_extent().corners().mean(axis=0))
    wait_until_idle(panel)
    assert panel.where == {"region": label.get_text()}

    panel.selector.set_selection(None)
    panel.compute(build_call(nc.tl.rename_domains, TISSUE, {"Stroma": "New"}, key="region"))
    qtbot.waitUntil(lambda: tab.canvas.figure.axes[0] is not axes, timeout=TIMEOUT_MS)
    assert "New" in [each.get_text() for each in tab.canvas.figure.axes[0].get_yticklabels()]

    dock = get_plot_dock(viewer)
    viewer.layers.clear()
    assert dock.count() == 0
    assert not dock.isVisible()
    add_tissue(viewer, get_layer_tissue(points))
    wait_until_idle(panel)
    click(box.buttons["Violin"])
    wait_until_idle(panel)
    assert [each.windowTitle() for each in dock.list_tabs()] == ["Violin"]
    assert dock.isVisible()


@pytest.mark.slow
def test_script_writes_the_exported_figures(
    viewer, panel, points, click, qtbot, mock_file_dialog, tmp_path
):
    click(panel.plots.groups.buttons["Heat map"])
    wait_until_idle(panel)
    panel.colors.color_by("Gene002 (rna)")
    panel.colors.update_options(outlines="region", cmap="magma")
    qtbot.waitUntil(lambda: not panel.colors.is_busy, timeout=TIMEOUT_MS)
    viewer.scene.camera.zoom *= 3
    assert build_view_figure(viewer, points).analysis.figure.options["outlines"] == "region"
    panel.open_page("Export")
    page = panel.export
    page.width_mm.setValue(127)
    page.dpi.setValue(100)
    qtbot.waitUntil(lambda: not page.preview.image.isNull(), timeout=TIMEOUT_MS)
    for index in range(2):
        page.source.setCurrentIndex(index)
        mock_file_dialog(tmp_path / f"{index}.png")
        click(page.figure_button)
        wait_until_idle(panel)
    mock_file_dialog(tmp_path / "again.py")
    click(page.script_button)
    wait_until_idle(panel)
    runpy.run_path(str(tmp_path / "again.py"))
    replayed = sorted((tmp_path / "again-output").glob("*.png"))
    for path, exported in zip(replayed, [tmp_path / "0.png", tmp_path / "1.png"], strict=True):
        assert Image.open(exported).width == 500
        np.testing.assert_array_equal(Image.open(path), Image.open(exported))

    find_outline_layer(points, viewer.layers).visible = False
    assert "outlines" not in build_view_figure(viewer, points).analysis.figure.options


def test_plot_choices_select_a_new_result_once(panel, points):
    gradient, obs = panel.plots.gradient, get_layer_tissue(points).obs
    for column in ("array_row", "cosmos_pseudotime"):
        obs[column] = np.linspace(0, 1, len(obs))
        panel.refresh_tabs()
    assert gradient.currentData() == "cosmos_pseudotime"
    gradient.select_key("array_row")
    panel.refresh_tabs()
    assert gradient.currentData() == "array_row"

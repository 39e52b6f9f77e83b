import runpy

import numpy as np
import pandas as pd
import pytest
import shapely
from enrichr_server import serve_enrichr
from qtpy.QtCore import QPoint, Qt, QThreadPool
from qtpy.QtWidgets import QApplication, QFileDialog, QLabel, QWidget
from support import FAST_SETTINGS, INJECTION_STRINGS, RESULTS
from window import (
    TIMEOUT_MS,
    add_tissue,
    choose_item,
    get_canvas_position,
    get_editor,
    get_latest_window,
    list_overflowing_areas,
    open_panel,
    reveal_widget,
    type_names,
)

import napari_cosmos as nc
from napari_cosmos.layers.points import get_layer_tissue
from napari_cosmos.tl import embedding_layout
from napari_cosmos.widgets.domain_table import NAME

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
DOMAIN = "cosmos_domain"
BOX = np.array([(40, 30), (190, 30), (190, 170), (40, 170)], float)


@pytest.fixture
def panel_name():
    return "Inspect"


@pytest.fixture
def wait_until_idle(panel, qtbot):
    def wait_until_idle(other=panel):
        qtbot.wait(150)
        qtbot.waitUntil(
            lambda: not (other.runner.is_busy or panel.inspector.is_busy), timeout=TIMEOUT_MS
        )
        assert not other.progress.status.is_error, other.progress.status.text()

    return wait_until_idle


@pytest.fixture
def click_and_wait(panel, click, wait_until_idle):
    def click_and_wait(button):
        click(reveal_widget(button))
        wait_until_idle()
        assert not list_overflowing_areas(panel)

    return click_and_wait


@pytest.fixture
def points(viewer, panel, trained, wait_until_idle):
    layer = add_tissue(viewer, trained)
    wait_until_idle()
    return layer


def get_inspected_cells(panel):
    return sorted(panel.view.inspection.cells)


def draw_shape(panel, points, corners, kind="polygon"):
    shapes = panel.selector.get_region_layer().layer
    panel.viewer.layers.selection.active = shapes
    world = [points.data_to_world(corner[::-1]) for corner in corners]
    shapes.add(np.array(list(map(shapes.world_to_data, world))), shape_type=kind)
    shapes.selected_data = {shapes.nshapes - 1}
    return shapes


def test_selection_updates_while_a_shape_is_dragged(
    viewer, panel, points, trained, wait_until_idle, click_and_wait, qtbot
):
    draw_shape(panel, points, BOX)
    wait_until_idle()
    assert get_inspected_cells(panel) == sorted(nc.tl.select(trained, BOX))
    assert panel.view.title.text().startswith(
        f"Region 1: {len(get_inspected_cells(panel))} cells, 0.021 mm²"
    )
    best = nc.tl.markers(trained, BOX, modalities="protein").index[0]
    panel.view.markers.selectRow(0)
    assert points.metadata["color_by"] == best

    click_and_wait(panel.tool_buttons["Move"])
    viewer.reset_view()
    canvas, start = get_canvas_position(viewer, (100, 115))
    qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=start)
    before = get_inspected_cells(panel)
    for step in (20, 60, 110):
        qtbot.mouseMove(canvas, start + QPoint(step, 0))
        wait_until_idle()
    assert get_inspected_cells(panel) != before
    qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=start + QPoint(110, 0))
    wait_until_idle()
    assert nc.tl.regions(trained)["Region 1"].bounds[0] > 60
    assert get_inspected_cells(panel) == sorted(nc.tl.select(trained, "Region 1"))


@pytest.mark.parametrize("kind", ["polygon", "ellipse"])
def test_selection_accounts_for_transforms_and_deleted_points(
    viewer, panel, points, trained, wait_until_idle, kind
):
    points.selected_data = set(range(0, 400, 3))
    points.remove_selected()
    points.scale, points.rotate, points.translate = (2, -2), 40, (50, 7)
    shapes = viewer.add_shapes(
        ndim=2, scale=(0.5, 0.5), rotate=-15, translate=(9, 9), units=points.units
    )
    corners = [shapes.world_to_data(points.data_to_world(corner[::-1])) for corner in BOX]
    shapes.add(np.array(corners), shape_type=kind)
    shapes.selected_data = {0}
    wait_until_idle()
    offsets = np.abs((trained.obsm["spatial"] - (115, 100)) / (75, 70))
    inside = (offsets.max(axis=1) if kind == "polygon" else np.hypot(*offsets.T)) < 1
    assert get_inspected_cells(panel) == sorted(
        trained.obs_names[inside & (np.arange(400) % 3 > 0)]
    )
    remaining = nc.io.join(trained, without=trained.obs_names[::3])
    expected = nc.tl.markers(remaining, get_inspected_cells(panel))
    pd.testing.assert_frame_equal(panel.view.inspection.markers, expected)

    viewer.layers.selection.active = points
    points.selected_data = {0, 1, 2, 5}
    wait_until_idle()
    assert get_inspected_cells(panel) == list(trained.obs_names[[1, 2, 4, 8]])


def test_pointer_selects_labels_describes_cells_and_sets_the_root(
    viewer, panel, points, trained, wait_until_idle, click_and_wait, qtbot
):
    viewer.reset_view()
    canvas, position = get_canvas_position(viewer, points.data[77])
    cell, label = trained.obs_names[77], trained.obs[DOMAIN].iloc[77]
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=position)
    wait_until_idle()
    assert get_inspected_cells(panel) == sorted(nc.tl.select(trained, {DOMAIN: label}))
    assert viewer.layers["selection"].visible
    canvas.setMouseTracking(True)
    viewer.mouse_move_callbacks[-1](viewer, type("Move", (), {"position": points.data[77]}))
    assert panel.hover.text().startswith(f"{cell} · Domain: {label} · Confidence in domain:")

    entry = next(
        w for w in panel.colors.legend.content.findChildren(QWidget) if "5: " in w.toolTip()
    )
    click_and_wait(entry)
    assert get_inspected_cells(panel) == sorted(nc.tl.select(trained, {DOMAIN: "5"}))
    click_and_wait(panel.plots.root_in_button)
    assert trained.obs[DOMAIN][trained.uns["cosmos"]["root"]] == "5"
    click_and_wait(panel.plots.root_button)
    qtbot.mouseClick(
        canvas, Qt.MouseButton.LeftButton, pos=get_canvas_position(viewer, points.data[77])[1]
    )
    wait_until_idle()
    assert points.features["cosmos_pseudotime"][77] == 0


@pytest.mark.slow
def test_regions_are_renamed_exported_imported_and_redrawn(
    viewer, panel, points, trained, wait_until_idle, click_and_wait, mock_file_dialog, tmp_path
):
    ring = shapely.box(200, 20, 330, 200).difference(shapely.box(240, 60, 290, 150))
    draw_shape(panel, points, BOX)
    draw_shape(panel, points, BOX[:3] + 5)
    wait_until_idle()
    panel.regions.list.item(0).setText("{x} =1+1")
    panel.regions.list.setCurrentRow(1)
    click_and_wait(panel.regions.delete_button)
    nc.tl.add_region(trained, "ring", ring)
    mock_file_dialog(tmp_path / "r.geojson")
    click_and_wait(panel.regions.export_button)
    click_and_wait(panel.regions.import_button)
    assert list(nc.tl.regions(trained)) == ["{x} =1+1", "ring"]
    nc.tl.set_regions(trained, {"{x} =1+1": BOX, "ring": ring.buffer(10)})
    click_and_wait(panel.regions.import_button)
    assert panel.progress.status.text() == "Added 1 region; 1 already present."
    assert list(nc.tl.regions(trained)) == ["{x} =1+1", "ring", "ring 2"]
    drawing = panel.selector.get_region_layer()
    assert drawing.get_areas(["ring 2"])["ring 2"].symmetric_difference(ring).area < 0.1
    drawing.layer.selected_data = {0}
    wait_until_idle()
    panel.tabs.setCurrentIndex(0)
    panel.view.against.setCurrentIndex(2)
    panel.view.against.activated.emit(2)
    wait_until_idle()
    pd.testing.assert_frame_equal(
        panel.view.inspection.markers, nc.tl.markers(trained, BOX, against="ring")
    )

    mock_file_dialog(tmp_path / "r.h5mu")
    click_and_wait(panel.save_button)
    viewer.layers.clear()
    viewer.open(tmp_path / "r.h5mu", plugin=None)
    wait_until_idle()
    assert viewer.layers["r regions"].nshapes == 5


def test_umap_selection_is_linked_in_both_directions(
    panel, points, trained, wait_until_idle, click_and_wait, qtbot, monkeypatch
):
    # Any layout tests the linking, and UMAP's subprocess takes seconds to start.
    monkeypatch.setattr(embedding_layout, "compute_umap", lambda points, *_: points[:, :2])
    click_and_wait(panel.plots.umap_button)
    wait_until_idle()
    window, positions = get_latest_window(panel), trained.obsm["X_cosmos_umap"]
    draw_shape(panel, points, BOX)
    wait_until_idle()
    opaque = window.canvas.figure.axes[0].collections[0].get_facecolor()[:, 3] == 1
    assert sorted(trained.obs_names[opaque]) == get_inspected_cells(panel)

    low, high = np.percentile(positions, [15, 70], axis=0)
    axes, height = window.canvas.figure.axes[0], window.canvas.height()
    corners = axes.transData.transform([low, (low[0], high[1]), high, (high[0], low[1])])
    mouse_positions = [QPoint(round(x), round(height - y)) for x, y in corners]
    # The mouse can reach only whole pixels.
    low, high = axes.transData.inverted().transform(
        [(s.x(), height - s.y()) for s in mouse_positions[::2]]
    )
    qtbot.mousePress(window.canvas, Qt.MouseButton.LeftButton, pos=mouse_positions[0])
    for stop in mouse_positions[1:]:
        qtbot.mouseMove(window.canvas, stop)
    qtbot.mouseRelease(window.canvas, Qt.MouseButton.LeftButton, pos=mouse_positions[-1])
    wait_until_idle()
    expected = set(trained.obs_names[((positions > low) & (positions < high)).all(axis=1)])
    assert len(expected ^ set(get_inspected_cells(panel))) <= 4 < len(expected)


@pytest.mark.slow
def test_script_reproduces_the_panel_results(
    viewer,
    panel,
    files,
    reference_file,
    wait_until_idle,
    click_and_wait,
    click,
    mock_file_dialog,
    tmp_path,
    qtbot,
    monkeypatch,
):
    def dock_panel(name):
        other = open_panel(viewer, name)
        QApplication.processEvents()
        return other

    for file in files:
        viewer.open(file, plugin=None)
    points, domains = viewer.layers[0], dock_panel("Find domains")
    points.selected_data = set(range(20))
    points.remove_selected()
    for name, value in (FAST_SETTINGS | {"n_domains": 5, "seed": 3}).items():
        domains.settings.fields[name].value = value
    domains.run_button.click()
    wait_until_idle(domains)
    stabmap = dock_panel("StabMap")
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(reference_file)], ""))
    stabmap.inputs.add_button.click()
    qtbot.waitUntil(lambda: stabmap.inputs.is_ready, timeout=TIMEOUT_MS)
    stabmap.project_button.click()
    wait_until_idle(stabmap)
    choose_item(qtbot, panel.colors.choice, "Domain")

    runs, editor = domains.runs, get_editor(panel)
    runs.run_name.setText(INJECTION_STRINGS[3])
    click_and_wait(runs.keep_button)
    table = get_editor(panel).table
    for row, name in enumerate(INJECTION_STRINGS):
        table.item(row, NAME).setText(name)
        wait_until_idle()
    table.selectAll()
    click_and_wait(editor.merge_button)
    click_and_wait(editor.undo_button)
    draw_shape(panel, points, BOX)
    wait_until_idle()
    panel.regions.list.item(0).setText(INJECTION_STRINGS[3])
    table.selectRow(0)
    click_and_wait(editor.split_off_button)
    points.selected_data = set(range(10))
    points.remove_selected()
    table.selectRow(1)
    click_and_wait(editor.split_button)

    (tmp_path / "s.gmt").write_text("all\t\t" + "\t".join(f"Gene{n:03}" for n in range(1, 40)))
    mock_file_dialog(tmp_path / "s.gmt")
    panel.plots.sets.setCurrentIndex(1)
    panel.plots.sets.activated.emit(1)
    plots, tables = panel.plots, []
    buttons = [
        panel.view.all_button,
        plots.marker_sets_button,
        plots.contacts_button,
        plots.features_button,
    ]
    buttons += [panel.regions.agreement_button, runs.compare_button, plots.trends_button, None]
    for button in buttons:
        if button is None:
            draw_shape(panel, points, BOX[::2], "path")
            wait_until_idle()
            plots.imputed.setChecked(True)
        click_and_wait(button or plots.trends_button)
        mock_file_dialog(tmp_path / "table.csv")
        click(get_latest_window(panel).table_button)
        tables.append(pd.read_csv(tmp_path / "table.csv"))
        get_latest_window(panel).close()
    click_and_wait(plots.weights_button)
    mock_file_dialog(tmp_path / "map.svg")
    click_and_wait(panel.export.figure_button)
    assert "$x$" in (tmp_path / "map.svg").read_text()
    mock_file_dialog(tmp_path / "again.py")
    click_and_wait(panel.export.script_button)

    runpy.run_path(str(tmp_path / "again.py"))
    output_directory = tmp_path / "again-output"
    for path, table in zip(sorted(output_directory.glob("*.csv")), tables, strict=True):
        pd.testing.assert_frame_equal(pd.read_csv(path), table, rtol=1e-9)
    assert len(list(output_directory.glob("*.pdf"))) == 9
    assert len(list(output_directory.glob("*.svg"))) == 1
    actual, expected = nc.read(output_directory / "result.h5mu"), get_layer_tissue(points)
    columns = [*RESULTS, "stabmap_cell_type", "cosmos_run1_domain"]
    assert actual.n_obs == 370
    assert actual.obs[columns].astype(str).equals(expected.obs[columns].astype(str))
    assert nc.tl.regions(actual) == nc.tl.regions(expected)


@pytest.mark.slow
def test_script_export_writes_an_in_memory_tissue_to_a_file(
    panel, points, wait_until_idle, click_and_wait, mock_file_dialog, tmp_path
):
    type_names(get_editor(panel).table, "1", ["Cortex"])
    wait_until_idle()
    mock_file_dialog(tmp_path / "report.html")
    click_and_wait(panel.export.report_button)
    mock_file_dialog(tmp_path / "again.py")
    click_and_wait(panel.export.script_button)
    assert panel.progress.status.text() == "Saved again.py with its data in again-input1.h5mu."
    runpy.run_path(str(tmp_path / "again.py"))
    assert (tmp_path / "again-output/report.html").read_text() == (
        tmp_path / "report.html"
    ).read_text()


def test_gene_map_legend_and_hover_show_the_tested_scale(panel, points, trained):
    counts = trained["rna"].X.toarray()
    depth = counts.sum(axis=1)
    expected = np.log1p(counts[:, 0] / depth * np.median(depth))
    panel.colors.color_by("Gene001 (rna)")
    texts = [label.text() for label in panel.colors.legend.content.findChildren(QLabel)]
    assert "log(1 + normalised counts)" in texts
    panel.selector.hovered.emit(cell := trained.obs_names[expected.argmax()])
    assert panel.hover.text().startswith(f"{cell} · Gene001 (rna): {expected.max():.3g} · ")
    panel.colors.color_by(DOMAIN)
    assert "Gene001" not in panel.hover.text()


@pytest.mark.slow
def test_gene_set_download_is_cancelled_and_then_scripted_with_its_organism(
    panel,
    points,
    wait_until_idle,
    click_and_wait,
    click,
    mock_file_dialog,
    qtbot,
    monkeypatch,
    tmp_path,
):
    draw_shape(panel, points, BOX)
    wait_until_idle()
    choose_item(qtbot, reveal_widget(panel.plots.organism), "Fly")
    with serve_enrichr(monkeypatch, tmp_path / "cache") as server:
        server.is_stalled = True
        click(panel.plots.marker_sets_button)
        qtbot.waitUntil(lambda: bool(server.paths), timeout=TIMEOUT_MS)
        click(panel.cancel_button)
        # The server is still stalled, and the download's own timeout is longer than this.
        assert QThreadPool.globalInstance().waitForDone(20_000)
        server.is_stalled = False
        click_and_wait(panel.plots.marker_sets_button)
        assert get_latest_window(panel).windowTitle() == "Gene sets"
        mock_file_dialog(tmp_path / "again.py")
        click_and_wait(panel.export.script_button)
        assert "organism='fly'" in (tmp_path / "again.py").read_text()
        runpy.run_path(str(tmp_path / "again.py"))
        assert [path.split("/")[1] for path in server.paths] == ["FlyEnrichr"] * 2

"""The Quality, Conditions and Spatial tabs, by clicks."""

import runpy

import numpy as np
import pytest
from matplotlib.backend_bases import MouseEvent
from window import add_tissue, list_overflowing_areas, wait_until_idle

import napari_cosmos as nc
from napari_cosmos.layers.call_history import CALL_HISTORY, write_script
from napari_cosmos.layers.inspection import Selection
from napari_cosmos.widgets.conditions_tab import SectionTableDialog
from napari_cosmos.widgets.plot_dock import get_plot_dock


@pytest.fixture
def panel_name():
    return "Inspect"


def get_latest_table(panel):
    wait_until_idle(panel)
    return get_plot_dock(panel.viewer).list_tabs()[-1].result.table


def drag_span(tab, start, end):
    tab.canvas.draw()
    axes = tab.canvas.figure.axes[0]
    for name, x in {"button_press": start, "motion_notify": end, "button_release": end}.items():
        position = axes.get_xaxis_transform().transform((x, 0.5))
        event = MouseEvent(f"{name}_event", tab.canvas, *position, button=1)
        tab.canvas.callbacks.process(event.name, event)


def test_quality_tab_marks_removes_and_restores_cells(
    viewer, panel, tissue, click, qtbot, tmp_path
):
    layer, tab = add_tissue(viewer, tissue), panel.open_page("Data", "Quality")
    qtbot.waitUntil(lambda: tab.span is not None)
    depth = nc.pp.calculate_qc_metrics(tissue)["rna_counts"]
    drag_span(tab, depth.min(), depth.quantile(0.2) + 0.5)
    is_kept = (depth >= tab.minimum.value()).to_numpy()
    assert 40 < (~is_kept).sum() < 140
    np.testing.assert_allclose(viewer.layers["Cells to remove"].data, layer.data[~is_kept])
    assert list_overflowing_areas(panel) == []

    click(tab.filter_button)
    wait_until_idle(panel)
    assert (
        list(layer.features["cell"]) == list(panel.tissue.obs_names) == list(depth.index[is_kept])
    )
    panel.selector.set_selection(Selection("Fold", list(depth.index[is_kept][:9])))
    click(tab.exclude_button)
    wait_until_idle(panel)
    assert len(layer.data) == is_kept.sum() - 9
    click(tab.undo_button)
    np.testing.assert_allclose(layer.data[:, ::-1], nc.coordinates(tissue)[is_kept])

    write_script(layer.metadata[CALL_HISTORY], panel.tissue, tmp_path / "analysis.py")
    repeated = runpy.run_path(str(tmp_path / "analysis.py"))["tissue"]
    assert list(repeated.obs_names) == list(depth.index[is_kept])
    assert list(nc.pp.list_filters(repeated).index) == ["min_counts"]


def test_conditions_tab_compares_typed_conditions(viewer, panel, click):
    cohort = nc.datasets.synthetic_cohort(n_cells=150, n_genes=50)
    expected = nc.tl.compare_expression(cohort, "condition", where={"layer": "Medulla"})
    del cohort.obs["condition"], cohort["rna"].obs["condition"]
    add_tissue(viewer, cohort)
    click((tab := panel.tabs.open_page("Conditions")).edit_button)
    dialog = tab.findChild(SectionTableDialog)
    for row in range(8):
        dialog.table.item(row, 1).setText("WT" if row < 4 else "KO")
    dialog.accept()
    wait_until_idle(panel)
    panel.colors.color_by("layer")
    wait_until_idle(panel)
    panel.select_label("Medulla")
    click(tab.expression_button)
    table = get_latest_table(panel)
    assert list(table["log2_fold_change"]) == pytest.approx(list(expected["log2_fold_change"]))
    click(tab.proportions_button)
    assert list(get_latest_table(panel).index) == ["Cortex", "Medulla", "Core"]
    assert list_overflowing_areas(panel) == []


@pytest.mark.slow
def test_spatial_tab_runs_each_statistic(viewer, panel, tissue, click, mock_file_dialog, tmp_path):
    rna, protein = tissue["rna"].copy(), tissue["protein"].copy()
    rna.var_names, protein.var_names = (
        ["PTPRC", *rna.var_names[1:]],
        ["CD45", *protein.var_names[1:]],
    )
    layer = add_tissue(viewer, tissue := nc.io.join({"rna": rna, "protein": protein}))
    layer.metadata["tissue"].obs["half"] = np.where(
        layer.data[:, 0] < layer.data[:, 0].mean(), "a", "b"
    )
    panel.refresh_candidates()
    panel.colors.color_by("half")
    tab = panel.tabs.open_page("Spatial")
    wait_until_idle(panel)
    click(tab.variable_button)
    assert get_latest_table(panel).equals(nc.tl.find_spatially_variable_features(tissue))
    click(tab.co_occurrence_button)
    assert set(get_latest_table(panel).index) == {"a", "b"}
    mock_file_dialog(tmp_path / "pairs.csv").write_text(
        f"ligand,receptor\nPTPRC,{rna.var_names[1]}"
    )
    click(tab.pairs_button)
    assert set(get_latest_table(panel)["sender"]) == {"a", "b"}
    panel.select_label("a")
    click(tab.border_button)
    wait_until_idle(panel)
    assert list(layer.features["border_distance"] < 0) == list(layer.features["half"] == "a")
    click(tab.correlate_button)
    assert get_latest_table(panel)["partner"].to_dict() == {"PTPRC (rna)": "CD45 (protein)"}
    click(tab.map_button)
    wait_until_idle(panel)
    assert panel.color_key == "modality_disagreement"
    assert list_overflowing_areas(panel) == []

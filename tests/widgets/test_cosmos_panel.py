"""The Find domains panel, tested with mouse and key events and rendered pixels."""

import gc
import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.colors import to_rgb, to_rgba_array
from qtpy.QtCore import QPoint, QPointF, Qt, QThreadPool
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication, QFileDialog, QLabel
from support import (
    RESULTS,
    compute_ari,
    list_case_files,
    needs_data,
    read_case_truth,
    write_space_ranger,
)
from window import (
    TIMEOUT_MS,
    add_tissue,
    assert_painted,
    choose_item,
    get_latest_window,
    get_workspace,
    read_canvas_colors,
    read_legend_colors,
)

import napari_cosmos as nc
from napari_cosmos.core.cosmos import training

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


@pytest.fixture
def wait_until_idle(qtbot, panel):
    return lambda: qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)


def get_domain_colors(tissue):
    return to_rgba_array(tissue.uns["cosmos_domain_colors"])[tissue.obs["cosmos_domain"].cat.codes]


def test_panel_opens_a_vendor_directory_aligned_with_its_image(
    viewer, panel, click, wait_until_idle, monkeypatch, tmp_path
):
    outs = write_space_ranger(tmp_path / "tonsil" / "outs")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(outs))
    click(get_workspace(panel).directory_button)
    wait_until_idle()
    assert "1 of 4 spots" in panel.progress.status.text()
    assert [row.use.text() for row in panel.modalities.rows] == ["rna", "protein"]
    viewer.layers.clear()
    _, spots = viewer.open(outs, plugin="napari-cosmos")
    assert spots.name == "tonsil"
    spots.opacity = 0
    np.testing.assert_allclose(
        read_canvas_colors(viewer, spots.data[:, ::-1]), np.eye(3), atol=0.02
    )


def test_panel_runs_end_to_end(
    viewer,
    quick_panel,
    files,
    trained,
    qtbot,
    click,
    enter_text,
    wait_until_idle,
    monkeypatch,
    tmp_path,
):
    panel = quick_panel
    assert not panel.run_button.isEnabled()
    layer, _ = viewer.open(files, plugin=None)
    kinds = [(row.use.text(), row.kind.currentText()) for row in panel.modalities.rows]
    assert kinds == [("rna", "RNA counts"), ("protein", "Protein counts")]

    click(panel.run_button)
    wait_until_idle()
    actual = layer.features.set_index("cell")[RESULTS].rename_axis(None)
    pd.testing.assert_frame_equal(actual, trained.obs[RESULTS], check_index_type=False)
    assert_painted(viewer, trained, get_domain_colors(trained))
    assert set(trained.uns["cosmos_domain_colors"]) <= read_legend_colors(panel)

    monkeypatch.setattr(training, "train_model", lambda *_: pytest.fail("trained again"))
    enter_text(panel.settings.fields["n_domains"].native, "3")
    qtbot.waitUntil(lambda: layer.features["cosmos_domain"].nunique() == 3)
    nc.tl.domains(trained, n_domains=3)
    assert_painted(viewer, trained, get_domain_colors(trained))

    enter_text(panel.colors.search, "protein03")
    counts = trained["protein"].X.toarray()
    ratios = np.log1p(counts[:, 2] / np.exp(np.log1p(counts).mean(axis=1)))
    low, high = np.quantile(ratios, [0.01, 0.99])
    assert_painted(viewer, trained, colormaps["viridis"]((ratios - low) / (high - low)))

    choose_item(qtbot, panel.colors.choice, "Pseudotime")
    pseudotime_colors = colormaps["plasma"](trained.obs["cosmos_pseudotime"].to_numpy())
    assert_painted(viewer, trained, pseudotime_colors)
    assert len(read_legend_colors(panel)) > 100

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "mine"), ""))
    click(get_workspace(panel).save_button)
    wait_until_idle()
    viewer.layers.clear()
    viewer.open(tmp_path / "mine.h5mu", plugin=None)
    assert_painted(viewer, trained, pseudotime_colors)
    assert panel.settings.get_value("n_domains") == 3
    assert len(panel.progress.curve.losses) == 14
    choose_item(qtbot, panel.colors.choice, "Domain")
    assert_painted(viewer, trained, get_domain_colors(trained))


@pytest.mark.slow
def test_panel_shows_sample_domains_over_the_histology(viewer, panel, click, wait_until_idle):
    _, layer = viewer.open_sample("napari-cosmos", "synthetic")
    click(panel.run_button)
    wait_until_idle()
    tissue = layer.metadata["tissue"]
    assert compute_ari(tissue.obs["region"], tissue.obs["cosmos_domain"]) > 0.8
    errors = np.abs(
        read_canvas_colors(viewer, tissue.obsm["spatial"]) - get_domain_colors(tissue)[:, :3]
    )
    assert (errors.max(axis=1) < 0.15).mean() > 0.85
    background = read_canvas_colors(viewer, np.array([[30.0, 30.0]]))
    assert background == pytest.approx(np.array([to_rgb("#f6f4f6")]), abs=0.03)


@needs_data
@pytest.mark.slow
def test_panel_recovers_p22_brain_regions(viewer, panel, click, enter_text, wait_until_idle):
    layer, _ = viewer.open(list_case_files("p22_brain"), plugin=None)
    enter_text(panel.settings.fields["n_domains"].native, "9")
    click(panel.run_button)
    wait_until_idle()
    features = layer.features.set_index("cell")
    assert {"cosmos_weight_rna", "cosmos_weight_atac", "cosmos_pseudotime"} <= set(features)
    assert compute_ari(read_case_truth("p22_brain"), features["cosmos_domain"]) > 0.45


@pytest.fixture
def training_layer(viewer, panel, trained, qtbot, click):
    """Yield a trained layer on which a second, long run is in progress."""
    layer = add_tissue(viewer, trained)
    for name in ("wnn_epoch", "max_epochs", "patience_before_wnn"):
        panel.settings.fields[name].value = 100_000
    click(panel.run_button)
    # On a busy machine the time estimate appears before training starts.
    get_status = panel.progress.status.text
    qtbot.waitUntil(
        lambda: re.match(r"(?s)Training.* left", get_status()) is not None, timeout=TIMEOUT_MS
    )
    yield layer
    panel.runner.cancel()  # or after a failure the viewer's teardown waits for every epoch


def assert_worker_stops():
    assert QThreadPool.globalInstance().waitForDone(20_000)
    QApplication.processEvents()


def test_panel_shows_progress_and_cancel_changes_nothing(
    training_layer, panel, trained, qtbot, click
):
    features, colors, obs = (
        training_layer.features.copy(),
        training_layer.face_color.copy(),
        trained.obs.copy(),
    )
    assert "Device: " in panel.progress.status.text()
    drawn = len(panel.progress.curve.losses)
    qtbot.waitUntil(lambda: len(panel.progress.curve.losses) > drawn)
    assert not panel.run_button.isEnabled()

    click(get_workspace(panel).cancel_button)
    assert panel.run_button.isEnabled()
    assert_worker_stops()
    assert panel.progress.status.text() == "Cancelled. Nothing was changed."
    assert training_layer.features.equals(features)
    assert trained.obs.equals(obs)
    np.testing.assert_array_equal(training_layer.face_color, colors)
    gc.collect()
    assert not any(type(alive) is training.Tiling for alive in gc.get_objects())


def test_run_stops_when_its_layer_is_removed(training_layer, viewer, panel):
    viewer.layers.remove(training_layer)
    assert_worker_stops()
    assert not panel.runner.is_busy


def test_run_continues_when_another_section_is_opened(training_layer, viewer, panel, click):
    add_tissue(viewer, nc.datasets.synthetic_tissue(50, image=False))
    training_layer.name = "renamed"
    assert panel.runner.is_busy
    assert panel.layer_choice.currentText() == "renamed"
    click(get_workspace(panel).cancel_button)


def test_run_result_is_dropped_after_cancel(viewer, quick_panel, tissue, click):
    layer = add_tissue(viewer, tissue)
    click(quick_panel.run_button)
    assert QThreadPool.globalInstance().waitForDone(TIMEOUT_MS)
    click(get_workspace(quick_panel).cancel_button)
    QApplication.processEvents()
    assert "cosmos_domain" not in layer.features
    assert "cosmos_domain" not in tissue.obs


def test_run_reports_invalid_data_and_preserves_results(
    viewer, panel, trained, click, wait_until_idle
):
    layer = add_tissue(viewer, trained)
    features = layer.features.copy()
    trained["rna"].X.data[0] = np.nan
    click(panel.run_button)
    wait_until_idle()
    assert "'rna' has NaN" in panel.progress.status.text()
    assert layer.features.equals(features)
    assert panel.run_button.isEnabled()


def test_run_counts_and_grays_out_cells_missing_from_a_modality(
    viewer, quick_panel, files, tissue, click, wait_until_idle
):
    tissue["protein"][25:].copy().write_h5ad(files[1])
    _, layer = viewer.open(files[::-1], plugin=None)
    middle = (layer.data.min(axis=0) + layer.data.max(axis=0)) / 2
    assert viewer.scene.camera.center[1:] == pytest.approx(middle, abs=1)
    click(quick_panel.run_button)
    wait_until_idle()
    assert "dropped 25 from rna.h5ad" in quick_panel.progress.status.text()
    assert list(layer.features["cosmos_domain"].isna()) == [True] * 25 + [False] * 375
    assert np.ptp(layer.face_color[:25, :3]) == 0


def test_run_uses_the_panel_settings_and_updates_the_tissue(
    viewer, quick_panel, tissue, qtbot, click, enter_text, wait_until_idle
):
    panel = quick_panel
    add_tissue(viewer, tissue)
    rna, protein = panel.modalities.rows
    qtbot.mouseClick(rna.use, Qt.MouseButton.LeftButton, pos=QPoint(8, rna.use.height() // 2))
    choose_item(qtbot, protein.kind, "Already normalised")
    assert not panel.settings.isVisible()
    click(panel.advanced.button)
    assert all(
        field.native.isVisible() and field.tooltip for field in panel.settings.fields.values()
    )
    enter_text(panel.settings.fields["resolution"].native, "0.5")
    click(panel.run_button)
    wait_until_idle()
    record = tissue.uns["cosmos"]
    assert {n: p["kind"] for n, p in json.loads(record["preparation"]).items()} == {
        "protein": "normalized"
    }
    assert json.loads(record["params"]).items() >= {"resolution": 0.5, "n_domains": None}.items()

    enter_text(panel.settings.fields["root"].native, "cell123")
    wait_until_idle()
    assert tissue.obs.loc["cell123", "cosmos_pseudotime"] == 0


def test_settings_form_starts_with_defaults_and_applies_presets(panel):
    assert panel.settings.get_params() == nc.CosmosParams()
    assert panel.settings.fields["n_domains"].native.text() == "Automatic"
    for preset in ("paper", "default"):
        panel.settings.preset.value = preset
        assert panel.settings.get_params() == nc.CosmosParams.from_preset(preset)


def test_settings_form_ignores_wheel_events(panel):
    at, none = QPointF(5, 5), (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    wheel = QWheelEvent(
        at, at, QPoint(), QPoint(0, 120), *none, Qt.ScrollPhase.NoScrollPhase, False
    )
    QApplication.sendEvent(panel.settings.fields["n_domains"].native, wheel)
    assert panel.settings.get_value("n_domains") is None


def test_open_button_joins_files_or_reports_the_error(
    viewer, panel, files, click, wait_until_idle, monkeypatch
):
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (list(map(str, files)), ""))
    click(get_workspace(panel).open_button)
    wait_until_idle()
    assert [layer.name for layer in viewer.layers] == ["rna + protein"]
    files[0].write_bytes(files[0].read_bytes()[:5000])
    click(get_workspace(panel).open_button)
    wait_until_idle()
    assert "rna.h5ad cannot be read" in panel.progress.status.text()


def test_feature_search_rejects_an_ambiguous_name(viewer, panel, tissue, enter_text):
    for assay in tissue.mod.values():
        assay.var_names = ["CD4", "CD44", *assay.var_names[2:]]
    layer = add_tissue(viewer, tissue)
    enter_text(panel.colors.search, "CD4")
    assert "Several features match" in panel.colors.note.text()
    assert layer.metadata["color_by"] is None
    enter_text(panel.colors.search, "cd4 (prot")
    assert layer.metadata["color_by"] == "CD4 (protein)"


def test_legend_shows_labels_as_plain_text(viewer, panel, tissue, qtbot):
    tissue.obs["kind"] = ["<b>bold</b>", "plain"] * 200
    add_tissue(viewer, tissue)
    choose_item(qtbot, panel.colors.choice, "kind")
    (label,) = (x for x in panel.colors.legend.findChildren(QLabel) if x.text() == "<b>bold</b>")
    assert label.textFormat() == Qt.TextFormat.PlainText


@pytest.mark.slow
def test_preview_preserves_the_run_and_stability_plot_opens(viewer, panel, trained, click, qtbot):
    before, layer = trained.obs["cosmos_domain"].copy(), add_tissue(viewer, trained)
    for button in (panel.preview_button, panel.preview_button, panel.suggest_button):
        click(button)
        qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)
    assert panel.colors.choice.currentText() == "neighbour averaging: Domain"
    assert trained.obs["cosmos_domain"].equals(before)
    (column,) = nc.tl.runs(trained).values()
    nc.tl.cosmos(trained, preset="averaging", n_domains=5)
    assert list(layer.features[column]) == list(trained.obs["cosmos_domain"])
    assert len(get_latest_window(panel).table.rows.table) == 19

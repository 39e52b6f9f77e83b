"""The StabMap panel, tested with mouse and key events and rendered pixels."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array
from qtpy.QtCore import Qt, QThreadPool
from qtpy.QtWidgets import QApplication, QDialog, QFileDialog
from support import DATA, FAST_SETTINGS, RESULTS, STABMAP_COLUMNS, add_chimera_samples, needs_data
from transfer_cases import compute_balanced_accuracy, read_starmap
from window import (
    TIMEOUT_MS,
    add_tissue,
    assert_painted,
    choose_item,
    get_latest_window,
    get_workspace,
    list_overflowing_areas,
    open_panel,
    read_legend_colors,
)

import napari_cosmos as nc
from napari_cosmos.core.progress import report_progress
from napari_cosmos.core.stabmap import transfer
from napari_cosmos.pl.stabmap_figures import DISCONNECTED_COLOR, REFERENCE_COLOR

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
IMPUTED = "Gene081 (imputed from atlas)"


@pytest.fixture
def panel_name():
    return "StabMap"


@pytest.fixture
def wait_until_idle(qtbot, panel):
    def wait_until_idle():
        qtbot.wait(5)
        idle = lambda: not (panel.runner.is_busy or panel.inputs.previewer.is_busy)  # noqa: E731
        qtbot.waitUntil(idle, timeout=TIMEOUT_MS)

    return wait_until_idle


@pytest.fixture
def click_and_wait(click, wait_until_idle):
    return lambda button: (wait_until_idle(), click(button), wait_until_idle())


@pytest.fixture
def add_references(panel, click_and_wait, monkeypatch):
    def add_references(*paths):
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (list(map(str, paths)), ""))
        click_and_wait(panel.inputs.add_button)

    return add_references


@pytest.fixture
def mock_save_dialog(monkeypatch):
    return lambda path: monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_: (str(path), "")
    )


def read_diagram_colors(panel):
    panel.inputs.diagram.draw()
    pixels = np.asarray(panel.inputs.diagram.buffer_rgba())[..., :3].reshape(-1, 3)
    return {"#{:02x}{:02x}{:02x}".format(*color) for color in np.unique(pixels, axis=0)}


def get_label_colors(tissue):
    codes = tissue.obs["stabmap_cell_type"].cat.codes
    return to_rgba_array(tissue.uns["stabmap_cell_type_colors"])[codes]


def map_to_viridis(values):
    low, high = np.quantile(values, [0.01, 0.99])
    return colormaps["viridis"]((values.to_numpy(float) - low) / (high - low))


def pop_visible_window(panel):
    (window,) = (each for each in panel.findChildren(QDialog) if each.isVisible())
    window.hide()
    return window


def test_panel_runs_end_to_end(
    viewer,
    panel,
    files,
    reference_file,
    projected,
    tmp_path,
    qtbot,
    add_references,
    click_and_wait,
    wait_until_idle,
    enter_text,
    mock_save_dialog,
):
    layer, _ = viewer.open(files, plugin=None)
    wait_until_idle()
    assert not panel.project_button.isEnabled()
    add_references(reference_file)
    assert [name for role, name in panel.inputs.datasets.controls if role == "use"] == [
        "rna",
        "protein",
    ]
    assert panel.inputs.label.currentText() == "cell_type"
    assert REFERENCE_COLOR in read_diagram_colors(panel)

    click_and_wait(panel.project_button)
    actual = layer.features.set_index("cell")[STABMAP_COLUMNS].rename_axis(None)
    pd.testing.assert_frame_equal(actual, projected.obs[STABMAP_COLUMNS], check_index_type=False)
    assert_painted(viewer, projected, get_label_colors(projected))
    assert set(projected.uns["stabmap_cell_type_colors"][:8]) <= read_legend_colors(panel)
    choose_item(qtbot, panel.colors.choice, "Confidence in cell_type")
    assert_painted(viewer, projected, colormaps["viridis"](actual.iloc[:, 1].to_numpy()))

    imputed = nc.tl.impute(projected, ["Gene081", "Gene090"])
    enter_text(panel.colors.search, "gene081")
    assert panel.colors.choice.currentText() == IMPUTED
    assert "not measured" in panel.colors.note.text()
    assert_painted(viewer, projected, map_to_viridis(imputed[IMPUTED]))
    click_and_wait(panel.export_section.button)
    panel.export_names.appendPlainText("gene090")
    mock_save_dialog(tmp_path / "genes.csv")
    click_and_wait(panel.export_button)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "genes.csv")[imputed.columns], imputed, 1e-6)

    mock_save_dialog(tmp_path / "mine.h5mu")
    click_and_wait(get_workspace(panel).save_button)
    viewer.layers.clear()
    viewer.open(tmp_path / "mine.h5mu", plugin=None)
    wait_until_idle()
    assert_painted(viewer, projected, map_to_viridis(imputed[IMPUTED]))
    assert list(panel.inputs.references) == ["atlas"]
    assert panel.project_button.isEnabled()


@pytest.mark.slow
def test_panel_runs_check_placement_umap_and_enrichment(
    viewer, panel, tissue, click_and_wait, wait_until_idle
):
    reference = nc.datasets.synthetic_reference(4000, n_genes=60)
    add_chimera_samples(reference, [0.2, 0.3, 0.4, 0.15], planted=0.5)
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    layer = add_tissue(viewer, tissue)

    click_and_wait(panel.check_button)
    (points,) = get_latest_window(panel).canvas.figure.axes[0].collections
    expected = nc.tl.check_imputation(tissue)[["ceiling", "correlation"]]
    np.testing.assert_allclose(points.get_offsets(), expected)
    median = expected["correlation"].median()
    assert panel.progress.status.text().startswith(f"Median r = {median:.2f}")
    click_and_wait(panel.umap_button)
    assert len(get_latest_window(panel).canvas.figure.axes[0].collections[0].get_offsets()) == 4400

    click_and_wait(panel.place_button)
    placed = viewer.layers[-1]
    np.testing.assert_allclose(placed.data, nc.tl.place(tissue)[["y", "x"]])
    color_by_label = dict(
        zip(tissue.obs["stabmap_cell_type"], get_label_colors(tissue), strict=True)
    )
    np.testing.assert_allclose(
        placed.face_color, [color_by_label[n] for n in placed.features["label"]], atol=1e-6
    )
    viewer.layers.remove(placed)

    click_and_wait(panel.enrichment_section.button)
    assert not list_overflowing_areas(panel)
    click_and_wait(panel.enrichment.test_button)
    assert panel.progress.status.text().startswith("In mutant, marked cells are enriched at")
    effects = layer.features["stabmap_enrichment"].to_numpy()
    assert np.median(effects[tissue.obs["cell_type"] == "T cell"]) > 0.7
    limit = np.quantile(np.abs(effects), 0.99)
    assert_painted(viewer, tissue, colormaps["coolwarm"](0.5 + effects / limit / 2))


@pytest.mark.slow
def test_aliases_connect_a_disconnected_reference(
    viewer,
    panel,
    tissue,
    reference,
    tmp_path,
    qtbot,
    add_references,
    click_and_wait,
    wait_until_idle,
    monkeypatch,
):
    symbols, reference.var_names = reference.var_names, [f"<b>{n}$x$" for n in range(90)]
    reference.write_h5ad(tmp_path / "$odd_$.h5ad")
    add_tissue(viewer, tissue)
    add_references(tmp_path / "$odd_$.h5ad")
    assert "$odd_$ cannot be connected to tissue" in panel.inputs.notice.text()
    notice = panel.inputs.notice
    assert notice.height() >= notice.heightForWidth(notice.width())
    assert DISCONNECTED_COLOR in read_diagram_colors(panel)
    assert not panel.project_button.isEnabled()

    aliases = panel.inputs.aliases
    click_and_wait(panel.inputs.alias_section.button)
    for column, text in enumerate(["gene001", "<b>0$x$"]):
        aliases.table.edit(aliases.table.model().index(0, column))
        editor = aliases.table.focusWidget()
        qtbot.keyClicks(editor, text)
        qtbot.keyClick(editor, Qt.Key.Key_Return)
        wait_until_idle()
    assert panel.project_button.isEnabled()
    assert aliases.table.rowCount() == 2

    pd.DataFrame({"gene": symbols, "id": reference.var_names})[1:60].to_csv(tmp_path / "ids.csv")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "ids.csv"), ""))
    click_and_wait(aliases.load_button)
    click_and_wait(aliases.matches_button)
    assert "Gene060  =  <b>59$x$" in pop_visible_window(panel).text.toPlainText()
    click_and_wait(panel.project_button)
    assert "(60 shared features)" in panel.progress.status.text()


@pytest.mark.slow
def test_references_are_grouped_weighted_configured_and_removed(
    viewer,
    panel,
    tissue,
    reference_file,
    tmp_path,
    qtbot,
    add_references,
    click_and_wait,
    wait_until_idle,
):
    other = nc.datasets.synthetic_tissue(300, n_genes=70, n_proteins=16, image=False, seed=1)
    for name, assay in other.mod.items():
        assay.write_h5ad(tmp_path / f"cite_{name}.h5ad")
    (tmp_path / "broken.h5ad").write_text("no")
    add_tissue(viewer, tissue)
    add_references(reference_file, tmp_path / "cite_rna.h5ad")
    add_references(tmp_path / "broken.h5ad")
    assert "broken.h5ad cannot be read" in panel.inputs.notice.text()
    add_references(tmp_path / "cite_protein.h5ad", reference_file)
    assert list(panel.inputs.references) == ["atlas", "cite"]

    datasets = panel.inputs.datasets
    datasets.controls["weight", "cite"].setValue(0.5)
    click_and_wait(datasets.controls["use", "protein"])
    choose_item(qtbot, datasets.controls["preparation", "cite_protein"], "Normalised proteins")
    click_and_wait(panel.project_button)
    expected = tissue.copy()
    choices = {"weights": {"cite": 0.5}, "preparation": {"cite_protein": "normalized_protein"}}
    references = nc.io.read_references(reference_file, *tmp_path.glob("cite_*"))
    nc.tl.project(expected, references, label="cell_type", modalities="rna", **choices)
    np.testing.assert_array_equal(tissue.obsm["X_stabmap"], expected.obsm["X_stabmap"])

    click_and_wait(datasets.controls["remove", "cite"])
    click_and_wait(panel.project_button)
    assert "stabmap_neighbors_1" not in tissue.obsm


def test_panel_accepts_an_unlabeled_reference_and_recovers_from_invalid_options(
    viewer, panel, tissue, reference, tmp_path, add_references, click_and_wait
):
    del reference.obs["cell_type"]
    reference.write_h5ad(tmp_path / "atlas.h5ad")
    add_tissue(viewer, tissue)
    add_references(tmp_path / "atlas.h5ad")
    for name in ("rna", "protein"):
        click_and_wait(panel.inputs.datasets.controls["use", name])
    assert "at least one modality" in panel.inputs.notice.text()
    assert not panel.project_button.isEnabled()
    click_and_wait(panel.inputs.datasets.controls["use", "rna"])
    click_and_wait(panel.project_button)
    assert panel.progress.status.text() == "Projected atlas (60 shared features)."


def test_panel_lists_already_open_references(viewer, panel, reference_file, wait_until_idle):
    viewer.open_sample("napari-cosmos", "synthetic")
    viewer.open(reference_file, plugin=None)
    wait_until_idle()
    assert list(panel.inputs.references) == ["synthetic reference", "atlas"]
    assert panel.project_button.isEnabled()


def test_missing_reference_is_reported_and_can_be_added_again(
    viewer, panel, projected, reference_file, tmp_path, add_references, wait_until_idle, enter_text
):
    nc.write(projected, tmp_path / "result.h5mu")
    viewer.open(tmp_path / "result.h5mu", plugin=None)
    wait_until_idle()
    assert "atlas was not read from a file; add it again" in panel.inputs.notice.text()
    add_references(reference_file)
    enter_text(panel.colors.search, "Gene081")
    assert_painted(viewer, projected, map_to_viridis(nc.tl.impute(projected, "Gene081")[IMPUTED]))


@pytest.fixture
def transfer_barrier(monkeypatch):
    """Block a projection in its last stage until `state["open"]` is set."""
    state, transfer_labels = {"open": False, "reached": False}, transfer.transfer_labels

    def wait_and_transfer(*arguments):
        while not state["open"]:
            state["reached"] = True
            QThreadPool.globalInstance().thread().msleep(5)
            report_progress("Waiting", 0)
        return transfer_labels(*arguments)

    monkeypatch.setattr(transfer, "transfer_labels", wait_and_transfer)
    yield state
    state["open"] = True


def test_panel_shows_progress_and_cancels(
    viewer, panel, projected, transfer_barrier, qtbot, click, wait_until_idle
):
    before = projected.uns["stabmap"]
    add_tissue(viewer, projected)
    wait_until_idle()
    click(panel.project_button)
    qtbot.waitUntil(
        lambda: panel.progress.status.text() == "Transferring labels…", timeout=TIMEOUT_MS
    )
    assert 0.3 < panel.progress.bar.value() / panel.progress.bar.maximum() < 1
    assert not panel.inputs.isEnabled()
    click(get_workspace(panel).cancel_button)
    assert QThreadPool.globalInstance().waitForDone(10_000)
    QApplication.processEvents()
    assert projected.uns["stabmap"] is before
    assert panel.project_button.isEnabled()


@pytest.mark.slow
def test_pages_run_one_job_at_a_time_and_preserve_both_results(
    viewer,
    panel,
    files,
    reference_file,
    transfer_barrier,
    qtbot,
    click,
    add_references,
    wait_until_idle,
):
    layer, _ = viewer.open(files, plugin=None)
    cosmos = open_panel(viewer, "Find domains")
    for name, value in FAST_SETTINGS.items():
        cosmos.settings.fields[name].value = value
    add_references(reference_file)
    panel.project_button.click()
    qtbot.waitUntil(lambda: transfer_barrier["reached"], timeout=TIMEOUT_MS)
    assert not cosmos.run_button.isEnabled()
    transfer_barrier["open"] = True
    wait_until_idle()
    qtbot.waitUntil(lambda: cosmos.colors.choice.currentText() == "Transferred cell_type")
    cosmos.run_button.click()
    qtbot.waitUntil(lambda: not cosmos.runner.is_busy, timeout=TIMEOUT_MS)
    assert list(layer.metadata["tissue"].mod) == ["rna", "protein"]
    assert set(RESULTS + STABMAP_COLUMNS) <= set(layer.features)


@pytest.mark.slow
@needs_data
def test_panel_transfers_snareseq_labels_to_starmap(
    viewer, panel, qtbot, add_references, click_and_wait, enter_text
):
    (layer,) = viewer.open(DATA / "transfer" / "visual_cortex" / "tissue.h5ad", plugin=None)
    add_references(DATA / "references" / "snareseq_cortex_rna.h5ad")
    choose_item(qtbot, panel.inputs.label, "broad_type")
    click_and_wait(panel.project_button)
    truth = read_starmap(DATA, "visual_cortex")[1]
    assert (
        compute_balanced_accuracy(truth, layer.features.set_index("cell")["stabmap_broad_type"])
        >= 0.63
    )
    enter_text(panel.colors.search, "Gpc5")
    assert panel.colors.choice.currentText() == "Gpc5 (imputed from snareseq_cortex_rna)"
    brightness = pd.Series(layer.face_color[:, 1], layer.features["cell"]).groupby(truth).mean()
    assert brightness.idxmax() == "astrocyte"

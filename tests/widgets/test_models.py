"""Saving a model in the panel, and applying it to another section."""

import runpy

import pytest
from support import RESULTS
from window import TIMEOUT_MS, add_tissue, reveal_widget

import napari_cosmos as nc
from napari_cosmos.layers.call_history import CALL_HISTORY, write_script
from napari_cosmos.layers.points import get_layer_tissue

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


@pytest.fixture
def click_and_wait(panel, click, qtbot):
    def click_and_wait(button):
        click(reveal_widget(button))
        qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)

    return click_and_wait


def run_script(layer, path):
    write_script(layer.metadata[CALL_HISTORY], get_layer_tissue(layer), path)
    return runpy.run_path(str(path))["tissue"]


@pytest.mark.slow
def test_saved_model_labels_another_section_and_scripts_reproduce_both(
    viewer, panel, trained, click_and_wait, mock_file_dialog, tmp_path
):
    nc.tl.rename_domains(trained, {"1": "Stroma"})
    first, model = add_tissue(viewer, trained), mock_file_dialog(tmp_path / "tonsil.cosmos")
    click_and_wait(panel.save_model_button)
    run_script(first, tmp_path / "saving.py")

    other = nc.datasets.synthetic_tissue(350, n_genes=60, n_proteins=16, image=False, seed=1)
    viewer.layers.clear()
    for name, assay in other.mod.items():
        assay.write_h5ad(tmp_path / f"{name}.h5ad")
        viewer.open(tmp_path / f"{name}.h5ad", plugin=None)
    assert not panel.save_model_button.isEnabled()
    mock_file_dialog(model)
    click_and_wait(panel.apply_model_button)
    assert "by a saved model" in panel.progress.status.text()
    assert "Stroma" in set(panel.layer.features["cosmos_domain"])

    nc.tl.apply_model(other, tmp_path / "saving-output" / "tonsil.cosmos")
    for actual in (
        get_layer_tissue(panel.layer),
        run_script(panel.layer, tmp_path / "applying.py"),
    ):
        assert actual.obs[RESULTS].astype(str).equals(other.obs[RESULTS].astype(str))


def test_apply_model_rejects_an_invalid_file(
    viewer, panel, trained, click_and_wait, mock_file_dialog, tmp_path
):
    layer = add_tissue(viewer, trained)
    before = layer.features.copy()
    mock_file_dialog(tmp_path / "notes.cosmos").write_text("notes")
    click_and_wait(panel.apply_model_button)
    assert panel.progress.status.is_error
    assert "not a COSMOS model" in panel.progress.status.text()
    assert layer.features.equals(before)

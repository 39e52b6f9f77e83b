import numpy as np
import pytest
from qtpy.QtWidgets import QFileDialog, QLabel
from support import write_space_ranger
from window import TIMEOUT_MS, choose_item, list_overflowing_areas, open_panel

import napari_cosmos as nc
from napari_cosmos.layers.export import bind_script_export
from napari_cosmos.layers.points import get_layer_tissue

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


@pytest.fixture
def panel_name():
    return "Load"


@pytest.fixture
def wait_until_idle(panel, qtbot):
    return lambda: qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)


@pytest.fixture
def add_files(panel, click, wait_until_idle, monkeypatch):
    def add_files(*paths):
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (list(map(str, paths)), ""))
        click(panel.files_button)
        wait_until_idle()

    return add_files


@pytest.fixture
def open_tissue(panel, viewer, click, wait_until_idle):
    def open_tissue():
        click(panel.open_button)
        wait_until_idle()
        return get_layer_tissue(viewer.layers[-1])

    return open_tissue


def get_input_text(panel):
    return " ".join(label.text() for label in panel.inputs.findChildren(QLabel))


@pytest.mark.slow
def test_load_panel_shows_and_overrides_detected_options(
    panel, viewer, tissue, tmp_path, add_files, open_tissue, wait_until_idle, qtbot
):
    rna = tissue["rna"].copy()
    rna.layers["counts"], rna.X = rna.X, rna.X.log1p()
    rna.write_h5ad(tmp_path / "rna.h5ad")
    tissue["protein"].to_df()[10:].T.to_csv(tmp_path / "protein.csv", sep=";")
    files = [tmp_path / "rna.h5ad", tmp_path / "protein.csv"]
    add_files(files[0])
    add_files(files[1])
    assert "400 cells, 60 features; 10 dropped" in get_input_text(panel)
    assert panel.inputs.controls["read_as", "protein.csv"].currentText() == "A row for each feature"
    assert panel.inputs.controls["preparation", "rna"].currentText() == "Already normalised"
    choose_item(qtbot, panel.inputs.controls["matrix", "rna"], "counts")
    wait_until_idle()
    assert panel.inputs.controls["preparation", "rna"].currentText() == "RNA counts"
    choose_item(qtbot, panel.inputs.controls["preparation", "protein"], "Already reduced")
    wait_until_idle()
    panel.units.setValue(2)
    wait_until_idle()
    min_depth = np.median(tissue["rna"].X.sum(axis=1).A1).round()
    panel.inputs.controls["min_depth", "rna"].setValue(min_depth)
    expected = nc.read(*files, matrix={"rna": "counts"}, min_depth={"rna": min_depth})
    assert f"390 cells matched, of which {390 - expected.n_obs} are" in panel.progress.status.text()
    red = (panel.maps.figure.axes[0].images[0].get_array() == [240, 96, 106, 255]).all(axis=2)
    assert red.any()
    assert not list_overflowing_areas(panel)

    actual = open_tissue()
    assert list(actual.obs_names) == list(expected.obs_names)
    assert (actual["rna"].X != expected["rna"].X).nnz == 0
    assert tuple(viewer.layers[-1].scale) == (2, 2)
    assert viewer.canvas.overlays.scale_bar.visible
    domains = open_panel(viewer, "Find domains")
    assert [kind for _, kind in domains.modalities.get_selected()] == ["rna", "reduced"]


def test_load_panel_keeps_inputs_after_an_invalid_file_and_removes_one(
    panel, files, tmp_path, add_files, click, wait_until_idle
):
    add_files(*files)
    (tmp_path / "bad.h5ad").write_text("?")
    add_files(tmp_path / "bad.h5ad")
    assert "bad.h5ad cannot be read" in panel.progress.status.text()
    assert panel.open_button.isEnabled()
    click(panel.inputs.controls["remove", "rna.h5ad"])
    wait_until_idle()
    assert "no coordinates" in panel.progress.status.text()
    assert not panel.open_button.isEnabled()


def test_load_panel_transposes_an_ambiguous_table(
    panel, tmp_path, add_files, open_tissue, wait_until_idle, qtbot
):
    (tmp_path / "rna.csv").write_text(",a1,a2\nb1,1,2\nb2,3,4\n")
    (tmp_path / "xy.csv").write_text("cell,x,y\na1,0,0\na2,1,1\nb1,2,2\nb2,3,3")
    add_files(tmp_path / "rna.csv", tmp_path / "xy.csv")
    assert "Nothing tells" in panel.progress.status.text()
    choose_item(qtbot, panel.inputs.controls["read_as", "rna.csv"], "A row for each feature")
    wait_until_idle()
    assert list(open_tissue().obs_names) == ["a1", "a2"]


def test_load_panel_selects_the_bin_size(
    panel, tmp_path, add_files, open_tissue, wait_until_idle, qtbot
):
    for size in ("008", "016"):
        directory = write_space_ranger(tmp_path / "binned_outputs" / f"square_{size}um")
    positions = directory / "spatial" / "tissue_positions.csv"
    positions.write_text(positions.read_text().replace("D,0", "D,1"))
    add_files(tmp_path)
    assert "3 cells matched" in panel.progress.status.text()
    choose_item(qtbot, panel.inputs.controls["read_as", tmp_path.name], "Bins of 16 µm")
    wait_until_idle()
    assert open_tissue().n_obs == 4


def test_load_panel_pairs_another_plugins_points_by_position(
    panel, viewer, tissue, files, add_files, open_tissue, click, wait_until_idle, qtbot
):
    features = {"label": np.arange(400) + 1, "CD3": np.arange(400.0), "note": "x"}
    points = tissue.obsm["spatial"][::-1, ::-1]
    viewer.add_points(points / 2, scale=(2, 2), features=features, name="stain")
    add_files(files[0])
    click(panel.layer_button)
    panel.layer_menu.actions()[0].trigger()
    panel.layer_menu.close()
    wait_until_idle()
    assert "pair them by position" in panel.progress.status.text()
    choose_item(qtbot, panel.pairing, "By position")
    wait_until_idle()
    assert "Paired 400 of 400" in panel.summary.text()
    assert open_tissue()["stain"].to_df().to_dict("list") == {"CD3": list(range(399, -1, -1))}


def test_load_panel_can_override_found_sections(
    panel, tissue, tmp_path, add_files, open_tissue, wait_until_idle, qtbot
):
    rna = tissue["rna"].copy()
    rna.obs["sample"] = np.repeat(["a", "b"], rna.n_obs // 2)
    rna.obsm["spatial"][200:] = rna.obsm["spatial"][:200] + 1
    rna.write_h5ad(tmp_path / "rna.h5ad")
    add_files(tmp_path / "rna.h5ad")
    assert panel.sections.currentText() == "By sample, as found"
    choose_item(qtbot, panel.sections, "One section")
    wait_until_idle()
    assert panel.sections.currentText() == "One section"
    np.testing.assert_array_equal(nc.coordinates(open_tissue()), rna.obsm["spatial"])


def test_load_panel_shows_and_overrides_column_roles(
    panel, viewer, tissue, tmp_path, add_files, open_tissue, wait_until_idle, click, qtbot
):
    x, y = tissue.obsm["spatial"].T
    table = tissue["protein"].to_df().assign(X_centroid=x, Y_centroid=y, Area=x + y, DAPI=y)
    table.to_csv(tmp_path / "cells.csv")
    add_files(tmp_path / "cells.csv")
    assert "X: X_centroid; Y: Y_centroid; 1 stain; 1 annotation" in get_input_text(panel)
    editor = panel.inputs.controls["roles", "cells"]
    click(editor.section.button)
    qtbot.keyClicks(editor.search, "dapi")
    assert editor.role.currentText() == "Stain"
    choose_item(qtbot, editor.role, "Feature")
    wait_until_idle()
    assert panel.inputs.controls["roles", "cells"].role.isVisible()
    assert not list_overflowing_areas(panel)
    np.testing.assert_allclose(open_tissue()["cells"].to_df()["DAPI"], y, rtol=1e-6)
    bind_script_export(viewer.layers[-1], tmp_path / "script.py")()
    script = (tmp_path / "script.py").read_text().replace('"', "'")
    assert "roles={'DAPI': 'feature'}" in script

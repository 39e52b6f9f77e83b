"""The three tutorial workflows, with mouse and key events and default settings.

They run on the public data where those are present, and else on the synthetic sample.
"""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from support import DATA, RESULTS, compute_ari, list_case_files, read_case_truth
from window import (
    WindowDriver,
    assert_painted,
    choose_item,
    get_editor,
    get_latest_window,
    type_names,
)

import napari_cosmos as nc
from napari_cosmos.layers.points import get_layer_tissue
from napari_cosmos.pl.colors import build_coloring

pytestmark = [pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning"), pytest.mark.slow]
DOMAIN = "cosmos_domain"


@pytest.fixture
def paired_assays(tmp_path):
    """Return the input files and the ground-truth regions."""
    if DATA.is_dir():
        return list_case_files("p22_brain"), read_case_truth("p22_brain")
    tissue = nc.datasets.synthetic_tissue(1500, image=False)
    for name, assay in tissue.mod.items():
        assay.write_h5ad(tmp_path / f"{name}.h5ad")
    return [tmp_path / f"{name}.h5ad" for name in tissue.mod], tissue.obs["region"]


@pytest.fixture
def stained_section(tmp_path):
    """Return a section with H&E, the vertices of one region, and its known markers."""
    if DATA.is_dir():
        white_matter = [(3200, 9200), (5200, 8800), (6600, 10200), (6600, 11400), (3200, 11600)]
        mbp = "ENSG00000197971"
        return DATA / "tissue" / "dlpfc_151675", white_matter, {mbp}
    nc.write(tissue := nc.datasets.synthetic_tissue(1500), tmp_path / "section.h5mu")
    protein, is_muscle = tissue["protein"].to_df(), tissue.obs["region"] == "Muscle"
    x, y = tissue.obsm["spatial"][is_muscle].T
    (left, right), (top, bottom) = np.percentile(x, [20, 80]), np.percentile(y, [30, 70])
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    is_upregulated = protein[is_muscle].mean() > 1.5 * protein[~is_muscle].mean()
    return tmp_path / "section.h5mu", corners, set(protein.columns[is_upregulated])


@pytest.fixture
def transfer_inputs(tissue, reference_file, tmp_path):
    """Return a tissue, its reference, and a gene that only the reference has."""
    if DATA.is_dir():
        reference = DATA / "references" / "snareseq_cortex_rna.h5ad"
        return DATA / "transfer" / "visual_cortex" / "tissue.h5ad", reference, "Gpc5"
    tissue["rna"].write_h5ad(tmp_path / "tissue.h5ad")
    return tmp_path / "tissue.h5ad", reference_file, "Gene075"


def test_domain_workflow_survives_saving_and_reopening(
    driver, paired_assays, make_napari_viewer, qtbot, click, enter_text, mock_file_dialog, tmp_path
):
    files, truth = paired_assays
    count = truth.nunique() + 1
    driver.viewer.open(files, plugin=None)
    panel = driver.open_panel("Find domains")
    driver.click_and_wait(panel.run_button)
    enter_text(panel.settings.fields["n_domains"].native, str(count))
    driver.wait_until(lambda: panel.layer.features[DOMAIN].nunique() == count)
    assert compute_ari(truth, get_layer_tissue(panel.layer).obs[DOMAIN]) > 0.45

    inspect = driver.open_panel("Inspect")
    names = [f"Area {letter}" for letter in "ABCDEFGHI"[:count]]
    type_names(get_editor(inspect).table, "1", names)
    driver.wait_until_idle()
    assert list(inspect.tissue.obs[DOMAIN].cat.categories) == names

    driver.click_and_wait(inspect.plots.weights_button)
    violins = get_latest_window(inspect).canvas.figure.axes[1]
    assert [tick.get_text() for tick in violins.get_xticklabels()] == names
    get_latest_window(inspect).close()

    driver.click_and_wait(inspect.plots.root_button)
    driver.click_at(inspect.layer, inspect.tissue.obsm["spatial"][700])
    driver.wait_until_idle()
    assert inspect.tissue.uns["cosmos"]["root"] == inspect.tissue.obs_names[700]

    choose_item(qtbot, inspect.colors.choice, "Domain")
    figure = mock_file_dialog(tmp_path / "domains.svg")
    driver.click_and_wait(inspect.export.figure_button)
    assert all(name in figure.read_text(encoding="utf-8") for name in names)
    result, before = mock_file_dialog(tmp_path / "result.h5mu"), inspect.tissue
    driver.click_and_wait(inspect.save_button)
    driver.viewer.close()

    driver = WindowDriver(make_napari_viewer(show=True), qtbot, click)
    driver.viewer.open(result, plugin=None)
    panel = driver.open_panel("Find domains")
    results = [column for column in before.obs if column.startswith("cosmos")]
    assert len(results) == len(RESULTS)
    actual = get_layer_tissue(panel.layer).obs[results]
    pd.testing.assert_frame_equal(actual.astype(str), before.obs[results].astype(str))
    assert panel.settings.get_value("n_domains") == count
    assert_painted(driver.viewer, before, build_coloring(before, DOMAIN).to_rgba())


def test_region_workflow_finds_markers_and_round_trips_geojson(
    driver, stained_section, mock_file_dialog, tmp_path
):
    path, corners, known_markers = stained_section
    driver.viewer.open(path, plugin="napari-cosmos")
    panel = driver.open_panel("Find domains")
    driver.click_and_wait(panel.run_button)
    inspect = driver.open_panel("Inspect")
    driver.click_and_wait(inspect.tool_buttons["Polygon"])
    for corner in corners:
        driver.click_at(inspect.layer, corner, double_click=corner == corners[-1])
    driver.wait_until(lambda: "Region 1" in nc.tl.regions(inspect.tissue))
    drawn, expected = (set(nc.tl.select(inspect.tissue, where)) for where in ("Region 1", corners))
    assert len(drawn ^ expected) < 0.1 * len(expected)
    view = inspect.view
    driver.wait_until(lambda: view.inspection is not None and set(view.inspection.cells) == drawn)
    driver.wait_until_idle()

    listed = view.markers.rows.table
    assert known_markers & set(listed["Feature"][:3])
    view.markers.selectRow(0)
    assert inspect.color_key == listed.index[0]

    file = mock_file_dialog(tmp_path / "regions.geojson")
    driver.click_and_wait(inspect.regions.export_button)
    (annotation,) = json.loads(file.read_text())["features"]
    assert annotation["properties"]["name"] == "Region 1"
    inspect.regions.list.setCurrentRow(0)
    driver.click_and_wait(inspect.regions.delete_button)
    assert not nc.tl.regions(inspect.tissue)
    driver.click_and_wait(inspect.regions.import_button)
    assert set(nc.tl.select(inspect.tissue, "Region 1")) == drawn


def test_projection_workflow_is_reported_and_reproduced_by_its_script(
    driver, transfer_inputs, enter_text, mock_file_dialog, tmp_path
):
    path, reference, gene = transfer_inputs
    driver.viewer.open(path, plugin=None)
    panel = driver.open_panel("StabMap")
    mock_file_dialog(reference)
    driver.click_and_wait(panel.inputs.add_button)
    driver.click_and_wait(panel.project_button)
    tissue = get_layer_tissue(panel.layer)
    enter_text(panel.colors.search, gene)
    key = f"{gene} (imputed from {reference.stem})"
    assert panel.colors.choice.currentData() == key
    np.testing.assert_allclose(
        panel.layer.face_color, build_coloring(tissue, key).to_rgba(), atol=1e-6
    )

    inspect = driver.open_panel("Inspect")
    mock_file_dialog(tmp_path / "map.pdf")
    driver.click_and_wait(inspect.export.figure_button)
    report = mock_file_dialog(tmp_path / "report.html")
    driver.click_and_wait(inspect.export.report_button)
    page = report.read_text(encoding="utf-8")
    assert f"from {reference.stem}" in page
    assert all(f"<td>{label}</td>" in page for label in tissue.obs["stabmap_cell_type"].unique())
    script = mock_file_dialog(tmp_path / "analysis.py")
    driver.click_and_wait(inspect.export.script_button)

    replayed, output_directory = runpy.run_path(str(script))["tissue"], tmp_path / "analysis-output"
    assert replayed.obs["stabmap_cell_type"].equals(tissue.obs["stabmap_cell_type"])
    assert (output_directory / "report.html").read_text(encoding="utf-8") == page
    assert key in script.read_text(encoding="utf-8")
    assert len(list(output_directory.glob("*.pdf"))) == 1

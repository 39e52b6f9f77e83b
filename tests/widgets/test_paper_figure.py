"""From a file to named domains and a paper's figures, by clicks in the one dock.

Each step leaves a screenshot in the test's temporary directory.
"""

import re
import runpy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog
from scipy.optimize import linear_sum_assignment
from support import DATA, FAST_SETTINGS
from window import (
    click_link,
    click_table_cell,
    get_latest_window,
    type_names,
)

import napari_cosmos as nc
from napari_cosmos.widgets.domain_table import COLOR, NAME

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
DOMAIN = "cosmos_domain"
COLORS = ["#f0027f", "#377eb8", "#4daf4a", "#984ea3", "#ffd700", "#ff7f00", "#8c8c8c"]
CORTEX_SYMBOLS = {
    "ENSG00000131095": "GFAP",
    "ENSG00000115756": "HPCAL1",
    "ENSG00000171617": "ENC1",
    "ENSG00000104722": "NEFM",
    "ENSG00000183036": "PCP4",
    "ENSG00000187094": "CCK",
    "ENSG00000197971": "MBP",
}


@dataclass
class Section:
    path: Path
    truth_key: str
    symbols: dict
    settings: dict = field(default_factory=dict)


@pytest.fixture(params=["generated", pytest.param("dlpfc", marks=pytest.mark.slow)])
def section(request, tissue, tmp_path):
    if request.param == "dlpfc":
        if not DATA.is_dir():
            pytest.skip("no public data")
        return Section(DATA / "tissue/dlpfc_151675/dlpfc_151675.h5ad", "layer", CORTEX_SYMBOLS)
    rna = tissue["rna"].copy()
    identifiers = [f"ENSG{number:011}" for number in range(rna.n_vars)]
    symbols = dict(zip(identifiers[:4], rna.var_names, strict=False))
    rna.var_names = identifiers
    rna.obs["layer"] = pd.qcut(rna.obsm["spatial"][:, 1], 7, [f"L{n}" for n in range(7)])
    rna.write_h5ad(tmp_path / "section.h5ad")
    return Section(tmp_path / "section.h5ad", "layer", symbols, FAST_SETTINGS)


def match_names(obs, truth_key):
    """Return the name of the annotated layer that each domain overlaps, in the domains' order."""
    overlaps = pd.crosstab(obs[DOMAIN], obs[truth_key])
    return list(overlaps.columns[linear_sum_assignment(overlaps, maximize=True)[1]])


def read_pdf_without_date(path):
    return re.sub(rb"/CreationDate \([^)]*\)", b"", path.read_bytes())


@pytest.mark.slow
def test_workspace_goes_from_a_file_to_reproducible_figures(
    driver, section, qtbot, enter_text, mock_file_dialog, monkeypatch, tmp_path
):
    viewer, page = driver.viewer, driver.open_panel("Find domains")
    workspace, editor, table = page.panel, page.editor, page.editor.table

    def save_screenshot(name):
        viewer.screenshot(flash=False)  # draws the canvas
        workspace.window().grab().save(str(tmp_path / f"{name}.png"))

    mock_file_dialog(section.path)
    driver.click_and_wait(workspace.open_button)
    for name, value in section.settings.items():
        page.settings.fields[name].value = value
    enter_text(page.settings.fields["n_domains"].native, "7")
    driver.click_and_wait(page.run_button)
    assert table.isVisible()
    pd.Series(section.symbols).to_csv(mock_file_dialog(tmp_path / "symbols.csv"), header=False)
    driver.click_and_wait(editor.symbol_button)

    names = match_names(workspace.tissue.obs, section.truth_key)
    type_names(table, "1", names)
    driver.wait_until_idle()
    for row, (name, color) in enumerate(zip(order := sorted(names), COLORS, strict=True)):
        monkeypatch.setattr(QColorDialog, "getColor", lambda *_, color=color: QColor(color))
        distance = table.names.index(name) - row
        click_table_cell(table, name, COLOR)
        click_table_cell(table, name, NAME)
        for _ in range(distance):
            qtbot.mouseClick(editor.up_button, Qt.MouseButton.LeftButton)
        driver.wait_until_idle()
    assert [(row.name, row.color) for row in table.rows] == list(zip(order, COLORS, strict=True))
    expected_colors = workspace.tissue.obs[DOMAIN].map(dict(zip(order, COLORS, strict=True)))
    assert list(map(to_hex, workspace.layer.face_color)) == list(expected_colors)
    save_screenshot("1-table")
    assert click_link(table, order[-1]) == workspace.color_key

    genes, plots = list(section.symbols.values()), workspace.plots.groups
    qtbot.keyClicks(plots.features, " ".join(genes))
    driver.click_and_wait(plots.buttons["Dot plot"])
    axes = get_latest_window(workspace).canvas.figure.axes[0]
    assert [each.get_text() for each in axes.get_yticklabels()] == order
    assert [each.get_text() for each in axes.get_xticklabels()] == genes
    save_screenshot("2-dot-plot")
    figures = [mock_file_dialog(tmp_path / "dots.pdf")]
    driver.click_and_wait(get_latest_window(workspace).figure_button)
    get_latest_window(workspace).close()

    enter_text(workspace.colors.search, genes[-3])
    driver.click_and_wait(workspace.colors.options_button)
    qtbot.keyClicks(workspace.colors.popup.outlines, "Domain")
    qtbot.keyClick(workspace.colors.popup, Qt.Key.Key_Escape)
    driver.wait_until_idle()
    viewer.reset_view()
    viewer.scene.camera.zoom *= 3
    figures.append(mock_file_dialog(tmp_path / "map.pdf"))
    driver.click_and_wait(workspace.export.figure_button)
    driver.wait_until(lambda: not workspace.export.preview.image.isNull())
    save_screenshot("3-export")
    script = mock_file_dialog(tmp_path / "analysis.py")
    driver.click_and_wait(workspace.export.script_button)
    assert set(viewer.window.dock_widgets) == {"COSMOS", "Plots"}

    map_call = workspace.layer.metadata["call_history"].calls[-1].arguments[0]
    assert map_call.arguments[1].startswith(genes[-3])
    assert map_call.options["outlines"] == DOMAIN
    extent = np.ptp(nc.coordinates(workspace.tissue), axis=0)
    assert (np.ptp(np.reshape(map_call.options["crop"], (2, 2)), axis=1) < extent).all()
    runpy.run_path(str(script))
    replayed = list(map(read_pdf_without_date, (tmp_path / "analysis-output").glob("*.pdf")))
    for figure in figures:
        assert read_pdf_without_date(figure) in replayed, figure.name

import runpy

import numpy as np
import pandas as pd
import pytest
from window import TIMEOUT_MS, add_tissue

import napari_cosmos as nc
from napari_cosmos.layers.export import bind_script_export
from napari_cosmos.pl.colors import build_coloring
from napari_cosmos.widgets.gene_boxes import ComparisonBox, GeneListBox, ThresholdBox


@pytest.fixture
def panel_name():
    return "Inspect"


@pytest.mark.slow
def test_gene_boxes_score_select_and_compare_as_the_exported_script_does(
    viewer, panel, tissue, qtbot, tmp_path
):
    def click_and_wait(button):
        assert button.isEnabled()
        button.click()
        qtbot.waitUntil(lambda: not panel.runner.is_busy, timeout=TIMEOUT_MS)

    scores, thresholds, comparison = GeneListBox(panel), ThresholdBox(panel), ComparisonBox(panel)
    layer = add_tissue(viewer, tissue)
    panel.colors.color_by("region")
    assert not thresholds.add_button.isEnabled()

    scores.genes.setPlainText("gene001; GENE002\nAbsent")
    click_and_wait(scores.score_button)
    assert "1 not found: Absent" in panel.progress.status.text()
    expected_colors = build_coloring(tissue, "Gene score").to_rgba()
    np.testing.assert_allclose(layer.face_color, expected_colors, atol=1e-6)

    thresholds.add_button.click()
    panel.colors.color_by("Protein03 (protein)")
    panel.colors.update_options(values="raw")
    thresholds.add_button.click()
    protein = tissue["protein"].X.toarray()[:, 2]
    thresholds.rows[0].limit.setValue(0)
    thresholds.rows[1].operator.setCurrentText("≤")
    thresholds.rows[1].limit.setValue(limit := int(np.median(protein)))
    click_and_wait(thresholds.keep_button)
    name = f"Gene score > 0, Protein03 (protein) ≤ {limit}"
    expected_cells = list(tissue.obs_names[(tissue.obs["Gene score"] > 0) & (protein <= limit)])
    assert nc.tl.regions(tissue) == {name: expected_cells}

    comparison.first.setCurrentText(name)
    comparison.second.setCurrentText("Mantle")
    click_and_wait(comparison.compare_button)

    bind_script_export(layer, script := tmp_path / "run.py")()
    assert "nc.tl.select_by_thresholds(" in script.read_text(encoding="utf-8")
    assert nc.tl.regions(runpy.run_path(str(script))["tissue"]) == {name: expected_cells}
    (table_path,) = (tmp_path / "run-output").glob("*.csv")
    expected = nc.tl.markers(tissue, expected_cells, against={"region": "Mantle"})
    np.testing.assert_allclose(pd.read_csv(table_path)["score"], expected["score"], atol=1e-5)

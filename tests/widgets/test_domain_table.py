import runpy

import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog
from window import (
    add_tissue,
    click_link,
    click_table_cell,
    get_editor,
    type_names,
    wait_until_idle,
)

import napari_cosmos as nc
from napari_cosmos.data.hidden_labels import get_hidden_labels
from napari_cosmos.layers.call_history import CALL_HISTORY, write_script
from napari_cosmos.widgets.domain_table import COLOR, COUNT, LINKS, NAME, SHOWN
from napari_cosmos.widgets.link_delegate import LINKS_ROLE

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
DOMAIN = "cosmos_domain"


@pytest.fixture
def editor(viewer, panel, trained):
    fractions = np.random.default_rng(0).dirichlet([1, 1], trained.n_obs)
    fractions[trained.obs[DOMAIN] == "2"] = [0.25, 0.75]
    trained.obsm["fractions_type"] = pd.DataFrame(fractions, trained.obs_names, ["B", "T"])
    add_tissue(viewer, trained)
    wait_until_idle(panel)
    return get_editor(panel)


def test_table_lists_counts_markers_and_cell_types_that_paint(panel, editor, trained):
    table, layer = editor.table, panel.layer
    layer.selected_data = set(range(30))
    layer.remove_selected()
    wait_until_idle(panel)
    remaining = nc.io.join(trained, without=list(trained.obs_names[:30]))
    markers = nc.tl.domain_markers(remaining, top=2).query("fdr <= 0.05 and score > 0")
    assert len(markers) > 10
    for row, name in enumerate(table.names):
        assert table.item(row, COUNT).text() == str((remaining.obs[DOMAIN] == name).sum())
        for modality, links in zip(
            trained.mod, table.item(row, LINKS).data(LINKS_ROLE), strict=False
        ):
            expected = markers.index[(markers["label"] == name) & (markers["modality"] == modality)]
            assert [link[1] for link in links][:2] == [*expected]
    assert "T 75%, B 25%" in table.item(1, LINKS).toolTip()
    for line in (0, 2):
        key = click_link(table, "2", line)
        assert layer.metadata["color_by"] == key
    assert key == "fractions_type:T"
    assert table.names == list("12345")


def test_table_edits_are_applied_in_order_scripted_and_undone(
    panel, editor, trained, click, qtbot, monkeypatch, tmp_path
):
    table, layer, original = editor.table, panel.layer, trained.obs[DOMAIN].copy()
    original_colors = layer.face_color.copy()
    type_names(table, "1", ["Cortex", "<b>Medulla", "Hilum"])
    wait_until_idle(panel)
    type_names(table, "4", ["Cortex"])
    wait_until_idle(panel)
    assert "duplicates a label" in panel.progress.status.text()
    assert table.item(3, NAME).text() == "4"

    click_table_cell(table, "Hilum", NAME)
    for _ in range(3):  # the third has no effect
        click(editor.up_button)
    wait_until_idle(panel)
    grips = table.verticalHeader()
    start, end = (QPoint(3, grips.sectionViewportPosition(row) + y) for row, y in [(1, 9), (3, 42)])
    qtbot.mousePress(grips.viewport(), Qt.MouseButton.LeftButton, pos=start)
    qtbot.mouseMove(grips.viewport(), end)
    qtbot.mouseRelease(grips.viewport(), Qt.MouseButton.LeftButton, pos=end)
    wait_until_idle(panel)
    assert table.names == ["Hilum", "<b>Medulla", "4", "Cortex", "5"]
    assert [grips.logicalIndex(row) for row in range(5)] == list(range(5))

    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#ff0000"))
    click_table_cell(table, "Cortex", COLOR)
    click_table_cell(table, "Hilum", SHOWN)
    click_table_cell(table, "4", NAME)
    click_table_cell(table, "5", NAME, Qt.KeyboardModifier.ControlModifier)
    click(editor.merge_button)
    wait_until_idle(panel)
    panel.colors.legend.toggled.emit("4")
    wait_until_idle(panel)
    assert [row.is_hidden for row in table.rows] == [True, False, True, False]
    assert (layer.face_color[original == "1"] == (1, 0, 0, 1)).all()
    assert ((layer.face_color[:, 3] == 0) == original.isin(list("345"))).all()

    write_script(layer.metadata[CALL_HISTORY], trained, tmp_path / "edits.py")
    replayed = runpy.run_path(str(tmp_path / "edits.py"))["tissue"]
    assert list(replayed.obs[DOMAIN].cat.categories) == table.names
    assert list(replayed.obs[DOMAIN]) == list(trained.obs[DOMAIN])
    assert list(replayed.uns[f"{DOMAIN}_colors"]) == [row.color for row in table.rows]
    assert get_hidden_labels(replayed) == {DOMAIN: ["Hilum", "4"]}

    for _ in range(10):
        click(editor.undo_button)
    wait_until_idle(panel)
    assert not editor.undo_button.isEnabled()
    assert trained.obs[DOMAIN].equals(original)
    np.testing.assert_allclose(layer.face_color, original_colors, atol=1e-6)

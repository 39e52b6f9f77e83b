from qtpy.QtCore import Qt
from window import open_panel

from napari_cosmos.layers.arrangement import add_layers
from napari_cosmos.layers.points import build_layer_data


def test_shuffle_panel_shuffles_the_selected_regions(viewer, tissue, qtbot, click):
    add_layers(viewer, build_layer_data(tissue))
    panel = open_panel(viewer, "Shuffle simulation")
    qtbot.waitUntil(panel.isVisible)
    click(panel.make_button)
    assert "two or more" in panel.progress.status.text()

    for group, rows in zip(panel.groups, [(0, 1), (1, 2)], strict=True):
        for row in rows:
            entry = group.visualItemRect(group.item(row)).center()
            qtbot.mouseClick(group.viewport(), Qt.MouseButton.LeftButton, pos=entry)
    click(panel.make_button)
    simulation = viewer.layers["shuffle simulation"].metadata["tissue"]
    is_shuffled = ((simulation["omics1"].X > 0) != (tissue["rna"].X > 0)).getnnz(axis=1) > 0
    assert set(tissue.obs["region"][is_shuffled]) == {"Epithelium", "T zone"}

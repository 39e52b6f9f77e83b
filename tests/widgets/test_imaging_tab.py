"""Outlines, channels and transcripts in a real window."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from window import add_tissue, list_overflowing_areas, read_canvas_colors, wait_until_idle

import napari_cosmos as nc
from napari_cosmos.data.outlines import get_outlines
from napari_cosmos.layers.transcripts import GENE_COLORS
from napari_cosmos.layers.view_figure import build_view_figure
from napari_cosmos.operations.calls import TISSUE
from napari_cosmos.widgets.imaging_tab import CHECK_STATES


@pytest.fixture
def panel_name():
    return "Inspect"


def test_imaging_tab_shows_outlines_channels_and_transcripts(
    viewer, panel, click, qtbot, enter_text, tmp_path
):
    tissue = nc.read(nc.datasets.write_synthetic_xenium(tmp_path, 60, n_genes=20))
    layer, tab = add_tissue(viewer, tissue), panel.open_page("Data", "Imaging")
    viewer.reset_view()
    panel.colors.color_by("cell_area")
    qtbot.waitUntil(lambda: tab.channel_list.count() == 13)
    wait_until_idle(panel)
    xy, offsets = nc.coordinates(tissue), get_outlines(tissue, "cell")
    # Most of these positions are outside a disc.
    farthest = np.linalg.norm(offsets, axis=2).argmax(axis=1)
    inner = xy + 0.8 * offsets[np.arange(60), farthest]
    errors = np.abs(read_canvas_colors(viewer, inner) - layer.face_color[:, :3]).max(axis=1)
    assert (errors < 0.03).mean() > 0.9
    assert [layer.get_value(point) for point in inner[:, ::-1]] == list(range(60))
    assert list_overflowing_areas(panel) == []

    tab.filled.click()
    figure = build_view_figure(viewer, layer).analysis.figure.run({TISSUE: tissue})
    (polygons,) = figure.axes[0].collections
    assert (len(polygons.get_paths()), len(polygons.get_facecolor())) == (60, 0)

    enter_text(tab.channel_filter, "dapi")
    assert [tab.channel_list.item(row).isHidden() for row in range(3)] == [False, True, True]
    tab.channel_list.item(0).setCheckState(CHECK_STATES[True])
    wait_until_idle(panel)
    red, _, blue = np.median(read_canvas_colors(viewer, xy), axis=0)
    assert blue > 0.8 > 0.4 > red

    enter_text(tab.gene_search, "gene003")
    wait_until_idle(panel)
    molecules = nc.io.read_transcripts(tissue, "Gene003")[["x", "y"]].to_numpy()
    dots = viewer.layers["transcripts"]
    pixels = (
        np.array([dots.world_to_data(point) for point in molecules[:, ::-1]]).round().astype(int)
    )
    np.testing.assert_allclose(
        dots.data[*pixels.T][:, :3] / 255, [to_rgb(GENE_COLORS[0])] * len(pixels), atol=0.01
    )
    assert (dots.data[..., 3] > 0).sum() <= len(molecules)
    tab.gene_list.item(0).setCheckState(CHECK_STATES[False])
    qtbot.waitUntil(lambda: not viewer.layers["transcripts"].visible)

    click(tab.measure_button)
    wait_until_idle(panel)
    assert panel.tissue["intensities"].shape == (60, 13)
    layer.selected_data = {0, 1}
    layer.remove_selected()
    assert [layer.get_value(point) for point in inner[2:6, ::-1]] == list(range(4))


def test_export_page_saves_labels_for_other_programs(
    viewer, panel, tissue, mock_file_dialog, tmp_path
):
    add_tissue(viewer, tissue)
    panel.colors.color_by("region")
    path = mock_file_dialog(tmp_path / "groups.csv")
    panel.export.labels_button.menu().actions()[1].trigger()
    wait_until_idle(panel)
    assert path.read_text().splitlines()[:2] == [
        "cell_id,group",
        f"cell001,{tissue.obs['region'].iloc[0]}",
    ]

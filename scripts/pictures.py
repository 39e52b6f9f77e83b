"""Remake the manual's pictures from the synthetic sample.

xvfb-run -s "-screen 0 1440x900x24" python scripts/pictures.py [DIRECTORY]
"""

import sys
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

import napari_cosmos as nc
from napari_cosmos.widgets.domain_table import NAME
from napari_cosmos.widgets.plot_dock import get_plot_dock
from napari_cosmos.widgets.runner import Runner
from napari_cosmos.widgets.workspace import show_workspace

DOCS = Path(__file__).parents[1] / "docs"
WINDOW_SIZE = (1366, 740)
# In (x, y), around the middle follicle's centre.
VERTICES = [(690, 340), (770, 310), (825, 380), (810, 470), (730, 480), (680, 420)]


def wait_until_idle(panel):
    """Run the event loop until the panel's jobs finish and the window is drawn."""
    idle_rounds = 0
    while idle_rounds < 3:
        QTimer.singleShot(200, (loop := QEventLoop()).quit)
        loop.exec()
        is_busy = any(runner.is_busy for runner in panel.window().findChildren(Runner))
        idle_rounds = 0 if is_busy else idle_rounds + 1
    if panel.progress.status.is_error:
        sys.exit(panel.progress.status.text())


def save_screenshot(panel, path, *, include_window=False):
    """Save the canvas and the panel, or the entire window if `include_window` is true."""
    panel.viewer.reset_view()
    wait_until_idle(panel)
    screenshot = Image.fromarray(panel.viewer.screenshot(canvas_only=False, flash=False))
    if not include_window:
        canvas = panel.window().centralWidget().geometry()
        bottom = panel.parentWidget().geometry().bottom() + 4
        box = canvas.left(), canvas.top(), panel.window().width(), bottom
        screenshot = screenshot.crop([edge * panel.devicePixelRatioF() for edge in box])
    screenshot.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def rename_domains(panel, table):
    """Name each domain after its most frequent ground-truth region."""
    regions = panel.tissue.obs.groupby("cosmos_domain")["region"].agg(lambda r: r.mode()[0])
    for row, name in enumerate(regions):
        if name not in table.names:
            table.item(row, NAME).setText(name)
            wait_until_idle(panel)


def draw_region(panel):
    panel.open_page("Explore")
    panel.tabs.open_page("Markers")
    panel.colors.style_row.choice.setCurrentText("Outlines")
    nc.tl.add_region(panel.tissue, "Region 1", VERTICES)
    shapes = panel.selector.get_region_layer().layer
    panel.viewer.layers.selection.active = shapes
    shapes.selected_data = {0}


def main(directory):
    viewer = napari.Viewer()
    viewer.window.resize(*WINDOW_SIZE)
    viewer.open_sample("napari-cosmos", "synthetic")
    panel = show_workspace(viewer, "Domains")
    domains = panel.open_page("Domains")
    domains.settings.fields["n_domains"].value = panel.tissue.obs["region"].nunique()
    domains.run_button.click()
    save_screenshot(panel, directory / "sample.png", include_window=True)

    rename_domains(panel, domains.editor.table)
    panel.plots.groups.buttons["Dot plot"].click()
    wait_until_idle(panel)
    save_screenshot(panel, directory / "naming.png")
    get_plot_dock(viewer).currentWidget().close()
    draw_region(panel)
    save_screenshot(panel, directory / "region.png")

    panel.selector.get_region_layer().layer.visible = False
    panel.colors.style_row.choice.setCurrentText("Points")
    cell_types = panel.open_page("Cell types")
    wait_until_idle(panel)
    cell_types.project_button.click()
    save_screenshot(panel, directory / "projection.png")
    viewer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DOCS)

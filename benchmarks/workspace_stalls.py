"""Measure the longest stall of the window during each action of the workspace. Needs a display.

The canvas is hidden, because a frame in software would count as a stall.
"""

import argparse
import time
import warnings

import napari
import numpy as np
from large_cases import add_results
from qtpy.QtCore import QEventLoop, QTimer

import napari_cosmos as nc
from napari_cosmos.layers.arrangement import add_layers
from napari_cosmos.layers.points import build_layer_data
from napari_cosmos.widgets.domain_table import NAME
from napari_cosmos.widgets.runner import Runner
from napari_cosmos.widgets.workspace import show_workspace

TICK_MS, IDLE_TICK_COUNT = 5, 20


def measure_stall(workspace, action):
    """Return the longest gap between timer ticks, by the clock and in main-thread CPU time."""
    loop, timer, busy_states = QEventLoop(), QTimer(), []
    ticks = [(time.perf_counter(), time.thread_time())]
    action()
    runners = workspace.findChildren(Runner)

    def record_tick():
        ticks.append((time.perf_counter(), time.thread_time()))
        busy_states.append(any(runner.is_busy for runner in runners))
        if len(busy_states) > IDLE_TICK_COUNT and not any(busy_states[-IDLE_TICK_COUNT:]):
            loop.quit()

    timer.timeout.connect(record_tick)
    timer.start(TICK_MS)
    loop.exec()
    timer.stop()
    assert not workspace.progress.status.is_error, workspace.progress.status.text()
    return np.diff(ticks, axis=0).max(axis=0)


def measure_actions(cell_count):
    tissue = nc.datasets.synthetic_tissue(cell_count, n_genes=40, n_proteins=8, image=False)
    viewer = napari.Viewer()
    viewer.window._qt_viewer.canvas.native.hide()
    workspace = show_workspace(viewer, "Domains")
    editor = workspace.open_page("Domains").editor
    table, layer_data = editor.table, build_layer_data(add_results(tissue))

    def click_with_rows(button, row_count):
        table.select_names(table.names[:row_count])
        button.click()

    actions = {
        "Add the layer, and fill the table": lambda: add_layers(viewer, layer_data),
        "Rename": lambda: table.item(0, NAME).setText("Cortex"),
        "Reorder": lambda: click_with_rows(editor.down_button, 1),
        "Hide": lambda: table.visibility_toggled.emit("Cortex"),
        "Merge": lambda: click_with_rows(editor.merge_button, 2),
        "Undo": editor.undo_button.click,
        "Select a domain": lambda: workspace.select_label("Cortex"),
        "Hover": lambda: workspace.selector.hovered.emit(tissue.obs_names[0]),
        "Open Explore": lambda: workspace.open_page("Explore"),
        "Open Histology": lambda: workspace.open_page("Data", "Histology"),
        "Open Cell types": lambda: workspace.open_page("Cell types"),
    }
    stalls = {name: measure_stall(workspace, action) for name, action in actions.items()}
    viewer.close()
    return stalls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    measure_actions(2000)  # so that imports are not timed
    print("| Longest stall in seconds | Clock | Main thread's CPU |\n|---|---|---|")
    for name, (clock, cpu) in measure_actions(options.cells).items():
        print(f"| {name} | {clock:.2f} | {cpu:.2f} |")


if __name__ == "__main__":
    main()

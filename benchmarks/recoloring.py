"""Time recolouring beside napari-spatialdata, or the window's longest stall at a million cells."""

import argparse
import time
import warnings
from functools import partial

import napari
import numpy as np
from large_cases import add_results
from qtpy.QtCore import QEventLoop, QThreadPool, QTimer

import napari_cosmos as nc
from napari_cosmos.widgets.workspace import show_workspace

GENES = [f"Gene{number:03d}" for number in range(7, 107, 10)]


def run_event_loop(seconds):
    QTimer.singleShot(int(1000 * seconds), (loop := QEventLoop()).quit)
    loop.exec()


def open_peer(tissue):
    from napari_spatialdata import Interactive, QtAdataViewWidget
    from spatialdata import SpatialData, models

    rna = tissue["rna"].copy()
    # napari-spatialdata 0.7.2 calls this private method, which anndata 0.13 removed.
    type(rna)._get_X = lambda self, layer: self.X if layer is None else self.layers[layer]
    rna.obs["id"], rna.obs["element"] = np.arange(rna.n_obs), "cells"
    rna.obs["element"] = rna.obs["element"].astype("category")
    shapes = {"cells": models.ShapesModel.parse(tissue.obsm["spatial"], geometry=0, radius=5)}
    table = models.TableModel.parse(rna, "cells", "element", "id")
    peer = Interactive(SpatialData(shapes=shapes, tables={"table": table}), headless=True)
    peer.add_element("cells", "global")
    viewer = napari.current_viewer()
    while not viewer.layers:  # it loads in a thread
        run_event_loop(0.2)
    widget = QtAdataViewWidget(viewer)
    widget._on_layer_update()
    run_event_loop(3)
    return widget


def open_window(tissue):
    viewer = nc.view(tissue, block=False)
    viewer.window.resize(1366, 768)
    panel = show_workspace(viewer, "Explore")
    wait_until_painted(panel.colors)
    # Background imports and the domain table's markers would count as recolouring.
    run_event_loop(1)
    while QThreadPool.globalInstance().activeThreadCount():
        run_event_loop(1)
    return viewer, panel


def wait_until_painted(picker):
    while picker.is_busy:
        run_event_loop(0.02)


def time_genes(color_by, layer):
    """Return the process's CPU seconds for each gene, excluding the frame."""
    times = []
    for gene in GENES:
        before, start = layer.face_color.copy(), time.process_time()
        color_by(gene)
        times.append(time.process_time() - start)
        assert not np.array_equal(before, layer.face_color), f"{gene} was not painted"
    return np.array(times)


def compare_with_peer(cell_count):
    tissue = nc.datasets.synthetic_tissue(cell_count, n_genes=2000, image=False)
    tissue = nc.io.join({"rna": tissue["rna"]})
    viewer, panel = open_window(tissue)
    own = time_genes(lambda gene: panel.colors.color_by(f"{gene} (rna)"), panel.layer)
    viewer.close()
    widget, viewer = open_peer(tissue), napari.current_viewer()
    peer = time_genes(lambda gene: widget.var_widget._onAction([gene]), viewer.layers[0])
    viewer.close()
    print("| CPU seconds | napari-cosmos | napari-spatialdata | Ratio |\n|---|---|---|---|")
    for name, summarize in (("First gene", lambda times: times[0]), ("Median of 10", np.median)):
        ours, theirs = summarize(own), summarize(peer)
        print(f"| {name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f} |")


def measure_stalls(cell_count):
    tissue = add_results(nc.datasets.synthetic_tissue(cell_count, n_genes=100, image=False))
    viewer, panel = open_window(tissue)
    picker, ticks, timer = panel.colors, [], QTimer()
    set_style = picker.style_row.choice.setCurrentText
    steps = {
        "First gene": partial(picker.color_by, "Gene007 (rna)"),
        "Another gene": partial(picker.color_by, "Gene017 (rna)"),
        "Raw values": partial(picker.update_options, values="raw"),
        "Smoothing": partial(picker.update_options, smooth=12),
        "Blend of three": partial(
            picker.update_options, blend=["Protein03 (protein)", "Gene027 (rna)"]
        ),
        "Outlines on top": partial(picker.update_options, outlines="cosmos_domain"),
        "A gene under outlines": partial(picker.color_by, "Gene037 (rna)"),
        "Domains": partial(picker.color_by, "cosmos_domain"),
        "Hide a domain": partial(picker.set_hidden_labels, "cosmos_domain", ["1"]),
        "Show as regions": partial(set_style, "Regions"),
        "Show as outlines": partial(set_style, "Outlines"),
        "Other labels as outlines": partial(picker.color_by, "region"),
        "Show as points": partial(set_style, "Points"),
        "Outlines off": partial(picker.update_options, outlines=None),
    }
    timer.timeout.connect(lambda: ticks.append((time.thread_time(), time.perf_counter())))
    timer.start(5)
    print("| Seconds | Longest stall, main thread's CPU | Longest stall, wall | Until shown |")
    print("|---|---|---|---|")
    for name, step in steps.items():
        ticks[:] = [(time.thread_time(), start := time.perf_counter())]
        step()
        wait_until_painted(picker)
        duration = time.perf_counter() - start
        run_event_loop(0.5)  # includes the frame
        ticks.append((time.thread_time(), time.perf_counter()))
        assert not picker.note.is_error, picker.note.text()
        cpu_stall, wall_stall = np.diff(ticks, axis=0).max(axis=0)
        print(f"| {name} | {cpu_stall:.2f} | {wall_stall:.2f} | {duration:.1f} |", flush=True)
    viewer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["peer", "stalls"])
    parser.add_argument("--cells", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.mode == "peer":
        compare_with_peer(options.cells or 100_000)
    else:
        measure_stalls(options.cells or 1_000_000)


if __name__ == "__main__":
    main()

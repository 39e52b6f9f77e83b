"""Time the window on large sections, beside napari's plain points. Each step ends with a frame."""

import argparse
import gc
import math
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import napari
import numpy as np
import pandas as pd
from large_cases import add_results, write_section_file
from qtpy.QtWidgets import QApplication
from recoloring import wait_until_painted

import napari_cosmos as nc
from napari_cosmos.layers import raster_view
from napari_cosmos.layers.arrangement import add_layers
from napari_cosmos.layers.points import build_layer_data
from napari_cosmos.widgets.workspace import show_workspace

CELLS_ZOOMED_IN = 3000


def time_window(layers):
    viewer = napari.Viewer()
    viewer.window.resize(1400, 900)
    panel = show_workspace(viewer, "Domains")
    QApplication.processEvents()
    camera, times = viewer.scene.camera, {}

    def zoom_camera(factor):
        camera.zoom *= factor

    def pan_camera():
        camera.center = np.add(camera.center, (0, 0, viewer.canvas.size[1] / 3 / camera.zoom))

    start = time.perf_counter()
    points = add_layers(viewer, layers)
    times["Add the layer"] = time.perf_counter() - start
    steps = {
        "First frame": lambda: None,
        "A frame zoomed out": lambda: None,
        "Recolour by a gene": lambda: panel.colors.color_by("Gene007 (rna)"),
        "Recolour by domain": lambda: panel.colors.color_by("cosmos_domain"),
        "Zoom in twofold": lambda: zoom_camera(2),
        "Pan by a third of the view": pan_camera,
        "Zoom in to cells": lambda: zoom_camera(math.sqrt(len(points.data) / CELLS_ZOOMED_IN) / 2),
        "Pan among cells": pan_camera,
    }
    for name, step in steps.items():
        start = time.perf_counter()
        step()
        wait_until_painted(panel.colors)
        frame = viewer.screenshot(flash=False)
        times[name] = time.perf_counter() - start
        assert frame[..., :3].any(axis=2).mean() > 0.1, f"{name} shows no tissue"
    viewer.close()
    gc.collect()
    return times


def compare_renderers(path):
    start = time.perf_counter()
    tissue = nc.read(path)
    read_time = time.perf_counter() - start
    layers = build_layer_data(add_results(tissue))
    times = {"napari-cosmos": time_window(layers)}
    with patch.object(raster_view, "RASTER_THRESHOLD", math.inf):
        times["Plain points"] = time_window(layers)
    print(f"\n{tissue.n_obs:,} cells, read in {read_time:.1f} s\n")
    print("| Seconds | napari-cosmos | Plain points | Ratio |\n|---|---|---|---|")
    for name, (raster, points) in pd.DataFrame(times).iterrows():
        print(f"| {name} | {raster:.2f} | {points:.2f} | {points / raster:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--cache-directory", type=Path, help="keeps the sections for the next run")
    options = parser.parse_args()
    # Warm up, so that imports and shader compilation are not timed.
    time_window(build_layer_data(add_results(nc.datasets.synthetic_tissue(6000, image=False))))
    with tempfile.TemporaryDirectory() as temporary_directory:
        for size in options.cells:
            compare_renderers(
                write_section_file(options.cache_directory or Path(temporary_directory), size)
            )


if __name__ == "__main__":
    main()

"""Time markers beside scanpy, and the inspector."""

import argparse
import time
import timeit
import warnings
from functools import partial

import numpy as np
import scanpy as sc
import shapely
from qtpy.QtCore import QEventLoop, QTimer

import napari_cosmos as nc
from napari_cosmos.layers.inspection import Selection
from napari_cosmos.tl.feature_values import build_profiles
from napari_cosmos.tl.marker_tests import compute_marker_table


def time_markers(tissue, box):
    """CPU seconds. Both get the same normalised values, and scanpy's compiling is left out."""
    rna = tissue["rna"].copy()
    sc.pp.normalize_total(rna)
    sc.pp.log1p(rna)
    logged = nc.io.join({"rna": rna})
    inside = rna.obs_names.isin(nc.tl.select(logged, box))
    rna.obs["group"] = np.where(inside, "inside", "rest")
    print(
        f"{inside.sum():,} cells inside; {rna.X.nnz / np.prod(rna.shape):.0%} of values are not 0"
    )
    print(
        "| Test | scanpy | First region | Ratio | Each further | Ratio |\n|---|---|---|---|---|---|"
    )
    for test in ("wilcoxon", "t-test"):
        baseline = partial(
            sc.tl.rank_genes_groups,
            groupby="group",
            groups=["inside"],
            method=test,
            tie_correct=True,
        )
        baseline(rna[::50].copy())
        prepared = build_profiles(logged)
        calls = [partial(baseline, rna), partial(nc.tl.markers, logged, box, test=test)]
        calls.append(partial(compute_marker_table, prepared, inside, ~inside, test))
        baseline_time, first, subsequent = (
            min(timeit.repeat(each, timer=time.process_time, repeat=2, number=1)) for each in calls
        )
        print(
            f"| {test} | {baseline_time:.2f} | {first:.2f} | {baseline_time / first:.1f} "
            f"| {subsequent:.3f} | {baseline_time / subsequent:.0f} |"
        )


def run_event_loop(seconds):
    QTimer.singleShot(int(1000 * seconds), (loop := QEventLoop()).quit)
    loop.exec()


def time_panel(tissue, box):
    viewer = nc.view(tissue, block=False)
    panel = viewer.window.dock_widgets["COSMOS"]
    panel.open_page("Explore")
    run_event_loop(3)
    # Software rendering of a frame would be counted as a stall.
    viewer.layers[0].visible = False
    run_event_loop(3)
    ticks, timer = [], QTimer()
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start(5)
    for title in ("First", "Second"):
        start = time.perf_counter()
        panel.selector.set_selection(Selection(title, box, is_outlined=True))
        while panel.inspector.is_busy:
            run_event_loop(0.005)
        print(f"{title} region in the panel: {time.perf_counter() - start:.2f} s")
    print(f"Longest stall of the window: {np.diff(ticks).max():.2f} s")
    viewer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--skip-markers", action="store_true")
    parser.add_argument("--skip-panel", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tissue = nc.datasets.synthetic_tissue(options.cells, n_genes=2000, image=False)
    tissue = nc.io.join({"rna": tissue["rna"]})
    box = shapely.box(*np.percentile(tissue.obsm["spatial"], [30, 60], axis=0).ravel())
    if not options.skip_markers:
        time_markers(tissue, box)
    if not options.skip_panel:
        time_panel(tissue, box)


if __name__ == "__main__":
    main()

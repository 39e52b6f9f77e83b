"""Time each method through the API, the command line and the panel. Needs a display."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from qtpy.QtCore import QEventLoop, QThreadPool, QTimer

import napari_cosmos as nc

TICK_MS = 20
COMMAND = Path(sys.executable).with_name("napari-cosmos")


def time_call(function: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def wait_until(condition: Callable[[], bool]) -> float:
    """Run the event loop until `condition`, and return its longest stall."""
    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]
    timer.timeout.connect(lambda: (ticks.append(time.perf_counter()), condition() and loop.quit()))
    timer.start(TICK_MS)
    loop.exec()
    timer.stop()
    return np.diff(ticks).max()


def time_panel(path: Path, reference: Path | None = None) -> tuple[float, float, float]:
    """Seconds for a run, the longest stall of the window, and the slowest of four cancels."""
    viewer = nc.view(nc.read(path), block=False)
    panel = viewer.window.dock_widgets["COSMOS"]
    button = panel.open_page("Domains").run_button
    if reference is not None:
        button = panel.open_page("Cell types").project_button
        viewer.open(reference, plugin=None)
        wait_until(button.isEnabled)
    viewer.screenshot(flash=False)
    start = time.perf_counter()
    button.click()
    stall = wait_until(lambda: not panel.runner.is_busy)
    seconds = time.perf_counter() - start
    cancels = []
    for fraction in (0.02, 0.3, 0.55, 0.85):
        wait_until(button.isEnabled)
        button.click()
        deadline = time.perf_counter() + fraction * seconds
        wait_until(lambda deadline=deadline: time.perf_counter() > deadline)
        panel.cancel_button.click()
        cancels.append(time_call(QThreadPool.globalInstance().waitForDone))
    viewer.close()
    return seconds, stall, max(cancels)


def time_cosmos(path: Path, _: Path) -> dict[str, float]:
    tissue, run = nc.read(path), [COMMAND, "run", path, "-o", path.with_name("out.h5mu")]
    return {
        "API": time_call(nc.tl.cosmos, tissue),
        "New number of domains": time_call(nc.tl.domains, tissue, n_domains=8),
        "Command line": time_call(subprocess.run, run, check=True, capture_output=True),
    }


def time_stabmap(path: Path, reference: Path) -> dict[str, float]:
    tissue, references = nc.read(path), nc.io.read_references(reference)
    run = [COMMAND, "project", path, "--reference", reference, "--label", "cell_type"]
    run += ["-o", path.with_name("out.h5mu")]
    return {
        "API": time_call(nc.tl.project, tissue, references, label="cell_type"),
        "Impute one": time_call(nc.tl.impute, tissue, "Gene1500"),
        "Check": time_call(nc.tl.check_imputation, tissue),
        "Place": time_call(nc.tl.place, tissue),
        "UMAP": time_call(nc.tl.joint_umap, tissue),
        "Command line": time_call(subprocess.run, run, check=True, capture_output=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[2000, 10_000, 50_000])
    parser.add_argument("--stabmap", action="store_true", help="in place of COSMOS")
    arguments = parser.parse_args()
    time_method = time_stabmap if arguments.stabmap else time_cosmos
    with tempfile.TemporaryDirectory() as directory:
        reference = Path(directory) / "reference.h5ad"
        nc.datasets.synthetic_reference(10_000, n_genes=2000).write_h5ad(reference)
        rows = {}
        for size in (100, *arguments.cells):  # the first takes the imports
            path = Path(directory) / f"{size}.h5mu"
            nc.write(nc.datasets.synthetic_tissue(size, image=False, seed=size), path)
            rows[size] = time_method(path, reference)
        for size in arguments.cells:
            panel = time_panel(
                Path(directory) / f"{size}.h5mu", reference if arguments.stabmap else None
            )
            row = rows[size] | dict(zip(("Panel", "Stall", "Cancel"), panel, strict=True))
            print(f"{size:,} cells:", ", ".join(f"{k} {s:.2f}" for k, s in row.items()), flush=True)


if __name__ == "__main__":
    main()

"""Time StabMap's embedding and imputation beside the R package's, on one thread each.

R must be able to load StabMap 1.1.0 and sparseMatrixStats. Each side runs in a separate process,
whose peak memory includes its start-up and its inputs. Linux only.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
from anndata import AnnData, read_h5ad

import napari_cosmos as nc

IMPUTED_CELL_COUNT = 4000
# Leaves about 15% of the values nonzero, as in droplet data.
DOWNSAMPLING_RATES = {"reference": 0.08, "query": 0.3}
TASKS = ("one reference", "both references", "imputation")
R_SCRIPT = """
suppressMessages({library(StabMap); library(Matrix)})
args <- commandArgs(TRUE)
load_assay <- function(name) {
  values <- as(readMM(file.path(args[1], paste0(name, ".mtx"))), "CsparseMatrix")
  dimnames(values) <- list(paste0("g", seq_len(nrow(values))), paste0(name, seq_len(ncol(values))))
  values
}
assays <- list(reference = load_assay("reference"), query = load_assay("query"))
references <- if (args[2] == "both references") names(assays) else "reference"
timing <- system.time(
  joint <- stabMap(assays, reference_list = references, plot = FALSE, verbose = FALSE)
)
if (args[2] == "imputation") {
  targets <- colnames(assays$query)[seq_len(as.integer(args[3]))]
  timing <- system.time(imputeEmbedding(assays, joint, colnames(assays$reference), targets))
}
cat(timing[["elapsed"]])
"""


def write_inputs(directory: Path) -> None:
    assays = {
        "reference": nc.datasets.synthetic_reference(20_000, n_genes=2000),
        "query": nc.datasets.synthetic_tissue(50_000, image=False)["rna"],
    }
    for name, assay in assays.items():
        counts = np.random.default_rng(0).binomial(
            assay.X.data.astype(int), DOWNSAMPLING_RATES[name]
        )
        assay.X.data = np.log1p(counts, dtype=np.float32)
        assay.X.eliminate_zeros()
        assay.write_h5ad(directory / f"{name}.h5ad")
        scipy.io.mmwrite(directory / f"{name}.mtx", assay.X.T)


def time_task(directory: Path, task: str, preset: str) -> float:
    from napari_cosmos.core.stabmap.search import find_nearest

    assays: dict[str, AnnData] = {
        name: read_h5ad(directory / f"{name}.h5ad") for name in DOWNSAMPLING_RATES
    }
    nc.tl.stabmap({name: assay[:50, :20].copy() for name, assay in assays.items()})  # warm-up
    if task != "imputation":
        references = ["reference"] if task == "one reference" else None
        start = time.perf_counter()
        nc.tl.stabmap(assays, references, preset=preset)
        return time.perf_counter() - start
    tissue = nc.io.join({"rna": assays["query"][:IMPUTED_CELL_COUNT].copy()})
    nc.tl.project(tissue, {"reference": assays["reference"]}, preset=preset)
    params, reference_cells = (
        nc.StabMapParams.from_preset(preset),
        tissue.uns["stabmap"]["cells"]["0"],
    )
    start = time.perf_counter()
    # The projection has found the neighbours already, but R's time includes that search.
    find_nearest(
        tissue.obsm["X_stabmap"], reference_cells["coordinates"], params.n_neighbors, params.metric
    )
    nc.tl.impute(tissue, assays["reference"].var_names)
    return time.perf_counter() - start


def measure_command(*command: object) -> tuple[float, float]:
    """Return the seconds that `command` prints, and its peak memory in GB."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    arguments = ["/usr/bin/time", "-f", "%M", *map(str, command)]
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)
    return float(process.stdout.split()[-1]), int(process.stderr.split()[-1]) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", nargs=3, help=argparse.SUPPRESS)
    if task_arguments := parser.parse_args().ours:
        print(time_task(Path(task_arguments[0]), *task_arguments[1:]))
        return
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory))
        (script := Path(directory) / "time.R").write_text(R_SCRIPT)
        for task in TASKS:
            r_seconds, r_memory = measure_command(
                "Rscript", script, directory, task, IMPUTED_CELL_COUNT
            )
            print(f"{task}: R {r_seconds:.1f} s, {r_memory:.2f} GB", flush=True)
            for preset in ("default", "paper"):
                runs = [
                    measure_command(sys.executable, __file__, "--ours", directory, task, preset)
                    for _ in range(3)
                ]
                seconds, memory = map(statistics.median, zip(*runs, strict=True))
                print(
                    f"  {preset}: {seconds:.2f} s, {r_seconds / seconds:.0f} times faster; "
                    f"{memory:.2f} GB, 1/{r_memory / memory:.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()

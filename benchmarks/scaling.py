"""Time `napari-cosmos run` on generated sections, with its peak memory and each stage's share."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from cases import show
from joblib.externals.loky import ProcessPoolExecutor
from sklearn.metrics import adjusted_rand_score

import napari_cosmos as nc
from napari_cosmos.core.progress import progress_callback
from napari_cosmos.datasets.anatomy import ASPECT, REGIONS, find_region_indices

COMMAND = Path(sys.executable).with_name("napari-cosmos")
BIN_COUNT, GENE_COUNT, COUNTS_PER_BIN = 400_000, 18_000, 200


def simulate_binned_tissue():
    """Simulate Visium HD: a grid of bins with sparse whole-transcriptome counts."""
    rng, side = np.random.default_rng(0), int(np.sqrt(BIN_COUNT / ASPECT / 0.7))
    xy = np.indices((int(ASPECT * side), side), float).reshape(2, -1).T
    regions = find_region_indices(*xy.T / side)
    xy, regions = xy[regions >= 0][:BIN_COUNT], regions[regions >= 0][:BIN_COUNT]
    rates = rng.lognormal(0, 1.5, GENE_COUNT) * 4.0 ** (
        rng.random((len(REGIONS), GENE_COUNT)) < 0.05
    )
    depths = rng.poisson(COUNTS_PER_BIN * rng.lognormal(-0.1, 0.45, len(xy)))
    genes = np.empty(depths.sum(), np.int32)
    count_regions = np.repeat(regions.astype(np.int8), depths)
    for region, rate in enumerate(rates):
        genes[count_regions == region] = rng.choice(
            GENE_COUNT, (count_regions == region).sum(), p=rate / rate.sum()
        )
    indptr = np.r_[0, depths.cumsum()].astype(np.int32)
    counts = sp.csr_matrix((np.ones(len(genes), np.float32), genes, indptr), (len(xy), GENE_COUNT))
    counts.sum_duplicates()
    obs = pd.DataFrame({"region": regions}, [f"bin{index}" for index in range(len(xy))])
    var = pd.DataFrame(index=[f"Gene{index}" for index in range(GENE_COUNT)])
    return nc.io.join({"rna": AnnData(counts, obs, var, obsm={"spatial": xy})})


def run_in_subprocess(function, *arguments):
    """Call `function` in a new process, because a child inherits its parent's peak memory."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


def write_input(directory: Path, size: str) -> Path:
    if not (path := directory / f"{size}.h5mu").exists():
        if size == "bins":
            nc.write(simulate_binned_tissue(), path)
        else:
            nc.write(nc.datasets.synthetic_tissue(int(size), image=False), path)
    return path


def measure_command(path: Path) -> dict[str, float]:
    output, start = path.with_name("result.h5mu"), time.perf_counter()
    arguments = [COMMAND, "run", path, "--n-domains", str(len(REGIONS)), "-o", output]
    _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"napari-cosmos run {path.name} failed with wait status {status}.")
    obs = nc.read(output).obs
    output.unlink()
    score = adjusted_rand_score(obs["region"], obs["cosmos_domain"])
    return {
        "Cells": len(obs),
        "Seconds": seconds,
        "Peak GiB": usage.ru_maxrss / 2**20,
        "ARI": score,
    }


def measure_stages(path: Path) -> dict[str, float]:
    """Attribute the time between two progress reports to the stage of the earlier one."""
    seconds, current = Counter(), ["Reading", time.perf_counter()]

    def start_stage(stage: str) -> None:
        now = time.perf_counter()
        seconds[current[0].split()[0]] += now - current[1]
        current[:] = stage, now

    tissue = nc.read(path)
    with progress_callback(lambda progress: start_stage(progress.stage)):
        nc.tl.cosmos(tissue, n_domains=len(REGIONS))
    start_stage("Saving")
    nc.write(tissue, output := path.with_name("result.h5mu"))
    start_stage("Done")
    output.unlink()
    return dict(seconds)


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["10000", "100000", "1000000", "bins"])
    parser.add_argument(
        "--cache-directory", type=Path, help="cache directory for the generated sections"
    )
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = {
            size: (options.cache_directory or Path(temporary_directory)) / f"{size}.h5mu"
            for size in options.sizes
        }
        for size, path in paths.items():
            run_in_subprocess(write_input, path.parent, size)
        show(
            pd.DataFrame(
                {size: run_in_subprocess(measure_command, path) for size, path in paths.items()}
            ).T
        )
        nc.tl.cosmos(nc.datasets.synthetic_tissue(100, image=False), max_epochs=1)  # warm-up
        show(pd.DataFrame({size: measure_stages(path) for size, path in paths.items()}))


if __name__ == "__main__":
    main()

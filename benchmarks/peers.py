"""Time and score all of `nc.tl.cosmos` beside its peers, whose training alone is timed.

The authors' package, `COSMOS`, and `SpatialGlue` must be importable.
"""

import argparse
import contextlib
import io
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from cases import DEFAULT_DATA, DOMAIN_COUNTS, list_case_files, score_domains, show
from peer_adapters import (
    build_cosmos_trainer,
    build_peer_input,
    build_spatial_glue_trainer,
    fit_tied_mixture,
)

import napari_cosmos as nc
from napari_cosmos.core.cosmos.pipeline import find_domains
from napari_cosmos.external.leiden import run_leiden


def prepare_assays(tissue, n_components):
    assays = []
    for name, assay in tissue.mod.items():
        matrix = nc.pp.prepare(assay, nc.pp.detect(assay, name), n_components=n_components).matrix
        values = matrix.toarray() if sp.issparse(matrix) else matrix
        assays.append(build_peer_input(values, tissue.obsm["spatial"]))
    return assays


def time_training(train_model):
    start = time.perf_counter()
    embedding = train_model()
    return time.perf_counter() - start, embedding


def run_original_cosmos(tissue, case):
    alpha = 0.01 * (case == "p22_brain")
    seconds, embedding = time_training(build_cosmos_trainer(prepare_assays(tissue, 0), alpha))
    params = nc.CosmosParams.from_preset("paper", n_domains=DOMAIN_COUNTS[case])
    return seconds, find_domains(embedding, params, run_leiden=run_leiden)[0]


def run_spatial_glue(tissue, case):
    kinds = {"p22_brain": "Spatial-epigenome-transcriptome", "visual_cortex": "SPOTS"}
    kind = kinds.get(case, "SPOTS" if case.startswith(("mpfc", "simulated")) else "10x")
    seconds, embedding = time_training(build_spatial_glue_trainer(prepare_assays(tissue, 30), kind))
    return seconds, fit_tied_mixture(embedding, DOMAIN_COUNTS[case])


def run_napari_cosmos(tissue, case, seed):
    start = time.perf_counter()
    nc.tl.cosmos(tissue, n_domains=DOMAIN_COUNTS[case], seed=seed)
    return time.perf_counter() - start, np.asarray(tissue.obs["cosmos_domain"])


def compare_methods(data_directory, case):
    tissue, runs = nc.read(*list_case_files(data_directory, case)), {"Ours": []}
    # Interleave the runs, so that drift in the machine's speed affects all methods.
    for index, (name, peer) in enumerate(
        {"Authors": run_original_cosmos, "SpatialGlue": run_spatial_glue}.items()
    ):
        runs["Ours"] += [
            run_napari_cosmos(tissue, case, seed) for seed in range(3 * index, 3 * index + 3)
        ]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            runs[name] = [peer(tissue, case)]
    seconds = {name: statistics.median(s for s, _ in results) for name, results in runs.items()}
    row = {f"{name}, s": duration for name, duration in seconds.items()}
    row |= {f"Times {name}": seconds[name] / seconds["Ours"] for name in ("Authors", "SpatialGlue")}
    for name, results in runs.items():
        scores = [
            score_domains(data_directory, case, pd.Series(labels, tissue.obs_names))
            for _, labels in results
        ]
        row[f"{name}, ARI"] = np.mean(scores)
    return row


def main(argv=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--cases", nargs="+", choices=DOMAIN_COUNTS, default=list(DOMAIN_COUNTS))
    options = parser.parse_args(argv)
    nc.tl.cosmos(nc.datasets.synthetic_tissue(100, image=False), max_epochs=1)  # warm-up
    show(pd.DataFrame({case: compare_methods(options.data, case) for case in options.cases}).T)


if __name__ == "__main__":
    main()

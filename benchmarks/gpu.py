"""Time COSMOS by stage, from counts on the host to domains, weights and pseudotime on the host.

It needs no anndata, so it runs on a bare GPU server: PYTHONPATH=src python benchmarks/gpu.py
"""

import argparse
import time
from collections import Counter

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.metrics import adjusted_rand_score

from napari_cosmos.core.cosmos.device import choose_device, describe_device
from napari_cosmos.core.cosmos.modality import Modality
from napari_cosmos.core.cosmos.params import CosmosParams
from napari_cosmos.core.cosmos.pipeline import run_cosmos
from napari_cosmos.core.progress import progress_callback
from napari_cosmos.core.space import SpatialIndex

REGION_COUNT = 6
# For each modality: its kind, its feature count and its mean count.
PANEL = [("protein", 30, 25.0), ("rna", 300, 0.5)]
CASES = {
    "paper": (18_196, [("rna", 3000, 0.15), ("rna", 3000, 0.15)]),
    "100k": (100_000, PANEL),
    "1m": (1_000_000, PANEL),
    "10m": (10_000_000, PANEL),
}


def generate_case(cell_count, assays, device):
    """Return modalities, coordinates and regions: rings, with shuffled rows and features."""
    rng, generator = np.random.default_rng(0), torch.Generator(device).manual_seed(0)
    xy = rng.random((cell_count, 2))
    regions = (12 * np.linalg.norm(xy - 0.5, axis=1)).astype(int).clip(max=REGION_COUNT - 1)
    rows, modalities = rng.permutation(cell_count), []
    stored_regions = regions[rows.argsort()]
    for index, (kind, feature_count, mean) in enumerate(assays):
        profiles = rng.lognormal(0, 0.6, feature_count) * mean
        profiles = profiles * rng.lognormal(0, 0.15, (REGION_COUNT, feature_count))
        profiles, blocks = torch.tensor(profiles, dtype=torch.float32, device=device), []
        for chunk in np.array_split(stored_regions, cell_count * feature_count // 2**25 + 1):
            counts = torch.poisson(profiles[chunk], generator).to_sparse_csr().cpu()
            indices = (counts.col_indices().int().numpy(), counts.crow_indices().int().numpy())
            blocks.append(sp.csr_array((counts.values().numpy(), *indices), counts.shape))
        features, columns = np.arange(feature_count).astype(str), rng.permutation(feature_count)
        modalities.append(Modality(str(index), kind, sp.vstack(blocks), rows, columns, features))
    return modalities, xy, regions


def time_stages(modalities, xy, params):
    """Return the result and the seconds of each stage. The device synchronizes between stages."""
    seconds, stage, start = Counter(), "Starting", time.perf_counter()

    def switch_stage(name):
        nonlocal stage, start
        if name != stage:
            if params.device.startswith("cuda"):
                torch.cuda.synchronize()
            seconds[stage] += (now := time.perf_counter()) - start
            stage, start = name, now

    with progress_callback(lambda progress: switch_stage(progress.stage.split()[0])):
        result = run_cosmos(modalities, SpatialIndex(xy), params)
    switch_stage(None)
    return result, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["paper", "1m"], help=", ".join(CASES))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--n-domains", type=int, default=REGION_COUNT, help="0 for automatic")
    parser.add_argument("--compare-cpu", action="store_true")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    print(f"{describe_device(device)}, torch {torch.__version__}")
    for case in arguments.cases:
        modalities, xy, regions = generate_case(*CASES[case], device)
        baseline = None
        for name in [str(device)] * arguments.repeats + (["cpu"] if arguments.compare_cpu else []):
            params = CosmosParams(n_domains=arguments.n_domains or None, device=name)
            result, seconds = time_stages(modalities, xy, params)
            baseline = baseline or result
            print(
                f"{case} on {name}: {seconds.total():.2f} s;",
                f"ARI {adjusted_rand_score(regions, result.domains):.3f};",
                f"with the first run {adjusted_rand_score(baseline.domains, result.domains):.4f};",
                f"same embedding {baseline.fit.embedding.equal(result.fit.embedding)}",
            )
            print("   ", ", ".join(f"{stage} {value:.3f}" for stage, value in seconds.items()))
        if device.type == "cuda":
            print(f"    peak GPU memory {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()

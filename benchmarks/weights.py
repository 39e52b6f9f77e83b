"""Print the mean modality weights on the visual cortex, and the weight of a noise modality."""

import argparse
from pathlib import Path

import numpy as np
from cases import DEFAULT_DATA, list_case_files, read_regions

import napari_cosmos as nc

CASE = "visual_cortex"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--presets", nargs="+", default=["default", "paper"])
    data_directory = (options := parser.parse_args()).data
    tissue, layers = (
        nc.read(*list_case_files(data_directory, CASE)),
        read_regions(data_directory, CASE),
    )
    noise = tissue["omics1"][np.random.default_rng(0).permutation(tissue.n_obs)].copy()
    noise.obs_names = tissue.obs_names
    noisy = nc.io.join({"omics1": tissue["omics1"], "noise": noise})

    print("| Preset | `omics2` in L4 | `omics1` in L6 | Shuffled rows beside `omics1` |")
    print("|---|---|---|---|")
    for preset in options.presets:
        mean_weights = []
        for seed in range(10, 15):
            for section in (tissue, noisy):
                nc.tl.cosmos(section, n_domains=6, seed=seed, preset=preset)
            omics1_weights = tissue.obs["cosmos_weight_omics1"].groupby(layers).mean()
            mean_weights.append(
                [
                    1 - omics1_weights["L4"],
                    omics1_weights["L6"],
                    noisy.obs["cosmos_weight_noise"].mean(),
                ]
            )
        ranges = (
            f"{min(values):.2f} to {max(values):.2f}" for values in np.transpose(mean_weights)
        )
        print(f"| `{preset}` | {' | '.join(ranges)} |", flush=True)


if __name__ == "__main__":
    main()

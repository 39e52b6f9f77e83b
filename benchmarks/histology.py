"""Measure the outline fit's error on known poses, and the H&E's effect on the DLPFC domains."""

import argparse
import time
from pathlib import Path

import numpy as np
from cases import DEFAULT_DATA
from skimage.transform import AffineTransform
from sklearn.metrics import adjusted_rand_score

import napari_cosmos as nc
from napari_cosmos.data.tissue import estimate_spacing


def measure_outline_errors(files, pose_count=20):
    tissue, rng = nc.read(*files), np.random.default_rng(0)
    original = tissue.obsm["spatial"]
    pixels = AffineTransform(nc.histology.images(tissue)[0].matrix).inverse(original)
    for _ in range(pose_count):
        scale = np.exp(rng.uniform(-3, 3)) * np.array([rng.choice([-1, 1]), 1])
        tissue.obsm["spatial"] = xy = AffineTransform(rotation=rng.uniform(0, 7), scale=scale)(
            original
        )
        start = time.perf_counter()
        fitted = AffineTransform(nc.histology.fit_outline(tissue).matrix)(pixels)
        yield (
            np.linalg.norm(fitted - xy, axis=1).max() / estimate_spacing(xy),
            time.perf_counter() - start,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA.parent / "tissue")
    data_directory = parser.parse_args().data
    for files in (["her2st_C5.h5ad", "her2st_C5_HE.jpg"], ["dlpfc_151675"]):
        errors, seconds = np.array(
            list(measure_outline_errors([data_directory / name for name in files]))
        ).T
        print(f"{files[0]}: worst spot off by {errors.max():.2f} spots, {np.median(seconds):.1f} s")

    tissue = nc.read(data_directory / "dlpfc_151675")
    tissue = nc.io.join(tissue, {"morphology": nc.histology.morphology(tissue)})
    layers = tissue.obs["layer"].dropna()
    print("| Modalities | ARI | Range | Weight of morphology |\n|---|---|---|---|")
    for modalities in (["dlpfc_151675"], ["dlpfc_151675", "morphology"], ["morphology"]):
        scores, weights = [], []
        for seed in range(10, 15):
            nc.tl.cosmos(tissue, n_domains=7, seed=seed, modalities=modalities)
            scores.append(adjusted_rand_score(layers, tissue.obs["cosmos_domain"][layers.index]))
            weights.append(np.mean(tissue.obs.get("cosmos_weight_morphology", 0)))
        score_range = f"{min(scores):.2f} to {max(scores):.2f}"
        name = " + ".join(modalities)
        print(f"| {name} | {np.mean(scores):.2f} | {score_range} | {np.mean(weights):.2f} |")


if __name__ == "__main__":
    main()

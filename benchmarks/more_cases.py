"""Additional sections with known regions, from other public data and from simulated counts."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import cdist

import napari_cosmos as nc


def simulate_counts(regions, rng, n_features, fold_change, mean, identical_pair=()):
    """Upregulate 10% of features in each region; those in `identical_pair` share a profile."""
    codes, names = pd.factorize(regions, sort=True)
    profiles = (
        mean
        * rng.lognormal(0, 0.6, n_features)
        * fold_change ** (rng.random((len(names), n_features)) < 0.1)
    )
    if identical_pair:
        profiles[identical_pair[0]] = profiles[identical_pair[1]]
    means = profiles[codes] * rng.lognormal(0, 0.3, (len(codes), 1))
    values = rng.poisson(means * rng.gamma(4, 1 / 4, means.shape)).astype(np.float32)
    return AnnData(values, pd.DataFrame(index=[f"c{n:05}" for n in range(len(codes))]))


def simulate_tissue(xy, regions, fold_changes=(2.0, 1.6), seed=0):
    rng = np.random.default_rng(seed)
    rna = simulate_counts(regions, rng, 200, fold_changes[0], 0.8, identical_pair=(0, 1))
    protein = simulate_counts(regions, rng, 30, fold_changes[1], 20, identical_pair=(2, 3))
    rna.obsm["spatial"], rna.obs["truth"] = np.asarray(xy, float), pd.Categorical(regions)
    return nc.io.join({"rna": rna, "protein": protein})


def simulate_thin_layers():
    """Simulate wavy bands, from 2 to 14 cells wide."""
    xy = np.random.default_rng(1).uniform(0, 55, (3000, 2))
    depth = xy[:, 1] + 3 * np.sin(xy[:, 0] / 7)
    return simulate_tissue(xy, np.digitize(depth, [10, 12, 24, 27, 41, 43.5]))


def simulate_small_islands():
    """Simulate two wide regions, and three kinds of island of about 12 cells each."""
    rng = np.random.default_rng(2)
    xy = np.indices((56, 56)).reshape(2, -1).T
    regions = np.where(xy[:, 0] + 0.3 * xy[:, 1] < 36, 0, 2)
    for index, center in enumerate(rng.uniform(3, 53, (30, 2))):
        regions[np.linalg.norm(xy - center, axis=1) < 2] = (1, 3, 4)[index % 3]
    return simulate_tissue(xy, regions, seed=2)


def simulate_unequal_noise():
    section = nc.datasets.synthetic_tissue(3000, image=False)
    return simulate_tissue(
        section.obsm["spatial"], section.obs["region"].cat.codes.to_numpy(), (1.35, 2.2), 3
    )


def read_labeled(path, column):
    tissue = nc.read(path)
    tissue.obs["truth"] = tissue.obs[column]
    return tissue


def read_small_panel(path):
    """Read the 33 most variable genes of a STARmap section."""
    section = nc.read(path)["starmap_visual_cortex"]
    values = pd.DataFrame(section.to_df().to_numpy())
    section = section[:, (values.var() / values.mean()).nlargest(33).index].copy()
    section.obs["truth"] = section.obs["layer"]
    return nc.io.join({"rna": section})


def simulate_tumor_nests():
    """Simulate regions that differ only in the proportions of five cell types, and in depth."""
    rng = np.random.default_rng(5)
    xy = rng.uniform(0, 70, (5000, 2))
    distances = cdist(xy, rng.uniform(5, 65, (14, 2))) - rng.uniform(2, 8, 14)
    regions = np.digitize(distances.min(axis=1), [0, 2.5])
    regions[(cdist(xy, rng.uniform(0, 70, (8, 2))).min(axis=1) < 3) & (regions == 2)] = 3
    proportions = (
        np.array([[16, 1, 1, 2, 0], [4, 3, 8, 5, 0], [0, 14, 2, 3, 1], [0, 2, 6, 1, 11]]) / 20
    )
    types = (rng.random((len(xy), 1)) > proportions.cumsum(axis=1)[regions]).sum(axis=1)
    tissue = simulate_tissue(xy, types, (4.0, 2.5), 5)
    capture_rates = np.linspace(0.3, 1, 71)[xy[:, :1].astype(int)]
    tissue["rna"].X = rng.binomial(tissue["rna"].X.astype(int), capture_rates).astype(np.float32)
    tissue.obs["truth"] = pd.Categorical(regions)
    return tissue


def read_common_labels(path, column, min_cell_count):
    """Read a section, without low-quality labels or those on under `min_cell_count` cells."""
    tissue = read_labeled(path, column)
    sizes = tissue.obs["truth"].value_counts().drop("Low quality", errors="ignore")
    tissue.obs["truth"] = tissue.obs["truth"].cat.set_categories(
        sizes.index[sizes >= min_cell_count]
    )
    return tissue


def read_downsampled(path):
    """Read the DLPFC with a third of its counts."""
    tissue = read_labeled(path, "layer")
    for assay in tissue.mod.values():
        downsampled = np.random.default_rng(6).binomial(assay.X.data.round().astype(int), 1 / 3)
        assay.X.data = downsampled.astype(np.float32)
    return tissue


def list_held_out_cases(data_directory: Path):
    """Return factories like `list_more_cases`. Do not tune any default on these."""
    return {
        "tumour_nests": simulate_tumor_nests,
        "sma_striatum": lambda: read_common_labels(
            data_directory / "sma_striatum_rna.h5ad", "region", 50
        ),
        "seqfish_embryo": lambda: read_common_labels(
            data_directory / "seqfish_embryo2.h5ad", "cell_type", 350
        ),
        "dlpfc_shallow": lambda: read_downsampled(data_directory / "dlpfc_151675"),
    }


def list_more_cases(data_directory: Path):
    """Return a factory for each case, which builds a tissue with `obs["truth"]`."""
    bulb = pd.read_csv(data_directory / "olfactory_bulb_cells.csv")
    bulb = bulb[bulb["x_pos"] < bulb["x_pos"].quantile(0.35)]
    starmap = data_directory / "starmap_visual_cortex.h5ad"
    return {
        "thin_layers": simulate_thin_layers,
        "small_islands": simulate_small_islands,
        "unequal_noise": simulate_unequal_noise,
        "bulb_layout": lambda: simulate_tissue(
            bulb[["x_pos", "y_pos"]], bulb["Layertype"].to_numpy(str), seed=4
        ),
        "starmap_whole": lambda: read_labeled(starmap, "layer"),
        "starmap_33_genes": lambda: read_small_panel(starmap),
        "dlpfc_whole": lambda: read_labeled(data_directory / "dlpfc_151675", "layer"),
    }

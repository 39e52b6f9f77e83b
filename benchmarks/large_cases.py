"""Large synthetic sections, with results derived from their true regions without training."""

import json

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

import napari_cosmos as nc
from napari_cosmos.core.cosmos.params import CosmosParams
from napari_cosmos.data.tissue import FORMAT_VERSION
from napari_cosmos.tl.results import CosmosUpdate

WIDE_GENE_COUNT, WIDE_DENSITY = 18_000, 0.01
BIN_MICRONS = 8


def write_section_file(directory, n_cells):
    """Write a Xenium-like section of 300 genes and 30 proteins, unless the file exists."""
    if not (path := directory / f"{n_cells}.h5mu").exists():
        nc.write(nc.datasets.synthetic_tissue(n_cells, image=False), path)
    return path


def write_wide_file(directory, n_bins):
    """Write a Visium HD-like transcriptome on a grid, 1% nonzero, unless the file exists."""
    if (path := directory / f"{n_bins}-wide.h5mu").exists():
        return path
    rng = np.random.default_rng(0)
    panel = nc.datasets.synthetic_tissue(n_bins, n_proteins=1, image=False)["rna"]
    noise_shape = (n_bins, WIDE_GENE_COUNT - panel.n_vars)
    density = (WIDE_DENSITY * n_bins * WIDE_GENE_COUNT - panel.X.nnz) / np.prod(noise_shape)
    noise = sp.random_array(noise_shape, density=density, format="csr", dtype=np.float32, rng=rng)
    noise.data[:] = 1
    genes = pd.DataFrame(index=[f"Gene{number:03d}" for number in range(1, WIDE_GENE_COUNT + 1)])
    rna = AnnData(sp.hstack([panel.X, noise], format="csr"), panel.obs, genes)
    # Assign cells to grid rows by their rank in y, and to columns by their rank in x.
    xy, side_length = panel.obsm["spatial"], int(np.ceil(np.sqrt(n_bins)))
    rows = xy[:, 1].argsort().argsort() // side_length
    columns = np.lexsort((xy[:, 0], rows)).argsort() % side_length
    rna.obsm["spatial"] = BIN_MICRONS * np.column_stack([columns, rows]).astype(float)
    nc.write(nc.io.join({"rna": rna}), path)
    return path


def add_results(tissue):
    rng = np.random.default_rng(0)
    regions, x = tissue.obs["region"].cat.codes.to_numpy(), tissue.obsm["spatial"][:, 0]
    names = [str(number + 1) for number in range(regions.max() + 1)]
    obs = pd.DataFrame(
        {"cosmos_domain": pd.Categorical.from_codes(regions, names)}, tissue.obs_names
    )
    weights = rng.dirichlet(np.full(len(tissue.mod), 4), tissue.n_obs)
    obs[[f"cosmos_weight_{name}" for name in tissue.mod]] = weights
    obs["cosmos_pseudotime"] = (x - x.min()) / np.ptp(x)
    embedding = rng.standard_normal((tissue.n_obs, 50), np.float32)
    embedding += 2 * rng.standard_normal((len(names), 50), np.float32)[regions]
    record = {
        "format_version": FORMAT_VERSION,
        "preparation": json.dumps({name: {"kind": name, "summary": ""} for name in tissue.mod}),
        "versions": {"napari-cosmos": "synthetic"},
        "device": "cpu",
        "loss": np.ones(1),
    }
    CosmosUpdate(obs, CosmosParams().get_changes(), record, {"X_cosmos": embedding}).commit(tissue)
    return tissue

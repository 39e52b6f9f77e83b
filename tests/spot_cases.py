"""Spots with known fractions, as AnnData. `benchmarks/spot_mixtures.py` generates the counts."""

import numpy as np
import pandas as pd
from anndata import AnnData
from spot_mixtures import generate_mixtures

import napari_cosmos as nc

TYPE_NAMES = ["B cell", "L2/3", "L2_3", "_index"]


def make_spot_case(spot_count=100, seed=0):
    """Return spots on a square lattice, a reference, and the true fractions."""
    case = generate_mixtures(spot_count, len(TYPE_NAMES), 120, seed=seed)
    var = pd.DataFrame(index=[f"ENSG{index:011}" for index in range(120)])
    obs = pd.DataFrame(index=[f"spot{index}" for index in range(spot_count)])
    xy = 100.0 * np.column_stack(np.divmod(np.arange(spot_count), 10))
    spots = AnnData(case.spot_counts, obs, var, obsm={"spatial": xy})
    cells = [f"cell{index}" for index in range(len(case.cell_codes))]
    types = pd.DataFrame({"type": np.take(TYPE_NAMES, case.cell_codes)}, cells)
    truth = pd.DataFrame(case.fractions, obs.index, TYPE_NAMES)
    return spots, AnnData(case.cell_counts, types, var), truth


def make_fraction_tissue():
    """Return a tissue that has its true fractions in `obsm["fractions_type"]`."""
    spots, _, truth = make_spot_case()
    tissue = nc.io.join({"rna": spots})
    tissue.obsm["fractions_type"] = truth.loc[tissue.obs_names]
    return tissue

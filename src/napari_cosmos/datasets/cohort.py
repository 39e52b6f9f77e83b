"""A simulated cohort of control and treated animals."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from ..data.joining import join
from ..data.tissue import SPATIAL
from ..pp.sections import set_sections

LAYERS = ("Cortex", "Medulla", "Core")
CHANGED_GENE_COUNT, MARKER_COUNT = 10, 10
# The standard deviation between animals of a gene's natural logarithm is drawn from this range.
ANIMAL_DEVIATIONS = (0.1, 0.35)


def synthetic_cohort(
    *, n_cells: int = 600, n_genes: int = 200, fold_change: float = 3, seed: int = 0
) -> MuData:
    """Simulate one section from each of four control and four treated animals.

    Parameters
    ----------
    n_cells
        The number of cells in each section.
    n_genes
        The number of genes, at least 40.
    fold_change
        The effect of treatment on `Gene0` to `Gene9`, in the layer "Medulla" only.
    seed
        The random seed.

    Returns
    -------
    A MuData with the modality `rna`, and `animal`, `condition` and `layer` in `obs`. The animals
    are its sections. The next 30 genes mark the three layers.
    """
    rng = np.random.default_rng(seed)
    profiles = np.tile(rng.lognormal(-0.5, 0.8, n_genes), (len(LAYERS), 1))
    for index, start in enumerate(CHANGED_GENE_COUNT + MARKER_COUNT * np.arange(len(LAYERS))):
        profiles[index, start : start + MARKER_COUNT] *= 4
    deviations, blocks, tables = rng.uniform(*ANIMAL_DEVIATIONS, n_genes), [], []
    for index, condition in enumerate(["control"] * 4 + ["treated"] * 4):
        xy = rng.uniform(-500, 500, (n_cells, 2))
        layers = np.digitize(np.hypot(*xy.T) * rng.normal(1, 0.05), [430, 250])
        rates = profiles * rng.lognormal(0, deviations)
        rates[1, :CHANGED_GENE_COUNT] *= fold_change if condition == "treated" else 1
        depths = rng.lognormal(rng.normal(0, 0.2), 0.3, (n_cells, 1))
        blocks.append(sp.csr_matrix(rng.poisson(rates[layers] * depths), dtype=np.float32))
        table = pd.DataFrame({"layer": pd.Categorical.from_codes(layers, LAYERS)})
        tables.append(
            table.assign(animal=f"M{index + 1}", condition=condition, x=xy[:, 0], y=xy[:, 1])
        )
    obs = pd.concat(tables, ignore_index=True).rename(index="cell{}".format)
    var = pd.DataFrame(index=[f"Gene{index}" for index in range(n_genes)])
    labels = obs[["animal", "condition", "layer"]].astype("category")
    rna = AnnData(sp.vstack(blocks), labels, var, obsm={SPATIAL: obs[["x", "y"]].to_numpy()})
    set_sections(tissue := join({"rna": rna}), "animal")
    return tissue

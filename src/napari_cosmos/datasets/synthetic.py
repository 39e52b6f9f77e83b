"""A synthetic section with RNA and protein, and a single-cell reference to match."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from ..data.tissue import SPATIAL
from ..histology import set_units
from ..io import join
from .anatomy import GERMINAL_CENTER, MANTLE, MUSCLE, REGIONS, STROMA, generate_cells

CELL_TYPES = [region.cell_type for region in REGIONS] + ["Macrophage", "Endothelial cell"]
SCATTERED_FRACTION = 0.08
# Micrometres of frame height for each square root of a cell, which puts cells 12 or so apart.
FRAME_SCALE = 12.0
CHUNK_SIZE = 20_000
# In each assay, the first region has the profile of the second.
INDISTINGUISHABLE_REGIONS = {"Gene": (GERMINAL_CENTER, MANTLE), "Protein": (MUSCLE, STROMA)}
MEAN_COUNTS = {"Gene": 0.5, "Protein": 25.0}
MARKER_FOLD = {"Gene": 4.0, "Protein": 3.0}


def synthetic_tissue(
    n_cells: int = 6000,
    *,
    n_genes: int = 300,
    n_proteins: int = 30,
    image: bool = True,
    seed: int = 0,
) -> MuData:
    """Generate a section of six regions, with RNA and protein counts.

    RNA does not distinguish the germinal centers from their mantles, and protein does not
    distinguish muscle from stroma, so only both together resolve every boundary. No real data is
    used.

    Parameters
    ----------
    n_cells
        Number of cells.
    n_genes
        Number of features of the `rna` modality.
    n_proteins
        Number of features of the `protein` modality.
    image
        Whether to render an H&E-like image into `uns["spatial"]`.
    seed
        Random seed.

    Returns
    -------
    A MuData with coordinates in micrometers, and the ground truth in `obs["region"]` and
    `obs["cell_type"]`.

    Examples
    --------
    >>> tissue = nc.datasets.synthetic_tissue(2000)
    """
    if min(n_cells, n_genes, n_proteins) < 1:
        raise CosmosError(f"{n_cells=}, {n_genes=} and {n_proteins=} must each be at least 1.")
    rng = np.random.default_rng(seed)
    xy, regions = generate_cells(n_cells, rng)
    scattered_types = rng.integers(len(REGIONS), len(CELL_TYPES), n_cells)
    types = np.where(rng.random(n_cells) < SCATTERED_FRACTION, scattered_types, regions)
    cells = _make_names("cell", n_cells, digits=len(str(n_cells)))

    rna = _generate_assay("Gene", n_genes, types, cells, rng)
    frame_height = FRAME_SCALE * np.sqrt(n_cells)
    rna.obsm[SPATIAL] = xy * frame_height
    rna.obs["region"] = pd.Categorical.from_codes(regions, [region.name for region in REGIONS])
    rna.obs["cell_type"] = pd.Categorical.from_codes(types, CELL_TYPES)
    protein = _generate_assay("Protein", n_proteins, types, cells, rng)
    tissue = join({"rna": rna, "protein": protein})
    set_units(tissue, 1)
    if image:
        from .histology import HEIGHT, render_histology

        images = {"hires": render_histology(xy, rng)}
        factors = {"tissue_hires_scalef": HEIGHT / frame_height}
        tissue.uns[SPATIAL] = {"synthetic": {"images": images, "scalefactors": factors}}
    return tissue


def synthetic_reference(n_cells: int = 2000, *, n_genes: int = 600, seed: int = 0) -> AnnData:
    """Generate a single-cell reference with the cell types of `synthetic_tissue`.

    Parameters
    ----------
    n_cells
        Number of cells.
    n_genes
        Number of genes. A gene that the tissue also has shares its expression profile.
    seed
        Random seed.

    Returns
    -------
    An AnnData of counts, with labels in `obs["cell_type"]`.
    """
    rng = np.random.default_rng([seed, 1])
    types = rng.integers(len(CELL_TYPES), size=n_cells)
    cells = _make_names("reference", n_cells, digits=len(str(n_cells)))
    reference = _generate_assay("Gene", n_genes, types, cells, rng, depth=3.0)
    reference.obs["cell_type"] = pd.Categorical.from_codes(types, CELL_TYPES)
    return reference


def _make_names(prefix: str, count: int, digits: int) -> pd.Index:
    return pd.Index([f"{prefix}{number:0{digits}d}" for number in range(1, count + 1)])


def _generate_profiles(assay: str, feature_count: int) -> np.ndarray:
    """Generate mean counts, cell types x features, independent of the panel size."""
    type_count = len(CELL_TYPES)
    rng = np.random.default_rng(list(assay.encode()))
    draws = rng.normal(size=(feature_count, type_count + 1)).T
    profiles = MEAN_COUNTS[assay] * np.exp(0.6 * draws[0] + 0.25 * draws[1:])
    # Features mark the types in turn; in a large panel most mark none.
    features = np.arange(feature_count)
    markers = features[(features < 4 * type_count) | (features % 5 == 0)]
    profiles[markers % type_count, markers] *= MARKER_FOLD[assay]
    target, source = INDISTINGUISHABLE_REGIONS[assay]
    profiles[target] = profiles[source]
    return profiles


def _generate_assay(
    assay: str,
    feature_count: int,
    types: np.ndarray,
    cells: pd.Index,
    rng: np.random.Generator,
    depth: float = 1.0,
) -> AnnData:
    profiles = _generate_profiles(assay, feature_count)
    blocks = []
    for block in np.array_split(types, max(len(types) * feature_count // (300 * CHUNK_SIZE), 1)):
        means = profiles[block] * rng.lognormal(np.log(depth), 0.3, (len(block), 1))
        counts = rng.poisson(means * rng.gamma(4, 1 / 4, means.shape))
        blocks.append(sp.csr_matrix(counts, dtype=np.float32))
    names = _make_names(assay, feature_count, digits=3 if assay == "Gene" else 2)
    return AnnData(sp.vstack(blocks), obs=pd.DataFrame(index=cells), var=pd.DataFrame(index=names))

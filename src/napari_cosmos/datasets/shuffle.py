"""The COSMOS paper's simulation of complementary modalities from one annotated section."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from ..core.normalization import normalize_depth
from ..data.tissue import SPATIAL
from ..io import join
from ..pp.kinds import detect


def shuffle_simulation(
    section: AnnData,
    annotation: str,
    shuffled: Sequence[Sequence[object]],
    *,
    noise: float = 0.05,
    seed: int = 0,
) -> MuData:
    """Simulate complementary modalities by shuffling cells within groups of regions.

    RNA counts are first normalized and log-transformed.

    Parameters
    ----------
    section
        An annotated AnnData, which is not changed.
    annotation
        The column of `obs` with the regions.
    shuffled
        For each modality, two or more regions whose cells exchange profiles at random.
    noise
        Every value is multiplied by 1 plus Gaussian noise with this standard deviation (equation 1
        of the COSMOS paper).
    seed
        Random seed.

    Returns
    -------
    A MuData with the modalities `omics1`, `omics2` and so on.

    Examples
    --------
    >>> tissue = nc.datasets.shuffle_simulation(cortex, "layer", [("L4", "L5"), ("L5", "L6")])
    """
    if annotation not in section.obs:
        raise CosmosError(f"annotation={annotation!r} is not one of {list(section.obs)}.")
    labels = section.obs[annotation]
    known_labels = labels.dropna().unique().tolist()
    for group in shuffled:
        if isinstance(group, str) or len(set(group)) < 2 or not set(group) <= set(known_labels):
            raise CosmosError(
                f"Each group of shuffled needs two or more of {known_labels}, not {group!r}."
            )
    values = sp.csr_array(section.X, dtype=np.float32, copy=True)
    values.eliminate_zeros()
    if detect(section) == "rna":
        values = normalize_depth(values).log1p()

    rng = np.random.default_rng(seed)
    copies = {}
    for number, group in enumerate(shuffled, start=1):
        rows = np.arange(section.n_obs)
        is_shuffled = labels.isin(group).to_numpy()
        rows[is_shuffled] = rng.permutation(rows[is_shuffled])
        matrix = sp.csr_matrix(values[rows])
        matrix.data *= 1 + rng.normal(0, noise, matrix.nnz)
        copies[f"omics{number}"] = AnnData(
            matrix,
            obs=pd.DataFrame({annotation: labels}),
            var=section.var.copy(),
            obsm={key: section.obsm[key] for key in {SPATIAL} & set(section.obsm)},
            uns={key: section.uns[key] for key in {SPATIAL} & set(section.uns)},
        )
    return join(copies)

"""The UMAP of an embedding."""

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from ..core.progress import progress_range
from ..data.columns import get_embedding
from ..data.tissue import EMBEDDING, RECORD, ResultKeys, check_key_added
from ..external.umap_layout import MAX_CELL_COUNT, NEIGHBOR_COUNT, compute_umap
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from .results import select_run

INTERPOLATION_NEIGHBOR_COUNT = 3


def get_umap_key(embedding: str) -> str:
    return f"{embedding.replace('/', '_')}_umap"


@operation(reads=["{embedding}"])
def umap(
    tissue: MuData,
    embedding: str = EMBEDDING,
    *,
    seed: int = 0,
    key_added: str | None = None,
    progress: bool | None = None,
) -> ResultUpdate:
    """Compute the UMAP of an embedding.

    Above 15,000 cells, a sample is laid out and the rest are placed among their nearest.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    embedding
        A key of `obsm`, or a modality's as in "rna:X_pca".
    seed
        The random seed.
    key_added
        A prefix: writes `obsm["X_<key_added>_umap"]`. The default `embedding` is then that of the
        run with this prefix, if there is one.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Notes
    -----
    Writes `obsm["<embedding>_umap"]`.

    Examples
    --------
    >>> nc.tl.umap(tissue, key_added="mine")
    >>> nc.pl.umap(tissue, "mine_domain", embedding="X_mine")
    """
    from ..core.stabmap.search import find_nearest

    prefix = check_key_added(tissue, key_added, RECORD)
    key = get_umap_key(ResultKeys(prefix).embedding if key_added else embedding)
    if embedding == EMBEDDING:
        embedding = select_run(tissue, prefix).embedding
    cells, points = get_embedding(tissue, embedding)
    if len(cells) <= NEIGHBOR_COUNT:
        raise CosmosError(f"A UMAP needs more than {NEIGHBOR_COUNT} cells, not {len(cells)}.")
    points = points.astype(np.float32)
    sample_indices = np.sort(np.random.default_rng(seed).permutation(len(cells))[:MAX_CELL_COUNT])
    sample = points[sample_indices]
    with progress_range(0, 0.8):
        layout = compute_umap(sample, "euclidean", seed)
    if len(sample) < len(cells):
        with progress_range(0.8, 1):
            neighbor_indices = find_nearest(points, sample, INTERPOLATION_NEIGHBOR_COUNT)
        sample_layout, layout = layout, np.median(layout[neighbor_indices], axis=1)
        layout[sample_indices] = sample_layout
    table = pd.DataFrame(layout, cells)

    def write_layout(target: MuData) -> None:
        target.obsm[key] = table.reindex(target.obs_names).to_numpy(copy=True)

    return FunctionUpdate(write_layout)

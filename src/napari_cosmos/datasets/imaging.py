"""The synthetic tissue as an imaging platform writes it."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import shapely
from scipy import ndimage

from ..core.errors import CosmosError
from ..data.outlines import pack_polygons
from ..data.polygon_raster import fill_polygons
from ..data.tissue import coordinates, estimate_spacing
from .synthetic import synthetic_tissue

PIXEL_MICRONS = 1.0
NUCLEUS_SCALE = 0.5
LOW_QUALITY_FRACTION = 0.1


def write_synthetic_xenium(
    directory: str | os.PathLike[str], n_cells: int = 3000, *, n_genes: int = 100, seed: int = 0
) -> Path:
    """Write `synthetic_tissue` in Xenium's layout, with outlines, channels and transcripts.

    Parameters
    ----------
    directory
        A new or empty directory.
    n_cells, n_genes, seed
        As for `synthetic_tissue`. Its proteins become the channels of the image, after DAPI.

    Returns
    -------
    The directory, for `nc.read` or `nc.view`.
    """
    import tifffile

    (root := Path(directory).expanduser()).mkdir(parents=True, exist_ok=True)
    if any(root.iterdir()):
        raise CosmosError(f"directory={str(root)!r} is not empty.")
    tissue = synthetic_tissue(n_cells, n_genes=n_genes, n_proteins=12, image=False, seed=seed)
    rng, names, xy = np.random.default_rng(seed), tissue.obs_names, coordinates(tissue)
    territories = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(xy), ordered=True))
    discs = shapely.buffer(shapely.points(xy), 0.7 * estimate_spacing(xy), quad_segs=4)
    offsets = 0.93 * (
        pack_polygons(shapely.intersection(territories, discs)).vertices - xy[:, None]
    )
    cells = pd.DataFrame({"cell_id": names, "x_centroid": xy[:, 0], "y_centroid": xy[:, 1]})
    cells.to_parquet(root / "cells.parquet")
    shape, labels = tuple(np.ceil(xy.max(axis=0)[::-1] / PIXEL_MICRONS).astype(int) + 32), {}
    for kind, scale in {"cell": 1, "nucleus": NUCLEUS_SCALE}.items():
        vertices = xy[:, None] + scale * offsets
        table = pd.DataFrame(vertices.reshape(-1, 2), columns=["vertex_x", "vertex_y"])
        table.assign(cell_id=names.repeat(offsets.shape[1])).to_parquet(
            root / f"{kind}_boundaries.parquet"
        )
        labels[kind] = fill_polygons(vertices / PIXEL_MICRONS - 0.5, shape)

    levels = np.vstack([tissue["protein"].X.toarray(), np.zeros(tissue["protein"].n_vars)])
    planes = [150.0 * (labels["nucleus"] >= 0), *(each[labels["cell"]] for each in levels.T)]
    pixels = np.array([ndimage.gaussian_filter(20 * each, 0.6) for each in planes], np.uint16)
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", *tissue["protein"].var_names]}}
    tifffile.imwrite(
        root / "morphology_focus.ome.tif", pixels, metadata=metadata, compression="zlib"
    )
    (root / "experiment.xenium").write_text(json.dumps({"pixel_size": PIXEL_MICRONS}))

    counts, genes = tissue["rna"].X.tocoo(), tissue["rna"].var_names
    rows, columns = (each.repeat(counts.data.astype(int)) for each in (counts.row, counts.col))
    # Low-quality molecules are in the table, and not in the matrix.
    extra = rng.integers(len(rows), size=int(LOW_QUALITY_FRACTION * len(rows)))
    quality = np.r_[np.full(len(rows), 40.0), np.full(len(extra), 10.0)]
    rows, columns = np.r_[rows, rows[extra]], np.r_[columns, columns[extra]]
    weights = rng.dirichlet(np.full(offsets.shape[1], 0.08), len(rows))
    x, y = (xy[rows] + 0.95 * np.einsum("nv,nvd->nd", weights, offsets[rows])).T
    molecules = {"feature_name": genes[columns], "x_location": x, "y_location": y, "qv": quality}
    pd.DataFrame(molecules | {"cell_id": names[rows]}).to_parquet(root / "transcripts.parquet")
    (matrix := root / "cell_feature_matrix").mkdir()
    scipy.io.mmwrite(matrix / "matrix.mtx", counts.T, field="integer")
    (matrix / "barcodes.tsv").write_text("\n".join(names))
    (matrix / "features.tsv").write_text("\n".join(f"{g}\t{g}\tGene Expression" for g in genes))
    return root

"""Each public sample opens with the values of its own files, or gets the true cause."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from support import DATA, needs_data

import napari_cosmos as nc

pytestmark = [needs_data, pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")]
FORMATS = DATA / "formats"
VISIUM, COSMX = (
    ("pxl_col_in_fullres", "pxl_row_in_fullres"),
    ("CenterX_global_px", "CenterY_global_px"),
)
# The shape, the kind, and the file and columns of the coordinates.
SECTIONS = {
    "cosmx": ((27, 950), "rna", "*metadata_file.csv", COSMX),
    "cosmx_protein": ((1793, 62), "protein", "*metadata_file.csv", COSMX),
    "cosmx_rna_polygons": ((905, 1000), "rna", "*metadata_file.csv", COSMX),
    "dbit": ((2130, 15880), "rna", None, None),
    "giotto_multisample": ((2327, 1255), "rna", "spatial_locs.txt", ("sdimx", "sdimy")),
    "h5ad_old/squidpy_visium": ((49, 1999), "normalized", None, None),
    "mcmicro_cycif": ((11201, 9), "protein", "*cell.csv", ("X_centroid", "Y_centroid")),
    "merscope": ((1058, 49), "rna", "cell_metadata.csv", ("center_x", "center_y")),
    "merscope_vpt_images": ((94, 259), "rna", None, None),
    "seurat_rds": ((12, 5), "rna", "../spaceranger_v2_toy/*/*/tissue_positions.csv", VISIUM),
    "slideseq_cerebellum_tiny": ((100, 378), "rna", "Bead*", ("xcoord", "ycoord")),
    "spaceranger_v1": ((100, 100), "rna", "*/tissue_positions_list.csv", (5, 4)),
    "spaceranger_v1_raw_mtx": ((22, 49), "rna", "*/*/tissue_positions_list.csv", (5, 4)),
    "spaceranger_v2_toy": ((12, 5), "rna", "*/*/tissue_positions.csv", VISIUM),
    "spatialdata/blobs.zarr": ((10, 3), None, None, None),
    "spatialdata/blobs_v3.zarr": ((10, 3), None, None, None),
    "st_legacy": ((181, 15721), "rna", "*selection.tsv", ("pixel_x", "pixel_y")),
    "steinbock": ((55, 5), "protein", "regionprops*", ("centroid-1", "centroid-0")),
    "stereoseq_gem": ((36, 10631), "rna", None, None),
    "visium_hd_seurat": ((1368, 100), "rna", "*/*008um/*/*.parquet", VISIUM),
    "visium_hd_visiumio": ((10, 10), "rna", "*/*/*/*.parquet", VISIUM),
    "xenium": ((526, 27), "rna", "cells.csv.gz", ("x_centroid", "y_centroid")),
}
ERRORS = {
    "cellranger_v1_v3": "holds several datasets",
    "cellranger_v3_antibody_mtx": "no coordinates .* cellranger_v3_antibody_mtx",
    "cosmx_giotto_mini": "of CosMx, but no exprMat_file.csv",
    "h5ad_old": "holds several datasets",
    "h5mu": "holds several datasets",
    "merscope_hdf5_boundaries": "feature_data_1.hdf5 of MERSCOPE, but no cell_by_gene.csv",
    "multiome_h5_genes_only": "no coordinates .* pbmc_granulocyte_ff_bc_ex.h5",
    "spatialdata": "holds several datasets",
}


def read_positions(path, columns):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)[list(columns)].to_numpy()
    separator = {".txt": " ", ".tsv": "\t"}.get(path.suffix, ",")
    header = 0 if isinstance(columns[0], str) else None
    return pd.read_csv(path, sep=separator, header=header)[list(columns)].to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("name", SECTIONS)
def test_read_real_section_matches_its_files(name):
    shape, kind, pattern, columns = SECTIONS[name]
    tissue = nc.read(FORMATS / name)
    ((modality, assay),) = tissue.mod.items()
    assert assay.shape == shape
    assert kind in (None, nc.pp.detect(assay, modality))
    if pattern is not None:
        (path,) = (FORMATS / name).glob(pattern)
        expected = read_positions(path, columns) * ([1, -1] if columns == COSMX else 1)
        distances, _ = KDTree(expected).query(tissue.obsm["spatial"])
        assert distances.max() < 1e-6


@pytest.mark.parametrize("name", ERRORS)
def test_read_real_directory_names_cause(name):
    with pytest.raises(nc.CosmosError, match=ERRORS[name]):
        nc.read(FORMATS / name)


def test_read_real_gem_keeps_each_count():
    (path,) = (FORMATS / "stereoseq_gem").iterdir()
    table = pd.read_csv(path, sep="\t")
    bins = (table["x"] // 50 * 50).astype(str) + "_" + (table["y"] // 50 * 50).astype(str)
    expected = table.pivot_table("MIDCounts", bins, "geneID", "sum", fill_value=0)
    (assay,) = nc.read(path).mod.values()
    np.testing.assert_array_equal(assay.X.toarray(), expected.loc[assay.obs_names, assay.var_names])


@pytest.mark.parametrize("pattern", ["cell_boundaries.parquet", "cell_boundaries"])
def test_read_real_merscope_polygons_match_metadata(tmp_path, pattern):
    for name in (pattern, "cell_by_gene.csv"):
        source = FORMATS / "merscope" / name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name)
    tissue = nc.read(tmp_path)
    expected = nc.read(FORMATS / "merscope")[tissue.obs_names].obsm["spatial"]
    assert tissue.n_obs >= 80
    assert np.median(np.linalg.norm(tissue.obsm["spatial"] - expected, axis=1)) < 1


@pytest.mark.parametrize("name", ["xenium", "cosmx_protein"])
def test_write_keeps_real_cell_metadata(tmp_path, name):
    nc.write(tissue := nc.read(FORMATS / name), tmp_path / "result.h5mu")
    column = "cell_area" if name == "xenium" else "Mean.PanCK"
    assert list(nc.read(tmp_path / "result.h5mu").obs[column]) == list(tissue.obs[column])

"""Helpers that several test files use."""

from pathlib import Path

import imageio.v3
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import skimage.draw
from anndata import AnnData
from napari.layers import Layer
from sklearn.metrics import adjusted_rand_score

import napari_cosmos as nc
from napari_cosmos.layers.points import build_layer_data

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")

# A short schedule, for tests that are not about accuracy.
FAST_SETTINGS = {"n_models": 1, "wnn_epoch": 8, "max_epochs": 14}
RESULTS = [
    "cosmos_domain",
    "cosmos_domain_confidence",
    "cosmos_weight_protein",
    "cosmos_weight_rna",
    "cosmos_pseudotime",
]
INJECTION_STRINGS = ["=1+1", "<b>", "$x$", '"); boom(']
STABMAP_COLUMNS = ["stabmap_cell_type", "stabmap_cell_type_confidence"]


def list_case_files(case):
    return sorted((DATA / "domains" / case).glob("*.h5ad"))


def read_case_truth(case):
    return pd.read_csv(DATA / "domains" / case / "truth.csv", dtype=str).set_index("cell")["region"]


def compute_ari(truth, predicted):
    """Return the adjusted Rand index on annotated cells, matched by name."""
    truth = truth.dropna()
    return adjusted_rand_score(truth, predicted[truth.index])


def build_assay(values, features=None):
    assay = AnnData(values)
    assay.obs_names = [f"c{row:04d}" for row in range(assay.n_obs)]
    assay.var_names = features or [f"f{column:04d}" for column in range(assay.n_vars)]
    return assay


def compute_label_accuracy(tissue):
    """Return the label accuracy, merging the two B cell types, which RNA cannot distinguish."""
    truth, predicted = (
        tissue.obs[column].astype(str).str.replace(r".* B cell", "B cell", regex=True)
        for column in ("cell_type", "stabmap_cell_type")
    )
    return (truth == predicted).mean()


def add_chimera_samples(reference, rates, planted=0.0, seed=0):
    """Add samples of alternating genotype; `planted` raises mutant T cells' marking rate."""
    rng = np.random.default_rng(seed)
    sample = rng.integers(len(rates), size=reference.n_obs)
    mutant = sample % 2 == 1
    probability = np.array(rates)[sample] + planted * (
        mutant & (reference.obs["cell_type"] == "T cell")
    )
    reference.obs["sample"] = [f"embryo{index}" for index in sample]
    reference.obs["genotype"] = np.where(mutant, "mutant", "control")
    reference.obs["tomato"] = rng.random(reference.n_obs) < probability
    return reference


def write_matrix_market(directory, counts, barcodes, features):
    """Write Cell Ranger 3's matrix directory; `features` are rows of id, name and type."""
    directory.mkdir(parents=True)
    pd.Series(barcodes).to_csv(directory / "barcodes.tsv.gz", header=False, index=False)
    pd.DataFrame(features).to_csv(
        directory / "features.tsv.gz", sep="\t", header=False, index=False
    )
    scipy.io.mmwrite(directory / "matrix.mtx", scipy.sparse.coo_array(np.transpose(counts)))


def write_space_ranger(outs):
    """Write CytAssist output of four spots; the three in the tissue lie on distinct colors."""
    features = [("E1", "CD4", "Gene Expression"), ("E2", "TBCE", "Gene Expression")]
    features += [("E3", "TBCE", "Gene Expression"), ("CD4", "CD4", "Antibody Capture")]
    counts = np.arange(16).reshape(4, 4)
    write_matrix_market(outs / "raw_feature_bc_matrix", counts, list("ABCD"), features)
    (spatial := outs / "spatial").mkdir()
    (spatial / "tissue_positions.csv").write_text(
        "barcode,in_tissue,array_row,array_col,pxl_row_in_fullres,pxl_col_in_fullres\n"
        "C,1,0,0,300,100\nA,1,0,1,100,700\nD,0,1,0,50,50\nB,1,1,1,340,520\n"
    )
    (spatial / "scalefactors_json.json").write_text('{"tissue_hires_scalef": 0.1}')
    image = np.full((45, 80, 3), 255, np.uint8)
    for channel, (row, column) in enumerate([(10, 70), (34, 52), (30, 10)]):
        image[row - 1 : row + 2, column - 1 : column + 2] = 255 * np.eye(3)[channel]
    imageio.v3.imwrite(spatial / "tissue_hires_image.png", image)
    return outs


def build_coordinate_image(height=60, width=100):
    """Return an image whose red channel is the column index, and green the row index."""
    rows, columns = np.indices((height, width))
    return np.dstack([columns, rows, np.full_like(rows, 99)]).astype(np.uint8)


def sample_image_at_cells(tissue, name=None):
    """Return the (column, row) of `build_coordinate_image` that napari draws at each cell."""
    *images, points = (Layer.create(*layer) for layer in build_layer_data(tissue))
    image = next(layer for layer in images if name in (None, layer.name))
    pixels = np.asarray(image.data[0] if image.multiscale else image.data)
    pixel_indices = [image.world_to_data(points.data_to_world(point)) for point in points.data]
    values = pixels[tuple(np.rint(pixel_indices).astype(int).T)]
    return values[:, :2].tolist() if values.ndim == 2 else values.tolist()


def build_stained_section(seed=0):
    """Return an asymmetric H&E-like image with nuclei on its left, and spots that cover it."""
    rng = np.random.default_rng(seed)
    corners = [(40, 50), (330, 30), (360, 110), (190, 130), (170, 230), (70, 200)]
    mask = skimage.draw.polygon2mask((260, 400), np.array(corners)[:, ::-1])
    pixels = np.where(mask[..., None], [225, 140, 190], [243, 240, 244])
    pixels[mask & (rng.random(mask.shape) < 0.3) & (np.arange(400) < 150)] = [70, 40, 130]
    spots = np.argwhere(mask[::8, ::8])[:, ::-1] * 8.0
    return (pixels + rng.integers(-5, 6, pixels.shape)).astype(np.uint8), spots


def build_tissue_at(xy):
    assay = build_assay(np.random.default_rng(0).poisson(3, (len(xy), 12)).astype(np.float32))
    assay.obsm["spatial"] = np.asarray(xy, float)
    return nc.io.join({"rna": assay})


def build_square_grid(side):
    return np.indices((side, side)).reshape(2, -1).T.astype(float)


def build_grid_section(side=6, shift=0, seed=0):
    """Return spots 10 pixels apart on an image, with fixed names and coordinates."""
    assay = build_assay(np.random.default_rng(seed).poisson(3, (side**2, 12)).astype(np.float32))
    assay.obsm["spatial"] = 10 * build_square_grid(side) + 5
    assay.obs["half"] = np.where(assay.obsm["spatial"][:, 0] < 10 * (2 + seed), "left", "right")
    image = build_coordinate_image(10 * side + 4, 10 * side + 8) + np.uint8(shift)
    assay.uns["spatial"] = {
        "slide": {"images": {"hires": image}, "scalefactors": {"tissue_hires_scalef": 1}}
    }
    return assay


def build_grid_sections(names=("s10", "s2")):
    """Return joined sections; the image of section n is `build_coordinate_image` plus 50 n."""
    assays = {name: build_grid_section(shift=50 * n, seed=n) for n, name in enumerate(names)}
    return nc.io.join_sections({name: nc.io.join({"rna": a}) for name, a in assays.items()})

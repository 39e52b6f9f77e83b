"""Quality metrics and filters, through the API and the command line's reading options."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData

import napari_cosmos as nc
from napari_cosmos.pipeline.execution import read_tissue
from napari_cosmos.pp.quality_metrics import suggest_limits

GENES = ["mt-Co1", "MT-ND1", "MT2A", "Actb", "Mbp", "Gfap", "Aqp4", "Rare", "NegControlProbe_00001"]
ANTIBODIES = ["CD3_TotalSeqB", "CD8_TotalSeqB", "CD19_TotalSeqB", "IgG1_control_TotalSeqB"]
pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")


@pytest.fixture
def assay():
    rng, names = np.random.default_rng(0), [*GENES, *ANTIBODIES]
    counts = rng.poisson([0.02 if name == "Rare" else 4 for name in names], (200, len(names)))
    types = ["Gene Expression"] * len(GENES) + ["Antibody Capture"] * len(ANTIBODIES)
    obs = pd.DataFrame({"cell_area": rng.uniform(10, 100, 200)}).rename(index="c{}".format)
    var = pd.DataFrame({"feature_types": types}, names)
    return AnnData(
        sp.csr_matrix(counts, dtype="f4"), obs, var, obsm={"spatial": rng.random((200, 2))}
    )


def test_qc_metrics_match_scanpy(assay):
    table = nc.pp.calculate_qc_metrics(tissue := nc.read(assay))
    genes, counts = assay[:, :8].copy(), assay.to_df()
    genes.var["mt"] = [True, True, *[False] * 6]
    genes.X = genes.X.toarray()
    expected, _ = sc.pp.calculate_qc_metrics(genes, qc_vars=["mt"], percent_top=None)
    np.testing.assert_allclose(table["rna_counts"], expected["total_counts"])
    np.testing.assert_allclose(table["rna_features"], expected["n_genes_by_counts"])
    np.testing.assert_allclose(
        100 * table["rna_mitochondrial_fraction"], expected["pct_counts_mt"], 1e-5
    )
    for modality, names in {"rna": GENES, "protein": ANTIBODIES}.items():
        fraction = counts[names[-1]] / counts[names].sum(axis=1)
        np.testing.assert_allclose(table[f"{modality}_control_fraction"], fraction, 1e-5)
    np.testing.assert_allclose(table["area"], assay.obs["cell_area"])
    assert nc.pp.calculate_qc_metrics(tissue, by_section=True)["cell_count"].item() == 200
    assert nc.pl.qc_metrics(tissue, "area").axes[0].patches[0].get_data().values.sum() == 200


def test_filters_record_each_rule_and_survive_saving(assay, tmp_path):
    table = nc.pp.calculate_qc_metrics(tissue := nc.read(assay))
    limits = {"min_counts": 25, "max_counts": {"protein": 16}, "max_area": 90, "exclude": ["c1"]}
    masks = [table["rna_counts"] < 25, table["protein_counts"] > 16, table["area"] > 90]
    filtered = nc.pp.filter_features(nc.pp.filter_cells(tissue, **limits), min_cells=20)
    nc.write(filtered, tmp_path / "out.h5mu")
    reopened = nc.read(tmp_path / "out.h5mu")
    assert list(reopened.obs_names) == [n for n in table.index[~np.any(masks, 0)] if n != "c1"]
    assert list(reopened["rna"].var_names) == GENES[:7]
    assert list(nc.pp.list_filters(reopened)["removed"]) == [*map(sum, masks), 1, 1]
    assert (tissue.shape, len(nc.pp.list_filters(tissue))) == ((200, 11), 0)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"max_mitochondrial_fraction": 20}, "from 0 to 1, not 20"),
        ({"max_mitochondrial_fraction": {"protein": 0.2}}, "protein has no"),
        ({"min_counts": {"atac": 1}}, "no modality 'atac'"),
        ({"min_counts": "many"}, "must be a number"),
        ({"min_counts": 1000}, "200 by min_counts"),
    ],
)
def test_filter_cells_refuses_invalid_limit(assay, limits, message):
    with pytest.raises(nc.CosmosError, match=message):
        nc.pp.filter_cells(nc.read(assay), **limits)


def test_reading_options_apply_the_same_filters(assay, tmp_path):
    assay.write(path := tmp_path / "section.h5ad")
    covariates = {"age": "12", "mouse": "007"}
    tissue = read_tissue([path], min_depth={"rna": 25}, max_area=90, covariate=covariates)
    expected = nc.pp.filter_cells(nc.read(path), min_counts=25, max_area=90)
    assert list(tissue.obs_names) == list(expected.obs_names)
    assert list(tissue.obs[["age", "mouse"]].iloc[0]) == [12, "007"]


def test_suggested_limits_separate_outliers():
    depths = pd.Series([*np.random.default_rng(0).lognormal(8, 0.2, 300), 20, 200_000])
    assert list(depths.index[~depths.between(*suggest_limits("counts", depths))])[-2:] == [300, 301]
    assert depths.between(*suggest_limits("counts", depths)).sum() >= 298


@pytest.mark.parametrize("slot", ["layers", "raw"])
def test_metrics_and_filters_use_the_counts_behind_normalized_values(assay, slot):
    genes = assay[:, :8].copy()
    expected, totals = nc.pp.calculate_qc_metrics(genes), genes.to_df().sum()
    if slot == "raw":
        genes.raw = genes.copy()
    else:
        genes.layers["counts"] = genes.X.copy()
    genes.X = genes.X.log1p()
    pd.testing.assert_frame_equal(nc.pp.calculate_qc_metrics(genes), expected)
    filtered = nc.pp.filter_features(genes[:, 2:].copy(), min_counts=500)
    assert list(filtered.var_names) == list(totals[2:].index[totals[2:] >= 500])

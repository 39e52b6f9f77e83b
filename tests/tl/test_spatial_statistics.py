"""Autocorrelation, distances, ligand-receptor pairs and agreement, against direct formulas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from scipy.spatial.distance import cdist

import napari_cosmos as nc
from napari_cosmos.core import adjacency
from napari_cosmos.core.statistics import autocorrelation
from napari_cosmos.pl.report_sections import build_spatial_sections
from napari_cosmos.tl.feature_values import build_profiles

CELL_COUNT = 500


@pytest.fixture(autouse=True)
def disable_tie_tolerance(monkeypatch):
    monkeypatch.setattr(adjacency, "TIE_TOLERANCE", 0)


def build_halves(genes, cell_count=CELL_COUNT, rate=2.0):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 100, (cell_count, 2))
    obs = pd.DataFrame({"side": np.where(xy[:, 0] < 50, "left", "right")}).rename(index=str)
    counts = rng.poisson(rate, (cell_count, len(genes))).astype("f4")
    return AnnData(counts, obs, pd.DataFrame(index=genes), obsm={"spatial": xy})


def find_neighbors(xy):
    return cdist(xy, xy).argsort(axis=1)[:, 1:7]


def test_morans_i_matches_formula_and_permutations(monkeypatch):
    monkeypatch.setattr(autocorrelation, "BLOCK_VALUE_COUNT", 1)
    rna = build_halves([f"Gene{n}" for n in range(20)])
    rna.X[rna.obs["side"] == "left", 3] += 3
    rna.X[:, 5] = 0
    tissue = nc.io.join({"rna": rna})
    table = nc.tl.find_spatially_variable_features(tissue)
    values, neighbors = (
        build_profiles(tissue)[0].values.toarray(),
        find_neighbors(rna.obsm["spatial"]),
    )

    def compute_morans_i(x):
        x = x - x.mean(axis=0)
        return (x * x[neighbors].mean(axis=1)).sum(axis=0) / (x * x).sum(axis=0)

    assert (table["feature"].iloc[0], table["feature"].iloc[-1]) == ("Gene3", "Gene5")
    assert list(table["feature"][table["fdr"] < 0.01]) == ["Gene3"]
    rows = table.set_index("feature").loc[["Gene0", "Gene3"]]
    assert list(rows["morans_i"]) == pytest.approx(compute_morans_i(values[:, [0, 3]]), abs=1e-5)
    null = compute_morans_i(np.random.default_rng(0).permuted(values[:, [3] * 2000], axis=0))
    expected = (rows["morans_i"]["Gene3"] - null.mean()) / null.std()
    assert rows["score"]["Gene3"] == pytest.approx(expected, rel=0.06)
    assert (
        nc.pl.spatially_variable_features(table).axes[0].get_yticklabels()[0].get_text() == "Gene3"
    )


def test_morans_i_is_calibrated_for_rare_features():
    rng = np.random.default_rng(0)
    values = sp.csr_array(rng.poisson(0.005, (2000, 3000)), dtype=np.float32)
    xy, sections = rng.random((2000, 2)), [np.arange(2000)]
    assert (autocorrelation.compute_morans_i(values, xy, sections, 6)[2] < 0.001).mean() < 0.004


def test_morans_i_ignores_differences_between_sections():
    table = nc.tl.find_spatially_variable_features(
        nc.datasets.synthetic_cohort(n_cells=200, n_genes=60), {"layer": "Cortex"}
    )
    assert abs(table["morans_i"].median()) < 0.02
    assert (table["p"] < 0.05).mean() < 0.15


def test_co_occurrence_matches_pairwise_distances():
    rna = build_halves(["a", "b"])
    table = nc.tl.compute_co_occurrence(rna, "side", radii=[20, 5])
    is_near = (cdist(*[rna.obsm["spatial"]] * 2) <= 20) & ~np.eye(CELL_COUNT, dtype=bool)
    is_left = (rna.obs["side"] == "left").to_numpy()
    near_left = is_near[is_left][:, ~is_left].sum() / is_near[is_left].sum()
    row = table.loc["left"].query("neighbour == 'right' and radius == 20")
    assert row["ratio"].item() == pytest.approx(
        near_left * is_near.sum() / is_near[:, ~is_left].sum()
    )
    assert nc.pl.co_occurrence(table, "left").axes[0].lines[2].get_ydata()[1] == row["ratio"].item()


def test_border_distance_is_signed_and_in_microns():
    rna = build_halves(["a", "b"], 900)
    rna.obsm["spatial"] = np.indices((30, 30), float).reshape(2, -1).T
    rna.obs["side"] = np.where(rna.obsm["spatial"][:, 0] < 10, "left", "right")
    nc.histology.set_units(rna, 4)
    nc.tl.measure_border_distance(rna, {"side": "left"})
    np.testing.assert_allclose(rna.obs["border_distance"], 4 * (rna.obsm["spatial"][:, 0] - 9.5))
    distances, proportions = nc.pl.border_profile(rna, "side").axes[0].lines[1].get_data()
    np.testing.assert_array_equal(proportions, distances < 0)
    with pytest.raises(nc.CosmosError, match="no border"):
        nc.tl.measure_border_distance(rna, list(rna.obs_names))


def test_ligand_receptor_pairs_need_both_partners_at_the_contact(tmp_path):
    rna = build_halves(["Cxcl12", "Cxcr4", "Itga4", "Itgb1", *(f"Gene{n}" for n in range(30))])
    is_left = (rna.obs["side"] == "left").to_numpy()
    rna.X[is_left, 0] += 6
    rna.X[~is_left, 1:3] += 6
    text = "Pairs\n\nLigand;Receptor\nCXCL12;CXCR4\nCXCL12;ITGA4_ITGB1\nCXCL12;ACKR3\n"
    (path := tmp_path / "pairs.csv").write_text(text)
    tissue = nc.io.join({"rna": rna})
    with pytest.warns(nc.CosmosWarning, match="2 of 3 pairs"):
        table = nc.tl.score_ligand_receptor_pairs(tissue, path, "side")
    found = table[table["fdr"] < 0.05]
    assert found[["receptor", "sender"]].to_numpy().tolist() == [["CXCR4", "left"]]
    is_linked = np.zeros((CELL_COUNT, CELL_COUNT), bool)
    np.put_along_axis(is_linked, find_neighbors(rna.obsm["spatial"]), True, axis=1)
    is_touching = is_left & (is_linked | is_linked.T)[:, ~is_left].any(axis=1)
    expected = build_profiles(tissue)[0].values.toarray()[is_touching, 0].mean()
    assert found["ligand_mean"].item() == pytest.approx(expected, rel=1e-5)
    assert (
        nc.pl.ligand_receptor_pairs(table).axes[0].images[0].get_array()[0, 0]
        == found["score"].item()
    )


@pytest.mark.parametrize(
    ("name", "features", "partner"),
    [
        ("protein", ["CD45_TotalSeqB", "CD19", "EpCAM"], "CD45_TotalSeqB"),
        ("atac", ["chr1:5000-5500", "chr1:90000-90500", "chr2:5000-5500"], "chr1:5000-5500"),
    ],
)
def test_correlate_modalities_matches_pandas(name, features, partner):
    rna, other = build_halves(["PTPRC", "ACTB", "GAPDH", "MBP"]), build_halves(features)
    rna.var["interval"] = ["chr1:900-901", "chr3:5-6", "chr4:5-6", "NA"]
    other.X[:, 0] += 2 * rna.X[:, 0] * (rna.obs["side"] == "left")
    tissue = nc.io.join({"rna": rna, name: other})
    table = nc.tl.correlate_modalities(tissue, "side")
    assert table["partner"].to_dict() == {"PTPRC (rna)": f"{partner} ({name})"}
    x, y = (
        pd.Series(each.values.toarray()[:, 0], rna.obs_names) for each in build_profiles(tissue)
    )
    expected = [x.corr(y), *x.groupby(rna.obs["side"]).corr(y)]
    assert list(table.iloc[0, 1:]) == pytest.approx(expected, abs=1e-5)
    assert nc.pl.modality_correlations(table).axes[0].images[0].get_array().shape == (1, 3)
    nc.tl.map_disagreement(tissue, "PTPRC", partner)
    means = tissue.obs.groupby("side")["modality_disagreement"].mean()
    assert means["left"] < -0.3 < 0.3 < means["right"]


def test_ligand_receptor_pairs_use_the_modality_and_columns_that_hold_them():
    assays = {"protein": build_halves(["CD3", "CD8"]), "rna": build_halves(["Cxcl12", "Cxcr4"])}
    row = {"source": "T", "target": "B", " Ligand": "CXCL12 ", "receptor_complex": "CXCR4"}
    table = nc.tl.score_ligand_receptor_pairs(nc.io.join(assays), pd.DataFrame([row]), "side")
    assert set(table.index) == {"CXCL12 → CXCR4"}


def test_report_explains_a_missing_autocorrelation():
    (section,) = build_spatial_sections(nc.io.join(build_halves(["A", "B"], 3)), None)
    assert "needs 4 cells" in section.text


def test_border_profile_refuses_labels_as_distances():
    with pytest.raises(nc.CosmosError, match="'side' holds labels"):
        nc.pl.border_profile(build_halves(["A", "B"]), "A", "side")

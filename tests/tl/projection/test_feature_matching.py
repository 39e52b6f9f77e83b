import numpy as np
import pytest
from support import DATA, build_assay, needs_data

import napari_cosmos as nc


def make_assay(features, **columns):
    assay = build_assay(np.random.default_rng(0).poisson(3, (20, len(features))), list(features))
    for column, values in columns.items():
        assay.var[column] = values
    return assay


def find_matches(datasets, **options):
    matches = nc.tl.connections(datasets, **options).matches()
    return set(zip(matches["feature"], matches["other_feature"], strict=True))


def is_match(family, first, second):
    datasets = {"a": make_assay([first]), "b": make_assay([second])}
    return bool(find_matches(datasets, preparation=dict.fromkeys(datasets, family)))


@pytest.mark.parametrize(
    ("family", "first", "second"),
    [
        ("rna", "Cux2", "CUX2"),
        ("rna", "mt-Atp6", "mt.Atp6"),
        ("rna", "Gad1 ", "gad1"),
        ("rna", "ENSG00000122585.8", "ENSG00000122585"),
        ("rna", "ENSG00000122585_NPY", "Npy"),
        ("rna", "NPY|ENSG00000122585", "Npy"),
        ("peaks", "chr1:100-200", "chr1_100_200"),
        ("protein", "CD3_TotalSeqB", "CD3"),
        ("protein", "TotalSeqA-CD3", "adt_CD3"),
        ("protein", "Hu.CD4_RPA.T4", "anti-human CD4"),
        ("protein", "B7-H1 (PD-L1)", "PDL1"),
        ("protein", "B7-H1 (PD-L1)", "CD274_TotalSeqC"),
        ("protein", "CD138-1(Syndecan-1)", "SDC1"),
        ("protein", "CD57_Recombinant", "cd57"),
        ("protein", "CD45-RA", "CD45RA"),
        ("protein", "CD4-1", "CD4"),
        ("protein", "CD8\u03b1", "CD8a"),
    ],
)
def test_connections_matches_spelling_variants(family, first, second):
    assert is_match(family, first, second)
    assert is_match(family, second, first)


@pytest.mark.parametrize(
    ("family", "first", "second"),
    [
        ("protein", "CD4-1", "CD41"),
        ("protein", "CD3-1", "CD31"),
        ("protein", "TIM-3", "TIM-4"),
        ("protein", "PD-1", "PD-L1"),
        ("protein", "CD45-RA", "CD45"),
        ("protein", "CD45RA", "CD45RO"),
        ("protein", "CD2 (human)", "CD5 (human)"),
        ("rna", "KRTAP1-1", "KRTAP11"),
        ("rna", "AL627309.1", "AL627309.2"),
        ("peaks", "chr1:100-200", "chr11:00-200"),
        ("reduced", "PC1", "PC1"),
    ],
)
def test_connections_does_not_match_distinct_features(family, first, second):
    assert not is_match(family, first, second)


def test_connections_matches_ids_to_symbols_by_var_columns():
    ids, symbols = ["ENSG00000122585", "ENSG00000123560", "ENSG00000000003"], ["NPY", "PLP1", None]
    expected = {(ids[0], "Npy"), (ids[1], "Plp1")}
    by_symbol = {
        "rna": make_assay(ids, feature_name=symbols),
        "b rna": make_assay(["Plp1", "Npy", "None"]),
    }
    by_id = {"rna": make_assay(ids), "b rna": make_assay(["Plp1", "Npy"], gene_ids=ids[1::-1])}
    assert find_matches(by_symbol) == find_matches(by_id) == expected
    by_symbol["rna"].var.columns = ["hgnc_symbol"]
    by_id["b rna"].var.columns = ["Accession"]
    assert find_matches(by_symbol) == find_matches(by_id) == expected


def test_connections_prefers_exact_match():
    assert find_matches(
        {"rna": make_assay(["Bar", "bar"]), "b rna": make_assay(["bar", "Bar"])}
    ) == {
        ("Bar", "Bar"),
        ("bar", "bar"),
    }


def test_connections_matches_gene_to_antibody_only_by_alias():
    datasets = {
        "protein": make_assay(["CD4", "CD3_TotalSeqB"]),
        "rna": make_assay(["CD4", "CD3D", "CD3E"]),
    }
    assert find_matches(datasets) == set()
    assert find_matches(datasets, aliases={"cd3": ["CD3D", "Cd3e"], "CD4": "CD4"}) == {
        ("CD4", "CD4"),
        ("CD3_TotalSeqB", "CD3D"),
        ("CD3_TotalSeqB", "CD3E"),
    }


def test_connections_gene_alias_does_not_match_two_antibodies():
    datasets = {
        "adt": make_assay(["CD45RA"]),
        "protein": make_assay(["CD45"]),
        "rna": make_assay(["PTPRC"]),
    }
    assert find_matches(datasets, aliases={"CD45RA": "PTPRC"}) == {("CD45RA", "PTPRC")}


def test_connections_matches_peak_alias_and_warns_of_unused_aliases():
    datasets = {"atac": make_assay(["chr1_100_200", "chr2_300_400"]), "rna": make_assay(["Cux2"])}
    with pytest.warns(nc.CosmosWarning, match="1 of 2 aliases match no features, such as Rorb = x"):
        matches = find_matches(datasets, aliases=[("Cux2", "chr2:300-400"), ("Rorb", "x")])
    assert matches == {("chr2_300_400", "Cux2")}


def test_connections_matches_genes_detected_as_proteins():
    genes = [f"Gene{number}" for number in range(500)]
    assert nc.pp.detect(panel := make_assay(genes[:40])) == "protein"
    assert len(find_matches({"a": panel, "b": make_assay(genes)})) == 40


def test_project_rejects_disconnected_datasets_with_examples(tissue, reference):
    reference.var_names = [f"ENSG{number:011d}" for number in range(reference.n_vars)]
    message = r"atlas cannot be connected to tissue.*'Gene0\d\d'.*atlas has genes such as 'ENSG"
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.project(tissue, {"atlas": reference}, label="cell_type")


@needs_data
def test_connections_matches_real_antibody_panels():
    files = [DATA / "references" / f"{name}.h5ad" for name in ("citeseq_pbmc_adt", "pbmc_protein")]
    matches = find_matches(nc.io.read_references(*files))
    assert {("B7-H1 (PD-L1)", "CD274"), ("CD3", "CD3-1"), ("PECAM (CD31)", "CD31")} <= matches
    assert {second for first, second in matches if first == "CD4"} == {"CD4-1", "CD4-2"}
    assert len({first for first, _ in matches}) == 37

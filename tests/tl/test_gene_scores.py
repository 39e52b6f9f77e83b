import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st

import napari_cosmos as nc
from napari_cosmos.core.errors import CosmosError, CosmosWarning
from napari_cosmos.tl.feature_values import build_feature_table
from napari_cosmos.tl.gene_lists import FeatureIndex, match_gene_list

GENES = [f"Gene{index}" for index in (3, 40, 41, 200, 333, 599)]
SYMBOLS = ["CD4", "HLA-DRA", "Nkx2.1", "HLA DR", "PD-1/CD279", "Cd4"]
IDS = [f"ENSG0000000000{index}" for index in range(6)]
INDEX = FeatureIndex(build_feature_table(pd.DataFrame({"symbol": SYMBOLS}, IDS), "rna"))
KEYS = [f"{symbol}, {name} (rna)" for symbol, name in zip(SYMBOLS, IDS, strict=True)]


def make_assay(gene_count=600):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1, gene_count), (80, gene_count)).astype(np.float32)
    genes = pd.DataFrame(index=[f"Gene{index}" for index in range(gene_count)])
    return AnnData(sp.csr_matrix(counts), pd.DataFrame(index=[f"c{n}" for n in range(80)]), genes)


@pytest.mark.parametrize(
    "options", [{}, {"ctrl_size": 5}, {"ctrl_size": 20, "n_bins": 7}, {"n_bins": 4}], ids=str
)
def test_score_genes_matches_scanpy(options):
    import scanpy as sc

    counts, logged = make_assay(), make_assay()
    values = counts.X.toarray()
    depth = values.sum(axis=1, keepdims=True)
    logged.X = np.log1p(values / depth * np.median(depth))
    sc.tl.score_genes(logged, GENES, **options)
    for assay in (counts, logged):
        nc.tl.score_genes(assay, GENES, key_added="actual", **options)
        np.testing.assert_allclose(assay.obs["actual"], logged.obs["score"], atol=1e-5)


def test_score_genes_names_missing_genes_and_scores_the_rest():
    assay = make_assay()
    nc.tl.score_genes(assay, GENES)
    with pytest.warns(CosmosWarning, match="2 not found: Absent1, ABSENT2"):
        nc.tl.score_genes(assay, "Absent1 " + ";".join(GENES).upper() + "\nABSENT2", key_added="b")
    assert assay.obs["b"].equals(assay.obs["score"])


def test_score_genes_finds_controls_in_a_small_panel():
    assay = make_assay(10)
    assay.X = assay.X.toarray()
    assay.X[:40, 3] += 50
    nc.tl.score_genes(assay, "Gene3")
    assert assay.obs["score"][:40].min() > assay.obs["score"][40:].max()


@pytest.mark.parametrize(
    ("genes", "options", "message"),
    [
        (" ,\n", {}, "empty"),
        (["Absent"], {}, "Absent"),
        ("Gene001", {"key_added": "region"}, "region"),
        ("Gene001", {"n_bins": 1}, "n_bins"),
        ("Gene001", {"modality": "protein"}, "Gene001"),
    ],
)
def test_score_genes_invalid_input_changes_nothing(tissue, genes, options, message):
    before = tissue.obs.copy()
    with pytest.raises(CosmosError, match=message):
        nc.tl.score_genes(tissue, genes, **options)
    assert tissue.obs.equals(before)


@given(
    st.sampled_from([",", ", ", ";", " ", "\t", "\r\n", "\n\n", " | ", "/", " + ", "\xa0"]),
    st.sampled_from(["{}", '"{}"', "'{}'"]),
    st.sampled_from(["{}", "[{}]", "c({})", "\ufeff{}\n"]),
    st.sampled_from([str.upper, str.lower]),
)
def test_feature_index_accepts_any_separator_and_case(separator, quoted, wrapped, change_case):
    names = map(change_case, ["HLA-DRA", "Nkx2.1", f"{IDS[0]}.12", "hla-dra"])
    text = wrapped.format(separator.join(map(quoted.format, [*names, "Absent"])))
    assert INDEX.match_names(text) == ([KEYS[1], KEYS[2], KEYS[0]], ["Absent"])


def test_feature_index_keeps_names_with_separators_and_prefers_the_typed_case():
    assert INDEX.match_names(f"HLA DR, pd-1/cd279, Cd4\n{KEYS[0]}") == ([*KEYS[3:], KEYS[0]], [])


def test_match_gene_list_searches_every_modality(tissue):
    expected = ["Protein03 (protein)", "Gene001 (rna)"], ["x"]
    assert match_gene_list(tissue, "protein03 gene001 x") == expected

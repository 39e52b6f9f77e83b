"""The paper preset against the R package's saved outputs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData

import napari_cosmos as nc

CASES = Path(__file__).parents[2] / "data" / "stabmap_r"
INPUT_CASES = {
    **dict.fromkeys(["d_labels", "f_project_all", "h_unscaled"], "a_subset"),
    **dict.fromkeys(["i_centred_multihop", "x1_uncentred_multihop"], "c_multihop"),
    "f2_project_all_chain4": "e_chain4",
}


def read_table(case, name):
    return pd.read_csv(CASES / case / f"{name}.csv.gz", index_col=0)


def load_case(case):
    """Return the datasets, the references, and the R options as settings."""
    options = json.loads((CASES / case / "params.json").read_text())
    datasets = {}
    for name in options["datasets"]:
        values = read_table(INPUT_CASES.get(case, case), f"input_{name}").astype(float)
        datasets[name] = AnnData(values)
        datasets[name].obs["type"] = read_table(".", "labels").iloc[:, 0]
    settings = {
        "preset": "paper",
        "label": "type" if options["labelled"] else None,
        "n_components": options["ncomponentsReference"],
        "link_components": options["ncomponentsSubset"],
        "project_all": options["projectAll"],
        "center": options["center"],
        "scale": options["scale"],
    }
    return datasets, options["references"], settings


def compute_relative_error(embedding, expected):
    assert list(embedding.var_names) == list(expected.columns)
    actual = embedding.to_df().loc[expected.index]
    actual *= np.sign((actual * expected).sum())
    return ((actual - expected).abs().max() / expected.abs().max()).max()


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.glob("[a-i]*_*")))
def test_embedding_matches_r(case):
    datasets, references, settings = load_case(case)
    actual = nc.tl.stabmap(datasets, references, **settings)
    assert compute_relative_error(actual, read_table(case, "expected_embedding")) < 1e-6


@pytest.mark.parametrize("case", ["c_multihop", "d_labels", "h_unscaled"])
def test_embedding_of_sparse_float32_input_matches_r(case):
    datasets, references, settings = load_case(case)
    for dataset in datasets.values():
        dataset.X = sp.csc_matrix(dataset.X, dtype=np.float32)
    actual = nc.tl.stabmap(datasets, references, **settings)
    assert compute_relative_error(actual, read_table(case, "expected_embedding")) < 1e-4


@pytest.mark.parametrize(
    ("case", "weights"), [("b_two_references", {"B": 0.25}), ("d_labels", {"ref_LD": 0.5})]
)
def test_reweighting_matches_r(case, weights):
    datasets, references, settings = load_case(case)
    equal = nc.tl.stabmap(datasets, references, reweight=True, **settings)
    assert compute_relative_error(equal, read_table(case, "expected_reweighted_equal")) < 1e-6
    custom = nc.tl.stabmap(datasets, references, weights=weights, **settings)
    assert compute_relative_error(custom, read_table(case, "expected_reweighted_custom")) < 1e-6


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
def test_neighbors_imputation_and_labels_match_r(storage):
    case = "g_impute_classify"
    datasets, _, settings = load_case(case)
    reference, tissue = datasets["ref"], nc.io.join({"query": datasets["query"]})
    reference.X = storage(reference.X)
    nc.tl.project(tissue, {"ref": reference}, **settings | {"label": "type"}, discriminants=False)

    names = tissue.uns["stabmap"]["cells"]["0"]["names"]
    neighbors = read_table(case, "expected_neighbours").loc[tissue.obs_names]
    np.testing.assert_array_equal(names[tissue.obsm["stabmap_neighbors_0"].astype(int)], neighbors)
    imputed = read_table(case, "expected_imputed").loc[tissue.obs_names]
    np.testing.assert_allclose(nc.tl.impute(tissue, imputed.columns), imputed, atol=1e-6)
    classes = read_table(case, "expected_classes").loc[tissue.obs_names, "predicted_labels"]
    assert list(tissue.obs["stabmap_type"]) == list(classes)


@pytest.mark.parametrize("preset", ["paper", "default"])
@pytest.mark.parametrize(
    "case", ["x1_uncentred_multihop", "x2_rank_deficient", "x3_weak_direct_edge"]
)
def test_embedding_avoids_failures_of_r(case, preset):
    """The R package's accuracies are 0.31, 0.07 and 0.25."""
    datasets, references, settings = load_case(case)
    actual = nc.tl.stabmap(datasets, references, **settings if preset == "paper" else {})
    reference, *_, query = datasets.values()
    reference_points, query_points = actual[reference.obs_names].X, actual[query.obs_names].X
    assert (
        nc.metrics.label_accuracy(
            reference_points, reference.obs["type"], query_points, query.obs["type"]
        )
        > 0.57
    )
    assert query_points.std() < 1.5 * reference_points.std()


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_project_all_is_independent_of_dataset_order(preset):
    datasets, *_ = load_case("c_multihop")
    forwards, backwards = (
        nc.tl.stabmap(dict(order), ["B"], preset=preset, project_all=True).to_df().sort_index()
        for order in (datasets.items(), reversed(datasets.items()))
    )
    pd.testing.assert_frame_equal(forwards, backwards, atol=1e-8)

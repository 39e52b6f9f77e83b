import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from mudata import MuData
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from support import FAST_SETTINGS, RESULTS, STABMAP_COLUMNS, compute_label_accuracy

import napari_cosmos as nc
from napari_cosmos.core import centered_matrix
from napari_cosmos.core.stabmap import neighbor_graph
from napari_cosmos.tl.projection.normalized_sources import build_two_hop_average


def make_tissue(n_cells=1200, seed=0):
    return nc.datasets.synthetic_tissue(n_cells, n_genes=150, image=False, seed=seed)


def make_reference(seed=0):
    return nc.datasets.synthetic_reference(1200, n_genes=200, seed=seed)


def select_cell_types(data, *types, keep=True):
    return data[data.obs["cell_type"].isin(types) == keep].copy()


def test_project_writes_result_keys_and_preserves_inputs(tissue, reference):
    nc.tl.cosmos(tissue, **FAST_SETTINGS)
    before, counts = tissue.obs[RESULTS].copy(), reference.X.copy()
    reference.uns["cell_type_colors"] = [f"#00000{number}" for number in range(8)]
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type", seed=4)
    labels, confidence = (tissue.obs[column] for column in STABMAP_COLUMNS)
    assert compute_label_accuracy(tissue) > 0.9
    assert confidence.between(0, 1).all()
    assert tissue.obsm["X_stabmap"].shape == (400, 57)
    colors = dict(zip(labels.cat.categories, tissue.uns["stabmap_cell_type_colors"], strict=True))
    assert colors[reference.obs["cell_type"].cat.categories[3]] == "#000003"
    record = tissue.uns["stabmap"]
    assert (record["format_version"], record["seed"]) == (2, 4)
    assert json.loads(record["params"])["ridge"] is True
    pd.testing.assert_frame_equal(tissue.obs[RESULTS], before)
    assert list(tissue.mod) == ["rna", "protein"]
    assert (counts != reference.X).nnz == 0


def test_project_confidence_predicts_correct_labels():
    nc.tl.project(tissue := make_tissue(), {"atlas": make_reference()}, label="cell_type")
    is_correct = tissue.obs["stabmap_cell_type"].astype(str) == tissue.obs["cell_type"].astype(str)
    assert roc_auc_score(is_correct, tissue.obs["stabmap_cell_type_confidence"]) > 0.8


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_project_is_invariant_to_order_storage_and_names(seed):
    rng = np.random.default_rng(seed)
    tissue, reference = make_tissue(200), nc.datasets.synthetic_reference(300, n_genes=170)

    def shuffle_assay(assay):
        permuted = assay[rng.permutation(assay.n_obs), rng.permutation(assay.n_vars)].copy()
        permuted.X = permuted.X.toarray() if rng.random() < 0.5 else sp.csc_matrix(permuted.X)
        return permuted

    other = nc.io.join(
        {"adt": shuffle_assay(tissue["protein"]), "gex": shuffle_assay(tissue["rna"])}
    )
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    nc.tl.project(other, {"zoo": shuffle_assay(reference)}, label="cell_type")
    expected = tissue.obs.loc[other.obs_names, STABMAP_COLUMNS]
    pd.testing.assert_frame_equal(other.obs[STABMAP_COLUMNS], expected, check_exact=True)
    imputed = nc.tl.impute(tissue, "Gene160").loc[other.obs_names]
    np.testing.assert_array_equal(nc.tl.impute(other, "Gene160"), imputed)


@pytest.mark.parametrize("missing", ["Macrophage", "T cell", "Epithelial cell"])
def test_project_leaves_missing_class_unassigned(missing):
    tissue, reference = make_tissue(), select_cell_types(make_reference(), missing, keep=False)
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    unassigned = tissue.obs["stabmap_cell_type"] == "unassigned"
    assert unassigned[tissue.obs["cell_type"] == missing].mean() > 0.85
    assert unassigned[tissue.obs["cell_type"] != missing].mean() < 0.02
    assert not tissue.obs.loc[unassigned, "stabmap_cell_type_confidence"].any()
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type", strictness=0)
    assert "unassigned" not in set(tissue.obs["stabmap_cell_type"])


def test_project_assigns_no_labels_from_permuted_reference():
    reference = make_reference()
    reference.var_names = np.random.default_rng(0).permutation(reference.var_names)
    with pytest.warns(nc.CosmosWarning, match="atlas gives no labels.*not co-expressed"):
        nc.tl.project(tissue := make_tissue(), {"atlas": reference}, label="cell_type")
    assert set(tissue.obs["stabmap_cell_type"]) == {"unassigned"}


def test_project_labels_cells_from_low_depth_reference():
    reference = nc.datasets.synthetic_reference(8000, n_genes=150)
    reference.X.data = np.random.default_rng(0).binomial(reference.X.data.astype(int), 0.03)
    tissue = nc.io.join({"rna": make_reference(seed=1)})
    nc.tl.project(tissue, {"shallow": reference}, label="cell_type")
    assert compute_label_accuracy(tissue) > 0.9


def test_project_leaves_empty_cell_unassigned(tissue, reference):
    for assay in tissue.mod.values():
        assay.X = sp.diags(np.arange(400) != 7, dtype="f") @ assay.X
    nc.tl.project(tissue, {"atlas": reference}, label="cell_type")
    assert list(tissue.obs[STABMAP_COLUMNS].iloc[7]) == ["unassigned", 0]


def test_project_recovers_rare_class():
    reference = nc.datasets.synthetic_reference(3000, n_genes=200)
    rare = np.flatnonzero(reference.obs["cell_type"] == "T cell")
    reference = reference[np.setdiff1d(np.arange(3000), rare[12:])].copy()
    nc.tl.project(tissue := make_tissue(), {"atlas": reference}, label="cell_type")
    assert compute_label_accuracy(select_cell_types(tissue, "T cell")) > 0.85


def test_project_labels_tissue_with_subset_of_classes():
    tissue = select_cell_types(
        make_tissue(3000), "Macrophage", "Endothelial cell", "Epithelial cell"
    )
    nc.tl.project(tissue, {"atlas": make_reference()}, label="cell_type")
    assert compute_label_accuracy(tissue) > 0.95


def test_project_combines_labels_of_all_references():
    first = select_cell_types(make_reference(), "Macrophage", keep=False)
    second = select_cell_types(make_reference(seed=1), "Epithelial cell", keep=False)[:, 30:].copy()
    references = {"first": first, "second": second}
    nc.tl.project(tissue := make_tissue(), references, label="cell_type")
    assert (
        min(
            compute_label_accuracy(select_cell_types(tissue, name))
            for name in ("Macrophage", "Epithelial cell")
        )
        > 0.9
    )
    nc.tl.project(tissue, references, label="cell_type", weights={"second": 0})
    assert "Macrophage" not in set(tissue.obs["stabmap_cell_type"])


@pytest.mark.parametrize("max_exact_features", [2500, 25])
def test_project_transfers_labels_through_bridge(max_exact_features, monkeypatch):
    monkeypatch.setattr(centered_matrix, "MAX_EXACT_FEATURE_COUNT", max_exact_features)
    labeled, bridge = make_tissue(seed=1), make_tissue(seed=2)
    labeled["protein"].obs["cell_type"] = labeled.obs["cell_type"]
    bridge = nc.io.join({name: drop_labels(bridge[name]) for name in bridge.mod})
    tissue = nc.io.join({"rna": make_tissue()["rna"]})
    nc.tl.project(tissue, {"protein": labeled["protein"], "bridge": bridge}, label="cell_type")
    assert json.loads(tissue.uns["stabmap"]["paths"])[0][0] == ["protein", "bridge", "tissue"]
    # Protein does not distinguish muscle from stroma.
    assert (
        compute_label_accuracy(select_cell_types(tissue, "T cell", "Epithelial cell", "Macrophage"))
        > 0.9
    )
    marker = nc.tl.impute(tissue, "Protein01 (imputed from protein)").iloc[:, 0]
    assert roc_auc_score(tissue.obs["cell_type"].cat.codes == 0, marker) > 0.95


def drop_labels(assay):
    return AnnData(assay.X, obs=assay.obs[[]], var=assay.var)


def test_project_uses_all_tissue_modalities():
    """RNA does not distinguish the two B cell types."""
    reference = make_tissue(seed=1)
    b_cells = [name for name in reference.obs["cell_type"].unique() if "B cell" in name]
    accuracies = []
    for modalities in (None, "rna"):
        nc.tl.project(
            tissue := make_tissue(), {"r": reference}, label="cell_type", modalities=modalities
        )
        obs = select_cell_types(tissue, *b_cells).obs
        accuracies.append(
            (obs["cell_type"].astype(str) == obs["stabmap_cell_type"].astype(str)).mean()
        )
    assert accuracies[0] > 0.9 > 0.8 > accuracies[1]


def test_project_stays_accurate_with_landmarks_and_variable_genes(monkeypatch):
    monkeypatch.setattr(neighbor_graph, "MAX_LANDMARK_COUNT", 500)
    nc.tl.project(
        tissue := make_tissue(), {"atlas": make_reference()}, label="cell_type", n_variable_genes=80
    )
    assert compute_label_accuracy(tissue) > 0.9


def test_project_embeds_two_hop_neighborhood_means():
    xy = np.random.default_rng(0).random((80, 2))
    distances = np.linalg.norm(xy - xy[:, None], axis=2)
    is_neighbor = distances <= 1.001 * np.sort(distances)[:, [6]]  # with ties
    expected = [xy[is_neighbor[row].any(axis=0)].mean(axis=0) for row in is_neighbor]
    np.testing.assert_allclose(build_two_hop_average(xy) @ xy, expected, rtol=1e-5)

    separations = []
    for options in ({"tissue_as_reference": True}, {"neighborhood": True}):
        nc.tl.project(
            tissue := make_tissue(3000), {"atlas": make_reference()}, project_all=False, **options
        )
        assert json.loads(tissue.uns["stabmap"]["columns"])[-1] == "tissue_PC50"
        # These types occur in every region, so only their neighborhood predicts the region.
        dispersed = select_cell_types(tissue, "Macrophage", "Endothelial cell")
        points, regions = dispersed.obsm["X_stabmap"], dispersed.obs["region"]
        separations.append(
            cross_val_score(LinearDiscriminantAnalysis(), points[:, 50:70], regions).mean()
        )
    assert separations[1] > separations[0] + 0.2


@pytest.mark.parametrize(
    "labels", [lambda c: c.codes, lambda c: np.where(c.codes == 0, np.nan, c.codes)]
)
def test_project_accepts_numeric_labels_and_keeps_previous_columns(projected, reference, labels):
    reference.obs["L2/3"] = labels(reference.obs["cell_type"].array)
    nc.tl.project(projected, {"atlas": reference}, label="L2/3")
    assert {"1", "7", "unassigned"} <= set(projected.obs["stabmap_L2_3"].cat.categories)
    assert compute_label_accuracy(projected) > 0.9


def test_project_accepts_single_class_reference_named_tissue(tissue, reference):
    reference.obs["all"] = "cell"
    nc.tl.project(tissue, {"tissue": reference}, label="all")
    assert (tissue.obs["stabmap_all"] == "cell").mean() > 0.8


def test_project_gives_nan_for_cells_missing_from_modality(tissue, reference):
    incomplete = MuData({"rna": tissue["rna"], "protein": tissue["protein"][10:].copy()})
    nc.tl.project(incomplete, {"atlas": reference}, label="cell_type")
    for values in (
        incomplete.obs["stabmap_cell_type"],
        nc.tl.impute(incomplete, "Gene070").iloc[:, 0],
    ):
        assert set(values.index[values.isna()]) == set(tissue.obs_names[:10])


def test_project_warns_of_few_shared_features(tissue, reference):
    with pytest.warns(nc.CosmosWarning, match=r"atlas and tissue share few features \(1\)"):
        nc.tl.project(tissue, {"atlas": reference[:, 59:].copy()}, label="cell_type")


def insert_nan(reference):
    reference.X.data[3] = np.nan
    return reference


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"label": "Type"}, "label='Type'; use one of 'cell_type'"),
        (None, {"weights": {"other": 1}}, "weights has the key 'other'"),
        (None, {"weights": {"atlas": 0}}, "weight of 0"),
        (None, {"weights": {"atlas_PC": 0, "atlas_LD": 0}}, "weight of 0"),
        (None, {"weights": {"atlas": -1}}, r"weights\['atlas'\] .* not -1"),
        (None, {"preparation": {"atlas": "dna"}}, r"preparation\['atlas'\] .* not 'dna'"),
        (None, {"preparation": {"atlas": "protein"}}, "cannot be connected"),
        (None, {"modalities": ["atac"]}, "no modality 'atac'"),
        (None, {"batch": "donor"}, "batch='donor'"),
        (None, {"scores": {"atlas": "X_pca"}}, r"no obsm\['X_pca'\]"),
        (None, {"ridge": "yes"}, "True or False"),
        (None, {"aliases": ["CD4"]}, "two names"),
        (insert_nan, {}, "atlas has NaN"),
        (lambda r: r[:5].copy(), {}, "too few cells"),
        (lambda r: r.X, {}, "must be an AnnData"),
        (lambda r: AnnData(obs=r.obs, var=r.var), {}, "no values in X"),
        (
            lambda r: AnnData(r.X, r.obs.assign(cell_type=r.obs_names), r.var),
            {},
            "label='cell_type' has 600 classes; the maximum is 500",
        ),
        (
            lambda r: AnnData(r.X.multiply(np.arange(90) >= 60).tocsr(), r.obs, r.var),
            {},
            "zero variance",
        ),
    ],
)
def test_project_rejects_invalid_input_without_writing(tissue, reference, change, options, message):
    references = {"atlas": change(reference) if change else reference}
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.project(tissue, references, **{"label": "cell_type"} | options)
    assert "stabmap" not in tissue.uns
    assert "stabmap_cell_type" not in tissue.obs


def test_project_checks_memory_before_preprocessing(tissue, reference, monkeypatch):
    monkeypatch.setattr("napari_cosmos.data.memory.get_memory_limit", lambda: 2**26)
    monkeypatch.setattr("napari_cosmos.tl.projection.integration.normalize_source", None)
    with pytest.raises(nc.CosmosError, match=r"1,000 cells needs about .* GiB"):
        nc.tl.project(tissue, {"atlas": reference}, label="cell_type")

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import napari_cosmos as nc


@pytest.fixture
def datasets(reference):
    other = nc.datasets.synthetic_reference(600, n_genes=50, seed=1)
    return {"a": reference[::-1].copy(), "b": other}


def test_stabmap_returns_cells_in_input_order_with_unique_names(datasets, tmp_path):
    result = nc.tl.stabmap(datasets, references=["a"], label="cell_type", n_components=5)
    assert list(result.var_names) == [f"a_PC{n}" for n in range(1, 6)] + [
        f"a_LD{n}" for n in range(1, 8)
    ]
    assert list(result.obs_names) == [f"{c}-{n}" for n, d in datasets.items() for c in d.obs_names]
    assert list(result.obs["dataset"]) == ["a"] * 600 + ["b"] * 600
    labels = result.obs["cell_type"]
    assert (
        nc.metrics.label_accuracy(result.X[:600], labels[:600], result.X[600:], labels[600:]) > 0.75
    )
    result.write_h5ad(tmp_path / "joint.h5ad")
    assert list(nc.tl.stabmap(datasets, n_components=1).var_names) == ["a_PC1", "b_PC1"]


@pytest.mark.parametrize("form", ["key", "array", "table"])
def test_stabmap_projects_supplied_scores(datasets, form):
    for dataset in datasets.values():
        dataset.X = np.log1p(dataset.X.toarray(), dtype=float)
    a, b = datasets.values()
    a.obsm["mine"] = scores = a.X[:, 48:53] + 3
    scores_by_form = {
        "key": "mine",
        "array": scores,
        "table": pd.DataFrame(scores, a.obs_names).sort_index(),
    }
    options = {"preset": "paper", "center": False, "scale": False}
    result = nc.tl.stabmap(datasets, ["a"], scores={"a": scores_by_form[form]}, **options)
    expected = np.vstack([scores, LinearRegression().fit(a.X[:, :50], scores).predict(b.X)])
    np.testing.assert_allclose(result.X, expected - expected.mean(axis=0), atol=1e-8)


@pytest.mark.slow
def test_stabmap_corrects_simulated_batch_effect(datasets):
    b = datasets["b"]
    b.obs["run"] = np.arange(600) % 2
    b.X = b.X.toarray() * np.where(b.obs[["run"]], 1 + 2 * (np.arange(50) % 8 < 3), 1)
    mixing = []
    for batch in (None, "run"):
        result = nc.tl.stabmap(datasets, ["a"], batch=batch, n_components=8)
        mixing.append(np.median(nc.metrics.lisi(result.X[600:], b.obs["run"])))
    assert mixing[1] > mixing[0] + 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"references": ["c"]}, "no dataset 'c'"),
        ({"references": []}, "references is empty"),
        ({"neighborhood": True}, "neighborhood=True needs a tissue"),
        ({"scores": {"a": np.ones((3, 2))}}, r"scores\['a'\] .* 600 cells"),
    ],
)
def test_stabmap_rejects_invalid_arguments(datasets, options, message):
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.stabmap(datasets, **options)

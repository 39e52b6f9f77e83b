import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.neighbors import KNeighborsClassifier

import napari_cosmos as nc


def build_embeddings(seed):
    rng = np.random.default_rng(seed)
    first = rng.normal(size=(60, 4))
    return first, first + rng.normal(scale=0.5, size=first.shape)


@given(st.integers(0, 1000))
def test_metrics_match_their_definitions(seed):
    first, second = build_embeddings(seed)
    neighbor_sets = [
        [set(row[1:11]) for row in cdist(x, x).argsort(axis=1)] for x in (first, second)
    ]
    expected = [len(a & b) / len(a | b) for a, b in zip(*neighbor_sets, strict=True)]
    np.testing.assert_allclose(nc.metrics.jaccard(first, second, k=10), expected)

    ranks = [list(row).index(cell) + 1 for cell, row in enumerate(cdist(first, second).argsort(1))]
    assert list(nc.metrics.nearest_cells(first, second)) == ranks

    labels = np.where(first[:, 0] > 0, "high", "low")
    score = KNeighborsClassifier(5).fit(first, labels).score(second, labels)
    assert nc.metrics.label_accuracy(first, labels, second, labels) == score


def test_lisi_counts_mixed_groups():
    rng = np.random.default_rng(0)
    points, groups = rng.normal(size=(600, 2)), np.array(["a", "b", "c"] * 200)
    assert np.median(nc.metrics.lisi(points, groups)) == pytest.approx(2.8, abs=0.15)
    points[groups == "c"] += 100
    actual = nc.metrics.lisi(points, groups)
    np.testing.assert_allclose(actual[groups == "c"], 1, atol=1e-3)
    assert np.median(actual[groups != "c"]) == pytest.approx(1.95, abs=0.06)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_lisi_matches_per_cell_root_finding(scale):
    points, _ = build_embeddings(0)
    groups = np.random.default_rng(1).integers(3, size=len(points))
    expected = []
    for row in cdist(points, points):
        neighbors = row.argsort()[1:31]
        distances = row[neighbors]
        beta = brentq(lambda b, d: entropy(np.exp(-b * d)) - np.log(10), 0, 100, (distances,))
        group_weights = np.bincount(groups[neighbors], np.exp(-beta * distances))
        expected.append(group_weights.sum() ** 2 / np.square(group_weights).sum())
    np.testing.assert_allclose(nc.metrics.lisi(scale * points, groups, 10), expected, rtol=1e-5)


def test_lisi_is_finite_for_duplicate_cells():
    points = np.repeat([[0.0], [1.0]], 40, axis=0)
    np.testing.assert_allclose(nc.metrics.lisi(points, points[:, 0], 10), 1)


def test_jaccard_rejects_different_row_counts():
    first, second = build_embeddings(0)
    with pytest.raises(nc.CosmosError, match="have 60 and 59"):
        nc.metrics.jaccard(first, second[1:])

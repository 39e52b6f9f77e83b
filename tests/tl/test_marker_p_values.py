"""Marker P values against exact permutation distributions."""

from itertools import combinations

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support import build_assay, build_square_grid

import napari_cosmos as nc


def make_tissue(values, kind="normalized"):
    assay = build_assay(np.asarray(values, np.float32))
    assay.obsm["spatial"] = build_square_grid(int(len(values) ** 0.5) + 1)[: len(values)]
    assay.uns["cosmos_kind"] = kind
    return nc.io.join({"rna": assay})


def simulate_values(rng, inside, form, feature_count=40):
    """From nearly absent to abundant features, each with a random effect."""
    means = np.exp(rng.uniform(np.log(0.5 / len(inside)), 1.5, feature_count))
    effects = np.where(inside[:, None], rng.lognormal(0, 1.5, feature_count), 1)
    values = rng.poisson(means * effects).astype(float)
    if form == "distinct":
        values *= rng.uniform(0.5, 2, (len(inside), 1))
    elif form == "signed":
        values -= rng.poisson(means, values.shape)
    elif form == "centred":
        values -= values.mean(axis=0)
    return values.astype(np.float32)


def compute_exact_rank_p(column, inside):
    """Count the subsets with each rank sum, by dynamic programming."""
    group = inside if inside.sum() <= len(inside) / 2 else ~inside
    ranks = (2 * scipy.stats.rankdata(column)).astype(int)
    size, observed = group.sum(), ranks[group].sum()
    counts = np.zeros((size + 1, size * ranks.max() + 1))
    counts[0, 0] = 1
    for rank in ranks:
        counts[1:, rank:] += counts[:-1, :-rank].copy()
    is_high = observed >= size * ranks.mean()
    tail = counts[size, observed:] if is_high else counts[size, : observed + 1]
    return min(1, 2 * tail.sum() / counts[size].sum())


@given(
    st.integers(0, 999),
    st.sampled_from([(6, 3), (20, 8), (100, 3), (100, 12), (100, 94)]),
    st.sampled_from(["tied", "distinct", "signed", "centred"]),
)
def test_wilcoxon_p_follows_the_exact_distribution(seed, sizes, form):
    inside = np.arange(sizes[0]) < sizes[1]
    values = simulate_values(np.random.default_rng(seed), inside, form)
    actual = nc.tl.markers(make_tissue(values), inside).sort_index()["p"].to_numpy()
    ratios = actual / [compute_exact_rank_p(column, inside) for column in values.T]
    assert ratios.min() > 0.6
    assert np.median(ratios) < (2.5 if form == "signed" else 1.2)


@given(st.integers(0, 999), st.sampled_from(["tied", "distinct", "centred"]), st.booleans())
def test_t_test_p_is_not_below_the_exact_distribution(seed, form, is_swapped):
    inside = np.arange(40) < 3
    values = simulate_values(np.random.default_rng(seed), inside, form)
    sums = values.astype(float)[list(combinations(range(40), 3))].sum(axis=1)
    excess = (sums - sums[0]) * np.where(sums[0] >= sums.mean(axis=0), 1, -1)
    expected = (2 * (excess >= -1e-9).mean(axis=0)).clip(max=1)
    table = nc.tl.markers(make_tissue(values), inside ^ is_swapped, test="t-test").sort_index()
    assert (table["p"] / expected).min() > 0.6


@pytest.mark.parametrize(("cell_count", "group_size"), [(500, 12), (20_000, 50), (20_000, 9000)])
def test_wilcoxon_p_of_binary_features_is_fishers(cell_count, group_size):
    rng, inside = np.random.default_rng(0), np.arange(cell_count) < group_size
    rates = np.geomspace(1 / cell_count, 0.4, 30) * np.where(inside[:, None], 1.3, 1)
    values = rng.random(rates.shape) < rates
    values[0] = True
    null = scipy.stats.hypergeom(cell_count, values.sum(axis=0), group_size)
    hits = values[inside].sum(axis=0)
    expected = (2 * np.where(hits >= null.mean(), null.sf(hits - 1), null.cdf(hits))).clip(max=1)
    actual = nc.tl.markers(make_tissue(values), inside).sort_index()["p"]
    np.testing.assert_allclose(np.log(actual), np.log(expected), rtol=0.05, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("test", ["wilcoxon", "t-test"])
@pytest.mark.parametrize("group_size", [3, 12, 300, 588])
def test_markers_control_false_positives_in_sparse_counts(test, group_size):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.geomspace(0.002, 2, 3000) * rng.lognormal(0, 0.4, (600, 1)))
    table = nc.tl.markers(make_tissue(counts, "rna"), np.arange(600) < group_size, test=test)
    assert (table["fdr"] < 0.05).sum() == 0
    assert (table["p"] < 0.05).mean() < 0.06


@pytest.mark.parametrize("test", ["wilcoxon", "t-test"])
def test_domain_markers_rank_true_markers_above_single_detections(test):
    rng, inside = np.random.default_rng(0), np.arange(900) < 12
    counts = rng.poisson(1, (900, 100))
    counts[inside, :5] = rng.poisson(6, (12, 5))
    counts[:, -12:] = np.eye(900, 12)
    tissue = make_tissue(counts, "rna")
    tissue.obs["side"] = np.where(inside, "in", "out")
    table = nc.tl.domain_markers(tissue, "side", top=None, test=test).query("label == 'in'")
    expected = {f"f{index:04}" for index in range(5)}
    assert set(table["feature"][:5]) == expected
    assert set(table.query("fdr < 0.05 and score > 0")["feature"]) == expected


def test_score_orders_markers_whose_p_underflows():
    inside = np.arange(10_000) < 5000
    values = np.random.default_rng(0).normal(inside[:, None] * [2, 3, 4])
    table = nc.tl.markers(make_tissue(values), inside)
    assert (table["p"] == 0).all()
    assert np.isfinite(table["score"]).all()
    assert list(table["feature"]) == ["f0002", "f0001", "f0000"]

"""Markers and maps use the same values, whichever scale X is stored on."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from support import build_assay, build_square_grid

import napari_cosmos as nc
from napari_cosmos.pl.colors import build_coloring
from napari_cosmos.tl.feature_values import Profile, ProfileCache

pytestmark = pytest.mark.filterwarnings("ignore")
INSIDE = np.arange(400) < 150
KEY = "f0000 (rna)"


def simulate_counts(seed=0):
    """Five genes are raised threefold in a region that has a fifth of the depth."""
    rng = np.random.default_rng(seed)
    means = np.tile(np.r_[[2] * 5, rng.gamma(2, 0.4, 195)], (400, 1))
    means[INSIDE, :5] *= 3
    sizes = np.where(INSIDE, 0.2, 1) * rng.lognormal(0, 0.2, 400)
    return rng.poisson(means * sizes[:, None]).astype(np.float32)


def make_assay(values):
    assay = build_assay(values)
    assay.obsm["spatial"] = build_square_grid(20)
    return assay


def find_markers(assay):
    return nc.tl.markers(nc.io.join({"rna": assay}), INSIDE).sort_index()


def normalize(counts, total):
    return counts / counts.sum(axis=1, keepdims=True) * total


def standardize(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


FORMS = {
    "fractional counts": lambda counts: counts * 0.93,
    "small fractional counts": lambda counts: counts * 0.11,
    "proportions": lambda counts: normalize(counts, 1),
    "median depth": lambda counts: normalize(counts, 150),
    "per million": lambda counts: normalize(counts, 1e6),
    "log counts": np.log1p,
    "log2 counts": lambda counts: np.log2(1 + counts),
    "log median depth": lambda counts: np.log1p(normalize(counts, 150)),
    "log per 10,000": lambda counts: np.log1p(normalize(counts, 1e4)),
    "log2 per million": lambda counts: np.log2(1 + normalize(counts, 1e6)),
    "log10 per 10,000": lambda counts: np.log10(1 + normalize(counts, 1e4)),
    "rounded log": lambda counts: np.log1p(normalize(counts, 150)).round(3),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("seed", "storage"), [(0, np.asarray), (1, sp.csr_array)])
def test_fold_change_is_independent_of_the_stored_scale(form, seed, storage):
    counts = simulate_counts(seed)
    expected = find_markers(make_assay(counts))["log2_fold_change"]
    actual = find_markers(make_assay(storage(FORMS[form](counts))))["log2_fold_change"]
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert actual[:5].mean() == pytest.approx(np.log2(3), abs=0.35)


@pytest.mark.parametrize("form", ["median depth", "log per 10,000", "log2 per million"])
def test_fold_change_is_kept_by_a_subset_of_normalised_genes(form):
    counts = simulate_counts()
    actual = find_markers(make_assay(FORMS[form](counts)[:, :120]))["log2_fold_change"]
    expected = find_markers(make_assay(counts))["log2_fold_change"]
    np.testing.assert_allclose(actual[:5], expected[:5], atol=0.15)


def test_fold_change_of_decontaminated_counts_is_that_of_counts():
    counts = simulate_counts()
    noisy = counts * np.random.default_rng(1).uniform(0.8, 1, counts.shape)
    expected = find_markers(make_assay(counts))["log2_fold_change"]
    np.testing.assert_allclose(
        find_markers(make_assay(noisy))["log2_fold_change"], expected, atol=0.2
    )


@pytest.mark.parametrize("decimals", [2, 3, 7])
def test_logged_intensities_are_not_logged_again(decimals):
    values = np.log1p(np.random.default_rng(0).lognormal(1, 2, (400, 200))).round(decimals)
    table = find_markers(make_assay(values))
    np.testing.assert_allclose(table["mean_inside"], values[INSIDE].mean(axis=0), rtol=1e-5)
    assert set(table["scale"]) == {"log values, as stored"}


def test_normalised_counts_with_unit_variance_are_not_taken_as_scaled():
    counts = np.random.default_rng(0).poisson(1, (400, 200))
    expected = find_markers(make_assay(counts))["log2_fold_change"]
    actual = find_markers(make_assay(normalize(counts, 200)))["log2_fold_change"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float64])
def test_coloring_is_independent_of_the_dtype(dtype):
    counts = simulate_counts()
    expected, actual = (
        build_coloring(nc.io.join({"rna": make_assay(values)}), KEY).values
        for values in (counts, counts.astype(dtype))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_values_stated_as_normalised_are_kept():
    assay = make_assay(values := normalize(simulate_counts(), 1e4))
    assay.uns["cosmos_kind"] = "normalized"
    row = find_markers(assay).loc[KEY]
    inside, others = values[INSIDE, 0].mean(), values[~INSIDE, 0].mean()
    assert row["mean_inside"] == pytest.approx(inside, 1e-5)
    assert row["log2_fold_change"] == pytest.approx(np.log2(inside / others), abs=0.01)


def make_scaled_assay(origin):
    counts = simulate_counts()
    logged = np.log1p(normalize(counts, 1e4))
    assay = make_assay(standardize(logged))
    if origin == "layer":
        assay.layers.update(spliced=counts[::-1], logcounts=logged, counts=sp.csr_array(counts))
    elif origin == "raw":
        assay.raw = make_assay(counts)
        assay = assay[:, ::-2].copy()
    elif origin == "logged raw":
        assay.raw = make_assay(logged)
    elif origin == "uncentred":
        assay.X, assay.layers["counts"] = logged / logged.std(axis=0), counts
    elif origin == "scanpy":
        sc.pp.scale(assay := make_assay(logged))
    return assay


@pytest.mark.parametrize("origin", ["layer", "raw", "logged raw", "uncentred", "scanpy"])
def test_markers_of_scaled_values_use_the_unscaled_matrix(origin):
    actual = find_markers(make_scaled_assay(origin))
    expected = find_markers(make_assay(simulate_counts())).loc[actual.index]
    columns = ["log2_fold_change", "auc", "share_inside", "share_others"]
    np.testing.assert_allclose(actual[columns], expected[columns], atol=0.005)
    assert ", from " in actual["scale"].iloc[0]


def test_markers_of_only_scaled_values_give_cohens_d():
    table = find_markers(assay := make_scaled_assay(None))
    inside, others = assay.X[INSIDE], assay.X[~INSIDE]
    pooled = np.sqrt((150 * inside.var(axis=0) + 250 * others.var(axis=0)) / 398)
    expected = (inside.mean(axis=0) - others.mean(axis=0)) / pooled
    np.testing.assert_allclose(table["cohens_d"], expected, atol=1e-4)
    np.testing.assert_allclose(table["share_inside"], (inside > 0).mean(axis=0))
    assert table["log2_fold_change"].isna().all()
    assert set(table["scale"]) == {"scaled or reduced values, as stored"}


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize("kind", ["rna", "protein", "peaks", "normalized"])
def test_coloring_has_the_tested_values(kind, storage):
    counts = simulate_counts()
    counts[7], counts[:, 9] = 0, 0
    assay = make_assay(storage(counts))
    assay.uns["cosmos_kind"] = kind
    tissue = nc.io.join({"rna": assay})
    table, tested = nc.tl.markers(tissue, INSIDE), Profile(tissue, "rna").values.toarray()
    for index in (0, 9, 199):
        scheme = build_coloring(tissue, key := f"f{index:04} (rna)")
        np.testing.assert_allclose(scheme.values, tested[:, index], rtol=1e-5)
        assert scheme.values[INSIDE].mean() == pytest.approx(table["mean_inside"][key], 1e-5)
        assert scheme.scale == table["scale"][key]


def test_coloring_of_scaled_values_has_the_tested_values():
    tissue = nc.io.join({"rna": make_scaled_assay("raw")})
    row = nc.tl.markers(tissue, INSIDE).iloc[0]
    assert build_coloring(tissue, row.name).values[INSIDE].mean() == pytest.approx(
        row["mean_inside"]
    )


def test_spatial_shows_a_shallow_regions_marker_brighter_and_names_the_scale():
    tissue = nc.io.join({"rna": make_assay(counts := simulate_counts())})
    assert counts[INSIDE, 0].mean() < counts[~INSIDE, 0].mean()
    axes = nc.pl.spatial(tissue, KEY).axes[0]
    green = pd.Series(axes.collections[0].get_facecolor()[:, 1])  # viridis rises in green
    assert green[INSIDE].mean() > green[~INSIDE].mean() + 0.1
    assert axes.child_axes[0].get_ylabel() == "log(1 + normalised counts)"


def test_coloring_leaves_cells_with_nan_without_a_value():
    counts = simulate_counts()
    counts[3, 50] = np.nan
    values = build_coloring(nc.io.join({"rna": make_assay(counts)}), KEY).values
    assert list(np.flatnonzero(values.isna())) == [3]


def test_profile_cache_is_reused_until_x_is_replaced():
    tissue, cache = nc.io.join({"rna": make_assay(simulate_counts())}), ProfileCache()
    build_coloring(tissue, KEY, cache)
    profile = cache.get_profile(tissue, "rna")
    assert cache.get_profile(tissue, "rna") is profile
    assert "_normalized" not in vars(profile)  # one gene must not copy the whole matrix
    tissue["rna"].X = sp.csr_array(simulate_counts(seed=1))
    pd.testing.assert_series_equal(
        build_coloring(tissue, KEY, cache).values, build_coloring(tissue, KEY).values
    )

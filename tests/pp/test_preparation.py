"""Each preprocessing kind against scanpy, or against its formula on a dense matrix."""

import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
import torch
from sklearn.decomposition import PCA
from support import build_assay

import napari_cosmos as nc
from napari_cosmos.pp.transforms import select_dispersed_genes


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    programs = rng.gamma(0.6, 1, (4, 400)) * rng.lognormal(0, 0.7, 400)
    mixtures = rng.dirichlet([0.2, 0.3, 0.4, 0.6], 250) * rng.lognormal(0, 0.6, (250, 1))
    values = rng.poisson(mixtures @ programs).astype(np.float32)
    return values[:, values.any(axis=0)]


def test_prepare_rna_matches_scanpy(counts):
    expected = build_assay(counts.copy())
    sc.pp.normalize_total(expected)
    sc.pp.log1p(expected)
    sc.pp.highly_variable_genes(expected, n_top_genes=100)
    dispersed = select_dispersed_genes(sp.csr_array(np.expm1(expected.X)), 100)
    np.testing.assert_array_equal(dispersed, np.flatnonzero(expected.var["highly_variable"]))
    expected = expected[:, np.sort(np.argsort(-expected.X.var(axis=0))[:100])]
    prepared = nc.pp.prepare(build_assay(counts), "rna", n_variable_genes=100, n_components=0)
    assert sp.issparse(prepared.matrix)
    np.testing.assert_allclose(prepared.matrix.toarray(), expected.X, rtol=1e-5)


def test_prepare_protein_matches_centered_log_ratio(counts):
    expected = np.log1p(counts / np.exp(np.log1p(counts).mean(axis=1, keepdims=True)))
    prepared = nc.pp.prepare(build_assay(counts), "protein", n_components=0)
    np.testing.assert_allclose(prepared.matrix.toarray(), expected, rtol=1e-5)


def assert_same_up_to_sign(actual, expected):
    signs = np.sign((actual * expected).sum(axis=0))
    np.testing.assert_allclose(actual * signs, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("standardize", [False, True])
def test_prepare_components_match_exact_pca(counts, standardize):
    values = np.log1p(counts)
    values[0, 0] = 50  # beyond the clip
    assay = build_assay(values)
    actual = nc.pp.prepare(assay, "normalized", n_components=4, standardize=standardize).matrix
    scaled = ((values - values.mean(0)) / values.std(0)).clip(max=6) if standardize else values
    assert_same_up_to_sign(actual, PCA(4, svd_solver="full").fit_transform(scaled))


def test_prepare_peaks_drops_depth_component(counts):
    frequency = counts / counts.sum(axis=1, keepdims=True)
    left, singular_values, _ = np.linalg.svd(
        np.log1p(1e4 * frequency * len(counts) / counts.sum(axis=0))
    )
    expected = left[:, 1:4] * singular_values[1:4]
    prepared = nc.pp.prepare(build_assay(counts), "peaks", n_components=3)
    assert "tracks depth" in prepared.summary
    assert_same_up_to_sign(prepared.matrix, expected - expected.mean(axis=0))


def test_prepare_peaks_keeps_first_component_at_uniform_depth(counts):
    even = np.random.default_rng(0).multinomial(
        300, (counts + 0.01) / (counts + 0.01).sum(1)[:, None] * 0.999
    )
    assert "tracks depth" not in nc.pp.prepare(build_assay(even), "peaks").summary


def test_prepare_keeps_reduced_values():
    values = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    np.testing.assert_array_equal(nc.pp.prepare(build_assay(values), "reduced").matrix, values)


@pytest.mark.parametrize("kind", list(nc.pp.KINDS))
def test_prepare_accepts_empty_rows_and_columns_without_mutation(counts, kind):
    counts[:3], counts[:, :5] = 0, 0
    assay = build_assay(sp.csr_matrix(counts))
    assert np.isfinite(nc.pp.prepare(assay, kind, n_variable_genes=50).matrix).all()
    np.testing.assert_array_equal(assay.X.toarray(), counts)


@pytest.mark.parametrize("kind", ["rna", "protein", "peaks", "normalized"])
def test_prepare_does_not_densify_sparse_input(kind):
    values = sp.random_array((4000, 20_000), density=0.002, rng=0, format="csr", dtype=np.float32)
    assay = build_assay(values.ceil())
    with torch.profiler.profile(profile_memory=True) as profile:
        nc.pp.prepare(assay, kind, n_variable_genes=0)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < 4000 * 20_000 * 4 / 20


@pytest.mark.parametrize("dtype", ["uint16", "int64", "float16", ">f8"])
def test_prepare_is_independent_of_dtype(counts, dtype):
    expected = nc.pp.prepare(build_assay(counts), "rna").matrix
    values = np.asfortranarray(counts, dtype)
    values.flags.writeable = False
    np.testing.assert_array_equal(nc.pp.prepare(build_assay(values), "rna").matrix, expected)


def test_prepare_rejects_negative_counts(counts):
    with pytest.raises(nc.CosmosError, match="negative values"):
        nc.pp.prepare(build_assay(counts - 1), "rna")

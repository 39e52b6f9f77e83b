"""`SparseMatrix` against scipy."""

import numpy as np
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from napari_cosmos.core.cosmos.device import CPU
from napari_cosmos.core.cosmos.sparse import SparseMatrix, stack_rows

shapes = st.tuples(st.integers(1, 30), st.integers(1, 30))
densities = st.sampled_from([0, 0.05, 0.5, 1])


def make_matrices(shape, density, scale=1.0):
    """Return a dense array with both signs, and the same values as a `SparseMatrix`."""
    rng = np.random.default_rng(shape)
    dense = (scale * rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)
    return dense, SparseMatrix.from_scipy(sp.csr_array(dense), CPU)


@given(shapes, densities, st.sampled_from([1e-20, 1.0, 1e20]))
def test_sums_match_numpy_at_any_scale(shape, density, scale):
    dense, matrix = make_matrices(shape, density, scale)
    for axis in (0, 1):
        np.testing.assert_allclose(matrix.sum(axis), dense.sum(axis), atol=1e-5 * scale)


@given(shapes, densities)
def test_product_and_gradient_match_dense(shape, density):
    dense, matrix = make_matrices(shape, density)
    weights = torch.rand(
        shape[1], 3, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    actual, expected = matrix @ weights, torch.tensor(dense) @ weights
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(each.square().sum(), weights) for each in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@given(shapes, densities)
def test_selections_match_numpy(shape, density):
    dense, matrix = make_matrices(shape, density)
    rng = np.random.default_rng(0)
    rows = rng.integers(shape[0], size=7)
    columns = np.r_[rng.permutation(shape[1])[: shape[1] // 2], -1, -1]
    selected = matrix[torch.tensor(rows)].take_columns(torch.tensor(columns))
    expected = np.pad(dense, ((0, 0), (0, 1)))[rows][:, columns]
    np.testing.assert_array_equal(selected.to_dense(), expected)
    np.testing.assert_array_equal(selected.T.to_scipy().toarray(), expected.T)
    halves = [matrix[slice(0, shape[0] // 2)], matrix[slice(shape[0] // 2, shape[0])]]
    np.testing.assert_array_equal(stack_rows(halves).to_dense(), dense)
    np.testing.assert_array_equal(SparseMatrix.from_dense(torch.tensor(dense)).to_dense(), dense)


@given(shapes)
def test_canonicalize_sorts_and_sums_duplicates(shape):
    rng = np.random.default_rng(shape)
    indices, indptr = rng.integers(shape[1], size=5 * shape[0]), 5 * np.arange(shape[0] + 1)
    expected = sp.csr_array((rng.integers(1, 9, len(indices)), indices, indptr), shape)
    actual = SparseMatrix.from_scipy(expected.copy(), CPU).canonicalize()
    expected.sum_duplicates()
    for field in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


def test_from_entries_supports_keys_above_int32_range():
    rows, columns = torch.tensor([99_999, 3]), torch.tensor([99_998, 7])
    matrix = SparseMatrix.from_entries(rows, columns, torch.ones(2), (100_000, 100_000))
    np.testing.assert_array_equal(matrix.to_scipy().nonzero(), [[3, 99_999], [7, 99_998]])

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh
from sklearn.neighbors import kneighbors_graph

from napari_cosmos.core.cosmos.device import CPU
from napari_cosmos.core.cosmos.eigensolver import find_smallest_eigenpairs
from napari_cosmos.core.cosmos.sparse import SparseMatrix


# The strip has eigenvalues near 1e-5, and the cube in ten dimensions has no gap.
@pytest.mark.parametrize(
    ("point_count", "sides"), [(25, [1, 1]), (3000, [1, 0.7]), (6000, [1, 0.003]), (2000, [1] * 10)]
)
def test_eigenpairs_match_arpack_in_float64(point_count, sides):
    points = np.random.default_rng(0).random((point_count, len(sides))) * sides
    links = sp.csr_array(kneighbors_graph(points, 15))
    roots = np.sqrt((links := links + links.T).sum(axis=1))
    adjacency = sp.diags_array(1 / roots) @ links @ sp.diags_array(1 / roots)
    laplacian = sp.eye_array(point_count) - adjacency
    expected_values, expected_vectors = eigsh(laplacian, 10, sigma=-1e-3, v0=np.ones(point_count))

    null_vector = torch.tensor(roots / np.linalg.norm(roots)).float()
    values, vectors = find_smallest_eigenpairs(
        SparseMatrix.from_scipy(adjacency, CPU), null_vector, 9
    )
    np.testing.assert_allclose(values, expected_values[1:], rtol=2e-3)
    assert np.abs((vectors.numpy() * expected_vectors[:, 1:]).sum(axis=0)).min() > 0.999

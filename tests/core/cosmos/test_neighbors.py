"""Neighbour searches against all pairwise distances."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from napari_cosmos.core.cosmos.neighbors import find_approximate_neighbors, find_nearest_neighbors


def search_distances(points, samples):
    """Return the distances to the five neighbours found, and to the true five."""
    indices = find_approximate_neighbors(
        torch.tensor(points).float(), torch.tensor(samples).float(), 5
    )
    distances = cdist(points, samples)
    return np.take_along_axis(distances, indices.numpy(), 1), np.sort(distances)[:, :5]


@given(st.integers(2, 700), st.integers(1, 30))
def test_exact_search_finds_the_nearest_in_order(point_count, count):
    points = np.random.default_rng(point_count).normal(50, 1, (point_count, 6))
    indices = find_nearest_neighbors(torch.tensor(points).float(), count).numpy()
    distances = cdist(points, points)
    expected = np.sort(distances)[:, 1 : count + 1]
    np.testing.assert_allclose(np.take_along_axis(distances, indices, 1), expected, atol=1e-3)


@pytest.mark.parametrize(("width", "max_ratio"), [(2, 1.001), (6, 1.02), (20, 1.1)])
def test_approximate_search_is_close_to_exact(width, max_ratio):
    points, samples = np.split(np.random.default_rng(0).normal(size=(7000, width)), [2000])
    actual, expected = search_distances(points, samples)
    assert actual.mean() < max_ratio * expected.mean()


def test_approximate_search_finds_a_rare_population():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(5000, 10))
    samples[1:7] += 20
    actual, expected = search_distances(20 + rng.normal(size=(50, 10)), samples)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_approximate_search_accepts_identical_samples():
    samples = np.repeat(np.eye(3), 1000, axis=0)
    assert not search_distances(np.eye(3), samples)[0].any()

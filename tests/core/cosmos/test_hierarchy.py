import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

from napari_cosmos.core.cosmos.hierarchy import Hierarchy
from napari_cosmos.core.cosmos.linkage import link_groups


def test_link_groups_matches_average_linkage_of_hamming_distances():
    partitions = np.random.default_rng(0).integers(3, size=(4096, 12))
    levels, _, _, affinities = link_groups(torch.tensor(partitions))
    expected = cut_tree(linkage(pdist(partitions.T, "hamming"), "average")).T[::-1]
    for actual_level, expected_level in zip(levels, expected, strict=True):
        assert adjusted_rand_score(expected_level, actual_level[affinities.argmax(1)]) == 1


@given(st.integers(0, 1000), st.integers(1, 9))
def test_hierarchy_confidence_matches_a_loop_over_cells(seed, count):
    rng = np.random.default_rng(seed)
    parents, partitions = rng.integers(np.arange(9).clip(1)), rng.integers(4, size=(5, 20))
    leaves, nearest = rng.permutation(45) % 9, rng.integers(20, size=45)
    hierarchy = Hierarchy(leaves, parents, nearest, partitions, np.ones(9), has_pattern=True)
    labels, confidence = hierarchy.find_domains(count)
    assert set(labels) == set(range(count))
    expected = [
        np.mean([(labels[each == each[cell]] == label).mean() for each in partitions[:, nearest]])
        for cell, label in enumerate(labels)
    ]
    assert confidence == pytest.approx(expected, abs=1e-6)

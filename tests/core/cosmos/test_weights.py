"""WNN weights against a naive implementation of the formula."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

from napari_cosmos.core.cosmos import device
from napari_cosmos.core.cosmos.weights import compute_modality_weights, compute_sampled_weights


def compute_naive_weights(embeddings, k):
    cells = range(len(embeddings[0]))

    def compute_distance(a, b):
        return np.sqrt(((a - b) ** 2).sum())

    neighbors = [
        [
            sorted(set(cells) - {i}, key=lambda j: compute_distance(z[i], z[j]))[: k - 1]
            for i in cells
        ]
        for z in embeddings
    ]
    scores = np.zeros((len(cells), len(embeddings)))
    for m, z in enumerate(embeddings):
        for i in cells:
            overlap = {j: len({i, *neighbors[m][i]} & {j, *neighbors[m][j]}) for j in cells}
            overlap = {j: size for j, size in overlap.items() if size > 0}
            cutoff = sorted(overlap.values())[min(k, len(overlap) - 1)]
            distances = [
                compute_distance(z[i], z[j]) for j, size in overlap.items() if size <= cutoff
            ]
            sigma = np.mean(sorted(distances)[-k:])
            d1 = compute_distance(z[i], z[neighbors[m][i][0]])
            affinity = [
                np.exp(-max(compute_distance(z[i], z[indices[i]].mean(0)) - d1, 0) / (sigma - d1))
                for indices in neighbors
            ]
            for other, cross in enumerate(affinity):
                if other != m:
                    scores[i, m] += np.exp(affinity[m] / (cross + 0.0001))
    return scores / scores.sum(axis=1, keepdims=True)


def generate_embeddings(count, cell_count, seed):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(cell_count, 6))
    return [normalize(shared + rng.normal(0, 0.3 * (m + 1), shared.shape)) for m in range(count)]


@pytest.mark.parametrize(("count", "k"), [(2, 20), (3, 20), (2, 6)])
def test_weights_match_naive_implementation(count, k, monkeypatch):
    # Small chunks, so that chunk boundaries are tested too.
    monkeypatch.setattr(device, "CPU_CHUNK_SIZE", 5000)
    embeddings = generate_embeddings(count, 160, seed=0)
    actual = compute_modality_weights([torch.tensor(z).float() for z in embeddings], k).numpy()
    assert actual.std(axis=0).min() > 0.02
    np.testing.assert_allclose(actual, compute_naive_weights(embeddings, k), atol=1e-4)


@given(st.integers(1, 4), st.integers(30, 80), st.integers(0, 80), st.integers(0, 99))
def test_weights_sum_to_one_even_with_identical_cells(count, cell_count, identical_count, seed):
    embeddings = generate_embeddings(count, cell_count, seed)
    embeddings[0][:identical_count] = embeddings[0][0]
    actual = compute_sampled_weights([torch.tensor(z).float() for z in embeddings], 20, 40)
    assert (actual >= 0).all()
    np.testing.assert_allclose(actual.sum(axis=1), 1, atol=1e-6)

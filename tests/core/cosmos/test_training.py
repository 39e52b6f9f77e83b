import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from support import build_square_grid

from napari_cosmos import CosmosError, CosmosParams
from napari_cosmos.core.cosmos import ensemble
from napari_cosmos.core.cosmos.device import CPU, upload
from napari_cosmos.core.cosmos.graph import SpatialGraph
from napari_cosmos.core.cosmos.objective import compute_reconstruction_loss
from napari_cosmos.core.cosmos.training import train_model
from napari_cosmos.core.progress import progress_callback
from napari_cosmos.core.space import SpatialIndex

XY = build_square_grid(14)
GRAPH = SpatialGraph(SpatialIndex(XY), CPU)
MATRICES = [
    upload(np.random.default_rng(axis).normal(size=(len(XY), 8)) + 2 * (XY[:, [axis]] > 6), CPU)
    for axis in (0, 1)
]


def run_training(**settings):
    params = CosmosParams(**{"device": "cpu", "full_rate_cells": 0} | settings)
    return train_model(MATRICES, GRAPH, params)[0]


def mock_losses(monkeypatch, losses):
    """Run the real training step, but return `losses` as its results."""
    backpropagate, loss_iterator = ensemble.Ensemble._backpropagate, iter(losses)
    monkeypatch.setattr(
        ensemble.Ensemble, "_backpropagate", lambda *a: 0 * backpropagate(*a) + next(loss_iterator)
    )


def test_training_reaches_epoch_limits_while_loss_decreases(monkeypatch):
    mock_losses(monkeypatch, range(100, 0, -1))
    result = run_training(wnn_epoch=7, max_epochs=12, patience_before_wnn=0, patience_after_wnn=0)
    assert (result.wnn_epoch, len(result.losses)) == (7, 12)


@pytest.mark.parametrize(("min_epochs", "epochs"), [(0, 10), (15, 16)])
def test_early_stopping_follows_patience_of_each_stage(monkeypatch, min_epochs, epochs):
    mock_losses(monkeypatch, [3, 2, 4, 4, 4, 9, *[10] * 50])
    result = run_training(patience_before_wnn=2, patience_after_wnn=3, min_epochs=min_epochs)
    assert (result.wnn_epoch, len(result.losses)) == (5, epochs)


def test_training_restores_best_parameters(monkeypatch):
    embeddings = []
    for tail in ([], [5, 5, 5], [5, 5, 1]):
        with monkeypatch.context() as patch:
            mock_losses(patch, [9, 8, 7, 2, *tail])
            embeddings.append(run_training(wnn_epoch=2, max_epochs=4 + len(tail)).embedding)
    np.testing.assert_array_equal(embeddings[0], embeddings[1])
    assert not np.allclose(embeddings[0], embeddings[2], atol=1e-3)


def test_early_stopping_is_independent_of_epoch_batch_size(monkeypatch):
    fits = []
    for batch_size in (1, 10):
        with monkeypatch.context() as patch:
            patch.setattr(ensemble, "get_epoch_batch_size", lambda _, size=batch_size: size)
            mock_losses(patch, [9, 8, 7, 6, 5, 4, 3, *[10] * 50])
            fits.append(run_training(wnn_epoch=4, min_epochs=0, patience_after_wnn=1))
    assert fits[0].losses == fits[1].losses == [9, 8, 7, 6, 5, 4, 3, 10, 10]
    np.testing.assert_array_equal(fits[0].embedding, fits[1].embedding)


def test_training_lowers_loss_with_monotonic_progress():
    reports = []
    params = CosmosParams(n_models=2, learning_rate=0.02, max_epochs=80, full_rate_cells=0)
    with progress_callback(reports.append):
        result = train_model(MATRICES, GRAPH, params)[0]
    equal, weighted = np.split(result.losses, [result.wnn_epoch])
    assert equal[-1] < equal[0] / 4
    assert weighted[-1] < weighted[0] / 2
    assert [report.loss for report in reports if report.loss is not None] == result.losses
    assert (np.diff([report.fraction for report in reports]) > -1e-9).all()


def test_spatial_penalty_correlates_embedding_with_coordinates():
    noise = [upload(np.random.default_rng(0).normal(size=(len(XY), 30)), CPU)]
    correlations = []
    for alpha in (0, 5):
        embedding = train_model(
            noise,
            GRAPH,
            CosmosParams.from_preset("paper", alpha=alpha, learning_rate=0.01, max_epochs=80),
        )[0].embedding
        correlations.append(np.corrcoef(pdist(embedding), pdist(XY))[0, 1])
    assert correlations[1] > correlations[0] + 0.1


def test_reconstruction_loss_equals_squared_error():
    embedding, targets, decoder = (
        torch.randn(*s, generator=torch.Generator().manual_seed(0))
        for s in ((50, 4), (50, 6), (4, 6))
    )
    targets /= targets.square().sum(1).mean().sqrt()
    expected = ((embedding - embedding.mean(0)) @ decoder - targets).square().sum(1).mean()
    torch.testing.assert_close(compute_reconstruction_loss(embedding, decoder, targets), expected)


def test_training_ignores_modality_without_spatial_pattern():
    noise = MATRICES[0][np.random.default_rng(0).permutation(len(XY))]
    with_noise = train_model(
        [noise, *MATRICES], GRAPH, CosmosParams(device="cpu", full_rate_cells=0)
    )[0]
    assert not with_noise.weights[:, 0].any()
    np.testing.assert_array_equal(with_noise.embedding, run_training().embedding)


def test_averaging_preset_equals_neighbor_averaging():
    links = GRAPH.build_propagation(6, is_symmetric=True)
    averaged = links @ (links @ (MATRICES[0] - MATRICES[0].mean(axis=0)))
    params = CosmosParams.from_preset("averaging", spatial_inputs=False, smoothing=3)
    embedding = train_model(MATRICES[:1], GRAPH, params)[0].embedding
    assert np.corrcoef(pdist(embedding[:, :-1] / embedding[:, -1:]), pdist(averaged))[0, 1] > 0.9999


def test_training_preserves_global_random_state():
    before = torch.get_rng_state()
    run_training(max_epochs=3)
    assert torch.equal(before, torch.get_rng_state())


def test_training_raises_on_nan_loss(monkeypatch):
    mock_losses(monkeypatch, [3, 2, *[np.nan] * 50])
    with pytest.raises(CosmosError, match=r"epoch 3 is nan.*learning_rate=0.01"):
        run_training()

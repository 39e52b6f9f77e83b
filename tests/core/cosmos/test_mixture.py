import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from napari_cosmos.core.cosmos.mixture import (
    draw_kmeans_quantiles,
    encode_one_hot,
    find_best_components,
    fit_mixtures,
    run_kmeans,
)

VALUES, TRUTH = make_blobs(400, centers=[(0, 0), (3, 1), (1, 3)], random_state=0)
POINTS = torch.tensor(VALUES - VALUES.mean(axis=0)).float()


def test_mixture_matches_scikit_learn():
    means = [POINTS[label == TRUTH].mean(0).numpy() for label in range(3)]
    expected = GaussianMixture(
        3, covariance_type="tied", means_init=means, tol=1e-5, random_state=0
    )
    expected.fit(POINTS.numpy())
    actual = fit_mixtures(POINTS, encode_one_hot(torch.tensor(TRUTH)[None], 3), 200)
    np.testing.assert_allclose(
        actual.posteriors[0].T, expected.predict_proba(POINTS.numpy()), atol=0.04
    )
    log_likelihood = float(actual.log_likelihood[0]) - np.log(2 * np.pi)
    assert log_likelihood == pytest.approx(expected.score(POINTS.numpy()), abs=2e-3)


def test_mixture_does_not_depend_on_its_batch():
    labels = torch.stack([torch.tensor(TRUTH), POINTS[:, 0].argsort().argsort() // 134])
    memberships = encode_one_hot(labels, 3)
    batched = fit_mixtures(POINTS, memberships, 50).posteriors
    alone = torch.cat([fit_mixtures(POINTS, each[None], 50).posteriors for each in memberships])
    torch.testing.assert_close(batched, alone)


def test_mixture_leaves_an_empty_component_empty():
    fits = fit_mixtures(POINTS, encode_one_hot(torch.tensor(TRUTH)[None] + 1, 4), 50)
    assert fits.labels.unique().tolist() == [1, 2, 3]


def test_kmeans_matches_scikit_learn():
    rng = np.random.default_rng(0)
    quantiles = np.array([draw_kmeans_quantiles(rng, len(POINTS), 3) for _ in range(4)])
    expected = KMeans(3, n_init=4, random_state=0).fit_predict(POINTS.numpy())
    for memberships in run_kmeans(POINTS, torch.tensor(quantiles).float(), 30):
        assert adjusted_rand_score(expected, memberships.argmax(0)) > 0.95


def test_best_component_is_the_first_maximum():
    scores = np.random.default_rng(0).integers(3, size=(2, 7, 100)).astype(np.float32)
    np.testing.assert_array_equal(find_best_components(torch.tensor(scores)), scores.argmax(1))


@pytest.mark.parametrize("width", [3, 200])
def test_mixture_accepts_components_without_variance(width):
    labels = torch.arange(30_000) % 3
    points = torch.rand(3, width, generator=torch.Generator().manual_seed(0))[labels]
    fits = fit_mixtures(points - points.mean(0), encode_one_hot(labels.expand(2, -1), 3), 5)
    assert fits.log_likelihood.isfinite().all()
    assert (fits.labels == labels).all()

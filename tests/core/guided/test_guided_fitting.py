import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from napari_cosmos.core.guided import classifier, fitting
from napari_cosmos.core.guided.correction import MIN_REACH, correct_labels
from napari_cosmos.core.guided.strokes import Annotations, FeatureMap
from napari_cosmos.core.space import SpatialIndex

XY = np.indices((45, 45)).reshape(2, -1).T.astype(float)
TRUTH = (XY[:, 0] // 15).astype(int)


def build_feature_map(noise, seed=0, sections=None):
    values = np.eye(8)[TRUTH] + noise * np.random.default_rng(seed).normal(size=(len(XY), 8))
    values -= values.mean(axis=0)
    values /= np.sqrt(np.square(values).sum(axis=1).mean())
    return FeatureMap(values.astype(np.float32), SpatialIndex(XY, sections), 1)


def sample_labels(count, seed=0):
    labels = np.full(len(XY), -1)
    rows = np.random.default_rng(seed).permutation(len(XY))[:count]
    labels[rows] = TRUTH[rows]
    return labels


def test_compute_distances_matches_scipy():
    first, second = np.random.default_rng(0).normal(size=(2, 30, 5))
    assert np.allclose(classifier.compute_distances(first, second), cdist(first, second))


def test_reliability_matches_refits_without_each_annotation():
    points, members = np.random.default_rng(0).normal(size=(12, 3)), np.tile(np.eye(3), 4)
    covariance, targets = np.exp(-cdist(points, points)) + 0.2 * np.eye(12), 12 * (members - 1 / 3)
    ratios = []
    for index, kept in enumerate(~np.eye(12, dtype=bool)):
        weights = np.linalg.solve(covariance[kept][:, kept], covariance[kept, index])
        odds = np.exp(classifier.INVERSE_TEMPERATURE * targets[:, kept] @ weights)
        ratios.append(3 * odds[index % 3] / odds.sum())
    expected = np.reshape([r / (r + classifier.OUTLIER_RATIO) for r in ratios], (4, 3))
    actual = classifier._estimate_reliability(covariance, targets, members)
    assert np.allclose(actual, (expected / expected.max(axis=0)).ravel())


@pytest.mark.parametrize("seed", range(3))
def test_strokes_join_adjacent_cells_and_separate_distant_ones(seed):
    sections = (XY[:, 1] > 20).astype(np.int32)
    found = Annotations.from_labels(sample_labels(200, seed), build_feature_map(0, 0, sections))
    groups = 2 * found.labels + sections[found.rows]
    distances = np.where(groups == groups[:, None], cdist(XY[found.rows], XY[found.rows]), np.inf)
    is_joined = found.strokes == found.strokes[:, None]
    assert is_joined[distances <= 1.5].all()
    parts = connected_components(distances < 4.5)[1]
    assert (parts == parts[:, None])[is_joined].all()


def test_annotations_sample_keeps_small_labels():
    labels = np.where(TRUTH == 0, 0, -1)
    labels[-3:] = 1
    sample = Annotations.from_labels(labels, build_feature_map(0)).sample(20)
    assert np.bincount(sample.labels).tolist() == [17, 3]


@pytest.mark.parametrize("noise", [0.3, 0.6])
def test_fit_labels_estimates_its_accuracy(noise):
    feature_map = build_feature_map(noise)
    fit = fitting.fit_labels(feature_map, Annotations.from_labels(sample_labels(90), feature_map))
    accuracy = (fit.labels == TRUTH).mean()
    assert abs(fit.accuracy - accuracy) < 0.12
    assert abs(fit.confidence.mean() - accuracy) < 0.12


def test_fit_labels_changes_little_with_fewer_kernel_centers(monkeypatch):
    feature_map = build_feature_map(0.4)
    annotations = Annotations.from_labels(sample_labels(150), feature_map)
    expected = fitting.fit_labels(feature_map, annotations).labels
    monkeypatch.setattr(fitting, "MAX_KERNEL_SIZE", 30 * len(XY))
    assert (
        0.85
        < adjusted_rand_score(expected, fitting.fit_labels(feature_map, annotations).labels)
        < 1
    )


def test_correct_labels_moves_border_within_reach_and_section():
    feature_map = build_feature_map(0.1, sections=(XY[:, 1] > 24).astype(np.int32))
    before = np.where(XY[:, 0] < 21, 0, TRUTH)
    labels = np.where((XY[:, 0] == 18) & (abs(XY[:, 1] - 20) < 3), 1, -1)
    annotations = Annotations.from_labels(labels, feature_map)
    after, _ = correct_labels(feature_map, annotations, before, np.ones(len(XY)))
    is_near = (cdist(XY, XY[labels > 0]).min(axis=1) <= MIN_REACH) & (XY[:, 1] <= 24)
    assert (after == before)[~is_near].all()
    assert (after == TRUTH)[is_near].mean() > 0.97

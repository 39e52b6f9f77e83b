"""The routines that both methods use, on host arrays and on tensors."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from napari_cosmos.core import search
from napari_cosmos.core.arrays import download
from napari_cosmos.core.centered_matrix import split_row_blocks
from napari_cosmos.core.gaussians import fit_tied_gaussians
from napari_cosmos.core.progress import CancelledError, progress_callback
from napari_cosmos.core.stabmap.search import find_nearest

both_libraries = pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])


@both_libraries
def test_tied_gaussians_match_linear_discriminant_analysis(convert):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    values = (rng.normal(size=(600, 4)) + rng.normal(size=(3, 4))[labels]).astype(np.float32)
    points, memberships = convert(values), convert(np.eye(3, dtype=np.float32)[labels].T[None])
    fit = fit_tied_gaussians(points, points.T @ points / len(points), memberships, 1e-6)
    scores = download(fit.slopes @ points.T + fit.offsets) + np.log(download(fit.proportions))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(values, labels).predict_proba(values)
    np.testing.assert_allclose(softmax(scores[0].T, axis=1), expected, atol=1e-4)


@both_libraries
@pytest.mark.parametrize("count", [1, 7, 200])
def test_search_excludes_the_diagonal_in_every_chunk(convert, count):
    values = np.random.default_rng(0).normal(size=(301, 5))
    points, chunks = convert(values), split_row_blocks(len(values), np.inf, min_size=64)
    neighbors = search.search_exhaustively(points, points, count, chunks, excludes_diagonal=True)
    expected = cdist(values, values).argsort(axis=1)[:, 1 : count + 1]
    np.testing.assert_array_equal(download(neighbors), expected)


def test_cancelled_search_drops_its_queued_chunks(monkeypatch):
    searched_row_counts, select_smallest = [], search.select_smallest

    def count_and_select(scores, count):
        searched_row_counts.append(len(scores))
        return select_smallest(scores, count)

    def cancel(_):
        raise CancelledError

    monkeypatch.setattr(search, "select_smallest", count_and_select)
    points = np.random.default_rng(0).normal(size=(60_000, 5)).astype(np.float32)
    with pytest.raises(CancelledError), progress_callback(cancel):
        find_nearest(points, points, 5)
    assert sum(searched_row_counts) < len(points) / 2

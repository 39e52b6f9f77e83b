import numpy as np
import pytest
import scipy.linalg
from support import build_square_grid

from napari_cosmos.core.cosmos.device import CPU, upload
from napari_cosmos.core.cosmos.factors import fit_factor_axes
from napari_cosmos.core.cosmos.graph import SpatialGraph, apply_repeatedly
from napari_cosmos.core.cosmos.smoothing import build_layer_average, choose_smoothing
from napari_cosmos.core.space import SpatialIndex

XY = build_square_grid(60).astype(float)
GRAPH = SpatialGraph(SpatialIndex(XY), CPU)


def simulate_bands(width, noise):
    signal = (XY[:, [0]] // width % 2) - 0.5
    return signal, signal + np.random.default_rng(0).normal(0, noise, signal.shape)


def test_fit_factor_axes_recovers_the_planted_subspace():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(20, 20))).Q
    latent = rng.normal(size=(len(XY), 20))
    latent[:, :3] += 3 * np.eye(4)[(XY[:, 0] // 15).astype(int), :3]
    latent[:, 3] *= 3  # the first principal component, with no spatial pattern
    values = upload((latent - latent.mean(0)) @ basis.T, CPU)
    axes = fit_factor_axes(values, GRAPH.get_average(6, with_self=False))
    assert axes.shape[1] == 3
    assert scipy.linalg.subspace_angles(axes, basis[:, :3]).max() < 0.15


def test_choose_smoothing_grows_with_width_and_noise():
    scales = [
        choose_smoothing(upload(simulate_bands(*case)[1], CPU), GRAPH, 10_000)
        for case in [(6, 0.1), (30, 1.5)]
    ]
    assert scales[0] <= 2
    assert scales[1] >= 8


def test_layer_average_preserves_bands_better_than_isotropic_smoothing():
    signal, noisy = simulate_bands(5, 0.5)
    values = upload(noisy, CPU)
    layer_average = build_layer_average(values, GRAPH, 5)
    assert layer_average.sum(axis=1).numpy() == pytest.approx(1, abs=1e-5)
    errors = [
        np.square(apply_repeatedly(average, values, 5).numpy() - signal).mean()
        for average in (layer_average, GRAPH.get_average(6))
    ]
    assert errors[0] < 0.5 * errors[1]

"""The deconvolution's numerics. This file needs no anndata."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from device_recorder import DEVICE, DeviceRecorder
from scipy.optimize import minimize
from scipy.stats import nbinom
from spot_mixtures import generate_mixtures

# The recorder imports Triton, which `geometric` makes safe in a process that has drawn a window.
from napari_cosmos.core.cosmos import device, geometric  # noqa: F401
from napari_cosmos.core.cosmos.device import CPU
from napari_cosmos.core.deconvolution import fitting, profiles
from napari_cosmos.core.deconvolution.count_matrix import CountMatrix
from napari_cosmos.core.deconvolution.denoising import project_onto_simplex
from napari_cosmos.core.deconvolution.profiles import TypeCounts
from napari_cosmos.core.progress import CancelledError, progress_callback

CASE = generate_mixtures(120, 4, 120)


def estimate_case(target=CPU, case=CASE):
    counts, cells = sp.csr_array(case.spot_counts), sp.csr_array(case.cell_counts)
    reference = TypeCounts.from_cells(cells, case.cell_codes, case.fractions.shape[1])
    rows, columns = map(np.arange, counts.shape)
    return fitting.estimate_fractions(
        CountMatrix(counts, rows, columns), columns, reference, target
    )


def compute_rmse(first, second):
    return np.sqrt(np.square(first - second).mean())


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_SIZE", 80)
    monkeypatch.setattr(device, "CPU_CHUNK_SIZE", 120 * 50)


@pytest.mark.parametrize("seed", range(3))
def test_estimate_fractions_recovers_planted_mixtures(seed):
    case = generate_mixtures(120, 3 + seed, 120, seed=seed)
    fractions = estimate_case(case=case)
    assert fractions.dtype == np.float32
    assert fractions.min() >= 0
    np.testing.assert_allclose(fractions.sum(axis=1), 1, atol=1e-5)
    assert compute_rmse(fractions, case.fractions) < 0.06


@pytest.mark.usefixtures("small_chunks")
def test_estimate_fractions_solves_unsampled_spots_in_chunks(monkeypatch):
    chunked = estimate_case()
    monkeypatch.setattr(device, "CPU_CHUNK_SIZE", 1 << 21)
    np.testing.assert_allclose(chunked, estimate_case(), atol=1e-4)
    assert compute_rmse(chunked, CASE.fractions) < 0.06


def test_update_weights_reaches_the_negative_binomial_optimum():
    rng = np.random.default_rng(0)
    type_profiles, composition = rng.dirichlet(np.ones(60), 3), np.array([0.5, 0.3, 0.2])
    counts = rng.poisson(3000 * np.array([0.1, 0.2, 0.7]) @ type_profiles)

    def compute_loss(weights):
        means, size = counts.sum() * weights @ type_profiles, fitting.DISPERSION
        prior = 3 * (composition @ np.log(weights) - weights.sum())
        return -nbinom.logpmf(counts, size, size / (size + means)).sum() - prior

    expected = minimize(compute_loss, composition, bounds=[(1e-6, 2)] * 3).x
    spots, *parameters = (torch.tensor(x).float() for x in (counts, type_profiles, composition))
    model = fitting.MixtureModel(*parameters)
    weights = fitting.update_weights(spots[None], model.composition[None], model, 60)
    np.testing.assert_allclose(weights[0], expected / expected.sum(), atol=0.005)


def test_project_onto_simplex_matches_a_constrained_solver():
    values = np.random.default_rng(0).normal(0.2, 0.5, (4, 5))
    options = {"bounds": [(0, 1)] * 5, "constraints": {"type": "eq", "fun": lambda x: x.sum() - 1}}
    expected = [minimize(lambda x, y: sum((x - y) ** 2), row, row, **options).x for row in values]
    projected = project_onto_simplex(torch.tensor(values).float())
    np.testing.assert_allclose(projected, expected, atol=1e-4)


def test_select_informative_features_keeps_markers_of_a_rare_type(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_FEATURE_COUNT", 6)
    counts = np.full((3, 40), 100.0)
    counts[0, :10] = counts[1, 10:20] = 5000
    counts[2, 39] = 300
    assert 39 in profiles.select_informative_features(counts, counts[:2].sum(axis=0))


@pytest.mark.usefixtures("small_chunks")
def test_estimate_fractions_reports_monotonic_progress_and_cancels():
    reports = []
    with progress_callback(lambda progress: reports.append(progress.fraction)):
        estimate_case()
    assert np.diff(reports).min() > -1e-9
    assert np.diff(reports).max() < 0.05

    def cancel_halfway(progress):
        if progress.fraction > 0.5:
            raise CancelledError

    with progress_callback(cancel_halfway), pytest.raises(CancelledError):
        estimate_case()


@pytest.mark.usefixtures("small_chunks")
def test_estimate_fractions_stays_on_the_device_in_float32(monkeypatch):
    monkeypatch.setattr(fitting, "ROUND_COUNT", 2)
    monkeypatch.setattr(fitting, "FINAL_ITERATION_COUNT", 5)
    with DeviceRecorder() as recorder:
        fractions = estimate_case(DEVICE)
    np.testing.assert_allclose(fractions, estimate_case(), atol=1e-4)
    assert 0 < recorder.synchronization_count < 20


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("spot_count", [500, 6000])
def test_estimate_fractions_on_cuda_is_repeatable_and_matches_the_cpu(spot_count):
    case = generate_mixtures(spot_count, 8, 400)
    first, second = (estimate_case(torch.device("cuda"), case) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, estimate_case(case=case), atol=5e-3)

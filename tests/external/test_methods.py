"""Harmony, Leiden and UMAP, through the wrappers around their libraries."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from threadpoolctl import threadpool_limits

from napari_cosmos.core.cosmos.clustering import search_resolution
from napari_cosmos.external.harmony import run_harmony
from napari_cosmos.external.leiden import run_leiden
from napari_cosmos.external.umap_layout import compute_umap
from napari_cosmos.external.worker_process import run_in_subprocess


def test_run_harmony_removes_batch_shift_from_square_input():
    size = 120
    points, _ = make_blobs(size, size, centers=3, cluster_std=0.5, random_state=0)
    batches = np.arange(size) % 2
    shifted = (points + batches[:, None]).astype(np.float32)
    corrected = run_harmony(shifted, batches, 0)
    assert corrected.dtype == np.float32
    residual = corrected - points
    assert np.abs(residual - residual.mean()).mean() < 0.15  # 0.5 before correction


@pytest.mark.slow
def test_run_harmony_is_independent_of_thread_count():
    points, _ = make_blobs(900, 8, random_state=0)
    results = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            results.append(run_harmony(points, np.arange(900) % 3, 5))
    np.testing.assert_array_equal(*results)


def test_run_in_subprocess_passes_thread_limit_to_numba(monkeypatch):
    def get_thread_count():
        import numba

        return numba.get_num_threads()

    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    with threadpool_limits(1):
        assert run_in_subprocess(get_thread_count, "Counting") == 1


def test_run_in_subprocess_ignores_pools_without_thread_count(monkeypatch):
    pools = [{"num_threads": count} for count in (None, 0, 3)]
    monkeypatch.setattr("napari_cosmos.external.worker_process.threadpool_info", lambda: pools)
    assert run_in_subprocess(lambda: os.environ["NUMBA_NUM_THREADS"], "Reading") == "3"


def test_run_in_subprocess_leaks_no_semaphore():
    script = (
        "from tqdm.auto import tqdm\n"
        "from napari_cosmos.external.worker_process import run_in_subprocess\n"
        "print(run_in_subprocess(lambda: sum(tqdm(range(4), disable=True)), 'Adding'))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("6\n", "")


def build_neighbor_graph(points):
    neighbors = sp.csr_array(kneighbors_graph(points, 10), dtype=np.float32)
    return neighbors + neighbors.T


def test_run_leiden_depends_only_on_seed():
    graph = build_neighbor_graph(np.random.default_rng(0).random((500, 2)))
    first, repeated, other = (run_leiden(graph, 1, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert adjusted_rand_score(first, other) < 1


def test_run_leiden_follows_edge_weights():
    expected = np.arange(30) % 3
    weights = np.where(expected == expected[:, None], 1, 0.01) - np.eye(30)
    labels = run_leiden(sp.csr_array(weights), 1, 0)
    assert adjusted_rand_score(expected, labels) == 1


def test_search_resolution_recovers_planted_clusters():
    points, expected = make_blobs(400, centers=4 * np.eye(5), random_state=0)
    labels = search_resolution(build_neighbor_graph(points), 5, 0, run_leiden)
    assert set(labels) == set(range(5))
    assert adjusted_rand_score(expected, labels) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("cell_count", "metric"), [(300, "euclidean"), (14, "cosine")])
def test_umap_layout_preserves_neighbors_of_duplicate_cells(cell_count, metric, capfd):
    points, _ = make_blobs(cell_count // 2, 8, random_state=0)
    points = np.repeat(points, 2, axis=0).astype(np.float32)
    layout = compute_umap(points, metric, 0)
    assert layout.shape == (cell_count, 2)
    # A random layout scores about 0.5. Seven distinct points score from 0.78, by processor.
    minimum = 0.85 if cell_count > 100 else 0.65
    assert trustworthiness(points, layout, n_neighbors=5, metric=metric) > minimum
    assert capfd.readouterr().err == ""

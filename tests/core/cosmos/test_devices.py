"""Device choice, placement and memory errors. This file needs no anndata."""

import re
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from device_recorder import DEVICE, DeviceRecorder
from gpu import generate_case
from sklearn.metrics import adjusted_rand_score

from napari_cosmos.core.cosmos import consensus, device, ensemble, pipeline
from napari_cosmos.core.cosmos.device import CPU, choose_device, get_chunk_size
from napari_cosmos.core.cosmos.params import CosmosParams
from napari_cosmos.core.errors import OUT_OF_GPU_MEMORY, OUT_OF_MEMORY, CosmosError, CosmosWarning
from napari_cosmos.core.space import SpatialIndex

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
ASSAYS = [("protein", 20, 25.0), ("rna", 900, 0.3)]
SHORT_RUN_SETTINGS = {"n_domains": 6, "wnn_epoch": 3, "max_epochs": 6}


def run_case(case, **settings):
    modalities, xy, _ = case
    return pipeline.run_cosmos(modalities, SpatialIndex(xy), CosmosParams(**settings))


@pytest.fixture(scope="module")
def case():
    return generate_case(1500, ASSAYS, CPU)


@pytest.fixture
def recorder(monkeypatch):
    """Resolve every device name except "cpu" to the mock device."""
    monkeypatch.setattr(device, "choose_device", lambda name: CPU if name == "cpu" else DEVICE)
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", id)
    # The recorder intercepts each operation, which is slow.
    monkeypatch.setattr(consensus, "FIT_COUNTS", {6: 6, 9: 6})
    return DeviceRecorder()


@pytest.fixture
def unusable_gpu(monkeypatch):
    def raise_kernel_error(_):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nCompile with")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(device, "_run_test_kernel", raise_kernel_error)


def fail_on_device(monkeypatch, error):
    train = pipeline.train_model

    def train_on_cpu_only(matrices, graph, *arguments):
        if graph.device != CPU:
            raise error
        return train(matrices, graph, *arguments)

    monkeypatch.setattr(pipeline, "train_model", train_on_cpu_only)


def test_choose_device_rejects_unknown_name():
    with pytest.raises(CosmosError, match="no device 'cuda:99'"):
        choose_device("cuda:99")


def test_choose_device_auto_skips_unusable_gpu(unusable_gpu):
    with pytest.warns(CosmosWarning, match="no kernel image"):
        assert choose_device("auto") == CPU


def test_choose_device_rejects_unusable_gpu(unusable_gpu):
    with pytest.raises(CosmosError, match=r"'cuda:0'.*no kernel image"):
        choose_device("cuda:0")


@pytest.mark.parametrize(("free_gib", "expected"), [(0.1, 2**21), (3, 2**24), (70, 2**28)])
def test_chunk_size_follows_free_gpu_memory(monkeypatch, free_gib, expected):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (int(free_gib * 2**30), 0))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    assert get_chunk_size(torch.device("cuda")) == expected


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_run_cosmos_translates_host_allocation_failure(case, monkeypatch, allocate):
    monkeypatch.setattr(ensemble.Ensemble, "_backpropagate", lambda *_: allocate(2**55))
    with pytest.raises(CosmosError, match=re.escape(OUT_OF_MEMORY)):
        run_case(case, device="cpu")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.06 GB)"),
    ],
)
def test_run_cosmos_translates_gpu_allocation_failure(case, recorder, monkeypatch, error):
    fail_on_device(monkeypatch, error)
    with recorder, pytest.raises(CosmosError, match=re.escape(OUT_OF_GPU_MEMORY)):
        run_case(case, device="cuda")


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("auto", torch.OutOfMemoryError(), "out of memory"),
        ("mps", NotImplementedError("The operator 'aten::linalg_qr' is missing. See"), "linalg_qr"),
    ],
)
def test_run_cosmos_restarts_on_cpu(case, recorder, monkeypatch, name, error, message):
    fail_on_device(monkeypatch, error)
    with recorder, pytest.warns(CosmosWarning, match=message):
        assert run_case(case, device=name, **SHORT_RUN_SETTINGS).fit.device == "CPU"


def test_run_cosmos_propagates_other_runtime_errors(case, recorder, monkeypatch):
    fail_on_device(monkeypatch, RuntimeError("shape mismatch"))
    with recorder, pytest.raises(RuntimeError, match="shape mismatch"):
        run_case(case)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("rna", {"n_variable_genes": 850}),
        ("peaks", {"n_domains": None}),
        ("normalized", {"n_components": 0, "graph": "directed", "clustering": "kmeans"}),
    ],
)
def test_pipeline_stays_on_the_device_in_float32(case, recorder, monkeypatch, kind, settings):
    monkeypatch.setattr("napari_cosmos.core.sampling.MIN_SAMPLE_SIZE", 0)
    (protein, rna), xy, regions = case
    case, settings = (
        ([protein, rna._replace(kind=kind)], xy, regions),
        SHORT_RUN_SETTINGS | settings,
    )
    with recorder:
        actual = run_case(case, sample_cells=300, **settings)
    expected = run_case(case, sample_cells=300, device="cpu", **settings)
    assert actual.fit.device == "META"
    torch.testing.assert_close(actual.fit.embedding, expected.fit.embedding, atol=1e-3, rtol=0)
    assert adjusted_rand_score(expected.domains, actual.domains) > 0.95
    # The values and their column indices, once each.
    assert recorder.uploaded_bytes.count(rna.values.data.nbytes) == 2
    assert max(recorder.downloaded_bytes) < rna.values.data.nbytes / 4


@pytest.mark.slow
def test_training_does_not_synchronize_each_epoch(case, recorder, monkeypatch):
    counts, backpropagate = [], ensemble.Ensemble._backpropagate

    def record_count(*arguments):
        counts.append(recorder.synchronization_count)
        return backpropagate(*arguments)

    monkeypatch.setattr(ensemble.Ensemble, "_backpropagate", record_count)
    with recorder:
        run_case(case, n_domains=2)
    assert len(counts) > 30
    assert len(set(counts)) <= 5


@needs_cuda
@pytest.mark.parametrize(
    ("cell_count", "preset"), [(3000, "default"), (60_000, "default"), (3000, "paper")]
)
def test_cuda_is_repeatable_and_agrees_with_the_cpu(cell_count, preset):
    modalities, xy, _ = generate_case(cell_count, ASSAYS, CPU)
    params = CosmosParams.from_preset(preset, clustering="mixture", n_domains=6, max_epochs=40)
    first, second, expected = (
        pipeline.run_cosmos(modalities, SpatialIndex(xy), replace(params, device=name))
        for name in ("auto", "cuda", "cpu")
    )
    assert first.fit.device != "CPU"
    assert first.fit.embedding.equal(second.fit.embedding)
    np.testing.assert_array_equal(first.domains, second.domains)
    np.testing.assert_array_equal(first.pseudotime, second.pseudotime)
    np.testing.assert_allclose(first.fit.losses, expected.fit.losses, rtol=0.02)
    assert adjusted_rand_score(expected.domains, first.domains) > 0.95


@needs_cuda
def test_cuda_out_of_memory_is_handled():
    torch.cuda.empty_cache()
    available = torch.cuda.memory_reserved() + 2**23
    torch.cuda.set_per_process_memory_fraction(available / torch.cuda.mem_get_info()[1])
    large_case = generate_case(60_000, ASSAYS, CPU)
    try:
        with pytest.raises(CosmosError, match=re.escape(OUT_OF_GPU_MEMORY)):
            run_case(large_case, device="cuda")
        with pytest.warns(CosmosWarning, match="out of memory"):
            assert run_case(large_case, **SHORT_RUN_SETTINGS).fit.device == "CPU"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

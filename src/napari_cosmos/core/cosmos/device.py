"""Device selection, uploads and chunk sizes."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..errors import CosmosError, OutOfMemoryError, translate_memory_errors, warn
from ..progress import report_progress

CPU = torch.device("cpu")
# Entries of one temporary tensor. On the CPU a chunk fits the cache and cancels quickly.
CPU_CHUNK_SIZE, MAX_CUDA_CHUNK_SIZE = 1 << 21, 1 << 28
# A chunk has about ten temporaries of up to eight bytes an entry.
BYTES_PER_CHUNK_ENTRY = 128


def choose_device(name: str) -> torch.device:
    """Return the device `name`; for "auto", CUDA if this torch build runs on it, else the CPU."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = ["cpu", *(["cuda"] if gpu_count else []), *(f"cuda:{i}" for i in range(gpu_count))]
    names += ["mps"] if torch.backends.mps.is_available() else []
    if name not in ("auto", *names):
        raise CosmosError(f"There is no device {name!r} here; use auto, {', '.join(names)}.")
    if name == "cpu" or (name == "auto" and not gpu_count):
        return CPU
    device = torch.device("cuda" if name == "auto" else name)
    try:
        _run_test_kernel(device)
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        message = f"torch {torch.__version__} cannot run on device {str(device)!r} ({reason})"
        if name != "auto":
            raise CosmosError(f"{message}; set the device to cpu.") from error
        warn(f"{message}; the CPU is used.")
        return CPU
    return device


def _run_test_kernel(device: torch.device) -> None:
    """Torch lists a GPU even if it is full, or if the build has no kernels for its architecture."""
    ones = torch.ones(2, 2, device=device)
    (ones @ ones).sum().item()


def run_on_device[T](job: Callable[[torch.device], T], name: str) -> T:
    """Run `job` on the device `name`.

    It restarts on the CPU if the device lacks an operation, or if "auto" ran out of GPU memory.
    """
    if (device := choose_device(name)) != CPU:
        report_progress("Starting", 0, device=describe_device(device))
        try:
            with translate_memory_errors():
                return job(device)
        except NotImplementedError as error:
            reason = str(error).partition(". ")[0]
            warn(f"Device {str(device)!r} lacks an operation ({reason}); the CPU is used.")
        except OutOfMemoryError as error:
            if name != "auto" or isinstance(error.__cause__, MemoryError):
                raise
            warn("The GPU ran out of memory; the CPU is used.")
        torch.cuda.empty_cache()
    report_progress("Starting", 0, device=describe_device(CPU))
    with translate_memory_errors():
        return job(CPU)


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy `values` without waiting for the device; floats become float32. The CPU shares them."""
    if isinstance(values, np.ndarray):
        dtype = np.float32 if values.dtype.kind == "f" else None
        values = torch.from_numpy(np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))
    return values.to(device, non_blocking=True)


def get_chunk_size(device: torch.device) -> int:
    """Return the entry count of one temporary tensor: on CUDA, a power of two that fits."""
    if device.type != "cuda":
        return CPU_CHUNK_SIZE
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    entry_count = (torch.cuda.mem_get_info(device)[0] + cached) // BYTES_PER_CHUNK_ENTRY
    return min(1 << max(entry_count, CPU_CHUNK_SIZE).bit_length() - 1, MAX_CUDA_CHUNK_SIZE)


def split_rows(row_count: int, entries_per_row: float, device: torch.device) -> Iterator[slice]:
    """Yield slices of rows that each fill one chunk."""
    size = max(int(get_chunk_size(device) / max(entries_per_row, 1)), 1)
    return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))

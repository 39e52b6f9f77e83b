"""User-facing errors and warnings."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

OUT_OF_MEMORY = "The computer ran out of memory; try fewer cells or features."
OUT_OF_GPU_MEMORY = "The GPU ran out of memory; use fewer cells, or set the device to cpu."
# torch raises a plain RuntimeError for most failed allocations, so only the text identifies them.
CPU_ALLOCATION_FAILURE = re.compile(r"DefaultCPUAllocator|bad[_ ]alloc")
GPU_ALLOCATION_FAILURE = re.compile(r"(CUDA|HIP|MPS).* out of memory|_STATUS_ALLOC_FAILED")


class CosmosError(ValueError):
    """Invalid data or arguments; the message is one sentence, shown without a traceback."""


class OutOfMemoryError(CosmosError, MemoryError):
    """An allocation failed, on the host or on a GPU."""


class CosmosWarning(UserWarning):
    """A non-fatal problem, such as cells dropped because only one file contains them."""


def warn(message: str) -> None:
    warnings.warn(message, CosmosWarning, stacklevel=3)


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise `OutOfMemoryError` for a failed allocation of any library."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or CPU_ALLOCATION_FAILURE.search(str(error)):
            raise OutOfMemoryError(OUT_OF_MEMORY) from error
        if type(error).__name__ == "OutOfMemoryError" or GPU_ALLOCATION_FAILURE.search(str(error)):
            raise OutOfMemoryError(OUT_OF_GPU_MEMORY) from error
        raise

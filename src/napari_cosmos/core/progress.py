"""Progress reports and cancellation, through a context variable."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from .errors import translate_memory_errors


@dataclass(frozen=True)
class Progress:
    """The current stage, and the finished fraction of the whole job."""

    stage: str
    fraction: float
    loss: float | None = None
    device: str | None = None


class CancelledError(BaseException):
    """Raised by a progress callback to stop the job. `except Exception` does not catch it."""


type ProgressCallback = Callable[[Progress], object]

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


def report_progress(
    stage: str, fraction: float, loss: float | None = None, device: str | None = None
) -> None:
    """Report to the current callback, if any. A job can be cancelled only here."""
    if (callback := _callback.get()) is not None:
        callback(Progress(stage, fraction, loss, device))


def has_progress_callback() -> bool:
    """Return whether a caller already receives the reports."""
    return _callback.get() is not None


@contextmanager
def progress_callback(callback: ProgressCallback) -> Iterator[None]:
    """Send the block's reports to `callback`, and translate its failed allocations."""
    token = _callback.set(callback)
    try:
        with translate_memory_errors():
            yield
    finally:
        _callback.reset(token)


@contextmanager
def progress_range(start: float, end: float, stage: str | None = None) -> Iterator[None]:
    """Map the block's fractions onto `start` to `end`, and rename its stages if `stage` is set."""
    outer = _callback.get()

    def forward(progress: Progress) -> None:
        if outer is not None:
            fraction = start + (end - start) * progress.fraction
            outer(replace(progress, stage=stage or progress.stage, fraction=fraction))

    token = _callback.set(outer and forward)
    try:
        yield
    finally:
        _callback.reset(token)


def split_progress[T](
    items: Collection[T], start: float = 0, end: float = 1
) -> Iterator[tuple[T, tuple[float, float]]]:
    """Yield each item with its equal part of `start` to `end`, for `progress_range`."""
    width = (end - start) / max(len(items), 1)
    for index, item in enumerate(items):
        yield item, (start + index * width, start + (index + 1) * width)

"""Run one job at a time off the main thread."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from napari.qt.threading import thread_worker
from qtpy.QtCore import QObject, QTimer, Signal

from ..core.errors import CosmosError, CosmosWarning
from ..core.progress import CancelledError, Progress, progress_callback
from ..layers.execution import Job

POLL_INTERVAL_MS = 30

logger = logging.getLogger(__name__)
_connected_slots: set[Callable[..., None]] = set()


@dataclass(eq=False)
class _Task:
    """One job, and what its worker shares with the main thread."""

    job: Job[Any]
    reports: deque[Progress] = field(default_factory=deque)
    is_cancelled: bool = False

    def receive_progress(self, progress: Progress) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.reports.append(progress)


def run_cosmos_job(pending: list[_Task]) -> tuple[Any, str | None]:
    """Return the result, or the error message. napari shows this name if asked to quit."""
    # napari keeps every worker with its arguments, which must not keep the job's matrices.
    task = pending.pop()
    try:
        with progress_callback(task.receive_progress):
            return (None if task.is_cancelled else task.job()), None
    except CancelledError:
        return None, None
    except CosmosError as error:
        return None, str(error)
    except Exception as error:  # a worker that raises RuntimeError never reports back
        logger.exception("The job failed")
        return None, f"The job failed unexpectedly ({type(error).__name__}: {error})."


class Runner(QObject):
    """Starting a job supersedes the last, and a superseded job emits no further signal."""

    progressed = Signal(object)
    failed = Signal(str)
    busy_changed = Signal(bool)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.warnings: list[str] = []
        """The `CosmosWarning` messages of the latest job."""
        self._job_ids = count()
        # At most one entry. Remains accessible after the Qt object is destroyed.
        self._current: dict[int, tuple[_Task, Callable[[Any], None]]] = {}
        self._poll_timer = QTimer(self)
        self._poll_timer.setInterval(POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(self._emit_progress)
        call_on_destroyed(self, partial(_cancel_tasks, self._current))

    @property
    def is_busy(self) -> bool:
        return bool(self._current)

    def start[T](self, job: Job[T], commit: Callable[[T], None]) -> None:
        """Run `job`, and then call `commit` with its result on the main thread."""
        _cancel_tasks(self._current)
        job_id, task = next(self._job_ids), _Task(job)
        self._current[job_id] = task, commit
        worker = thread_worker(run_cosmos_job)([task])
        worker.returned.connect(partial(self._finish_job, job_id))
        worker.warned.connect(partial(self._record_warning, job_id))
        self.warnings = []
        self.busy_changed.emit(True)
        self._poll_timer.start()
        worker.start()

    def cancel(self) -> None:
        if self.is_busy:
            _cancel_tasks(self._current)
            self.busy_changed.emit(False)

    def _emit_progress(self) -> None:
        if not self._current:
            self._poll_timer.stop()
        for task, _ in list(self._current.values()):
            while task.reports and not task.is_cancelled:
                self.progressed.emit(task.reports.popleft())

    def _record_warning(self, job_id: int, warning: tuple[Any, ...]) -> None:
        if job_id in self._current and isinstance(warning[0], CosmosWarning):
            self.warnings.append(str(warning[0]))

    def _finish_job(self, job_id: int, outcome: tuple[Any, str | None]) -> None:
        if job_id in self._current:
            self._emit_progress()
        if job_id not in self._current:  # also if a progress slot cancelled it
            return
        _, commit = self._current.pop(job_id)
        self.busy_changed.emit(False)
        result, error_message = outcome
        if error_message is None:
            commit(result)
        else:
            self.failed.emit(error_message)


def call_on_destroyed(owner: QObject, callback: Callable[[], object]) -> None:
    def run_callback(*_: object) -> None:
        callback()
        _connected_slots.discard(run_callback)

    # The garbage collector could otherwise clear the slot before the owner is freed, and crash.
    _connected_slots.add(run_callback)
    owner.destroyed.connect(run_callback)


def _cancel_tasks(current: dict[int, tuple[_Task, Callable[[Any], None]]]) -> None:
    if current:
        current.popitem()[1][0].is_cancelled = True

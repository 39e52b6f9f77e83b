"""Wait for a job in a nested event loop, for callers that napari requires to be synchronous."""

from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtWidgets import QProgressDialog

from ..core.errors import CosmosError, warn
from ..layers.execution import Job
from .runner import Runner

DIALOG_DELAY_MS = 250


def run_modal_job[T](title: str, job: Job[T]) -> T | None:
    """Run `job` in a worker behind a progress dialog. Return None if the user cancels it."""
    # With no parent, as a window that is deleted meanwhile would take the timer and the runner
    # with it, and nothing would end the loop.
    dialog = QProgressDialog(f"{title}…", "Cancel", 0, 0)
    dialog.reset()  # stops its own timer, as it is shown below
    dialog.setWindowTitle(title)
    dialog.setWindowModality(Qt.WindowModality.ApplicationModal)
    runner, loop, timer = Runner(dialog), QEventLoop(), QTimer(dialog)
    results: list[T] = []
    error_messages: list[str] = []
    runner.failed.connect(error_messages.append)
    runner.progressed.connect(lambda progress: dialog.setLabelText(f"{progress.stage}…"))
    runner.start(job, results.append)
    runner.busy_changed.connect(loop.quit)
    dialog.canceled.connect(runner.cancel)
    # A quick job shows no dialog, so input is deferred until the dialog can block it.
    timer.timeout.connect(loop.quit)
    timer.start(DIALOG_DELAY_MS)
    loop.exec(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
    timer.stop()
    if runner.is_busy:
        dialog.show()
        loop.exec()
    dialog.hide()
    dialog.deleteLater()
    for message in runner.warnings:
        warn(message)
    if error_messages:
        raise CosmosError(error_messages[0])
    return next(iter(results), None)

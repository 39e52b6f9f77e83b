"""Import torch in the background, so that the first run starts without delay."""

import atexit
import logging
import sys
from importlib import import_module

from qtpy.QtCore import QObject, QThreadPool, QTimer

logger = logging.getLogger(__name__)
TRAINING_MODULE = "napari_cosmos.core.cosmos.pipeline"
RETRY_MS = 300


class TorchPreloader(QTimer):
    """Blocks other jobs during the import, as scipy fails on a partially imported torch."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.setInterval(RETRY_MS)
        self.timeout.connect(self._start_if_idle)

    def _start_if_idle(self) -> None:
        pool = QThreadPool.globalInstance()
        if pool is None or TRAINING_MODULE in sys.modules:
            self.stop()
        elif pool.activeThreadCount() == 0:
            self.stop()
            _import_exclusively(pool)


def _import_exclusively(pool: QThreadPool) -> None:
    max_thread_count = pool.maxThreadCount()

    def import_training_module() -> None:
        try:
            import_module(TRAINING_MODULE)
        except Exception:  # a run raises the same error and reports it
            logger.debug("torch did not load", exc_info=True)
        finally:
            pool.setMaxThreadCount(max_thread_count)

    pool.setMaxThreadCount(1)
    pool.start(import_training_module)
    # The interpreter must not shut down during the import.
    atexit.register(_wait_for_workers)


def _wait_for_workers() -> None:
    if (pool := QThreadPool.globalInstance()) is not None:
        pool.waitForDone()

"""Run a long library call in a subprocess, so that it is cancellable and cannot block the GUI."""

import threading
from collections.abc import Callable
from concurrent.futures import wait

from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_info
from tqdm import tqdm

from ..core.progress import report_progress

POLL_INTERVAL_SECONDS = 0.1


def run_in_subprocess[T](function: Callable[[], T], stage: str) -> T:
    """Return `function()`; a nested one is pickled by value and needs no import of this package."""
    # numba ignores OMP_NUM_THREADS, and would use every core.
    limits = [pool["num_threads"] or 0 for pool in threadpool_info()]  # a pool can report no count
    thread_count = min((limit for limit in limits if limit > 0), default=1)
    executor = ProcessPoolExecutor(
        max_workers=1,
        env={"NUMBA_NUM_THREADS": str(thread_count)},
        # tqdm's own lock is a system semaphore, which the killed process would leak.
        initializer=lambda: tqdm.set_lock(threading.RLock()),
    )
    try:
        future = executor.submit(function)
        while not wait([future], POLL_INTERVAL_SECONDS).done:
            report_progress(stage, 0)
        return future.result()
    finally:
        executor.shutdown(kill_workers=True)

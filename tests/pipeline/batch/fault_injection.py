"""Worker preload script: one sample crashes, and one hangs while writing its result."""

import os
import threading

from napari_cosmos.pipeline.batch import worker

run_attempt = worker._run_attempt


def run_attempt_with_faults(sample, attempts, caught):
    def write_and_hang(_, temporary):
        temporary.write_text("partial result")
        (sample.directory.parent / f"{os.getpid()}.stalled").touch()
        threading.Event().wait()

    if sample.name == "crashes":
        os._exit(1)
    if sample.name == "stalls" and attempts == 1:
        from napari_cosmos.io import writing

        writing.write_hdf5 = write_and_hang
    return run_attempt(sample, attempts, caught)


def dask_setup(_):
    worker._run_attempt = run_attempt_with_faults

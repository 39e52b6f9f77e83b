"""Run one sample on a worker. The scheduler imports this too, so slow imports are deferred."""

import multiprocessing
import threading
import time
import warnings
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import dask
from tqdm import tqdm

from ...core.errors import OUT_OF_MEMORY, CosmosError, CosmosWarning
from ..execution import run_pipeline
from .sample import DONE, FAILED, Outcome, Sample

MAX_ATTEMPT_COUNT = 3
# Thread limits and warning filters are process-wide, and a crash must implicate one sample.
_sample_lock = threading.Lock()
# tqdm's default lock is a system semaphore, which a killed worker would leak.
_tqdm_lock = threading.RLock()


def run_sample(sample: Sample) -> Outcome:
    # Dask starts its workers as daemons, which may not start Harmony's process.
    multiprocessing.current_process().daemon = False
    tqdm.set_lock(_tqdm_lock)
    # Images are Dask arrays, whose tasks would deadlock on the cluster waiting for this thread.
    with (
        _sample_lock,
        dask.config.set(scheduler="synchronous"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", CosmosWarning)
        attempts = None
        try:
            _check_worker(sample)
            attempts = _record_attempt(sample)
            return _run_attempt(sample, attempts, caught)
        except Exception as error:  # any error fails only this sample
            outcome = make_failure_outcome(error)
            return replace(outcome, attempts=attempts, warnings=_format_warnings(caught))


def make_failure_outcome(error: BaseException) -> Outcome:
    if isinstance(error, MemoryError):
        return Outcome(FAILED, message=OUT_OF_MEMORY)
    prefix = "" if isinstance(error, CosmosError) else f"{type(error).__name__}: "
    return Outcome(FAILED, message=prefix + str(error).strip().partition("\n")[0])


def _check_worker(sample: Sample) -> None:
    if (installed := version("napari-cosmos")) != sample.version:
        advice = f"install {sample.version} there"
        raise CosmosError(f"The worker has napari-cosmos {installed}; {advice}.")
    if not sample.attempts_path.parent.is_dir():
        raise CosmosError(f"The worker cannot access {sample.directory}; use a shared disk.")


def _record_attempt(sample: Sample) -> int:
    """Count on disk, which survives the worker. Dask's own count includes queued tasks."""
    with sample.attempts_path.open("ab") as counter:
        if counter.tell() >= MAX_ATTEMPT_COUNT:
            raise CosmosError(
                f"Its worker died in each of {MAX_ATTEMPT_COUNT} attempts, perhaps for lack of "
                "memory; try fewer workers or larger ones."
            )
        counter.write(b".")
        return counter.tell()


def _run_attempt(sample: Sample, attempts: int, caught: list[warnings.WarningMessage]) -> Outcome:
    from ...data.tissue import DOMAIN
    from .records import fingerprint_inputs, save_record

    start = time.perf_counter()
    inputs = fingerprint_inputs(sample)  # before the run, to detect changes during it
    lines: list[str] = []
    tissue = run_pipeline(sample.config, lines.append, progress=False)
    output = sample.config.output
    outcome = Outcome(
        DONE,
        output=Path(output).name,
        cells=tissue.n_obs,
        domains=tissue.obs[DOMAIN].nunique() if DOMAIN in tissue.obs else None,
        seconds=round(time.perf_counter() - start, 1),
        attempts=attempts,
        message=" ".join(f"{line.rstrip('.')}." for line in lines if not line.startswith("Wrote ")),
        warnings=_format_warnings(caught),
    )
    save_record(sample, inputs, outcome)
    return outcome


def _format_warnings(caught: list[warnings.WarningMessage]) -> str:
    return " ".join(dict.fromkeys(str(w.message) for w in caught if w.category is CosmosWarning))

"""Run a batch: validate the sheet, skip up-to-date samples, run the rest and write a summary."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from distributed.deploy import Cluster

from ...core.errors import CosmosError
from ...io.output_file import OutputFile, check_path
from ...io.writing import WRITTEN_SUFFIXES, write_csv
from ..run_config import check_positive_integer
from .cluster import (
    compute_worker_count,
    connect_remote_client,
    dispatch_samples,
    start_local_client,
)
from .records import load_previous_outcome, migrate_format_1
from .rows import build_run_config, check_output_names, list_row_outputs
from .sample import CANCELLED, FAILED, STATUSES, SUMMARY_FILE, Outcome, Sample, lock_directory
from .sheet import SAMPLE, Row, read_rows
from .worker import make_failure_outcome


def batch(
    sheet: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    scheduler: str | Cluster | None = None,
    workers: int | None = None,
    threads: int = 1,
    overwrite: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Run one job for each row of a sample sheet, skipping those whose results are up to date.

    Parameters
    ----------
    sheet
        The path of a table with the columns `sample` and `files`, and any option of the `run` and
        `project` commands.
    output
        The directory for `<sample>.h5mu` and `summary.csv`.
    scheduler
        A Dask scheduler's address, or a cluster such as dask-jobqueue's; by default a local one.
    workers
        The local cluster's worker count; by default as many as the cores and memory allow.
    threads
        The thread count of each job whose row does not set one.
    overwrite
        Whether to replace edited results, and files that napari-cosmos did not write. An input is
        never replaced.
    progress
        Whether to print a line as each sample completes.

    Returns
    -------
    The summary, indexed by sample, with the columns `status`, `output`, `cells`, `domains`,
    `seconds`, `attempts`, `message` and `warnings`. A failed sample raises no error; it has the
    `status` "failed" and a `message`.

    Examples
    --------
    >>> summary = nc.batch("samples.csv", "results", workers=2)
    >>> failed = summary[summary["status"] == "failed"]
    """
    check_positive_integer("threads", threads)
    if workers is not None:
        check_positive_integer("workers", workers)
        if scheduler is not None:
            raise CosmosError(f"Pass workers={workers} or scheduler, not both.")
    log = partial(print, flush=True) if progress else lambda _: None
    sheet, directory = Path(sheet).expanduser(), Path(output).expanduser().resolve()
    rows = read_rows(sheet.parent.resolve() / sheet.name)
    check_output_names(rows, directory)

    output_names = {row.get_text(SAMPLE): list_row_outputs(row)[0] for row in rows}
    outcomes = dict.fromkeys(output_names, Outcome(CANCELLED))
    with lock_directory(directory):
        migrate_format_1(directory)
        summary_file = OutputFile(directory / SUMMARY_FILE, (".csv",), overwrite=overwrite)
        results = _iter_outcomes(rows, directory, scheduler, workers, threads, overwrite, log)
        try:
            with closing(results):
                for count, (name, outcome) in enumerate(results, 1):
                    if outcome.status == FAILED and (directory / output_names[name]).is_file():
                        outcome = outcome.add_warning(f"{output_names[name]} is out of date.")
                    outcomes[name] = outcome
                    log(f"[{count}/{len(rows)}] {name}: {_format_outcome(outcome)}")
        except KeyboardInterrupt:
            write_csv(_build_summary(outcomes, directory), summary_file)
            raise
        write_csv(summary := _build_summary(outcomes, directory), summary_file)
    counts = Counter(summary["status"])
    totals = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    log(f"{totals}. Wrote {Path(output) / SUMMARY_FILE}")
    return summary


def _iter_outcomes(
    rows: Sequence[Row],
    directory: Path,
    scheduler: str | Cluster | None,
    workers: int | None,
    threads: int,
    overwrite: bool,
    log: Callable[[str], object],
) -> Generator[tuple[str, Outcome]]:
    """Yield each sample's outcome, starting with the invalid and the up-to-date ones."""
    pending, package_version = [], version("napari-cosmos")
    for row in rows:
        name = row.get_text(SAMPLE)
        try:
            config = build_run_config(row, directory, threads, overwrite)
            check_path(config.output, WRITTEN_SUFFIXES)
        except (CosmosError, OSError) as error:
            yield name, make_failure_outcome(error)
            continue
        sample = Sample(name, config, directory, package_version)
        if previous := load_previous_outcome(sample):
            yield name, previous
        else:
            pending.append(sample)
    if not pending:
        return
    max_threads = max(sample.config.threads or 1 for sample in pending)
    workers = min(len(pending), workers or compute_worker_count(max_threads))
    context = start_local_client(workers) if scheduler is None else connect_remote_client(scheduler)
    with context as client:
        worker_count = len(client.nthreads())
        notice = "" if worker_count else " Waiting for workers to join."
        log(f"Samples to run: {len(pending)}. Workers: {worker_count}.{notice}")
        yield from dispatch_samples(client, pending)


def _format_outcome(outcome: Outcome) -> str:
    cause = outcome.message if outcome.status == FAILED else ""
    return " ".join(filter(None, [f"{outcome.status}.", cause, outcome.warnings]))


def _build_summary(outcomes: dict[str, Outcome], directory: Path) -> pd.DataFrame:
    rows = [outcome.redact(directory).to_record() for outcome in outcomes.values()]
    table = pd.DataFrame(rows, pd.Index(outcomes, name=SAMPLE))
    counts = dict.fromkeys(("cells", "domains", "attempts"), "Int64")
    return table.astype({**counts, "seconds": float})

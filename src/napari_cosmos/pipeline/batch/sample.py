"""A worker's task, its outcome, and their files in the output directory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ...core.errors import CosmosError
from ...data.portable_paths import redact_paths
from ...io.atomic_write import remove_abandoned
from ..run_config import RunConfig

DONE, SKIPPED, FAILED, CANCELLED = STATUSES = ("done", "skipped", "failed", "cancelled")
OUTCOME_KEYS = (
    "status",
    "output",
    "cells",
    "domains",
    "seconds",
    "attempts",
    "message",
    "warnings",
)
SUMMARY_FILE = "summary.csv"
STATE_DIRECTORY = ".batch"


@dataclass(frozen=True)
class Sample:
    name: str
    config: RunConfig
    directory: Path
    version: str
    """The package version of the client."""

    @property
    def record_path(self) -> Path:
        return self.directory / STATE_DIRECTORY / f"{self.name}.json"

    @property
    def attempts_path(self) -> Path:
        return self.directory / STATE_DIRECTORY / f"{self.name}.attempts"


@dataclass(frozen=True)
class Outcome:
    """A row of the summary."""

    status: str
    output: str = ""
    cells: int | None = None
    domains: int | None = None
    seconds: float | None = None
    attempts: int | None = None
    message: str = ""
    warnings: str = ""

    def redact(self, directory: Path) -> Self:
        """Remove absolute paths from the messages, for saving in `directory`."""
        message = redact_paths(self.message, directory)
        return replace(self, message=message, warnings=redact_paths(self.warnings, directory))

    def add_warning(self, message: str) -> Self:
        return replace(self, warnings=f"{self.warnings} {message}".lstrip())

    def to_record(self) -> dict[str, Any]:
        """Return the row by the summary's column names, which batch records also use."""
        return dict(zip(OUTCOME_KEYS, astuple(self), strict=True))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`."""
        return cls(*(record[key] for key in OUTCOME_KEYS))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock the directory, so that temporary files from other hosts can be removed as abandoned."""
    lock = FileLock(directory / STATE_DIRECTORY / "lock", blocking=False)
    try:
        (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise CosmosError(f"Another batch is writing to {directory}; wait for it to end.") from None
    except OSError as error:
        raise CosmosError(f"Cannot save results in {directory}: {error.strerror}.") from error
    try:
        _remove_temporary_files(directory)
        yield
    finally:
        _remove_temporary_files(directory)
        lock.release()


def _remove_temporary_files(directory: Path) -> None:
    for path in (directory, directory / STATE_DIRECTORY):
        remove_abandoned(path, all_remote=True)
    for file in directory.glob(f"{STATE_DIRECTORY}/*.attempts"):
        file.unlink(missing_ok=True)

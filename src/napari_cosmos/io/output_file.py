"""The rule for replacing a file, which every writer follows.

Without `overwrite`, a file is replaced only if it is not an input, napari-cosmos wrote it, it is
unchanged since, and the new content has all the user's edits that it has. CSV cannot store a
signature, so each output's digest and edits are recorded in a hidden directory beside it.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mudata import MuData

from ..core.errors import CosmosError
from ..data.section_record import format_names
from ..data.tissue import get_saved_digests, get_source_paths, list_reference_paths
from ..histology.record import deserialize_images
from .atomic_write import replace_atomically
from .discovery import list_source_files
from .edits import MANUAL_EDIT, Edit
from .spatialdata_export import list_foreign_entries

STORE_SUFFIX = ".zarr"
RECORD_DIRECTORY = ".napari-cosmos"


class OutputFile:
    """A path that may be written. Create it before a long job, so that the job fails early.

    Parameters
    ----------
    suffixes
        The allowed file extensions.
    tissue
        What is being saved. Its files, images and references are inputs.
    edits
        The edits that the new content includes.
    inputs
        Further input paths.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        suffixes: Sequence[str],
        tissue: MuData | None = None,
        *,
        overwrite: bool,
        edits: Iterable[Edit] = (),
        inputs: Iterable[str] = (),
    ) -> None:
        self.path = check_path(path, suffixes)
        self.suffix = self.path.suffix.lower()
        self._overwrite, self._edits = overwrite, set(edits)
        self._inputs = [*inputs, *(() if tissue is None else _list_inputs(tissue))]
        self._saved_digests = set[str]() if tissue is None else get_saved_digests(tissue)
        self._check_replaceable()

    @contextmanager
    def replace_atomically(self) -> Iterator[Path]:
        """Yield a temporary path, which replaces the file if the block succeeds."""
        # A file that replaces its own input cannot be regenerated from other inputs.
        edits = self._edits | {MANUAL_EDIT} if self._is_input() else self._edits
        with replace_atomically(self.path) as temporary_path:
            yield temporary_path
            digest = compute_digest(temporary_path)
            self._check_replaceable()  # again, as the file may have changed during a long job
        record_output(self.path, digest, edits)
        self._saved_digests.add(digest)

    def _check_replaceable(self) -> None:
        # A store is a container, and its transcripts or other tables are not part of a tissue.
        if self.path.is_dir() and (entries := list_foreign_entries(self.path)):
            raise CosmosError(
                f"Cannot save {self.path.name}: it holds {format_names(entries)}, which "
                "napari-cosmos did not write; choose another name, or delete it."
            )
        if not self._overwrite and (reason := self._find_conflict()):
            raise CosmosError(
                f"{self.path.name} {reason}; choose another name, delete it, "
                "or replace it with overwrite=True or --overwrite."
            )

    def _find_conflict(self) -> str | None:
        if self._is_input():
            return "is an input file"
        if not self.path.exists() or (self.path.is_file() and self.path.stat().st_size == 0):
            return None
        try:
            record = json.loads(_get_record_path(self.path).read_bytes())
            digest, edits = record["sha256"], {Edit(*edit) for edit in record["edits"]}
            is_unchanged = digest == compute_digest(self.path)
        except OSError, ValueError, LookupError, TypeError:
            return "exists and is not a recorded output of napari-cosmos"
        if not is_unchanged:
            return "has changed since napari-cosmos wrote it"
        if (lost_edits := edits - self._edits) and digest not in self._saved_digests:
            kinds = sorted({edit.kind for edit in lost_edits})
            return f"holds {' and '.join(kinds)} that would be lost"
        return None

    def _is_input(self) -> bool:
        if not self.path.exists():
            return False
        paths = (Path(name).expanduser() for name in self._inputs)
        files = (file for path in paths for file in (path, *list_source_files(path)))
        return any(file.exists() and self.path.samefile(file) for file in files)


def check_path(path: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    target = Path(path).expanduser()
    # Replacing any other directory would delete the user's files.
    is_store = target.suffix.lower() == STORE_SUFFIX and any(target.glob("zarr.json"))
    if target.suffix.lower() not in suffixes or (target.is_dir() and not is_store):
        allowed = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise CosmosError(f"Cannot save to {target.name}: give a file name ending in {allowed}.")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        problem = "is read-only" if target.parent.is_dir() else "does not exist"
        raise CosmosError(f"Cannot save {target.name}: the directory {target.parent} {problem}.")
    return target


def compute_digest(path: Path) -> str:
    if path.is_dir():
        digests = [(child.name, compute_digest(child)) for child in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def record_output(path: Path, digest: str, edits: Iterable[Edit] = ()) -> None:
    record_path = _get_record_path(path)
    # The output is saved by now, and a missing record only protects it from the next save.
    with suppress(OSError):
        record_path.parent.mkdir(exist_ok=True)
        record_path.write_text(json.dumps({"sha256": digest, "edits": sorted(edits)}), "utf-8")


def _get_record_path(path: Path) -> Path:
    path = path.resolve()
    return path.parent / RECORD_DIRECTORY / f"{path.name}.record"


def _list_inputs(tissue: MuData) -> list[str]:
    images = [str(image.path) for image in deserialize_images(tissue.uns) if image.path]
    return [*get_source_paths(tissue).values(), *list_reference_paths(tissue), *images]

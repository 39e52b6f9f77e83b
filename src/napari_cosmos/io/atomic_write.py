"""Write a file atomically, so that a full disk or a kill leaves the previous version intact."""

import os
import platform
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..core.errors import CosmosError
from ..data.environment_errors import raise_if_environment_error

# Hexadecimal digits: 8 for the host, 8 for the process ID, and 16 random.
TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 32}.part"
HOST_PREFIX = f".{zlib.crc32(platform.node().encode()):08x}"
# Processes on other hosts are not visible, but no write stalls for a day.
STALE_AGE_SECONDS = 24 * 3600


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` if the block succeeds."""
    final = target.resolve()
    remove_abandoned(final.parent)
    temporary_path = final.with_name(f"{HOST_PREFIX}{os.getpid():08x}{secrets.token_hex(8)}.part")
    try:
        yield temporary_path
        if temporary_path.is_dir():
            _replace_directory(temporary_path, final)
            return
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if final.exists():
            temporary_path.chmod(final.stat().st_mode)
        temporary_path.replace(final)
    except CosmosError, MemoryError:
        raise
    except Exception as error:  # each writer has its own exception types
        raise_if_environment_error(error, f"save {target.name}")
        raise CosmosError(f"Cannot save {target.name}: {_get_cause(error).rstrip('.')}.") from error
    finally:
        with suppress(OSError):  # a read-only file system raises even if the file is absent
            _remove(temporary_path)


def _replace_directory(source: Path, target: Path) -> None:
    """Move the previous directory aside first, as one cannot be renamed over another."""
    backup = target.with_name(f"{target.name}.previous-{secrets.token_hex(4)}")
    if target.exists():
        target.rename(backup)
    try:
        source.rename(target)
    except BaseException:
        if backup.exists():
            backup.rename(target)
        raise
    with suppress(OSError):
        _remove(backup)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _get_cause(error: BaseException) -> str:
    """Prefer an OSError in the context, as a writer may fail again during cleanup."""
    context: BaseException | None = error
    while context is not None:
        if isinstance(context, OSError) and context.errno:
            return os.strerror(context.errno)
        context = context.__context__
    return str(error).partition("\n")[0]


def remove_abandoned(directory: Path, *, all_remote: bool = False) -> None:
    """Delete stale temporary files; with `all_remote`, also all those of other hosts."""
    for file in directory.glob(TEMPORARY_FILE_PATTERN):
        is_local = file.name.startswith(HOST_PREFIX)
        is_dead = not psutil.pid_exists(int(file.name[9:17], 16)) if is_local else all_remote
        with suppress(OSError):  # already deleted, or owned by another user
            if is_dead or time.time() - file.stat().st_mtime > STALE_AGE_SECONDS:
                _remove(file)

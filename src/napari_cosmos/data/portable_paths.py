"""Store a path relative to the file that holds it, with no user name, and resolve it again."""

import getpass
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Stands for a directory that is named after the user.
USER_PLACEHOLDER = "$USER"
HOME_ROOTS = ("home", "Users")


def get_user_names() -> set[str]:
    names = {Path.home().name}
    with suppress(OSError):  # a container's user ID may have no name
        names.add(getpass.getuser())
    return names - {""}


def abbreviate_home(path: Path) -> str:
    home = Path.home()
    return (Path("~") / path.relative_to(home) if path.is_relative_to(home) else path).as_posix()


def make_portable(path: Path, directory: Path, *, hide_owner: bool = False) -> str:
    """Return `path` relative to `directory`, or to `~` if only `path` is in the home directory.

    With `hide_owner`, the name of another user's home directory is replaced too.
    """
    path, directory, home = path.expanduser().absolute(), directory.absolute(), Path.home()
    real_path = path.parent.resolve() / path.name
    variants = [(path, directory, home), (real_path, directory.resolve(), home.resolve())]
    candidates = []
    for file, start, home_directory in variants:
        if file.is_relative_to(home_directory) and not start.is_relative_to(home_directory):
            candidates.append(Path("~", file.relative_to(home_directory)))
        elif file.drive != start.drive:  # Windows has no relative path between drives
            candidates.append(file)
        # ".." leaves a linked directory at its target, so the shorter spelling may be wrong.
        elif (start / (relative := os.path.relpath(file, start))).resolve() == path.resolve():
            candidates.append(Path(relative))
    shortest = min(candidates, key=lambda each: (_count_ascents(each), len(each.parts)))
    owners = [each.name for each in path.parents if hide_owner and each.parent.name in HOME_ROOTS]
    return Path(mask_user_names(shortest.parts[:-1], owners), shortest.name).as_posix()


def mask_user_names(parts: Iterable[str], extra_names: Iterable[str] = ()) -> str:
    names = {*get_user_names(), *extra_names}
    return Path(*(USER_PLACEHOLDER if part in names else part for part in parts)).as_posix()


def _count_ascents(path: Path) -> float:
    """Count "..". A path from `~` ranks after those that stay inside the directory."""
    return 0.5 if path.parts[:1] == ("~",) else path.parts.count("..")


def resolve_portable(stored: str, directory: Path) -> Path:
    """Resolve `stored` against `directory`, whether or not the file exists."""
    if stored.startswith("~/"):
        return Path.home() / stored[2:]
    base = directory.resolve() if stored.startswith("../") else directory.absolute()
    return Path(os.path.normpath(base / stored))


def find_candidates(stored: str, directories: Iterable[Path]) -> list[Path]:
    """Find existing files that `stored` may refer to from `directories`, the likeliest first.

    The caller must verify the content, as the later candidates share only the end of the path.
    """
    found = (
        match
        for directory in directories
        for path in _list_locations(stored, directory)
        for match in sorted(glob.glob(glob.escape(str(path)).replace(USER_PLACEHOLDER, "*")))  # noqa: PTH207
    )
    return list(dict.fromkeys(map(Path, found)))


def _list_locations(stored: str, directory: Path) -> Iterator[Path]:
    """Yield possible paths, as the result, the file or both may have moved."""
    yield resolve_portable(stored, directory)
    parts = [part for part in PurePosixPath(stored).parts if part not in ("..", "~", "/")]
    directory = directory.resolve()
    for start in reversed(range(len(parts))):
        for base in (directory, directory.parent):
            yield base.joinpath(*parts[start:])
    if stored.startswith("../"):
        for base in (*directory.parents, Path.home()):
            yield base.joinpath(*parts)


def redact_paths(text: str, directory: Path) -> str:
    """Make the absolute paths in `text` relative to `directory`, and mask user names."""
    home = Path.home()
    bases = {*directory.parents[:-1], directory, *([] if home == home.parent else [home])}
    for base in sorted(bases, key=lambda base: -len(base.parts)):
        is_ancestor = directory.is_relative_to(base)
        prefix = "../" * (len(directory.parts) - len(base.parts)) if is_ancestor else "~/"
        text = text.replace(f"{base}{os.sep}", prefix)
    for name in get_user_names():
        text = text.replace(f"{os.sep}{name}{os.sep}", f"{os.sep}{USER_PLACEHOLDER}{os.sep}")
    return text

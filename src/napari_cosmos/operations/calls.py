"""A call of the public API as a value, which can be both run and written as source code."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from anndata import AnnData
from mudata import MuData
from shapely.geometry.base import BaseGeometry

from ..data.portable_paths import USER_PLACEHOLDER, make_portable

LINE_LENGTH = 100
NAMESPACES = ("", ".io", ".pp", ".histology", ".datasets", ".tl", ".pl")


@dataclass(frozen=True)
class Name:
    """A variable of the script."""

    text: str


@dataclass(frozen=True)
class Output:
    """A file that the script writes, by its name."""

    name: str


@dataclass(frozen=True, eq=False)
class Loaded:
    """A `value` that is in memory, which the script gets from its `source`, such as its paths."""

    value: Any
    source: Any


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    """A function of the public API."""
    arguments: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    into: Name | None = None
    item: str | None = None
    """The key by which the script indexes the result."""

    def run(self, variables: dict[Name, Any]) -> Any:
        """Call the function, with `variables` for its names."""
        result = self.evaluate(self.function, variables)
        if self.into is not None:
            variables[self.into] = result
        return result

    def evaluate(self, function: Callable[..., Any], variables: dict[Name, Any]) -> Any:
        """Call another `function` with these arguments."""

        def resolve_argument(value: Any) -> Any:
            if isinstance(value, Call):
                return value.run(variables)
            if isinstance(value, Loaded):
                return value.value
            return variables[value] if isinstance(value, Name) else value

        options = {name: resolve_argument(value) for name, value in self.options.items()}
        return function(*map(resolve_argument, self.arguments), **options)

    def drop_loaded_values(self) -> Call:
        """Return this call with the source of each `Loaded` argument, to free its value."""
        arguments = (each.source if isinstance(each, Loaded) else each for each in self.arguments)
        return replace(self, arguments=tuple(arguments))

    def to_source(self, save_data: Callable[[MuData | AnnData], str], directory: Path) -> str:
        """Format the call for a script in `directory`. `save_data` returns a saved file's name."""
        format_value = partial(_format_value, save_data=save_data, directory=directory)
        parts = list(map(format_value, self.arguments))
        parts += [f"{name}={format_value(value)}" for name, value in self.options.items()]
        name = _get_public_name(self.function)
        start = f"{self.into.text} = " if self.into else ""
        end = "" if self.item is None else f"[{self.item!r}]"
        if len(line := f"{start}{name}({', '.join(parts)}){end}") <= LINE_LENGTH:
            return line
        body = "".join("    " + part.replace("\n", "\n    ") + ",\n" for part in parts)
        return f"{start}{name}(\n{body}){end}"


TISSUE, TABLE, SPATIAL_PATH = Name("tissue"), Name("table"), Name("spatial_path")


def build_call(
    function: Callable[..., Any], *arguments: Any, into: Name | None = None, **options: Any
) -> Call:
    """Build a `Call`, omitting options that are None or an empty mapping."""
    explicit_options = {
        name: value
        for name, value in options.items()
        if not (value is None or (isinstance(value, Mapping) and not value))
    }
    return Call(function, arguments, explicit_options, into)


def _get_public_name(function: Callable[..., Any]) -> str:
    for namespace in NAMESPACES:
        module = import_module(f"napari_cosmos{namespace}")
        if getattr(module, function.__name__, None) is function:
            return f"nc{namespace}.{function.__name__}"
    raise TypeError(f"{function.__qualname__} is not a function of the public API.")


def _format_value(value: Any, save_data: Callable[[MuData | AnnData], str], directory: Path) -> str:
    """Format `value` as an expression. Strings are escaped with `repr`."""
    format_item = partial(_format_value, save_data=save_data, directory=directory)
    match value:
        case Call():
            return value.to_source(save_data, directory)
        case Name():
            return value.text
        case Output():
            return f"OUT / {value.name!r}"
        case MuData() | AnnData():
            return f"nc.io.read_unplaced(HERE / {save_data(value)!r})"
        case BaseGeometry():
            return f"shapely.from_wkt({shapely.to_wkt(value, rounding_precision=-1)!r})"
        case Mapping():
            pairs = (f"{format_item(key)}: {format_item(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        case np.ndarray() | np.generic():
            return format_item(value.tolist())
        case list() | tuple():
            items = ", ".join(map(format_item, value))
            return f"({items},)" if isinstance(value, tuple) and value else f"[{items}]"
        case Path():
            return _format_path(value, directory)
        case float() if not math.isfinite(value):
            return f"float({str(value)!r})"
        case None | bool() | int() | float() | str():
            return repr(value)
    raise TypeError(f"Cannot format a value of type {type(value).__name__} as source code.")


def _format_path(path: Path, directory: Path) -> str:
    """Format `path` as a relocatable expression without a user name."""
    stored = make_portable(path, directory)
    root, stored = ("Path.home()", stored[2:]) if stored.startswith("~/") else ("HERE", stored)
    user = "Path.home().name" if Path.home().name in path.parts else "getuser()"
    pieces = (repr(piece.strip("/")) for piece in stored.split(USER_PLACEHOLDER))
    return f"{root} / " + f" / {user} / ".join(pieces)

"""Validate the rows of a sample sheet, and convert each to a `RunConfig`."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from ...core.errors import CosmosError
from ...data.text_tables import parse_numbers
from ...io.discovery import list_source_files
from ..options import METHODS, OPTION_GROUPS, OUTPUT, OVERWRITE, REFERENCE, Option
from ..run_config import RunConfig
from .sample import SUMMARY_FILE
from .sheet import METHOD, SAMPLE, Column, Row

METHOD_SYNONYMS = {
    "cosmos": ["cosmos"],
    "run": ["cosmos"],
    "stabmap": ["stabmap"],
    "project": ["stabmap"],
    "deconvolve": ["deconvolve"],
    "deconvolution": ["deconvolve"],
    "both": ["cosmos", "stabmap"],
}
BOOLEAN_VALUES = {
    **dict.fromkeys(("yes", "y", "true", "t", "on", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "false", "f", "off", "0", "0.0"), False),
}
# Valid on every file system, and not parsed as a shell option or a spreadsheet formula.
SAFE_NAME = re.compile(r'\w[^\x00-\x1f<>:"/\\|?*]*(?<!\.)')
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
MAX_NAME_BYTES = 200


def build_run_config(row: Row, directory: Path, threads: int, overwrite: bool = False) -> RunConfig:
    group_names = ("reading", "running", *_parse_methods(row))
    groups: dict[str, dict[str, Any]] = {name: {} for name in group_names}
    # A column for one method, such as cosmos_seed, overrides the one for both.
    for column, text in sorted(row.cells, key=lambda cell: -len(cell[0].options)):
        for group, option in _select_options(row, column, groups):
            items = _split_items(option, text)
            values = [_parse_value(row, option, item, directory) for item in items]
            if option.repeatable:
                groups[group].setdefault(option.name, []).extend(values)
            else:
                groups[group][option.name] = values[0]
    groups["running"] = {"threads": threads, **groups["running"]}
    if overwrite:
        groups["running"][OVERWRITE.name] = True
    groups["running"].setdefault(OUTPUT.name, str(directory / list_row_outputs(row)[0]))
    for group, group_values in groups.items():
        for option in OPTION_GROUPS[group]:
            if option.required and not group_values.get(option.name):
                raise CosmosError(f"The required column {option.name} is empty.")
    return RunConfig.from_options(groups)


def list_row_inputs(row: Row) -> list[Path]:
    """List the input paths even of an invalid row, so that no other row overwrites them."""
    items = (_split_items(option, text) for option, text in row.list_options() if option.is_input)
    return [_resolve_input_path(row, item) for item in chain.from_iterable(items)]


def list_row_outputs(row: Row) -> list[str]:
    """List the output file names, starting with the result."""
    extra_names = [text for o, text in row.list_options() if o.is_output and o is not OUTPUT]
    return [row.get_text(OUTPUT.name) or f"{row.get_text(SAMPLE)}.h5mu", *extra_names]


def _parse_methods(row: Row) -> list[str]:
    if not (text := row.get_text(METHOD)):
        has_reference = any(option is REFERENCE for option, _ in row.list_options())
        return METHOD_SYNONYMS["both" if has_reference else "cosmos"]
    words = set(re.findall(r"\w+", text.casefold())) - {"and"}
    if not words or not words <= METHOD_SYNONYMS.keys():
        raise CosmosError(f"method must be cosmos, stabmap, both or deconvolve, not {text!r}.")
    return [method for method in METHODS if any(method in METHOD_SYNONYMS[word] for word in words)]


def _select_options(row: Row, column: Column, groups: dict[str, Any]) -> list[tuple[str, Option]]:
    options = [(group, option) for group, option in column.options if group in groups]
    # A row that sets method may have values in the other method's columns, which are ignored.
    if column.options and not options and not row.get_text(METHOD):
        raise CosmosError(f"The row has {column.name}, which is for StabMap, but no reference.")
    if len({option.setting for _, option in options}) > 1:
        raise CosmosError(
            f"{column.name} is a different setting in COSMOS and StabMap; "
            f"rename the column to cosmos_{column.name} or stabmap_{column.name}."
        )
    return options


def _split_items(option: Option, text: str) -> list[str]:
    if not option.repeatable:
        return [text]
    return [item.strip() for item in re.split(r"[;|\n]", text) if item.strip()]


def _resolve_input_path(row: Row, text: str) -> Path:
    # A sheet from Windows may run on a Linux cluster. Path.expanduser fails on "~x.h5ad".
    return row.layout.path.parent / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111


def _parse_value(row: Row, option: Option, text: str, directory: Path) -> Any:
    if option.is_input:
        if not (path := _resolve_input_path(row, text)).exists():
            raise CosmosError(f"{path} does not exist.")
        return str(path)
    if option.is_output:
        return str(directory / text)
    if option.is_mapping:
        name, equals, value = (token.strip() for token in text.rpartition("="))
        if not equals:
            raise CosmosError(f"{option.name} takes {option.metavar}, not {text!r}.")
        return f"{name}={_convert_value(row, option, value)}"
    return _convert_value(row, option, text)


def _convert_value(row: Row, option: Option, text: str) -> Any:
    value: Any = text
    if option.kind is bool:
        allowed, value = "yes or no", BOOLEAN_VALUES.get(text.casefold())
    elif option.choices:
        allowed = f"one of {', '.join(option.choices)}"
        value = next((word for word in option.choices if word.casefold() == text.casefold()), None)
    elif option.kind is not str:
        allowed = "an integer" if option.kind is int else "a number"
        number = float(parse_numbers(pd.DataFrame([text]), row.layout).item())
        is_valid = math.isfinite(number) and option.kind(number) == number
        value = option.kind(number) if is_valid else None
    if value is None:
        raise CosmosError(f"{option.name} must be {allowed}, not {text!r}.")
    return value


def check_output_names(rows: Sequence[Row], directory: Path) -> None:
    """Reject output names that collide, escape `directory` or replace an input."""
    samples: dict[str, str] = {}
    outputs = {SUMMARY_FILE: "the summary"}
    for row in rows:
        if not row.get_text(SAMPLE):
            raise CosmosError(f"{row.location} has no sample name.")
        _reserve_name(row.get_text(SAMPLE), row, samples)
        for name in list_row_outputs(row):
            _reserve_name(name, row, outputs)
    _check_input_collisions(rows, directory)


def _reserve_name(name: str, row: Row, reserved: dict[str, str]) -> None:
    is_portable = SAFE_NAME.fullmatch(name) and not WINDOWS_DEVICE.fullmatch(name)
    if not is_portable or len(name.encode()) > MAX_NAME_BYTES:
        raise CosmosError(
            f"{row.location} has the name {name!r}, which is not a portable file name; "
            "use a short one of letters, digits, - and _."
        )
    if (key := _normalize_name(name)) in reserved:
        raise CosmosError(
            f"{row.location} has the name {name!r}, which duplicates {reserved[key]}; "
            "names must differ by more than their case."
        )
    reserved[key] = f"row {row.number}"


def _normalize_name(name: str | Path) -> str:
    """Normalize a name as the file systems of macOS and Windows do for comparison."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def _check_input_collisions(rows: Sequence[Row], directory: Path) -> None:
    input_paths = {path for row in rows for path in list_row_inputs(row)}
    inputs = {
        _normalize_name(os.path.realpath(file)): file
        for path in (rows[0].layout.path, *input_paths)
        for file in (list_source_files(path) if os.path.exists(path) else [path])  # noqa: PTH110
    }
    if _normalize_name(directory) in inputs:
        raise CosmosError(f"{directory} is an input; choose another output directory.")
    for name in (SUMMARY_FILE, *(name for row in rows for name in list_row_outputs(row))):
        if file := inputs.get(_normalize_name(os.path.realpath(directory / name))):
            raise CosmosError(
                f"The result {name} would replace the input {file}; change output or the name."
            )

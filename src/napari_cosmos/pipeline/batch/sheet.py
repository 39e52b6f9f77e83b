"""Read a sample sheet as rows of strings under known columns."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path

from ...core.errors import CosmosError
from ...data.text_tables import MISSING, TableLayout, is_filled, open_text, split_fields
from ..options import METHODS, OPTION_GROUPS, OVERWRITE, Option

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 40
MISSING_VALUES = {text.casefold() for text in MISSING}
SAMPLE, METHOD, NOTES = "sample", "method", "notes"
REQUIRED_COLUMNS = (SAMPLE, "files")
SYNONYMS = {
    SAMPLE: ("name", "id", "sample_name", "sample_id"),
    METHOD: ("command",),
    NOTES: ("comment", "remark", "description"),
    "files": ("input", "input_file", "path", "folder"),
}


@dataclass(frozen=True)
class Row:
    layout: TableLayout
    number: int
    """The 1-based row number in the file."""
    cells: list[tuple[Column, str]]
    """The cells that have a value."""

    def get_text(self, name: str) -> str:
        return next((text for column, text in self.cells if column.name == name), "")

    def list_options(self) -> list[tuple[Option, str]]:
        """Pair the text of each option's cell with the first option of its column."""
        return [(option, text) for column, text in self.cells for _, option in column.options[:1]]

    @property
    def location(self) -> str:
        return f"Row {self.number} of {self.layout.path.name}"


def read_rows(path: Path) -> list[Row]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise CosmosError(f"{path.name} is a workbook; save the sheet as CSV UTF-8.")
    try:
        with open_text(path) as (text, _):
            lines = [line.replace("\0", "") for line in text]
        header_index, separator = _find_header(lines[:MAX_TITLE_LINES], path)
        headings, *body = split_fields(lines[header_index:], separator)
    except (OSError, EOFError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise CosmosError(f"{path} cannot be read: {cause}.") from error
    layout = TableLayout(path, separator, headings, header_index + 1, body)
    columns = _parse_headings(headings, path)
    rows = []
    for number, fields in enumerate(body, header_index + 2):
        if fields == headings or not is_filled(separator.join(fields) + "\n"):
            continue
        rows.append(row := Row(layout, number, []))
        for index, field in enumerate(fields):
            if column := columns.get(index):
                has_value = field.casefold() not in MISSING_VALUES or column.name == SAMPLE
                if has_value and column.name != NOTES:
                    row.cells.append((column, field))
            # R and pandas write a row index under an empty heading.
            elif field and not (index == 0 and field.isdigit()):
                raise CosmosError(
                    f"{row.location} has {field!r} under no heading; "
                    f"quote cells that contain {separator!r}."
                )
    if not rows:
        raise CosmosError(f"{path.name} has a header, and no samples below it.")
    return rows


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """Return the header's line index and separator, identified by the required column names.

    `detect_layout` counts separators, so it chooses ";" if short rows contain lists of files.
    """
    best_match: set[str] = set()
    for (number, line), separator in product(enumerate(lines), SEPARATORS):
        names = {c.name for c in map(parse_column, split_fields([line], separator)[0]) if c}
        if names.issuperset(REQUIRED_COLUMNS):
            return number, separator
        best_match = max(best_match, names, key=len)
    missing = " and ".join(name for name in REQUIRED_COLUMNS if name not in best_match)
    raise CosmosError(
        f"{path.name} has no heading for {missing}; start it with a line such as sample,files,seed."
    )


def _parse_headings(headings: list[str], path: Path) -> dict[int, Column]:
    columns = {}
    for index, heading in ((n, heading) for n, heading in enumerate(headings) if heading):
        if (column := parse_column(heading)) is None:
            advice = suggest_column(heading)
            raise CosmosError(f"{path.name} has the unknown column {heading!r}; {advice}.")
        columns[index] = column
    for column, count in Counter(columns.values()).items():
        if count > 1 and not column.is_repeatable:
            duplicates = " and ".join(repr(headings[n]) for n in columns if columns[n] == column)
            raise CosmosError(f"{path.name} gives {column.name} more than once, as {duplicates}.")
    return columns


@dataclass(frozen=True)
class Column:
    name: str
    options: tuple[tuple[str, Option], ...] = ()
    """Pairs of an option group and its option. A column can apply to both methods."""

    @property
    def is_repeatable(self) -> bool:
        return self.name == NOTES or any(option.repeatable for _, option in self.options)


def _build_columns() -> dict[str, Column]:
    options: dict[str, list[tuple[str, Option]]] = {SAMPLE: [], METHOD: [], NOTES: []}
    for group, group_options in OPTION_GROUPS.items():
        # An overwrite column would also replace edited results on every later run.
        for option in (option for option in group_options if option is not OVERWRITE):
            prefixed = [f"{group}_{option.name}"] if group in METHODS else []
            for name in (option.name, *prefixed):
                options.setdefault(name, []).append((group, option))
    return {name: Column(name, tuple(pairs)) for name, pairs in options.items()}


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold()).replace("neighbour", "neighbor")


COLUMNS = _build_columns()
API_NAMES = {o.key: o.name for group in OPTION_GROUPS.values() for o in group if o.keyword}
ALIASES = {word: name for name, words in SYNONYMS.items() for word in words} | API_NAMES
COLUMN_LOOKUP = {_normalize_heading(word): COLUMNS[name] for word, name in ALIASES.items()}
COLUMN_LOOKUP |= {_normalize_heading(name): column for name, column in COLUMNS.items()}


def parse_column(heading: str) -> Column | None:
    """Match a heading, ignoring case, punctuation, plurals and a repeatable column's number."""
    if heading.startswith("#"):
        return COLUMNS[NOTES]
    normalized = _normalize_heading(heading)
    for stem in (normalized, normalized.rstrip("0123456789")):
        for spelling in (stem, stem.removesuffix("s"), f"{stem}s"):
            column = COLUMN_LOOKUP.get(spelling)
            if column and (stem == normalized or column.is_repeatable):
                return column
    return None


def suggest_column(heading: str) -> str:
    for spelling in get_close_matches(_normalize_heading(heading), COLUMN_LOOKUP, n=1, cutoff=0.75):
        return f"rename it to {COLUMN_LOOKUP[spelling].name}, or prefix it with #"
    return "use an option of run, project or deconvolve, or prefix it with # to ignore it"

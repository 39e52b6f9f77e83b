"""Detect the delimiter, header and number format of a text table, and read it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high
from typing import IO, TextIO

import numpy as np
import pandas as pd

from ..core.errors import CosmosError
from .compression import COMPRESSED_SUFFIXES, open_binary

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
SAMPLED_LINES, SAMPLED_CHARACTERS, MIN_SAMPLED_LINES = 40, 300_000, 12
MISSING = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "n/a", "<NA>")
NUMBER = re.compile(r"[-+−]?(\d[\d.,' \u00a0\u202f]*|[.,]\d+)([eE][-+]?\d+)?")  # noqa: RUF001
NUMBER_WITH_UNIT = re.compile(rf"{NUMBER.pattern}( [a-zµ%]+)?")
GROUPED_NUMBER = r"[-+]?[1-9]\d{0,2}([.,' \u00a0\u202f]\d{3})+([.,]\d+)?"
CELL_HEADING = re.compile(
    r"(cell|spot|barcode)s?|object"
    r"|(cell|spot|bin|pixel|obs|object|entity)[ _.]?(id|name|barcode|label|number)s?",
    re.I,
)
FEATURE_HEADING = re.compile(
    r"(gene|feature|protein|antibody|peak|marker|ensembl)[ _.]?(id|name|symbol)?s?|symbols?", re.I
)
# Text that a spreadsheet would run as a formula, after any apostrophes that guard against that.
FORMULA = re.compile(r"'*[-=+@\t\r]")
UNNAMED = re.compile(r"|x|v1|id|names?|index|label|row\.?names?|unnamed: \d+|\.\.\.1", re.I)
# DBiT and ST name each cell after its coordinates.
ARRAY_NAME = re.compile(r"X?(\d+(?:\.\d+)?)x(\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class TableLayout:
    path: Path
    separator: str
    names: list[str]
    """One for each column; all are empty where there is no header."""
    header_line_count: int
    """The number of lines above the first row of values."""
    sample: list[list[str]]
    """The first rows of values, each as long as `names`."""

    def has_numbers(self, column: int) -> bool:
        if NUMBER.fullmatch(self.sample[0][column]) and NUMBER.fullmatch(self.sample[-1][column]):
            return True
        filled = [row[column] for row in self.sample if row[column] not in MISSING]
        # "3 reads" is a malformed number, whereas "30 Astro-Epen" is a label.
        number_count = sum(bool(NUMBER_WITH_UNIT.fullmatch(field)) for field in filled)
        return 2 * number_count >= max(len(filled), 1)


def is_identifier_header(header: str) -> bool:
    return any(kind.fullmatch(header) for kind in (CELL_HEADING, FEATURE_HEADING, UNNAMED))


def is_text_table(path: Path) -> bool:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    is_compressed = suffixes[-1] in COMPRESSED_SUFFIXES and suffixes[0] in TEXT_SUFFIXES
    return (is_compressed or suffixes[-1] in (*TEXT_SUFFIXES, ".zip")) and not path.is_dir()


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, IO[bytes]]]:
    """Yield the text stream, and the underlying file, whose position gives the progress."""
    with open_binary(path) as (stream, raw):
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig"), raw
        except UnicodeError as error:
            raise CosmosError(f"{path.name} is not UTF-8 text; save it as CSV UTF-8.") from error


def escape_formula(value: object) -> str:
    text = str(value)
    return f"'{text}" if FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def is_filled(line: str) -> bool:
    return bool(line.strip(',;\t "\n')) and not line.startswith(("# ", "#\n", "##", "sep="))


def split_fields(lines: Collection[str], separator: str) -> list[list[str]]:
    stripped = (line.strip() if separator == " " else line for line in lines)
    rows = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    return [[unescape_formula(field.strip()) for field in row] for row in rows]


def detect_layout(path: Path) -> TableLayout:
    lines: dict[int, str] = {}
    comment = ""
    with open_text(path) as (text, _):
        for number, line in enumerate(text):
            if not is_filled(line):
                comment = line if line.startswith("# ") and not lines else comment
                continue
            lines[number] = line
            is_long = (
                len(lines) >= MIN_SAMPLED_LINES and len(line) * len(lines) > SAMPLED_CHARACTERS
            )
            if is_long or len(lines) == SAMPLED_LINES:
                break
    if not lines:
        raise CosmosError(f"{path.name} is empty.")
    separator = _detect_separator(list(lines.values()))
    rows = {number: split_fields([line], separator)[0] for number, line in lines.items()}
    header, first = _find_header_and_first_row(rows)
    names = [] if header is None else rows[header]
    if commented := _parse_commented_header(comment, separator, names, rows[min(rows)]):
        names, first = commented, min(rows)
    body = [row for number, row in rows.items() if number >= first and row != names]
    if not body:
        raise CosmosError(f"{path.name} has a header, and no rows below it.")
    # R omits the column of row names from the header.
    if names and median_high(map(_get_width, body)) == _get_width(names) + 1 and names[0]:
        names = ["", *names]
    width = max(len(names), median_high(map(len, body)))
    names, *body = [[*row, *[""] * (width - len(row))][:width] for row in (names, *body)]
    if is_identifier_header(uncommented := names[0].removeprefix("#")) and any(names[1:]):
        names[0] = uncommented
    return TableLayout(path, separator, names, first, body)


def _parse_commented_header(
    comment: str, separator: str, detected: list[str], first_row: list[str]
) -> list[str]:
    """Return the names in `comment`, if it is a header as `numpy.savetxt` writes one."""
    if not comment or any(map(is_identifier_header, detected)):
        return []
    for delimiter in (separator, ",", " "):
        (names,) = split_fields([comment[2:]], delimiter)
        has_heading = any(is_identifier_header(name) for name in names if name)
        is_complete = len(names) == len(first_row) > 1 and not _count_numbers(names)
        if is_complete and (has_heading or (not detected and delimiter == separator != " ")):
            return names
    return []


def _detect_separator(lines: list[str]) -> str:
    """Return the separator with the most consistent count per line, or else a space."""
    unquoted = [re.sub(r'"[^"]*"', "", line).strip(" \n") for line in lines]

    def score_separator(separator: str) -> int:
        counts = [line.count(separator) for line in unquoted]
        median = median_high(counts[len(counts) // 2 :])
        return sum(median > 0 and count > 0 and abs(count - median) <= 1 for count in counts)

    return max("\t;,|", key=score_separator) if any(map(score_separator, "\t;,|")) else " "


def _find_header_and_first_row(rows: dict[int, list[str]]) -> tuple[int | None, int]:
    """Return both as line numbers. Lines above the header are a title."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    numeric = {number: _count_numbers(row[:50]) for number, row in rows.items()}
    lower_half = list(rows)[len(rows) // 2 :]
    median = median_high(filled[number] for number in lower_half)
    median_numeric = median_high(numeric[number] for number in lower_half)
    full_rows = [number for number in rows if filled[number] >= max(median - 1, min(median, 2))]
    if median == 2 and len(rows) > 1:  # a header of one name
        candidates = {*full_rows, full_rows[0] - 1}
        full_rows = [n for n in rows if n in candidates or _get_width(rows[n]) == 2]
    first = next((n for n in full_rows if 2 * numeric[n] > median_numeric), None)
    if not median_numeric or first is None:
        top = next(n for n in full_rows if len(rows[n]) >= median or n + 1 in full_rows)
        return (None, top) if len(rows) == 1 or median == 1 else (top, top + 1)
    corner, width = rows[first][0], median_high(_get_width(rows[n]) for n in lower_half)
    names_are_numbers = is_identifier_header(corner) or _get_width(rows[first]) < width
    above = [n for n in full_rows if n < first]
    if names_are_numbers and not (above and filled[above[-1]] >= filled[first] - bool(corner)):
        return first, first + 1

    def score_header(number: int) -> tuple[int, ...]:
        """Prefer the first full-width line, which may precede units, or the last short one."""
        shortfall = max(width - _get_width(rows[number]), 0)
        missing_count = sum(field in MISSING[1:] for field in rows[number])
        return -numeric[number] - missing_count, -shortfall, number if shortfall else -number

    header = max(above, key=score_header, default=None)
    return header, first if header is None else header + 1


def _count_numbers(fields: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(field)) for field in fields)


def _get_width(row: list[str]) -> int:
    return next((len(row) - n for n, field in enumerate(reversed(row)) if field), 0)


def read_frame(layout: TableLayout, as_text: Collection[int] = ()) -> pd.DataFrame:
    """Read the table with positional column labels. `parse_numbers` converts text columns."""
    columns = range(len(layout.names))
    # With semicolons as the separator, "." may be a thousands separator.
    text_columns = columns if layout.separator == ";" else as_text
    with open_text(layout.path) as (text, _):
        try:
            frame = pd.read_csv(
                text.buffer,  # pandas would encode text again
                sep=r"\s+" if layout.separator == " " else layout.separator,
                names=columns,
                index_col=False,
                skiprows=layout.header_line_count,
                skipinitialspace=True,
                dtype=dict.fromkeys(text_columns, object),
                keep_default_na=False,
                na_values=MISSING,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            cause = str(error).strip().rpartition("error: ")[2]
            raise CosmosError(f"{layout.path.name} is not a regular table: {cause}.") from error
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = strip_fields(frame[column])
    # The first column rules out most rows, which is faster than comparing them all.
    suspects = frame[frame[0].isin([np.nan, layout.names[0]])]
    repeats_header = suspects[0].notna() & suspects.iloc[:, -1].eq(layout.names[-1])
    dropped_rows = suspects.index[repeats_header | suspects.isna().all(axis=1)]
    return frame.drop(dropped_rows) if len(dropped_rows) else frame


def strip_fields(fields: pd.Series) -> pd.Series:
    """Return `fields` as text objects, without padding or the quote that escapes a formula."""
    text = fields.astype("str").str.strip()
    is_escaped = text.str.startswith("'")
    if is_escaped.any():
        text = text.mask(is_escaped, text[is_escaped].map(unescape_formula))
    return text.astype(object)


def parse_numbers(fields: pd.DataFrame, layout: TableLayout, dtype: type = float) -> np.ndarray:
    """Parse `fields`, with NaN for non-numeric ones. Raise on possible thousands separators."""
    if all(each.kind in "iuf" for each in fields.dtypes):
        return fields.to_numpy(dtype)
    codes, distinct = pd.factorize(fields.to_numpy(object).ravel(), use_na_sentinel=False)
    text = pd.Series(list(map(str, distinct)), dtype=object).str.replace("\u2212", "-")
    decimal = "," if layout.separator == ";" else "."
    for mark in ".,' \u00a0\u202f".replace(decimal, ""):
        marked = text[text.str.contains(rf"\d[{mark}]\d")]
        if len(marked) and marked.str.fullmatch(GROUPED_NUMBER).all():
            # The mark in 1,234.5 can only group thousands.
            if marked.str.contains(decimal, regex=False).any():
                text = text.str.replace(mark, "")
                continue
            raise CosmosError(
                f"{layout.path.name} has numbers such as {marked.iloc[0]}, in which {mark!r} may "
                "group thousands; save it without thousands separators."
            )
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(dtype)
    return values[codes].reshape(fields.shape)


def parse_array_coordinates(names: pd.Index) -> np.ndarray | None:
    """Return (x, y) if all `names` have the form 12x34."""
    if len(names) == 0 or not ARRAY_NAME.fullmatch(str(names[0])):
        return None
    xy = names.str.extract(f"^{ARRAY_NAME.pattern}$").to_numpy(float, na_value=np.nan)
    return xy if np.isfinite(xy).all() else None

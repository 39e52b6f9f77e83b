"""Read a table of values in chunks, so that the full matrix is never dense."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import IO, NamedTuple, TextIO

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ...core.errors import CosmosError, warn
from ...data.compression import check_extrapolated_size
from ...data.text_tables import (
    MISSING,
    TableLayout,
    is_filled,
    open_text,
    parse_numbers,
    split_fields,
    strip_fields,
)

CHUNK_CHARACTER_COUNT = 4_000_000
# A value and its column, in the blocks and again once they are stacked.
BYTES_PER_VALUE = 16
# Rows with a missing value are left out, up to this fraction of them.
MAX_INCOMPLETE_FRACTION = 0.05
MAX_NARROW_COLUMNS = 200
VALUE, NUMBER, TEXT = "f4", "f8", "O"


@dataclass(frozen=True, eq=False)
class Matrix:
    layout: TableLayout
    labels: pd.DataFrame
    """The columns that hold no values, by column index. Names and labels are text."""
    values: sp.csr_matrix
    columns: pd.Index


class _IrregularTableError(Exception):
    """The table has a gap, a comment, text among its values or rows of unequal length."""


class _Chunk(NamedTuple):
    labels: pd.DataFrame
    values: np.ndarray
    """NaN marks a missing value."""


def read_matrix(
    layout: TableLayout, label_columns: Collection[int] = (), number_columns: Collection[int] = ()
) -> Matrix:
    """Read the values. The labels are any text, `label_columns` as text, and `number_columns`."""
    dtypes = [
        TEXT if c in label_columns or not layout.has_numbers(c) else VALUE
        for c in range(len(layout.names))
    ]
    for column in number_columns:
        dtypes[column] = NUMBER if dtypes[column] == VALUE else TEXT
    if VALUE not in dtypes:
        raise CosmosError(f"{layout.path.name} has no columns of numbers.")
    columns = pd.Index(layout.names, dtype=object)[np.array(dtypes) == VALUE]
    # With semicolon separators, a period may be a thousands separator.
    if len(dtypes) <= MAX_NARROW_COLUMNS and layout.separator != ";":
        with suppress(_IrregularTableError):
            return _collect_chunks(layout, columns, partial(_parse_regular_rows, layout, dtypes))
    return _collect_chunks(layout, columns, partial(_parse_lines, layout, dtypes))


def _collect_chunks(
    layout: TableLayout, columns: pd.Index, parse: Callable[[TextIO], Iterator[_Chunk]]
) -> Matrix:
    labels, blocks, byte_count = [], [], 0
    with open_text(layout.path) as (text, raw):
        for chunk in parse(text):
            labels.append(chunk.labels)
            blocks.append(convert_to_sparse(chunk.values))
            byte_count += BYTES_PER_VALUE * (blocks[-1].nnz + chunk.labels.size)
            check_extrapolated_size(byte_count, raw)
    table = pd.concat(labels, ignore_index=True)
    return Matrix(layout, table, sp.vstack(blocks, format="csr"), columns)


def _parse_regular_rows(layout: TableLayout, dtypes: list[str], text: TextIO) -> Iterator[_Chunk]:
    """Parse with pandas, which is the fastest for few columns but cannot locate errors."""
    for _ in range(layout.header_line_count):
        # Lines that end in a lone carriage return would be skipped together.
        if b"\r" in text.buffer.readline().removesuffix(b"\r\n"):
            raise _IrregularTableError
    is_value = np.array(dtypes) == VALUE
    try:
        for frame in pd.read_csv(
            text.buffer,
            sep=layout.separator,
            header=None,
            # Casting each column as it is parsed would nearly double the time.
            dtype={column: object for column, dtype in enumerate(dtypes) if dtype == TEXT},
            skipinitialspace=layout.separator == " ",
            low_memory=False,
            keep_default_na=False,
            na_values={column: MISSING for column, dtype in enumerate(dtypes) if dtype != TEXT},
            chunksize=max(CHUNK_CHARACTER_COUNT // (2 * len(dtypes)), 1),
        ):
            is_text = [dtype.kind not in "iuf" for dtype in frame.dtypes]
            if is_text != [dtype == TEXT for dtype in dtypes]:
                raise _IrregularTableError
            labels = _strip_text(frame.loc[:, ~is_value])
            values = frame.loc[:, is_value].to_numpy(np.float32)
            # A comment, or a quote that follows a space.
            text_columns = labels.select_dtypes(exclude="number").astype("str").items()
            is_unparsed = any(each.str.startswith(("#", '"')).any() for _, each in text_columns)
            if is_unparsed or not np.isfinite(values).all():
                raise _IrregularTableError
            yield _Chunk(labels, values)
    except ValueError as error:
        raise _IrregularTableError from error


def _parse_lines(layout: TableLayout, dtypes: list[str], text: IO[str]) -> Iterator[_Chunk]:
    """Parse any table, leaving out the few rows that lack a value."""
    names = np.array(layout.names)[np.array(dtypes) == VALUE]
    gaps: list[tuple[int, str]] = []
    row_count = 0
    for lines in _read_chunks(text, layout):
        labels, values = _parse_chunk(lines, layout, dtypes)
        row_count += len(lines)
        if not (is_complete := np.isfinite(values).all(axis=1)).all():
            missing_names = names[np.isfinite(values[~is_complete]).argmin(axis=1)].tolist()
            gaps += zip(np.array(list(lines))[~is_complete], missing_names, strict=True)
            labels, values = labels[is_complete], values[is_complete]
        yield _Chunk(labels, values)
    if gaps:
        _report_incomplete_rows(gaps, row_count, layout.path.name)


def _report_incomplete_rows(gaps: list[tuple[int, str]], row_count: int, file_name: str) -> None:
    line_number, column = gaps[0]
    example = f"Line {line_number} of {file_name} has nothing under {column!r}"
    if len(gaps) > MAX_INCOMPLETE_FRACTION * row_count:
        raise CosmosError(
            f"{example}, where a number is needed; {len(gaps):,} of {row_count:,} rows lack one."
        )
    warn(f"Left out {len(gaps):,} of {row_count:,} rows, which lack a value. {example}.")


def _read_chunks(text: IO[str], layout: TableLayout) -> Iterator[dict[int, str]]:
    """Yield chunks of data rows, keyed by line number."""
    header = [text.readline() for _ in range(layout.header_line_count)][-1:]
    line_count = layout.header_line_count
    while lines := text.readlines(CHUNK_CHARACTER_COUNT):
        numbered = enumerate(lines, line_count + 1)
        if block := {n: line for n, line in numbered if is_filled(line) and line not in header}:
            yield block
        line_count += len(lines)


def _parse_chunk(lines: dict[int, str], layout: TableLayout, dtypes: list[str]) -> _Chunk:
    """Parse runs of columns as blocks, as pandas has a cost for each column."""
    if layout.separator == ";" and any("." in line for line in lines.values()):
        return _parse_chunk_by_line(lines, layout, dtypes)
    runs = [(dtype, len(list(run))) for dtype, run in groupby(dtypes)]
    fields = [(str(n), dtype, (size,)) for n, (dtype, size) in enumerate(runs)]
    try:
        rows = np.loadtxt(lines.values(), fields, None, layout.separator, quotechar='"', ndmin=1)
    except ValueError:
        return _parse_chunk_by_line(lines, layout, dtypes)
    columns = (column for name, dtype, _ in fields if dtype != VALUE for column in rows[name].T)
    labels = dict(zip(np.flatnonzero(np.array(dtypes) != VALUE), columns, strict=True))
    values = np.hstack([rows[name] for name, dtype, _ in fields if dtype == VALUE])
    return _Chunk(_strip_text(pd.DataFrame(labels, range(len(rows)))), values)


def _strip_text(labels: pd.DataFrame) -> pd.DataFrame:
    for column in labels.select_dtypes(exclude="number"):
        labels[column] = strip_fields(labels[column].fillna(""))
    return labels


def _parse_chunk_by_line(lines: dict[int, str], layout: TableLayout, dtypes: list[str]) -> _Chunk:
    """Parse slowly, to accept decimal commas, gaps and ragged rows, and locate errors."""
    is_value = np.array(dtypes) == VALUE
    column_count, name = len(dtypes), layout.path.name
    min_field_count = np.flatnonzero(is_value)[-1] + 1
    fields = np.full((len(lines), column_count), "", object)
    for row_index, (line_number, line) in enumerate(lines.items()):
        (row,) = split_fields([line], layout.separator)
        if len(row) < min_field_count or any(row[column_count:]):
            raise CosmosError(
                f"Line {line_number} of {name} has {len(row)} fields, and not {column_count}."
            )
        fields[row_index, : len(row)] = row[:column_count]
    values = parse_numbers(pd.DataFrame(fields[:, is_value], dtype=object), layout)
    value_columns = np.flatnonzero(is_value)
    for row, column in np.argwhere(~np.isfinite(values)):
        if (field := fields[row, value_columns[column]]) not in MISSING:
            raise CosmosError(
                f"Line {list(lines)[row]} of {name} has {field!r} under "
                f"{layout.names[value_columns[column]]!r}, where a number is needed."
            )
    labels = pd.DataFrame(fields[:, ~is_value], columns=np.flatnonzero(~is_value), dtype=object)
    return _Chunk(labels, values.astype(np.float32))


def convert_to_sparse(values: np.ndarray) -> sp.csr_matrix:
    """Convert to CSR, several times faster than scipy does."""
    row_count, column_count = values.shape
    flat = values.ravel()
    columns = np.tile(np.arange(column_count, dtype=np.int32), row_count)
    indptr = np.arange(row_count + 1) * column_count
    if not (is_nonzero := flat != 0).all():  # intensities have no zeros
        indices = np.flatnonzero(is_nonzero)
        flat, columns, indptr = flat[indices], columns[indices], np.searchsorted(indices, indptr)
    return sp.csr_matrix((flat, columns, indptr), values.shape)

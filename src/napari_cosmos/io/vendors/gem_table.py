"""Stream the rows of a Stereo-seq GEM table: a gene, a position and a count."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import CosmosError, warn
from ...data.compression import open_binary
from ...data.memory import check_memory_limit
from ...data.read_errors import translate_read_errors
from ...data.text_tables import open_text, split_fields

MAX_HEADER_LINES, MAX_LINE_LENGTH = 50, 1000
BLOCK_BYTES = 2**23
# A gene, a cell and a count of 4 bytes each, their concatenation, and the sparse matrix.
BYTES_PER_ROW = 28
COLUMN_PATTERNS = {
    "gene": "gene_?(id)?",
    "symbol": "gene_?name",
    "x": "x",
    "y": "y",
    "count": "(mid|umi)_?counts?",
    "cell": "cell_?(id|label)?|label",
}
NUMBER_COLUMNS = "x", "y", "count"
SETTING = re.compile(r'"?#\s*(\w+)\s*=\s*([\w.-]+)')


@dataclass(frozen=True)
class GemHeader:
    path: Path
    line_count: int
    separator: str
    column_count: int
    columns: dict[str, int]
    """The index of each key of `COLUMN_PATTERNS` that the table has."""
    settings: dict[str, str]
    """The "#Key=value" lines, by lowercase key."""


def read_header(path: Path) -> GemHeader | None:
    """Return None if the table lacks a GEM table's columns."""
    settings = {}
    with open_text(path) as (text, _):
        lines = islice(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), MAX_HEADER_LINES)
        for line_count, line in enumerate(lines, start=1):
            if match := SETTING.match(line):
                settings[match[1].lower()] = match[2]
            elif re.search("(?i)count", line):
                separator = next((each for each in "\t;,|" if each in line), " ")
                (names,) = split_fields([line], separator)
                columns = {
                    key: index
                    for key, pattern in COLUMN_PATTERNS.items()
                    for index, name in enumerate(names)
                    if re.fullmatch(pattern, name.replace(" ", "_"), re.I)
                }
                if "gene" not in columns and "symbol" in columns:
                    columns["gene"] = columns.pop("symbol")
                if columns.keys() >= {"gene", "x", "y", "count"}:
                    return GemHeader(path, line_count, separator, len(names), columns, settings)
    return None


def iter_blocks(header: GemHeader) -> Iterator[dict[str, Any]]:
    """Yield blocks of rows by column: numbers as arrays, and text as Arrow dictionary arrays."""
    path, row_count, dropped_count = header.path, 0, 0
    with translate_read_errors(path), open_binary(path) as (stream, raw):
        skipped_count = header.line_count
        while content := stream.read(BLOCK_BYTES) + stream.readline(MAX_LINE_LENGTH):
            table = _parse_rows(content, header, skipped_count)
            skipped_count, row_count = 0, row_count + len(table)
            check_memory_limit(
                BYTES_PER_ROW * row_count * path.stat().st_size / raw.tell(), path.name
            )
            for batch in table.to_batches():
                block, invalid_count = _convert_batch({k: batch[k] for k in header.columns})
                dropped_count += invalid_count
                if len(block["x"]):
                    yield block
    if dropped_count:
        warn(f"Left out {dropped_count:,} rows of {path.name}, which lack a gene, x, y or count.")


def _parse_rows(content: bytes, header: GemHeader, skipped_count: int) -> Any:
    """Return an Arrow table whose column names are the keys of `header.columns`."""
    import pyarrow as pa
    from pyarrow import csv

    keys = {index: key for key, index in header.columns.items()}
    names = [keys.get(index, str(index)) for index in range(header.column_count)]
    read_options = csv.ReadOptions(
        block_size=len(content) + 1, skip_rows=skipped_count, column_names=names
    )
    parse_options = csv.ParseOptions(
        delimiter=header.separator,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )
    text = pa.dictionary(pa.int32(), pa.string())
    # Integers are parsed twice as fast.
    for number in (pa.int32(), pa.float32()):
        types = {key: number if key in NUMBER_COLUMNS else text for key in header.columns}
        convert_options = csv.ConvertOptions(column_types=types, include_columns=list(types))
        try:
            return csv.read_csv(
                pa.BufferReader(content), read_options, parse_options, convert_options
            )
        except pa.ArrowInvalid as error:
            cause = str(error).partition("\n")[0][:200]
    raise CosmosError(f"{header.path.name} is not a regular GEM table: {cause}.")


def _convert_batch(columns: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Return the complete rows, and the number of other rows that are not empty."""
    numbers = {key: columns[key].to_numpy(zero_copy_only=False) for key in NUMBER_COLUMNS}
    is_number = np.array(list(map(np.isfinite, numbers.values())))
    genes = columns["gene"]
    has_gene = genes.dictionary.to_pandas().str.strip().ne("").to_numpy()[genes.indices.to_numpy()]
    if (is_complete := is_number.all(axis=0) & has_gene).all():
        return columns | numbers, 0
    block = {key: values[is_complete] for key, values in numbers.items()}
    for key in columns.keys() - numbers.keys():  # without the names of the dropped rows
        block[key] = columns[key].filter(is_complete).dictionary_decode().dictionary_encode()
    return block, int((~is_complete & (is_number.any(axis=0) | has_gene)).sum())

"""The molecules of a few genes, from the transcript table of Xenium, MERSCOPE or CosMx."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..core.progress import report_progress
from ..data.compression import decompress_to_file, get_format_suffix, open_binary
from ..data.read_errors import translate_read_errors
from ..data.section_record import format_names, get_layout, get_section_rows
from ..data.text_tables import detect_layout
from ..data.tissue import get_source_paths
from ..data.transforms import apply_affine
from ..operations.operation import operation
from .file_roles import Companions, Role
from .registry import find_reader

TRANSCRIPTS = Role(
    "transcripts.parquet",
    ("detected_transcripts*.(parquet|csv)", "transcripts*.parquet", "(transcripts|tx_file)*.csv"),
)
# Xenium counts only the molecules with this Phred score.
MIN_QUALITY = 20
QUALITY = "qv"
BLOCK_BYTES = 2**22


class Columns(NamedTuple):
    gene: str
    x: str
    y: str
    y_sign: int = 1


# Of Xenium, MERSCOPE and CosMx, whose y axis points up.
VENDOR_COLUMNS = (
    Columns("feature_name", "x_location", "y_location"),
    Columns("gene", "global_x", "global_y"),
    Columns("target", "x_global_px", "y_global_px", -1),
)


def find_transcript_files(tissue: MuData) -> dict[str | None, Path]:
    """Find the table beside each section's input. The key is None without separate inputs."""
    files: dict[str | None, Path] = {}
    sections = get_layout(tissue).offsets
    for name, text in get_source_paths(tissue).items():
        section = next((each for each in sections if name.endswith(f" of {each}")), None)
        reader = find_reader(path) if (path := Path(text)).is_file() else None
        role = reader.counts_role if reader and reader.counts_role else Role("", ())
        # A file that has no sample in its name stands for a whole directory.
        companions = Companions(path / "matrix" if path.is_dir() else path, role)
        if file := companions.find(TRANSCRIPTS, any_prefix=path.is_dir()):
            files.setdefault(section, file)
    return files


@operation()
def read_transcripts(
    tissue: MuData,
    genes: str | Sequence[str],
    path: str | os.PathLike[str] | None = None,
    *,
    min_quality: float = MIN_QUALITY,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Read the molecules of some genes. Those of other genes are never held in memory.

    Parameters
    ----------
    tissue
        A MuData or an AnnData of Xenium, MERSCOPE or CosMx.
    genes
        Their names. Letter case is ignored.
    path
        The vendor's table of transcripts, as Parquet or CSV. By default, the one beside each
        section's input.
    min_quality
        The lowest `qv`, for Xenium. The default is the one that its count matrix uses.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    A row for each molecule: its `gene`, and `x` and `y` as in `nc.coordinates`.

    Examples
    --------
    >>> nc.io.read_transcripts(tissue, ["CD3E", "EPCAM"])
    """
    names = list(
        {name.lower(): name for name in ([genes] if isinstance(genes, str) else genes)}.values()
    )
    files = find_transcript_files(tissue) if path is None else {None: Path(path).expanduser()}
    if not files:
        raise CosmosError(
            "There is no transcripts.parquet, detected_transcripts.csv or tx_file.csv beside this "
            "tissue's input; give its path."
        )
    layout, tables = get_layout(tissue), []
    if None in files and len(layout.offsets) > 1 and not layout.have_same_frame([*layout.offsets]):
        raise CosmosError("These sections have been moved apart, so one file cannot serve them.")
    if None not in files and (absent := [n for n in get_section_rows(tissue) if n not in files]):
        warn(f"There is no table of transcripts for the section(s) {format_names(absent)}.")
    for section, file in files.items():
        if not file.is_file():
            raise CosmosError(f"{file} does not exist.")
        with translate_read_errors(file):
            codes, xy = _read_molecules(file, names, min_quality)
        if layout.column is not None:
            xy = apply_affine(layout.get_frame(section or next(iter(layout.offsets))), xy)
        gene = pd.Categorical.from_codes(codes, names)
        tables.append(pd.DataFrame({"gene": gene, "x": xy[:, 0], "y": xy[:, 1]}))
    table = pd.concat(tables, ignore_index=True).dropna(ignore_index=True)
    if len(missing := (counts := table["gene"].value_counts()).index[counts == 0]):
        warn(f"There are no transcripts of {format_names(missing)}.")
    return table


def _read_molecules(path: Path, genes: list[str], min_quality: float) -> tuple[np.ndarray, ...]:
    expected, codes, points = pa.array([gene.lower() for gene in genes], pa.string()), [], []
    for columns, names, read_rows in _iterate_batches(path):
        # Each distinct name is compared once.
        encoded = names if pa.types.is_dictionary(names.type) else pc.dictionary_encode(names)
        lowercase = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string())))
        gene_codes = pc.index_in(lowercase, expected).fill_null(-1).to_numpy()
        indices = encoded.indices.fill_null(len(gene_codes)).to_numpy()
        if len(rows := np.flatnonzero(np.append(gene_codes >= 0, False)[indices])):
            batch = read_rows(rows)
            values = {name.lower(): np.asarray(batch[name], float) for name in batch.column_names}
            is_kept = values[QUALITY] >= min_quality if QUALITY in values else slice(None)
            codes.append(gene_codes[indices[rows]][is_kept])
            x, y = values[columns.x.lower()], values[columns.y.lower()]
            points.append(np.c_[x, columns.y_sign * y][is_kept])
    return np.concatenate([np.empty(0, int), *codes]), np.vstack([np.empty((0, 2)), *points])


def _select_columns(path: Path, names: Sequence[str]) -> tuple[Columns, list[str]]:
    """Return the vendor's columns as they are spelled in `names`, and the numeric ones."""
    spellings = {name.lower(): name for name in names}
    for columns in (each for each in VENDOR_COLUMNS if set(each[:3]) <= set(spellings)):
        gene, x, y = (spellings[name] for name in (columns.gene, columns.x, columns.y))
        return Columns(gene, x, y, columns.y_sign), [x, y, *filter(None, [spellings.get(QUALITY)])]
    raise CosmosError(
        f"{path.name} is not a transcript table of Xenium, MERSCOPE or CosMx; its columns are "
        f"{format_names(names)}."
    )


def _iterate_batches(path: Path) -> Iterator[tuple[Columns, Any, Any]]:
    """Yield each batch's gene names, and a function that reads the numbers of some of its rows."""
    from pyarrow import csv, parquet

    if get_format_suffix(path) == ".parquet":
        with decompress_to_file(path) as copy:
            columns, numbers = _select_columns(path, parquet.read_schema(copy).names)
            with parquet.ParquetFile(copy, read_dictionary=[columns.gene]) as file:
                for group in range(file.num_row_groups):
                    report_progress("Reading transcripts", group / file.num_row_groups)
                    names = file.read_row_group(group, [columns.gene])[0].combine_chunks()
                    yield (
                        columns,
                        names,
                        lambda rows, n=group: file.read_row_group(n, numbers).take(rows),
                    )
        return
    layout = detect_layout(path)
    columns, numbers = _select_columns(path, layout.names)
    types = {columns.gene: pa.string()} | dict.fromkeys(numbers, pa.float64())
    options = (
        csv.ReadOptions(
            block_size=BLOCK_BYTES, skip_rows=layout.header_line_count, column_names=layout.names
        ),
        csv.ParseOptions(delimiter=layout.separator),
        csv.ConvertOptions(include_columns=list(types), column_types=types),
    )
    with open_binary(path) as (stream, raw):
        try:
            for batch in csv.open_csv(stream, *options):
                report_progress("Reading transcripts", raw.tell() / path.stat().st_size)
                yield columns, batch[columns.gene], batch.select(numbers).take
        except pa.ArrowInvalid as error:
            raise CosmosError(f"{path.name} is not a regular table: {error}") from error

"""Read annotations for guided domains: outlines, or a table of cells and their names."""

import os
import re
from pathlib import Path

import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.anndata_adapter import accept_anndata
from ..data.annotations import group_cells, resolve_annotations
from ..data.columns import MAX_CATEGORY_COUNT
from ..data.compression import check_decompressed_size
from ..data.read_errors import translate_read_errors
from ..data.regions import Region, compute_mask
from ..data.section_record import format_names
from ..data.text_tables import (
    TableLayout,
    detect_layout,
    is_identifier_header,
    is_text_table,
    read_frame,
)
from .geojson import read_regions
from .region_files import AXIS_HEADING, PARSED_MEMORY_FACTOR

NAME_HEADING = re.compile(r"(cosmos_)?annotations?|(label|name|region|domain|class|group)s?", re.I)


@accept_anndata
def read_annotations(
    tissue: MuData, path: str | os.PathLike[str], *, pixels_of: str | None = None
) -> dict[str, Region]:
    """Read a file of annotations, for `nc.tl.fit_guided_domains`.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        A file of outlines, as for `read_regions`; or a CSV file with a column of cell names and
        one of annotations, as Loupe Browser exports it.
    pixels_of
        For outlines, the image whose pixels are the file's coordinates.

    Returns
    -------
    For each name, a geometry in the cells' coordinates, or a list of cell names. Outlines that
    hold no cell, and cells that the tissue lacks, are left out with a warning.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise CosmosError(f"There is no file {file}.")
    is_table = is_text_table(file) and file.suffix.lower() != ".zip"
    if is_table and (cells := _read_cell_table(tissue, file)) is not None:
        return dict(group_cells(tissue, resolve_annotations(tissue, cells)))
    areas = read_regions(tissue, file, pixels_of=pixels_of)
    if empty_names := [name for name in areas if not compute_mask(tissue, areas[name]).any()]:
        warn(f"Left out {format_names(empty_names)} of {file.name}, as no cell lies inside.")
    annotations: dict[str, Region] = {n: a for n, a in areas.items() if n not in empty_names}
    resolve_annotations(tissue, annotations)
    return annotations


def _read_cell_table(tissue: MuData, file: Path) -> pd.Series | None:
    """Return the annotation of each listed cell, or None for a table of vertices."""
    check_decompressed_size(file, PARSED_MEMORY_FACTOR)
    with translate_read_errors(file):
        layout = detect_layout(file)
        first_row, *rows = layout.sample
        # A header is not detected above rows that mostly have no annotation.
        if rows and not any(layout.names) and tissue.obs_names.intersection(first_row).empty:
            layout = TableLayout(
                file, layout.separator, first_row, layout.header_line_count + 1, rows
            )
        if (cell_column := _find_cell_column(tissue, layout)) is None:
            return None
        frame = read_frame(layout, range(len(layout.names)))
    if layout.names[cell_column] in tissue.obs_names:  # the first row was no header
        frame = pd.concat([pd.DataFrame([layout.names]), frame])
    columns = [
        each
        for each in frame
        if each != cell_column and frame[each].notna().any()
        if not AXIS_HEADING.fullmatch(layout.names[each].lower())
        if layout.has_numbers(each) or not frame[each].dropna().isin(tissue.obs_names).all()
    ]
    if not columns:
        raise CosmosError(
            f"{file.name} lists cells, but gives none of them an annotation; "
            "it needs one column of cell names and one of annotations."
        )
    for candidates in (
        columns,
        [each for each in columns if "annotation" in layout.names[each].lower()],
        [each for each in columns if NAME_HEADING.fullmatch(layout.names[each])],
        [each for each in columns if not layout.has_numbers(each) or _has_codes(frame[each])],
    ):
        if len(candidates) == 1:
            return _unify_letter_case(frame.set_index(cell_column)[candidates[0]], file)
    raise CosmosError(
        f"{file.name} has several columns that could hold the annotations "
        f"({format_names(layout.names[each] for each in columns)}); name one 'annotation'."
    )


def _has_codes(column: pd.Series) -> bool:
    """Return whether these are a few repeated integers, unlike measurements or row numbers."""
    values = column.dropna()
    is_repeated = values.nunique() <= min(len(values) - 1, MAX_CATEGORY_COUNT)
    return is_repeated and bool(values.str.fullmatch(r"-?\d+([.,]0)?").all())


def _unify_letter_case(names: pd.Series, file: Path) -> pd.Series:
    """Give names that differ only in letter case their most frequent spelling."""
    spellings = names.value_counts().index
    by_key = {name.casefold(): name for name in spellings[::-1]}
    renamed = {name: other for name in spellings if (other := by_key[name.casefold()]) != name}
    if renamed:
        warn(
            f"{file.name} has {format_names(renamed)} in another letter case too; they are merged."
        )
    return names.replace(renamed)


def _find_cell_column(tissue: MuData, layout: TableLayout) -> int | None:
    sample = pd.DataFrame(layout.sample)
    headings = [name.lower() for name in layout.names]
    match_counts = {
        column: (tissue.obs_names.get_indexer(sample[column].unique()) >= 0).sum()
        for column in sample
        if not AXIS_HEADING.fullmatch(headings[column])
    }
    if matching := [column for column, count in match_counts.items() if count]:
        # Where cells are numbered, numeric annotations look like cell names too.
        has_heading = [bool(name) and is_identifier_header(name) for name in headings]
        is_name = [bool(NAME_HEADING.fullmatch(name)) for name in headings]
        return max(matching, key=lambda c: (has_heading[c] and not is_name[c], match_counts[c]))
    if any(AXIS_HEADING.fullmatch(f.lower()) for row in (headings, *layout.sample) for f in row):
        return None
    raise CosmosError(
        f"{layout.path.name} has neither columns X and Y, nor one with the tissue's cell names, "
        f"which look like {tissue.obs_names[0]!r}."
    )

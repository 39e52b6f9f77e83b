"""Give each section a sample, a condition and covariates."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from ..data.read_errors import translate_read_errors
from ..data.section_record import (
    format_names,
    get_section_column,
    read_section_labels,
)
from ..data.text_tables import detect_layout, read_frame
from ..data.tissue import is_result
from ..io.tables.positions import extract_annotations
from ..operations.operation import FunctionUpdate, ResultUpdate, operation

type SectionTable = str | os.PathLike[str] | pd.DataFrame | dict[str, dict[str, object]]


@operation()
def annotate_sections(tissue: MuData, table: SectionTable) -> ResultUpdate:
    """Copy a table with one row for each section into `obs`.

    Parameters
    ----------
    tissue
        A MuData or an AnnData with sections.
    table
        A CSV or TSV file, a DataFrame, or a mapping from column to section to value. The section
        names are its index or any one of its columns. Rows of other sections are ignored.

    Notes
    -----
    Writes each other column of `table` to `obs`, replacing any of that name.

    Examples
    --------
    >>> nc.tl.annotate_sections(tissue, "samples.csv")
    """
    if (column := get_section_column(tissue)) is None:
        raise CosmosError("This tissue has no sections; name their column with nc.set_sections.")
    sections = read_section_labels(tissue, column, tissue.obs_names)
    rows = match_section_rows(table, sections.categories, column)
    rows = rows.drop(columns=column, errors="ignore")
    for name in filter(is_result, rows):
        raise CosmosError(f"table has a column {name!r}, which is reserved for results.")
    annotations = rows.iloc[sections.codes].set_axis(tissue.obs_names)

    def write_annotations(target: MuData) -> None:
        for name, values in annotations.items():
            target.obs[name] = values

    return FunctionUpdate(write_annotations)


def match_section_rows(table: SectionTable, sections: pd.Index, heading: str) -> pd.DataFrame:
    """Return the row of `table` for each of `sections`, without the column of their names.

    If several columns hold those names, the one named `heading` is used.
    """
    path = Path(table).expanduser() if isinstance(table, str | os.PathLike) else None
    origin, frame = (path.name, _read_table(path)) if path else ("table", pd.DataFrame(table))
    frame = frame.rename(columns=lambda name: str(name).replace("/", "_"))
    # None stands for the index, unless that is only the row numbers.
    candidates = {name: values.dropna() for name, values in frame.items()}
    if not isinstance(frame.index, pd.RangeIndex):
        candidates = {None: frame.index.to_series()} | candidates
    ignores_case = sections.str.casefold().is_unique

    def normalize_names(names: pd.Series | pd.Index) -> pd.Index:
        # Integers become floats in a column with missing values.
        values = (int(n) if isinstance(n, float) and n.is_integer() else n for n in names)
        text = pd.Index([str(value).strip() for value in values], dtype=object)
        return text.str.casefold() if ignores_case else text

    expected = normalize_names(sections)
    names = {key: normalize_names(values) for key, values in candidates.items()}
    ranks = {
        key: (expected.isin(values).sum(), str(key).strip().casefold() == heading.casefold())
        for key, values in names.items()
    }
    key = max(ranks, key=ranks.__getitem__, default=None)
    if len(missing := sections[~expected.isin(names.get(key, []))]):
        raise CosmosError(f"{origin} has no row for the section(s) {format_names(missing)}.")
    for other in (n for n in names if ranks[n] == ranks[key] and not names[n].equals(names[key])):
        raise CosmosError(
            f"In {origin}, both {key or 'the index'} and {other} hold the section names, in "
            f"different rows; name the right column {heading!r}."
        )
    indices = np.arange(len(frame)) if key is None else np.flatnonzero(frame[key].notna())
    indices = indices[is_used := names[key].isin(expected)]
    # Text in another row, such as a unit, must not turn a column of numbers into labels.
    rows = _read_table(path, indices) if path else frame.iloc[indices]
    rows = rows.drop(columns=[] if key is None else key).set_axis(names[key][is_used])
    rows = rows[~rows.reset_index(allow_duplicates=True).duplicated().to_numpy()]
    for name in rows.index[rows.index.duplicated()]:
        raise CosmosError(f"{origin} has different rows for the section {name!r}.")
    rows = rows.loc[expected].set_axis(sections)
    text_columns = rows.select_dtypes(exclude=["number", "bool", "category"])
    return rows.astype(dict.fromkeys(text_columns, "category"))


def _read_table(path: Path, rows: np.ndarray | slice = np.s_[:]) -> pd.DataFrame:
    if not path.is_file():
        raise CosmosError(f"{path} does not exist.")
    with translate_read_errors(path):
        layout = detect_layout(path)
        frame = read_frame(layout, range(len(layout.names))).iloc[rows]
    if not any(layout.names):
        raise CosmosError(f"{path.name} has no header that names its columns.")
    table = extract_annotations(frame, layout, None)
    # R and pandas leave the column of row names without a heading.
    return table.reset_index(drop=True) if layout.names[0] else table.set_axis(frame[0])

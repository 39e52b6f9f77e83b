"""Read a vendor's tables of cells, and attach their coordinates and annotations to the counts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData

from ...core.errors import CosmosError, warn
from ...data.compression import check_decompressed_size, decompress_to_file, get_format_suffix
from ...data.read_errors import translate_read_errors
from ...data.section_record import SAMPLE_HEADING, split_words
from ...data.text_tables import (
    TableLayout,
    detect_layout,
    is_identifier_header,
    parse_numbers,
    read_frame,
)
from ...data.tissue import SPATIAL, find_indices
from ..tables.counts import read_counts
from ..tables.positions import add_default_headers, extract_annotations

# The parser's buffers and the data frame.
TEXT_MEMORY_FACTOR = 3


@dataclass(frozen=True, eq=False)
class CellTable:
    """A text or Parquet table whose columns are found by name, ignoring case."""

    layout: TableLayout
    frame: pd.DataFrame
    """By column index, with cell names as text."""

    @classmethod
    def read(cls, path: Path) -> Self:
        if get_format_suffix(path) == ".parquet":
            frame = read_parquet(path)
            layout = TableLayout(path, ",", list(map(str, frame.columns)), 0, [])
            return cls(layout, frame.set_axis(range(frame.shape[1]), axis=1))
        with translate_read_errors(path):
            layout = add_default_headers(detect_layout(path))
            names = enumerate(layout.names)
            id_columns = [index for index, name in names if not index or _is_name_header(name)]
            check_decompressed_size(path, TEXT_MEMORY_FACTOR)
            return cls(layout, read_frame(layout, id_columns))

    def find_columns(self, *names: str) -> list[int]:
        """Return the indices of the columns with any of `names`, in the order of `names`."""
        headers = {index: _normalize_header(self.layout.names[index]) for index in self.frame}
        expected = map(_normalize_header, names)
        return [index for name in expected for index in headers if headers[index] == name]

    def require_column(self, name: str) -> int:
        if not (columns := self.find_columns(name)):
            prefix, file_name = ", ".join(self.layout.names[:6]), self.layout.path.name
            raise CosmosError(f"{file_name} has no column {name}; its header starts {prefix}.")
        return columns[0]

    def get_names(self, column: int) -> pd.Index:
        """Return a column of cell names, which Parquet files also hold as bytes or numbers."""
        values = self.frame[column]
        is_bytes = len(values) > 0 and isinstance(values.iloc[0], bytes)
        return pd.Index(values.str.decode("utf-8") if is_bytes else values.astype(str)).rename(None)

    def get_numeric_names(self, column: int) -> pd.Index:
        """Return a column of cell or field numbers as text, with 1.0 spelled as 1."""
        names = self.get_names(column)
        if names.str.isdigit().all():
            return names
        return pd.Index(pd.to_numeric(names.to_series(), errors="coerce").map("{:.0f}".format))

    def get_numbers(self, *names: str, dtype: type = float) -> np.ndarray:
        return parse_numbers(self.frame[list(map(self.require_column, names))], self.layout, dtype)

    def get_annotations(self, id_column: int, *omitted_names: str) -> pd.DataFrame:
        frame = self.frame.drop(columns=self.find_columns(*omitted_names)).dropna(axis=1, how="all")
        return extract_annotations(frame, self.layout, id_column)


def _is_name_header(header: str) -> bool:
    return is_identifier_header(header) or bool(SAMPLE_HEADING.fullmatch(header))


def _normalize_header(header: str) -> str:
    return "".join(split_words(header.lower()))


def read_parquet(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    with decompress_to_file(path) as file, translate_read_errors(path):
        return pd.read_parquet(file, columns=columns)


def read_count_table(path: Path) -> tuple[CellTable, AnnData]:
    """Return the identifier columns of a table of cells x features, and the features."""
    with translate_read_errors(path):
        matrix = read_counts(layout := detect_layout(path))
    if matrix.labels.empty:
        raise CosmosError(f"{path.name} has no column that names its cells.")
    counts = AnnData(matrix.values, var=pd.DataFrame(index=matrix.columns))
    return CellTable(layout, matrix.labels), counts


def attach_cells(
    counts: AnnData,
    names: pd.Index,
    xy: np.ndarray,
    path: Path,
    annotations: pd.DataFrame | None = None,
) -> AnnData:
    """Add the `xy` and `annotations` of the cells `names` of `path`, and drop the other cells."""
    is_valid = np.isfinite(xy).all(axis=1)
    if names.has_duplicates:  # a repeated row is harmless, but two positions are ambiguous
        is_valid &= ~pd.DataFrame(xy).assign(name=names).duplicated().to_numpy()
        is_valid[is_valid] = ~names[is_valid].duplicated(keep=False)
    rows = find_indices(names if is_valid.all() else names[is_valid], counts.obs_names)
    if not (is_listed := rows >= 0).any():
        if names.isin(counts.obs_names).any():
            raise CosmosError(f"{path.name} has NaN or several coordinates for every cell.")
        raise CosmosError(
            f"{path.name} has coordinates for none of the cells that have counts; "
            f"it names them like {list(names[:1])}, and not like {list(counts.obs_names[:1])}."
        )
    if dropped_count := (~is_listed).sum():
        warn(
            f"Left out {dropped_count:,} of {counts.n_obs:,} cells, "
            f"as {path.name} has no unique position for them."
        )
        counts = counts[is_listed].copy()
    rows = np.flatnonzero(is_valid)[rows[is_listed]]
    counts.obsm[SPATIAL] = xy[rows]
    if annotations is not None:
        columns = annotations.iloc[rows].set_axis(counts.obs_names)
        counts.obs = pd.concat([counts.obs, columns], axis=1)
    return counts


def compute_centroids(polygons: np.ndarray) -> np.ndarray:
    """Return (x, y) for each geometry, with NaN for a missing or empty one."""
    return shapely.bounds(shapely.centroid(polygons))[:, :2]

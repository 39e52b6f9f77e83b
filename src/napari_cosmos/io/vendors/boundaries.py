"""Outlines from a vendor's table of vertices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from ...core.errors import CosmosError, warn
from ...data.outlines import Rings, pack_rings
from .cell_tables import CellTable


@contextmanager
def skip_unreadable_outlines(path: Path) -> Iterator[None]:
    """Let the section open without the outlines of `path`."""
    try:
        yield
    except CosmosError as error:
        warn(f"The outlines of {path.name} are not shown: {error}")


def group_vertices(
    table: CellTable,
    id_columns: list[int],
    xy: np.ndarray,
    get_names: Callable[[CellTable], pd.Index],
) -> tuple[pd.Index, Rings]:
    """Make a ring of each run of rows with the same identifiers."""
    is_start = np.arange(len(xy)) == 0
    for column in id_columns:
        ids = table.frame[column].array
        is_start[1:] |= np.asarray(ids[1:] != ids[:-1], bool)
    starts = np.flatnonzero(is_start)
    names = get_names(CellTable(table.layout, table.frame.iloc[starts]))
    return names, pack_rings(xy, np.diff(starts, append=len(xy)))

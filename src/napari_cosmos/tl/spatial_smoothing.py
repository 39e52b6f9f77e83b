"""Average a value over each cell's spatial neighbors, for display."""

import numpy as np
import scipy.sparse as sp
from mudata import MuData

from ..core.adjacency import find_spatial_edges
from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.section_record import get_section_rows
from ..data.tissue import coordinates

MAX_NEIGHBOR_COUNT = 50


def check_neighbor_count(smooth: int) -> None:
    if not (isinstance(smooth, int | np.integer) and 0 <= smooth <= MAX_NEIGHBOR_COUNT):
        raise CosmosError(
            f"smooth must be a neighbor count from 0 to {MAX_NEIGHBOR_COUNT}, not {smooth!r}."
        )


def build_smoothing_graph(tissue: MuData, neighbor_count: int) -> sp.coo_array:
    """Link each cell to its `neighbor_count` nearest cells in its section, including ties."""
    xy, edges = coordinates(tissue), []
    for rows in get_section_rows(tissue).values():
        report_progress("Smoothing", 0)
        edges.append(rows.astype(np.int32)[find_spatial_edges(xy[rows], neighbor_count)])
    sources, targets = np.hstack(edges)
    return sp.coo_array((np.ones(len(sources), np.float32), (sources, targets)), (len(xy),) * 2)


def smooth_values(values: np.ndarray, graph: sp.coo_array) -> np.ndarray:
    """Return the mean over each cell and its neighbors. NaN is skipped, and stays NaN."""
    is_known = np.isfinite(values)
    known, weights = np.where(is_known, values, 0), is_known.astype(np.float32)
    sums, counts = known + graph @ known, weights + graph @ weights
    return np.divide(sums, counts, out=np.full(len(values), np.nan), where=is_known)

"""A line through the tissue, drawn or fitted, and how far along it each cell lies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from mudata import MuData
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ..core.components import compute_principal_axes
from ..core.errors import CosmosError
from ..core.statistics.splines import fit_splines
from ..data.anndata_adapter import accept_anndata
from ..data.regions import Where, compute_nonempty_mask
from ..data.section_record import format_names, list_selected_sections
from ..data.tissue import coordinates, estimate_spacing
from ..histology.units import microns_per_unit

DEFAULT_REACH_SPACINGS = 3
GRID_POINT_COUNT = 2000
# As in R's princurve. Further iterations only fold the curve to fill a round region.
MAX_ITERATION_COUNT, CONVERGENCE_TOLERANCE = 10, 1e-3
MIN_CELL_COUNT = 10


@dataclass(frozen=True, eq=False)
class SpatialPath:
    line: np.ndarray
    """Its (x, y), from start to end."""
    position: pd.Series
    """By cell name, the distance from the start, in micrometres where those are known."""
    in_microns: bool


@accept_anndata
def along_path(tissue: MuData, path: ArrayLike, *, reach: float | None = None) -> SpatialPath:
    """Measure the position of the cells along a drawn path.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        The (x, y) of at least two points.
    reach
        The maximum distance from the path, in coordinates; by default, three cell spacings.

    Returns
    -------
    A path with its `line`, each cell's `position` along it, and `in_microns`, for `trends`.
    """
    line = np.asarray(getattr(path, "coords", path), float)
    if line.ndim != 2 or line.shape[1] != 2 or not np.ptp(line, axis=0).any():
        raise CosmosError(
            f"path must be at least two different points (x, y); its shape is {line.shape}."
        )
    xy, line_string = coordinates(tissue), shapely.LineString(line)
    reach = reach or DEFAULT_REACH_SPACINGS * estimate_spacing(xy)
    mask = _select_in_one_section(tissue, line_string.buffer(reach, cap_style="flat"))
    position = shapely.line_locate_point(line_string, shapely.points(xy[mask]))
    return _build_path(tissue, line, mask, position)


@accept_anndata
def principal_curve(tissue: MuData, where: Where, *, df: int = 4) -> SpatialPath:
    """Fit a principal curve through a region (Hastie and Stuetzle 1989).

    It starts at the left, or at the top if the region is taller than it is wide.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    where
        The cells, as for `nc.tl.select`.
    df
        The degrees of freedom of the spline.

    Returns
    -------
    A path with its `line`, each cell's `position` along it, and `in_microns`, for `trends`.
    """
    inside = _select_in_one_section(tissue, where)
    if len(xy := coordinates(tissue)[inside]) < MIN_CELL_COUNT or not np.ptp(xy, axis=0).any():
        raise CosmosError(f"A curve needs {MIN_CELL_COUNT} cells, and this region has {len(xy)}.")
    centered = xy - xy.mean(axis=0)
    axis = compute_principal_axes(centered)[1][:, 0]
    position, previous_error = centered @ (axis * np.sign(axis[np.abs(axis).argmax()])), np.inf
    for _ in range(MAX_ITERATION_COUNT):
        grid = np.linspace(position.min(), position.max(), GRID_POINT_COUNT)
        line, _ = fit_splines(position, xy, grid, df)
        distances, nearest = KDTree(line).query(xy)
        lengths = np.linalg.norm(np.diff(line, axis=0, prepend=line[:1]), axis=1)
        position, squared_error = lengths.cumsum()[nearest], np.square(distances).sum()
        if abs(previous_error - squared_error) <= CONVERGENCE_TOLERANCE * squared_error:
            break
        previous_error = squared_error
    line = line[np.linspace(0, GRID_POINT_COUNT - 1, 100, dtype=int)]
    return _build_path(tissue, line, inside, position)


def _select_in_one_section(tissue: MuData, where: Where) -> np.ndarray:
    mask = compute_nonempty_mask(tissue, where)
    if len(names := list_selected_sections(tissue, mask)) > 1:
        sections = format_names(names)
        raise CosmosError(f"A line runs through one section, and these cells lie in {sections}.")
    return mask


def _build_path(
    tissue: MuData, line: np.ndarray, cells: np.ndarray, position: np.ndarray
) -> SpatialPath:
    microns = microns_per_unit(tissue)
    distances = pd.Series(position * (microns or 1), tissue.obs_names[cells])
    return SpatialPath(line, distances, bool(microns))

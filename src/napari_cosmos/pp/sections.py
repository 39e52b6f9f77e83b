"""Several sections in one tissue."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely
from mudata import MuData
from shapely.geometry.base import BaseGeometry

from ..core.errors import CosmosError, warn
from ..core.space import SpatialIndex
from ..data.anndata_adapter import accept_anndata
from ..data.records import set_record
from ..data.regions import Region, compute_bounding_box, compute_mask, regions, set_regions
from ..data.section_record import (
    MAX_SECTION_COUNT,
    SECTIONS,
    SectionLayout,
    format_names,
    get_column_values,
    get_layout,
    get_section_column,
    make_section_count_error,
    read_section_labels,
)
from ..data.tissue import coordinates, is_result
from ..data.transforms import make_scaling, transform_shape
from ..histology.record import list_tissue_images
from .section_detection import MIN_CELLS_PER_SECTION
from .section_layout import plan_layout


@accept_anndata
def set_sections(
    tissue: MuData, column: str | None, *, offsets: Mapping[str, Sequence[float]] | None = None
) -> None:
    """Declare which column of `obs` identifies the sections.

    The sections are laid out side by side, each with its images and regions. `obsm["spatial"]`
    does not change; `nc.coordinates` returns the layout coordinates.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    column
        A column of the tissue's or a modality's `obs`, or None to declare a single section.
    offsets
        The (x, y) offset of each section, by name. Defaults to a grid.

    Notes
    -----
    Writes `uns["tissue_sections"]` and `obs[column]`, and moves the geometries in
    `uns["drawn_regions"]` with their cells.

    Examples
    --------
    >>> nc.set_sections(tissue, "slide")
    """
    layout = SectionLayout(microns_by_section=get_layout(tissue).microns_by_section)
    if column is not None:
        labels = _read_validated_labels(tissue, column, tissue.obs_names)
        layout = plan_layout(tissue, column, labels)
        layout = layout if offsets is None else _replace_offsets(layout, offsets)
        # A modality's columns are not saved in .h5ad.
        tissue.obs[column] = get_column_values(tissue, column, tissue.obs_names).array
    areas = {name: area for name, area in regions(tissue).items() if not isinstance(area, list)}
    before = None
    with suppress(CosmosError):  # the previous column was edited, so its layout is invalid
        before = _get_cell_layout(tissue) if areas else None
    set_record(tissue.uns, SECTIONS, layout.to_record())
    if before is not None:
        moved = {name: _move_region(tissue, name, area, *before) for name, area in areas.items()}
        set_regions(tissue, regions(tissue) | moved)
    for image in list_tissue_images(tissue):
        if image.is_orphaned:
            warn(
                f"It is unknown which section {image.name} shows, so it is hidden; assign it in "
                "the Histology tab, or with nc.histology.assign."
            )


def get_section_labels(
    tissue: MuData, cells: pd.Index, column: str | None = None
) -> pd.Categorical | None:
    """Return each cell's section by `column` or the declared column, or None for one section.

    The categories are strings in natural order, with none unused.
    """
    if column is not None:
        labels = _read_validated_labels(tissue, column, cells)
    elif (declared := get_section_column(tissue)) is not None:
        labels = read_section_labels(tissue, declared, cells)
    else:
        return None
    return labels if len(labels.categories) > 1 else None


def build_spatial_index(tissue: MuData, cells: pd.Index, column: str | None = None) -> SpatialIndex:
    """Index the coordinates of `cells`, by the sections of `column` or the declared ones."""
    labels = get_section_labels(tissue, cells, column)
    codes = None if labels is None else labels.codes.astype(np.int32)
    return SpatialIndex(coordinates(tissue, cells), codes)


def list_section_columns(tables: Iterable[pd.DataFrame]) -> list[str]:
    """List the columns that could be section labels."""
    found = (
        str(column)
        for table in tables
        for column, values in table.items()
        if not (is_result(column) or pd.api.types.is_float_dtype(values) or values.hasnans)
        if 1 < values.nunique() <= _get_max_sections(len(table))
    )
    return list(dict.fromkeys(found))


def _get_max_sections(cell_count: int) -> float:
    return min(max(cell_count / MIN_CELLS_PER_SECTION, 2), MAX_SECTION_COUNT)


def _read_validated_labels(tissue: MuData, column: str, cells: pd.Index) -> pd.Categorical:
    labels = read_section_labels(tissue, column, cells)
    if len(labels.categories) > _get_max_sections(tissue.n_obs):
        raise make_section_count_error(column, len(labels.categories), len(cells))
    return labels


def _replace_offsets(
    layout: SectionLayout, offsets: Mapping[str, Sequence[float]]
) -> SectionLayout:
    arrays = {str(name): np.asarray(xy) for name, xy in offsets.items()}
    is_xy = {n: v.shape == (2,) and v.dtype.kind in "iuf" for n, v in arrays.items()}
    invalid = [n for n in layout.offsets if not (is_xy.get(n) and np.isfinite(arrays[n]).all())]
    if names := format_names(invalid):
        raise CosmosError(f"offsets needs an (x, y) for each section; it lacks {names}.")
    return replace(layout, offsets={n: arrays[n].astype(float).tolist() for n in layout.offsets})


def _get_cell_layout(tissue: MuData) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's layout coordinates and section index."""
    labels = get_section_labels(tissue, tissue.obs_names)
    return coordinates(tissue), np.zeros(tissue.n_obs, int) if labels is None else labels.codes


def _move_region(
    tissue: MuData, name: str, area: BaseGeometry, before: np.ndarray, old_codes: np.ndarray
) -> Region:
    """Move `area` with the cells that it contained at the coordinates `before`."""
    is_inside, (after, new_codes) = shapely.intersects_xy(area, *before.T), _get_cell_layout(tissue)
    if not is_inside.any() or np.array_equal(before, after):
        return area
    rigid_groups = pd.Series(is_inside).groupby([old_codes, new_codes]).indices.values()
    groups, pieces = [rows for rows in rigid_groups if is_inside[rows].any()], []
    for rows in groups:
        spans = [np.ptp(xy[rows], axis=0).max() for xy in (before, after)]
        scale = spans[1] / spans[0] if spans[0] else 1
        matrix = make_scaling(scale, after[rows[0]] - scale * before[rows[0]])
        piece = area if len(groups) == 1 else area & compute_bounding_box(before[rows])
        pieces.append(transform_shape(matrix, piece))
    if np.array_equal(compute_mask(tissue, union := shapely.union_all(pieces)), is_inside):
        return union
    warn(f"The outline of {name} no longer fits its cells, so it is kept as a list of them.")
    return list(tissue.obs_names[is_inside])

"""Add the outlines of a GeoJSON file or a label mask to the cells that they contain."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from ..data.outlines import OUTLINE_KEYS, Rings, attach_outlines, get_stored_outlines, pack_polygons
from ..data.read_errors import translate_read_errors
from ..data.section_record import get_layout, get_section_rows
from ..data.tissue import SPATIAL, coordinates, get_stored_coordinates
from ..data.transforms import FROM_CORNER, apply_affine, get_scale
from ..histology.pyramids import is_image
from ..histology.units import microns_per_unit
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from .label_masks import read_mask, trace_mask
from .region_files import read_detections
from .region_frames import get_pixel_frames, select_frame


@operation()
def add_outlines(
    tissue: MuData,
    path: str | os.PathLike[str],
    *,
    kind: str = "cell",
    pixels_of: str | None = None,
) -> ResultUpdate:
    """Give each cell the outline that contains its position.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        A GeoJSON file, such as QuPath's detections, or a label mask.
    kind
        "cell" or "nucleus".
    pixels_of
        The image whose pixels are the file's coordinates, or "coordinates". The default is the
        first aligned image, if there is one.

    Notes
    -----
    Writes `obsm["<kind>_outlines"]` and `obs["<kind>_area"]`, and counts unused outlines in a
    warning. Cells that get no outline from this file keep the one that they had.
    """
    if kind not in OUTLINE_KEYS:
        raise CosmosError(f"kind must be cell or nucleus, not {kind!r}.")
    if not (file := Path(path).expanduser()).is_file():
        raise CosmosError(f"{file} does not exist.")
    if is_image(file):
        traced = trace_mask(read_mask(file), file.name).rings
        rings = Rings(apply_affine(FROM_CORNER, traced.vertices), traced.areas)
    else:
        with translate_read_errors(file):
            rings = pack_polygons(np.array(read_detections(file, kind), object))
    frame_name, (matrix, sections, _) = select_frame(get_pixel_frames(tissue), pixels_of, [])
    vertices, xy = apply_affine(matrix, rings.vertices), coordinates(tissue)
    groups = get_section_rows(tissue).items()
    rows = np.concatenate([rows for name, rows in groups if name in (sections or [name])])
    names = _match_cells(vertices, xy[rows], tissue.obs_names[rows])
    if not (matched_count := names.isin(tissue.obs_names).sum()) or 2 * matched_count < min(
        len(names), len(rows)
    ):
        raise CosmosError(
            f"Only {matched_count:,} of the {len(names):,} outlines of {file.name} contain a cell, "
            f"with pixels_of={frame_name!r}; name the image that it was made on."
        )
    if sections:
        to_stored = np.linalg.inv(get_layout(tissue).get_frame(sections[0]))
        vertices = apply_affine(to_stored, vertices)
    cells = AnnData(obs=tissue.obs[[]], obsm={SPATIAL: get_stored_coordinates(tissue)})
    microns = get_scale(matrix) * (microns_per_unit(tissue) or 1)
    attach_outlines(cells, kind, names, Rings(vertices, rings.areas), file.name, microns)
    key, column = OUTLINE_KEYS[kind], f"{kind}_area"

    def write_outlines(target: MuData) -> None:
        offsets = cells[target.obs_names].obsm[key]
        target.obsm[key] = np.where(np.isnan(offsets), get_stored_outlines(target, kind), offsets)
        areas = cells.obs[column].reindex(target.obs_names)
        target.obs[column] = areas.fillna(target.obs[column]) if column in target.obs else areas

    return FunctionUpdate(write_outlines)


def _match_cells(vertices: np.ndarray, xy: np.ndarray, cells: pd.Index) -> pd.Index:
    """Name each ring after the cell inside it that is nearest to its center."""
    valid = np.flatnonzero(np.isfinite(vertices[:, 0, 0]))
    polygons, points = shapely.polygons(vertices[valid]), shapely.points(xy)
    rings, rows = shapely.STRtree(points).query(polygons, "intersects").reshape(2, -1)
    order = np.argsort(-shapely.distance(shapely.centroid(polygons[rings]), points[rows]))
    # No cell has such a name, and each is distinct so that it is counted.
    names = np.array([f"\0{index}" for index in range(len(vertices))], object)
    names[valid[rings[order]]] = cells[rows[order]]
    return pd.Index(names, dtype=object)

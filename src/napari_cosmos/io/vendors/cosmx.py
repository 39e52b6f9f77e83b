"""The flat files of CosMx, for RNA and protein."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ...data.outlines import attach_outlines
from ...data.tissue import HISTOLOGY
from ...histology.record import serialize_images
from ..file_roles import TABLE_SUFFIX, Companions, Role
from ..reader import Reader, wrap_assay_reader
from .boundaries import group_vertices, skip_unreadable_outlines
from .cell_tables import CellTable, attach_cells, read_count_table

COUNTS = Role("exprMat_file.csv", (f"exprMat*.{TABLE_SUFFIX}",))
METADATA = Role(
    "metadata_file.csv", (f"metadata_file*.{TABLE_SUFFIX}", f"metadata*.{TABLE_SUFFIX}")
)
FIELDS = Role("fov_positions_file.csv", (f"fov_positions*.{TABLE_SUFFIX}",))
UNUSED = Role("tx_file.csv", ("(tx_file|polygons)*.csv",))
POLYGONS = Role("polygons.csv", ("polygons*.csv",))
GLOBAL_AXES = "CenterX_global_px", "CenterY_global_px"
LOCAL_X = "CenterX_local_px"
PIXEL_MICRONS, FIELD_WIDTH = 0.12028, 4256
# The prototype of the first public data sets has fields that are 5,472 pixels wide.
PROTOTYPE_PIXEL_MICRONS = 0.18


def find_metadata(path: Path) -> Path | None:
    return Companions(path, COUNTS).find(METADATA)


def list_companions(path: Path) -> list[Path]:
    files = Companions(path, COUNTS).list_files(FIELDS, UNUSED)
    return [*filter(None, [find_metadata(path)]), *files]


def read_cosmx(path: Path) -> AnnData:
    companions = Companions(path, COUNTS)
    cells = CellTable.read(metadata_path := companions.require(METADATA))
    ids, counts = read_count_table(path)
    counts.obs_names = _build_cell_names(ids)
    # Cell 0 of each field of view holds the unassigned transcripts.
    counts = counts[~counts.obs_names.str.endswith("_0")].copy()
    is_integer = not (counts.X.data % 1).any()
    counts.var["feature_types"] = "Gene Expression" if is_integer else "Protein Expression"
    xy, fields_path = cells.get_numbers(*GLOBAL_AXES), companions.find(FIELDS)
    # The instrument's global y axis points up. A table that has no trace of its fields was
    # written by another program, so its orientation is unknown.
    signs = [1, -1 if fields_path or cells.find_columns(LOCAL_X) else 1]
    annotations = cells.get_annotations(_find_number_column(cells))
    counts = attach_cells(counts, _build_cell_names(cells), xy * signs, metadata_path, annotations)
    microns = _find_pixel_microns(cells, fields_path)
    counts.uns[HISTOLOGY] = serialize_images([], microns)
    if (file := companions.find(POLYGONS)) is not None:
        with skip_unreadable_outlines(file):
            table = CellTable.read(file)
            vertices = table.get_numbers("x_global_px", "y_global_px") * signs
            id_columns = [table.require_column("fov"), _find_number_column(table)]
            names, rings = group_vertices(table, id_columns, vertices, _build_cell_names)
            attach_outlines(counts, "cell", names, rings, file.name, microns)
    return counts


def _find_number_column(table: CellTable) -> int:
    """AtoMx adds a cell_id of text beside the number in cell_ID."""
    table.require_column("cell_ID")
    columns = table.find_columns("cell_ID")
    return max(columns, key=table.layout.has_numbers)


def _build_cell_names(table: CellTable) -> pd.Index:
    """Combine the field of view with the cell number, which is unique only within it."""
    columns = table.require_column("fov"), _find_number_column(table)
    fields, numbers = map(table.get_numeric_names, columns)
    return fields + "_" + numbers


def _find_pixel_microns(cells: CellTable, fields_path: Path | None) -> float:
    """Derive the pixel size from a quantity that a file gives in both units."""
    if cells.find_columns("Area.um2") and cells.find_columns("Area"):
        microns, pixels = np.nansum(cells.get_numbers("Area.um2", "Area"), axis=0)
        if microns > 0 and pixels > 0:
            return float(np.sqrt(microns / pixels))
    if fields_path and (fields := CellTable.read(fields_path)).find_columns("x_global_mm"):
        millimeters = np.nansum(np.abs(fields.get_numbers("x_global_mm", "y_global_mm")))
        if fields.find_columns("x_global_px") and millimeters > 0:
            pixels = np.nansum(np.abs(fields.get_numbers("x_global_px", "y_global_px")))
            return float(1000 * millimeters / pixels)
    is_prototype = cells.find_columns(LOCAL_X) and (cells.get_numbers(LOCAL_X) > FIELD_WIDTH).any()
    return PROTOTYPE_PIXEL_MICRONS if is_prototype else PIXEL_MICRONS


READER = Reader(
    "CosMx",
    (),
    lambda path: COUNTS.parse_path(path) and find_metadata(path),
    wrap_assay_reader(read_cosmx),
    COUNTS,
    find_metadata,
    list_companions,
    Role("", (*UNUSED.patterns, *FIELDS.patterns)),
    METADATA.default_name,
)

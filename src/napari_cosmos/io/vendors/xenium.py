"""Counts, cell centroids and images from Xenium."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ...core.errors import CosmosError
from ...data.compression import read_bytes
from ...data.outlines import OUTLINE_KEYS, Rings, attach_outlines
from ...data.transforms import FROM_CORNER, make_scaling
from ...histology.attachment import read_xenium_alignment
from ...histology.pyramids import open_pyramid
from ...histology.xenium import find_alignment_file
from ..file_roles import TABLE_SUFFIX, Companions, Role
from ..reader import Reader, wrap_assay_reader
from . import tenx
from .boundaries import group_vertices, skip_unreadable_outlines
from .cell_tables import CellTable, attach_cells
from .stain_images import attach_images

CELLS = Role("cells.parquet or cells.csv", ("cells*.parquet", f"cells*.{TABLE_SUFFIX}"))
EXPERIMENT = Role("experiment.xenium", ("experiment*.xenium",))
# The nuclear stain, as each release names it.
MORPHOLOGY = Role(
    "morphology_focus.ome.tif",
    (
        r"morphology_focus/(morphology_focus_|ch)0000(_dapi)?*.ome\.tiff?",
        r"morphology_focus(_0000)?*.ome\.tiff?",
        r"morphology_mip*.ome\.tiff?",
        r"morphology*.ome\.tiff?",
    ),
)
ADDED_IMAGE = Role("he_image.ome.tif", (r"image*.ome\.tiff?",))
UNUSED = Role(
    "transcripts.parquet",
    ("(transcripts|(cell|nucleus)_boundaries|metrics_summary)*.(csv|parquet)", "gene_panel*.json"),
)
BOUNDARIES = {
    kind: Role(
        f"{kind}_boundaries.parquet", tuple(f"{kind}_boundaries*.{s}" for s in ("parquet", "csv"))
    )
    for kind in OUTLINE_KEYS
}
AXES = "x_centroid", "y_centroid"


def is_xenium(path: Path) -> bool:
    if not tenx.is_matrix(path):
        return False
    companions = tenx.get_companions(path)
    is_named = "cell_feature_matrix" in companions.counts_path.name.lower()
    # GEO has the files of the matrix directory without its name.
    return is_named or bool(companions.find(CELLS) and companions.list_files(EXPERIMENT, UNUSED))


def find_cells(matrix: Path) -> Path | None:
    return tenx.get_companions(matrix).find(CELLS)


def list_companions(matrix: Path) -> list[Path]:
    companions = tenx.get_companions(matrix)
    files = companions.list_files(EXPERIMENT, MORPHOLOGY, ADDED_IMAGE, UNUSED)
    # Any other table of cells, such as tumor_cells.csv, holds the user's annotations.
    files += [path for path in companions.find_all(CELLS) if _has_same_prefix(path, companions)]
    for image in companions.find_all(ADDED_IMAGE):
        with suppress(CosmosError):  # reading reports it
            files += filter(None, [find_alignment_file(image)])
    return [*tenx.list_name_files(matrix), *files]


def _has_same_prefix(path: Path, companions: Companions) -> bool:
    best, name = (CELLS.parse_path(each) for each in (companions.require(CELLS), path))
    return bool(best and name and best.words == name.words)


def read_xenium(matrix: Path) -> AnnData:
    companions = tenx.get_companions(matrix)
    table = CellTable.read(path := companions.require(CELLS))
    xy, id_column = table.get_numbers(*AXES), table.require_column("cell_id")
    annotations = table.get_annotations(id_column, *AXES)
    counts = attach_cells(
        tenx.read_matrix(matrix), table.get_names(id_column), xy, path, annotations
    )
    for kind, role in BOUNDARIES.items():
        if (file := companions.find(role)) is not None:
            with skip_unreadable_outlines(file):
                attach_outlines(counts, kind, *_read_boundaries(file), file.name)
    stains = companions.find_all(MORPHOLOGY)
    added = [file for file in companions.find_all(ADDED_IMAGE) if file not in stains]
    readers = [(file, _read_added_image_matrix) for file in added]
    read_stain_matrix = partial(_read_morphology_matrix, companions.find(EXPERIMENT))
    return attach_images(counts, [*readers, *((file, read_stain_matrix) for file in stains[:1])])


def _read_boundaries(path: Path) -> tuple[pd.Index, Rings]:
    table = CellTable.read(path)
    xy = table.get_numbers("vertex_x", "vertex_y", dtype=np.float32)
    column = table.require_column("cell_id")
    # A cell can have several nuclei, each with its own label.
    id_columns = [column, *table.find_columns("label_id")]
    return group_vertices(table, id_columns, xy, lambda rows: rows.get_names(column))


def _read_added_image_matrix(image: Path) -> np.ndarray:
    if (matrix := read_xenium_alignment(image)) is None:
        raise CosmosError("there is no alignment.csv for it. Add it as an image, and align it")
    return matrix


def _read_morphology_matrix(experiment: Path | None, image: Path) -> np.ndarray:
    pixel_size = experiment and json.loads(read_bytes(experiment, 1)).get("pixel_size")
    if not (pixel_size := pixel_size or open_pyramid(image).microns_per_pixel):
        raise CosmosError("there is no experiment.xenium to give its pixel size")
    return make_scaling(pixel_size) @ FROM_CORNER


READER = Reader(
    "Xenium",
    tenx.READER.suffixes,
    is_xenium,
    wrap_assay_reader(read_xenium),
    tenx.MATRIX,
    find_cells,
    list_companions,
)

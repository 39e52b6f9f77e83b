"""Counts, cell centroids and the nuclear stain from MERSCOPE and its post-processing tool."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import shapely
from anndata import AnnData

from ...core.errors import CosmosError
from ...data.compression import decompress_to_file, get_format_suffix
from ...data.outlines import attach_outlines, pack_polygons
from ...data.read_errors import translate_read_errors
from ...data.transforms import FROM_CORNER
from ...histology.xenium import read_matrix_file
from ..file_roles import TABLE_SUFFIX, Companions, Role
from ..reader import Reader, wrap_assay_reader
from .boundaries import skip_unreadable_outlines
from .cell_tables import (
    CellTable,
    attach_cells,
    compute_centroids,
    read_count_table,
    read_parquet,
)
from .stain_images import attach_images

COUNTS = Role("cell_by_gene.csv", (f"cell_by_gene*.{TABLE_SUFFIX}",))
METADATA = Role("cell_metadata.csv or cell boundaries", (f"cell_metadata*.{TABLE_SUFFIX}",))
# Not the mosaic_space file, whose unit is pixels.
POLYGONS = Role("cell_boundaries.parquet", ("(cell_boundaries|micron_space|cells)*.parquet",))
FIELD_POLYGONS = Role("feature_data.hdf5", (r"feature_data(_z?\d+)+*.hdf5",))
STAIN = Role("mosaic_DAPI_z3.tif", (r"mosaic_DAPI_z\d+*.tiff?",))
TRANSFORM = Role("micron_to_mosaic_pixel_transform.csv", ("micron_to_mosaic_pixel_transform*.csv",))
TRANSCRIPTS = Role("detected_transcripts.csv", ("detected_transcripts*.(csv|parquet)",))
AXES = "center_x", "center_y"


def find_positions(
    path: Path, roles: Sequence[Role] = (METADATA, POLYGONS, FIELD_POLYGONS)
) -> Path | None:
    """Return the metadata or else the polygons, preferring those of the same segmentation."""
    companions = Companions(path, COUNTS)

    def is_other_segmentation(role_and_file: tuple[Role, Path]) -> bool:
        name = role_and_file[0].parse_path(role_and_file[1])
        return name is None or name.variant != companions.name.variant

    files = [(role, file) for role in roles if (file := companions.find(role))]
    return min(files, key=is_other_segmentation)[1] if files else None


def list_companions(path: Path) -> list[Path]:
    roles = METADATA, POLYGONS, FIELD_POLYGONS, STAIN, TRANSFORM, TRANSCRIPTS
    return Companions(path, COUNTS).list_files(*roles)


def read_merscope(path: Path) -> AnnData:
    companions = Companions(path, COUNTS)
    positions_path = find_positions(path) or companions.require(METADATA)
    ids, counts = read_count_table(path)
    counts.obs_names = ids.get_names(_find_id_column(ids))
    counts.var["feature_types"] = "Gene Expression"
    if get_format_suffix(positions_path) in (".parquet", ".hdf5"):
        polygons = _read_polygons(positions_path, companions)
        counts = attach_cells(counts, *_average_planes(*polygons), positions_path)
        _attach_polygons(counts, *polygons, positions_path)
    else:
        cells = CellTable.read(positions_path)
        xy, names = cells.get_numbers(*AXES), cells.get_names(_find_id_column(cells))
        annotations = cells.get_annotations(_find_id_column(cells), *AXES)
        counts = attach_cells(counts, names, xy, positions_path, annotations)
        if file := find_positions(path, (POLYGONS, FIELD_POLYGONS)):
            with skip_unreadable_outlines(file):
                _attach_polygons(counts, *_read_polygons(file, companions), file)
    planes = sorted(companions.find_all(STAIN), key=lambda file: re.findall(r"_z\d+", file.name))
    read_matrix = partial(_read_mosaic_matrix, companions.find(TRANSFORM))
    return attach_images(counts, [(file, read_matrix) for file in planes[len(planes) // 2 :][:1]])


def _read_polygons(path: Path, companions: Companions) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell name and the polygon of each cell in each z plane."""
    if get_format_suffix(path) == ".parquet":
        table = read_parquet(path, ["EntityID", "Geometry"])
        return table["EntityID"].to_numpy(), shapely.from_wkb(
            table["Geometry"], on_invalid="ignore"
        )
    files = companions.find_all(FIELD_POLYGONS)
    rings = np.array([ring for file in files for ring in _read_field_polygons(file)], object)
    names, polygons = rings.reshape(-1, 2).T
    return names, polygons


def _attach_polygons(counts: AnnData, names: np.ndarray, polygons: np.ndarray, path: Path) -> None:
    """Use each cell's largest z plane."""
    areas = pd.Series(np.nan_to_num(shapely.area(polygons)))
    largest = areas.groupby(names, sort=False).idxmax()
    rings = pack_polygons(polygons[largest.to_numpy()])
    attach_outlines(counts, "cell", largest.index.astype(str), rings, path.name)


def _find_id_column(table: CellTable) -> int:
    """Find the column of cell names, which is unnamed in older releases."""
    return next(iter(table.find_columns("EntityID", "cell", "")), table.frame.columns[0])


def _read_field_polygons(path: Path) -> Iterator[tuple[str, shapely.Polygon]]:
    """Yield the cell name and the polygon of each z plane, from the older HDF5 layout."""
    with decompress_to_file(path) as copy, translate_read_errors(path), h5py.File(copy) as file:
        for name, cell in file["featuredata"].items():
            for plane in (key for key in cell if key.startswith("zIndex")):
                dataset = cell.get(f"{plane}/p_0/coordinates")
                if dataset is not None and dataset.shape[1] >= 3:
                    yield name, shapely.polygons(dataset[()][0])


def _average_planes(names: np.ndarray, polygons: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    centroids = pd.DataFrame(compute_centroids(polygons)).groupby(names, sort=False).mean()
    return centroids.index.astype(str), centroids.to_numpy()


def _read_mosaic_matrix(transform_path: Path | None, _image: Path) -> np.ndarray:
    if transform_path is None:
        raise CosmosError(f"there is no {TRANSFORM.default_name} to align it")
    return np.linalg.inv(read_matrix_file(transform_path)) @ FROM_CORNER


READER = Reader(
    "MERSCOPE",
    (),
    lambda path: COUNTS.parse_path(path) and find_positions(path),
    wrap_assay_reader(read_merscope),
    COUNTS,
    find_positions,
    list_companions,
    Role("", (*TRANSCRIPTS.patterns, *TRANSFORM.patterns, *FIELD_POLYGONS.patterns)),
    METADATA.default_name,
)

"""The cells that Space Ranger 4 segments in Visium HD."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from shapely.geometry import shape

from ...data.compression import read_bytes
from ...data.outlines import attach_outlines, pack_polygons
from ...data.read_errors import translate_read_errors
from ...data.records import get_libraries
from ..file_roles import Role
from ..reader import wrap_assay_reader
from . import tenx, visium
from .boundaries import skip_unreadable_outlines
from .cell_tables import attach_cells, compute_centroids

POLYGONS = Role("cell_segmentations.geojson", ("cell_segmentations?*.geojson",))
NUCLEI = Role("nucleus_segmentations.geojson", ("nucleus_segmentations?*.geojson",))


def is_segmented(path: Path) -> bool:
    return tenx.is_matrix(path) and tenx.get_companions(path).name.variant == "cells"


def find_polygons(matrix: Path) -> Path | None:
    return tenx.get_companions(matrix).find(POLYGONS)


def list_companions(matrix: Path) -> list[Path]:
    polygon_files = tenx.get_companions(matrix).list_files(POLYGONS, NUCLEI)
    return [*visium.list_companions(matrix), *polygon_files]


def read_segmented(matrix: Path) -> AnnData:
    companions = tenx.get_companions(matrix)
    names, polygons = _read_polygons(path := companions.require(POLYGONS))
    counts = attach_cells(tenx.read_matrix(matrix), names, compute_centroids(polygons), path)
    counts.uns |= visium.read_image_entries(companions)
    factors = (entry.get("scalefactors", {}) for entry in get_libraries(counts.uns).values())
    microns = next((each.get("microns_per_pixel", 1) for each in factors), 1)
    attach_outlines(counts, "cell", names, pack_polygons(polygons), path.name, microns)
    if (file := companions.find(NUCLEI)) is not None:
        with skip_unreadable_outlines(file):
            names, polygons = _read_polygons(file)
            attach_outlines(counts, "nucleus", names, pack_polygons(polygons), file.name, microns)
    return counts


def _read_polygons(path: Path) -> tuple[pd.Index, np.ndarray]:
    with translate_read_errors(path):
        features = json.loads(read_bytes(path, visium.JSON_MEMORY_FACTOR))["features"]
        names = [f"cellid_{int(each['properties']['cell_id']):09d}-1" for each in features]
        polygons = [each["geometry"] and shape(each["geometry"]) for each in features]
    return pd.Index(names), np.array(polygons, object)


READER = replace(
    visium.READER,
    accepts=is_segmented,
    read=wrap_assay_reader(read_segmented),
    find_positions=find_polygons,
    list_companions=list_companions,
)

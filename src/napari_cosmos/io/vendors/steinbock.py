"""The intensities and region properties that steinbock measures in each image."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ...core.errors import warn
from ...data.text_tables import parse_numbers
from ..file_roles import Companions, Role
from ..reader import Reader, wrap_assay_reader
from .cell_tables import CellTable, attach_cells

INTENSITIES = Role("intensities.csv", ("intensities/?*.csv",))
PROPERTIES = Role("regionprops.csv", ("regionprops*.csv",))
# scikit-image numbers the row first.
AXES = "centroid-1", "centroid-0"


def find_properties(path: Path) -> Path | None:
    """Find the same name in the other directory, or else with the other prefix."""
    if path.parent.name == "intensities":
        properties = path.parent.with_name("regionprops") / path.name
        return properties if properties.is_file() else None
    return Companions(path, INTENSITIES).find(PROPERTIES) if INTENSITIES.parse_path(path) else None


def list_companions(path: Path) -> list[Path]:
    return list(filter(None, [find_properties(path)]))


def read_steinbock(path: Path) -> AnnData:
    (properties_path,) = list_companions(path)
    cells = CellTable.read(properties_path)
    table = CellTable.read(path)
    obs = pd.DataFrame(index=table.get_numeric_names(column := table.require_column("Object")))
    channels = table.frame[[i for i in table.frame if i != column and table.layout.has_numbers(i)]]
    channels = channels.dropna(axis=1, how="all")
    names = [table.layout.names[index] for index in channels]
    var = pd.DataFrame({"feature_types": "Protein Expression"}, names)
    values = parse_numbers(channels, table.layout, np.float32)
    if dropped_count := (~(is_complete := np.isfinite(values).all(axis=1))).sum():
        warn(f"Left out {dropped_count:,} cells of {path.name}, which lack an intensity.")
        values, obs = values[is_complete], obs[is_complete]
    intensities = AnnData(values, obs, var)
    xy, id_column = cells.get_numbers(*AXES), cells.require_column("Object")
    annotations = cells.get_annotations(id_column, *AXES)
    return attach_cells(
        intensities, cells.get_numeric_names(id_column), xy, properties_path, annotations
    )


READER = Reader(
    "steinbock",
    (),
    find_properties,
    wrap_assay_reader(read_steinbock),
    INTENSITIES,
    find_properties,
    list_companions,
    positions_name=PROPERTIES.default_name,
)

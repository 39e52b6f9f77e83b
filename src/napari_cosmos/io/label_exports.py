"""Labels for QuPath, Xenium Explorer and Loupe Browser."""

import json
import os

import numpy as np
import pandas as pd
import shapely
from matplotlib.colors import to_rgb
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_colors, get_labels
from ..data.outlines import build_polygons
from ..data.section_record import get_section_rows
from ..data.tissue import DOMAIN, coordinates, estimate_spot_diameter
from ..data.transforms import transform_shape
from .edits import LABEL_EDITS, find_edits
from .output_file import OutputFile
from .region_files import GEOJSON_SUFFIXES
from .region_frames import get_pixel_frames, select_frame
from .writing import write_csv

PROGRAMS = {"qupath": "QuPath", "xenium": "Xenium Explorer", "loupe": "Loupe Browser"}


@accept_anndata
def export_labels(
    tissue: MuData,
    path: str | os.PathLike[str],
    key: str = DOMAIN,
    *,
    program: str,
    section: str | None = None,
    pixels_of: str | None = None,
    overwrite: bool = False,
) -> None:
    """Save one column of labels for another program to import. Unlabelled cells are left out.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        A .geojson file for QuPath, and else a .csv file.
    key
        A column of labels in `obs`.
    program
        "qupath" gives a classified detection for each cell, with its outline or else a circle.
        "xenium" gives the cell groups of Xenium Explorer, and "loupe" a category of Loupe Browser.
    section
        The section to save, if there are several.
    pixels_of
        For QuPath, as for `write_regions`.
    overwrite
        Whether to replace a file that napari-cosmos did not write, or that has changed.

    Examples
    --------
    >>> nc.io.export_labels(tissue, "cells.geojson", program="qupath")
    """
    if program not in PROGRAMS:
        raise CosmosError(f"program must be one of {', '.join(PROGRAMS)}, not {program!r}.")
    suffixes = GEOJSON_SUFFIXES if program == "qupath" else (".csv",)
    edits = find_edits(tissue, [LABEL_EDITS])
    output = OutputFile(path, suffixes, tissue, overwrite=overwrite, edits=edits)
    labels, sections = get_labels(tissue, key), get_section_rows(tissue)
    if (section := next(iter(sections)) if len(sections) == 1 else section) not in sections:
        raise CosmosError(f"section must be one of {', '.join(sections)}, not {section!r}.")
    rows = sections[section][labels.notna().to_numpy()[sections[section]]]
    names = labels.index[rows]
    # Joining sections appends theirs to repeated names, which the other program would not know.
    suffixed = (labels.index[each].str.endswith(f"-{name}") for name, each in sections.items())
    if len(sections) > 1 and all(map(np.all, suffixed)):
        names = names.str.removesuffix(f"-{section}")
    table = pd.DataFrame({key: labels.iloc[rows].astype(str).to_numpy()}, names)
    if program == "loupe":
        write_csv(table.rename_axis("Barcode"), output)
    elif program == "xenium":
        write_csv(table.rename_axis("cell_id").set_axis(["group"], axis=1), output)
    else:
        _, frame = select_frame(get_pixel_frames(tissue), pixels_of, [section] if section else [])
        polygons = build_polygons(tissue, "cell", estimate_spot_diameter(coordinates(tissue)))[rows]
        colors = dict(zip(map(str, labels.cat.categories), get_colors(tissue, key), strict=True))
        _write_detections(
            table[key], transform_shape(np.linalg.inv(frame.matrix), polygons), colors, output
        )


def _write_detections(
    labels: pd.Series, polygons: np.ndarray, colors: dict[str, str], output: OutputFile
) -> None:
    classes = {
        name: {"name": name, "color": [round(255 * value) for value in to_rgb(color)]}
        for name, color in colors.items()
    }
    geometries = shapely.to_geojson(shapely.transform(polygons, lambda xy: xy.round(3)))
    with output.replace_atomically() as path, path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for index, ((cell, label), geometry) in enumerate(
            zip(labels.items(), geometries, strict=True)
        ):
            properties = {"objectType": "detection", "name": cell, "classification": classes[label]}
            feature = (
                f'"type": "Feature", "geometry": {geometry}, "properties": {json.dumps(properties)}'
            )
            file.write(f"{',' if index else ''}\n{{{feature}}}")
        file.write("]}\n")

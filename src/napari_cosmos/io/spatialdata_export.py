"""Save a tissue as a SpatialData store, whose one table is the tissue's flattened AnnData."""

import json
import logging
import re
import warnings
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from mudata import MuData

from ..data.outlines import build_polygons, list_outline_kinds
from ..data.regions import regions, trace_outlines
from ..data.tissue import HISTOLOGY, coordinates, estimate_spot_diameter
from ..data.transforms import FROM_CORNER
from ..histology.channels import list_image_channels
from ..histology.pyramids import COARSEST_SIDE
from ..histology.record import (
    deserialize_images,
    get_stated_microns,
    list_tissue_images,
    serialize_images,
)
from ..histology.tissue_image import TissueImage

# In the table's `uns`: the names that SpatialData does not allow, and what the export added.
# In the store's attributes: its elements.
EXPORT_RECORD = "napari_cosmos_spatialdata"
TABLE, CELLS = "table", "cells"
NAMED_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")


def _make_valid_name(name: str, used: Container[str]) -> str:
    """SpatialData allows few characters, and compares names without their case."""
    stem = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    stem = f"x{stem}" if stem.startswith("_") or not stem.strip(".") else stem
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(each for each in names if each.lower() not in used)


def _rename_keys(table: AnnData, slot: str, names: dict[str, str]) -> None:
    entries = getattr(table, slot)
    if isinstance(entries, pd.DataFrame):
        setattr(table, slot, entries.rename(columns=names))
    else:
        entries.update({new: entries.pop(old) for old, new in names.items() if old in entries})


def _encode_names(table: AnnData) -> dict[str, dict[str, str]]:
    """Rename the invalid keys, and return their original names."""
    originals = {}
    for slot in NAMED_SLOTS:
        keys = [key for key in getattr(table, slot) if key is not None]
        used, renamed = set[str](), dict[str, str]()
        for key in sorted(keys, key=lambda key: _make_valid_name(key, ()) != key):
            used.add((name := _make_valid_name(key, used)).lower())
            renamed |= {key: name} if name != key else {}
        _rename_keys(table, slot, renamed)
        originals[slot] = {new: old for old, new in renamed.items()}
    return originals


def restore_table(table: AnnData) -> AnnData:
    """Undo what `write_store` changed in `table`, in place."""
    record = json.loads(table.uns.pop(EXPORT_RECORD))
    table.uns.pop("spatialdata_attrs", None)
    table.obs = table.obs.drop(columns=record["added"], errors="ignore")
    for slot, names in record["names"].items():
        _rename_keys(table, slot, names)
    return table


def _build_image(image: TissueImage) -> Any:
    import dask.array as da
    from spatialdata.models import Image2DModel
    from spatialdata.transformations import Affine

    plane = da.asarray(image.levels[0])
    if channels := list_image_channels(image):
        pixels, names = da.stack([each.levels[0] for each in channels]), [c.name for c in channels]
    elif plane.ndim == 3:
        pixels, names = plane[..., :3].transpose(2, 0, 1), list("rgb")
    else:
        pixels, names = plane[None], [image.name]
    matrix = image.get_level_matrix(plane) @ np.linalg.inv(FROM_CORNER)
    level_count = int(np.log2(max(max(plane.shape[:2]) / COARSEST_SIDE, 1)))
    return Image2DModel.parse(
        pixels.rechunk((1, COARSEST_SIDE, COARSEST_SIDE)),
        dims=("c", "y", "x"),
        c_coords=names,
        scale_factors=[2] * level_count or None,
        transformations={"global": Affine(matrix, ("x", "y"), ("x", "y"))},
    )


def _build_shapes(tissue: MuData) -> Iterator[tuple[str, Any]]:
    """Yield each element, in which a cell's index is its row number."""
    from geopandas import GeoDataFrame

    xy, kinds = coordinates(tissue), list_outline_kinds(tissue)
    diameter = estimate_spot_diameter(xy)
    if "cell" in kinds:
        yield CELLS, GeoDataFrame(geometry=build_polygons(tissue, "cell", diameter))
    else:
        yield CELLS, GeoDataFrame({"radius": [diameter / 2] * len(xy)}, geometry=shapely.points(xy))
    if "nucleus" in kinds:
        yield "nuclei", GeoDataFrame(geometry=build_polygons(tissue, "nucleus")).dropna()
    traced = trace_outlines(tissue, regions(tissue))
    if areas := {name: area for name, area in traced if not area.is_empty}:
        yield "regions", GeoDataFrame({"name": list(areas)}, geometry=list(areas.values()))


def write_store(tissue: MuData, table: AnnData, path: Path) -> None:
    """Write `table`, a copy that this function modifies, with the shapes and images of `tissue`."""
    with warnings.catch_warnings(action="ignore"):
        from spatialdata import SpatialData
        from spatialdata.models import ShapesModel, TableModel

        logging.getLogger("spatialdata._logging").setLevel(logging.WARNING)
        shapes = {name: ShapesModel.parse(frame) for name, frame in _build_shapes(tissue)}
        images, paths = dict[str, Any](), {}
        for image in (each for each in list_tissue_images(tissue) if each.is_aligned):
            name = _make_valid_name(image.name, {TABLE, *shapes, *map(str.lower, images)})
            images[name] = _build_image(image)
            if image.path is not None and not image.is_missing:
                paths[image.name] = Path("images", name)
        if paths:  # the store's own copies replace the files
            recorded = [
                replace(each, path=paths[each.name], stored=None, z_index=0)
                if each.name in paths
                else each
                for each in deserialize_images(table.uns)
            ]
            table.uns[HISTOLOGY] = serialize_images(recorded, get_stated_microns(table.uns))
        names = _encode_names(table)
        used = {str(name).lower() for name in table.obs}
        region_key, instance_key = (_make_valid_name(n, used) for n in ("element", "instance_id"))
        table.obs[region_key] = pd.Categorical([CELLS] * table.n_obs)
        table.obs[instance_key] = np.arange(table.n_obs)
        table.uns.pop("spatialdata_attrs", None)
        table.uns[EXPORT_RECORD] = json.dumps({"names": names, "added": [region_key, instance_key]})
        parsed = TableModel.parse(table, CELLS, region_key, instance_key)
        groups: dict[str, Any] = {"images": images, "shapes": shapes, "tables": {TABLE: parsed}}
        elements: list[Any] = [
            f"{group}/{name}" for group, names in groups.items() for name in names
        ]
        SpatialData(**groups, attrs={EXPORT_RECORD: elements}).write(path)


def list_foreign_entries(store: Path) -> list[str]:
    """List the elements and files of `store` that `write_store` did not write."""
    own = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        own = json.loads((store / "zarr.json").read_bytes())["attributes"][EXPORT_RECORD]
    children = store.glob("[!.]*")
    paths = (p for each in children for p in (each.glob("[!.]*") if each.is_dir() else [each]))
    entries = (path.relative_to(store).as_posix() for path in paths if path.name != "zarr.json")
    return sorted(set(entries).difference(own))

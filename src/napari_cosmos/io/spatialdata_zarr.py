"""SpatialData: tables as modalities, with the coordinates of the elements that they annotate."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..core.errors import CosmosError, warn
from ..data.anndata_adapter import ANNDATA_MODALITY
from ..data.joining import Part, ReadMode
from ..data.memory import check_memory_limit
from ..data.outlines import OUTLINE_KEYS, Rings, attach_outlines, pack_polygons
from ..data.section_record import format_names
from ..data.tissue import HISTOLOGY, SPATIAL
from ..data.transforms import FROM_CORNER, apply_affine, get_scale
from ..histology.attachment import open_image_file
from ..histology.pyramids import select_display_plane
from ..histology.record import serialize_images
from ..histology.tissue_image import VENDOR, TissueImage
from .label_masks import BYTES_PER_PIXEL, trace_mask
from .reader import reject_read_mode
from .scverse import copy_object, restore_result
from .spatialdata_export import EXPORT_RECORD, TABLE, restore_table
from .vendors.boundaries import skip_unreadable_outlines

DEFAULT_SYSTEM = "global"
# Visium HD holds a table for each size of bin.
DEFAULT_BIN_SIZE = "008um"


def is_spatialdata(path: Path) -> bool:
    return path.is_dir() and path.suffix.lower() == ".zarr" and not (path / "obs").exists()


def read_spatialdata(path: Path, read_mode: str | None) -> Part:
    if not any((path / group).is_dir() for group in ("tables", "table")):
        raise CosmosError(f"{path.name} has no tables, so it holds no counts.")
    with warnings.catch_warnings(action="ignore"):
        import spatialdata

        logging.getLogger("ome_zarr.reader").setLevel(logging.ERROR)
        store = spatialdata.read_zarr(path)
    if TABLE in store.tables and EXPORT_RECORD in (table := store.tables[TABLE]).uns:
        reject_read_mode(read_mode, path.name)
        if others := [name for name in store.tables if name != TABLE]:
            warn(f"Left out the table(s) {format_names(others)}, added to {path.name} since.")
        saved: Any = restore_result(restore_table(table), path.name, path.stem, path)
        return Part(saved.mod, mudata=saved, is_saved=True)
    return convert_spatialdata(store, read_mode, path)


def convert_spatialdata(store: Any, read_mode: str | None, path: Path | None = None) -> Part:
    """Convert `store`, which was read from `path`, or else belongs to the user and is copied."""
    source = path or Path(type(store).__name__)
    if not store.tables:
        raise CosmosError(f"{source.name} has no tables, so it holds no counts.")
    with warnings.catch_warnings(action="ignore"):
        read_modes = _list_read_modes(store)
        mode = ReadMode.choose(read_mode, {name: name for name in read_modes}, source)
        system, table_names = read_modes[mode.selected]
        tables = {n: store.tables[n] if path else copy_object(store.tables[n]) for n in table_names}
        assays = {name: _add_coordinates(store, table, system) for name, table in tables.items()}
        record = serialize_images(_list_images(store, path, system), _infer_microns(store, system))
    for name, assay in assays.items():
        if dropped := store.tables[name].n_obs - assay.n_obs:
            warn(f"Left out {dropped:,} cells of {name}, which have no coordinates in {system!r}.")
    if list(assays) == ["table"]:
        assays = {path.stem if path else ANNDATA_MODALITY: assays["table"]}
    return Part(assays, uns={HISTOLOGY: record}, read_mode=mode)


def _infer_microns(store: Any, system: str) -> float | None:
    """Return the unit of a Xenium store, whose cell shapes are in micrometers before scaling."""
    is_xenium = store.attrs.get("spatialdata_io_reader") == "xenium" or any(
        "control_codeword_counts" in table.obs for table in store.tables.values()
    )
    for name in ("cell_boundaries", "cell_circles") if is_xenium else ():
        if (matrix := _get_transforms(store, name).get(system)) is not None:
            return 1 / get_scale(matrix)
    return None


def _get_regions(table: AnnData) -> tuple[str, ...]:
    return tuple(np.atleast_1d(table.uns.get("spatialdata_attrs", {}).get("region", [])))


def _get_transforms(store: Any, name: str) -> dict[str, np.ndarray]:
    from spatialdata.models import get_axes_names
    from spatialdata.transformations import get_transformation

    if (element := store.get(name)) is None:
        return {}
    axes = ("x", "y", "z")[: 2 + ("z" in get_axes_names(element))]
    plane = np.ix_([0, 1, -1], [0, 1, -1])
    return {
        system: transform.to_affine_matrix(axes, axes)[plane]
        for system, transform in get_transformation(element, get_all=True).items()
    }


def _list_read_modes(store: Any) -> dict[str, tuple[str, list[str]]]:
    """Pair each coordinate system with each group of tables, the default first."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in sorted(store.tables, key=lambda name: (name not in ("table", "rna"), name)):
        groups.setdefault(_get_regions(store.tables[name]), []).append(name)
    image_systems = {system for name in store.images for system in _get_transforms(store, name)}
    ranked = []
    for regions, tables in groups.items():
        systems = {system for region in regions for system in _get_transforms(store, region)}
        for system in systems or {DEFAULT_SYSTEM}:
            name = system if len(groups) == 1 else f"{tables[0]} in {system}"
            table_rank = not regions, DEFAULT_BIN_SIZE not in tables[0]
            rank = *table_rank, system not in image_systems, system != DEFAULT_SYSTEM, name
            ranked.append((rank, system, tables))
    return {rank[-1]: (system, tables) for rank, system, tables in sorted(ranked)}


def _add_coordinates(store: Any, table: AnnData, system: str) -> AnnData:
    regions = [region for region in _get_regions(table) if system in _get_transforms(store, region)]
    if not regions:
        return table
    keys = table.uns["spatialdata_attrs"]
    cell_regions, ids = table.obs[keys["region_key"]], table.obs[keys["instance_key"]]
    xy = np.full((table.n_obs, 2), np.nan)
    for region in regions:
        rows = (cell_regions == region).to_numpy()
        centroids = _compute_centroids(store[region]).reindex(ids[rows]).to_numpy(float)
        xy[rows] = apply_affine(_get_transforms(store, region)[system], centroids)
    has_coordinates = np.isfinite(xy).all(axis=1)
    table = table if has_coordinates.all() else table[has_coordinates].copy()
    table.obsm[SPATIAL] = xy[has_coordinates]
    _add_outlines(store, table, regions, system)
    # Row numbers would pair two tables by their order.
    if table.obs_names.str.isdigit().all():
        prefix = cell_regions.astype(str) + "_" if len(regions) > 1 else ""
        table.obs_names = (prefix + ids.astype(str)).to_numpy()[has_coordinates]
    return table


def _add_outlines(store: Any, table: AnnData, regions: list[str], system: str) -> None:
    """Use the annotated elements, or the boundaries beside the circles of a Xenium store."""
    keys, microns = table.uns["spatialdata_attrs"], _infer_microns(store, system) or 1
    for kind in OUTLINE_KEYS:
        names, parts = [], []
        for region in regions:
            cells = table.obs[table.obs[keys["region_key"]] == region][keys["instance_key"]]
            candidates = [region] if kind == "cell" else []
            candidates = [f"{kind}_boundaries", *candidates] if len(regions) == 1 else candidates
            for name in (name for name in candidates if system in _get_transforms(store, name)):
                ids, rings = _read_rings(store[name], name, pd.Index(cells.unique()))
                if len(ids):
                    matrix = _get_transforms(store, name)[system]
                    names.append(cells.index[~cells.duplicated()][ids])
                    areas = rings.areas * get_scale(matrix) ** 2
                    parts.append((apply_affine(matrix, rings.vertices), areas))
                    break
        if parts:
            rings = Rings(*map(np.concatenate, zip(*parts, strict=True)))
            attach_outlines(table, kind, names[0].append(names[1:]), rings, regions[0], microns)


def _read_rings(element: Any, name: str, instances: pd.Index) -> tuple[np.ndarray, Rings]:
    """Return the rings of `instances` in intrinsic coordinates, and their indices in it."""
    from spatialdata.models import Labels2DModel, ShapesModel, get_model

    ids, rings = pd.Index([]), pack_polygons(np.empty(0, object))
    if get_model(element) is ShapesModel and "radius" not in element:
        ids, rings = element.index, pack_polygons(element.geometry.to_numpy())
    elif get_model(element) is Labels2DModel:
        with skip_unreadable_outlines(Path(name)):
            check_memory_limit(BYTES_PER_PIXEL * (mask := _get_full_resolution(element)).size, name)
            cells = trace_mask(np.asarray(mask), name)
            ids, rings = (
                pd.Index(cells.labels),
                cells.rings._replace(vertices=cells.rings.vertices + 0.5),
            )
    is_used = (indices := instances.get_indexer(ids)) >= 0
    return indices[is_used], Rings(rings.vertices[is_used], rings.areas[is_used])


def _compute_centroids(element: Any) -> pd.DataFrame:
    """Return centroids by instance, in the element's intrinsic coordinates."""
    from spatialdata.models import PointsModel, ShapesModel, get_model

    if get_model(element) is ShapesModel:
        centroids = element.geometry if "radius" in element else element.centroid
        return pd.DataFrame({"x": centroids.x, "y": centroids.y})
    if get_model(element) is PointsModel:
        return element[["x", "y"]].compute()
    labels = _get_full_resolution(element).data
    # spatialdata's own centroids take a pass over the image for each row and column.
    sums = []
    for top in range(0, labels.shape[-2], step := labels.chunksize[-2]):
        band = np.asarray(labels[..., top : top + step, :])
        *_, rows, columns = indices = np.nonzero(band)
        pixels = pd.DataFrame({"x": columns + 0.5, "y": rows + top + 0.5, "n": 1}, band[indices])
        sums.append(pixels.groupby(level=0).sum())
    total = pd.concat(sums).groupby(level=0).sum()
    return total[["x", "y"]].div(total["n"], axis=0)


def _get_full_resolution(element: Any) -> Any:
    from spatialdata import get_pyramid_levels

    return element if hasattr(element, "dtype") else get_pyramid_levels(element, n=0)


def _open_image(store: Any, name: str, path: Path | None, matrix: np.ndarray) -> TissueImage:
    """Refer to the image's directory in a saved store, or else copy its pixels."""
    from spatialdata import get_dask_backing_files

    element = _get_full_resolution(store.images[name])
    if (root := path or store.path) is not None:
        directory = Path(root).absolute() / "images" / name
        files = (Path(file).resolve() for file in get_dask_backing_files(store.images[name]))
        if path or any(file.is_relative_to(directory.resolve()) for file in files):
            image = replace(open_image_file(directory, matrix), name=name)
            if path or image.shape == element.shape[-2:]:  # and else it was cropped in memory
                return image
    axes = "".join(element.dims).upper()
    pixels = select_display_plane(element.data, axes, element.sizes.get("z", 1) // 2)
    check_memory_limit(pixels.nbytes, f"The image {name}")
    return TissueImage(name, pixels.shape[:2], matrix, VENDOR, stored=np.array(pixels))


def _list_images(store: Any, path: Path | None, system: str) -> list[TissueImage]:
    images = [
        _open_image(store, name, path, matrix @ FROM_CORNER)
        for name in store.images
        if (matrix := _get_transforms(store, name).get(system)) is not None
    ]
    # RGB before single-channel images, and the highest resolution first.
    return sorted(images, key=lambda image: (-image.levels[0].ndim, -image.shape[0], image.name))

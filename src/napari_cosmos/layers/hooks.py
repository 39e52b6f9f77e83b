"""The plugin's reader, writer and sample data hooks."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari import current_viewer
from napari.layers import Layer
from napari.utils.notifications import notification_manager, show_error

from .. import io
from ..core.errors import CosmosError, warn
from ..data.tissue import VIEW, has_coordinates
from ..data.transforms import make_scaling
from ..datasets import synthetic_reference, synthetic_tissue
from ..histology.attachment import open_image_file
from ..histology.pyramids import is_image
from ..histology.record import list_tissue_images
from ..io.discovery import find_companion_files, is_readable
from ..io.edits import MANUAL_EDIT
from ..io.paths import deduplicate_paths, get_sample_name
from ..io.reading import read_unplaced
from ..io.writing import prepare_result_file, write_result
from ..operations.calls import build_call
from .arrangement import prepare_viewer
from .call_history import CALL_HISTORY
from .frames import OWNER, TRANSFORM_ATTRIBUTES, LayerData, build_unit_options
from .images import DETACHED, IMAGE, build_image_layer, record_layer_transforms
from .pairing import join_candidates
from .points import REFERENCE, TISSUE, build_layer_data, resolve_point_cells, serialize_view
from .section_names import add_section_name_layer

Paths = str | Sequence[str]


def _to_path_list(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))


def get_reader(
    path: Paths, read: Callable[[Paths], list[LayerData]] | None = None
) -> Callable[[Paths], Sequence[tuple[Any, ...]]] | None:
    """`read` replaces `read_layers`, and returns no layers if it is cancelled."""
    is_supported = is_readable(_to_path_list(path))
    return partial(_read_for_viewer, read or read_layers) if is_supported else None


def _read_for_viewer(
    read: Callable[[Paths], list[LayerData]], path: Paths
) -> Sequence[tuple[Any, ...]]:
    try:
        layers = read(path)
    except CosmosError as error:
        # In the running app, napari would hide the message behind a traceback.
        if sys.excepthook != notification_manager.receive_error:
            raise
        show_error(str(error))
        return [(None,)]
    if (viewer := current_viewer()) is not None:
        prepare_viewer(viewer)
    return add_section_name_layer(layers) if layers else [(None,)]


def read_layers(path: Paths) -> list[LayerData]:
    files = deduplicate_paths(_to_path_list(path))
    if all(map(is_image, files)):
        return list(map(_build_detached_layer, files))
    tissue = read_unplaced(*files)
    if not has_coordinates(tissue):
        warn(
            f"{' and '.join(file.name for file in files)} has no coordinates, so it shows no "
            "points; it can still join a layer that has the same cells, or be a reference."
        )
    companions = find_companion_files(files)
    inputs = (file for file in files if not (is_image(file) or file in companions))
    name = " + ".join(map(get_sample_name, inputs))
    return build_layer_data(tissue, name, build_call(io.read, *files))


def _build_detached_layer(path: Path) -> LayerData:
    image = open_image_file(path)
    frame = build_unit_options(image.microns_per_pixel)
    layer = build_image_layer(image, make_scaling(frame["scale"]), frame["units"])
    layer[1]["metadata"][DETACHED] = True
    return layer


def write_layers(path: str, layers: Sequence[LayerData]) -> list[str]:
    try:
        save_layers(path, layers, overwrite=False)
    except CosmosError as error:  # napari reports any ValueError as a missing plugin
        raise OSError(str(error)) from None
    return [path]


def save_layers(path: str, layers: Sequence[LayerData], *, overwrite: bool) -> None:
    """Save a layer's tissue, without deleted points, and its colour key.

    `layers` may include the tissue's images and child layers.
    """
    # Sort the tissue's Points layer first.
    (positions, points, _), *others = sorted(
        layers, key=lambda layer: (layer[2] != "points", TISSUE not in layer[1]["metadata"])
    )
    metadata = points["metadata"]
    if TISSUE not in metadata:
        raise CosmosError(f"The layer {points['name']!r} was not opened from spatial omics.")
    tissue = metadata[TISSUE]
    images = list_tissue_images(tissue)
    for _, other, kind in others:
        image = other["metadata"].get(IMAGE)
        if not (OWNER in other["metadata"] or (image and any(map(image.has_same_source, images)))):
            part = "this tissue's image" if kind == "image" else "part of this tissue"
            raise CosmosError(f"{other['name']!r} is not {part}; save it separately.")
    frame = {key: points[key] for key in TRANSFORM_ATTRIBUTES}
    for data, other, kind in others:
        if IMAGE in other["metadata"]:
            frame_layer = Layer.create(positions[:1], frame, "points")
            record_layer_transforms(tissue, frame_layer, [Layer.create(data, other, kind)])
    subset = join_candidates(tissue, [], resolve_point_cells(positions, points["features"], tissue))
    deletions = [MANUAL_EDIT] if subset.n_obs < tissue.n_obs else []
    view = {VIEW: serialize_view(metadata)}
    write_result(subset, prepare_result_file(subset, path, overwrite, deletions), extra_uns=view)
    if CALL_HISTORY in metadata and Path(path).suffix.lower() in (".h5mu", ".h5ad"):
        metadata[CALL_HISTORY].mark_saved(tissue, len(positions))


def make_synthetic_sample() -> list[LayerData]:
    layers = build_layer_data(synthetic_tissue(), "synthetic tissue", build_call(synthetic_tissue))
    layers[0][1]["name"] = "synthetic H&E"
    layers[-1][1]["metadata"][REFERENCE] = synthetic_reference()
    return layers

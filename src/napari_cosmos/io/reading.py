"""Read the files and objects of the same cells as one tissue."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.joining import Part, join_parts, make_unique_names
from ..data.mudata_options import override_mudata_settings
from ..data.records import get_libraries, get_record
from ..data.section_record import SECTIONS, convert_to_sections, get_layout, get_section_rows
from ..data.tissue import (
    RECORD,
    SPATIAL,
    coordinates,
    describe_origin,
    has_coordinates,
    make_unused_name,
    record_input_obs,
)
from ..histology import add_image, set_units
from ..histology.coverage import warn_about_images
from ..histology.pyramids import is_image
from ..histology.section_assignment import find_library_column
from ..pp.filtering import filter_cells
from ..pp.section_detection import find_sections
from ..pp.sections import set_sections
from .cell_names import match_cell_names
from .concatenation import SECTION, append_section_suffixes
from .coordinate_sources import select_coordinates
from .discovery import expand_input_paths
from .feature_tables import attach_feature_tables
from .irregular_cells import (
    clean_part_labels,
    drop_off_tissue_cells,
    drop_repeated_rows,
    resolve_repeated_names,
)
from .parts import Cache, Input, omit_companions, read_object, read_parts, require_read_modes
from .position_pairing import pair_by_position
from .reader_options import ReaderOptions, apply_reader_options
from .role_overrides import apply_roles, check_role_columns


def read(
    *paths: Input,
    read_as: str | Mapping[str, str] | None = None,
    matrix: Mapping[str, str] | None = None,
    preparation: Mapping[str, str] | None = None,
    min_depth: Mapping[str, float] | None = None,
    min_features: Mapping[str, float] | None = None,
    pair_by: str = "name",
    max_distance: float | None = None,
    microns_per_unit: float | None = None,
    section: str | None = None,
    roles: Mapping[str, str] | None = None,
) -> MuData:
    """Read the assays, tables, images or vendor directory of one section, joined by cell name.

    A modality is named after its file's stem, or after its feature type where a file holds
    several. Cells that a modality lacks are dropped, with a warning that counts them.

    Parameters
    ----------
    *paths
        Files, directories, and AnnData, MuData or SpatialData objects, in any combination. An
        object is copied, and read as its saved file would be. The modality of an AnnData is named
        "X", unless it is a saved result or has several feature types.
    read_as
        The read mode: Visium HD's bin size ("16um"), SpatialData's coordinate system, or what a
        table's rows are ("cells", "features", "coordinates"). A string applies to the first input.
        The keys of a mapping are file names, or "SpatialData" for such an object.
    matrix
        By modality: a layer's name, "raw" or "obsm/<key>", to use instead of X.
    preparation
        By modality: a kind from `nc.pp.KINDS`, to use instead of the detected one.
    min_depth, min_features
        By modality: cells with a lower total count, or fewer detected features, are dropped.
    pair_by
        "name" joins cells by name. "position" pairs each cell of the first assay with the nearest
        cell of every other assay.
    max_distance
        The largest distance between paired cells; by default 0.75 of the cell spacing.
    microns_per_unit
        The length of one coordinate unit in micrometres.
    section
        The `obs` column of section labels, where the inputs hold several sections. By default,
        overlapping samples or z planes are detected; "" reads everything as one section.
    roles
        By column name, or "<modality>:<column>": the role to use instead of the detected one.
        It is "feature", "control", "stain", "label", "annotation", "in_tissue", "identifier",
        "x" or "y".

    Returns
    -------
    A MuData with (x, y) in `obsm["spatial"]` and the inputs' cell annotations in `obs`.
    `nc.histology.images` lists its images.

    Examples
    --------
    >>> tissue = nc.read("rna.h5ad", "protein.h5ad", "he.tif")
    >>> tissue = nc.read(adata, matrix={"X": "counts"}, min_depth={"X": 100})
    """
    mappings = read_as or {}, matrix or {}, preparation or {}, min_depth or {}, min_features or {}
    options = ReaderOptions(
        *mappings, pair_by, max_distance, microns_per_unit, section, roles or {}
    )
    tissue = read_unplaced(*paths, choices=options)
    coordinates(tissue)
    return tissue


def read_unplaced(*paths: Input, choices: ReaderOptions | None = None) -> MuData:
    """Read inputs as `read` does, without requiring coordinates.

    Parameters
    ----------
    *paths
        Files, directories or objects, as for `read`.
    choices
        The keyword options of `read`, as a `ReaderOptions`.

    Returns
    -------
    A MuData, which can get its coordinates from another through `nc.io.join`.
    """
    choices = choices or ReaderOptions()
    parts, files = _read_inputs(paths, choices)
    return filter_by_thresholds(assemble_tissue(parts, files, choices, reuse=True), choices)


def assemble_tissue(
    parts: Sequence[Part], files: Sequence[Path], options: ReaderOptions, *, reuse: bool = False
) -> MuData:
    """Join `parts`, attach the images among `files`, and lay out any sections."""
    options = detect_section_column(parts, options)
    tissue = join_with_options(make_cell_names_unique(parts, options), files, options, reuse=reuse)
    if options.section is not None:
        set_sections(tissue, options.section or None)
    else:
        declare_detected_sections(tissue)
    warn_about_images(tissue, files)
    record_input_obs(tissue)
    return tissue


def read_reference(*paths: Input) -> Part:
    """Read the files of one reference, whose coordinates and sections do not matter."""
    parts, _ = _read_inputs(paths, ReaderOptions())
    with override_mudata_settings():
        parts = attach_feature_tables([_repair_reference(part) for part in parts])
        parts = drop_off_tissue_cells(match_cell_names(parts))
    return parts[0] if len(parts) == 1 else Part.from_tissue(join_parts(parts))


def _repair_reference(part: Part) -> Part:
    """Keep the cells with repeated names or no position, which a tissue could not use."""
    for container in part.containers:
        if SPATIAL in container.obsm and np.asarray(pd.isna(container.obsm[SPATIAL])).any():
            del container.obsm[SPATIAL]
    assays = {
        name: resolve_repeated_names(assay, describe_origin([name], part.paths))
        for name, assay in part.modalities.items()
    }
    return part if part.mudata is not None else replace(part, modalities=assays)


def _read_inputs(inputs: Iterable[Input], options: ReaderOptions) -> tuple[list[Part], list[Path]]:
    """Return the parts in input order, and the files."""
    # An object's key is the name of its type. Files have absolute paths, so no key collides.
    sources: dict[Path, Input] = {}
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            sources |= {file: file for file in expand_input_paths([source])}
        elif not any(source is other for other in sources.values()):
            sources[Path(make_unused_name(type(source).__name__, list(map(str, sources))))] = source
    read_modes = options.get_read_modes(list(sources))
    sources = {key: sources[key] for key in omit_companions(sources, read_modes)}
    cache: Cache = {
        (key, read_modes.get(key)): read_object(source, read_modes.get(key))
        for key, source in sources.items()
        if not key.is_absolute()
    }
    require_read_modes(parts := read_parts(sources, read_modes, cache))
    check_role_columns(chosen := apply_options_to_parts(parts.values(), options), options.roles)
    return chosen, list(filter(Path.is_absolute, sources))


def apply_options_to_parts(parts: Iterable[Part], options: ReaderOptions) -> list[Part]:
    """Return `parts` with unique modality names and the selected matrices, kinds and roles."""
    parts = list(parts)
    renamed = make_unique_names([part.modalities for part in parts])
    options.check_modalities([name for names in renamed for name in names.values()])
    with override_mudata_settings():
        for index, names in enumerate(renamed):
            part = parts[index].rename_modalities(names)
            assays = {n: apply_reader_options(a, n, options) for n, a in part.modalities.items()}
            part = apply_roles(replace(part, modalities=assays), options.roles)
            parts[index] = clean_part_labels(part)
    return parts


def join_with_options(
    parts: Sequence[Part], files: Sequence[Path], options: ReaderOptions, *, reuse: bool = False
) -> MuData:
    """Join `parts`, and attach the images among `files`."""
    if not parts:
        raise CosmosError("There is nothing to open; give at least one file of counts.")
    with override_mudata_settings():
        parts, positions = _align_parts(parts, options)
    tissue = join_parts(parts, reuse=reuse, positions=positions)
    if options.microns_per_unit is not None:
        set_units(tissue, options.microns_per_unit)
    # The last to be added is the one shown.
    for path in filter(is_image, reversed(files) if has_coordinates(tissue) else ()):
        try:
            add_image(tissue, path)
        except CosmosError as error:
            warn(f"The image is not shown: {error}")
    return tissue


def _align_parts(
    parts: Sequence[Part], options: ReaderOptions
) -> tuple[list[Part], AnnData | None]:
    """Give the parts the same cell names, and select the modality that has their coordinates."""
    parts = attach_feature_tables(list(map(drop_repeated_rows, parts)))
    if options.pair_by == "name":
        return select_coordinates(drop_off_tissue_cells(match_cell_names(parts)), options.roles)
    parts = [
        select_coordinates([part], options.roles)[0][0] for part in drop_off_tissue_cells(parts)
    ]
    return pair_by_position(parts, options.max_distance), None


def compute_filter_mask(
    qualities: Mapping[str, pd.DataFrame], options: ReaderOptions
) -> np.ndarray:
    """Return whether each cell meets the thresholds, from each modality's `quality`."""
    failing = [
        (metrics["depth"] < options.min_depth.get(name, -np.inf))
        | (metrics["features"] < options.min_features.get(name, 0))
        for name, metrics in qualities.items()
    ]
    return ~np.any(failing, axis=0)


def filter_by_thresholds(tissue: MuData, options: ReaderOptions) -> MuData:
    min_counts, min_features = (
        {name: limit for name, limit in limits.items() if name in tissue.mod}
        for limits in (options.min_depth, options.min_features)
    )
    if not (min_counts or min_features):
        return tissue
    return filter_cells(tissue, min_counts=min_counts, min_features=min_features)


def detect_section_column(parts: Sequence[Part], options: ReaderOptions) -> ReaderOptions:
    """Treat several `uns["spatial"]` libraries as sections, except in a result."""
    containers = [container for part in parts for container in part.containers]
    if options.section is not None or any(map(_has_record, containers)):
        return options
    for container in (container for container in containers if container.n_obs):
        if (column := find_library_column(container.obs, get_libraries(container.uns))) is not None:
            warn(f"The column {column!r} names several libraries, which are taken as sections.")
            return replace(options, section=column)
    return options


def declare_detected_sections(tissue: MuData) -> None:
    """Declare samples or z planes that overlap, and follow any edits to a declared column."""
    layout = get_layout(tissue)
    if (column := layout.column) is not None:
        if not any(column in container.obs for container in (tissue, *tissue.mod.values())):
            warn(f"The section column {column!r} has been removed, so sections are unset.")
            set_sections(tissue, None)
        elif get_section_rows(tissue).keys() - layout.offsets.keys():
            set_sections(tissue, column)
    elif has_coordinates(tissue) and not _has_record(tissue) and (result := find_sections(tissue)):
        column = result.column or make_unused_name(SECTION, tissue.obs.columns)
        tissue.obs[column] = result.labels if result.column else convert_to_sections(result.labels)
        set_sections(tissue, column)
        warn(
            f"The {result.labels.nunique():,} groups of {result.source} overlap, so they "
            'are taken as sections. If they are one, choose "One section" or give section="".'
        )


def _has_record(container: AnnData | MuData) -> bool:
    return any(get_record(container.uns, key) for key in (SECTIONS, RECORD))


def make_cell_names_unique(parts: Sequence[Part], options: ReaderOptions) -> Sequence[Part]:
    """Append the section to duplicate cell names, such as Visium's barcodes."""
    if not (column := options.section):
        return parts
    if options.pair_by == "position":
        raise CosmosError(
            "Pairing by position would cross sections; open each section from files of its own."
        )
    assays = [assay for part in parts for assay in part.modalities.values()]
    if not any(column in assay.obs and assay.obs_names.has_duplicates for assay in assays):
        return parts

    def rename_cells(assay: AnnData) -> AnnData:
        if column in assay.obs:
            assay = assay.copy()
            labels = convert_to_sections(assay.obs[column])
            assay.obs_names = append_section_suffixes(assay.obs_names, labels)
        return assay

    with override_mudata_settings():
        return [
            replace(part, modalities={name: rename_cells(a) for name, a in part.modalities.items()})
            for part in parts
        ]

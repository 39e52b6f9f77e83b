"""The Load tab's summary of input files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from napari.layers import Points

from .. import io
from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.joining import Part, ReadMode, take_snapshot
from ..data.section_record import format_names
from ..data.text_tables import is_identifier_header
from ..data.tissue import HISTOLOGY, SPATIAL, coordinates
from ..data.transforms import apply_affine
from ..data.voronoi_raster import VoronoiRaster, build_voronoi_raster
from ..histology.record import serialize_images
from ..histology.units import microns_per_unit
from ..io.axis_columns import find_axis_pairs
from ..io.column_roles import Role
from ..io.concatenation import SECTION
from ..io.discovery import expand_input_paths
from ..io.parts import Cache, read_parts, require_read_modes
from ..io.paths import get_sample_name
from ..io.position_pairing import PARTNER_SUFFIX
from ..io.reader_options import MAIN, MATRIX, ReaderOptions, list_matrices
from ..io.reading import apply_options_to_parts, assemble_tissue, filter_by_thresholds
from ..io.role_overrides import list_roles
from ..io.section_names import guess_sections
from ..io.section_reading import apply_options_to_sections, concatenate_sections
from ..operations.calls import build_call
from ..pp import detect, quality
from ..pp.observation_units import detect_observation_unit
from ..pp.sections import list_section_columns
from .frames import LayerData, get_world_matrix, swap_xy
from .points import build_layer_data

MAP_SIZE = 220


@dataclass(frozen=True)
class ModalitySummary:
    """One modality, or a table about the cells."""

    name: str
    n_cells: int
    n_features: int
    matrices: list[str]
    matrix: str
    kind: str
    roles: list[tuple[str, Role]]


@dataclass(frozen=True)
class InputSummary:
    """A file, or the name of another plugin's layer."""

    source: Path | str
    read_mode: ReadMode | None
    modalities: list[ModalitySummary]
    section: str | None = None
    """Set if the inputs contain several sections."""


@dataclass(frozen=True)
class LoadSummary:
    inputs: list[InputSummary]
    error_message: str = ""
    tissue: MuData | None = None
    """Joined, before any threshold."""
    microns_per_unit: float | None = None
    quality: dict[str, pd.DataFrame] = field(default_factory=dict)
    raster: VoronoiRaster | None = None
    columns: list[str] = field(default_factory=list)
    """Columns that could identify sections."""
    unit: str = "cells"

    def get_role_key(self, modality: ModalitySummary, column: str) -> str:
        """Return the key of `roles` for `column`, with the modality if another has it too."""
        others = [m for each in self.inputs for m in each.modalities if m.name != modality.name]
        is_shared = any(name == column for other in others for name, _ in other.roles)
        return f"{modality.name}:{column}" if is_shared else column

    def count_dropped_cells(self, modality: ModalitySummary, section: str | None = None) -> int:
        if self.tissue is None:
            return 0
        obs = self.tissue.obs
        obs = obs if section is None else obs[obs[SECTION] == section]
        partners = obs.get(modality.name + PARTNER_SUFFIX)
        used = len(obs) if partners is None else partners.nunique()
        return max(modality.n_cells - used, 0)


def convert_points_layer(layer: Points) -> Part:
    """Convert another plugin's layer, using its numeric features as a modality."""
    table = layer.features.rename(columns=str)
    axis_columns = {table.columns[n] for a in find_axis_pairs(list(table)) for n in (a.x, a.y)}
    id_columns = [name for name in table if is_identifier_header(name) and name not in axis_columns]
    values = table.drop(columns=[*axis_columns, *id_columns]).select_dtypes("number")
    values = values.dropna(axis=1, how="all")
    if values.empty:
        raise CosmosError(f"The layer {layer.name} has no numeric features to serve as a modality.")
    names = next((table[name] for name in id_columns if table[name].is_unique), table.index)
    obs = table.drop(columns=id_columns).select_dtypes(exclude="number")
    assay = AnnData(
        values.to_numpy(np.float32, na_value=np.nan),
        obs.set_axis(list(map(str, names))),
        pd.DataFrame(index=values.columns),
        obsm={SPATIAL: apply_affine(get_world_matrix(layer), swap_xy(layer.data))},
    )
    unit = 1 * layer.units[-1]
    # pint takes "px" for a length, the CSS pixel.
    is_length = unit.check("[length]") and "pixel" not in str(unit.units)
    uns = {HISTOLOGY: serialize_images([], unit.m_as("um"))} if is_length else {}
    return Part({layer.name: assay}, uns=uns)


def read_inputs(
    paths: Sequence[Path],
    read_modes: Mapping[Path, str],
    cache: Cache,
    custom_names: Mapping[Path, str] | None = None,
) -> tuple[dict[Path, Part | None], dict[Path, str]]:
    """Return each file's part (None for an image) and each file's section name.

    `custom_names` holds user-assigned section names, and is None for a single section.
    """
    report_progress("Reading", 0)
    files = expand_input_paths(paths)
    sections = {}
    if custom_names is not None:
        sections = {file: custom_names.get(file, s) for file, s in guess_sections(files).items()}
    parts: dict[Path, Part] = {}
    for members in _group_by_section(files, sections).values():
        parts |= read_parts(members, read_modes, cache)
    return {file: parts.get(file) for file in files}, sections


def _group_by_section(sources: Iterable[Any], sections: Mapping[Any, str]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for source in sources:
        groups.setdefault(sections.get(source, ""), []).append(source)
    return groups


def build_load_summary(
    read: Mapping[Path | str, Part | None], options: ReaderOptions, sections: Mapping[Any, str]
) -> LoadSummary:
    """Summarize the inputs. `sections` maps files to names, and is empty for one section."""
    report_progress("Matching the files", 0)
    raw = {source: part for source, part in read.items() if part is not None}
    groups = _group_by_section(read, sections)
    groups = {name: [each for each in members if each in raw] for name, members in groups.items()}
    files = _group_by_section((source for source in read if isinstance(source, Path)), sections)
    parts, tissue, error_message = dict(raw), None, ""
    try:
        grouped = {name: [raw[source] for source in members] for name, members in groups.items()}
        if not sections:
            grouped[""] = apply_options_to_parts(grouped[""], options)
        elif "" in groups:
            raise CosmosError("Another plugin's layer cannot be one of several sections.")
        else:
            require_read_modes(raw)
            grouped = apply_options_to_sections(grouped, options)
        for name, members in groups.items():
            parts.update(zip(members, grouped[name], strict=True))
        require_read_modes(raw)
        if sections:
            tissue = concatenate_sections(grouped, files, options)
        else:
            tissue = assemble_tissue(grouped[""], files.get("", []), options)
        xy = coordinates(tissue)
    except CosmosError as error:
        error_message = str(error)
    inputs = []
    for source, part in read.items():
        modalities = [] if part is None else list(_summarize_modalities(part, parts[source]))
        read_mode = None if part is None else part.read_mode
        inputs.append(InputSummary(source, read_mode, modalities, sections.get(source)))
    columns = list_section_columns(each.obs for part in raw.values() for each in part.containers)
    if tissue is None or error_message:
        return LoadSummary(inputs, error_message, columns=columns)
    report_progress("Measuring depth", 0.5)
    metrics = {name: quality(assay) for name, assay in tissue.mod.items() if assay.n_vars}
    raster = build_voronoi_raster(xy, MAP_SIZE)
    microns, unit = microns_per_unit(tissue), detect_observation_unit(tissue).name
    return LoadSummary(inputs, "", tissue, microns, metrics, raster, columns, unit)


def _summarize_modalities(raw: Part, chosen: Part) -> Iterator[ModalitySummary]:
    all_matrices = map(list_matrices, raw.modalities.values())
    for (name, assay), matrices in zip(chosen.modalities.items(), all_matrices, strict=True):
        matrix, kind = assay.uns.get(MATRIX, MAIN), detect(assay, name)
        yield ModalitySummary(
            name, assay.n_obs, assay.n_vars, matrices, matrix, kind, list_roles(assay)
        )


def build_layers(summary: LoadSummary, reader_options: ReaderOptions) -> list[LayerData]:
    report_progress("Opening", 0)
    if summary.tissue is None:
        raise CosmosError(summary.error_message)
    assays = [each.source for each in summary.inputs if any(m.n_features for m in each.modalities)]
    name = " + ".join(get_sample_name(s) if isinstance(s, Path) else s for s in assays)
    # A snapshot, so that results never modify `summary.tissue`.
    tissue = filter_by_thresholds(take_snapshot(summary.tissue), reader_options)
    files, call = [each.source for each in summary.inputs], None
    options = {k: v for k, v in asdict(reader_options).items() if v != getattr(ReaderOptions(), k)}
    options["read_as"] = {i.source: i.read_mode.selected for i in summary.inputs if i.read_mode}
    if sections := {each.source: each.section for each in summary.inputs if each.section}:
        named = _group_by_section(files, sections)
        name, call = format_names(named, 3), build_call(io.read_sections, named, **options)
    elif all(isinstance(file, Path) for file in files):
        call = build_call(io.read, *files, **options)
    return build_layer_data(tissue, name, call)

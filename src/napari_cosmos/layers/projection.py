"""What the StabMap panel previews, calls and shows for a layer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from mudata import MuData
from napari.layers import Layer, Points

from .. import pl, tl
from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.joining import Part
from ..data.tissue import (
    coordinates,
    estimate_spot_diameter,
    get_label_column,
    get_source_paths,
    has_coordinates,
    is_projected,
)
from ..io.references import add_references
from ..operations.calls import TABLE, TISSUE, Call, Loaded, build_call
from ..pl.colors import Categories, build_coloring
from ..tl.projection.imputation import load_references
from ..tl.projection.label_transfer import Plan, build_tissue_source, plan_projection
from ..tl.projection.labels import list_label_columns
from ..tl.projection.record import Request, get_recorded_request, list_references
from ..tl.projection.sources import Source, build_sources
from .analyses import Analysis
from .execution import Job
from .frames import LayerData, build_child_layer_options, swap_xy
from .pairing import Candidates, is_same_section, join_candidates
from .points import DEFAULT_COLOR, REFERENCE, get_layer_tissue, has_tissue

FIRST_LABEL = ""
RELATIVE_POINT_SIZE = 0.35


@dataclass(frozen=True)
class Preview:
    """The validated inputs of a projection."""

    references: dict[str, MuData]
    sources: list[Source]
    """The tissue, and then each reference."""
    label_columns: list[str]
    label: str | None
    plan: Plan | None
    errors: list[str]


def find_open_references(layer: Points, layers: Iterable[Layer]) -> list[tuple[str, Part]]:
    """List the sample's reference and the open layers that have no coordinates."""
    found = []
    if REFERENCE in layer.metadata:
        found.append(("synthetic reference", Part({"rna": layer.metadata[REFERENCE]})))
    for other in filter(has_tissue, layers):
        tissue = get_layer_tissue(other)
        is_nonspatial = other != layer and not has_coordinates(tissue)
        if is_nonspatial and not is_same_section(get_layer_tissue(layer), tissue):
            found.append((other.name.removesuffix(" (no coordinates)"), Part.from_tissue(tissue)))
    return found


def bind_preview(
    layer: Points,
    candidates: Candidates,
    references: Mapping[str, MuData],
    added: Sequence[tuple[str, Part] | Path],
    request: Request,
    *,
    restore: bool,
) -> Job[Preview]:
    """Open the `added` references, and with `restore` those of the layer's own projection."""
    layer_tissue = get_layer_tissue(layer)

    def build_preview() -> Preview:
        report_progress("Reading", 0)
        errors, pending = [], list(added)
        if restore and is_projected(layer_tissue):
            load_references(layer_tissue)
            loaded = (reference.cached_source for reference in list_references(layer_tissue))
            pending[:0] = [(m.source.name, m.source.to_part()) for m in loaded if m is not None]
        try:
            datasets = add_references(references, pending)
            sources = build_sources(datasets)
        except CosmosError as error:  # an invalid file must not discard the other references
            errors.append(str(error))
            datasets = dict(references)
            sources = build_sources(datasets)
        if is_projected(layer_tissue):
            errors += map(str, load_references(layer_tissue, sources))

        columns = list_label_columns(sources)
        label = request.label if request.label in (None, *columns) else next(iter(columns), None)
        tissue = join_candidates(layer_tissue, candidates, pd.Series(layer_tissue.obs_names))
        all_sources = [build_tissue_source(tissue, sources, request.modalities), *sources]
        pruned = _prune_request(replace(request, label=label, weights={}), all_sources)
        plan = plan_projection(tissue, sources, pruned) if sources else None
        if plan is not None:
            all_sources = [plan.tissue, *plan.references]
            errors += filter(None, [plan.connections.get_connectivity_error()])
        return Preview(datasets, all_sources, columns, label, plan, errors)

    return build_preview


def _prune_request(request: Request, sources: Sequence[Source]) -> Request:
    """Return `request` without the options of datasets that are not in `sources`."""
    modalities = {modality.name for source in sources for modality in source.modalities}
    labeled = [s.name for s in sources[1:] if request.label in (None, *s.list_column_names())]
    blocks = ("", "_PC", "_LD") if len(labeled) > 1 else ("_PC", "_LD")
    weight_keys = {name + block for name in labeled for block in blocks}
    has_batch = any(request.batch in source.list_column_names() for source in sources)
    return replace(
        request,
        preparation={k: v for k, v in request.preparation.items() if k in modalities},
        weights={k: v for k, v in request.weights.items() if k in weight_keys},
        scores={k: v for k, v in request.scores.items() if k in labeled},
        batch=request.batch if has_batch else None,
    )


def build_projection_call(preview: Preview, request: Request) -> Call:
    request = _prune_request(replace(request, label=preview.label), preview.sources)
    options = {"scores": request.scores, "batch": request.batch, **request.params.get_changes()}
    return _build_reference_call(tl.project, preview, request, **options)


def build_deconvolution_call(preview: Preview, request: Request) -> Call:
    request = _prune_request(replace(request, label=preview.label), preview.sources)
    # A restored projection may have weights of embedding blocks.
    weights = {name: w for name, w in request.weights.items() if name in preview.references}
    options = {} if request.params.strictness else {"check_references": False}
    request = replace(request, weights=weights)
    return _build_reference_call(tl.deconvolve_spots, preview, request, **options)


def _build_reference_call(
    function: Callable[..., Any], preview: Preview, request: Request, **options: Any
) -> Call:
    """Return a call whose script names the references that have files."""
    paths = {
        name: list(map(Path, dict.fromkeys(get_source_paths(data).values()))) or data
        for name, data in preview.references.items()
    }
    return build_call(
        function,
        TISSUE,
        Loaded(preview.references, paths),
        label=request.label,
        weights=request.weights,
        aliases=request.aliases or None,
        preparation=request.preparation,
        modalities=request.modalities,
        **options,
    )


def build_reference_fit() -> Analysis:
    table = build_call(tl.check_reference_fit, TISSUE, into=TABLE)
    return Analysis("Reference fit", [table], build_call(pl.reference_fit, TABLE))


def build_placement_layers(layer: Points, placements: pd.DataFrame) -> list[LayerData]:
    """Convert the result of `nc.tl.place` to one layer per reference, coloured by label."""
    tissue = get_layer_tissue(layer)
    column = get_label_column(get_recorded_request(tissue).label or "")
    coloring = build_coloring(tissue, column) if column in tissue.obs else None
    size = RELATIVE_POINT_SIZE * estimate_spot_diameter(coordinates(tissue))
    common = {"size": size, "border_width": 0, **build_child_layer_options(layer)}
    layers: list[LayerData] = []
    for name, cells in placements.groupby("reference", sort=False):
        labeled = cells["label"].notna().any()
        colors: Any = DEFAULT_COLOR
        if labeled and isinstance(coloring, Categories):
            labels = cells["label"].astype(coloring.values.dtype)
            colors = replace(coloring, values=labels).to_rgba()
        points = common | {
            "name": f"{name} on {layer.name}",
            "features": cells[["label", "spread"]].reset_index(),
            "face_color": colors,
            "border_color": colors,
            "visible": bool(labeled or placements["label"].isna().all()),
        }
        layers.append((swap_xy(cells[["x", "y"]].to_numpy()), points, "points"))
    return layers

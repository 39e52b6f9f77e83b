"""Project references onto a tissue, and transfer their labels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from mudata import MuData

from ...core.errors import CosmosError, warn
from ...core.progress import progress_range, report_progress, split_progress
from ...core.stabmap.dataset import UNLABELED
from ...core.stabmap.embedding import Embedding, Mosaic
from ...core.stabmap.params import StabMapParams
from ...data.fractions import get_fractions_key
from ...data.joining import has_same_values
from ...data.palette import UNASSIGNED_COLOR, build_palette, get_saved_colors
from ...data.records import set_record
from ...data.tissue import (
    PROJECTION,
    TRANSFERRED,
    UNASSIGNED,
    ResultKeys,
    check_key_added,
    get_label_column,
    get_reference_cache,
    get_undo_history,
    make_unused_name,
    set_undo_history,
)
from ...io.aliases import Aliases, parse_aliases
from ...operations.operation import ResultUpdate, operation
from ...pp.observation_units import detect_observation_unit
from ...pp.sections import build_spatial_index
from .connections import Connections, connect_sources
from .integration import ZERO_WEIGHTS_ERROR, assemble_mosaic, check_request, prepare_sources
from .labels import Labels
from .marker_check import RECORD_KEY, serialize_markers
from .normalized_sources import NormalizedSource, ScaledSource, add_neighborhood_modality
from .record import (
    NEIGHBORS_KEY,
    Request,
    StabMapSettings,
    create_projection_record,
    get_projection_record,
    serialize_source,
)
from .sources import Data, Source, build_sources, resolve_preparations
from .spot_fractions import FractionsUpdate
from .spot_labels import SpotLabels, confirm_mismatches, label_spots

if TYPE_CHECKING:
    from ...core.stabmap.transfer import TransferredLabels


@dataclass(frozen=True)
class Plan:
    """The inputs of a projection, validated from names and annotations alone."""

    tissue: Source
    references: list[Source]
    labels: Labels
    connections: Connections


@dataclass(frozen=True)
class Projection(ResultUpdate):
    obs: pd.DataFrame
    """Per-cell results, indexed by cell name."""
    obsm: dict[str, np.ndarray]
    uns: dict[str, Any]
    references: list[NormalizedSource]
    prefix: str
    fractions: FractionsUpdate | None

    def commit(self, tissue: MuData) -> None:
        rows = self.obs.index.get_indexer(tissue.obs_names)
        labels = self.obs.select_dtypes("category").reindex(tissue.obs_names)
        for column, values in labels.items():
            _back_up_edited_labels(tissue, str(column), values)
        neighbors_prefix = NEIGHBORS_KEY.format(self.prefix, "")
        for key in [key for key in tissue.obsm if key.startswith(neighbors_prefix)]:
            del tissue.obsm[key]
        for key, values in self.obsm.items():
            tissue.obsm[key] = np.where(rows[:, None] < 0, np.nan, values[rows])
        for column, results in self.obs.items():
            tissue.obs[column] = results
        if len(labels.columns):
            previous = tissue.obsm.get(TRANSFERRED, labels[[]])
            tissue.obsm[TRANSFERRED] = previous.assign(**dict(labels.items()))
        set_record(tissue.uns, self.prefix, self.uns[self.prefix])
        tissue.uns.update(self.uns)
        if self.fractions is not None:
            self.fractions.commit(tissue)
        if self.prefix == PROJECTION:
            cache = get_reference_cache(tissue)
            cache.clear()
            cache.update({(r.source.name, r.source.digest): r for r in self.references})


def _back_up_edited_labels(tissue: MuData, column: str, new_labels: pd.Series) -> None:
    """Copy `column` before it is replaced, if it differs from the transferred labels."""
    set_undo_history(tissue, (entry for entry in get_undo_history(tissue) if entry.key != column))
    if column not in tissue.obs:
        return
    # Format 1 does not store the transferred labels, so any difference counts as an edit.
    unedited = tissue.obsm.get(TRANSFERRED, {}).get(column, new_labels)
    copies = [tissue.obs[name] for name in tissue.obs if str(name).startswith(f"{column}_edited")]
    if any(has_same_values(tissue.obs[column], other) for other in (unedited, *copies)):
        return
    backup = make_unused_name(f"{column}_edited", tissue.obs.columns)
    tissue.obs[backup] = tissue.obs[column].copy()
    if f"{column}_colors" in tissue.uns:
        tissue.uns[f"{backup}_colors"] = tissue.uns[f"{column}_colors"]
    warn(f"The edited labels of {column} are kept in the column {backup!r}.")


def build_tissue_source(
    tissue: MuData, references: Sequence[Source], modalities: Sequence[str] | None
) -> Source:
    """Wrap the tissue as a dataset, with names that no reference uses."""
    for key in modalities or ():
        if key not in tissue.mod:
            raise CosmosError(f"modalities: no modality {key!r}; use {', '.join(tissue.mod)}.")
    if modalities is not None and not modalities:
        raise CosmosError("modalities is empty; select at least one modality.")
    name = "tissue"
    while name in (source.name for source in references):
        name = f"this {name}"
    used = {modality.name for source in references for modality in source.modalities}
    source = Source.from_data(name, tissue, modalities)
    names = {m: f"{name}:{m.key}" if m.key in used else m.key for m in source.modalities}
    return replace(source, modalities=[replace(m, name=names[m]) for m in source.modalities])


def plan_projection(tissue: MuData, references: Sequence[Source], request: Request) -> Plan:
    report_progress("Checking", 0)
    if not references:
        raise CosmosError("references is empty; add at least one reference.")
    sources = [build_tissue_source(tissue, references, request.modalities), *references]
    tissue_source, *resolved = sources = resolve_preparations(sources, request.preparation)
    name = tissue_source.name
    labels = Labels.from_sources(resolved, request.label)
    # Datasets without the label are bridges.
    axes = list(labels.codes) or [source.name for source in resolved]
    check_request(request, sources, [*axes, name])
    if not any(request.weights.get(reference, 1) for reference in axes):
        raise CosmosError(ZERO_WEIGHTS_ERROR)
    if request.params.tissue_as_reference or request.params.neighborhood:
        axes.append(name)
    return Plan(tissue_source, resolved, labels, connect_sources(sources, axes, request.aliases))


class CellMapping(NamedTuple):
    """The joint embedding, and the labels and neighbors of the tissue's cells in it."""

    mosaic: Mosaic
    embedding: Embedding
    labels: TransferredLabels | None
    neighbors: dict[str, np.ndarray]
    """Each cell's nearest cells in each reference."""


def map_cells(
    tissue: MuData, plan: Plan, prepared: dict[str, ScaledSource], request: Request
) -> CellMapping:
    report_progress("Starting", 0)
    # scikit-learn is slow to import, so the input is validated first.
    from ...core.stabmap.search import find_nearest
    from ...core.stabmap.transfer import transfer_labels

    name, params = plan.tissue.name, request.params
    if params.neighborhood:
        space = build_spatial_index(tissue, plan.tissue.cells)
        with progress_range(0, 0):
            extended = add_neighborhood_modality(prepared[name], space, params.n_components)
            prepared = prepared | {name: extended}
    with progress_range(0, 0.35):
        mosaic, embedding = assemble_mosaic(plan.connections, prepared, plan.labels, request, name)
    labels = None
    if request.label is not None:
        weights = {n: w for n in plan.labels.codes if (w := request.weights.get(n, 1))}
        is_mixture = detect_observation_unit(tissue).is_mixture
        with progress_range(0.35, 0.7, "Transferring labels"):
            labels = transfer_labels(mosaic, embedding, name, weights, is_mixture)
    neighbors = {}
    for source, bounds in split_progress(plan.references, 0.7, 1):
        query, target = map(embedding.get_coordinates, (name, source.name))
        with progress_range(*bounds, f"Finding neighbours in {source.name}"):
            neighbors[source.name] = find_nearest(query, target, params.n_neighbors, params.metric)
    return CellMapping(mosaic, embedding, labels, neighbors)


@operation()
def project(
    tissue: MuData,
    references: Mapping[str, Data],
    *,
    label: str | None = None,
    seed: int = StabMapParams.seed,
    preset: str = "default",
    weights: Mapping[str, float] | None = None,
    aliases: Aliases = (),
    preparation: Mapping[str, str] | None = None,
    scores: Mapping[str, str] | None = None,
    batch: str | None = None,
    modalities: Sequence[str] | None = None,
    key_added: str | None = None,
    progress: bool | None = None,
    **settings: Unpack[StabMapSettings],
) -> ResultUpdate:
    """Project references onto the tissue with StabMap, and transfer their labels.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    references
        By name, each an AnnData, a MuData, a path, or the paths of assays of the same cells.
        Those that lack `label` serve as bridges. `nc.io.read_references` builds this from files.
    label
        A column of the references' `obs`. Without it, features can still be imputed.
    seed
        The random seed for subsampling and for Harmony.
    preset
        "default", or "paper" for the published method.
    weights
        By reference, or by block as in "cortex_LD". The default weight is 1.
    aliases
        Equivalent feature names: pairs, a mapping, or the path of a two-column table.
    preparation
        By modality, a key of `nc.tl.READINGS` that overrides the detected data type. A reference's
        modality has the reference's name, or a name such as "bridge:atac" if there are several.
    scores
        By reference, a key of its `obsm` to use instead of its principal components.
    batch
        A column of `obs` whose values Harmony corrects for, within the datasets that have it.
    modalities
        The tissue's modalities to use; all by default.
    key_added
        The prefix of the written keys, instead of "stabmap". The default projection is left
        unchanged. `impute`, `check_imputation`, `place`, `joint_umap` and `enrichment` read only
        the default projection.
    progress
        Whether to show a progress bar; by default only on a terminal.
    **settings
        The fields of `StabMapParams` under Other Parameters. They override the preset.

    Other Parameters
    ----------------
    strictness
        How closely a cell must resemble the reference to get a label, from 0 to 3. Higher values
        leave more cells unassigned. Default: 1.0.
    harmony
        Correct the embedding by dataset with Harmony. Default: False.
    tissue_as_reference
        Add the tissue's principal components to the embedding. Default: False.
    neighborhood
        Add two-hop spatial means of the features, and use the tissue as a reference. For labels
        that depend on position, such as regions. Default: False.
    n_components
        Principal components per reference. Default: 50.
    n_variable_genes
        The number of highly variable genes to use; 0 uses all. Default: 2000. Paper: 0.
    center
        Subtract each feature's mean, per dataset. Default: True.
    scale
        Divide each feature by its standard deviation, per dataset. Default: True.
    clip
        Clip values at this many standard deviations; 0 disables it. Default: 5.0. Paper: 0.0.
    discriminants
        Add the linear discriminants of each labeled reference. Default: True.
    shrinkage
        Shrinkage of the within-class covariance, from 0 to 1. Default: 0.7. Paper: 0.0.
    ridge
        Use ridge regression with a cross-validated penalty. It is always used if the shared
        features nearly outnumber the cells. Default: True. Paper: False.
    link_components
        Principal components of the shared features for each link of a path except the last;
        0 treats those links like the last. Default: 0. Paper: 50.
    project_all
        Also embed each reference from the shared features alone. Default: True. Paper: False.
    reweight
        Scale each block of the embedding to the same L1 norm. Default: True. Paper: False.
    metric
        "cosine" or "euclidean", for neighbor searches. Default: cosine. Paper: euclidean.
    n_neighbors
        Reference neighbors for imputation and voting. Default: 30. Paper: 5.
    classifier
        "pooled" pools evidence over similar tissue cells and weights classes equally. "vote" takes
        the neighbors' vote, without novelty detection. Default: pooled. Paper: vote.

    Notes
    -----
    Writes these fields, or none if it raises an error:

    - `obs["stabmap_<label>"]` and `obs["stabmap_<label>_confidence"]`. Columns of other labels are
      kept, and edited labels are first copied to `obs["stabmap_<label>_edited"]`.
    - For spots and bins, `obsm["fractions_<label>"]` as by `deconvolve_spots`, except with
      `key_added`. The label is then the dominant type, and the confidence is its fraction.
    - `obsm["X_stabmap"]`: the embedding.
    - `obsm["stabmap_neighbors_<n>"]`: each cell's neighbor indices in reference number n.
    - `obsm["stabmap_transferred"]`: the unedited labels, under this key for every `key_added`.
    - `uns["stabmap"]` and `uns["stabmap_<label>_colors"]`.

    Examples
    --------
    >>> tissue = nc.datasets.synthetic_tissue()
    >>> references = {"atlas": nc.datasets.synthetic_reference()}
    >>> nc.tl.project(tissue, references, label="cell_type")
    >>> nc.tl.project(tissue, references, label="cell_type", preset="paper", key_added="paper")
    """
    if not all(isinstance(key, str) for key in (scores or {}).values()):
        raise CosmosError("scores must map each reference to a key of its obsm.")
    params, pairs = StabMapParams.from_preset(preset, seed=seed, **settings), parse_aliases(aliases)
    modalities = [modalities] if isinstance(modalities, str) else modalities
    request = Request(
        params, label, weights or {}, pairs, preparation or {}, scores or {}, batch, modalities
    )
    prefix = check_key_added(tissue, key_added, PROJECTION)
    with progress_range(0, 0.02):
        plan = plan_projection(tissue, build_sources(references), request)
    plan.connections.check_connected()
    with progress_range(0.02, 0.15):
        normalized, prepared = prepare_sources([plan.tissue, *plan.references], request)
    is_empty = sum(np.diff(m.indptr) for m in normalized.pop(plan.tissue.name).matrices) == 0
    with progress_range(0.15, 0.9):
        mosaic, embedding, labels, neighbors = map_cells(tissue, plan, prepared, request)

    obs = pd.DataFrame(index=plan.tissue.cells)
    uns: dict[str, Any] = {prefix: _build_record(plan, mosaic, embedding, request)}
    fractions = None
    if labels is not None and request.label is not None:
        codes, confidence, mismatches = labels
        with progress_range(0.9, 0.9):
            inputs = plan.tissue, plan.labels, plan.connections
            mismatches = confirm_mismatches(tissue, inputs, request, mismatches)
        uns[prefix]["mismatches"] = json.dumps(mismatches)
        for message in _describe_mismatches(mismatches):
            warn(f"{message} strictness=0 disables this check.")
        with progress_range(0.9, 1):
            spots = _label_spots_from_matches(tissue, plan, request, mismatches)
        if spots is not None:
            if not labels.mismatches and detect_observation_unit(tissue).is_ambiguous:
                spots = spots.apply_rejection(codes == UNLABELED)
            codes, confidence = spots.codes, spots.confidence
            if prefix == PROJECTION:
                key = get_fractions_key(request.label)
                colors = build_label_colors(plan.references, request.label, plan.labels.classes)
                fractions = FractionsUpdate(key, spots.fractions, colors)
        codes, classes = np.where(is_empty, UNLABELED, codes), plan.labels.classes
        uns[prefix][RECORD_KEY] = serialize_markers(
            mosaic, plan.connections, sorted(plan.labels.codes), plan.tissue.name, codes, classes
        )
        classes = list(dict.fromkeys([*classes, UNASSIGNED]))
        codes = np.where(codes == UNLABELED, classes.index(UNASSIGNED), codes)
        column = get_label_column(request.label, prefix)
        obs[column] = pd.Categorical.from_codes(codes, classes)
        obs[f"{column}_confidence"] = np.where(is_empty, 0, confidence).astype(float)
        uns[f"{column}_colors"] = build_label_colors(plan.references, request.label, classes)
    # float32 allows NaN for unprojected cells, and is exact for indices up to 16 million.
    obsm = {
        NEIGHBORS_KEY.format(prefix, n): indices.astype(np.float32)
        for n, indices in enumerate(neighbors.values())
    }
    obsm[ResultKeys(prefix).embedding] = embedding.get_coordinates(plan.tissue.name)
    return Projection(obs, obsm, uns, list(normalized.values()), prefix, fractions)


def _label_spots_from_matches(
    tissue: MuData, plan: Plan, request: Request, mismatches: Mapping[str, str]
) -> SpotLabels | None:
    weights = {**request.weights, **dict.fromkeys(mismatches, 0)}
    if not any(weights.get(name, 1) for name in plan.labels.codes):
        return None
    request = replace(request, weights=weights)
    return label_spots(tissue, plan.tissue, plan.labels, plan.connections, request)


def _describe_mismatches(mismatches: Mapping[str, str]) -> list[str]:
    return [f"The reference {name} gives no labels: {why}." for name, why in mismatches.items()]


def _build_record(
    plan: Plan, mosaic: Mosaic, embedding: Embedding, request: Request
) -> dict[str, Any]:
    sources = plan.connections.sources.values()
    preparations = {m.name: m.data_type for source in sources for m in source.modalities}
    paths = [mosaic.topology.find_paths(each.name)[plan.tissue.name] for each in plan.references]
    entries = [[path, mosaic.topology.count_shared_features(*path[-2:])] for path in paths]
    return create_projection_record(replace(request, preparation=preparations)) | {
        "references": json.dumps([serialize_source(source) for source in plan.references]),
        "paths": json.dumps(entries),
        "classes": json.dumps(plan.labels.classes),
        "columns": json.dumps(embedding.list_column_names()),
        "cells": {
            str(index): {
                "names": source.cells.to_numpy(dtype=object),
                "coordinates": embedding.get_coordinates(source.name).copy(),
                "labels": plan.labels.codes.get(source.name, np.full(len(source.cells), UNLABELED)),
            }
            for index, source in enumerate(plan.references)
        },
    }


def build_label_colors(references: Sequence[Source], label: str, classes: list[str]) -> list[str]:
    """Use the references' saved colors if they cover every class, and otherwise a palette."""
    reserved, colors = {UNASSIGNED: UNASSIGNED_COLOR}, dict[str, str]()
    for table in (table for source in references for table in source.list_tables()):
        if label in table.obs and isinstance(table.obs[label].dtype, pd.CategoricalDtype):
            names = table.obs[label].cat.categories
            saved = get_saved_colors(table.uns, label, len(names)) or ()
            colors = dict(zip(map(str, names), saved, strict=False)) | colors
    if not (colors | reserved).keys() >= set(classes):
        colors = dict(zip(classes, build_palette(len(classes)), strict=True))
    return [reserved.get(name) or colors[name] for name in classes]


def describe_projection(tissue: MuData) -> str:
    """Summarize the default projection in one line."""
    record = get_projection_record(tissue)
    paths = json.loads(record["paths"])
    bridges = {name for path, _ in paths for name in path[1:]}
    origins = " and ".join(
        f"{' through '.join(path[:-1])} ({shared:,} shared features)"
        for path, shared in paths
        if path[0] not in bridges
    )
    label = Request.from_record(record).label
    if label is None or get_label_column(label) not in tissue.obs:
        return f"Projected {origins}."
    labels = tissue.obs[get_label_column(label)]
    unassigned = (labels == UNASSIGNED).sum()
    summary = (
        f"Labelled {labels.count() - unassigned:,} {detect_observation_unit(tissue).name} by "
        f"{label}, and left {unassigned:,} unassigned, from {origins}."
    )
    return " ".join([summary, *_describe_mismatches(json.loads(record.get("mismatches", "{}")))])

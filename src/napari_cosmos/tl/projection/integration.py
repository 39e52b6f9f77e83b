"""Preprocess datasets and compute their joint embedding, with or without a tissue."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from anndata import AnnData

from ...core.errors import CosmosError
from ...core.progress import progress_range, report_progress, split_progress
from ...core.stabmap.embedding import Embedding, Mosaic, embed_mosaic
from ...core.stabmap.params import StabMapParams
from ...data.memory import check_run_memory
from ...data.tissue import PROJECTION
from ...external.harmony import run_harmony
from ...io.aliases import Aliases, parse_aliases
from ...operations.operation import show_progress
from ...pp.preparation import count_values
from .connections import Connections, connect_sources
from .labels import Labels, convert_to_text
from .normalized_sources import NormalizedSource, ScaledSource, normalize_source, scale_source
from .record import Request, SeededStabMapSettings, create_projection_record
from .sources import Data, Source, build_sources, resolve_preparations

TISSUE_SETTINGS = ("neighborhood", "tissue_as_reference")
ZERO_WEIGHTS_ERROR = "weights gives every reference a weight of 0; at least one must be positive."
# Measured peak memory.
BYTES_PER_VALUE, BYTES_PER_CELL = 22, 400


def stabmap(
    datasets: Mapping[str, Data],
    references: Sequence[str] | None = None,
    *,
    label: str | None = None,
    preset: str = "default",
    weights: Mapping[str, float] | None = None,
    aliases: Aliases = (),
    preparation: Mapping[str, str] | None = None,
    scores: Mapping[str, Any] | None = None,
    batch: str | None = None,
    progress: bool | None = None,
    **settings: Unpack[SeededStabMapSettings],
) -> AnnData:
    """Embed datasets that need not share all features, on the axes of the references.

    Parameters
    ----------
    datasets
        At least two datasets by name, each an AnnData, a MuData, a path or a list of paths.
    references
        Names of the datasets that define the axes; all by default.
    label
        A column of `obs`. References that have it add their linear discriminants.
    preset, weights, aliases, preparation, batch
        As in `project`.
    scores
        By reference, scores to use instead of its principal components: a key of its `obsm`, an
        array in `obs` order, or a table indexed by cell name.
    progress
        Whether to show a progress bar; by default only on a terminal.
    **settings
        Fields of `StabMapParams`, including `seed`, as listed in `project`. They override the
        preset. `neighborhood` and `tissue_as_reference` need a tissue, so they must be False.

    Returns
    -------
    An AnnData of all cells, with the embedding in `X`, variables such as `<reference>_PC1`,
    `obs["dataset"]`, `obs[label]` and the settings in `uns["stabmap"]`. If datasets share cell
    names, every name gets the suffix `-<dataset>`.

    Examples
    --------
    >>> joint = nc.tl.stabmap({"rna": rna, "multiome": multiome, "atac": atac}, ["rna"])
    """
    params, pairs = StabMapParams.from_preset(preset, **settings), parse_aliases(aliases)
    request = Request(params, label, weights or {}, pairs, preparation or {}, scores or {}, batch)
    for name in TISSUE_SETTINGS:
        if getattr(params, name):
            raise CosmosError(f"{name}=True needs a tissue; use nc.tl.project.")
    with show_progress(progress):
        with progress_range(0, 0.05):
            graph = _find_connections(datasets, references, request)
        sources = list(graph.sources.values())
        labels = Labels.from_sources([s for s in sources if s.name in graph.references], label)
        graph.check_connected()
        with progress_range(0.05, 0.25):
            _, prepared = prepare_sources(sources, request)
        with progress_range(0.25, 1):
            _, embedding = assemble_mosaic(graph, prepared, labels, request)

    rows, tables = [], []
    for source in sources:
        # Restore the input order from name order.
        order = source.cells.get_indexer(source.data.obs_names)
        order = order[order >= 0]
        rows.append(embedding.rows[source.name].start + order)
        tables.append(_build_annotations(source, label).iloc[order])
    obs = pd.concat(tables).astype("category")
    if obs.index.has_duplicates:
        obs.index = obs.index.astype(str) + "-" + obs["dataset"].to_numpy(dtype=str)
    var = pd.DataFrame(index=embedding.list_column_names())
    uns = {PROJECTION: create_projection_record(request)}
    return AnnData(embedding.coordinates[np.concatenate(rows)], obs, var, uns)


def connections(
    datasets: Mapping[str, Data],
    references: Sequence[str] | None = None,
    *,
    aliases: Aliases = (),
    preparation: Mapping[str, str] | None = None,
) -> Connections:
    """Find the features that each pair of datasets shares.

    Parameters
    ----------
    datasets
        At least two datasets by name, each an AnnData, a MuData, a path or a list of paths.
    references
        Names of the datasets from which paths start; all by default.
    aliases, preparation
        As in `project`.

    Returns
    -------
    The graph of datasets, for `nc.pl.connections`. Its `matches()` lists the matched features.
    """
    request = Request(aliases=parse_aliases(aliases), preparation=preparation or {})
    return _find_connections(datasets, references, request)


def _find_connections(
    datasets: Mapping[str, Data], references: Sequence[str] | None, request: Request
) -> Connections:
    report_progress("Checking", 0)
    sources = resolve_preparations(build_sources(datasets), request.preparation)
    if len(sources) < 2:
        raise CosmosError(f"datasets must have at least 2 entries, not {len(sources)}.")
    names = [source.name for source in sources]
    selected = [references] if isinstance(references, str) else references
    for name in selected or ():
        if name not in names:
            raise CosmosError(f"references: there is no dataset {name!r}; use {', '.join(names)}.")
    if selected is not None and not selected:
        raise CosmosError("references is empty; name at least one dataset.")
    names = [name for name in names if selected is None or name in selected]
    check_request(request, sources, names)
    return connect_sources(sources, names, request.aliases)


def _build_annotations(source: Source, label: str | None) -> pd.DataFrame:
    table = pd.DataFrame({"dataset": source.name}, index=source.cells.rename(None))
    if label not in (None, "dataset") and (values := source.get_column(str(label))) is not None:
        table[label] = convert_to_text(values)
    return table


def prepare_sources(
    sources: Sequence[Source], request: Request
) -> tuple[dict[str, NormalizedSource], dict[str, ScaledSource]]:
    cell_count = sum(len(source.cells) for source in sources)
    value_count = sum(count_values(m.assay) for source in sources for m in source.modalities)
    check_run_memory(BYTES_PER_VALUE * value_count + BYTES_PER_CELL * cell_count, cell_count)
    normalized, datasets = {}, {}
    for source, (start, end) in split_progress(sources):
        middle, stage = (start + end) / 2, f"Preparing {source.name}"
        with progress_range(start, middle):
            normalized[source.name] = normalize_source(source)
        with progress_range(middle, end, stage):
            scaled = scale_source(normalized[source.name], request.params)
        units = _compute_units(normalized[source.name], scaled.dataset.values.mean)
        datasets[source.name] = scaled._replace(dataset=replace(scaled.dataset, units=units))
    return normalized, datasets


def _compute_units(normalized: NormalizedSource, scaled_means: np.ndarray) -> np.ndarray:
    """Return the factors that undo the scaling; NaN for a modality with negative values."""
    means = [
        matrix.mean(axis=0) if matrix.data.min(initial=0) >= 0 else np.full(matrix.shape[1], np.nan)
        for matrix in normalized.matrices
    ]
    return np.concatenate(means) / np.where(scaled_means > 0, scaled_means, np.nan)


def check_request(request: Request, sources: Sequence[Source], references: Sequence[str]) -> None:
    blocks = [f"{name}_{kind}" for name in references for kind in ("PC", "LD")]
    for parameter, names, allowed in (
        ("weights", request.weights, [*references, *blocks]),
        ("scores", request.scores, references),
    ):
        for name in (name for name in names if name not in allowed):
            hint = f"use {', '.join(references)}"
            raise CosmosError(f"{parameter} has the key {name!r}, which is no reference; {hint}.")
    columns = (column for source in sources for column in source.list_column_names())
    if request.batch is not None and request.batch not in columns:
        raise CosmosError(f"batch={request.batch!r} is not an obs column of any dataset.")


def assemble_mosaic(
    connections: Connections,
    prepared: Mapping[str, ScaledSource],
    labels: Labels,
    request: Request,
    query: str | None = None,
) -> tuple[Mosaic, Embedding]:
    topology = connections.build_topology(prepared)
    connections.check_connected(topology)
    connections.warn_weak_connections(topology)
    datasets = {}
    for name, source in connections.sources.items():
        codes, scores = labels.codes.get(name), _resolve_scores(source, request.scores.get(name))
        datasets[name] = replace(prepared[name].dataset, labels=codes, scores=scores)
    mosaic = Mosaic(datasets, topology, request.params)
    embedding = embed_mosaic(mosaic, connections.references, request.weights, query)
    if not embedding.coordinates.any():
        raise CosmosError(ZERO_WEIGHTS_ERROR)
    if request.params.harmony or request.batch is not None:
        batches = _encode_batches(list(connections.sources.values()), request.batch)
        with progress_range(1, 1):
            corrected = run_harmony(embedding.coordinates, batches, request.params.seed)
        embedding = replace(embedding, coordinates=corrected)
    return mosaic, embedding


def _resolve_scores(source: Source, specification: Any) -> np.ndarray | None:
    """Return the matrix for an `obsm` key, a table indexed by cell or an array in `obs` order."""
    if specification is None:
        return None
    cells = source.data.obs_names
    if isinstance(specification, str):
        container = next((t for t in source.list_tables() if specification in t.obsm), None)
        if container is None:
            raise CosmosError(f"scores: {source.name} has no obsm[{specification!r}].")
        specification, cells = container.obsm[specification], container.obs_names
    table = pd.DataFrame(specification)
    if not table.index.isin(cells).any() and len(table) == len(cells):
        table = table.set_axis(cells)
    table = table[~table.index.duplicated()].reindex(source.cells)
    scores = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if scores.size == 0 or not np.isfinite(scores).all():
        raise CosmosError(
            f"scores[{source.name!r}] must have a row of finite numbers for each of its "
            f"{len(source.cells):,} cells."
        )
    return scores


def _encode_batches(sources: Sequence[Source], column: str | None) -> np.ndarray:
    """Return each cell's batch code: one per dataset, or per value of `column` in a dataset."""
    batches: list[np.ndarray] = []
    for source in sources:
        values = None if column is None else source.get_column(column)
        codes = np.zeros(len(source.cells), int)
        if values is not None:
            codes = pd.factorize(convert_to_text(values), use_na_sentinel=False)[0]
        batches.append(codes + (batches[-1].max() + 1 if batches else 0))
    return np.concatenate(batches)

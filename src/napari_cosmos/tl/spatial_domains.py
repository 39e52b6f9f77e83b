"""Train COSMOS, and recompute its domains and pseudotime.

Cells and modalities are put in name order first, so that their order in the files cannot matter.
`core` is imported where it is used, so that bad input is refused before torch has loaded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import setitem
from typing import TypedDict, Unpack

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.cosmos.hierarchy import MAX_SUGGESTED_COUNT, Hierarchy
from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError, warn
from ..core.progress import report_progress
from ..data.columns import get_colors, get_embedding
from ..data.regions import Where, compute_nonempty_mask
from ..data.tissue import (
    CONFIDENCE,
    DOMAIN,
    EMBEDDING,
    PSEUDOTIME,
    RECORD,
    ResultKeys,
    check_key_added,
    describe_origin,
    get_run_record,
    get_source_paths,
    is_trained,
)
from ..external.leiden import run_leiden
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from ..pp.kinds import detect
from ..pp.preparation import build_modality
from ..pp.sections import build_spatial_index
from .domain_records import get_hierarchy, inherit_names, name_domains, record_hierarchy
from .results import (
    HAS_PATTERN,
    SMOOTHING,
    CosmosUpdate,
    build_result,
    get_recorded_params,
    select_run,
)
from .validation import MIN_CELL_COUNT, check_memory, check_request, select_cells, select_modalities

# Key of a run's record: the guided fit behind its domains, or an empty mapping.
GUIDED = "guided"


class CosmosSettings(TypedDict, total=False):
    """The fields of `CosmosParams` that are not named parameters of `cosmos`."""

    device: str
    smoothing: int | None
    correct_sections: bool
    sample_cells: int
    n_variable_genes: int
    n_components: int
    standardize: bool
    spatial_inputs: bool
    n_neighbors: int
    graph: str
    alpha: float
    reconstruction: float
    start: str
    width: int
    n_models: int
    learning_rate: float
    full_rate_cells: int
    wnn_epoch: int
    patience_before_wnn: int
    max_epochs: int
    min_epochs: int
    patience_after_wnn: int
    wnn_neighbors: int
    clustering: str
    border_cost: float
    leiden_neighbors: int
    pseudotime_neighbors: int


@operation()
def cosmos(
    tissue: MuData,
    *,
    n_domains: int | None = None,
    resolution: float | None = None,
    root: str | None = None,
    seed: int = CosmosParams.seed,
    preset: str = "default",
    modalities: Sequence[str] | None = None,
    preparation: Mapping[str, str] | None = None,
    section: str | None = None,
    keep_as: str | None = None,
    key_added: str | None = None,
    progress: bool | None = None,
    **settings: Unpack[CosmosSettings],
) -> ResultUpdate:
    """Prepare each modality, train COSMOS, and find domains and pseudotime.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    n_domains
        The exact number of domains. Without it and `resolution`, it is chosen from the data.
    resolution
        A Leiden resolution, in place of `n_domains`.
    root
        The name of the cell where pseudotime starts.
    seed
        The random seed.
    preset
        "default", "paper" for the published settings, or "averaging" for neighbour averaging with
        no training.
    modalities
        The modalities to train on; all by default.
    preparation
        A kind from `nc.pp.KINDS` for any modality whose detected kind is wrong.
    section
        A column of `obs` that identifies several sections, as for `nc.set_sections`. They get
        shared domains, with batch effects corrected.
    keep_as
        The name of a kept run to write or replace, in place of the current results.
    key_added
        The prefix of the results, in place of "cosmos": "mine" gives `obs["mine_domain"]`,
        `obsm["X_mine"]` and so on. It excludes `keep_as`.
    progress
        Whether to show a progress bar; by default, only on a terminal.
    **settings
        The other fields of `CosmosParams`, listed below. They override the preset.

    Other Parameters
    ----------------
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" uses CUDA if it works. Default: `"auto"`.
    smoothing
        The rounds of neighbour averaging at which domains are found. By default it is chosen from
        the data, and recorded in `uns["cosmos"]["smoothing"]`. Default: `None`.
    correct_sections
        Whether to remove batch effects between sections. Default: `True`.
    sample_cells
        A larger tissue is trained on this many cells a step, and its weights and pseudotime are
        interpolated from this many. Default: `10000`.
    n_variable_genes
        The number of most variable genes to keep; 0 keeps all. Default: `3000`.
    n_components
        The components of each modality. 0 trains on the full matrix, except for peaks and corrected
        sections, which then get 50. Default: `50`.
    standardize
        Whether to scale features to unit variance before the components. Default: `True`.
    spatial_inputs
        Whether to remove the effect of depth, scale each input by its spatial autocorrelation, and
        give no weight to a modality without any. Default: `True`.
    n_neighbors
        The neighbours of each cell in the spatial graph. Default: `6`.
    graph
        "symmetric" or "directed". Default: `"symmetric"`.
    alpha
        The weight of the spatial penalty. Default: `0.1`.
    reconstruction
        The weight of the loss that reconstructs the smoothed factors. Default: `10`.
    start
        The initialisation: "components", near neighbour averaging, or "random". Default:
        `"components"`.
    width
        The channels of each encoder. Default: `32`.
    n_models
        The number of models whose embeddings are concatenated. Default: `1`.
    learning_rate
        The step size of Adam. Default: `0.01`.
    full_rate_cells
        With fewer cells, the learning rate is reduced in proportion. Default: `2000`.
    wnn_epoch
        The latest epoch after which modality weights are computed. Default: `20`.
    patience_before_wnn
        Weights are computed early after more than this many epochs without a lower loss. Default:
        `10`.
    max_epochs
        The maximum number of epochs; 0 trains nothing. Default: `40`.
    min_epochs
        The number of epochs before early stopping applies. Default: `30`.
    patience_after_wnn
        Training stops after more than this many epochs without a lower loss. Default: `10`.
    wnn_neighbors
        The neighbours, including the cell, that determine modality weights. Default: `20`.
    clustering
        "mixture", "kmeans" or "leiden". A `resolution` always uses Leiden. Default: `"mixture"`.
    border_cost
        The strength of the Potts prior that refines the mixture's borders; 0 skips refinement.
        Default: `10`.
    leiden_neighbors
        The neighbours in the Leiden graph. Default: `50`.
    pseudotime_neighbors
        The neighbours in the diffusion graph. Default: `20`.

    Notes
    -----
    Writes `obs["cosmos_domain"]`, `obs["cosmos_domain_confidence"]`,
    `obs["cosmos_weight_<modality>"]`, `obs["cosmos_pseudotime"]`, `obsm["X_cosmos"]`,
    `obsm["X_cosmos_inputs"]`, `uns["cosmos"]` and `uns["cosmos_domain_colors"]`, replacing an
    earlier run's. An error leaves the tissue unchanged.

    Examples
    --------
    >>> tissue = nc.datasets.synthetic_tissue()
    >>> nc.tl.cosmos(tissue, n_domains=6)
    >>> nc.tl.cosmos(tissue, modalities=["rna"], n_neighbors=10, key_added="rna_only")
    """
    report_progress("Checking", 0)
    params = CosmosParams.from_preset(
        preset, n_domains=n_domains, resolution=resolution, root=root, seed=seed, **settings
    )
    prefix = check_key_added(tissue, key_added, RECORD)
    if keep_as is not None and (prefix != RECORD or not keep_as.strip()):
        raise CosmosError(f"keep_as={keep_as!r} must be a name, and excludes key_added.")
    preparation = preparation or {}
    names = select_modalities(tissue, modalities, preparation)
    cells, spatial_index = select_cells(tissue, names, section)
    check_request(cells, params)
    check_memory([tissue.mod[name] for name in names], spatial_index, params)

    kinds = {name: preparation.get(name) or detect(tissue.mod[name], name) for name in names}
    assays = [
        build_modality(
            tissue.mod[name], cells, name, kind, describe_origin([name], get_source_paths(tissue))
        )
        for name, kind in kinds.items()
    ]
    roots = _find_roots(cells, params)

    report_progress("Starting", 0)
    from ..core.cosmos.pipeline import run_cosmos

    output = run_cosmos(assays, spatial_index, params, roots, run_leiden)
    for name in np.array(names)[~output.fit.weights.numpy().any(axis=0)]:
        warn(f"{name} has no more spatial pattern than permuted cells, so has no weight.")
    if not output.has_pattern:
        warn("The tissue has no spatial pattern apart from depth, so any domains are noise.")
    result = build_result(output, cells, names, name_domains(output.domains), params)
    return replace(result, prefix=prefix, kept_run_name=keep_as, section=section)


@operation(reads=[EMBEDDING])
def domains(
    tissue: MuData,
    *,
    n_domains: int | None = None,
    resolution: float | None = None,
    key_added: str | None = None,
    progress: bool | None = None,
) -> ResultUpdate:
    """Cluster the trained embedding again, without training.

    A new number cuts the run's hierarchy at another level. Domains whose cells do not change keep
    their names and colours.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    n_domains
        The exact number of domains. Without it and `resolution`, it is chosen from the data.
    resolution
        A Leiden resolution, in place of `n_domains`.
    key_added
        The prefix of the results, in place of "cosmos". The run with this prefix is used if there
        is one, and otherwise the default run.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Notes
    -----
    Writes `obs["cosmos_domain"]`, `obs["cosmos_domain_confidence"]` and
    `uns["cosmos_domain_colors"]`, and updates `uns["cosmos"]`.

    Examples
    --------
    >>> nc.tl.domains(tissue, n_domains=3, key_added="coarse")
    """
    prefix = check_key_added(tissue, key_added, RECORD)
    run = select_run(tissue, prefix)
    params = get_recorded_params(tissue, run.prefix)
    params = replace(params, n_domains=n_domains, resolution=resolution)
    cells, embedding = _get_checked_embedding(tissue, run.embedding)
    check_request(cells, replace(params, root=None))
    hierarchy, record = get_hierarchy(get_run_record(tissue, run.prefix), embedding), {}
    is_cut = params.clustering == "mixture" and resolution is None
    if is_cut and hierarchy is not None and (n_domains or 1) <= len(hierarchy):
        labels, confidence = hierarchy.find_domains(n_domains or hierarchy.suggest_count())
    else:
        labels, confidence, hierarchy = _cluster_run(tissue, run, cells, embedding, params)
        record = record_hierarchy(hierarchy, embedding) if run.prefix == prefix else {}
    if run.domain in tissue.obs:
        previous = pd.Categorical(tissue.obs[run.domain].loc[cells])
        named, colors = inherit_names(labels, previous, get_colors(tissue, run.domain))
    else:
        named, colors = name_domains(labels), None
    obs = pd.DataFrame({DOMAIN: named, CONFIDENCE: confidence}, cells)
    if run.prefix == prefix and GUIDED in get_run_record(tissue, prefix):
        record |= {GUIDED: {}}
    settings = {"n_domains": params.n_domains, "resolution": params.resolution}
    return CosmosUpdate(obs, settings, record, colors=colors, prefix=prefix)


@operation(reads=["{embedding}"])
def pseudotime(
    tissue: MuData,
    *,
    root: str | None = None,
    root_in: Where | None = None,
    embedding: str = EMBEDDING,
    key_added: str | None = None,
    progress: bool | None = None,
) -> ResultUpdate:
    """Compute pseudotime again, without training.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    root
        The name of the cell where pseudotime starts.
    root_in
        In place of `root`, a selection as for `nc.tl.select`, whose outermost cell is the root.
    embedding
        A key of `obsm`, or a modality's as in "rna:X_pca".
    key_added
        The prefix of the results, in place of "cosmos". The run with this prefix is used if there
        is one, and otherwise the default run.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Notes
    -----
    Writes `obs["cosmos_pseudotime"]`, from 0 at the root to 1, and updates `uns["cosmos"]`.
    Unreachable cells get NaN. Another `embedding` writes `obs["<embedding>_pseudotime"]`, or
    `obs["<key_added>_pseudotime"]`.

    Examples
    --------
    >>> nc.tl.pseudotime(tissue, root_in={"cosmos_domain": "1"})
    """
    if root is not None and root_in is not None:
        raise CosmosError("Give root or root_in, and not both.")
    prefix, params = check_key_added(tissue, key_added, RECORD), CosmosParams()
    if is_run := embedding == EMBEDDING:
        run = select_run(tissue, prefix)
        params, embedding = get_recorded_params(tissue, run.prefix), run.embedding
    params = replace(params, root=root)
    cells, points = _get_checked_embedding(tissue, embedding)
    check_request(cells, replace(params, n_domains=None))
    candidates = (
        None if root_in is None else tissue.obs_names[compute_nonempty_mask(tissue, root_in)]
    )
    spatial_index, roots = (
        build_spatial_index(tissue, cells),
        _find_roots(cells, params, candidates),
    )
    from ..core.cosmos.pipeline import find_pseudotime

    times, root_index = find_pseudotime(points, spatial_index, roots, params)
    if not is_run:
        column = ResultKeys(prefix).pseudotime if key_added else get_pseudotime_column(embedding)
        return FunctionUpdate(lambda target: setitem(target.obs, column, pd.Series(times, cells)))
    root_name = str(cells[root_index])
    settings = {"root": root if candidates is None else root_name}
    return CosmosUpdate(
        pd.DataFrame({PSEUDOTIME: times}, cells), settings, {"root": root_name}, prefix=prefix
    )


@operation()
def stability(
    tissue: MuData, embedding: str = EMBEDDING, *, progress: bool | None = None
) -> pd.DataFrame:
    """Compare the numbers of domains from 2 to 20.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    embedding
        A key of `obsm`, or a modality's as in "rna:X_pca".
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    For each number of domains: its `stability`, the mean confidence; the spatial variance that it
    has `explained`, relative to the best number; and whether it is the `suggested` one, which is
    used when none is given.
    """
    hierarchy: Hierarchy | None
    if embedding == EMBEDDING and is_trained(tissue):
        hierarchy = find_hierarchy(tissue)
    else:
        points = _get_checked_embedding(tissue, embedding)[1]
        from ..core.cosmos.pipeline import find_domains

        hierarchy = find_domains(points, CosmosParams()).hierarchy
    assert hierarchy is not None, "an automatic count builds the hierarchy"
    counts = pd.RangeIndex(2, min(len(hierarchy), MAX_SUGGESTED_COUNT) + 1, name="domains")
    confidences = []
    for count in counts:
        report_progress("Trying numbers of domains", count / MAX_SUGGESTED_COUNT)
        confidences.append(hierarchy.find_domains(count)[1].mean())
    explained = hierarchy.explained[:MAX_SUGGESTED_COUNT].clip(0)
    columns = {
        "stability": np.array(confidences, float),
        "explained": explained[1:] / (explained.max() or 1),
        "suggested": counts == hierarchy.suggest_count(),
    }
    return pd.DataFrame(columns, counts)


def find_hierarchy(tissue: MuData, min_count: int | None = None) -> Hierarchy:
    """Return the default run's hierarchy, built again if it is stale or below `min_count`."""
    cells, points = _get_checked_embedding(tissue, EMBEDDING)
    params = replace(get_recorded_params(tissue), n_domains=min_count, resolution=None)
    hierarchy = get_hierarchy(get_run_record(tissue), points)
    if hierarchy is None or len(hierarchy) < (min_count or 0):
        params = replace(params, clustering="mixture") if min_count else params
        hierarchy = _cluster_run(tissue, ResultKeys(), cells, points, params)[2]
    assert hierarchy is not None, "an automatic count builds the hierarchy"
    return hierarchy


def get_pseudotime_column(embedding: str) -> str:
    return PSEUDOTIME if embedding == EMBEDDING else f"{embedding.replace('/', '_')}_pseudotime"


def _cluster_run(
    tissue: MuData, run: ResultKeys, cells: pd.Index, embedding: np.ndarray, params: CosmosParams
) -> tuple[np.ndarray, np.ndarray, Hierarchy | None]:
    from ..core.cosmos.pipeline import find_domains

    record, own = get_run_record(tissue, run.prefix), tissue.obsm.get(run.inputs)
    return find_domains(
        embedding,
        replace(params, smoothing=record.get(SMOOTHING)),
        build_spatial_index(tissue, cells),
        None if own is None else own[tissue.obs_names.get_indexer(cells)],
        run_leiden,
        has_pattern=bool(record.get(HAS_PATTERN, True)),
    )


def _find_roots(
    cells: pd.Index, params: CosmosParams, candidates: pd.Index | None = None
) -> np.ndarray | None:
    candidates = candidates if params.root is None else pd.Index([params.root])
    roots = None if candidates is None else np.flatnonzero(cells.isin(candidates))
    if roots is not None and len(roots) == 0:
        raise CosmosError("root_in selects no cell of the embedding, so none can be the root.")
    return roots


def _get_checked_embedding(tissue: MuData, key: str) -> tuple[pd.Index, np.ndarray]:
    cells, embedding = get_embedding(tissue, key)
    if len(cells) < MIN_CELL_COUNT:
        raise CosmosError(
            f"embedding={key!r} has only {len(cells)} cells; at least {MIN_CELL_COUNT} are needed."
        )
    return cells, embedding

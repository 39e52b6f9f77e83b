"""Fit domains to a few annotated cells, and suggest where to annotate next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..core.guided.correction import correct_labels
from ..core.guided.fitting import GuidedFit, fit_labels, seed_unannotated_clusters
from ..core.guided.strokes import Annotations
from ..core.guided.suggestion import suggest_cells
from ..core.progress import progress_range, report_progress
from ..data.annotations import ANNOTATION, AnnotationSource, get_annotations, resolve_annotations
from ..data.columns import MAX_CATEGORY_COUNT, get_colors
from ..data.hidden_labels import set_hidden_labels
from ..data.palette import build_palette
from ..data.records import set_record
from ..data.tissue import (
    CONFIDENCE,
    CURATED,
    DOMAIN,
    EMBEDDING,
    RECORD,
    ResultKeys,
    get_run_record,
    get_undo_history,
    make_unused_name,
    set_undo_history,
)
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from .guided_features import TissueFeatures, get_tissue_features
from .kept_runs import get_run_keys, keep_run, restore_run
from .spatial_domains import GUIDED

# Keys of the guided record: the kept run that holds the earlier domains, and the mode.
EARLIER_RUN, CORRECT_LOCALLY = "earlier_run", "correct_locally"


@dataclass(frozen=True, eq=False)
class GuidedUpdate(ResultUpdate):
    obs: pd.DataFrame
    colors: list[str]
    record: dict[str, Any]

    def commit(self, tissue: MuData) -> None:
        is_local = self.record[CORRECT_LOCALLY]
        earlier_run = _find_earlier_run(tissue, is_local=is_local) or _keep_domains(tissue)
        if not (is_local or get_guided_record(tissue)):
            set_hidden_labels(tissue, DOMAIN, [])
        set_undo_history(tissue, [each for each in get_undo_history(tissue) if each.key != DOMAIN])
        for column, values in self.obs.reindex(tissue.obs_names).items():
            tissue.obs[column] = values
        tissue.uns[ResultKeys().colors] = self.colors
        guided = {GUIDED: self.record | {EARLIER_RUN: earlier_run}, CURATED: False}
        set_record(tissue.uns, RECORD, get_run_record(tissue) | guided)
        _set_annotation_colors(tissue, self.colors)


@operation(reads=[EMBEDDING, DOMAIN])
def fit_guided_domains(
    tissue: MuData,
    annotations: AnnotationSource,
    *,
    n_domains: int | None = None,
    correct_locally: bool = False,
    progress: bool | None = None,
) -> ResultUpdate:
    """Extend a few annotated cells to domains of the whole tissue, after `cosmos`.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    annotations
        A Series of names indexed by cell, the name of a partly filled column of `obs`, or a
        mapping from names to selections as for `nc.tl.select`. They replace any earlier ones.
    n_domains
        The total number of domains. Those beyond the annotated names are found without guidance,
        and numbered. By default every cell gets one of the names.
    correct_locally
        Whether to keep the present domains, and change them only around the annotations that
        contradict them. It excludes `n_domains`.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Notes
    -----
    Writes `obs["cosmos_domain"]`, `obs["cosmos_domain_confidence"]`, `obs["cosmos_annotation"]`,
    their colours, and `uns["cosmos"]["guided"]`. Its `"accuracy"` is cross-validated over whole
    strokes, and is NaN unless a name has two. The earlier domains are kept as a run, once. An
    error leaves the tissue unchanged.

    Examples
    --------
    >>> nc.tl.fit_guided_domains(tissue, {"Tumour": tumour_cells, "Stroma": polygon})
    >>> nc.tl.fit_guided_domains(tissue, nc.io.read_annotations(tissue, "qupath.geojson"))
    """
    get_run_record(tissue)
    annotated = resolve_annotations(tissue, annotations)
    _check_domain_count(n_domains, len(annotated.categories), correct_locally=correct_locally)
    with progress_range(0, 0.7, "Preparing features"):
        features = get_tissue_features(tissue)
    for name in annotated.categories.difference(annotated[features.rows].dropna().unique()):
        raise CosmosError(f"No cell that is annotated as {name!r} is in the COSMOS embedding.")

    report_progress("Fitting the annotations", 0.7)
    with progress_range(0.7, 1):
        if correct_locally:
            fit, names, strokes = _correct_domains(tissue, features, annotated)
        else:
            fit, names, strokes = _classify_cells(tissue, features, annotated, n_domains)
    codes, confidence = np.full(tissue.n_obs, -1), np.full(tissue.n_obs, np.nan, np.float32)
    codes[features.rows], confidence[features.rows] = fit.labels, fit.confidence
    rows = np.flatnonzero(annotated.codes >= 0)
    codes[rows], confidence[rows] = _encode(annotated[rows], names), 1
    used_names = pd.Index(names)[np.bincount(codes + 1, minlength=len(names) + 1)[1:] > 0]
    order = names if correct_locally else dict.fromkeys([*annotated.categories, *names])
    categories = [name for name in order if name in used_names]
    domains = pd.Categorical.from_codes(codes, names).set_categories(categories)
    obs = {DOMAIN: domains, CONFIDENCE: confidence, ANNOTATION: annotated}
    record = {
        "accuracy": np.nan if fit.accuracy is None else fit.accuracy,
        "stroke_count": len(np.unique(strokes.strokes)),
        "tested_stroke_count": fit.tested_stroke_count,
        "n_domains": int(n_domains or 0),
        CORRECT_LOCALLY: bool(correct_locally),
    }
    colors = choose_colors(tissue, categories)
    return GuidedUpdate(pd.DataFrame(obs, tissue.obs_names), colors, record)


@operation(reads=[DOMAIN])
def clear_annotations(tissue: MuData) -> ResultUpdate:
    """Delete the annotations, and restore the domains from before the guided fit.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Notes
    -----
    Deletes `obs["cosmos_annotation"]`. The restored run also remains a kept one.
    """

    def clear(target: MuData) -> None:
        if (name := get_guided_record(target).get(EARLIER_RUN)) in get_run_keys(target):
            restore_run(target, name)
        if ANNOTATION in target.obs:
            del target.obs[ANNOTATION]
        target.uns.pop(f"{ANNOTATION}_colors", None)

    get_run_record(tissue)
    return FunctionUpdate(clear)


@operation()
def suggest_annotations(tissue: MuData, count: int = 5) -> pd.DataFrame:
    """Suggest the cells around which an annotation would help most.

    They stand for much uncertain tissue that is unlike the annotated cells.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    count
        The number of suggestions. Each assumes that the earlier ones get annotated.

    Returns
    -------
    A row for each cell, best first: `x` and `y` as in `nc.coordinates`, its present `domain` and
    `confidence`, and its `benefit`, the fraction of the remaining uncertainty that it addresses.
    """
    if not isinstance(count, Integral) or count < 1:
        raise CosmosError(f"count must be a positive integer, not {count!r}.")
    features = get_tissue_features(tissue)
    confidence = _get_confidence(tissue, ResultKeys())[features.rows]
    is_annotated = get_annotations(tissue).codes[features.rows] >= 0
    indices, benefits = suggest_cells(
        features.feature_map.features, is_annotated, confidence, count
    )
    domains = tissue.obs[DOMAIN].iloc[features.rows[indices]]
    x, y = features.feature_map.space.xy[indices].T
    columns = {"domain": domains, "confidence": confidence[indices], "benefit": benefits}
    return pd.DataFrame({"x": x, "y": y} | columns, domains.index).rename_axis("cell")


def get_guided_record(tissue: MuData) -> Mapping[str, Any]:
    """Return the record of the fit behind the present domains; empty if they are unguided."""
    return get_run_record(tissue).get(GUIDED, {})


def get_renamed_annotations(tissue: MuData) -> pd.Categorical:
    """Return the annotations under the names that their cells have after edits of the domains."""
    annotations = get_annotations(tissue)
    if not (get_guided_record(tissue) and get_run_record(tissue).get(CURATED)):
        return annotations
    return pd.Categorical(tissue.obs[DOMAIN].where(annotations.codes >= 0))


def describe_guided_fit(tissue: MuData) -> str:
    """Describe the strokes and their accuracy in one line; empty for unguided domains."""
    if not (record := get_guided_record(tissue)):
        return ""
    strokes = f"{record['stroke_count']} stroke{'' if record['stroke_count'] == 1 else 's'}"
    if record[CORRECT_LOCALLY]:
        return f"{strokes} on the run {record[EARLIER_RUN]!r}."
    if np.isnan(record["accuracy"]):
        return f"{strokes}. With two names, a second stroke of either gives an accuracy."
    tested_count, accuracy = record["tested_stroke_count"], record["accuracy"]
    return f"{strokes}. Accuracy on {tested_count} left out in turn: {accuracy:.0%}."


def choose_colors(tissue: MuData, names: Sequence[str]) -> list[str]:
    """Return the colour of each name: that of the domain with this name, or else an unused one."""
    present = map(str, tissue.obs[DOMAIN].astype("category").cat.categories)
    colors = dict(zip(present, get_colors(tissue, DOMAIN), strict=False))
    used = {colors[name] for name in names if name in colors}
    unused = (color for color in build_palette(2 * len(names)) if color not in used)
    return [colors.get(name) or next(unused) for name in names]


def _check_domain_count(n_domains: int | None, name_count: int, *, correct_locally: bool) -> None:
    if n_domains is None:
        return
    if correct_locally:
        raise CosmosError(f"n_domains={n_domains!r} excludes correct_locally.")
    if not isinstance(n_domains, Integral) or not name_count <= n_domains <= MAX_CATEGORY_COUNT:
        raise CosmosError(
            f"n_domains={n_domains!r} must be an integer from the {name_count} annotated names "
            f"to {MAX_CATEGORY_COUNT}."
        )


def _classify_cells(
    tissue: MuData, features: TissueFeatures, annotated: pd.Categorical, n_domains: int | None
) -> tuple[GuidedFit, list[str], Annotations]:
    # Sorted, so that the order in which the names were given cannot matter.
    names, feature_map = sorted(annotated.categories), features.feature_map
    labels = _encode(annotated, names)[features.rows]
    strokes = Annotations.from_labels(labels, feature_map)
    if n_domains is None or n_domains == len(names):
        return fit_labels(feature_map, strokes), names, strokes
    extra_count = n_domains - len(names)
    # One name can claim three clusters, which may exceed the run's own hierarchy.
    for min_count in None, min(n_domains + 2 * len(names), MAX_CATEGORY_COUNT, len(labels)):
        hierarchy = features.get_hierarchy(tissue, min_count)
        if (
            seeded := seed_unannotated_clusters(labels, strokes, hierarchy, extra_count)
        ) is not None:
            break
    else:
        raise CosmosError(
            f"n_domains={n_domains} needs {extra_count} clusters without annotations, and the "
            "embedding has fewer; lower n_domains."
        )
    numbers = (name for number in count(1) if (name := str(number)) not in names)
    fit = fit_labels(feature_map, Annotations.from_labels(seeded, feature_map), len(names))
    return fit, [*names, *islice(numbers, extra_count)], strokes


def _correct_domains(
    tissue: MuData, features: TissueFeatures, annotated: pd.Categorical
) -> tuple[GuidedFit, list[str], Annotations]:
    run_name = _find_earlier_run(tissue, is_local=True)
    run = ResultKeys(get_run_keys(tissue)[run_name] if run_name else RECORD)
    domains = pd.Categorical(tissue.obs[run.domain]).rename_categories(str)
    names = list(dict.fromkeys([*domains.categories, *annotated.categories]))
    labels = _encode(annotated, names)[features.rows]
    strokes = Annotations.from_labels(labels, features.feature_map)
    before = domains.codes[features.rows].astype(int), _get_confidence(tissue, run)[features.rows]
    return GuidedFit(*correct_labels(features.feature_map, strokes, *before)), names, strokes


def _encode(values: pd.Categorical, names: Sequence[str]) -> np.ndarray:
    # The codes may be int8, which the labels of further domains would overflow.
    return values.set_categories(names).codes.astype(np.int16)


def _get_confidence(tissue: MuData, run: ResultKeys) -> np.ndarray:
    if run.confidence not in tissue.obs:
        return np.zeros(tissue.n_obs, np.float32)
    return tissue.obs[run.confidence].to_numpy(np.float32, na_value=0)


def _find_earlier_run(tissue: MuData, *, is_local: bool) -> str | None:
    """Return the kept run from which a new fit continues, unless the present domains need keeping.

    They do if they are unguided or edited, or if a local correction starts from them.
    """
    record = get_guided_record(tissue)
    if not record or get_run_record(tissue).get(CURATED):
        return None
    if (name := record[EARLIER_RUN]) not in get_run_keys(tissue):
        # The user removed that run. Only a correction needs another.
        return None if is_local else name
    return name if bool(record[CORRECT_LOCALLY]) == is_local else None


def _keep_domains(tissue: MuData) -> str:
    """Keep the present results as a run, unless one already holds them, and return its name."""
    kept_runs, record = get_run_keys(tissue), get_run_record(tissue)
    for name, key in kept_runs.items():
        run = ResultKeys(key)
        if tissue.obs[run.domain].equals(tissue.obs[DOMAIN]) and np.array_equal(
            tissue.obsm[run.embedding], tissue.obsm[EMBEDDING], equal_nan=True
        ):
            return name
    stem = "curated" if record.get(CURATED) else "guided" if record.get(GUIDED) else "unguided"
    keep_run(tissue, name := make_unused_name(stem, kept_runs))
    if record.get(CURATED):
        warn(f"The edited domains are kept as the run {name!r}.")
    return name


def _set_annotation_colors(tissue: MuData, domain_colors: Sequence[str]) -> None:
    colors = dict(zip(tissue.obs[DOMAIN].cat.categories, domain_colors, strict=True))
    names = tissue.obs[ANNOTATION].cat.categories
    tissue.uns[f"{ANNOTATION}_colors"] = [colors[name] for name in names]

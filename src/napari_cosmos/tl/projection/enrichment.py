"""Local enrichment test of a marked reference population around each tissue cell."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData
from natsort import natsorted

from ...core.centered_matrix import split_row_blocks
from ...core.errors import CosmosError
from ...core.progress import progress_range, report_progress
from ...core.settings import PRESETS, Setting
from ...data.tissue import ENRICHMENT, PROJECTED, PROJECTION, check_key_added
from ...operations.operation import FunctionUpdate, ResultUpdate, operation
from .imputation import load_all_references
from .labels import convert_to_text
from .normalized_sources import NormalizedSource
from .record import (
    get_projected_cells,
    get_projection_record,
    get_recorded_request,
    list_references,
)
from .sources import Data, build_sources

PAPER_NEIGHBOR_COUNT = 1000
MAX_NEIGHBOR_FRACTION = 0.1
MIN_CELL_COUNT = 50
FDR_THRESHOLD = 0.05
CALL_COLORS = {"enriched": "#d55e00", "depleted": "#0072b2", "neither": "#bbbbbb"}
BOOLEAN_VALUES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@operation(reads=[PROJECTED])
def enrichment(
    tissue: MuData,
    *,
    sample: str,
    condition: str,
    marked: str | tuple[str, Any],
    case: Any = None,
    n_neighbors: int | None = None,
    preset: str = "default",
    references: Mapping[str, Data] | None = None,
    key_added: str | None = None,
    progress: bool | None = None,
) -> ResultUpdate:
    """Map where a marked population is enriched or depleted in one of two conditions.

    Parameters
    ----------
    tissue
        A MuData or an AnnData with the default result of `project`.
    sample, condition
        Columns of the references' `obs`. Each condition needs at least two samples.
    marked
        A Boolean column, or a pair of a column and the value that marks a cell.
    case
        The condition in which enrichment is positive; by default the last in sort order.
    n_neighbors
        Neighbors per sample; by default the smaller of 1,000 and a tenth of the smallest sample.
    preset
        "default" adjusts for the logit of each sample's marked fraction. "paper" adjusts for the
        fraction itself, which gives false positives when the fractions differ widely.
    references
        The references by name. Required only if they are neither cached nor at their saved paths.
    key_added
        The prefix of the written keys, instead of "stabmap". It does not select the input, which
        is always the default projection.
    progress
        Whether to show a progress bar; by default only on a terminal.

    Notes
    -----
    Writes these fields:

    - `obs["stabmap_enrichment"]`: the log odds ratio.
    - `obs["stabmap_enrichment_p"]` and `obs["stabmap_enrichment_fdr"]`.
    - `obs["stabmap_enrichment_call"]`: "enriched", "depleted" or "neither", at an FDR of 0.05.
    - `uns["stabmap_enrichment_call_colors"]`.
    - `uns["stabmap"]["enrichment"]`: the arguments, only with the default prefix.

    Examples
    --------
    >>> nc.tl.project(tissue, {"chimeras": reference})
    >>> nc.tl.enrichment(tissue, sample="sample", condition="genotype", marked="tomato")
    """
    from scipy.special import logit
    from scipy.stats import false_discovery_control

    from ...core.stabmap.enrichment import count_marked_neighbors, fit_local_enrichment

    Setting("default", str, "", "", choices=PRESETS).validate("preset", preset)
    key = f"{check_key_added(tissue, key_added, PROJECTION)}_enrichment"
    column, value = (marked, None) if isinstance(marked, str) else marked
    with progress_range(0, 0.05):
        normalized = load_all_references(tissue, build_sources(references or {}))
    cells, coordinates = _collect_annotated_cells(tissue, [sample, condition, column], normalized)
    cells["marked"] = _parse_marker_column(cells["marked"], column, value)
    samples = cells.groupby(["reference", "sample"])
    design = samples.agg(
        condition=("condition", "first"), fraction=("marked", "mean"), size=("marked", "size")
    )
    case = _validate_design(design, samples["condition"].nunique(), condition, case)
    min_size = int(design["size"].min())
    setting = Setting(None, int, "", "", limits=(1, min_size))
    default_count = min(PAPER_NEIGHBOR_COUNT, int(MAX_NEIGHBOR_FRACTION * min_size))
    n_neighbors = setting.validate("n_neighbors", n_neighbors) or default_count

    names, embedding = get_projected_cells(tissue)
    is_marked = cells["marked"].to_numpy(bool)
    rows = [samples.indices[sample_key] for sample_key in design.index]
    metric = get_recorded_request(tissue).params.metric
    sample_cells = [(coordinates[r], is_marked[r]) for r in rows]
    with progress_range(0.05, 0.9):
        counts = count_marked_neighbors(embedding, sample_cells, n_neighbors, metric)
    covariate = design["fraction"].to_numpy(float)
    is_case = (design["condition"] == case).to_numpy()
    if preset != "paper":
        # The model is linear in the logit; a raw fraction would bias the condition's effect.
        covariate = logit(covariate.clip(0.5 / min_size, 1 - 0.5 / min_size))
    effects, p_values = np.empty((2, len(names)))
    for block in split_row_blocks(len(names), 50 * len(design)):
        result = fit_local_enrichment(counts[block], n_neighbors, covariate, is_case)
        effects[block], p_values[block] = result
        report_progress("Testing", 0.9 + 0.1 * block.start / len(names))
    fdr = false_discovery_control(p_values)
    codes = np.where(fdr < FDR_THRESHOLD, effects < 0, 2)
    calls = pd.Categorical.from_codes(codes, list(CALL_COLORS))
    results = {"": effects, "_p": p_values, "_fdr": fdr, "_call": calls}
    obs = pd.DataFrame({key + suffix: values for suffix, values in results.items()}, names)
    settings = {"sample": sample, "condition": condition, "case": case, "n_neighbors": n_neighbors}
    settings |= {"marked": [column, str(value)], "preset": preset}

    def write_enrichment(target: MuData) -> None:
        for name, values in obs.items():
            target.obs[name] = values
        target.uns[f"{key}_call_colors"] = list(CALL_COLORS.values())
        if key == ENRICHMENT:
            record = get_projection_record(target) | {"enrichment": json.dumps(settings)}
            target.uns[PROJECTION] = record

    return FunctionUpdate(write_enrichment)


def describe_enrichment(tissue: MuData) -> str | None:
    """Summarize the enrichment test of the default projection, if it has one."""
    settings = json.loads(get_projection_record(tissue).get("enrichment", "{}"))
    if not settings or f"{ENRICHMENT}_call" not in tissue.obs:
        return None
    calls = tissue.obs[f"{ENRICHMENT}_call"]
    enriched, depleted, _ = ((calls == call).sum() for call in CALL_COLORS)
    return (
        f"In {settings['case']}, marked cells are enriched at {enriched:,} cells of the "
        f"tissue and depleted at {depleted:,} (FDR under {FDR_THRESHOLD}, "
        f"{settings['n_neighbors']:,} neighbours from each sample)."
    )


def _collect_annotated_cells(
    tissue: MuData, columns: list[str], normalized: Mapping[str, NormalizedSource]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the reference cells with a value in all three `columns`, and their coordinates."""
    tables, coordinates, available = [], [], []
    for reference in list_references(tissue):
        source = normalized[reference.name].source
        available += source.list_column_names()
        if set(columns) <= set(source.list_column_names()):
            values = (convert_to_text(source.get_column(column)) for column in columns)
            table = pd.DataFrame(dict(zip(("sample", "condition", "marked"), values, strict=True)))
            tables.append(table.dropna().assign(reference=reference.name))
            coordinates.append(reference.coordinates[table.notna().all(axis=1)])
    if not sum(map(len, tables)):
        raise CosmosError(
            f"No reference has values in all of the columns {', '.join(map(repr, columns))}; "
            f"their columns are {', '.join(map(repr, dict.fromkeys(available))) or 'none'}."
        )
    return pd.concat(tables, ignore_index=True), np.vstack(coordinates)


def _parse_marker_column(values: pd.Series, column: str, value: Any) -> pd.Series:
    is_marked = values.str.lower().map(BOOLEAN_VALUES) if value is None else values == str(value)
    examples = ", ".join(map(repr, natsorted(values.unique())[:8]))
    if is_marked.isna().any() or not is_marked.any():
        raise CosmosError(f"marked must be ({column!r}, value), with a value such as {examples}.")
    if is_marked.all():
        raise CosmosError(f"marked={column!r} selects every cell; the test needs unmarked cells.")
    return is_marked.astype(bool)


def _validate_design(design: pd.DataFrame, counts: pd.Series, condition: str, case: Any) -> str:
    for _, name in counts.index[counts > 1]:
        raise CosmosError(f"The sample {name!r} has cells of more than one {condition!r}.")
    sizes = design["condition"].value_counts()
    names = natsorted(sizes.index)
    if len(names) != 2:
        raise CosmosError(f"condition={condition!r} must have 2 values, not {len(names)}.")
    if sizes.min() < 2:
        raise CosmosError(f"The condition {sizes.idxmin()!r} has 1 sample; the minimum is 2.")
    if (min_size := design["size"].min()) < MIN_CELL_COUNT:
        _, name = design["size"].idxmin()
        raise CosmosError(f"Sample {name!r} has {min_size} cells; the minimum is {MIN_CELL_COUNT}.")
    fractions = design["fraction"]
    if fractions.nunique() > 1 and (fractions.groupby(design["condition"]).nunique() == 1).all():
        raise CosmosError(f"The marked fraction is collinear with condition={condition!r}.")
    if case is not None and str(case) not in names:
        raise CosmosError(f"case must be {names[0]!r} or {names[1]!r}, not {case!r}.")
    return names[1] if case is None else str(case)

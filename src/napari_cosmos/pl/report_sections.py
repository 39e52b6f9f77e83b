"""The report's sections on quality, conditions and spatial statistics."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure
from mudata import MuData

from .. import pp, tl
from ..core.errors import CosmosError
from ..data.columns import get_labels
from ..data.tissue import DOMAIN
from ..tl.ligand_receptor import Pairs
from ..tl.marker_tests import PSEUDOREPLICATION_CAVEAT
from ..tl.region_summary import list_result_labels
from ..tl.sample_design import order_groups
from ..tl.spatial_distances import BORDER_DISTANCE
from . import condition_figures, spatial_statistic_figures
from .colors import get_title

MAX_ROW_COUNT = 20


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None


def build_quality_sections(tissue: MuData) -> Iterator[Section]:
    medians = pp.calculate_qc_metrics(tissue, by_section=True)
    yield Section(
        "Quality", "The table has medians.", condition_figures.qc_metrics(tissue), medians
    )
    if len(filters := pp.list_filters(tissue)):
        yield Section("Quality filters", table=filters.fillna({"modality": ""}))


def build_condition_sections(
    tissue: MuData, condition: str, sample: str | None
) -> Iterator[Section]:
    """Compare each condition with the reference."""
    labels, text = get_labels(tissue, condition), "Samples are the replicates."
    levels = order_groups(list(map(str, labels.cat.remove_unused_categories().cat.categories)))
    if len(levels) < 2:
        raise CosmosError(f"condition={condition!r} needs two values, and has {len(levels)}.")
    for groups in ((tested, levels[0]) for tested in levels[1:]):
        suffix = f"by {condition}" + (f": {' over '.join(groups)}" if len(levels) > 2 else "")
        table = tl.compare_expression(tissue, condition, sample, groups=groups)
        rows = table[["log2_fold_change", "p", "fdr"]].head(MAX_ROW_COUNT)
        yield Section(f"Expression {suffix}", text, condition_figures.volcano(table), rows)
        for key in (key for key in list_result_labels(tissue) if tissue.obs[key].nunique() > 1):
            title = f"{get_title(key, tissue)} {suffix}"
            try:
                table = tl.compare_proportions(tissue, condition, sample, key=key, groups=groups)
            except CosmosError as error:  # a sample has no labelled cell
                yield Section(title, str(error))
            else:
                yield Section(title, text, condition_figures.sample_proportions(table), table)


def build_spatial_sections(tissue: MuData, pairs: Pairs | None) -> Iterator[Section]:
    figures, labels = spatial_statistic_figures, list_result_labels(tissue)
    # Cell types say more than domains about which cells meet.
    key = max(labels, key=lambda key: key != DOMAIN, default=None)
    try:
        table = tl.find_spatially_variable_features(tissue)
    except CosmosError as error:  # there are too few cells, or NaN values
        yield Section("Spatially variable features", str(error))
    else:
        yield Section("Spatially variable features", "", figures.spatially_variable_features(table))
    if key is not None and key != DOMAIN:
        with suppress(CosmosError):  # there are too few or too many labels
            table, largest = tl.compute_co_occurrence(tissue, key), tissue.obs[key].mode()[0]
            yield Section("Co-occurrence", "", figures.co_occurrence(table, largest))
    if pairs is not None:
        table = tl.score_ligand_receptor_pairs(tissue, pairs, key or DOMAIN)
        figure, rows = figures.ligand_receptor_pairs(table), table.head(MAX_ROW_COUNT)
        yield Section("Ligands and receptors", PSEUDOREPLICATION_CAVEAT, figure, rows)
    if key is not None and BORDER_DISTANCE in tissue.obs:
        with suppress(CosmosError):  # the remaining cells have no range of distances
            yield Section("Border profile", "", figures.border_profile(tissue, key))
    with suppress(CosmosError):  # no gene has a partner
        table = tl.correlate_modalities(tissue)
        yield Section("Agreement between modalities", "", figures.modality_correlations(table))

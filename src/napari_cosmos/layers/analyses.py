"""Each analysis that the panel offers, as the calls that make its table and its figure."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from mudata import MuData
from napari.layers import Points

from .. import io, pl, tl
from ..core.progress import progress_range, report_progress, split_progress
from ..data.columns import get_colors, get_labels, is_quantity
from ..data.regions import Where
from ..operations.calls import SPATIAL_PATH, TABLE, TISSUE, Call, Name, build_call
from ..pl.domain_figures import WEIGHT_CAUTION
from ..tl.marker_tests import PSEUDOREPLICATION_CAVEAT
from .call_history import CALL_HISTORY
from .execution import Job, bind_function, record_calls, record_geometry

# By title: the function, and its default number of markers for each label and modality.
GROUP_PLOTS: dict[str, tuple[Callable[..., Figure], int]] = {
    "Dot plot": (pl.dotplot, 3),
    "Violin": (pl.violin, 1),
    "Heat map": (pl.marker_heatmap, 5),
}


@dataclass(frozen=True)
class Analysis:
    title: str
    calls: Sequence[Call]
    """Calls that run before `figure`, and may assign `TABLE`."""
    figure: Call
    caption: str = ""
    label_keys: Sequence[str] = ()
    """The columns whose edits make the figure out of date."""
    shows_table: bool = True
    """Whether the table starts visible beside the figure."""

    @property
    def file_stem(self) -> str:
        return "-".join(re.findall(r"\w+", self.title.lower()))

    def record_calls(
        self,
        layer: Points,
        cells: pd.Index | None = None,
        suffix: str = ".pdf",
        **save_options: Any,
    ) -> None:
        record_geometry(layer, cells)
        record_calls(layer, self.calls, cells=cells)
        make_output = layer.metadata[CALL_HISTORY].make_output
        save_calls = [
            build_call(pl.save, self.figure, make_output(self.title, suffix), **save_options)
        ]
        if any(call.into == TABLE for call in self.calls):
            save_calls.append(build_call(io.write_table, TABLE, make_output(self.title, ".csv")))
        record_calls(layer, save_calls, cells=cells)


@dataclass(frozen=True, eq=False)
class AnalysisResult:
    analysis: Analysis
    tissue: MuData
    figure: Figure
    variables: Mapping[Name, Any]
    """The tissue and the results of the analysis's calls."""

    @property
    def table(self) -> pd.DataFrame | None:
        return self.variables.get(TABLE)

    def redraw_figure(self) -> AnalysisResult:
        """Return this result with a new figure, because the dock resizes the one that it shows."""
        return replace(self, figure=self.analysis.figure.run(dict(self.variables)))

    def is_outdated(self, tissue: MuData) -> bool:
        """Test whether `tissue` has other labels, or another order or other colors of them."""
        return any(
            key in tissue.obs
            and key in self.tissue.obs
            and not _has_same_labels(self.tissue, tissue, key)
            for key in self.analysis.label_keys
        )


def _has_same_labels(before: MuData, after: MuData, key: str) -> bool:
    if is_quantity(before.obs[key]) or is_quantity(after.obs[key]):
        return True
    old, new = get_labels(before, key), get_labels(after, key)
    new = new if new.index.equals(old.index) else new.reindex(old.index)
    has_same_order = old.cat.categories.equals(new.cat.categories)
    has_same_colors = get_colors(before, key) == get_colors(after, key)
    return has_same_order and has_same_colors and np.array_equal(old.cat.codes, new.cat.codes)


def bind_analysis(layer: Points, analysis: Analysis) -> Job[AnalysisResult]:
    def run_analysis(tissue: MuData) -> AnalysisResult:
        variables: dict[Name, Any] = {TISSUE: tissue}
        for call, fractions in split_progress(analysis.calls, 0, 0.8):
            with progress_range(*fractions):
                report_progress(analysis.title, 0)
                call.run(variables)
        report_progress("Drawing", 0.8)
        figure = analysis.figure.run(variables)
        return AnalysisResult(analysis, tissue, figure, variables)

    return bind_function(layer, run_analysis)


def build_markers(where: Where, against: Where | None) -> Analysis:
    table = build_call(tl.markers, TISSUE, where, against=against, into=TABLE)
    return Analysis("Markers", [table], build_call(pl.markers, TABLE), PSEUDOREPLICATION_CAVEAT)


def build_weights(key: str) -> Analysis:
    return Analysis(
        "Modality weights", [], build_call(pl.weights, TISSUE, key), WEIGHT_CAUTION, [key]
    )


def build_proportions(key: str) -> Analysis:
    table = build_call(tl.proportions, TISSUE, key, into=TABLE)
    return Analysis(
        "Proportions", [table], build_call(pl.proportions, TISSUE, key), label_keys=[key]
    )


def build_group_plot(title: str, features: Sequence[str], key: str) -> Analysis:
    """Build one of `GROUP_PLOTS`, of `features` or else of each label's top markers."""
    function, marker_count = GROUP_PLOTS[title]
    table = build_call(tl.group_means, TISSUE, list(features), key, into=TABLE)
    if not features:
        table = build_call(tl.domain_markers, TISSUE, key, top=marker_count, into=TABLE)
    figure = build_call(function, TISSUE, list(features) or TABLE, key)
    caption = "Click a feature to colour the tissue by it, or a label to select it."
    return Analysis(title, [table], figure, caption, [key], shows_table=False)


def build_composition(type_key: str, key: str) -> Analysis:
    table = build_call(tl.composition, TISSUE, type_key, key, into=TABLE)
    figure = build_call(pl.composition, TISSUE, type_key, key)
    caption = "Click a bar to colour the tissue by it, or a label to select it."
    return Analysis("Composition", [table], figure, caption, [type_key, key], shows_table=False)


def build_stability() -> Analysis:
    table = build_call(tl.stability, TISSUE, into=TABLE)
    caption = "Beyond the suggested number, a further domain explains under 5% more."
    return Analysis("Number of domains", [table], build_call(pl.stability, TABLE), caption)


def build_umap(color: str, embedding: str) -> Analysis:
    caption = "Draw around points to see them in the tissue. What you select there is shown here."
    return Analysis(
        "UMAP", [], build_call(pl.umap, TISSUE, color, embedding=embedding), caption, [color]
    )


def build_associated_features(key: str, max_p: float) -> Analysis:
    table = build_call(tl.associated_features, TISSUE, key, max_p=max_p, into=TABLE)
    figure = build_call(pl.heatmap, TISSUE, TABLE, key)
    return Analysis("Associated features", [table], figure, PSEUDOREPLICATION_CAVEAT)


def build_gene_sets(source_analysis: Analysis, sets: str, organism: str | None) -> Analysis:
    """Test `source_analysis` for enrichment. `organism` is None if `sets` is a file."""
    # Exported scripts store a Path relative to the script.
    source = Path(sets) if organism is None else sets
    table = build_call(tl.gene_sets, TISSUE, TABLE, source, organism=organism, into=TABLE)
    return Analysis("Gene sets", [*source_analysis.calls, table], build_call(pl.gene_sets, TABLE))


def build_contacts(key: str, where: Where | None) -> Analysis:
    table = build_call(tl.contacts, TISSUE, key, where=where, into=TABLE)
    return Analysis(
        "Contacts",
        [table],
        build_call(pl.contacts, TABLE),
        label_keys=[key] if where is None else [],
    )


def build_trends(
    line: np.ndarray | None, where: Where | None, feature: str | None, imputed: bool
) -> Analysis:
    """Use `line`, or else the principal curve of `where`. Plot `feature` if it is given."""
    if line is None:
        path_call = build_call(tl.principal_curve, TISSUE, where, into=SPATIAL_PATH)
    else:
        path_call = build_call(tl.along_path, TISSUE, line, into=SPATIAL_PATH)
    table = build_call(tl.trends, TISSUE, SPATIAL_PATH, imputed=imputed or None, into=TABLE)
    figure = build_call(pl.trends, TISSUE, SPATIAL_PATH, [feature] if feature else TABLE)
    imputation_caveat = " Neighbouring cells share imputed values, so these P values are too small."
    caption = PSEUDOREPLICATION_CAVEAT + imputation_caveat if imputed else PSEUDOREPLICATION_CAVEAT
    return Analysis("Trends", [path_call, table], figure, caption)


def build_region_agreement(key: str) -> Analysis:
    table = build_call(tl.region_agreement, TISSUE, key, into=TABLE)
    return Analysis(
        "Agreement", [table], build_call(pl.region_agreement, TISSUE, TABLE, key), label_keys=[key]
    )


def build_comparison(first: str, second: str) -> Analysis:
    table = build_call(tl.agreement, TISSUE, first, second, into=TABLE)
    return Analysis(
        "Comparison",
        [table],
        build_call(pl.compare, TISSUE, first, second),
        label_keys=[first, second],
    )


def build_imputation_check() -> Analysis:
    table = build_call(tl.check_imputation, TISSUE, into=TABLE)
    return Analysis("Imputation check", [table], build_call(pl.imputation_check, TABLE))


def build_joint_umap() -> Analysis:
    table = build_call(tl.joint_umap, TISSUE, into=TABLE)
    return Analysis("Joint UMAP", [table], build_call(pl.joint_umap, TABLE))

"""Figures of quality metrics and of comparisons between conditions."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.palette import build_palette
from ..data.section_record import get_section_rows
from ..pp.quality_metrics import calculate_qc_metrics
from .drawing import format_label, get_figure, prepare_axes, prepare_panels, set_title
from .feature_figures import DOWN_COLOR, UP_COLOR
from .links import Link, link_points, link_text
from .page_layout import add_side_legend
from .styling import Palette, PerPanel, Style

ANNOTATED_COUNT = 10
BIN_COUNT = 50
MAX_LEGEND_SECTIONS = 12


def check_table(table: pd.DataFrame, columns: Collection[str], source: str) -> None:
    if not (isinstance(table, pd.DataFrame) and set(columns) <= set(table) and len(table)):
        raise CosmosError(f"table must be a result of nc.tl.{source}, with at least one row.")


def draw_histograms(axes: Axes, values: pd.Series, groups: list[np.ndarray], colors: list) -> None:
    """Draw an outline for each group of rows. Counts and areas get a logarithmic axis."""
    is_log = values.min() >= 0 and values.max() > 20
    scaled = np.log1p(values) if is_log else values
    edges = np.histogram_bin_edges(scaled.dropna(), BIN_COUNT)
    for rows, color in zip(groups, colors, strict=True):
        counts = np.histogram(scaled.iloc[rows], edges)[0]
        axes.stairs(
            counts, np.expm1(edges) if is_log else edges, color=color, fill=len(groups) == 1
        )
    if is_log:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xlim(*np.expm1(edges[[0, -1]]) * [0.9, 1.1])
    axes.spines[["top", "right"]].set_visible(False)


@accept_anndata
def qc_metrics(
    tissue: MuData,
    metric: str | None = None,
    *,
    palette: Palette = None,
    title: PerPanel[str | None] = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a histogram of each quality metric, with a line for each section.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    metric
        One column of `nc.pp.calculate_qc_metrics`; all by default.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    table, sections = calculate_qc_metrics(tissue), get_section_rows(tissue)
    if metric is not None and metric not in table:
        raise CosmosError(f"There is no metric {metric!r}; use {', '.join(table)}.")
    names, style = [metric] if metric else list(table), Style(palette=palette, title=title)
    colors = style.get_colors(list(sections), build_palette(len(sections)))
    panels = prepare_panels(ax, len(names), 3, 3.2, 2.4)
    for axes, name, each in zip(panels, names, style.split_panels(len(names)), strict=True):
        draw_histograms(axes, table[name].astype(float), list(sections.values()), colors)
        set_title(axes, each, name.replace("_", " "))
    panels[0].set_ylabel("Count")
    if 1 < len(sections) <= MAX_LEGEND_SECTIONS:
        add_side_legend(panels[-1], list(panels[-1].patches), list(map(format_label, sections)))
    return get_figure(panels[0])


def volcano(
    table: pd.DataFrame,
    *,
    max_fdr: float = 0.05,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each feature's fold change against its P value.

    Parameters
    ----------
    table
        The result of `nc.tl.compare_expression`.
    max_fdr
        Features below this FDR are coloured.
    title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    check_table(table, ("log2_fold_change", "p", "fdr", "symbol", "tested"), "compare_expression")
    axes, rows = prepare_axes(ax, 5, 4.2), table.dropna(subset=["log2_fold_change", "p"])
    x, y = rows["log2_fold_change"], -np.log10(rows["p"].clip(lower=1e-300))
    is_significant = rows["fdr"] < max_fdr
    colors = np.where(is_significant, np.where(x > 0, UP_COLOR, DOWN_COLOR), "#b0b0b0")
    points = axes.scatter(x, y, 12, list(colors), linewidths=0, rasterized=len(rows) > 5000)
    link_points(points, list(map(Link, rows.index)))
    # The top centre of a volcano is empty, and names beside their points would overlap.
    for rank, key in enumerate(y[is_significant].nlargest(ANNOTATED_COUNT).index):
        text = axes.annotate(
            format_label(rows.loc[key, "symbol"], 24),
            (x[key], y[key]),
            (0, 0.95 - 0.06 * rank),
            textcoords=("data", "axes fraction"),
            size=8,
            ha="center",
            arrowprops={"arrowstyle": "-", "color": "#cccccc", "lw": 0.5},
        )
        link_text(text, Link(key))
    tested, reference = (format_label(table[key].iloc[0]) for key in ("tested", "reference"))
    axes.set(xlabel=f"log2 fold change, {tested} over {reference}", ylabel="-log10 P")
    axes.spines[["top", "right"]].set_visible(False)
    default = f"{is_significant.sum():,} of {len(rows):,} features at FDR < {max_fdr:g}"
    set_title(axes, Style(title=title), default)
    return get_figure(axes)


def sample_proportions(
    table: pd.DataFrame,
    *,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each sample's proportion of each label, by condition.

    Parameters
    ----------
    table
        The result of `nc.tl.compare_proportions`.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    check_table(table, ("proportion_tested", "fdr", "tested"), "compare_proportions")
    if "samples" not in table.attrs:
        raise CosmosError("table has lost attrs['samples']; call nc.tl.compare_proportions again.")
    axes, style = prepare_axes(ax, 2.5 + 0.7 * len(table), 3.8), Style(palette=palette, title=title)
    conditions, handles = [table["reference"].iloc[0], table["tested"].iloc[0]], []
    colors, positions = style.get_colors(conditions, [DOWN_COLOR, UP_COLOR]), np.arange(len(table))
    for condition, color, offset in zip(conditions, colors, (-0.18, 0.18), strict=True):
        samples = (each for each in table.attrs["samples"] if each["condition"] == condition)
        values = pd.DataFrame([each["proportions"] for each in samples])[table.index]
        x = positions + offset + np.linspace(-0.08, 0.08, len(values))[:, None]
        handles.append(axes.scatter(x, values, 16, color, linewidths=0))
        axes.hlines(values.mean(), positions + offset - 0.14, positions + offset + 0.14, color)
    labels = [f"{format_label(name, 14)}\nFDR {fdr:.2g}" for name, fdr in table["fdr"].items()]
    axes.set_xticks(positions, labels, size=8)
    axes.set(ylabel="Proportion in each sample", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    add_side_legend(axes, handles, list(map(format_label, conditions)))
    set_title(axes, style)
    return get_figure(axes)

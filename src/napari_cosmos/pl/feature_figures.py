"""Figures of features: markers, gradients and gene sets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

from ..core.errors import CosmosError
from ..core.statistics.splines import fit_splines
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_column
from ..data.palette import BASE_PALETTE
from ..data.tissue import PSEUDOTIME
from ..tl.feature_values import get_normalized_values
from ..tl.spatial_paths import SpatialPath
from .colors import Gradient, get_title
from .display_names import format_feature_keys
from .drawing import (
    create_figure,
    format_label,
    format_scale,
    get_figure,
    prepare_axes,
    prepare_panels,
    set_figure_title,
    set_title,
    shorten_text,
)
from .figures import MapBackground
from .links import Link, link_box, link_features, link_text
from .styling import ColorMap, Limit, PerPanel, Style

UP_COLOR, DOWN_COLOR = BASE_PALETTE[6], BASE_PALETTE[0]
HEATMAP_BIN_COUNT = 100
ANNOTATED_MARKER_COUNT = 8
MAX_TREND_COUNT = 12
MAX_MARKER_BARS = 25
MARKER_COLUMNS = 4


def markers(
    table: pd.DataFrame, *, title: PerPanel[str | None] = None, ax: Axes | None = None
) -> Figure:
    """Plot effect against score, or the strongest markers of each label.

    Parameters
    ----------
    table
        The result of `nc.tl.markers` or `nc.tl.domain_markers`.
    title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    if missing := sorted({"modality", "symbol", "score", "fdr"} - set(table)):
        raise CosmosError(f"table is not a table of markers: it lacks {', '.join(missing)}.")
    if table.empty:
        raise CosmosError("table has no rows to plot.")
    if "label" in table:
        return _plot_label_markers(table, Style(title=title), ax)
    groups = table.groupby("modality", sort=True)
    panels = prepare_panels(ax, groups.ngroups, groups.ngroups, 4.6, 4.2)
    styles = Style(title=title).split_panels(groups.ngroups)
    for axes, style, (name, rows) in zip(panels, styles, groups, strict=True):
        effect = rows["mean_inside"] - rows["mean_others"]
        colors = _get_marker_colors(rows)
        axes.scatter(effect, rows["score"], 10, colors, linewidths=0, rasterized=len(rows) > 5000)
        for rank, row in enumerate(rows.head(ANNOTATED_MARKER_COUNT).itertuples()):
            text = axes.annotate(
                format_label(row.symbol, 24),
                (effect.iloc[rank], row.score),
                (0.02, 0.97 - 0.05 * rank),
                textcoords="axes fraction",
                size=8,
                arrowprops={"arrowstyle": "-", "color": "#cccccc", "lw": 0.5, "relpos": (1, 0.5)},
            )
            link_text(text, Link(str(row.Index)))
        set_title(axes, style, str(name))
        axes.set(xlabel="Difference of means; in colour, FDR < 0.05", ylabel="Score")
        axes.spines[["top", "right"]].set_visible(False)
    return get_figure(panels[0])


def _plot_label_markers(table: pd.DataFrame, style: Style, ax: Axes | None) -> Figure:
    """Draw a bar chart for each label and modality."""
    shown = table.groupby(["label", "modality"], sort=False).head(MAX_MARKER_BARS)
    labels, modalities = list(shown["label"].unique()), sorted(shown["modality"].unique())
    groups, panel_count = shown.groupby(["label", "modality"]), len(labels) * len(modalities)
    column_count = len(modalities) * max(MARKER_COLUMNS // len(modalities), 1)
    bar_count, styles = groups.size().max(), style.split_panels(panel_count)
    panels = prepare_panels(ax, panel_count, column_count, 2.8, 0.9 + 0.17 * bar_count)
    for (name, modality), rows in groups:
        index = labels.index(name) * len(modalities) + modalities.index(modality)
        (axes := panels[index]).set_ylim(bar_count - 0.5, -0.5)
        axes.barh(range(len(rows)), rows["score"], color=_get_marker_colors(rows))
        axes.set_yticks(range(len(rows)), [format_label(symbol, 20) for symbol in rows["symbol"]])
        link_features(axes, list(rows.index), "y")
        set_title(axes, styles[index], f"{shorten_text(name, 22)} ({shorten_text(modality, 12)})")
        axes.title.set_fontsize(9)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels:
        axes.set_visible(axes.has_data())
    figure = get_figure(panels[0])
    set_label = panels[0].set_xlabel if panel_count == 1 else figure.supxlabel
    set_label("Score; in colour, FDR < 0.05", size=10)
    return figure


def _get_marker_colors(rows: pd.DataFrame) -> np.ndarray:
    colors = np.where(rows["score"] > 0, UP_COLOR, DOWN_COLOR)
    return np.where(rows["fdr"] < 0.05, colors, "#b0b0b0")


@accept_anndata
def heatmap(
    tissue: MuData,
    table: pd.DataFrame,
    key: str = PSEUDOTIME,
    *,
    top: int = 15,
    cmap: ColorMap = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot associated features over the cells in order of a numeric column.

    A column is the mean of a hundredth of the cells, and each row is standardised.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    table
        The result of `nc.tl.associated_features`.
    key
        The numeric column of `obs` that orders the cells.
    top
        The number of features in each direction.
    cmap, vmin, vmax, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    selected = pd.concat([table[table["r"] < 0].tail(top)[::-1], table[table["r"] > 0].head(top)])
    if selected.empty:
        raise CosmosError(f"No feature is associated with {get_title(key, tissue)}.")
    order = get_column(tissue, key).dropna().sort_values(kind="stable")
    bins = np.arange(len(order)) * min(HEATMAP_BIN_COUNT, len(order)) // len(order)
    means = get_normalized_values(tissue, selected.index).loc[order.index].groupby(bins).mean()
    scaled = ((means - means.mean()) / means.std()).T
    style = Style(cmap=cmap, vmin=vmin, vmax=vmax, title=title)
    colormap, (low, high) = style.get_colormap("RdBu_r"), style.get_limits(scaled, (-2.5, 2.5))
    set_title(axes := prepare_axes(ax, 8.5, 1.4 + 0.2 * len(selected)), style)
    axes.set_xlabel(format_label(f"{get_title(key, tissue)}, by rank"))
    image = axes.imshow(scaled, colormap, vmin=low, vmax=high, aspect="auto", interpolation="none")
    ticks = np.linspace(0, len(means) - 1, 5).astype(int)
    axes.set_xticks(ticks, [f"{v:.2g}" for v in order.groupby(bins).median().iloc[ticks]])
    names = [
        f"{format_label(r.symbol, 24)} ({format_label(r.modality, 14)}) {r.r:+.2f}"
        for r in selected.itertuples()
    ]
    axes.set_yticks(range(len(selected)), names, size=8)
    link_features(axes, list(selected.index), "y")
    axes.figure.colorbar(image, ax=axes, shrink=0.6, label="Standardised mean")
    return get_figure(axes)


def gene_sets(
    table: pd.DataFrame, *, top: int = 10, title: str | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the most enriched gene sets.

    Parameters
    ----------
    table
        The result of `nc.tl.gene_sets`.
    top
        The number of sets in each direction.
    title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    top_sets = table.groupby("direction").head(top)
    axes = prepare_axes(ax, 8, 1.3 + 0.25 * max(len(top_sets), 2))
    axes.set_xlabel("-log10 FDR; the line is 0.05")
    for direction, color in (("up", UP_COLOR), ("down", DOWN_COLOR)):
        if len(rows := np.flatnonzero(top_sets["direction"] == direction)):
            lengths = -np.log10(top_sets["fdr"].iloc[rows].clip(lower=1e-300))
            axes.barh(rows, lengths, color=color, label=direction)
    names = [f"{format_label(s.Index, 55)}: {s.hits} of {s.size}" for s in top_sets.itertuples()]
    axes.set_yticks(range(len(top_sets)), names, size=8)
    axes.axvline(-np.log10(0.05), color="black", lw=0.8, ls=":")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if len(top_sets):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    set_title(axes, Style(title=title), "" if len(top_sets) else "No gene of the list is in a set")
    return get_figure(axes)


@accept_anndata
def trends(
    tissue: MuData,
    course: SpatialPath,
    features: Sequence[str] | pd.DataFrame,
    *,
    df: int = 3,
    cmap: ColorMap = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
) -> Figure:
    """Plot a path on the tissue, and features along it with a spline and two standard errors.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    course
        The result of `nc.tl.along_path` or `nc.tl.principal_curve`.
    features
        Up to 12 features or numeric columns, named as for `spatial`, or the result of
        `nc.tl.trends` for its first six.
    df
        The degrees of freedom of the spline.
    cmap, vmin, vmax, title
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    keys = list(features.index[:6] if isinstance(features, pd.DataFrame) else features)
    if isinstance(features, str) or not 0 < len(keys) <= MAX_TREND_COUNT:
        raise CosmosError(
            f"features must be a list of 1 to {MAX_TREND_COUNT} features, not {features!r:.60}."
        )
    position = course.position.reindex(tissue.obs_names)
    values = get_normalized_values(tissue, keys)
    scales, values = values.attrs["scales"], values[position.notna()].dropna()
    keys = list(values)
    distances = position[values.index].to_numpy()
    grid_points = np.linspace(distances.min(), distances.max(), 100)
    fits, errors = fit_splines(distances, values.to_numpy(float), grid_points, df)

    column_count = min(len(keys), 3)
    row_count = -(-len(keys) // column_count)
    figure = create_figure(4.8 + 2.7 * column_count, max(2.3 * row_count, 4.2))
    grid = figure.add_gridspec(row_count, column_count + 1, width_ratios=[1.6, *[1] * column_count])
    x_label = "Distance along the line" + (" (µm)" if course.in_microns else "")
    coloring = Gradient(x_label, position, "viridis", (0, distances.max()), missing="off the line")
    coloring = Style(cmap=cmap, vmin=vmin, vmax=vmax).apply(coloring)
    MapBackground(tissue).draw_map(section := figure.add_subplot(grid[:, 0]), coloring)
    section.plot(*course.line.T, color="black", lw=1.5, scalex=False, scaley=False)
    for index, (key, name) in enumerate(zip(keys, format_feature_keys(tissue, keys), strict=True)):
        axes = figure.add_subplot(grid[index // column_count, 1 + index % column_count])
        axes.scatter(distances, values[key], 3, "#999999", alpha=0.4, linewidths=0, rasterized=True)
        fit, band = fits[:, index], 2 * errors[:, index]
        axes.fill_between(grid_points, fit - band, fit + band, color=UP_COLOR, alpha=0.3, lw=0)
        axes.plot(grid_points, fit, color=UP_COLOR)
        axes.set_title(format_label(name, 36), size=9)
        link_box(axes, Link(key))
        axes.set_xlabel(x_label, size=8)
        axes.set_ylabel(format_scale(scales[key], 32), size=7)
        axes.spines[["top", "right"]].set_visible(False)
    set_figure_title(figure, title)
    return figure

"""Figures of features by group: violins, the dot plot and the marker heat map."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, IdentityTransform, offset_copy
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.palette import MISSING_COLOR
from ..data.tissue import DOMAIN
from ..tl.feature_values import ProfileCache
from ..tl.group_summary import Features, GroupedValues, read_grouped_values
from ..tl.marker_tests import domain_markers
from .colors import build_label_coloring
from .display_names import format_feature_keys
from .drawing import (
    format_label,
    format_scale,
    get_figure,
    prepare_axes,
    prepare_panels,
    set_title,
)
from .links import Link, link_box, link_features, link_text, link_tick_labels
from .page_layout import POINTS_PER_INCH
from .styling import ColorMap, Limit, Palette, PerPanel, Style
from .violins import draw_violins

MAX_VIOLIN_PANEL_COUNT = 48
CELL_INCHES, LEGEND_INCHES, MAX_COLOR_BAR_INCHES = 0.25, 1.9, 1.6
LABEL_FONT_SIZE = 9
TICK_STEPS = (1, 2, 5, 10)
MAX_DOT_POINTS = 15
LEGEND_FRACTIONS = (0.25, 0.5, 1)
# The axis of groups x features over which each `standard_scale` takes its range.
SCALING_AXES = {"var": 0, "group": 1}


@accept_anndata
def violin(
    tissue: MuData,
    features: Features,
    groupby: str = DOMAIN,
    *,
    palette: Palette = None,
    title: PerPanel[str | None] = None,
    ncols: int = 3,
    ax: Axes | None = None,
) -> Figure:
    """Plot each feature's distribution in each group, with its quartiles and median.

    Every cell counts, on the scale that `nc.tl.markers` tests.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    features
        Up to 48 features or numeric columns, as for `dotplot`, with a panel for each.
    groupby
        A column of labels in `obs`.
    palette
        The groups' colours, as for `spatial`.
    title
        A title, or one for each panel.
    ncols
        The number of panels in a row.
    ax
        The matplotlib `Axes` to draw one feature in.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.violin(tissue, ["Cux2", "Rorb"], "cosmos_domain")
    """
    values = read_grouped_values(tissue, features, groupby, cache := ProfileCache())
    if (count := len(values.keys)) > MAX_VIOLIN_PANEL_COUNT:
        raise CosmosError(
            f"features has {count} names, and violins allow {MAX_VIOLIN_PANEL_COUNT}; "
            "use a dot plot."
        )
    groups = Style(palette=palette).apply(build_label_coloring(tissue, groupby))
    styles, names = (
        Style(title=title).split_panels(count),
        format_feature_keys(tissue, values.keys, cache),
    )
    panels = prepare_panels(ax, count, ncols, 1, 1, layout=None)
    for index, column in enumerate(values.iterate_dense_columns()):
        draw_violins(axes := panels[index], column, groups)
        set_title(axes, styles[index], names[index])
        axes.set_ylabel(format_scale(values.scales[index], 20), size=8)
        link_box(axes, link := Link(values.keys[index]))
        link_text(axes.title, link)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=TICK_STEPS))
    if ax is None:
        _set_violin_size(panels)
    return get_figure(panels[0])


def _measure_inches(names: Sequence[str], font_size: float = LABEL_FONT_SIZE) -> float:
    """Estimate the width of the widest of `names`, from the three longest."""
    font, longest = FontProperties(size=font_size), sorted(names, key=len)[-3:]
    sizes = (text_to_path.get_text_width_height_descent(name, font, False) for name in longest)
    return 1.15 * max(width for width, *_ in sizes) / POINTS_PER_INCH


def _set_violin_size(panels: Sequence[Axes]) -> None:
    """Set the size and margins directly, as a layout engine would double the time to draw."""
    labels = panels[0].get_xticklabels()
    label_inches = _measure_inches([each.get_text() for each in labels], 10)
    overhang = label_inches * np.sin(np.radians(labels[0].get_rotation()))
    line_count = max(axes.get_title().count("\n") + 1 for axes in panels)
    # As (width, height): one panel, and its margins at the origin and opposite to it.
    inner = np.array([max(0.3 * len(labels), 1.8), 2])
    before = np.array([max(1, overhang), 0.55 + overhang])
    after = np.array([0.15, 0.15 + 0.2 * line_count])
    grid: Any = panels[0].get_gridspec()
    total = (before + inner + after) * (grid.ncols, grid.nrows)
    (figure := get_figure(panels[0])).set_size_inches(*total)
    figure.subplots_adjust(*(before / total), *(1 - after / total), *((before + after) / inner))


class _Dots(PathCollection):
    """Discs whose areas are fractions of the largest that fits the grid, at any figure size."""

    def __init__(self, axes: Axes, fractions: np.ndarray) -> None:
        marker = MarkerStyle("o")
        super().__init__(
            [marker.get_path().transformed(marker.get_transform())],
            MAX_DOT_POINTS**2 * np.nan_to_num(fractions).ravel(),
            offsets=np.indices(fractions.shape)[::-1].reshape(2, -1).T,
            offset_transform=axes.transData,
            transform=IdentityTransform(),
            edgecolors="#444444",
            linewidths=0.4,
        )
        self._fractions = np.nan_to_num(fractions).ravel()
        handles = [Line2D([], [], marker="o", ls="", mfc="#999999", mew=0) for _ in range(3)]
        self._legend = axes.legend(
            handles,
            [f"{fraction:.0%}" for fraction in LEGEND_FRACTIONS],
            title="Expressing",
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=8,
            title_fontsize=8,
            labelspacing=0.9,
            handletextpad=0.3,
            borderpad=0.1,
            borderaxespad=0.2,
        )

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        axes: Any = self.axes
        spacing = np.abs(axes.bbox.size / axes.viewLim.size).min() * 72 / axes.figure.dpi
        diameter = min(0.92 * spacing, MAX_DOT_POINTS)
        self.set_sizes(diameter**2 * self._fractions)
        for handle, fraction in zip(self._legend.get_lines(), LEGEND_FRACTIONS, strict=True):
            handle.set_markersize(diameter * fraction**0.5)
        super().draw(renderer)


@accept_anndata
def dotplot(
    tissue: MuData,
    features: Features,
    groupby: str = DOMAIN,
    *,
    standard_scale: str | None = None,
    cmap: ColorMap = None,
    palette: Palette = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each feature's mean in each group as a dot's colour.

    A dot's area is the fraction of the group's cells above 0. `nc.tl.group_means` has the values.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    features
        Up to 500 features or numeric columns, named as for `spatial`: a name, a list, a
        dictionary of lists, or the result of `nc.tl.domain_markers`.
    groupby
        A column of labels in `obs`.
    standard_scale
        "var" or "group", to scale the means of each feature or each group from 0 to 1.
    cmap, palette, vmin, vmax, title, ax
        As for `spatial`. `palette` colours the mark beside each group.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.dotplot(tissue, nc.tl.domain_markers(tissue, top=3), "cosmos_domain")
    """
    style = Style(cmap=cmap, palette=palette, vmin=vmin, vmax=vmax, title=title)
    values = read_grouped_values(tissue, features, groupby, cache := ProfileCache())
    means, fractions = values.compute_means()
    means = _scale_means(means, standard_scale)
    axes = _prepare_matrix(ax, tissue, groupby, values, style, cache)
    axes.add_collection(dots := _Dots(axes, fractions), autolim=False)
    _color_matrix(dots, means.ravel(), style, "Reds", _describe_means(values, standard_scale))
    return get_figure(axes)


@accept_anndata
def marker_heatmap(
    tissue: MuData,
    features: Features | None = None,
    groupby: str = DOMAIN,
    *,
    top: int = 5,
    standard_scale: str | None = "var",
    cmap: ColorMap = None,
    palette: Palette = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each feature's mean in each group as a heat map, like scanpy's `matrixplot`.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    features
        As for `dotplot`; by default, the markers of each group.
    groupby
        A column of labels in `obs`.
    top
        Without `features`, the number of markers for each group and modality.
    standard_scale
        "var" or "group", to scale the means of each feature or each group from 0 to 1, or None.
    cmap, palette, vmin, vmax, title, ax
        As for `spatial`. `palette` colours the mark beside each group.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.marker_heatmap(tissue, groupby="cosmos_domain", top=3)
    """
    style = Style(cmap=cmap, palette=palette, vmin=vmin, vmax=vmax, title=title)
    features = domain_markers(tissue, groupby, top=top) if features is None else features
    values = read_grouped_values(tissue, features, groupby, cache := ProfileCache())
    means = _scale_means(values.compute_means()[0], standard_scale)
    axes = _prepare_matrix(ax, tissue, groupby, values, style, cache)
    y, x = (np.arange(count + 1) - 0.5 for count in means.shape)
    mesh = axes.pcolormesh(x, y, means, edgecolors="white", linewidth=0.2)
    _color_matrix(mesh, means, style, "viridis", _describe_means(values, standard_scale))
    return get_figure(axes)


def _scale_means(means: np.ndarray, standard_scale: str | None) -> np.ndarray:
    if standard_scale is None:
        return means
    if standard_scale not in SCALING_AXES:
        raise CosmosError(f"standard_scale must be 'var', 'group' or None, not {standard_scale!r}.")
    axis = SCALING_AXES[standard_scale]
    shifted = means - np.fmin.reduce(means, axis, keepdims=True)
    ranges = np.fmax.reduce(shifted, axis, keepdims=True)
    return shifted / np.where(ranges > 0, ranges, 1)


def _describe_means(values: GroupedValues, standard_scale: str | None) -> str:
    if standard_scale is not None:
        return f"Mean, scaled\nby {'feature' if standard_scale == 'var' else 'group'}"
    scale = values.scales[0] if len(set(values.scales)) == 1 else "each feature's own scale"
    return format_scale(f"Mean of {scale}" if scale else "Mean", 20)


def _prepare_matrix(
    ax: Axes | None,
    tissue: MuData,
    groupby: str,
    values: GroupedValues,
    style: Style,
    cache: ProfileCache,
) -> Axes:
    """Return axes with a column for each feature, and a row with a colored mark for each group."""
    coloring = style.apply(build_label_coloring(tissue, groupby))
    colors = np.take(coloring.colors, coloring.values.cat.categories.get_indexer(values.groups))
    columns = [format_label(name, 30) for name in format_feature_keys(tissue, values.keys, cache)]
    rows = [format_label(name, 30) for name in values.groups]
    axes = prepare_axes(ax, 1, 1, layout=None)
    if ax is None:
        _set_matrix_size(get_figure(axes), rows, columns, style.title)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(axis="y", left=False, pad=8, labelsize=LABEL_FONT_SIZE)
    axes.tick_params(axis="x", bottom=False, pad=0, labelsize=LABEL_FONT_SIZE, labelrotation=90)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    margin = offset_copy(axes.get_yaxis_transform(), get_figure(axes), x=-5.5, units="points")
    marks = np.zeros(len(rows)), range(len(rows))
    axes.scatter(*marks, s=36, c=colors, marker="s", transform=margin, linewidths=0, clip_on=False)
    link_features(axes, values.keys, "x")
    link_tick_labels(axes.yaxis, [Link(groupby, str(name)) for name in values.groups])
    set_title(axes, style)
    return axes


def _set_matrix_size(
    figure: Figure, rows: Sequence[str], columns: Sequence[str], title: str | None
) -> None:
    """Size the figure for its grid and labels, without a layout engine."""
    left, bottom = _measure_inches(rows) + 0.25, _measure_inches(columns) + 0.15
    right, top = left + CELL_INCHES * max(len(columns), 2), bottom + CELL_INCHES * max(len(rows), 6)
    width, height = right + LEGEND_INCHES, top + 0.12 + 0.22 * len((title or "").splitlines())
    figure.set_size_inches(width, height)
    figure.subplots_adjust(left / width, bottom / height, right / width, top / height)


def _locate_color_bar(axes: Axes, bar_axes: Axes, renderer: Any) -> Bbox:
    """Return the box to the right of `axes` and of its legend, in figure coordinates."""
    legend, dpi = axes.get_legend(), get_figure(axes).dpi
    left = (axes if legend is None else legend).get_window_extent(renderer).x1 + 0.08 * dpi
    height = min(axes.bbox.height, MAX_COLOR_BAR_INCHES * dpi)
    box = Bbox.from_bounds(left, axes.bbox.intervaly.mean() - height / 2, 0.1 * dpi, height)
    return box.transformed(axes.figure.transSubfigure.inverted())


def _color_matrix(
    cells: Collection, means: np.ndarray, style: Style, default_colormap: str, label: str
) -> None:
    extremes = np.nan_to_num([np.fmin.reduce(means, None), np.fmax.reduce(means, None)])
    colormap = style.get_colormap(default_colormap).with_extremes(bad=MISSING_COLOR)
    cells.set(array=means, cmap=colormap, clim=style.get_limits(means, extremes.tolist()))
    axes: Any = cells.axes
    bar_axes = axes.inset_axes((1, 0, 0.1, 1))
    bar_axes.set_axes_locator(partial(_locate_color_bar, axes))
    bar_axes.tick_params(labelsize=8)
    axes.figure.colorbar(cells, bar_axes, ticks=MaxNLocator(4, steps=TICK_STEPS)).set_label(
        label, size=8
    )

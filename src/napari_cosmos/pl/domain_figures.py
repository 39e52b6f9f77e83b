"""Figures of domains, modality weights and embeddings."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.columns import FRACTIONS_PREFIX, list_embeddings
from ..data.fractions import get_fraction_colors, get_fractions
from ..data.palette import BASE_PALETTE
from ..data.tissue import DOMAIN, EMBEDDING, WEIGHT_PREFIX
from ..pp.observation_units import detect_observation_unit
from ..tl.embedding_layout import get_umap_key
from ..tl.feature_values import ProfileCache
from ..tl.label_statistics import composition as composition_table
from ..tl.label_statistics import proportions as proportions_table
from .color_options import ColorOptions
from .colors import DEPTH_PREFIX, Categories, build_coloring, build_label_coloring, get_title
from .drawing import (
    add_legend,
    compute_legend_width,
    create_figure,
    format_label,
    get_figure,
    prepare_axes,
    set_figure_title,
    set_title,
)
from .figures import MapBackground, build_titled_coloring
from .links import Link, link_box, link_tick_labels
from .page_layout import reflow_legends
from .spots import Spots
from .styling import ColorMap, Limit, Palette, Style
from .violins import SLANTED_TICKS, draw_violins

MAX_HEIGHT_INCHES = 100
# The pixels of a matrix grow with the square of its side.
MAX_CONTACT_INCHES = 12
WEIGHT_CAUTION = "A weight that follows depth may show poor capture, and not biology."


@accept_anndata
def weights(
    tissue: MuData,
    key: str = DOMAIN,
    *,
    cmap: ColorMap = None,
    palette: Palette = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
) -> Figure:
    """Plot each modality's weight and depth, as maps and as violins by label.

    A weight that follows depth may show poor capture, and not biology; r is Spearman's of the two.
    Scaled or reduced values have no depth.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A column of labels in `obs`.
    cmap, palette, vmin, vmax, title
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    names = [name for name in tissue.mod if WEIGHT_PREFIX + name in tissue.obs]
    if not names:
        raise CosmosError("There are no modality weights; run nc.tl.cosmos first.")
    # At this size, the gaps between points would wash out their colours.
    background = MapBackground(tissue, "regions")
    style = Style(cmap=cmap, palette=palette, vmin=vmin, vmax=vmax)
    groups = style.apply(build_label_coloring(tissue, key))
    with_depth = [name for name in names if (tissue.mod[name].X.min() or 0) >= 0]
    widths = [background.width_factor, 1] * 2 if with_depth else [background.width_factor, 1.4]
    figure = create_figure(3.25 * sum(widths), 3.3 * len(names) + 0.3)
    rows = figure.subplots(len(names), len(widths), squeeze=False, width_ratios=widths)
    for name, row in zip(names, rows, strict=True):
        weight = style.apply(build_coloring(tissue, WEIGHT_PREFIX + name))
        background.draw_map(row[0], weight)
        draw_violins(row[1], weight.values.to_numpy(), groups)
        row[1].set_title(format_label(weight.title))
        if name not in with_depth:
            for axes in row[2:]:
                axes.set_axis_off()
            for axes in row[2:3]:
                axes.text(0.5, 0.5, "No depth: the values\nare scaled or reduced", ha="center")
            continue
        depth = Style(cmap=cmap).apply(build_coloring(tissue, DEPTH_PREFIX + name))
        background.draw_map(row[2], depth)
        varies = weight.values.nunique() > 1
        r = f"; r = {weight.values.corr(depth.values, method='spearman'):.2f}" if varies else ""
        draw_violins(row[3], depth.values.to_numpy(), groups)
        row[3].set_title(f"Depth{r}")
    set_figure_title(figure, title)
    return figure


def get_2d_embedding(tissue: MuData, embedding: str) -> np.ndarray | None:
    """Return the embedding's UMAP, or the embedding itself if it is two-dimensional."""
    embeddings = list_embeddings(tissue)
    for key in (get_umap_key(embedding), embedding):
        if key in embeddings and embeddings[key][1].shape[1] == 2:
            cells, layout = embeddings[key]
            return pd.DataFrame(np.asarray(layout), cells).reindex(tissue.obs_names).to_numpy()
    return None


@accept_anndata
def umap(
    tissue: MuData,
    color: str = DOMAIN,
    *,
    embedding: str = EMBEDDING,
    cmap: ColorMap = None,
    palette: Palette = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the layout of `nc.tl.umap`, or any two-dimensional embedding.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    color
        A column of `obs`, a feature, or "Depth of <modality>", as for `spatial`.
    embedding
        The embedding whose UMAP is drawn; "X_mine" for `key_added="mine"`.
    cmap, palette, vmin, vmax, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.umap(tissue, "Cux2")
    """
    if (layout := get_2d_embedding(tissue, embedding)) is None:
        raise CosmosError(f"There is no UMAP of {embedding}; run nc.tl.umap first.")
    style, options = (
        Style(palette=palette, title=title),
        ColorOptions(cmap=cmap, vmin=vmin, vmax=vmax),
    )
    coloring = style.apply(build_titled_coloring(tissue, color, options, ProfileCache()))
    axes = prepare_axes(ax, 5 + compute_legend_width(coloring), 5)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    set_title(axes, style, coloring.title)
    diameter = np.sqrt(np.clip(30_000 / len(layout), 0.3, 20))
    axes.add_collection(Spots(axes, layout, coloring.to_rgba(), diameter, "points"), autolim=False)
    axes.update_datalim(layout)
    axes.autoscale_view()
    add_legend(axes, coloring)
    return get_figure(axes)


@accept_anndata
def region_agreement(
    tissue: MuData,
    table: pd.DataFrame,
    key: str = DOMAIN,
    *,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the label composition of each region as a stacked bar.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    table
        The result of `nc.tl.region_agreement`.
    key
        A column of labels in `obs`.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    fractions = table.iloc[:, 4:].div(table["cells"].clip(lower=1), axis=0)
    names = [f"{format_label(name)}\nJaccard {j:.2f}" for name, j in table["jaccard"].items()]
    coloring = build_label_coloring(tissue, key)
    # The table has the names and the order that the labels had when it was computed.
    columns = [f"in {name}" for name in coloring.values.cat.categories]
    if set(columns) != set(fractions):
        raise CosmosError(f"table has other labels than {key!r}; run nc.tl.region_agreement again.")
    if np.isfinite(ari := table.attrs.get("ari", np.nan)):
        coloring = replace(coloring, title=f"{coloring.title}, adjusted Rand index {ari:.2f}")
    style, label = (
        Style(palette=palette, title=title),
        f"Fraction of the region's {detect_observation_unit(tissue).name}",
    )
    return get_figure(draw_stacked_bars(ax, fractions[columns], names, coloring, style, label))


@accept_anndata
def proportions(
    tissue: MuData,
    column: str = DOMAIN,
    *,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the label composition of each section as a stacked bar.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    column
        A column of labels in `obs`.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    counts = proportions_table(tissue, column, counts=True)
    cells, coloring = counts.sum(axis=1), build_label_coloring(tissue, column)
    unit = detect_observation_unit(tissue).name
    names = [f"{format_label(name)}\n{count:,} {unit}" for name, count in cells.items()]
    coloring = replace(coloring, values=coloring.values.dropna())
    fractions, style = counts.div(cells.clip(lower=1), axis=0), Style(palette=palette, title=title)
    label = f"Fraction of the section's {unit}"
    return get_figure(draw_stacked_bars(ax, fractions, names, coloring, style, label))


@accept_anndata
def composition(
    tissue: MuData,
    key: str,
    groupby: str = DOMAIN,
    *,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the cell types of each domain as a stacked bar.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A column of labels in `obs`, or a table of fractions in `obsm`, as for `nc.tl.composition`.
    groupby
        A column of labels in `obs`, with a bar for each label.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.composition(tissue, "stabmap_cell_type", "cosmos_domain")
    """
    fractions = composition_table(tissue, key, groupby)
    types = list(fractions)
    if key in tissue.obs:
        coloring = build_label_coloring(tissue, key)
        label = f"Fraction of the labelled {detect_observation_unit(tissue).name}"
        coloring = replace(coloring, values=coloring.values.dropna())
        type_keys = [key] * len(types)
    else:
        coloring, label = build_type_coloring(tissue, key), "Mean fraction"
        type_keys = [f"{key}:{name}" for name in types]
    names, style = list(map(format_label, fractions.index)), Style(palette=palette, title=title)
    axes = draw_stacked_bars(ax, fractions, names, coloring, style, label)
    axes.set_ylabel(format_label(get_title(groupby, tissue)))
    link_tick_labels(axes.yaxis, [Link(groupby, name) for name in fractions.index])
    for row, widths in enumerate(fractions.to_numpy()):
        for type_key, width, end in zip(type_keys, widths, widths.cumsum(), strict=True):
            link_box(axes, Link(type_key), (end - width, end), (row - 0.4, row + 0.4))
    return get_figure(axes)


def build_type_coloring(tissue: MuData, key: str) -> Categories:
    """Return a coloring with one value for each type of `obsm[key]`, for a legend."""
    types = list(map(str, get_fractions(tissue, key)))
    title, colors = key.removeprefix(FRACTIONS_PREFIX), get_fraction_colors(tissue, key)
    return Categories(title, pd.Series(pd.Categorical(types, types)), colors)


def draw_stacked_bars(
    ax: Axes | None,
    fractions: pd.DataFrame,
    names: list[str],
    coloring: Categories,
    style: Style,
    x_label: str,
) -> Axes:
    coloring, height = style.apply(coloring), np.clip(1.3 + 0.4 * len(names), 3, MAX_HEIGHT_INCHES)
    axes = prepare_axes(ax, 6 + compute_legend_width(coloring), height)
    widths = fractions.to_numpy().T
    for width, end, color in zip(widths, widths.cumsum(axis=0), coloring.colors, strict=True):
        axes.barh(range(len(names)), width, left=end - width, color=color)
    axes.set_yticks(range(len(names)), names, size=9)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), xlabel=x_label)
    set_title(axes, style, coloring.title)
    add_legend(axes, coloring)
    if ax is None:
        reflow_legends(get_figure(axes))
    return axes


def stability(table: pd.DataFrame, *, title: str | None = None, ax: Axes | None = None) -> Figure:
    """Plot the explained variance and the stability against the number of domains.

    Parameters
    ----------
    table
        The result of `nc.tl.stability`.
    title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    axes, style = prepare_axes(ax, 6, 3.6), Style(title=title)
    axes.plot(table["explained"], "o-", color=BASE_PALETTE[0], label="Spatial variance explained")
    axes.plot(table["stability"], ".--", color=BASE_PALETTE[1], label="Mean confidence")
    axes.legend(frameon=False, loc="lower right")
    set_title(axes, style, "One domain is suggested")
    for count, value in table["explained"][table["suggested"]].items():
        axes.plot(count, value, "o", ms=14, mfc="none", color=BASE_PALETTE[6], mew=2)
        set_title(axes, style, f"{count} domains are suggested")
    axes.set(xticks=table.index, ylim=(0, 1.05), xlabel="Domains", ylabel="Fraction")
    axes.spines[["top", "right"]].set_visible(False)
    return get_figure(axes)


def contacts(
    table: pd.DataFrame,
    *,
    cmap: ColorMap = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the neighbourhood enrichment between labels as a matrix.

    Parameters
    ----------
    table
        The result of `nc.tl.contacts`.
    cmap, vmin, vmax, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    names = list(dict.fromkeys(table.index))
    z = table["z"].to_numpy().reshape(len(names), -1)
    # A label's contacts with itself would take the whole scale.
    limit = np.nanmax(np.abs(z[~np.eye(len(names), dtype=bool)]), initial=2)
    side = min(0.3 * len(names), MAX_CONTACT_INCHES)
    style = Style(cmap=cmap, vmin=vmin, vmax=vmax, title=title)
    low, high = style.get_limits(z, (-limit, limit))
    set_title(axes := prepare_axes(ax, 3.6 + side, 2.6 + side), style, "Contacts between labels")
    image = axes.imshow(z, style.get_colormap("RdBu_r"), vmin=low, vmax=high)
    ticks = range(len(names)), [format_label(name, 24) for name in names]
    axes.set_xticks(*ticks, **SLANTED_TICKS)
    axes.set_yticks(*ticks)
    axes.tick_params(labelsize=min(10, 60 * side / len(names)))
    axes.figure.colorbar(
        image, ax=axes, shrink=0.7, extend="both", label="z against shuffled labels"
    )
    return get_figure(axes)

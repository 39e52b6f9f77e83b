"""Figures of spatial autocorrelation, distances, contacts and agreement between modalities."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_colors, get_column, get_labels, is_quantity, list_label_keys
from ..data.palette import build_palette
from ..tl.feature_values import get_normalized_values
from ..tl.section_selection import get_unit_name
from ..tl.spatial_distances import BORDER_DISTANCE
from .condition_figures import check_table
from .display_names import format_feature_keys
from .drawing import format_label, get_figure, prepare_axes, set_title
from .feature_figures import DOWN_COLOR
from .links import link_features
from .page_layout import add_side_legend
from .styling import ColorMap, Limit, Palette, Style

MAX_ROW_COUNT = 25
DISTANCE_BIN_COUNT = 25


def spatially_variable_features(
    table: pd.DataFrame, *, title: str | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the Moran's I of the first 25 features.

    Parameters
    ----------
    table
        The result of `nc.tl.find_spatially_variable_features`.
    title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    check_table(table, ("morans_i", "symbol"), "find_spatially_variable_features")
    rows = table.head(MAX_ROW_COUNT)
    axes = prepare_axes(ax, 4, 1 + 0.17 * len(rows))
    axes.barh(range(len(rows)), rows["morans_i"], color=DOWN_COLOR)
    names = rows["symbol"] if table["modality"].nunique() == 1 else rows.index
    axes.set_yticks(range(len(rows)), list(map(format_label, names)), size=8)
    link_features(axes, list(rows.index), "y")
    axes.set(xlabel="Moran's I", ylim=(len(rows) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    set_title(axes, Style(title=title))
    return get_figure(axes)


def _draw_lines(
    axes: Axes, lines: pd.DataFrame, colors: Sequence[str], style: Style, default_title: str
) -> Figure:
    colors = style.get_colors(list(lines), colors)
    handles = [
        axes.plot(lines.index, values, color=color)[0]
        for (_, values), color in zip(lines.items(), colors, strict=True)
    ]
    add_side_legend(axes, handles, list(map(format_label, lines)))
    axes.spines[["top", "right"]].set_visible(False)
    set_title(axes, style, default_title)
    return get_figure(axes)


def co_occurrence(
    table: pd.DataFrame,
    label: str | None = None,
    *,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the enrichment of each label around one label, by distance.

    Parameters
    ----------
    table
        The result of `nc.tl.compute_co_occurrence`.
    label
        The label at the centre; the first by default.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    check_table(table, ("neighbour", "radius", "ratio"), "compute_co_occurrence")
    if (label := str(table.index[0] if label is None else label)) not in table.index:
        raise CosmosError(f"There is no label {label!r}; use {', '.join(table.index.unique())}.")
    rows = table.loc[[label]]
    lines = rows.pivot(index="radius", columns="neighbour", values="ratio")
    lines = lines[rows["neighbour"].unique()]
    saved = table.attrs.get("colors", {})
    colors = list(map(saved.get, lines, build_palette(lines.shape[1]), strict=True))
    (axes := prepare_axes(ax, 6, 3.8)).axhline(1, color="#b0b0b0", lw=0.8)
    axes.set(xlabel=f"Radius ({table.attrs.get('unit', 'as given')})", ylabel="Observed / expected")
    return _draw_lines(axes, lines, colors, Style(palette=palette, title=title), f"Around {label}")


@accept_anndata
def border_profile(
    tissue: MuData,
    features: str | Sequence[str],
    key: str = BORDER_DISTANCE,
    *,
    max_distance: float | None = None,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the mean of features, or the proportion of each label, by distance to a border.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    features
        Features, named as for `spatial`, or one column of labels.
    key
        The column of `nc.tl.measure_border_distance`.
    max_distance
        Cells farther from the border are left out.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    names, distances = (
        [features] if isinstance(features, str) else features,
        get_column(tissue, key),
    )
    if not is_quantity(distances):
        raise CosmosError(f"key must be a column of distances, and {key!r} holds labels.")
    if len(names) == 1 and names[0] in list_label_keys(tissue):
        labels = get_labels(tissue, names[0])
        values = pd.get_dummies(labels, dtype=np.float32).where(labels.notna(), axis=0)
        colors, scale = get_colors(tissue, names[0]), "Proportion"
    else:
        values = get_normalized_values(tissue, names)
        values = values.set_axis(format_feature_keys(tissue, list(values)), axis=1)
        colors, scale = build_palette(values.shape[1]), "Mean"
    distances = distances.where(distances.abs() <= (max_distance or np.inf))
    if not (width := (distances.max() - distances.min()) / DISTANCE_BIN_COUNT) > 0:
        raise CosmosError(f"{key!r} has no range of distances within max_distance={max_distance}.")
    # The border is an edge of the bins, so that none mixes the two sides.
    lines = values.groupby((distances // width + 0.5) * width).mean()
    (axes := prepare_axes(ax, 6, 3.8)).axvline(0, color="#b0b0b0", lw=0.8)
    axes.set(xlabel=f"Distance to the border ({get_unit_name(tissue)}); inside < 0", ylabel=scale)
    return _draw_lines(axes, lines, colors, Style(palette=palette, title=title), "")


def _draw_matrix(
    ax: Axes | None,
    matrix: pd.DataFrame,
    style: Style,
    cmap: str,
    limits: Sequence[float],
    label: str,
) -> Axes:
    axes = prepare_axes(ax, 4 + 0.3 * matrix.shape[1], 2 + 0.2 * len(matrix))
    low, high = style.get_limits(matrix, limits)
    image = axes.imshow(matrix, style.get_colormap(cmap), vmin=low, vmax=high, aspect="auto")
    axes.set_yticks(range(len(matrix)), list(map(format_label, matrix.index)), size=8)
    columns = list(map(format_label, matrix))
    axes.set_xticks(range(len(columns)), columns, size=8, rotation=45, ha="right")
    axes.figure.colorbar(image, ax=axes, label=label)
    set_title(axes, style)
    return axes


def ligand_receptor_pairs(
    table: pd.DataFrame,
    *,
    cmap: ColorMap = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the scores of the first 25 pairs, at the first 25 contacts.

    Parameters
    ----------
    table
        The result of `nc.tl.score_ligand_receptor_pairs`.
    cmap, vmin, vmax, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    check_table(table, ("sender", "receiver", "score"), "score_ligand_receptor_pairs")
    contacts = table["sender"] + " → " + table["receiver"]
    matrix = table.assign(contact=contacts).pivot(columns="contact", values="score")
    matrix = matrix.loc[table.index.unique()[:MAX_ROW_COUNT], contacts.unique()[:MAX_ROW_COUNT]]
    style, limits = Style(cmap=cmap, vmin=vmin, vmax=vmax, title=title), (0, matrix.max(axis=None))
    return get_figure(_draw_matrix(ax, matrix, style, "viridis", limits, "Score"))


def modality_correlations(
    table: pd.DataFrame,
    *,
    cmap: ColorMap = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the correlations of the first 25 pairs, overall and in each domain.

    Parameters
    ----------
    table
        The result of `nc.tl.correlate_modalities`.
    cmap, vmin, vmax, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    check_table(table, ("partner", "r"), "correlate_modalities")
    rows, style = table.head(MAX_ROW_COUNT), Style(cmap=cmap, vmin=vmin, vmax=vmax, title=title)
    matrix = rows.drop(columns="partner").set_axis(rows.index + ", " + rows["partner"].to_numpy())
    matrix.columns = ["All", *(name.removeprefix("r in ") for name in matrix.columns[1:])]
    axes = _draw_matrix(ax, matrix, style, "RdBu_r", (-1, 1), "Pearson's r")
    link_features(axes, list(rows.index), "y")
    return get_figure(axes)

"""Figures of a StabMap projection."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..core.errors import CosmosError
from ..data.palette import BASE_PALETTE, MISSING_COLOR, build_palette
from ..tl.projection.connections import Connections
from ..tl.projection.imputation_check import rate_holdout
from .colors import Categories
from .drawing import (
    add_legend,
    create_figure,
    escape_mathtext,
    format_label,
    get_figure,
    prepare_axes,
    prepare_panels,
    set_title,
)
from .styling import ColorMap, Limit, Palette, PerPanel, Style

USED_COLOR, UNUSED_COLOR = BASE_PALETTE[5], "#8e96a3"
REFERENCE_COLOR, DISCONNECTED_COLOR = BASE_PALETTE[1], "#f0606a"
ROW_INCHES = 0.62
MAX_NAME_LENGTH = 30
ANNOTATED_FEATURE_COUNT = 6
MAX_MARKER_EFFECT = 2
MARKER_CHARACTER_INCHES, MARKER_PADDING_POINTS = 0.075, 3
# The length of the name of a label: per inch of the figure's width, and its range.
NAME_LENGTH_PER_INCH, NAME_LENGTH_RANGE = 4.5, (15, 40)


def connections(
    found: Connections,
    figure: Figure | None = None,
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the features that the datasets share.

    Each dataset has a row with the fraction of its features that others have. Arcs give shared
    feature counts, in bold where a projection passes. References are orange, and datasets that do
    not connect with the first are red.

    Parameters
    ----------
    found
        The result of `nc.tl.connections`.
    figure
        A figure to clear and draw in; by default, a new one.
    title, ax
        As for `spatial`. `ax` takes precedence over `figure`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    topology = found.build_topology()
    first = topology.names[0]
    depth = {first: 0} | {name: len(path) for name, path in topology.find_paths(first).items()}
    names = sorted(topology.names, key=lambda name: depth.get(name, np.inf))
    used = {frozenset(link) for path in found.list_paths() for link in pairwise(path)}
    if ax is None:
        figure = create_figure(4.4, ROW_INCHES * len(names)) if figure is None else figure
        figure.clear()
        figure.set_layout_engine("constrained" if title else "none")
        ax = figure.add_subplot() if title else figure.add_axes((0, 0, 1, 1))
    figure = get_figure(axes := prepare_axes(ax, 4.4, ROW_INCHES * len(names)))
    axes.set(xlim=(-0.36, 1.02), ylim=(len(names) - 0.4, -0.4))
    set_title(axes, Style(title=title))
    axes.axis("off")

    angles, box = np.linspace(0, np.pi), {"color": figure.get_facecolor(), "pad": 1}
    for (top, one), (bottom, other) in combinations(enumerate(names), 2):
        if count := topology.count_shared_features(one, other):
            radius = 0.1 + 0.19 * (bottom - top - 1) / max(len(names) - 2, 1)
            x, y = -0.04 - radius * np.sin(angles), top + (bottom - top) * (1 - np.cos(angles)) / 2
            if frozenset((one, other)) in used:
                axes.plot(x, y, "-", color=USED_COLOR, lw=2.5)
            else:
                axes.plot(x, y, ":", color=UNUSED_COLOR, lw=1)
            axes.text(x.min(), y.mean(), f"{count:,}", size=8, ha="center", va="center", bbox=box)
    for row, name in enumerate(names):
        color = REFERENCE_COLOR if name in found.references else USED_COLOR
        axes.plot(-0.04, row, "o", color=color if name in depth else DISCONNECTED_COLOR, ms=9)
        shared = np.concatenate([topology.get_feature_pairs(name, other)[:, 0] for other in names])
        _draw_overlap(axes, row, found, name, np.unique(shared))
    return figure


def _draw_overlap(axes: Axes, row: int, graph: Connections, name: str, shared: np.ndarray) -> None:
    source = graph.sources[name]
    axes.text(
        0.01, row - 0.08, format_label(name, MAX_NAME_LENGTH), size=9, weight="bold", va="center"
    )
    width, captions = 1 / len(source.modalities), []
    for index, count in enumerate(np.histogram(shared + 0.5, source.column_offsets)[0]):
        modality = source.modalities[index]
        total = modality.assay.n_vars
        left, lengths = 0.01 + index * width, (width - 0.02) * np.array([1, count / max(total, 1)])
        axes.barh(row + 0.15, lengths, 0.09, left, color=[MISSING_COLOR, USED_COLOR])
        captions.append(f"{count:,}/{total:,} {modality.feature_noun}")
    suffix = " shared" if len(captions) == 1 else ""
    axes.text(0.01, row + 0.38, ", ".join(captions) + suffix, size=7.5, va="center")


def imputation_check(
    table: pd.DataFrame, *, title: str | None = None, ax: Axes | None = None
) -> Figure:
    """Plot each held-out feature's imputation accuracy against its ceiling.

    A feature on the diagonal is imputed as well as it can be, and one near the origin is mostly
    noise in the tissue.

    Parameters
    ----------
    table
        The result of `nc.tl.check_imputation`.
    title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    axes = prepare_axes(ax, 5.2, 4.8)
    axes.set(aspect="equal", ylabel="Measured against imputed (r)")
    values = table[["ceiling", "correlation"]].to_numpy()
    # Always up to 1, or poor correlations would fill the axes as good ones do.
    limits = (min(values.min(), 0) - 0.05, 1.05)
    axes.axline((0, 0), slope=1, color=UNUSED_COLOR, lw=1, ls=":")
    axes.axhline(0, color=UNUSED_COLOR, lw=0.5)
    axes.axhline(table["correlation"].median(), color="black", lw=0.8, ls="--", label="median")
    groups = table.groupby("reference")
    for (name, rows), color in zip(groups, build_palette(groups.ngroups + 1)[1:], strict=True):
        label = escape_mathtext(f"from {name}")
        axes.scatter(rows["ceiling"], rows["correlation"], 16, color, label=label)
    for row in table.nlargest(ANNOTATED_FEATURE_COUNT, "ceiling").itertuples():
        label, anchor = escape_mathtext(row.feature), (row.ceiling, row.correlation)
        axes.annotate(label, anchor, (4, 2), textcoords="offset points", size=8)
    axes.set(xlim=limits, ylim=limits, xlabel="Measured against neighbour mean (r)")
    default_title = f"{rate_holdout(table)}\n{len(table)} features held out of the projection"
    axes.set_title(escape_mathtext(Style(title=title).get_title(default_title)))
    axes.legend(frameon=False, loc="upper left")
    return get_figure(axes)


def joint_umap(
    table: pd.DataFrame,
    color: str | None = None,
    *,
    palette: Palette = None,
    title: PerPanel[str | None] = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the joint UMAP by dataset and by label.

    Parameters
    ----------
    table
        The result of `nc.tl.joint_umap`.
    color
        "dataset" or "label" for one panel; by default both, or with `ax` the last that has values.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    keys = [key for key in ("dataset", "label") if table[key].notna().any()]
    if color is not None and color not in keys:
        raise CosmosError(f"color must be one of {keys} or None, not {color!r}.")
    keys = [color] if color else keys if ax is None else keys[-1:]
    panels = prepare_panels(ax, len(keys), len(keys), 5.6, 4.8)
    styles = Style(palette=palette, title=title).split_panels(len(keys))
    # Shuffled, so that no dataset lies on top of another.
    shuffled = table.sample(frac=1, random_state=0)
    x, y = shuffled["umap1"], shuffled["umap2"]
    for key, axes, style in zip(keys, panels, styles, strict=True):
        values = shuffled[key].astype("category")
        saved = table.attrs.get("colors") if key == "label" else None
        coloring = Categories(key, values, saved or build_palette(len(values.cat.categories)))
        coloring = style.apply(coloring)
        axes.set(xticks=[], yticks=[])
        set_title(axes, style, key.title())
        axes.scatter(x, y, s=4, c=coloring.to_rgba(), linewidths=0, rasterized=True)
        add_legend(axes, coloring)
    return get_figure(panels[0])


def reference_fit(
    table: pd.DataFrame,
    *,
    cmap: ColorMap = None,
    vmin: Limit = None,
    vmax: Limit = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each label's reference markers, coloured by their enrichment in its tissue cells.

    Each marker also shows the percentage of those cells in which it is detected. A label that no
    cell has is grey. A narrow figure shows fewer markers and shorter names.

    Parameters
    ----------
    table
        The result of `nc.tl.check_reference_fit`.
    cmap, vmin, vmax, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    style = Style(cmap=cmap, vmin=vmin, vmax=vmax, title=title)
    groups = table.groupby(["reference", "label"], sort=False)
    rows, columns = groups.ngroup().to_numpy(), groups.cumcount().to_numpy()
    effects = np.full((groups.ngroups, columns.max() + 1), np.nan)
    effects[rows, columns] = table["tissue_effect"]
    captions = [
        format_label(each.feature, 14) + (f" {each.tissue_detected:.0%}" if each.cell_count else "")
        for each in table.itertuples()
    ]
    width = 4 + effects.shape[1] * MARKER_CHARACTER_INCHES * max(map(len, captions))
    axes = prepare_axes(ax, width, 1.4 + 0.22 * groups.ngroups)
    colormap = style.get_colormap("RdBu_r").with_extremes(bad=MISSING_COLOR)
    low, high = style.get_limits(effects, (-MAX_MARKER_EFFECT, MAX_MARKER_EFFECT))
    image = axes.imshow(effects, colormap, aspect="auto", vmin=low, vmax=high)
    is_dark = image.to_rgba(effects)[..., :3].mean(axis=-1) < 0.5
    texts = []
    for row, column, caption in zip(rows, columns, captions, strict=True):
        color = "white" if is_dark[row, column] else "black"
        texts.append(
            axes.text(
                column,
                row,
                caption,
                size=8,
                color=color,
                ha="center",
                va="center_baseline",
                in_layout=False,
            )
        )
    axes.add_artist(_ColumnLimiter(axes, texts))
    figure, cell_counts = get_figure(axes), groups["cell_count"].first()
    has_one_reference = table["reference"].nunique() == 1

    def format_row(row: float, _: float) -> str:
        reference, label = cell_counts.index[index := round(row) % len(cell_counts)]
        name = str(label) if has_one_reference else f"{reference}: {label}"
        length = int(np.clip(NAME_LENGTH_PER_INCH * figure.get_figwidth(), *NAME_LENGTH_RANGE))
        if len(name) > length:  # related types often differ only at the end
            name = f"{name[: length * 2 // 3]}…{name[-(length // 3) :]}"
        return f"{escape_mathtext(name)} ({cell_counts.iloc[index]:,})"

    axes.set(xticks=[], yticks=range(groups.ngroups), xlabel="Marker and % detected")
    axes.yaxis.set_major_formatter(format_row)
    axes.tick_params(labelsize=8, length=0)
    axes.figure.colorbar(image, ax=axes, aspect=35, pad=0.02, label="Enrichment in the tissue (SD)")
    set_title(axes, style, "Reference markers")
    return figure


class _ColumnLimiter(Artist):
    """At each draw, limits `axes` to the leading columns in which `texts` do not overlap."""

    zorder = -1

    def __init__(self, axes: Axes, texts: list[Text]) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._table_axes, self._texts = axes, texts

    def draw(self, renderer: RendererBase) -> None:
        measure, axes = renderer.get_text_width_height_descent, self._table_axes
        columns = np.array([text.get_position()[0] for text in self._texts])
        widths = np.array(
            [measure(t.get_text(), t.get_fontproperties(), False)[0] for t in self._texts]
        )
        widths += renderer.points_to_pixels(MARKER_PADDING_POINTS)
        counts = range(int(columns.max()) + 1, 0, -1)
        count = next((n for n in counts if n * widths[columns < n].max() <= axes.bbox.width), 1)
        axes.set_xlim(-0.5, count - 0.5)
        for text, column in zip(self._texts, columns, strict=True):
            text.set_visible(column < count)

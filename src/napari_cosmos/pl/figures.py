"""Maps of the tissue that need no display."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from mudata import MuData
from scipy.optimize import linear_sum_assignment
from shapely.geometry.base import BaseGeometry

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.hidden_labels import get_hidden_labels
from ..data.palette import build_palette
from ..data.regions import Region, regions, trace_outlines
from ..data.tissue import coordinates, estimate_spot_diameter, is_run_column, list_result_columns
from ..data.transforms import apply_affine, make_rotation, make_scaling, transform_shape
from ..data.voronoi_raster import VoronoiRaster, build_voronoi_raster
from ..histology.units import microns_per_unit
from ..pp.cell_shapes import DISC, get_cell_shapes, list_cell_shapes
from ..pp.section_layout import compute_bounds, compute_section_bounds
from ..tl.feature_values import ProfileCache
from ..tl.region_summary import agreement
from .color_options import ColorOptions
from .colors import Blend, Categories, Coloring, build_label_coloring
from .display_names import format_feature_keys
from .drawing import (
    add_legend,
    compute_legend_width,
    escape_mathtext,
    format_label,
    get_figure,
    prepare_panels,
    set_figure_title,
    shorten_text,
)
from .map_images import Images, MapImage, list_corners, read_map_images
from .page_layout import MAX_LEGEND_ROW_COUNT
from .spots import MAX_DISC_COUNT, Spots, create_polygons
from .styling import ColorMap, Limit, Palette, PerPanel, Style

PANELS_PER_ROW = 2
MAP_INCHES = 4.6
# Each further section widens a map, up to this many times.
MAX_WIDTH_FACTOR = 2.4
MARGIN = 0.04
TITLE_CHARACTERS_PER_INCH = 11
LABEL_BOX_STYLE = {"facecolor": "white", "alpha": 0.8, "edgecolor": "none", "pad": 1.5}
EXCLUDED_COLOR = "#f0606a"


class MapBackground:
    """What every map of one tissue shares. The options are those of `spatial`.

    The axes have the coordinates of the page, to which `view` maps those of the tissue.
    """

    def __init__(
        self,
        tissue: MuData,
        style: str = "points",
        opacity: float = 1,
        *,
        crop: Sequence[float] | None = None,
        rotation: float = 0,
        flip: bool = False,
        images: Images = True,
        spot_size: float | None = None,
        shape: str | None = None,
        filled: bool = True,
    ) -> None:
        if not 0 <= opacity <= 1:
            raise CosmosError(f"opacity must be from 0 to 1, not {opacity!r}.")
        if not np.isfinite(rotation):
            raise CosmosError(f"rotation must be a number of degrees, not {rotation!r}.")
        if spot_size is not None and not 0 < spot_size < np.inf:
            raise CosmosError(f"spot_size must be above 0, not {spot_size!r}.")
        xy, self.style, self.opacity = coordinates(tissue), style, opacity
        self.microns = microns_per_unit(tissue)
        self.diameter = spot_size or estimate_spot_diameter(xy)
        self._tissue, self._tissue_xy, self._is_filled = tissue, xy, filled
        shapes = [*list_cell_shapes(tissue), DISC]
        if (shape := shape or shapes[0]) not in shapes:
            raise CosmosError(
                f"shape must be {' or '.join(shapes)} for this tissue, not {shape!r}."
            )
        self.shape = shape
        boxes = compute_section_bounds(tissue)
        side = max(np.ptp(box, axis=0).max() for box in boxes.values())
        margin = np.array([[-1], [1]]) * (MARGIN * side + self.diameter)
        self.boxes = {name: box + margin for name, box in boxes.items()}
        window = compute_bounds(xy) if crop is None else _parse_crop(crop)
        center = window.mean(axis=0)
        turn = make_rotation(rotation, flip)
        self.view = make_scaling(1, center) @ turn @ make_scaling(1, -center)
        self.xy = apply_affine(self.view, xy)
        self.low, self.high = compute_bounds(self.xy) + margin if crop is None else window
        distances = np.abs(self.xy - (self.low + self.high) / 2) - (self.high - self.low) / 2
        # An outline reaches farther from its cell's position than a disc does.
        self.is_inside = (distances <= self.diameter * (0.5 if shape == DISC else 3)).all(axis=1)
        self.width_factor = min(len(boxes) ** 0.5, MAX_WIDTH_FACTOR) if crop is None else 1
        page = np.array([self.low, self.high])
        self.images = read_map_images(tissue, images, self.view, page, self.boxes)

    @cached_property
    def raster(self) -> VoronoiRaster:
        """The cells' areas, with the matrix to the page."""
        raster = build_voronoi_raster(self._tissue_xy)
        return replace(raster, matrix=self.view @ raster.matrix)

    @property
    def inches(self) -> np.ndarray:
        size = self.high - self.low
        return (MAP_INCHES * self.width_factor * size / size.max()).clip(2)

    def draw_map(self, axes: Axes, coloring: Coloring) -> None:
        for image in self.images:
            image.draw(axes)
        if self.style != "points":
            painted = self.raster.paint(coloring.to_rgba(), self.style)
            MapImage(painted, self.raster.matrix, self.opacity).draw(axes)
        elif self.shape != DISC and self.is_inside.sum() <= MAX_DISC_COUNT:
            offsets = get_cell_shapes(self._tissue, self.shape, self.diameter)[self.is_inside]
            vertices = self.xy[self.is_inside, None] + offsets @ self.view[:2, :2].T
            colors = coloring.to_rgba()[self.is_inside] * [1, 1, 1, self.opacity]
            axes.add_collection(create_polygons(vertices, colors, self._is_filled), autolim=False)
        else:
            xy, colors = self.xy[self.is_inside], coloring.to_rgba()[self.is_inside]
            spots = Spots(axes, xy, colors * [1, 1, 1, self.opacity], self.diameter, "xy")
            axes.add_collection(spots, autolim=False)
        axes.set(xlim=(self.low[0], self.high[0]), ylim=(self.high[1], self.low[1]), aspect="equal")
        for name, box in self.boxes.items() if "" not in self.boxes else ():
            low, high = compute_bounds(apply_affine(self.view, list_corners(box)))
            low, high = np.maximum(low, self.low), np.minimum(high, self.high)
            if (low < high).all():
                label, top = format_label(name, 24), ((low[0] + high[0]) / 2, low[1])
                axes.annotate(label, top, ha="center", va="bottom", size=8, annotation_clip=False)
        line_length = int(TITLE_CHARACTERS_PER_INCH * self.inches[0])
        lines = coloring.title.split("\n")
        title = "\n".join(textwrap.fill(x, line_length, break_long_words=False) for x in lines)
        axes.set_title(escape_mathtext(title), pad=6 if "" in self.boxes else 16)
        axes.set_axis_off()
        if self.opacity:
            add_legend(axes, coloring)
        self._draw_scale_bar(axes)

    def draw_region(self, axes: Axes, name: str, area: BaseGeometry) -> None:
        area = transform_shape(self.view, area)
        for ring in shapely.get_rings(shapely.get_parts(area)):
            axes.plot(*ring.xy, color="black", lw=1.2, scalex=False, scaley=False)
        if not (visible := shapely.clip_by_rect(area, *self.low, *self.high)).is_empty:
            label, anchor = format_label(name), visible.representative_point().coords[0]
            axes.annotate(label, anchor, ha="center", va="center", size=8, bbox=LABEL_BOX_STYLE)

    def _draw_scale_bar(self, axes: Axes) -> None:
        unit, (width, height) = self.microns or 1, self.high - self.low
        power = 10 ** np.floor(np.log10(max_length := width * unit / 4 / self.width_factor))
        length = power * max(step for step in (1, 2, 5) if step * power <= max_length or step == 1)
        text = f"{length:g} µm" if length < 1000 else f"{length / 1000:g} mm"
        text = text if self.microns else f"{length:g} units"
        # Below the map, where it hides no cell.
        bar = AnchoredSizeBar(
            axes.transData,
            length / unit,
            text,
            "upper right",
            0.1,
            sep=3,
            size_vertical=height / 150,
            frameon=False,
            bbox_to_anchor=(1, 0),
            bbox_transform=axes.transAxes,
        )
        bar.set_clip_on(False)
        axes.add_artist(bar)


def _parse_crop(crop: Sequence[float]) -> np.ndarray:
    """Return the minimum and maximum (x, y)."""
    values = np.asarray(crop)
    if values.shape == (4,) and values.dtype.kind in "iuf" and np.isfinite(values).all():
        box = np.sort(values.reshape(2, 2)).T.astype(float)
        if (box[0] < box[1]).all():
            return box
    raise CosmosError(f"crop must be (left, right, top, bottom) with an area, not {crop!r:.80}.")


def _select_regions(tissue: MuData, names: bool | Sequence[str]) -> dict[str, Region]:
    if isinstance(names, bool | np.bool_ | int):
        return regions(tissue) if names else {}
    known, names = regions(tissue), [names] if isinstance(names, str) else names
    for name in set(names) - set(known):
        raise CosmosError(f"show_regions names {name!r}, but the regions are {list(known)}.")
    return {name: known[name] for name in names}


def build_titled_coloring(
    tissue: MuData, key: str, options: ColorOptions, cache: ProfileCache
) -> Coloring:
    """Return the colouring of `key`, with features titled by their symbols."""

    def format_title[T: Coloring](coloring: T) -> T:
        title = format_feature_keys(tissue, [coloring.title], cache)[0] if coloring.scale else None
        return replace(coloring, title=shorten_text(title or coloring.title, 60))

    if not isinstance(coloring := options.build_coloring(tissue, key, cache), Blend):
        return format_title(coloring)
    channels = tuple(map(format_title, coloring.channels))
    return replace(coloring, channels=channels, title=" + ".join(each.title for each in channels))


@accept_anndata
def spatial(
    tissue: MuData,
    color: str | Sequence[str] | None = None,
    *,
    style: str = "points",
    opacity: float = 1,
    show_regions: bool | Sequence[str] = True,
    crop: Sequence[float] | None = None,
    rotation: float = 0,
    flip: bool = False,
    images: Images = True,
    spot_size: float | None = None,
    shape: str | None = None,
    filled: bool = True,
    blend: Sequence[str] = (),
    values: str | None = None,
    smooth: int = 0,
    hide: Mapping[str, Sequence[str]] | None = None,
    outlines: str | None = None,
    outline_color: str | None = None,
    cmap: ColorMap = None,
    palette: Palette = None,
    vmin: PerPanel[Limit] = None,
    vmax: PerPanel[Limit] = None,
    title: PerPanel[str | None] = None,
    ncols: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the cells over the histology, with a legend and a scale bar.

    A feature has the normalised values that `nc.tl.markers` tests.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    color
        Columns of `obs`, features or "Depth of <modality>", with a panel for each; by default,
        every result. A feature is a name or symbol such as "Cux2", or where that is ambiguous, a
        key such as "CD4 (protein)". A column takes precedence over a feature, and a measured
        feature over an imputed one.
    style
        "points", "regions" or "outlines".
    opacity
        The opacity of the cells, from 0 to 1. At 0 they have no title or legend.
    show_regions
        Whether to outline the regions, or the names of those to outline.
    crop
        (left, right, top, bottom) in the units of `nc.coordinates`.
    rotation
        Degrees clockwise. The tissue turns about the centre of `crop`, which stays upright.
    flip
        Whether to mirror left and right, before the rotation.
    images
        True for the first aligned image of each section, False for none, or names from bottom to
        top. A dictionary gives each name the options `opacity`, `contrast_limits`, `gamma`,
        `cmap`, `additive`, `above_cells` and `matrix`.
    spot_size
        The diameter of a point, in the units of `crop`; by default, nearly the cell spacing.
    shape
        "cell" or "nucleus" for outlines, "square" for bins, or "disc". By default, the first that
        the tissue has. Over 100,000 cells in view are drawn as discs.
    filled
        Whether outlines are filled, or drawn as lines.
    blend
        One or two further features, mixed with each panel's as colour channels.
    values
        "log", "normalized" or "raw", for measured features.
    smooth
        The number of spatial neighbours over which numbers are averaged.
    hide
        For a column of labels, the labels to leave out of its panel; by default, those of
        `nc.tl.hide_domains`.
    outlines
        A column of labels whose boundaries are drawn on top.
    outline_color
        Their colour; by default black or white, for contrast.
    cmap
        The colour map of numbers: a name, or a matplotlib `Colormap`.
    palette
        The colours of labels: a list, a dictionary by label, or a colour map's name. The saved
        colours do not change.
    vmin, vmax
        The limits of the colour map: a number, a percentile such as "p99", a function of the
        values, or a list with one for each panel. By default, the 1st and 99th percentiles.
    title
        A title, or one for each panel.
    ncols
        The number of panels in a row.
    ax
        The matplotlib `Axes` to draw one panel in.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.save(nc.pl.spatial(tissue, ["cosmos_domain", "Cux2"]), "map.pdf")
    >>> nc.pl.spatial(tissue, ["Cux2", "Rorb"], outlines="cosmos_domain")
    >>> nc.pl.spatial(tissue, "Cux2", crop=(0, 500, 0, 400), cmap="magma", vmax="p95")
    """
    results = [key for key in list_result_columns(tissue) if not is_run_column(key)]
    keys = [color] if isinstance(color, str) else list(results if color is None else color)
    if not keys:
        raise CosmosError(
            "There are no results to draw; run nc.tl.cosmos or nc.tl.project, or name a color."
        )
    shared = ColorOptions(
        blend=blend,
        values=values,
        cmap=cmap,
        smooth=smooth,
        hide=get_hidden_labels(tissue) if hide is None else hide,
        outlines=outlines,
        outline_color=outline_color,
    )
    colorings, cache = [], ProfileCache()
    panel_styles = Style(vmin=vmin, vmax=vmax, title=title).split_panels(len(keys))
    for key, panel in zip(keys, panel_styles, strict=True):
        options = replace(shared, vmin=panel.vmin, vmax=panel.vmax)
        coloring = build_titled_coloring(tissue, key, options, cache)
        coloring = coloring if opacity else replace(coloring, title="")
        colorings.append(Style(palette=palette, title=panel.title).apply(coloring))
    background = MapBackground(
        tissue,
        style,
        opacity,
        crop=crop,
        rotation=rotation,
        flip=flip,
        images=images,
        spot_size=spot_size,
        shape=shape,
        filled=filled,
    )
    panels = draw_maps(background, colorings, ncols, ax)
    for axes, coloring in zip(panels, colorings, strict=True):
        if lines := shared.build_outlines(tissue, coloring):
            lines.draw(axes, background.raster)
    for name, area in trace_outlines(tissue, _select_regions(tissue, show_regions)):
        for axes in panels:
            background.draw_region(axes, name, area)
    return get_figure(panels[0])


@accept_anndata
def compare(
    tissue: MuData,
    first: str,
    second: str,
    *,
    style: str = "points",
    palette: Palette = None,
    title: str | None = None,
) -> Figure:
    """Plot two columns of labels side by side, with matched labels in the same colour.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    first
        A column of labels in `obs`.
    second
        Another column of labels.
    style
        "points", "regions" or "outlines".
    palette, title
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.
    """
    counts = agreement(tissue, first, second)
    left, right = build_label_coloring(tissue, first), build_label_coloring(tissue, second)
    left = Style(palette=palette).apply(left)
    left_colors = dict(zip(left.values.cat.categories, left.colors, strict=True))
    pairs = zip(*linear_sum_assignment(counts.to_numpy(), maximize=True), strict=True)
    matched = {counts.columns[column]: left_colors[counts.index[row]] for row, column in pairs}
    candidates = build_palette(len(left_colors) + len(right.colors))
    unused_colors = (color for color in candidates if color not in left.colors)
    colors = [matched.get(name) or next(unused_colors) for name in right.values.cat.categories]
    panels = draw_maps(MapBackground(tissue, style), [left, replace(right, colors=colors)])
    default_title = f"Adjusted Rand index {counts.attrs['ari']:.2f}"
    set_figure_title(figure := get_figure(panels[0]), Style(title=title).get_title(default_title))
    return figure


def draw_maps(
    background: MapBackground,
    colorings: Sequence[Coloring],
    column_count: int | None = None,
    ax: Axes | None = None,
) -> list[Axes]:
    if column_count is None:
        column_count = PANELS_PER_ROW if background.width_factor < 1.5 else 1
    width, height = np.add(background.inches, (max(map(compute_legend_width, colorings)), 0.9))
    category_counts = (len(s.colors) for s in colorings if isinstance(s, Categories))
    height = max(height, 0.21 * min(max(category_counts, default=0), MAX_LEGEND_ROW_COUNT) + 0.8)
    panels = prepare_panels(ax, len(colorings), column_count, width, height)
    for axes, coloring in zip(panels, colorings, strict=True):
        background.draw_map(axes, coloring)
    return panels


def draw_quality(
    figure: Figure, quality: Mapping[str, pd.DataFrame], raster: VoronoiRaster, kept: np.ndarray
) -> None:
    """Draw maps of depth and feature count for each modality, with the excluded cells in red."""
    figure.clear()
    figure.subplots_adjust(0.01, 0, 0.99, 1 - 0.19 / len(quality), 0.05, 0.25)
    rows = figure.subplots(len(quality), 2, squeeze=False)
    for row, (name, measures) in zip(rows, quality.items(), strict=True):
        for axes, (measure, values) in zip(row, measures.items(), strict=True):
            low, median, high = values.quantile([0.01, 0.5, 0.99])
            colors = colormaps["viridis"]((values.to_numpy(float) - low) / (high - low or 1))
            colors[~kept] = to_rgba(EXCLUDED_COLOR)
            axes.imshow(raster.paint(colors), interpolation="nearest")
            span = f"{low:,.0f} to {high:,.0f}, median {median:,.0f}"
            axes.set_title(f"{escape_mathtext(name[:16])} {measure}\n{span}", fontsize=7.5, pad=2)
            axes.set_axis_off()

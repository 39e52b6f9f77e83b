"""Figures of cell-type fractions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.fractions import get_fractions
from ..data.pie_geometry import build_wedges
from ..data.regions import Where
from ..tl.fraction_analyses import compute_region_composition
from .domain_figures import build_type_coloring, draw_stacked_bars
from .drawing import add_legend, format_label, get_figure
from .figures import MapBackground, draw_maps
from .map_images import Images
from .styling import Palette, Style

MAX_PIE_COUNT = 6000


@accept_anndata
def fraction_pies(
    tissue: MuData,
    key: str,
    *,
    crop: Sequence[float] | None = None,
    rotation: float = 0,
    flip: bool = False,
    images: Images = True,
    spot_size: float | None = None,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each spot as a pie of its cell-type fractions, over the histology.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A table of fractions in `obsm`, such as "fractions_cell_type".
    crop, rotation, flip, images, spot_size, palette, title, ax
        As for `spatial`. At most 6,000 spots can be in `crop`.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.fraction_pies(tissue, "fractions_cell_type", crop=(0, 1500, 0, 1200))
    """
    coloring = Style(palette=palette, title=title).apply(build_type_coloring(tissue, key))
    background = MapBackground(
        tissue,
        opacity=0,
        crop=crop,
        rotation=rotation,
        flip=flip,
        images=images,
        spot_size=spot_size,
    )
    if (pie_count := (is_inside := background.is_inside).sum()) > MAX_PIE_COUNT:
        raise CosmosError(
            f"{pie_count:,} spots exceed the limit of {MAX_PIE_COUNT:,} pies; zoom in or pass crop."
        )
    # At opacity 0 the map has no spots and no legend, but has the size for that of `coloring`.
    placeholder = pd.Series(
        pd.Categorical.from_codes(np.zeros(tissue.n_obs, int), dtype=coloring.values.dtype)
    )
    (axes,) = draw_maps(background, [replace(coloring, values=placeholder)], ax=ax)
    fractions = get_fractions(tissue, key).to_numpy(float)[is_inside]
    wedges = build_wedges(background.xy[is_inside], fractions, background.diameter)
    colors = wedges.map_colors(coloring.colors)
    pies = PolyCollection(wedges.list_polygons(), facecolors=colors, linewidths=0)
    axes.add_collection(pies, autolim=False)
    add_legend(axes, coloring)
    return get_figure(axes)


@accept_anndata
def region_composition(
    tissue: MuData,
    key: str,
    regions: Mapping[str, Where] | None = None,
    *,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the mean cell-type fractions of each region as a stacked bar.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key, regions
        As for `nc.tl.compute_region_composition`.
    palette, title, ax
        As for `spatial`.

    Returns
    -------
    A matplotlib `Figure`.

    Examples
    --------
    >>> nc.pl.region_composition(tissue, "fractions_cell_type")
    """
    table = compute_region_composition(tissue, key, regions)
    names, style = list(map(format_label, table.index)), Style(palette=palette, title=title)
    coloring = build_type_coloring(tissue, key)
    return get_figure(draw_stacked_bars(ax, table, names, coloring, style, "Mean fraction"))

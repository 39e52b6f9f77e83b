"""Fit a finished figure to another size and font size."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from ..core.errors import CosmosError

MM_PER_INCH = 25.4
POINTS_PER_INCH = 72
SIZE_RANGE_MM = (20, 1200)
FONT_SIZE_RANGE = (3, 72)
MAX_LEGEND_ROW_COUNT = 22
# In units of the font size: the distance between a legend's rows.
LEGEND_ROW_HEIGHT = 1.5
# An attribute of an axes: the handles and labels of its side legend.
LEGEND_ENTRIES = "_napari_cosmos_legend"
# Each pass of constrained layout only approaches the fit of axes with a fixed aspect ratio.
MAX_LAYOUT_PASS_COUNT = 6
LINE_INCHES, LEGEND_INCHES, MAX_SCREEN_INCHES = 0.125, 1.0, 80
# As (width, height): the space for labels, and the smallest legible panel.
LABEL_INCHES, MIN_PANEL_INCHES = (1.0, 0.8), (1.95, 1.7)


def add_side_legend(
    axes: Axes,
    handles: Sequence[Any],
    names: Sequence[str],
    font_size: float = 9,
    row_count: int = MAX_LEGEND_ROW_COUNT,
) -> None:
    vars(axes)[LEGEND_ENTRIES] = handles, names
    axes.legend(
        handles,
        names,
        ncols=-(-len(names) // row_count),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize=font_size,
        markerscale=font_size / 9,
        handlelength=1,
        handletextpad=0.4,
        labelspacing=0.35,
        columnspacing=1,
    )


def reflow_legends(figure: Figure) -> None:
    """Give each side legend as many columns as the height of its panel requires."""
    for axes in figure.axes:
        legend, spec = axes.get_legend(), axes.get_subplotspec()
        if LEGEND_ENTRIES in vars(axes) and legend is not None and spec is not None:
            font_size = legend.get_texts()[0].get_fontproperties().get_size_in_points()
            fraction = len(spec.rowspan) / spec.get_gridspec().nrows
            line_count = fraction * figure.get_figheight() * POINTS_PER_INCH / font_size
            row_count = max(int(line_count / LEGEND_ROW_HEIGHT) - 3, 1)
            add_side_legend(axes, *vars(axes)[LEGEND_ENTRIES], font_size, row_count)  # type: ignore[call-arg]


def set_font_size(figure: Figure, font_size: float) -> None:
    _check_range("font_size", font_size, FONT_SIZE_RANGE)
    for text in figure.findobj(Text):
        text.set_fontsize(font_size)
    # Ticks are created on demand, from these parameters.
    for axes in figure.findobj(Axes):
        axes.tick_params(labelsize=font_size)


def estimate_min_inches(figure: Figure) -> np.ndarray:
    """Estimate the width and height below which 8-point tick labels or panels would collide."""
    sizes = [np.zeros(2)]
    for axes in figure.axes:
        if (spec := axes.get_subplotspec()) is not None and axes.get_label() != "<colorbar>":
            locators = [axis.get_major_locator() for axis in (axes.xaxis, axes.yaxis)]
            counts = [len(each()) if isinstance(each, FixedLocator) else 0 for each in locators]
            lines = max(
                (text.get_text().count("\n") + 1 for text in axes.get_yticklabels()), default=1
            )
            panel = np.maximum(
                LINE_INCHES * np.multiply(counts, [1, lines]) + LABEL_INCHES, MIN_PANEL_INCHES
            )
            panel[0] += LEGEND_INCHES if axes.child_axes or axes.get_legend() else 0
            grid = spec.get_gridspec()
            sizes.append(panel * [grid.ncols / len(spec.colspan), grid.nrows / len(spec.rowspan)])
    return np.max(sizes, axis=0).clip(max=MAX_SCREEN_INCHES)


def ensure_layout_engine(figure: Figure) -> Any:
    """Return the figure's layout engine. Fixed margins would not suit another size."""
    if figure.get_layout_engine() is None:
        # Constrained layout rejects a color bar that has its own cell of the grid.
        has_color_bar = any(axes.get_label() == "<colorbar>" for axes in figure.axes)
        figure.set_layout_engine("tight" if has_color_bar else "constrained")
    return figure.get_layout_engine()


def fit_page(figure: Figure, size_mm: Sequence[float] | None, font_size: float | None) -> None:
    """Apply the options that are not None, and raise if the content exceeds `size_mm`."""
    if size_mm is not None:
        if np.shape(size_mm) != (2,):
            raise CosmosError(f"size_mm must be (width, height), not {size_mm!r:.60}.")
        for length in size_mm:
            _check_range("size_mm", length, SIZE_RANGE_MM)
    if font_size is not None:
        set_font_size(figure, font_size)
        ensure_layout_engine(figure)
        reflow_legends(figure)
    if size_mm is None:
        return
    figure.set_size_inches(size_mm[0] / MM_PER_INCH, size_mm[1] / MM_PER_INCH, forward=False)
    reflow_legends(figure)
    engine = ensure_layout_engine(figure)
    page = figure.bbox_inches.padded(0.005)
    for _ in range(MAX_LAYOUT_PASS_COUNT):
        engine.execute(figure)
        content = figure.get_tightbbox()
        if page.contains(*content.p0) and page.contains(*content.p1):
            return
    raise CosmosError(
        f"The labels do not fit in {size_mm[0]:g} x {size_mm[1]:g} mm; "
        "use a larger size or a smaller font."
    )


def _check_range(name: str, value: Any, limits: tuple[float, float]) -> None:
    if not (isinstance(value, Real) and limits[0] <= float(value) <= limits[1]):
        raise CosmosError(f"{name} must be from {limits[0]} to {limits[1]}, not {value!r}.")

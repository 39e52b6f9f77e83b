"""Figure creation, legends, text escaping and saving."""

import io
import os
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, cast

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..core.errors import CosmosError
from ..data.palette import MISSING_COLOR
from ..io.output_file import OutputFile
from .colors import Blend, Categories, Coloring, Gradient
from .page_layout import MAX_LEGEND_ROW_COUNT, add_side_legend, fit_page
from .styling import Style

type Layout = Literal["constrained"] | None

FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
DPI_RANGE = (10, 2400)
MAX_PREVIEW_SIDE = 800
MAX_PIXEL_COUNT = 250_000_000
MAX_LABEL_LENGTH = 40


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        return render_png(self)


def create_figure(width: float, height: float, layout: Layout = "constrained") -> Figure:
    """Create a figure outside pyplot, so that a worker can draw it and a loop does not leak it."""
    return _NotebookFigure((width, height), layout=layout)


def prepare_axes(
    ax: Axes | None, width: float, height: float, layout: Layout = "constrained"
) -> Axes:
    """Return the caller's `ax`, or else the axes of a new figure with this size in inches."""
    if ax is None:
        return create_figure(width, height, layout).add_subplot()
    if not isinstance(ax, Axes):
        raise CosmosError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def prepare_panels(
    ax: Axes | None,
    panel_count: int,
    column_count: int,
    width: float,
    height: float,
    layout: Layout = "constrained",
) -> list[Axes]:
    """Return a grid of axes, each with this size in inches. `ax` can hold only one panel."""
    if panel_count == 1:
        return [prepare_axes(ax, width, height, layout)]
    if ax is not None:
        raise CosmosError(f"ax holds one panel, but this figure has {panel_count}.")
    if not (isinstance(column_count, int) and column_count > 0):
        raise CosmosError(f"ncols must be a positive integer, not {column_count!r}.")
    column_count = min(column_count, panel_count)
    row_count = -(-panel_count // column_count)
    figure = create_figure(column_count * width, row_count * height, layout)
    grid = figure.add_gridspec(row_count, column_count)
    return [figure.add_subplot(grid[index]) for index in range(panel_count)]


def get_figure(axes: Axes) -> Figure:
    """Return the figure of `axes`, which may be in a subfigure."""
    return cast(Figure, axes.get_figure(root=True))


def render_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, bbox_inches="tight")
    return buffer.getvalue()


def save(
    figure: Figure,
    path: str | os.PathLike[str],
    *,
    dpi: int = 300,
    size_mm: Sequence[float] | None = None,
    font_size: float | None = None,
    overwrite: bool = False,
) -> None:
    """Save a figure atomically, with editable text.

    Parameters
    ----------
    figure
        A matplotlib `Figure`.
    path
        The output file, ending in .pdf, .svg or .png.
    dpi
        The resolution of rasterised content.
    size_mm
        The exact (width, height) of the page, which `figure` keeps afterwards. By default the page
        is trimmed to the content.
    font_size
        The size of all text in points, which `figure` keeps afterwards.
    overwrite
        Whether to replace a file that napari-cosmos did not write, or that has changed.
    """
    output = OutputFile(path, FIGURE_SUFFIXES, overwrite=overwrite)
    fit_page(figure, size_mm, font_size)
    _check_resolution(figure, dpi)
    editable_text = rc_context({"svg.fonttype": "none", "pdf.fonttype": 42})
    page = "tight" if size_mm is None else figure.bbox_inches
    with output.replace_atomically() as temporary_path, editable_text:
        figure.savefig(temporary_path, format=output.suffix[1:], dpi=dpi, bbox_inches=page)


def render_page(figure: Figure, *, dpi: int, size_mm: Sequence[float], font_size: float) -> bytes:
    """Return the page that `save` would write, as a PNG of at most `MAX_PREVIEW_SIDE` pixels."""
    fit_page(figure, size_mm, font_size)
    _check_resolution(figure, dpi)
    preview_dpi = min(dpi, MAX_PREVIEW_SIDE / figure.get_size_inches().max())
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=preview_dpi)
    return buffer.getvalue()


def _check_resolution(figure: Figure, dpi: float) -> None:
    if not DPI_RANGE[0] <= dpi <= DPI_RANGE[1]:
        raise CosmosError(f"dpi must be from {DPI_RANGE[0]} to {DPI_RANGE[1]}, not {dpi!r}.")
    if (pixel_count := figure.get_size_inches().prod() * dpi**2) > MAX_PIXEL_COUNT:
        raise CosmosError(
            f"dpi={dpi} gives {pixel_count:,.0f} pixels at this size, above the limit of "
            f"{MAX_PIXEL_COUNT:,}."
        )


def escape_mathtext(text: object) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return str(text).replace("$", r"\$")


def shorten_text(text: object, max_length: int) -> str:
    name = str(text)
    return name if len(name) <= max_length else f"{name[: max_length - 1]}…"


def format_label(text: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    return escape_mathtext(shorten_text(text, max_length))


def format_scale(scale: str, line_length: int) -> str:
    return textwrap.fill(format_label(scale, 80), line_length, break_long_words=False)


def set_title(axes: Axes, style: Style, default: str = "") -> None:
    """Set the title of `style` in full, or else a shortened `default`."""
    title = format_label(default, 80) if style.title is None else escape_mathtext(style.title)
    # A given `y` spares matplotlib a search for labels above the axes.
    axes.set_title(title, y=1)


def set_figure_title(figure: Figure, title: str | None) -> None:
    if title:
        figure.suptitle(escape_mathtext(title))


def add_legend(axes: Axes, coloring: Coloring) -> None:
    """Add a legend or a colour bar, with an entry for missing values."""
    entries: list[tuple[str, Any]] = []
    if isinstance(coloring, Categories):
        counts = coloring.values.value_counts(sort=False)
        categories = zip(counts.items(), coloring.colors, strict=True)
        entries = [
            (format_label(name), color)
            for (name, count), color in categories
            if count and str(name) not in coloring.hidden
        ]
    elif isinstance(coloring, Blend):
        step = 1 / len(coloring.channels)
        for index, channel in enumerate(coloring.channels):
            bottom = 1 - step * (index + 0.9)
            _add_color_bar(axes, channel, bottom, 0.8 * step, format_scale(channel.title, 16))
    else:
        _add_color_bar(axes, coloring, 0.15, 0.7, format_scale(coloring.scale, 30))
    if coloring.values.isna().any():
        entries.append((coloring.missing, MISSING_COLOR))
    handles, names = [create_swatch(color) for _, color in entries], [name for name, _ in entries]
    if entries and isinstance(coloring, Categories):
        add_side_legend(axes, handles, names)
    elif entries:
        position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, 0)}
        axes.legend(handles, names, frameon=False, fontsize=9, handlelength=1, **position)


def _add_color_bar(
    axes: Axes, gradient: Gradient, bottom: float, height: float, label: str
) -> None:
    bar = ScalarMappable(Normalize(*gradient.limits), gradient.colormap)
    axes.figure.colorbar(bar, cax=(bar_axes := axes.inset_axes((1.02, bottom, 0.035, height))))
    bar_axes.set_ylabel(label, size=8)


def create_swatch(color: Any) -> Line2D:
    return Line2D([], [], marker="o", ls="", color=color)


def compute_legend_width(coloring: Coloring) -> float:
    if not isinstance(coloring, Categories):
        return 0.9
    names = coloring.values.cat.categories
    max_length = max((len(format_label(name)) for name in names), default=0)
    return (0.8 + 0.085 * max_length) * -(-(len(names) + 1) // MAX_LEGEND_ROW_COUNT)

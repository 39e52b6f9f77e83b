"""Violins from binned kernel density estimates, whose cost is linear in the cell count."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from scipy.ndimage import gaussian_filter1d

from .colors import Categories
from .drawing import format_label
from .links import Link, link_tick_labels

GRID_POINT_COUNT = 200
HALF_WIDTH = 0.42
SLANTED_TICKS: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def estimate_density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid over the range of `values`, and their Gaussian density with a peak of 1.

    The bandwidth follows Scott's rule, as in scanpy. `values` must not be constant.
    """
    grid, step = np.linspace(values.min(), values.max(), GRID_POINT_COUNT, retstep=True)
    # Linear binning divides each value between its two grid points.
    positions = (values - grid[0]) / step
    lower = positions.astype(np.intp).clip(max=GRID_POINT_COUNT - 2)
    upper_weights = positions - lower
    counts = np.bincount(lower, 1 - upper_weights, GRID_POINT_COUNT)
    counts += np.bincount(lower + 1, upper_weights, GRID_POINT_COUNT)
    bandwidth = values.std(ddof=1) * len(values) ** -0.2
    density = gaussian_filter1d(counts, bandwidth / step, mode="constant")
    return grid, density / density.max()


def draw_violins(axes: Axes, values: np.ndarray, groups: Categories) -> None:
    """Draw each group that has cells, with its quartiles and median."""
    codes, categories = groups.values.cat.codes.to_numpy(), groups.values.cat.categories
    sizes = np.bincount(codes + 1, minlength=len(categories) + 1)
    by_code = np.split(values[codes.argsort(kind="stable")], sizes.cumsum()[:-1])[1:]
    used_codes = np.flatnonzero(sizes[1:])
    outlines, colors, quartiles = [], [], np.full((len(used_codes), 3), np.nan)
    for index, code in enumerate(used_codes):
        if not len(finite := by_code[code][np.isfinite(by_code[code])]):
            continue
        quartiles[index] = np.quantile(finite, [0.25, 0.5, 0.75])
        grid, density = estimate_density(finite) if np.ptp(finite) else (finite[:1], np.ones(1))
        x = index + HALF_WIDTH * np.concatenate([-density, density[::-1]])
        outlines.append(np.column_stack([x, np.concatenate([grid, grid[::-1]])]))
        colors.append(groups.colors[code])
    axes.add_collection(PolyCollection(outlines, facecolors=colors, edgecolors=colors, lw=0.8))
    ranges = [[(index, low), (index, high)] for index, (low, _, high) in enumerate(quartiles)]
    axes.add_collection(LineCollection(ranges, colors="black", lw=1.5), autolim=False)
    axes.plot(quartiles[:, 1], "o", color="white", mec="black", ms=4)
    names = [format_label(name, 30) for name in categories[used_codes]]
    is_long = max(map(len, names), default=0) > 2
    axes.set_xticks(range(len(names)), names, **(SLANTED_TICKS if is_long else {}))
    key = str(groups.values.name)
    link_tick_labels(axes.xaxis, [Link(key, str(name)) for name in categories[used_codes]])
    axes.set(xlim=(-0.6, len(names) - 0.4), xlabel=format_label(groups.title))
    axes.spines[["top", "right"]].set_visible(False)

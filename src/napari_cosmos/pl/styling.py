"""The options `cmap`, `palette`, `vmin`, `vmax` and `title`, with scanpy's meanings."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import cycle, islice
from numbers import Real
from typing import Any

import numpy as np
from cycler import Cycler
from matplotlib import colormaps
from matplotlib.colors import Colormap, is_color_like, to_hex
from numpy.typing import ArrayLike

from ..core.errors import CosmosError
from .colors import Categories, Gradient

type ColorMap = str | Colormap | None
type Palette = str | Sequence[Any] | Mapping[Any, Any] | Cycler | None
type Limit = float | str | Callable[[np.ndarray], float] | None
type PerPanel[T] = T | Sequence[T]


@dataclass(frozen=True, kw_only=True)
class Style:
    """The options of one panel. None keeps the figure's default."""

    cmap: ColorMap = None
    palette: Palette = None
    vmin: Any = None
    vmax: Any = None
    title: Any = None
    """`vmin`, `vmax` and `title` may be lists until `split_panels`."""

    def get_title(self, default: str) -> str:
        return default if self.title is None else self.title

    def get_colormap(self, default: str | Colormap) -> Colormap:
        try:
            return colormaps.get_cmap(default if self.cmap is None else self.cmap)
        except (TypeError, ValueError) as error:
            raise CosmosError(f"cmap={self.cmap!r} is not a matplotlib colormap.") from error

    def get_limits(self, values: ArrayLike, default: Sequence[float]) -> tuple[float, float]:
        """Resolve `vmin` and `vmax`. A default limit stays on its side of an explicit one."""
        low, high = (_resolve_limit(name, getattr(self, name), values) for name in ("vmin", "vmax"))
        if low is not None and high is not None and low > high:
            raise CosmosError(f"vmin={low:g} exceeds vmax={high:g}.")
        if low is None:
            low = default[0] if high is None or default[0] < high else high - 1
        high = default[1] if high is None else high
        return float(low), float(high if high > low else low + 1)

    def get_colors(self, names: Sequence[Any], defaults: Sequence[str]) -> list[str]:
        """Return a color for each of `names`. A mapping may omit some."""
        colors: Any
        match palette := self.palette:
            case None:
                return list(defaults)
            case Mapping():
                by_name = {str(name): color for name, color in palette.items()}
                colors = list(map(by_name.get, map(str, names), defaults, strict=True))
            case str() if palette in colormaps:
                colors = list(map(tuple, colormaps[palette](np.linspace(0, 1, len(names)))))
            case Cycler():
                colors = palette.by_key().get("color", [])
            case _:
                colors = [palette] if isinstance(palette, str) else list(palette)
        if len(names) and not (colors and all(map(is_color_like, colors))):
            raise CosmosError(f"palette must hold colors or name a colormap, not {palette!r:.80}.")
        return list(map(to_hex, islice(cycle(colors), len(names))))

    def apply[T](self, coloring: T) -> T:
        """Return `coloring` with the options that apply to its type."""
        styled: Any = coloring
        if isinstance(styled, Categories):
            colors = self.get_colors(list(styled.values.cat.categories), styled.colors)
            styled = replace(styled, colors=colors)
        elif isinstance(styled, Gradient):
            colormap: Any = self.get_colormap(styled.colormap)
            limits = self.get_limits(styled.values, styled.limits)
            styled = replace(styled, colormap=colormap, limits=limits)
        return replace(styled, title=self.get_title(styled.title))

    def split_panels(self, panel_count: int) -> list[Style]:
        """Return each panel's style, where `vmin`, `vmax` and `title` may be lists."""
        options = {each.name: [getattr(self, each.name)] * panel_count for each in fields(self)}
        for name in ("vmin", "vmax", "title"):
            if isinstance(values := getattr(self, name), list | tuple | np.ndarray):
                if len(values) not in (1, panel_count):
                    raise CosmosError(f"{name} has {len(values)} values for {panel_count} panels.")
                options[name] = list(islice(cycle(values), panel_count))
        return [Style(**{k: v[index] for k, v in options.items()}) for index in range(panel_count)]


def _resolve_limit(name: str, limit: Limit, values: ArrayLike) -> float | None:
    if limit is None:
        return None
    finite = np.ma.masked_invalid(np.asarray(values, float)).compressed()
    resolved: Any = limit(finite) if callable(limit) else limit
    if isinstance(limit, str) and re.fullmatch(r"p(100|\d\d?(\.\d+)?)", limit):
        resolved = np.percentile(finite, float(limit[1:])) if len(finite) else 0
    if not (isinstance(resolved, Real) and np.isfinite(float(resolved))):
        raise CosmosError(
            f"{name} must be a number, a percentile such as 'p99' or a function, not {limit!r}."
        )
    return float(resolved)

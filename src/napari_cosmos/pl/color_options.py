"""The one definition of how a tissue is coloured, for the canvas and for `nc.pl.spatial`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, is_color_like
from mudata import MuData

from ..core.errors import CosmosError
from ..data.columns import get_labels
from ..tl.feature_scales import check_value_scale
from ..tl.feature_values import ProfileCache
from ..tl.spatial_smoothing import check_neighbor_count, smooth_values
from .colors import (
    BLEND_BASE_COLOR,
    Blend,
    Categories,
    Coloring,
    Gradient,
    build_coloring,
    build_gradient,
)
from .outlines import Outlines, choose_outline_color
from .styling import ColorMap, Limit, Style

# By channel count. Magenta and green stay distinct with red-green colour blindness.
BLEND_COLORS = {2: ("#ff30ff", "#30ff30"), 3: ("#ff3030", "#30ff30", "#3030ff")}


@dataclass(frozen=True, kw_only=True)
class ColorOptions:
    """Each field is a parameter of `nc.pl.spatial`, and applies to the keys that it suits."""

    blend: Sequence[str] = ()
    """One or two further numeric keys, mixed with the first as colour channels."""
    values: str | None = None
    """One of `VALUE_SCALES` for measured features, or None for the scale of `nc.tl.markers`."""
    cmap: ColorMap = None
    vmin: Limit = None
    vmax: Limit = None
    smooth: int = 0
    """The number of spatial neighbors over which numeric values are averaged."""
    hide: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a label column, the labels that are transparent in the colouring by that column."""
    outlines: str | None = None
    """A label column whose boundaries are drawn on top."""
    outline_color: str | None = None
    """None selects black or white, for contrast."""

    def __post_init__(self) -> None:
        if not isinstance(self.hide, Mapping):
            raise CosmosError(f"hide must map a column to its labels, not {self.hide!r}.")
        hide = {key: _to_strings(labels) for key, labels in self.hide.items()}
        object.__setattr__(self, "hide", {key: labels for key, labels in hide.items() if labels})
        object.__setattr__(self, "blend", _to_strings(self.blend))
        if len(self.blend) >= max(BLEND_COLORS):
            raise CosmosError(f"blend takes 1 or 2 features, not {len(self.blend)}.")
        check_value_scale(self.values)
        check_neighbor_count(self.smooth)
        if not (self.outline_color is None or is_color_like(self.outline_color)):
            raise CosmosError(f"outline_color={self.outline_color!r} is not a matplotlib color.")

    def to_keywords(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as arguments of `nc.pl.spatial`."""
        default = ColorOptions()
        options = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in options.items() if value != getattr(default, name)}

    def build_coloring(
        self,
        tissue: MuData,
        key: str,
        cache: ProfileCache | None = None,
        sources: Mapping[str, MuData] | None = None,
    ) -> Coloring:
        """Colour `tissue` by `key`. `sources` maps the keys of other tissues to those tissues."""
        cache = cache or ProfileCache()

        def build_channel(name: str) -> Coloring:
            coloring = build_coloring((sources or {}).get(name, tissue), name, cache, self.values)
            coloring = coloring.select_cells(tissue.obs_names)
            if isinstance(coloring, Categories):
                return replace(coloring, hidden=tuple(self.hide.get(name, ())))
            if self.smooth and isinstance(coloring, Gradient):
                coloring = self._smooth_gradient(tissue, coloring, cache)
            return Style(cmap=self.cmap, vmin=self.vmin, vmax=self.vmax).apply(coloring)

        first = build_channel(key)
        if not (self.blend and isinstance(first, Gradient)):
            return first
        return _blend_channels([first, *map(build_channel, self.blend)])

    def build_outlines(self, tissue: MuData, coloring: Coloring | None) -> Outlines | None:
        """Return the outlines to draw over `coloring`, if any."""
        if self.outlines is None:
            return None
        color = self.outline_color or choose_outline_color(coloring)
        return Outlines(get_labels(tissue, self.outlines), color)

    def _smooth_gradient(self, tissue: MuData, gradient: Gradient, cache: ProfileCache) -> Gradient:
        graph = cache.get_smoothing_graph(tissue, self.smooth)
        values = pd.Series(smooth_values(gradient.values.to_numpy(), graph), tissue.obs_names)
        limits = gradient.limits if gradient.has_fixed_limits else build_gradient("", values).limits
        scale = ", ".join(filter(None, [gradient.scale, f"mean of {self.smooth} neighbours"]))
        return replace(gradient, values=values, limits=limits, scale=scale)


def _to_strings(values: Any) -> list[str]:
    if values is None:
        return []
    return list(map(str, values if pd.api.types.is_list_like(values) else [values]))


def _blend_channels(colorings: Sequence[Coloring]) -> Blend:
    channels = []
    for coloring, color in zip(colorings, BLEND_COLORS[len(colorings)], strict=True):
        if not isinstance(coloring, Gradient):
            raise CosmosError(f"blend needs numeric values, but {coloring.title!r} holds labels.")
        colormap = LinearSegmentedColormap.from_list(color, [BLEND_BASE_COLOR, color])
        channels.append(replace(coloring, colormap=colormap))
    title = " + ".join(channel.title for channel in channels)
    values = sum((channel.values for channel in channels[1:]), channels[0].values)
    return Blend(title, values, tuple(channels))

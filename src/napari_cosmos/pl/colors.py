"""One mapping from values to colours, for the viewer, its legend and figures."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_rgb, to_rgba, to_rgba_array
from mudata import MuData

from ..data.columns import find_fraction, get_colors, get_labels, has_few_values, is_quantity
from ..data.palette import MISSING_COLOR
from ..data.records import get_record
from ..data.tissue import (
    CONFIDENCE,
    DOMAIN,
    ENRICHMENT,
    METHODS,
    PROJECTION_PREFIX,
    PSEUDOTIME,
    RECORD,
    WEIGHT_PREFIX,
    build_feature_keys,
)
from ..tl.feature_values import DEPTH_PREFIX as DEPTH_PREFIX
from ..tl.feature_values import ProfileCache, get_normalized_values
from ..tl.feature_values import list_depth_keys as list_depth_keys
from ..tl.kept_runs import get_run_keys
from ..tl.projection.imputation import build_imputed_keys, list_loaded_modalities

# Not black, so that cells without signal are visible on the dark canvas.
BLEND_BASE_COLOR = "#303030"
# In a feature's key, after its symbol.
ENSEMBL_ID = re.compile(r", ENS[A-Z]*\d+(\.\d+)?(?= \()")
TITLES = {
    DOMAIN: "Domain",
    CONFIDENCE: "Confidence in domain",
    PSEUDOTIME: "Pseudotime",
    ENRICHMENT: "Enrichment (log odds ratio)",
    f"{ENRICHMENT}_p": "Enrichment P value",
    f"{ENRICHMENT}_fdr": "Enrichment FDR",
    f"{ENRICHMENT}_call": "Enriched or depleted",
}


@dataclass(frozen=True)
class _BaseColoring:
    title: str
    values: pd.Series
    """Indexed by cell name."""
    missing: str = field(default="no value", kw_only=True)
    """What the legend calls the cells without one."""
    scale: str = field(default="", kw_only=True)
    """For a feature, the scale of its values."""

    def select_cells(self, cells: pd.Series | pd.Index) -> Self:
        """Reindex the values to `cells`; unknown cells have no value."""
        if cells is self.values.index:
            return self
        is_same = self.values.index.equals(pd.Index(cells, dtype=self.values.index.dtype))
        return self if is_same else replace(self, values=self.values.reindex(cells))


@dataclass(frozen=True)
class Categories(_BaseColoring):
    colors: list[str]
    hidden: tuple[str, ...] = ()
    """The labels whose cells are transparent."""

    def to_rgba(self) -> np.ndarray:
        table = to_rgba_array([*self.colors, MISSING_COLOR])
        table[:-1][self.values.cat.categories.astype(str).isin(self.hidden)] = 0
        return table.take(self.values.cat.codes.to_numpy(), axis=0)


@dataclass(frozen=True)
class Gradient(_BaseColoring):
    colormap: str | Colormap
    limits: tuple[float, float]
    has_fixed_limits: bool = field(default=False, kw_only=True)
    """Whether the default limits follow from the quantity, and not from its values."""

    def to_rgba(self) -> np.ndarray:
        low, high = self.limits
        colormap = colormaps.get_cmap(self.colormap).with_extremes(bad=MISSING_COLOR)
        return colormap((self.values.to_numpy() - low) / (high - low))


@dataclass(frozen=True)
class Blend(_BaseColoring):
    """An additive mix. `values` is the channels' sum, and so is missing where any of them is."""

    channels: tuple[Gradient, ...]
    """Each has a colormap from `BLEND_BASE_COLOR` to its own colour."""

    def select_cells(self, cells: pd.Series | pd.Index) -> Self:
        channels = tuple(channel.select_cells(cells) for channel in self.channels)
        return replace(super().select_cells(cells), channels=channels)

    def to_rgba(self) -> np.ndarray:
        colors = self.channels[0].to_rgba()
        for channel in self.channels[1:]:
            colors[:, :3] += channel.to_rgba()[:, :3] - to_rgb(BLEND_BASE_COLOR)
        colors[self.values.isna()] = to_rgba(MISSING_COLOR)
        return colors.clip(0, 1, out=colors)


Coloring = Categories | Gradient | Blend


def get_title(key: str, tissue: MuData | None = None) -> str:
    for name, run in {} if tissue is None else get_run_keys(tissue).items():
        if key.startswith(f"{run}_"):
            return f"{name}: {get_title(RECORD + key.removeprefix(run))}"
    if tissue is not None and (fraction := find_fraction(tissue, key)) is not None:
        return f"Fraction of {fraction.name}"
    if key.startswith(WEIGHT_PREFIX):
        return f"Weight of {key.removeprefix(WEIGHT_PREFIX)}"
    if key in TITLES or not key.startswith(PROJECTION_PREFIX):
        return TITLES.get(key) or ENSEMBL_ID.sub("", key)
    label = key.removeprefix(PROJECTION_PREFIX)
    if label.endswith("_confidence"):
        return f"Confidence in {label.removesuffix('_confidence')}"
    return f"Transferred {label}"


def list_colorable_columns(tissue: MuData) -> list[str]:
    """List the columns of `obs` that hold numbers, or few enough labels for a legend."""
    return [
        key for key, values in tissue.obs.items() if is_quantity(values) or has_few_values(values)
    ]


def list_feature_keys(tissue: MuData) -> dict[str, tuple[str, int]]:
    """Map each feature's key, such as "CD4 (protein)", to its modality and column."""
    return {
        key: (modality, index)
        for modality, assay in tissue.mod.items()
        if assay.X is not None
        for index, key in enumerate(build_feature_keys(assay.var, modality))
    }


def list_imputed_keys(tissue: MuData) -> list[str]:
    """List the keys of the loaded references, such as "Cux2 (imputed from cortex)"."""
    modalities = (loaded.modality for loaded in list_loaded_modalities(tissue))
    return [key for modality in modalities for key in build_imputed_keys(modality)]


def build_coloring(
    tissue: MuData, key: str, cache: ProfileCache | None = None, value_scale: str | None = None
) -> Coloring:
    """Return the default colours of a column of `obs`, a cell type's fraction or a feature."""
    if key in tissue.obs:
        if not is_quantity(tissue.obs[key]):
            return build_label_coloring(tissue, key)
        gradient = build_gradient(_get_default_key(tissue, key), tissue.obs[key])
        return replace(gradient, title=get_title(key, tissue))
    if (fraction := find_fraction(tissue, key)) is not None:
        return replace(build_gradient(key, fraction), title=get_title(key, tissue))
    table = get_normalized_values(tissue, [key], cache, value_scale)
    [(key, scale)] = table.attrs["scales"].items()
    return replace(build_gradient(key, table[key]), scale=scale)


def build_label_coloring(tissue: MuData, key: str) -> Categories:
    return Categories(get_title(key, tissue), get_labels(tissue, key), get_colors(tissue, key))


def _get_default_key(tissue: MuData, key: str) -> str:
    """Replace the prefix that `key_added` gave a result, so that it keeps its colour scale."""
    for prefix in tissue.uns:
        is_added = prefix not in METHODS and key.startswith(f"{prefix}_")
        if is_added and "params" in get_record(tissue.uns, prefix):
            return RECORD + key.removeprefix(prefix)
    return key


def build_gradient(key: str, values: pd.Series) -> Gradient:
    values = values.astype(float)
    if (is_infinite := np.isinf(values.to_numpy())).any():
        values = values.mask(is_infinite)
    build_fixed = partial(Gradient, get_title(key), values, has_fixed_limits=True)
    if key == ENRICHMENT:
        limit = max(values.abs().quantile(0.99), 1)
        return build_fixed("coolwarm", (-limit, limit))
    if re.match(rf"{WEIGHT_PREFIX}|{PROJECTION_PREFIX}|{RECORD}.*_(weight_|confidence)", key):
        return build_fixed("viridis", (0, 1))
    if key.startswith(("X_", RECORD)) and key.endswith("_pseudotime"):
        return build_fixed("plasma", (0, 1), missing="not reached")
    # A few extreme cells would otherwise leave the rest one colour.
    known = np.sort(values.dropna().to_numpy())  # faster than partitioning many equal values
    low, high = np.quantile(known, [0.01, 0.99]) if len(known) else (0, 0)
    if low == high and len(known):
        low, high = known[[0, -1]]
    return Gradient(key, values, "viridis", (low, high if high > low else low + 1))

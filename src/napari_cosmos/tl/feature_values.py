"""Each modality's values on the one scale that its statistics and its maps use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData
from pandas.api.extensions import take

from ..core.errors import CosmosError
from ..core.normalization import compute_median_depth
from ..core.statistics.ranks import Scores
from ..data.columns import find_fraction, is_quantity
from ..data.section_record import get_section_rows
from ..data.tissue import (
    IMPUTED_PREFIX,
    build_feature_keys,
    coordinates,
    get_gene_symbols,
    get_recorded_preparation,
    is_projected,
    is_result,
)
from ..pp.quality import quality
from ..pp.transforms import normalize_matrix
from .feature_scales import FeatureSource, find_feature_source, find_raw_source
from .projection import imputation
from .spatial_smoothing import build_smoothing_graph

DEPTH_PREFIX = "Depth of "
IMPUTED_SCALE = "mean normalised value of similar reference cells"


@dataclass(frozen=True, eq=False)
class Profile:
    """Counts are normalised and logged as for training, but every feature is kept."""

    tissue: MuData
    modality: str
    is_raw: bool = False
    """Whether the features are those of the modality's `raw`."""
    _scores: dict[bool, Scores] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _assay(self) -> AnnData:
        assay = self.tissue.mod[self.modality]
        return AnnData(assay.raw.X, assay.obs[[]], assay.raw.var) if self.is_raw else assay

    @cached_property
    def source(self) -> FeatureSource:
        kind = None if self.is_raw else _get_recorded_kind(self.tissue, self.modality)
        return find_feature_source(self._assay, self.modality, kind)

    @cached_property
    def _raw_source(self) -> tuple[FeatureSource, str]:
        return find_raw_source(self._assay, self.source)

    @cached_property
    def values(self) -> sp.csr_array:
        """Return the tissue's cells x the modality's features."""
        values, cells = self._normalized, self.tissue.mod[self.modality].obs_names
        if not cells.equals(self.tissue.obs_names):
            if ((rows := cells.get_indexer(self.tissue.obs_names)) < 0).any():
                raise CosmosError(f"{self.modality} lacks some cells; align it with nc.io.join.")
            values = values[rows]
        if not np.isfinite(values.data.sum(dtype=float)):
            raise CosmosError(f"{self.modality} has NaN or infinite values.")
        return values if self.source.columns is None else values[:, self.source.columns]

    def get_feature(self, index: int) -> pd.Series:
        """Return column `index` of `values`, without normalising the whole matrix."""
        source = self.source
        index = index if source.columns is None else source.columns[index]
        if source.count_kind is None:
            column = _read_column(source.matrix, index)
        elif source.count_kind == "protein":
            column = np.log1p(_read_column(source.matrix, index) / self._geometric_mean)
        elif source.matrix.shape[1] == 1:
            column = _read_column(self._normalized, index)
        elif source.count_kind == "rna":
            column = np.log1p(_read_column(source.matrix, index) / self._size_factors)
        else:
            # Peaks depend on the other features only through their sum.
            pairs = np.empty((len(self._depth), 2), np.float32)
            pairs[:, 0] = _read_column(source.matrix, index)
            pairs[:, 1] = self._depth - pairs[:, 0]
            is_empty = ~(self._depth > 0)
            column = np.where(np.isnan(self._depth), np.nan, 0)
            if not is_empty.all():
                with np.errstate(all="ignore"):  # empty rows divide by 0
                    normalized = normalize_matrix(_as_full_csr(pairs), source.count_kind)
                np.copyto(column, normalized.toarray()[:, 0], where=~is_empty)
        return self._align_column(column)

    def get_scaled_feature(self, index: int, value_scale: str | None) -> tuple[pd.Series, str]:
        """Return feature `index` on one of `VALUE_SCALES`, and a description of that scale."""
        if value_scale != "raw":
            return self.source.convert_values(self.get_feature(index), value_scale)
        source, scale = self._raw_source
        index = index if source.columns is None else source.columns[index]
        return self._align_column(_read_column(source.matrix, index)), scale

    def _align_column(self, column: np.ndarray) -> pd.Series:
        if self._assay_rows is not None:
            column = take(column, self._assay_rows, allow_fill=True)
        return pd.Series(column, self.tissue.obs_names)

    @cached_property
    def _assay_rows(self) -> np.ndarray | None:
        """The modality's row of each cell of the tissue, or None if their order is the same."""
        cells = self.tissue.mod[self.modality].obs_names
        return (
            None
            if cells.equals(self.tissue.obs_names)
            else cells.get_indexer(self.tissue.obs_names)
        )

    def get_scores(self, use_ranks: bool) -> Scores:
        if use_ranks not in self._scores:
            undo_log = self.source.undo_log
            self._scores[use_ranks] = Scores.from_values(self.values, undo_log, use_ranks)
        return self._scores[use_ranks]

    @cached_property
    def _depth(self) -> np.ndarray:
        return np.asarray(self.source.matrix.sum(axis=1, dtype=np.float32), float).ravel()

    @cached_property
    def _size_factors(self) -> np.ndarray:
        """Compute each cell's divisor in the depth normalisation; 1 for a cell without counts."""
        depth = self._depth
        median = compute_median_depth(depth[:, None]) if (depth > 0).any() else 1
        return np.where(depth <= 0, 1, depth / median)

    @cached_property
    def _geometric_mean(self) -> np.ndarray:
        """Compute each cell's divisor in the centred log ratio."""
        matrix = self.source.matrix
        logged = np.log1p(matrix.astype(np.float32, copy=False))
        return np.exp(np.asarray(logged.sum(axis=1), float).ravel() / matrix.shape[1])

    @cached_property
    def _normalized(self) -> sp.csr_array:
        values, kind = sp.csr_array(self.source.matrix, dtype=np.float32), self.source.count_kind
        if not (values.has_canonical_format and values.data.all()):
            values = values.copy()
            values.sum_duplicates()
            values.eliminate_zeros()
        elif kind is not None:
            # The indices are in order, so nothing will change them, and they can be shared.
            values = sp.csr_array((values.data.copy(), values.indices, values.indptr), values.shape)
        return normalize_matrix(values, kind) if kind is not None and values.nnz else values

    @cached_property
    def features(self) -> pd.DataFrame:
        assay = self.tissue.mod[self.modality]
        return build_feature_table((assay.raw if self.is_raw else assay).var, self.modality)

    @cached_property
    def raw(self) -> Profile | None:
        """The profile of `raw`, if that has more features than X."""
        assay = self.tissue.mod[self.modality]
        has_more = assay.raw is not None and assay.raw.n_vars > assay.n_vars
        return Profile(self.tissue, self.modality, is_raw=True) if has_more else None


class ProfileCache:
    """Keeps each modality's profile until its X or its preparation is replaced."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, str], tuple[Profile, Any, str | None]] = {}
        self._graph: tuple[list[Any], sp.coo_array] | None = None

    def get_smoothing_graph(self, tissue: MuData, neighbor_count: int) -> sp.coo_array:
        """Keep the latest graph while the coordinates and sections are unchanged."""
        inputs: list[Any] = [
            neighbor_count,
            coordinates(tissue),
            *get_section_rows(tissue).values(),
        ]
        entry = self._graph
        if not (
            entry
            and len(entry[0]) == len(inputs)
            and all(map(np.array_equal, entry[0], inputs, strict=True))
        ):
            entry = self._graph = inputs, build_smoothing_graph(tissue, neighbor_count)
        return entry[1]

    def get_profile(self, tissue: MuData, modality: str) -> Profile:
        key = id(tissue), modality
        matrix, kind = tissue.mod[modality].X, _get_recorded_kind(tissue, modality)
        entry = self._entries.get(key)
        if entry is None or entry[1] is not matrix or entry[2] != kind:
            entry = self._entries[key] = Profile(tissue, modality), matrix, kind
        return entry[0]


def build_feature_table(var: pd.DataFrame, modality: str, prefix: str = "") -> pd.DataFrame:
    """Tabulate each feature's `modality`, `feature` and `symbol` by its key."""
    columns = {"modality": modality, "feature": var.index, "symbol": get_gene_symbols(var)}
    return pd.DataFrame(columns, pd.Index(build_feature_keys(var, prefix + modality), name="key"))


def list_imputed_features(tissue: MuData) -> list[pd.DataFrame]:
    """Return the feature table of each modality of the loaded references."""
    modalities = (each.modality for each in imputation.list_loaded_modalities(tissue))
    return [build_feature_table(each.var, each.name, IMPUTED_PREFIX) for each in modalities]


def _get_recorded_kind(tissue: MuData, modality: str) -> str | None:
    return get_recorded_preparation(tissue).get(modality, {}).get("kind")


def _as_full_csr(values: np.ndarray) -> sp.csr_array:
    """Store every entry, which is many times faster than searching for zeros."""
    row_count, column_count = values.shape
    indices = np.tile(np.arange(column_count, dtype=np.int32), row_count)
    starts = np.arange(0, values.size + 1, column_count, dtype=np.int32)
    return sp.csr_array((values.ravel(), indices, starts), values.shape)


def _read_column(values: Any, index: int) -> np.ndarray:
    """Read one column. A CSR matrix is bisected by row, as scipy would scan all of it."""
    if not sp.issparse(values):
        return np.asarray(values[:, index], float).ravel()
    if not (values.format == "csr" and values.has_canonical_format):
        return values[:, [index]].toarray().ravel().astype(float)
    column = np.zeros(values.shape[0])
    nonempty_rows = np.flatnonzero(np.diff(values.indptr))
    # A few rows at a time, so that each step finds them in the cache.
    for rows in np.array_split(nonempty_rows, len(nonempty_rows) // 4096 + 1):
        offsets = values.indptr[rows].astype(np.intp)
        remaining_counts = values.indptr[rows + 1] - offsets
        for _ in range(int(remaining_counts.max(initial=0)).bit_length()):
            half = remaining_counts >> 1
            offsets += half * (values.indices.take(offsets + half) <= index)
            remaining_counts -= half
        found = np.flatnonzero(values.indices.take(offsets) == index)
        column[rows[found]] = values.data.take(offsets[found])
    return column


def _list_usable_modalities(tissue: MuData) -> list[str]:
    return [name for name, assay in tissue.mod.items() if assay.X is not None and assay.n_vars]


def build_profiles(tissue: MuData, modalities: Sequence[str] | str | None = None) -> list[Profile]:
    usable = _list_usable_modalities(tissue)
    names = [modalities] if isinstance(modalities, str) else modalities or usable
    for name in set(names) - set(usable):
        raise CosmosError(f"There is no modality {name!r}; use {', '.join(usable)}.")
    if not names:
        raise CosmosError("This tissue has no values to compare.")
    return [Profile(tissue, name) for name in names]


def list_depth_keys(tissue: MuData) -> list[str]:
    return [DEPTH_PREFIX + name for name, assay in tissue.mod.items() if assay.n_vars]


def compute_depth(tissue: MuData, key: str) -> pd.Series:
    depth = quality(tissue.mod[key.removeprefix(DEPTH_PREFIX)])["depth"]
    return depth.reindex(tissue.obs_names)


def is_imputed_key(key: str) -> bool:
    return f" ({IMPUTED_PREFIX}" in key


def resolve_feature_key(tissue: MuData, name: str, cache: ProfileCache) -> str:
    """Return the column of `obs`, or the feature's key, that `name` identifies.

    The order of precedence is: a column, a measured feature, a feature in `raw`, and a reference's
    feature. A feature is given by its key, or by its name or symbol with or without its modality.
    """
    is_derived = name in list_depth_keys(tissue) or find_fraction(tissue, name) is not None
    if name in tissue.obs or is_imputed_key(name) or is_derived:
        return name
    profiles = [cache.get_profile(tissue, each) for each in _list_usable_modalities(tissue)]
    tables = [profile.features for profile in profiles]
    if any(name in table.index for table in tables):
        return name

    def find_keys(table: pd.DataFrame) -> pd.Index:
        stem = name.removesuffix(f" ({table['modality'].iloc[0]})")
        columns = (table["feature"], table["symbol"], table.index)
        feature, symbol, key = (np.asarray(each, object) for each in columns)
        return table.index[(feature == stem) | (symbol == stem) | (key == name)]

    keys, load_errors = [key for table in tables for key in find_keys(table)], []
    keys = keys or [key for each in profiles if each.raw for key in find_keys(each.raw.features)]
    # The viewer asks for absent result columns on opening, which must not read the references.
    if not keys and is_projected(tissue) and not is_result(name):
        load_errors = imputation.load_references(tissue)
        keys = [key for table in list_imputed_features(tissue) for key in find_keys(table)]
    if len(keys) > 1:
        raise CosmosError(f"The feature {name!r} is ambiguous; use {' or '.join(map(repr, keys))}.")
    if not keys:
        example = tables[0].index[0] if tables else "CD4 (protein)"
        message = f"There is no column or feature {name!r}; features are named like {example!r}."
        raise CosmosError(" ".join([message, *map(str, load_errors)]))
    return keys[0]


def get_normalized_values(
    tissue: MuData,
    names: Sequence[str],
    cache: ProfileCache | None = None,
    value_scale: str | None = None,
) -> pd.DataFrame:
    """Return cells x features for display, with the keys that `names` resolve to as columns.

    `value_scale` applies to measured features. `attrs["scales"]` describes each key's scale.
    """
    cache = cache or ProfileCache()
    keys = [resolve_feature_key(tissue, name, cache) for name in names]
    columns, scales = {}, dict.fromkeys(keys, IMPUTED_SCALE)
    profiles = [cache.get_profile(tissue, each) for each in _list_usable_modalities(tissue)]
    for profile in (*profiles, *filter(None, (each.raw for each in profiles))):
        for key in (key for key in keys if key not in columns and key in profile.features.index):
            index = profile.features.index.get_loc(key)
            columns[key], scales[key] = profile.get_scaled_feature(index, value_scale)
    for key in keys:
        if (fraction := find_fraction(tissue, key)) is not None:
            columns[key], scales[key] = fraction, "estimated fraction"
        elif key in list_depth_keys(tissue):
            columns[key], scales[key] = compute_depth(tissue, key), ""
    for key in (key for key in keys if key in tissue.obs):
        if not is_quantity(tissue.obs[key]):
            raise CosmosError(f"The column {key!r} of obs must be numeric, not labels.")
        columns[key], scales[key] = tissue.obs[key].astype(float), ""
    if imputed := [key for key in scales if key not in columns]:
        columns |= dict(imputation.impute_rows(tissue, imputed).items())
    table = pd.DataFrame({key: columns[key] for key in keys}, tissue.obs_names)
    table.attrs["scales"] = scales
    return table


def add_fdr(table: pd.DataFrame) -> pd.DataFrame:
    """Add the Benjamini-Hochberg FDR over the rows that have a `p`."""
    from scipy.stats import false_discovery_control

    fdr, tested = np.full(len(table), np.nan), table["p"].notna().to_numpy()
    fdr[tested] = false_discovery_control(table["p"][tested].clip(0, 1))
    return table.assign(fdr=fdr)

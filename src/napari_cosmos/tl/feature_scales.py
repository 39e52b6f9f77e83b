"""Choose the matrix that a modality's statistics and maps use, and identify its scale."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ..core.errors import CosmosError
from ..data.tissue import KIND
from ..data.unflattening import get_named_entries
from ..pp.kinds import MAX_LOG_VALUE, detect_count_kind, detect_in_sample, select_sample_rows

COUNT_SCALES = {
    "rna": "log(1 + normalised counts)",
    "protein": "centred log ratio",
    "peaks": "log(1 + TF-IDF)",
}
VALUE_SCALES = ("log", "normalized", "raw")
LINEAR_SCALES = {
    "rna": "normalised counts",
    "protein": "ratio to geometric mean",
    "peaks": "TF-IDF",
}
LOG_BASES = (math.e, 2.0, 10.0)
UNSCALED_LAYER = re.compile(r"raw|umi|log|norm|^data$", re.I)
MAX_TESTED_ROWS = 100
MAX_LATTICE_MULTIPLE = 1000
MAX_ROUNDING_ERROR = 1e-5
# Natural logarithms of counts per 10,000 stay below this.
MAX_TYPICAL_LOG_VALUE = 10


@dataclass(frozen=True, eq=False)
class FeatureSource:
    matrix: Any
    """Dense or sparse, with the modality's rows."""
    origin: str = ""
    """The name of `matrix` for users, if it is not X."""
    columns: np.ndarray | None = None
    """The index in `matrix` of each feature, if it is not the feature's own."""
    count_kind: str | None = None
    """A key of `COUNT_SCALES`, if `matrix` needs that normalisation."""
    log_base: float | None = None
    """Of log(1 + x) in the values after any normalisation; None for linear values."""
    is_scaled: bool = False
    """The values have no meaningful zero, and hence no fold change."""

    @property
    def scale(self) -> str:
        """Describe the scale of the values after any normalisation, for legends and tables."""
        if self.count_kind is not None:
            scale = COUNT_SCALES[self.count_kind]
        elif self.is_scaled:
            scale = "scaled or reduced values, as stored"
        else:
            scale = "log values, as stored" if self.log_base else "values as stored"
        return self.append_origin(scale)

    def append_origin(self, scale: str) -> str:
        return f"{scale}, from {self.origin}" if self.origin else scale

    def convert_values(self, values: pd.Series, value_scale: str | None) -> tuple[pd.Series, str]:
        """Convert normalised `values` to "log" or "normalized", and describe the new scale."""
        if value_scale == "normalized" and self.log_base is not None:
            scale = LINEAR_SCALES.get(self.count_kind or "", "stored values without the log")
            return pd.Series(self.undo_log(values.to_numpy()), values.index), self.append_origin(
                scale
            )
        if value_scale == "log" and self.log_base is None and not self.is_scaled:
            return pd.Series(np.log1p(values)), self.append_origin("log(1 + stored values)")
        return values, self.scale

    def undo_log(self, values: np.ndarray) -> np.ndarray:
        return _undo_log(values, self.log_base)


def check_value_scale(values: str | None) -> None:
    if values not in (None, *VALUE_SCALES):
        raise CosmosError(f"values must be one of {VALUE_SCALES} or None, not {values!r}.")


def find_feature_source(assay: AnnData, name: str, recorded_kind: str | None) -> FeatureSource:
    """Return X, or if X is scaled, the counts or logarithms from which it was made."""
    rows = select_sample_rows(assay)

    def identify_scale(source: FeatureSource, kind: str | None = None) -> FeatureSource:
        sample = sp.csr_array(source.matrix[rows].astype(float))
        sample.data[~np.isfinite(sample.data)] = 0
        sample.eliminate_zeros()
        detected = detect_in_sample(assay, name, sample)
        if kind in COUNT_SCALES:
            return replace(source, count_kind=kind, log_base=math.e)
        if (kind or detected) == "reduced" or sample.data.min(initial=0) < 0:
            return replace(source, is_scaled=True)
        is_certain, log_base = _infer_log_base(sample)
        if not is_certain:
            if _has_unit_variances(sample):
                return replace(source, is_scaled=True)
            log_base = _guess_log_base(sample, assay.uns.get("log1p"))
        # A user who states that values are normalised keeps them.
        if kind is not None and (kind != detected or KIND in assay.uns):
            return replace(source, log_base=log_base)
        if log_base is not None:
            if not _are_integers(_undo_log(sample.data, log_base)):
                return replace(source, log_base=log_base)
            # Logarithms of raw counts still carry each cell's depth.
            counts = sp.csr_array(source.matrix, dtype=np.float32, copy=True)
            counts.data = _undo_log(counts.data, log_base).round()
            source = replace(source, matrix=counts)
        return replace(source, count_kind=detect_count_kind(assay, name, sample), log_base=math.e)

    kind = recorded_kind or assay.uns.get(KIND)
    if not (x_source := identify_scale(FeatureSource(assay.X), kind)).is_scaled:
        return x_source
    alternatives = map(identify_scale, _list_alternatives(assay))
    return next((source for source in alternatives if not source.is_scaled), x_source)


def find_raw_source(assay: AnnData, source: FeatureSource) -> tuple[FeatureSource, str]:
    """Return the counts behind `source`, or else `source` itself, and a description."""
    rows = select_sample_rows(assay)
    for candidate in chain([source], _list_alternatives(assay)):
        sample = sp.csr_array(candidate.matrix[rows].astype(float)).data
        sample = sample[np.isfinite(sample)]
        if _are_integers(sample) and sample.min(initial=0) >= 0:
            return candidate, candidate.append_origin("raw counts")
    return source, source.append_origin("values as stored") if source.count_kind else source.scale


def _list_alternatives(assay: AnnData) -> Iterator[FeatureSource]:
    layers = {n: FeatureSource(x, f"layer {n}") for n, x in get_named_entries(assay.layers).items()}
    # Seurat's and scanpy's names: "counts" comes before "logcounts" and "spliced_counts".
    yield from (layers[name] for name in sorted(layers, key=len) if "count" in name.lower())
    if (raw := assay.raw) is not None:
        if raw.var_names.equals(assay.var_names):
            yield FeatureSource(raw.X, "raw")
        elif raw.var_names.is_unique and assay.var_names.isin(raw.var_names).all():
            yield FeatureSource(raw.X, "raw", raw.var_names.get_indexer(assay.var_names))
    yield from (source for name, source in layers.items() if UNSCALED_LAYER.search(name))
    if {"mean", "std"} <= set(assay.var) and not sp.issparse(assay.X):  # of scanpy.pp.scale
        mean, deviation = (np.asarray(assay.var[key], np.float32) for key in ("mean", "std"))
        values = np.asarray(assay.X, np.float32) * deviation + mean
        values[np.abs(values) < 1e-4] = 0
        yield FeatureSource(values, "X with its scaling undone")


def _has_unit_variances(sample: sp.csr_array) -> bool:
    """Test whether features were divided by their standard deviations, without centring."""
    if sample.shape[1] < 10:
        return False
    variance = sample.power(2).mean(axis=0) - sample.mean(axis=0) ** 2
    if not (variance > 0).any():
        return False
    # Sparse features are noisy in a sample, but their variances still centre on 1.
    low, median, high = np.quantile(variance[variance > 0], [0.25, 0.5, 0.75])
    return bool(abs(median - 1) < 0.05 and high - low < 0.3)


def _infer_log_base(sample: sp.csr_array) -> tuple[bool, float | None]:
    """Return whether the values determine a base of log(1 + x), and the base: None if linear."""
    if _are_integers(sample.data):
        return True, None
    bases = LOG_BASES if sample.data.max() <= MAX_LOG_VALUE else ()
    rows = [row for row in np.split(sample.data, sample.indptr[1:-1]) if len(row)]
    rows = rows[:: -(-len(rows) // MAX_TESTED_ROWS)]
    # Depth normalisation leaves equal totals, or each cell's values as multiples of one count.
    levels = [np.unique(row)[:4] for row in rows]
    levels = [row for row in levels if len(row) > 1]
    errors = {}
    for base in (None, *bases):
        totals = np.array([_undo_log(row, base).sum() for row in rows])
        errors[base] = totals.std() / totals.mean() if len(rows) > 2 else np.inf
    if len(levels) > 2 and min(errors.values()) > MAX_ROUNDING_ERROR:
        for base in errors:
            lattice_errors = [_measure_lattice_error(_undo_log(row, base)) for row in levels]
            errors[base] = min(errors[base], np.quantile(lattice_errors, 0.75))
    base = min(errors, key=errors.__getitem__)
    return bool(errors[base] < 0.005), base


def _guess_log_base(sample: sp.csr_array, scanpy_record: Any) -> float | None:
    if sample.data.max() > MAX_LOG_VALUE:
        return None
    if scanpy_record is not None:
        return float(scanpy_record.get("base") or math.e)
    # Fractional counts, as ambient RNA removal leaves them, have zeros and long upper tails.
    has_zeros = sample.nnz < 0.95 * np.prod(sample.shape)
    is_linear = has_zeros and sample.data.max() > MAX_TYPICAL_LOG_VALUE and _is_skewed(sample)
    return None if is_linear else math.e


def _measure_lattice_error(levels: np.ndarray) -> float:
    """Measure how far sorted `levels` are from multiples of their smallest difference."""
    multiples = levels / (step := np.diff(levels, prepend=0).min())
    # Floating-point and decimal rounding put any values on a lattice, which is no evidence.
    if multiples[-1] > MAX_LATTICE_MULTIPLE or np.isclose(step, [0.01, 0.001, 1e-4], 1e-3).any():
        return 0.5
    return np.abs(multiples - multiples.round()).max()


def _is_skewed(sample: sp.csr_array) -> bool:
    """Test whether a logarithm makes the most abundant features more symmetric."""
    from scipy.stats import skew

    abundant = np.argsort(-sample.sum(axis=0))[: np.clip(sample.shape[1] // 10, 3, 50)]
    columns = [column[column > 0] for column in sample[:, abundant].toarray().T]
    columns = [column for column in columns if len(np.unique(column)) > 2]
    gains = [abs(skew(column)) - abs(skew(np.log1p(column))) for column in columns]
    return bool(gains and np.median(gains) > 0)


def _are_integers(values: np.ndarray) -> bool:
    return bool(np.allclose(values, values.round(), rtol=1e-5, atol=0))


def _undo_log(values: np.ndarray, base: float | None) -> np.ndarray:
    return values if base is None else np.expm1(values * math.log(base))

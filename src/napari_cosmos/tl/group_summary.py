"""The values of a few features, and their means in each group of cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_labels
from ..data.tissue import DOMAIN
from ..pp.transforms import normalize_matrix
from .feature_values import Profile, ProfileCache, get_normalized_values, resolve_feature_key

type Features = str | Sequence[str] | Mapping[str, str | Sequence[str]] | pd.DataFrame

MAX_FEATURE_COUNT = 500


@dataclass(frozen=True, eq=False)
class GroupedValues:
    """Normalized features by group. Only groups that have cells are included."""

    keys: list[str]
    scales: list[str]
    groups: pd.Index
    codes: np.ndarray
    """Each cell's index in `groups`, or `len(groups)` if it has no label."""
    columns: list[tuple[np.ndarray, np.ndarray]]
    """For each key, the rows of its nonzero values, and those values."""

    def compute_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return groups x keys of the means, and of the fractions above 0. NaN is ignored."""
        bin_count = len(self.groups) + 1
        sizes, totals = np.bincount(self.codes, minlength=bin_count), []
        for rows, values in self.columns:
            codes = self.codes[rows]
            # Each value is counted as negative, positive or missing.
            kinds = np.where(is_finite := np.isfinite(values), values > 0, 2)
            counts = np.bincount(3 * codes + kinds, minlength=3 * bin_count).reshape(-1, 3)
            sums = np.bincount(codes, np.where(is_finite, values, 0), bin_count)
            totals.append([sums, counts[:, 1], sizes - counts[:, 2]])
        sums, positive_counts, counts = np.transpose(totals, (1, 2, 0))[:, :-1]
        with np.errstate(invalid="ignore"):
            return sums / counts, positive_counts / counts

    def iterate_dense_columns(self) -> Iterator[np.ndarray]:
        for rows, values in self.columns:
            column = np.zeros(len(self.codes))
            column[rows] = values
            yield column


def list_feature_names(features: Features) -> list[str]:
    """Flatten a name, a list, a mapping of lists, or a table that is indexed by feature."""
    if isinstance(features, Mapping):
        return [name for names in features.values() for name in list_feature_names(names)]
    if isinstance(features, pd.DataFrame):
        features = list(features.index)
    names = [features] if isinstance(features, str) or not np.iterable(features) else list(features)
    if invalid := [name for name in names if not isinstance(name, str)]:
        raise CosmosError(f"features must be names, not {invalid[0]!r:.60}.")
    return names


def read_grouped_values(
    tissue: MuData, features: Features, groupby: str, cache: ProfileCache
) -> GroupedValues:
    labels = get_labels(tissue, groupby).array
    is_used = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories)) > 0
    if not is_used.any():
        raise CosmosError(f"The column {groupby!r} has no labelled cell.")
    codes = np.append(np.cumsum(is_used) - 1, is_used.sum())[labels.codes]
    names = list(dict.fromkeys(list_feature_names(features)))
    if not 0 < len(names) <= MAX_FEATURE_COUNT:
        raise CosmosError(f"features must have 1 to {MAX_FEATURE_COUNT} names, not {len(names):,}.")
    keys = list(dict.fromkeys(_resolve_feature_keys(tissue, names, cache)))
    columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    scales: dict[str, str] = {}
    for modality, assay in tissue.mod.items():
        if assay.X is None or not (assay.n_vars and assay.obs_names.equals(tissue.obs_names)):
            continue
        profile = cache.get_profile(tissue, modality)
        if found := [k for k in keys if k in profile.features.index and k not in tissue.obs]:
            matrix = _read_columns(profile, profile.features.index.get_indexer(found))
            parts = (np.split(each, matrix.indptr[1:-1]) for each in (matrix.indices, matrix.data))
            columns |= dict(zip(found, zip(*parts, strict=True), strict=True))
            scales |= dict.fromkeys(found, profile.source.scale)
    if others := [key for key in keys if key not in columns]:
        table = get_normalized_values(tissue, others, cache)
        scales |= table.attrs["scales"]
        for key in others:
            rows = np.flatnonzero(values := table[key].to_numpy(float))
            columns[key] = rows, values[rows]
    groups = labels.categories[is_used]
    return GroupedValues(keys, [scales[k] for k in keys], groups, codes, [columns[k] for k in keys])


def _resolve_feature_keys(tissue: MuData, names: list[str], cache: ProfileCache) -> list[str]:
    """Look up all plain names at once, as `resolve_feature_key` scans the features for each."""
    matches: dict[str, set[str]] = {name: set() for name in names}
    for modality in (name for name, assay in tissue.mod.items() if assay.X is not None):
        table = cache.get_profile(tissue, modality).features
        for column in (table["feature"], table["symbol"]):
            for key, name in column[column.isin(names)].items():
                matches[name].add(str(key))
    return [
        keys.pop()
        if len(keys) == 1 and name not in tissue.obs
        else resolve_feature_key(tissue, name, cache)
        for name, keys in matches.items()
    ]


def _read_columns(profile: Profile, indices: np.ndarray) -> sp.csc_array:
    """Return `profile.values[:, indices]`, without normalizing the other features if possible."""
    source = profile.source
    if source.count_kind == "protein" or source.matrix.shape[1] == 1:
        return profile.values[:, indices].tocsc()
    indices = indices if source.columns is None else source.columns[indices]
    selected = sp.csr_array(source.matrix[:, indices], dtype=np.float32)
    selected.sum_duplicates()
    if source.count_kind is None:
        return selected.tocsc()
    # RNA and peaks depend on the other features only through their sum.
    remainder = np.ravel(source.matrix.sum(axis=1, dtype=np.float32)) - selected.sum(axis=1)
    padded = sp.hstack([selected, sp.csr_array(remainder.clip(0)[:, None])], "csr")
    padded.eliminate_zeros()
    return normalize_matrix(padded, source.count_kind).tocsc()[:, :-1]


@accept_anndata
def group_means(tissue: MuData, features: Features, groupby: str = DOMAIN) -> pd.DataFrame:
    """Compute the mean of each feature in each group, and the fraction of cells that have it.

    These are the values of `nc.pl.dotplot`, on the scale that `nc.tl.markers` tests.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    features
        Up to 500 features or numeric columns, named as for `nc.pl.spatial`: a name, a list, a
        dictionary of lists, or the result of `nc.tl.domain_markers`.
    groupby
        A column of labels in `obs`.

    Returns
    -------
    A row for each feature's key and `label`, with the `mean`, the `fraction` of cells above 0, and
    the `scale` of the values.

    Examples
    --------
    >>> nc.tl.group_means(tissue, ["Cux2", "Rorb"], "cosmos_domain")
    """
    values = read_grouped_values(tissue, features, groupby, ProfileCache())
    means, fractions = values.compute_means()
    columns = {
        "label": list(map(str, values.groups)) * len(values.keys),
        "mean": means.T.ravel(),
        "fraction": fractions.T.ravel(),
        "scale": np.repeat(values.scales, len(values.groups)),
    }
    return pd.DataFrame(columns, pd.Index(values.keys, name="key").repeat(len(values.groups)))

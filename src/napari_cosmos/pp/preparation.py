"""Validate an assay's values, and pass them to preprocessing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from ..core.cosmos.fitted import FittedPreprocessor
from ..core.cosmos.modality import COUNT_KINDS, Modality
from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError, warn
from ..data.tissue import argsort_names
from .kinds import KINDS, detect

MIN_SHARED_FEATURES = 0.8


@dataclass(frozen=True)
class Prepared:
    matrix: np.ndarray | sp.csr_array
    preprocessor: FittedPreprocessor

    @property
    def kind(self) -> str:
        return self.preprocessor.kind

    @property
    def summary(self) -> str:
        """A description of the preprocessing steps."""
        return self.preprocessor.summary


def prepare(assay: AnnData, kind: str | None = None, **settings: int) -> Prepared:
    """Preprocess an assay as `nc.tl.cosmos` does, up to the steps that need coordinates.

    Parameters
    ----------
    assay
        An AnnData, which is not changed.
    kind
        A key of `nc.pp.KINDS`. Defaults to the result of `nc.pp.detect`.
    **settings
        `n_variable_genes`, `n_components`, `standardize` and `sample_cells`, as for `nc.tl.cosmos`.

    Returns
    -------
    An object with the preprocessed `matrix`, which has the rows of `assay`, its `kind`, and a
    `summary` of the steps.

    Examples
    --------
    >>> nc.pp.prepare(tissue["rna"], n_components=30).matrix
    """
    from ..core.cosmos.device import CPU
    from ..core.cosmos.preparation import prepare_modality
    from ..core.cosmos.sparse import SparseMatrix

    params = CosmosParams.from_preset("default", **settings)
    modality = build_modality(assay, assay.obs_names, "", kind or detect(assay), "The assay")
    preprocessor, matrix, _ = prepare_modality(modality, params, CPU)
    return Prepared(
        matrix.to_scipy() if isinstance(matrix, SparseMatrix) else matrix.numpy(), preprocessor
    )


def build_modality(assay: AnnData, cells: pd.Index, name: str, kind: str, origin: str) -> Modality:
    """Validate the rows of `cells`, with no copy of them; `origin` names `assay` in errors."""
    _check_values(assay, cells, kind, origin)
    rows, columns = assay.obs_names.get_indexer(cells), argsort_names(assay.var_names)
    first, last = (_extract_block(assay.X, rows[[end]], columns, np.float32) for end in (0, -1))
    if (first != last).nnz == 0:  # only then can all rows be equal
        extract_validated_matrix(assay, cells, kind, origin)
    features = _get_feature_names(assay)[columns].to_numpy(dtype=str)
    return Modality(name, kind, assay.X, rows, columns, features)


def match_preprocessor(
    preprocessor: FittedPreprocessor, assay: AnnData, cells: pd.Index, name: str, origin: str
) -> Modality:
    """Validate another assay, and find the features of `preprocessor` in it."""
    _check_values(assay, cells, preprocessor.kind, origin)
    features, names = preprocessor.features, _get_feature_names(assay)
    used_features = features if preprocessor.kept is None else features[preprocessor.kept]
    if len(missing_features := used_features[~pd.Index(used_features).isin(names)]):
        message = (
            f"{origin} lacks {len(missing_features):,} of the model's {len(used_features):,} "
            f"features, such as {str(missing_features[0])!r}"
        )
        if len(missing_features) > (1 - MIN_SHARED_FEATURES) * len(used_features):
            raise CosmosError(f"{message}; train on the features that both have.")
        warn(f"{message}; they count as 0.")
    rows = assay.obs_names.get_indexer(cells)
    return Modality(name, preprocessor.kind, assay.X, rows, names.get_indexer(features), features)


def count_values(assay: AnnData) -> int:
    """Count the nonzero values of `assay.X`."""
    return 0 if assay.X is None else int(np.count_nonzero(_get_stored_values(assay)))


def extract_validated_matrix(
    assay: AnnData, cells: pd.Index, kind: str, origin: str, dtype: type = np.float32
) -> sp.csr_array:
    """Copy the rows of `cells`, validated for `kind`; `origin` names `assay` in errors."""
    _check_request(assay, kind, origin)
    # One storage and one feature order, so that neither can change the result.
    features = argsort_names(assay.var_names)
    matrix = _extract_block(assay.X, assay.obs_names.get_indexer(cells), features, dtype)
    if (invalid := np.flatnonzero(~np.isfinite(matrix.data))).size:
        cell = cells[np.searchsorted(matrix.indptr, invalid[0], side="right") - 1]
        feature = assay.var_names[features[matrix.indices[invalid[0]]]]
        raise CosmosError(
            f"{origin} has NaN or infinite values in X ({invalid.size:,} in all, "
            f"such as {feature!r} in cell {cell!r})."
        )
    if kind in COUNT_KINDS and (matrix.data < 0).any():
        raise CosmosError(
            f"{origin} has negative values, so it cannot be prepared as {KINDS[kind].label}; "
            "choose normalized or reduced."
        )
    if (matrix[:1] != matrix[-1:]).nnz == 0 and (matrix[1:] != matrix[:-1]).nnz == 0:
        raise CosmosError(f"{origin} has the same values in every cell, so X has no variance.")
    return matrix


def _check_request(assay: AnnData, kind: str, origin: str) -> None:
    if kind not in KINDS:
        raise CosmosError(f"The preparation must be one of {', '.join(KINDS)}, not {kind!r}.")
    if assay.X is None or assay.n_vars == 0:
        raise CosmosError(f"{origin} has no values in X.")


def _check_values(assay: AnnData, cells: pd.Index, kind: str, origin: str) -> None:
    """Validate the rows of `cells`, copying them only if a value is out of range."""
    _check_request(assay, kind, origin)
    values, max_value = _get_stored_values(assay), np.finfo(np.float32).max
    min_value = 0 if kind in COUNT_KINDS else -max_value
    if not (min_value <= values.min(initial=0) and 0 < values.max(initial=0) <= max_value):
        extract_validated_matrix(assay, cells, kind, origin)


def _get_stored_values(assay: AnnData) -> np.ndarray:
    return assay.X.data if sp.issparse(assay.X) else np.asarray(assay.X)


def _get_feature_names(assay: AnnData) -> pd.Index:
    return make_index_unique(assay.var_names.astype(str))


def _extract_block(
    values: np.ndarray | sp.csr_array, rows: np.ndarray, columns: np.ndarray, dtype: type
) -> sp.csr_array:
    block = values[rows]
    block = sp.csr_array(block if sp.issparse(block) else np.asarray(block, dtype), dtype=dtype)
    if not np.array_equal(columns, np.arange(block.shape[1])):
        block = block[:, columns]
    block.sum_duplicates()
    block.eliminate_zeros()
    return block

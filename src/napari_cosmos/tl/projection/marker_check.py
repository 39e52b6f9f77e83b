"""Each label's reference markers, as measured in the tissue."""

import json
from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData

from ...core.errors import CosmosError
from ...core.stabmap.dataset import UNLABELED
from ...core.stabmap.embedding import Mosaic
from ...operations.operation import operation
from .connections import Connections
from .record import get_projection_record

MARKER_COUNT = 5
# In standard deviations: the least mean enrichment of a label's markers in its tissue cells.
MIN_MEAN_EFFECT = 0.25
RECORD_KEY = "markers"


def serialize_markers(
    mosaic: Mosaic,
    connections: Connections,
    references: Iterable[str],
    target: str,
    codes: np.ndarray,
    classes: list[str],
) -> str:
    """Return the rows of `check_reference_fit` as JSON. `codes` holds the labels of `target`."""
    names, rows = connections.list_features(target)["name"].to_numpy(), []
    cell_counts = np.bincount(codes[codes != UNLABELED], minlength=len(classes))
    for reference in references:
        source_columns, target_columns = mosaic.get_shared_columns(reference, target).T
        if not len(source_columns):
            continue
        source = mosaic.datasets[reference]
        effects, detected = _compare_classes(
            source.values.matrix[:, source_columns], np.asarray(source.labels), len(classes)
        )
        ranked = np.argsort(-effects, axis=1, kind="stable")[:, :MARKER_COUNT]
        markers = np.unique(ranked)
        tissue_effects, tissue_detected = _compare_classes(
            mosaic.datasets[target].values.matrix[:, target_columns[markers]], codes, len(classes)
        )
        rows += [
            {
                "reference": reference,
                "label": classes[code],
                "cell_count": int(cell_counts[code]),
                "feature": str(names[target_columns[column]]),
                "reference_effect": effects[code, column],
                "tissue_effect": tissue_effects[code, index],
                "reference_detected": detected[code, column],
                "tissue_detected": tissue_detected[code, index],
            }
            for code, columns in enumerate(ranked)
            for column, index in zip(columns, np.searchsorted(markers, columns), strict=True)
            if effects[code, column] > 0
        ]
    return json.dumps(rows)


def _compare_classes(
    values: sp.csr_array, codes: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's standardized difference from all other rows, and its detected fraction.

    Both are NaN for a class with no rows.
    """
    rows, row_count = np.flatnonzero(codes != UNLABELED), len(codes)
    entries = np.ones(len(rows), values.dtype), (codes[rows], rows)
    members = sp.csr_array(entries, (class_count, row_count))
    sizes = np.diff(members.indptr)[:, None]
    sums, mean = (members @ values).toarray(), values.mean(axis=0)
    deviation = np.sqrt(np.maximum(values.power(2).mean(axis=0) - mean**2, 0))
    other_counts = np.where(sizes < row_count, row_count - sizes, np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        differences = sums / sizes - (row_count * mean - sums) / other_counts
        effects = differences / np.where(deviation > 0, deviation, np.inf)
        return effects, (members @ (values > 0)).toarray() / sizes


@operation()
def check_reference_fit(tissue: MuData, *, progress: bool | None = None) -> pd.DataFrame:
    """List each label's top five reference markers, as measured in the cells that got the label.

    The values are saved by `project`, so the references are not needed, and later edits of the
    labels do not change them. The labels were predicted from these features: weak markers
    discredit a label, but strong ones do not prove it.

    Parameters
    ----------
    tissue
        A MuData or an AnnData with the default result of `project`, run with a `label`.
    progress
        Whether to show a progress bar; by default only on a terminal.

    Returns
    -------
    A table with one row per `reference`, `label` and `feature`, and the label's `cell_count` in the
    tissue. `reference_effect` and `tissue_effect` are the label's mean less that of all other
    cells, in standard deviations. `reference_detected` and `tissue_detected` are the fractions of
    its cells above 0. `attrs["summary"]` names the labels with weak markers.

    Examples
    --------
    >>> table = nc.tl.check_reference_fit(tissue)
    >>> figure = nc.pl.reference_fit(table)
    """
    table = pd.DataFrame(json.loads(get_projection_record(tissue).get(RECORD_KEY, "[]")))
    if table.empty:
        raise CosmosError(
            "The projection has no markers; run nc.tl.project with a label, and a labelled "
            "reference that shares features with the tissue."
        )
    table.attrs["summary"] = _describe_markers(table)
    return table


def _describe_markers(table: pd.DataFrame) -> str:
    by_reference = table.groupby(["label", "reference"], sort=False)["tissue_effect"].mean()
    effects = by_reference.groupby("label", sort=False).max().dropna()
    if effects.empty:
        return "No cell has a label whose markers could be measured."
    weak = effects.index[effects < MIN_MEAN_EFFECT]
    summary = f"{len(effects) - len(weak)} of {len(effects)} assigned labels show their markers."
    return f"{summary} Weak: {', '.join(weak)}." if len(weak) else summary

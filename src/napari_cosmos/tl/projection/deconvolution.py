"""Estimate the fraction of each cell type in each spot."""

import json
from collections.abc import Mapping, Sequence

from mudata import MuData

from ...core.errors import CosmosError, warn
from ...core.progress import progress_range
from ...data.fractions import get_fractions, get_fractions_key
from ...data.records import get_record
from ...io.aliases import Aliases, parse_aliases
from ...operations.operation import ResultUpdate, operation
from ...pp.observation_units import detect_observation_unit
from .label_transfer import build_label_colors, plan_projection
from .record import Request
from .sources import Data, build_sources
from .spot_fractions import FractionsUpdate, estimate_spot_fractions


@operation()
def deconvolve_spots(
    tissue: MuData,
    references: Mapping[str, Data],
    *,
    label: str,
    weights: Mapping[str, float] | None = None,
    aliases: Aliases = (),
    preparation: Mapping[str, str] | None = None,
    modalities: Sequence[str] | None = None,
    check_references: bool = True,
    device: str = "auto",
    progress: bool | None = None,
) -> ResultUpdate:
    """Estimate the fraction of each cell type in each spot or bin, from labeled single cells.

    Parameters
    ----------
    tissue
        A MuData or an AnnData with raw counts in X, in a layer such as "counts", or in `raw`.
    references
        By name, each an AnnData, a MuData, a path, or the paths of assays of the same cells.
        They need raw counts too. Those that lack `label` are not used.
    label
        The column of the references' `obs` that holds the cell types.
    weights
        By reference, its weight in the average of the references' estimates. The default is 1.
    aliases
        Equivalent feature names: pairs, a mapping, or the path of a two-column table.
    preparation
        By modality, a key of `nc.tl.READINGS` that overrides the detected data type.
    modalities
        The tissue's modalities to choose from; all by default. Each reference is fitted to the
        one with which it shares the most features.
    check_references
        Whether to exclude a reference whose markers are not co-expressed in the tissue, such as
        one from another organ. It is an error if none remains.
    device
        "auto", "cpu", "cuda", "cuda:<index>" or "mps".
    progress
        Whether to show a progress bar; by default only on a terminal.

    Notes
    -----
    Writes these fields, or none if it raises an error:

    - `obsm["fractions_<label>"]`: a DataFrame of spots by cell types. Rows sum to 1, except that
      a spot with no counts of the shared features has NaN.
    - `uns["fractions_<label>"]` and `uns["fractions_<label>_colors"]`.

    Examples
    --------
    >>> nc.tl.deconvolve_spots(tissue, {"atlas": "atlas.h5ad"}, label="cell_type")
    >>> tissue.obsm["fractions_cell_type"].mean()
    """
    if label is None:
        raise CosmosError("label must name a column of the references' obs, not None.")
    request = Request(
        label=label,
        weights=weights or {},
        aliases=parse_aliases(aliases),
        preparation=preparation or {},
        modalities=[modalities] if isinstance(modalities, str) else modalities,
    )
    with progress_range(0, 0.05):
        plan = plan_projection(tissue, build_sources(references), request)
    for name in request.weights.keys() - plan.labels.codes.keys():
        names = ", ".join(plan.labels.codes)
        raise CosmosError(f"weights has the key {name!r}, which is no reference; use {names}.")
    for name in (each.name for each in plan.references if each.name not in plan.labels.codes):
        warn(f"{name} has no values for label={label!r}, so it is not used for the fractions.")
    inputs, weights = (plan.tissue, plan.labels, plan.connections), request.weights
    if check_references:
        # scikit-learn is slow to import, so the input is validated first.
        from .spot_reference_check import exclude_mismatched_references

        with progress_range(0.05, 0.05):
            weights = exclude_mismatched_references(*inputs, weights)
    with progress_range(0.05, 1):
        fractions = estimate_spot_fractions(*inputs, weights, device)
    colors = build_label_colors(plan.references, label, plan.labels.classes)
    return FractionsUpdate(get_fractions_key(label), fractions, colors)


def describe_fractions(tissue: MuData, key: str) -> str:
    """Summarize `obsm[key]` in one line."""
    table = get_fractions(tissue, key)
    feature_counts = json.loads(get_record(tissue.uns, key).get("references", "{}"))
    origins = " and ".join(
        f"{n} ({count:,} shared features)" for n, count in feature_counts.items()
    )
    unit = detect_observation_unit(tissue).name
    empty_count = table.isna().any(axis=1).sum()
    return (
        f"Estimated the fractions of {table.shape[1]} types in {len(table) - empty_count:,} {unit}"
        + (f", from {origins}." if origins else ".")
        + (f" {empty_count:,} {unit} have no counts of these features." if empty_count else "")
    )

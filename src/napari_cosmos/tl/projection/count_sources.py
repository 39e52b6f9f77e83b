"""The counts that a tissue shares with its labeled references, as inputs of a deconvolution."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from ...core.cosmos.modality import COUNT_KINDS
from ...core.deconvolution.profiles import TypeCounts
from ...core.errors import CosmosError
from ...core.progress import report_progress
from ...core.stabmap.dataset import UNLABELED
from ...data.unflattening import get_named_entries
from ...pp.kinds import KINDS, detect
from ...pp.preparation import build_modality
from .connections import Connections
from .labels import Labels
from .sources import Modality, Source

COUNT_LAYER_NAME = re.compile("count|raw|umi", re.I)
MIN_FEATURE_COUNT = 3


class NoSharedCountsError(CosmosError):
    """The tissue and a reference have no matched features with counts in both."""


@dataclass(frozen=True)
class SharedCounts:
    """A reference's counts of the features of one modality of the tissue."""

    modality: Modality
    """The tissue's."""
    features: np.ndarray
    """Sorted column indices of `modality`."""
    type_counts: TypeCounts

    def select_features(self, features: np.ndarray) -> TypeCounts:
        columns = np.searchsorted(self.features, features)
        return self.type_counts._replace(counts=self.type_counts.counts[:, columns])


def index_counts(source: Source, modality: Modality) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the validated counts as an array or CSR, and their rows and columns in name order."""
    assay, kind = _find_count_assay(modality), str(modality.family)
    indexed = build_modality(assay, source.cells, modality.name, kind, modality.origin)
    convert = sp.csr_array if sp.issparse(indexed.values) else np.asarray
    return convert(indexed.values), indexed.rows, indexed.columns


def _find_count_assay(modality: Modality) -> AnnData | None:
    """Return the assay if X holds counts, and else one with the counts of a layer or of `raw`."""
    if modality.kind in COUNT_KINDS:
        return modality.assay
    candidates = _iter_stored_matrices(modality.assay) if modality.family else ()
    return next((each for each in candidates if detect(each, modality.key) in COUNT_KINDS), None)


def _iter_stored_matrices(assay: AnnData) -> Iterator[AnnData]:
    for name, layer in sorted(get_named_entries(assay.layers).items()):
        if COUNT_LAYER_NAME.search(name):
            yield AnnData(layer, assay.obs[[]], assay.var[[]])
    raw = assay.raw
    if raw is not None and raw.var_names.is_unique and assay.var_names.isin(raw.var_names).all():
        yield AnnData(
            raw.X[:, raw.var_names.get_indexer(assay.var_names)], assay.obs[[]], assay.var[[]]
        )


def find_shared_counts(
    connections: Connections, tissue: Source, reference: Source, labels: Labels
) -> SharedCounts:
    """Sum the reference's counts by type, for the pair of modalities that suits a deconvolution."""
    report_progress(f"Preparing {reference.name}", 0)
    own, other, pairs = choose_modalities(connections, tissue, reference)
    counts, rows, name_order = index_counts(reference, other)
    codes = np.full(counts.shape[0], UNLABELED)
    codes[rows] = labels.codes[reference.name]
    summed = TypeCounts.from_cells(counts, codes, len(labels.classes))
    features, columns = np.unique(pairs[:, 0], return_inverse=True)
    # A feature with several matches, such as an antibody to two genes, gets their sum.
    entries = np.ones(len(pairs)), (name_order[pairs[:, 1]], columns)
    matched = summed.counts @ sp.csr_array(entries, (other.assay.n_vars, len(features)))
    return SharedCounts(own, features, summed._replace(counts=matched))


def choose_modalities(
    connections: Connections, tissue: Source, reference: Source
) -> tuple[Modality, Modality, np.ndarray]:
    """Return the two count modalities with the most matches, and their matched column indices."""
    table, candidates = connections.pairs[tissue.name, reference.name], []
    sides = (zip(s.modalities, s.column_offsets, strict=False) for s in (tissue, reference))
    for (own, own_offset), (other, other_offset) in product(*sides):
        pairs = np.column_stack([table["first"], table["second"]]) - [own_offset, other_offset]
        is_inside = (pairs >= 0) & (pairs < [own.assay.n_vars, other.assay.n_vars])
        if len(pairs := pairs[is_inside.all(axis=1)]):
            candidates.append((own, other, pairs))
    if not candidates:
        raise NoSharedCountsError(
            connections.get_connectivity_error()
            or f"{reference.name} shares no features with the tissue, and fractions cannot be "
            "estimated through a bridge; use nc.tl.project, or link the features with aliases."
        )
    # Genes distinguish cell types better than the more numerous and sparser peaks.
    candidates.sort(key=lambda each: (each[0].family == "peaks", -len(each[2])))
    for candidate in candidates:
        if all(_find_count_assay(modality) is not None for modality in candidate[:2]):
            return candidate
    invalid = next(each for each in candidates[0][:2] if _find_count_assay(each) is None)
    raise NoSharedCountsError(
        f"Fractions need raw counts, but the values of {invalid.origin} are "
        f"{KINDS[invalid.kind].label.lower()}, and neither a layer named counts nor raw has "
        f'counts; if they are counts, pass preparation={{"{invalid.name}": "rna"}}.'
    )


def complete_types(name: str, references: Mapping[str, SharedCounts]) -> SharedCounts:
    """Add the types that only other references have, on the features that those also have."""
    result = references[name]
    for other_name, other in references.items():
        if not other.type_counts.cell_counts[result.type_counts.cell_counts == 0].any():
            continue
        features = np.intersect1d(result.features, other.features)
        if other.modality is not result.modality or len(features) < MIN_FEATURE_COUNT:
            raise NoSharedCountsError(
                f"{name} and {other_name} have different cell types, and fewer than "
                f"{MIN_FEATURE_COUNT} features that both share with the tissue; "
                "deconvolve with each reference separately."
            )
        merged = result.select_features(features).add_missing_types(other.select_features(features))
        result = replace(result, features=features, type_counts=merged)
    return result

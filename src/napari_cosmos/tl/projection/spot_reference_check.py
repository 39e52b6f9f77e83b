"""Apply StabMap's whole-tissue check to the references of a deconvolution."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from ...core.arrays import Array
from ...core.deconvolution.pooling import find_pools
from ...core.errors import CosmosError, warn
from ...core.normalization import normalize_depth
from ...core.progress import report_progress
from ...core.sampling import sample_row_indices
from ...core.stabmap.class_profiles import ClassProfiles
from ...core.stabmap.dataset import UNLABELED
from ...core.stabmap.reference_fit import find_reference_mismatch
from ...pp.observation_units import find_coordinates
from .connections import Connections
from .count_sources import choose_modalities, index_counts
from .labels import Labels
from .sources import Source

SAMPLE_SIZE = 2000
MIN_POOLED_DEPTH = 2000
OVERRIDE_ADVICE = (
    "check_references=False, --any-reference, or strictness 0 in the panel disables this check."
)


def find_spot_mismatches(
    tissue: Source, labels: Labels, connections: Connections, weights: Mapping[str, float]
) -> dict[str, str]:
    """Return, for each weighted reference that does not describe the spots, the reason."""
    reasons = {}
    for name in (name for name in labels.codes if weights.get(name, 1)):
        report_progress(f"Checking {name}", 0)
        reference, codes = connections.sources[name], labels.codes[name]
        own, other, pairs = choose_modalities(connections, tissue, reference)
        cells = np.flatnonzero(codes != UNLABELED)
        cells = cells[sample_row_indices(len(cells), SAMPLE_SIZE)]
        values, rows, columns = index_counts(reference, other)
        values = _normalize_counts(values[rows[cells]], columns[pairs[:, 1]])
        profiles = ClassProfiles.from_labels(values, codes[cells])
        values, rows, columns = index_counts(tissue, own)
        query = _normalize_counts(_sample_spots(tissue, values, rows), columns[pairs[:, 0]])
        if reason := find_reference_mismatch(query, profiles, is_low_contrast=True):
            reasons[name] = reason
    return reasons


def exclude_mismatched_references(
    tissue: Source, labels: Labels, connections: Connections, weights: Mapping[str, float]
) -> dict[str, float]:
    """Return `weights`, with 0 for each reference that does not describe the tissue."""
    reasons = find_spot_mismatches(tissue, labels, connections, weights)
    weights = {**weights, **dict.fromkeys(reasons, 0)}
    messages = [f"The reference {name} gives no fractions: {why}." for name, why in reasons.items()]
    if not any(weights.get(name, 1) for name in labels.codes):
        raise CosmosError(" ".join([*messages, OVERRIDE_ADVICE]))
    for message in messages:
        warn(f"{message} {OVERRIDE_ADVICE}")
    return weights


def _sample_spots(tissue: Source, values: Array, rows: np.ndarray) -> Array:
    """Sum shallow spots with their nearest neighbors, as noise would hide their co-expression."""
    sample = sample_row_indices(len(rows), SAMPLE_SIZE)
    mean_depth = max(values[rows[sample]].sum(dtype=float), 1) / len(sample)
    pools = find_pools(
        find_coordinates(tissue.data, tissue.cells), sample, MIN_POOLED_DEPTH / mean_depth
    )
    return sum(values[rows[members]].astype(np.float32) for members in pools)


def _normalize_counts(counts: Array, columns: np.ndarray) -> sp.csr_array:
    selected = normalize_depth(sp.csr_array(counts.astype(np.float32)))[:, columns]
    selected.data = np.log1p(selected.data)
    return selected

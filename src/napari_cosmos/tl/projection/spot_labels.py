"""Label each spot with its dominant cell type, for `project`."""

from typing import NamedTuple, Self

import numpy as np
from mudata import MuData

from ...core.errors import warn
from ...core.stabmap.dataset import UNLABELED
from ...pp.observation_units import detect_observation_unit
from .connections import Connections
from .count_sources import NoSharedCountsError
from .labels import Labels
from .record import Request
from .sources import Source
from .spot_fractions import SpotFractions, estimate_spot_fractions

# At strictness 1. With fewer counts, a spot's fractions are mostly those of the prior.
MIN_DOMINANT_FRACTION, MIN_SHARED_COUNT = 0.2, 5
MAJORITY_FRACTION = 0.5


class SpotLabels(NamedTuple):
    codes: np.ndarray
    """Each spot's class index, or `UNLABELED`."""
    confidence: np.ndarray
    fractions: SpotFractions

    def apply_rejection(self, is_rejected: np.ndarray) -> Self:
        """Unassign the rows that the per-cell classifier rejects, unless a type has a majority."""
        is_kept = ~is_rejected | (self.confidence >= MAJORITY_FRACTION)
        return self._replace(
            codes=np.where(is_kept, self.codes, UNLABELED), confidence=self.confidence * is_kept
        )


def _is_labeled_by_fractions(tissue: MuData, request: Request) -> bool:
    # The published vote, and labels of regions, do not describe a mixture of cell types.
    is_excluded = request.params.classifier == "vote" or request.params.neighborhood
    return not is_excluded and detect_observation_unit(tissue).is_mixture


def confirm_mismatches(
    tissue: MuData,
    inputs: tuple[Source, Labels, Connections],
    request: Request,
    mismatches: dict[str, str],
) -> dict[str, str]:
    """Drop the `mismatches` that the deconvolution's check, which pools shallow bins, overturns."""
    if not (mismatches and _is_labeled_by_fractions(tissue, request)):
        return mismatches
    from .spot_reference_check import find_spot_mismatches  # it imports scikit-learn

    try:
        confirmed = find_spot_mismatches(*inputs, request.weights)
    except NoSharedCountsError:
        return mismatches
    return {name: reason for name, reason in mismatches.items() if name in confirmed}


def label_spots(
    tissue: MuData, source: Source, labels: Labels, connections: Connections, request: Request
) -> SpotLabels | None:
    """Return None if the observations of `source` are to be classified as single cells."""
    if not _is_labeled_by_fractions(tissue, request):
        return None
    try:
        fractions = estimate_spot_fractions(source, labels, connections, request.weights)
    except NoSharedCountsError as error:
        warn(f"The {detect_observation_unit(tissue).name} are labelled as single cells. {error}")
        return None
    values = np.nan_to_num(fractions.table.to_numpy())
    dominant = values.max(axis=1)
    is_assigned = (dominant > 0) & (dominant >= MIN_DOMINANT_FRACTION * request.params.strictness)
    # The prior has one pseudocount per class.
    is_assigned &= (
        fractions.depths >= max(MIN_SHARED_COUNT, len(labels.classes)) * request.params.strictness
    )
    codes = np.where(is_assigned, values.argmax(axis=1), UNLABELED)
    return SpotLabels(codes, np.where(is_assigned, dominant, 0), fractions)

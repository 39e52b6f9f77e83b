"""Estimate the fractions of a projection plan's classes, and store them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from mudata import MuData

from ...core.deconvolution.profiles import TypeCounts
from ...core.errors import warn
from ...core.progress import progress_range, split_progress
from ...data.records import set_record
from ...operations.operation import ResultUpdate
from ...pp.observation_units import find_coordinates
from .connections import MIN_SHARED_FEATURE_COUNT, Connections
from .count_sources import (
    MIN_FEATURE_COUNT,
    NoSharedCountsError,
    complete_types,
    find_shared_counts,
    index_counts,
)
from .labels import Labels
from .sources import Source


class SpotFractions(NamedTuple):
    table: pd.DataFrame
    """Spots in name order x classes. A spot with no shared counts has NaN."""
    depths: np.ndarray
    """Each spot's total of the shared features, for the reference that gives the highest."""
    feature_counts: dict[str, int]
    """By reference, the number of shared features that are detected in both."""


@dataclass(frozen=True)
class FractionsUpdate(ResultUpdate):
    key: str
    fractions: SpotFractions
    colors: list[str]

    def commit(self, tissue: MuData) -> None:
        tissue.obsm[self.key] = self.fractions.table.reindex(tissue.obs_names)
        tissue.uns[f"{self.key}_colors"] = self.colors
        references = json.dumps(self.fractions.feature_counts)
        set_record(tissue.uns, self.key, {"format_version": 1, "references": references})


def estimate_spot_fractions(
    tissue: Source,
    labels: Labels,
    connections: Connections,
    weights: Mapping[str, float],
    device: str = "auto",
) -> SpotFractions:
    """Fit each labeled reference with its own platform factors, and average them by `weights`."""
    with progress_range(0, 0.05):
        references = {
            name: find_shared_counts(connections, tissue, connections.sources[name], labels)
            for name in sorted(labels.codes)
            if weights.get(name, 1)
        }
    # torch is slow to import, so the input is validated first.
    from ...core.cosmos.device import run_on_device
    from ...core.deconvolution.count_matrix import CountMatrix
    from ...core.deconvolution.fitting import estimate_fractions

    feature_counts, xy = {}, find_coordinates(tissue.data, tissue.cells)
    sums = np.zeros((len(tissue.cells), len(labels.classes)))
    depths = np.zeros(len(tissue.cells))
    for name, bounds in split_progress(references, 0.05, 1):
        shared = complete_types(name, references)
        counts = CountMatrix(*index_counts(tissue, shared.modality))
        with progress_range(bounds[0], bounds[0]):
            shared_counts = counts.select_columns(shared.features)
            totals = shared_counts.sum_each_column()
            depths = np.maximum(depths, shared_counts.sum_each_row())
        is_present = shared.type_counts.cell_counts > 0
        reference = TypeCounts(*(values[is_present] for values in shared.type_counts))
        is_detected = reference.counts.any(axis=0) & (totals > 0)
        feature_counts[name] = _check_feature_count(name, int(is_detected.sum()))
        with progress_range(*bounds):
            job = partial(estimate_fractions, counts, shared.features, reference, xy=xy)
            sums[:, is_present] += weights.get(name, 1) * np.nan_to_num(run_on_device(job, device))
    table = pd.DataFrame(sums, tissue.cells, labels.classes)
    return SpotFractions(table.div(table.sum(axis=1), axis=0), depths, feature_counts)


def _check_feature_count(name: str, count: int) -> int:
    if count < MIN_FEATURE_COUNT:
        raise NoSharedCountsError(
            f"{name} and the tissue have counts of {count} shared features; "
            f"fractions need at least {MIN_FEATURE_COUNT}."
        )
    if count < MIN_SHARED_FEATURE_COUNT:
        warn(f"{name} and the tissue share few features ({count}); expect low accuracy.")
    return count

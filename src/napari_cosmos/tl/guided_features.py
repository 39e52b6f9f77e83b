"""The features of guided fits, cached for as long as the tissue's embedding is in memory."""

import weakref
import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.cosmos.hierarchy import Hierarchy
from ..core.guided.strokes import FeatureMap
from ..core.space import SpatialIndex
from ..data.model_record import FORMAT_1_SMOOTHING
from ..data.tissue import (
    EMBEDDING,
    OWN_COMPONENTS,
    argsort_names,
    estimate_spacing,
    get_run_record,
)
from ..pp.sections import build_spatial_index
from .results import SMOOTHING
from .spatial_domains import find_hierarchy

CHECKSUM_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class TissueFeatures:
    feature_map: FeatureMap
    rows: np.ndarray
    """The tissue's row of each cell of `feature_map`: the embedded cells, in name order."""
    obs_names: pd.Index
    checksums: list[int]
    hierarchies: dict[int | None, Hierarchy] = field(default_factory=dict)

    def get_hierarchy(self, tissue: MuData, min_count: int | None) -> Hierarchy:
        if min_count not in self.hierarchies:
            self.hierarchies[min_count] = find_hierarchy(tissue, min_count)
        return self.hierarchies[min_count]


# Keyed by `id` of the embedding, which a tissue shares with its snapshots.
_cache: dict[int, TissueFeatures] = {}


def get_tissue_features(tissue: MuData) -> TissueFeatures:
    """Return the features, which are computed again if any of their inputs has changed."""
    smoothing = int(get_run_record(tissue).get(SMOOTHING, FORMAT_1_SMOOTHING))
    stored = tissue.obsm[EMBEDDING]
    embedding, factors = np.asarray(stored), np.asarray(tissue.obsm.get(OWN_COMPONENTS, stored))
    space = build_spatial_index(tissue, tissue.obs_names)
    inputs = embedding, factors, space.xy, space.sections
    checksums = [smoothing, *map(_compute_checksum, inputs)]
    if (cached := _cache.get(id(stored))) is None:
        weakref.finalize(stored, _cache.pop, id(stored), None)
    elif cached.checksums == checksums and cached.obs_names.equals(tissue.obs_names):
        return cached

    from ..core.guided.features import compute_features

    rows = argsort_names(tissue.obs_names)
    rows = rows[np.isfinite(embedding).all(axis=1)[rows]]
    space = SpatialIndex(space.xy[rows], space.sections[rows])
    features = compute_features(embedding[rows], factors[rows], space, smoothing)
    feature_map = FeatureMap(features, space, estimate_spacing(space.xy))
    result = _cache[id(stored)] = TissueFeatures(feature_map, rows, tissue.obs_names, checksums)
    return result


def _compute_checksum(values: np.ndarray) -> int:
    """Sum all bits, and check the order on a sample; a full CRC would take a third of an update."""
    total = values.view(f"u{values.itemsize}").sum(dtype=np.uint64)
    return int(total) ^ zlib.crc32(values[:: len(values) // CHECKSUM_ROW_COUNT + 1].tobytes())

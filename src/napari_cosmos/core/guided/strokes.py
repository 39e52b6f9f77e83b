"""Annotated cells, grouped into strokes: connected sets of cells with one label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..space import SpatialIndex

# In cell spacings. Cells in the same or adjacent bins of a grid are connected.
BIN_SIZE = 1.5


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """What all guided fits of one embedding share."""

    features: np.ndarray
    space: SpatialIndex
    spacing: float
    """The typical distance between adjacent cells."""

    def __len__(self) -> int:
        return len(self.features)


@dataclass(frozen=True, eq=False)
class Annotations:
    rows: np.ndarray
    labels: np.ndarray
    strokes: np.ndarray
    """Each cell's stroke. The strokes of one label have consecutive numbers."""

    @classmethod
    def from_labels(cls, labels: np.ndarray, feature_map: FeatureMap) -> Self:
        """Group the cells whose entry of `labels` is not -1."""
        rows = np.flatnonzero(labels >= 0)
        groups = labels[rows].astype(np.int64) * (feature_map.space.sections.max() + 1)
        groups += feature_map.space.sections[rows]
        xy = feature_map.space.xy[rows] / (BIN_SIZE * feature_map.spacing)
        return cls(rows, labels[rows].astype(int), find_connected_sets(xy, groups))

    def __getitem__(self, indices: np.ndarray) -> "Annotations":
        return Annotations(self.rows[indices], self.labels[indices], self.strokes[indices])

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, count: int) -> "Annotations":
        """Return at most `count` cells, evenly divided among the labels and then their strokes."""
        if len(self) <= count:
            return self
        order = np.random.default_rng(0).permutation(len(self))
        for groups in (self.strokes, self.labels):
            order = order[np.argsort(_rank_within_groups(groups[order]), kind="stable")]
        return self[np.sort(order[:count])]


def find_connected_sets(xy: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Label the sets of one group's points in adjacent unit bins, in the order of `groups`."""
    # The offset keeps the points of a regular lattice off the edges of the bins.
    bins = np.column_stack([2 * groups, xy - xy.min(axis=0) + 0.01]).astype(np.int64)
    keys = np.ravel_multi_index(tuple(bins.T), tuple(bins.max(axis=0) + 1))
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    pairs = KDTree(bins[first_indices]).query_pairs(1.5, output_type="ndarray")
    links = sp.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(first_indices),) * 2)
    return connected_components(links, directed=False)[1][inverse]


def _rank_within_groups(groups: np.ndarray) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks

"""The graph of datasets that share features, and its shortest paths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

Path = tuple[str, ...]


@dataclass(frozen=True)
class Topology:
    names: Sequence[str]
    links: Mapping[tuple[str, str], np.ndarray]
    """Pairs of (column in the first dataset, column in the second), stored in one direction."""

    def get_feature_pairs(self, first: str, second: str) -> np.ndarray:
        if (second, first) in self.links:
            pairs = self.links[second, first][:, ::-1]
        else:
            pairs = self.links.get((first, second), np.empty((0, 2), int))
        return pairs[np.lexsort(pairs.T[::-1])]

    def count_shared_features(self, first: str, second: str) -> int:
        return len(self.links.get((first, second), self.links.get((second, first), ())))

    def list_components(self) -> list[list[str]]:
        """Return the dataset names in each connected component."""
        count, group = connected_components(self._compute_edge_lengths(self.names), directed=False)
        return [list(compress(self.names, group == index)) for index in range(count)]

    def find_paths(self, start: str) -> dict[str, Path]:
        """Return the shortest path from `start` to each other reachable dataset."""
        names = sorted(self.names)  # so that ties do not depend on the input order
        lengths = self._compute_edge_lengths(names)
        _, predecessors = dijkstra(lengths, indices=names.index(start), return_predecessors=True)
        paths = {}
        for end in np.flatnonzero(predecessors >= 0):
            nodes = [end]
            while predecessors[nodes[-1]] >= 0:
                nodes.append(predecessors[nodes[-1]])
            paths[names[end]] = tuple(names[node] for node in reversed(nodes))
        return paths

    def _compute_edge_lengths(self, names: Sequence[str]) -> np.ndarray:
        # Noise falls with the square root of the feature count, so a two-link path is shorter only
        # if each link shares over four times the features of the direct one. 0 means no link.
        shared = np.array([[self.count_shared_features(a, b) for b in names] for a in names])
        return np.where(shared > 0, 1 / np.sqrt(np.maximum(shared, 1)), 0)

"""Choose the cells whose annotation would help most."""

import numpy as np

from ..sampling import sample_row_indices
from .classifier import compute_distances

SAMPLE_SIZE = 2000


def suggest_cells(
    features: np.ndarray, is_annotated: np.ndarray, confidence: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` rows, best first, and the fraction of the cost that each removes.

    The cost is each cell's distance to the most similar annotated cell, times its probability of
    a wrong label. The least confident cell alone would often be an outlier or lie on a border.
    """
    annotated, rows = (
        candidates[sample_row_indices(len(candidates), SAMPLE_SIZE)]
        for candidates in (np.flatnonzero(is_annotated), np.flatnonzero(~is_annotated))
    )
    distances = compute_distances(features[rows], features[rows])
    nearest = compute_distances(features[annotated], features[rows])
    nearest = nearest.min(axis=0, initial=distances.max(initial=0))
    weights = (1 - confidence[rows]).clip(1e-3)
    total_cost = max(nearest @ weights, 1e-12)
    chosen: list[int] = []
    benefits = []
    for _ in range(min(count, len(rows))):
        reductions = (nearest - distances).clip(0) @ weights
        reductions[chosen] = -1
        chosen.append(best := int(reductions.argmax()))
        benefits.append(reductions[best] / total_cost)
        nearest = np.minimum(nearest, distances[best])
    return rows[chosen], np.array(benefits, float)

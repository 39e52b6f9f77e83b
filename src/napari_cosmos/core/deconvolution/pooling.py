"""Sum shallow bins with their neighbors, where one bin has too few counts to be informative."""

import numpy as np
from scipy.spatial import KDTree

MAX_POOL_SIZE, MIN_POOL_COUNT = 36, 200


def find_pools(xy: np.ndarray | None, sample: np.ndarray, required_size: float) -> np.ndarray:
    """Return pool size x `sample` row indices: the nearest bins of each sampled bin."""
    if xy is None or (size := int(min(required_size, MAX_POOL_SIZE, len(xy) / MIN_POOL_COUNT))) < 2:
        return sample[None]
    return KDTree(xy, balanced_tree=False).query(xy[sample], size)[1].T

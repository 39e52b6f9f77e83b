"""Samples of cells, for the stages that are too expensive to fit on all of them."""

import numpy as np

MIN_SAMPLE_SIZE = 5000


def clamp_sample_size(count: int) -> int:
    """Return at least `MIN_SAMPLE_SIZE`; smaller samples cannot resolve low-contrast borders."""
    return max(count, MIN_SAMPLE_SIZE)


def sample_row_indices(cell_count: int, count: int) -> np.ndarray:
    """Return up to `count` sorted row indices, independent of the `seed` setting."""
    if count >= cell_count:
        return np.arange(cell_count)
    return np.sort(np.random.default_rng(0).permutation(cell_count)[:count])

"""Rasterize the molecules of a few genes, as dots where they are few and else as a density."""

from collections.abc import Sequence

import numpy as np

from .transforms import make_scaling

SATURATED_PERCENTILE = 98
# Up to this many molecules in a pixel, each is drawn at full brightness.
MAX_DOT_COUNT = 3


def rasterize_molecules(
    genes: Sequence[np.ndarray], colors: np.ndarray, low: np.ndarray, high: np.ndarray, side: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return RGBA bytes with pixels of `side`, and their matrix to (x, y).

    Each of `genes` has a row of x, sorted, and a row of y. Each gene saturates at its own density.
    """
    corner = np.floor(low / side) * side
    width, height = ((high - corner) // side).astype(int) + 1
    weights = np.zeros((len(genes), height * width), np.float32)
    for weight, (x, y) in zip(weights, genes, strict=True):
        start, stop = x.searchsorted(np.array([corner[0], high[0]], x.dtype))
        columns = ((x[start:stop] - corner[0]) / side).astype(np.intp).clip(0, width - 1)
        rows = np.floor((y[start:stop] - corner[1]) / side).clip(-1, height).astype(np.intp) + 1
        counts = np.bincount(rows * width + columns, minlength=(height + 2) * width)[width:-width]
        if len(occupied := counts[counts > 0]):
            limit = np.percentile(occupied, SATURATED_PERCENTILE)
            weight[:] = np.sqrt(counts / (limit if limit > MAX_DOT_COUNT else 1)).clip(max=1)
    rgb = weights.T @ colors[:, :3] / weights.sum(axis=0).clip(1e-6)[:, None]
    pixels = np.column_stack([rgb, weights.max(axis=0, initial=0)]).reshape(height, width, 4)
    return (255 * pixels).round().astype(np.uint8), make_scaling(side, corner + side / 2)

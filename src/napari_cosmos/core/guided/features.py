"""The features that a guided fit classifies: the embedding and the factors at several scales."""

import numpy as np
import torch
from torch import Tensor

from ..arrays import download
from ..components import compute_pca_scores, compute_rms_norm
from ..cosmos.device import CPU, upload
from ..cosmos.graph import SpatialGraph, apply_repeatedly
from ..cosmos.smoothing import ENCODER_HOP_COUNT, build_layer_average
from ..progress import progress_range, split_progress
from ..space import SpatialIndex

COMPONENT_COUNT = 32
SCALE_RATIO = 3
COORDINATE_WEIGHT = 0.5


def compute_features(
    embedding: np.ndarray, factors: np.ndarray, space: SpatialIndex, smoothing: int
) -> np.ndarray:
    """Return centered float32 features whose mean squared row norm is 1."""
    values = upload(factors, CPU)
    with progress_range(0, 0.3):
        average = build_layer_average(values, SpatialGraph(space, CPU), smoothing)
    with progress_range(0.3, 0.5):
        smoothed = apply_repeatedly(average, upload(embedding, CPU), smoothing - ENCODER_HOP_COUNT)
    blocks = [_standardize(smoothed)]
    hop_counts = np.diff([0, smoothing // SCALE_RATIO, smoothing, smoothing * SCALE_RATIO])
    for hop_count, bounds in split_progress(hop_counts, 0.5, 1):
        with progress_range(*bounds):
            blocks.append(_standardize(values := apply_repeatedly(average, values, hop_count)))
    # Positions in different sections are not comparable.
    if len(space.members) == 1:
        blocks.append(COORDINATE_WEIGHT * _standardize(upload(space.xy - space.xy.mean(0), CPU)))
    return download(_standardize(compute_pca_scores(torch.cat(blocks, dim=1), COMPONENT_COUNT)))


def _standardize(values: Tensor) -> Tensor:
    centered = values - values.mean(0)
    return centered.div_(compute_rms_norm(centered))

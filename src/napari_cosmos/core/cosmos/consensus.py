"""An ensemble of partitions of sampled cells, over smoothing scales and cluster counts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..components import compute_pca_scores
from ..progress import report_progress
from .borders import PottsSmoother
from .device import upload
from .mixture import draw_kmeans_quantiles, find_best_components, fit_mixtures, run_kmeans

STAGE = "Clustering"
COMPONENT_COUNT = 12
# The number of fits for each cluster count. Two thirds are mixtures, and the rest k-means.
FIT_COUNTS = dict.fromkeys((4, 5, 6, 7, 8, 10, 12, 14, 17), 6) | dict.fromkeys((21, 27, 35, 48), 3)
KMEANS_ITERATIONS, MIXTURE_ITERATIONS, POTTS_ITERATIONS = 6, 12, 2
MERGE_COUNT = 2
MIN_CLUSTER_SIZE = 3


def fit_partitions(views: Sequence[Tensor], smoother: PottsSmoother) -> Tensor:
    """Return labels, partitions x cells. Each fit occurs as it is, and with clusters merged."""
    # A fixed seed, so that the domains depend only on the views.
    rng, partitions, cell_count = np.random.default_rng(0), [], len(views[0])
    scores = [compute_pca_scores(view, COMPONENT_COUNT) for view in views]
    width = max(each.shape[1] for each in scores)
    stacked = torch.stack([pad(each, (0, width - each.shape[1])) for each in scores])
    for index, (count, fit_count) in enumerate(FIT_COUNTS.items()):
        report_progress(STAGE, index / len(FIT_COUNTS))
        count, mixture_count = (
            max(min(count, cell_count // MIN_CLUSTER_SIZE), 1),
            fit_count * 2 // 3,
        )
        # The views rotate, so that each gets both methods.
        points = stacked[upload((np.arange(fit_count) + 2 * index) % len(views), stacked.device)]
        draws = np.array([draw_kmeans_quantiles(rng, cell_count, count) for _ in range(fit_count)])
        members = run_kmeans(points, upload(draws, points.device), KMEANS_ITERATIONS)
        mixtures = fit_mixtures(points[:mixture_count], members[:mixture_count], MIXTURE_ITERATIONS)
        labels = torch.cat([mixtures.labels, find_best_components(members[mixture_count:])])
        sharpened = smoother.sharpen(labels, count, POTTS_ITERATIONS)
        partitions += [labels, smoother.merge(sharpened, count, max(count - MERGE_COUNT, 2))]
    return torch.cat(partitions)

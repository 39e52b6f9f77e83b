"""Average linkage of an ensemble's co-association (Fred and Jain 2005), on landmark cells."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from ..arrays import download
from ..sampling import sample_row_indices
from .device import upload
from .mixture import encode_one_hot
from .neighbors import average_neighbors

LANDMARK_COUNT = 1500
# Landmarks are grouped into this many clusters, of which every domain is a union.
GROUP_COUNT = 256


class Linkage(NamedTuple):
    levels: np.ndarray
    """Levels x groups. Level n gives the label n to the part of one cluster that has group n."""
    heights: np.ndarray
    """For each level, the fraction of partitions that separate the two parts."""
    fractions: np.ndarray
    """Each group's fraction of the landmarks."""
    affinities: Tensor
    """The mean co-association, cells x groups."""


def link_groups(partitions: Tensor) -> Linkage:
    """Link the cells of `partitions`, which are labels of shape partitions x cells."""
    sizes = partitions.amax(1) + 1
    columns = (partitions + (sizes.cumsum(0) - sizes)[:, None]).T.contiguous()
    rows = upload(sample_row_indices(len(columns), LANDMARK_COUNT), columns.device)
    members = torch.zeros(len(rows), int(sizes.sum()), device=rows.device)
    members.scatter_(1, columns[rows], 1)
    distances = squareform(download(len(partitions) - members @ members.T), checks=False)
    merges = linkage(distances, "average")
    group_count = min(int((merges[:, 2] > 0).sum()) + 1, GROUP_COUNT)

    clusters = [np.array([index]) for index in range(len(rows))]
    for first, second in merges[:, :2].astype(int):
        clusters.append(np.concatenate([clusters[first], clusters[second]]))
    levels = np.zeros((group_count, len(rows)), int)
    for level in range(1, group_count):
        levels[level:, clusters[int(merges[-level, 1])]] = level
    groups = encode_one_hot(upload(levels[-1], rows.device), group_count)
    return Linkage(
        levels[:, np.unique(levels[-1], return_index=True)[1]],
        merges[-np.arange(group_count), 2] / len(partitions),
        np.bincount(levels[-1]) / len(rows),
        average_neighbors(columns, (groups @ members / groups.sum(1, keepdim=True)).T),
    )

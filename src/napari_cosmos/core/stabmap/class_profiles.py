"""The mean profile of each class of cells, and its sampling noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from .dataset import UNLABELED

# In standard errors of a squared distance.
MIN_SEPARATION = 3
# The largest squared distance that may go undetected, in within-class variances of one feature.
MAX_UNDETECTED_DISTANCE = 1


@dataclass(frozen=True)
class ClassProfiles:
    means: np.ndarray
    """Array of shape (class_count, feature_count), as is `variances`."""
    variances: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_labels(cls, values: sp.csr_array, labels: np.ndarray) -> Self:
        """Summarize the classes present in `labels`, in ascending order."""
        classes = np.unique(labels[labels != UNLABELED])
        return cls.from_members(values, [np.flatnonzero(labels == label) for label in classes])

    @classmethod
    def from_members(cls, values: sp.csr_array, members: Sequence[np.ndarray]) -> Self:
        """Summarize each array of row indices in `members`. They may overlap."""
        sizes = np.array([len(rows) for rows in members])
        weights = np.repeat(1 / sizes, sizes).astype(values.dtype)
        entries = weights, np.concatenate(members), np.r_[0, sizes.cumsum()]
        averaging = sp.csr_array(entries, (len(sizes), values.shape[0]))
        means, squares = ((averaging @ each).toarray() for each in (values, values.power(2)))
        correction = (sizes / np.maximum(sizes - 1, 1)).astype(values.dtype)
        return cls(means, np.maximum(squares - means**2, 0) * correction[:, None], sizes)

    @property
    def noise(self) -> np.ndarray:
        """The expected squared norm of each mean's sampling error."""
        return self.variances.sum(axis=1) / self.sizes

    @property
    def within_variance(self) -> np.ndarray:
        return np.average(self.variances, axis=0, weights=self.sizes)

    @property
    def between_variance(self) -> np.ndarray:
        center = np.average(self.means, axis=0, weights=self.sizes)
        return np.average(np.square(self.means - center), axis=0, weights=self.sizes)

    def compute_contrasts(self) -> np.ndarray:
        """Return each class's deviation from the weighted center, in standard deviations."""
        deviation = np.sqrt(self.within_variance + self.between_variance)
        center = np.average(self.means, axis=0, weights=np.sqrt(self.sizes))
        return (self.means - center) / np.where(deviation > 0, deviation, np.inf)

    def find_equivalent_classes(self) -> np.ndarray:
        """Return a mask of the pairs of classes whose means are equal, within a narrow margin.

        A class with too few cells to establish that is equivalent only to itself.
        """
        noise = self.noise[:, None] + self.noise
        margin = MIN_SEPARATION * noise * np.sqrt(2 / self.means.shape[1])
        is_close = cdist(self.means, self.means, "sqeuclidean") - noise < margin
        is_precise = margin < MAX_UNDETECTED_DISTANCE * self.within_variance.mean()
        return is_close & is_precise | np.eye(len(noise), dtype=bool)

"""Synthetic data with ground truth. Nothing is downloaded."""

from .cohort import synthetic_cohort
from .imaging import write_synthetic_xenium
from .shuffle import shuffle_simulation
from .synthetic import synthetic_reference, synthetic_tissue

__all__ = [
    "shuffle_simulation",
    "synthetic_cohort",
    "synthetic_reference",
    "synthetic_tissue",
    "write_synthetic_xenium",
]

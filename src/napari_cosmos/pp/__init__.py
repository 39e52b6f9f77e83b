"""Preprocessing of each modality for training. The input matrices are never changed."""

from .filtering import filter_cells, filter_features, list_filters
from .kinds import KINDS, detect
from .observation_units import detect_observation_unit, set_observation_unit
from .preparation import prepare
from .quality import quality
from .quality_metrics import calculate_qc_metrics

__all__ = [
    "KINDS",
    "calculate_qc_metrics",
    "detect",
    "detect_observation_unit",
    "filter_cells",
    "filter_features",
    "list_filters",
    "prepare",
    "quality",
    "set_observation_unit",
]

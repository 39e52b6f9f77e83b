"""The input of COSMOS for one modality."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array

COUNT_KINDS = ("rna", "protein", "peaks")


class Modality(NamedTuple):
    """One assay's validated values on the host."""

    name: str
    kind: str
    values: Array
    """Cells x features, dense or sparse, in the user's order."""
    rows: np.ndarray
    """The rows of the cells to prepare, in name order."""
    columns: np.ndarray
    """The columns of `features`; -1 for a feature that the assay lacks."""
    features: np.ndarray
    """Feature names, in name order or in that of a saved preprocessor."""

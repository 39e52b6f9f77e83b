"""The arguments that the spatial statistics share."""

from numbers import Real

import numpy as np
from mudata import MuData

from ..core.errors import CosmosError
from ..data.regions import Where, compute_nonempty_mask
from ..data.section_record import get_section_rows
from ..data.tissue import coordinates
from ..histology.units import microns_per_unit


def list_section_rows(tissue: MuData, where: Where | None, min_count: int) -> list[np.ndarray]:
    """List the selected rows of each section that has at least `min_count` of them."""
    sections = list(get_section_rows(tissue).values())
    if where is not None:
        mask = compute_nonempty_mask(tissue, where)
        sections = [rows[mask[rows]] for rows in sections]
    return [rows for rows in sections if len(rows) >= min_count]


def get_physical_coordinates(tissue: MuData) -> np.ndarray:
    """Return (x, y) in micrometers if the unit is known, and else in the coordinates' unit."""
    return coordinates(tissue) * (microns_per_unit(tissue) or 1)


def get_unit_name(tissue: MuData) -> str:
    return "µm" if microns_per_unit(tissue) else "coordinate units"


def check_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 1 <= float(value) < np.inf):
        raise CosmosError(f"{name} must be at least 1, not {value!r}.")

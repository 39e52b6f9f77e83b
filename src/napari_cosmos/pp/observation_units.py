"""Determine whether a tissue's observations are single cells, or spots or bins that mix cells."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from mudata import MuData
from scipy.spatial import KDTree

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.records import get_libraries, get_record, set_record
from ..data.section_record import get_section_rows
from ..data.tissue import coordinates
from ..histology.units import microns_per_unit
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from .kinds import detect, select_sample_rows

type UnitName = Literal["cells", "spots", "bins"]

UNIT_NAMES: tuple[UnitName, ...] = ("cells", "spots", "bins")
UNIT_RECORD = "napari_cosmos_observation_unit"
# By description: the pattern of a platform's observation names, and their unit.
PLATFORM_NAMES: dict[str, tuple[re.Pattern[str], UnitName]] = {
    "Visium HD bins": (re.compile(r"s_\d{3}um_\d+_\d+"), "bins"),
    "Slide-seq or Curio beads": (re.compile(r"[ACGTN]{14}(\W|$)"), "spots"),
    "ST or DBiT array positions": (re.compile(r"\d{1,3}(\.\d+)?x\d{1,3}(?!\w)"), "spots"),
}
# Droplet barcodes, as in Slide-tags, have this form too.
VISIUM_BARCODE = re.compile(r"[ACGT]{16}(\W|$)")
SAMPLE_SIZE, MIN_LATTICE_SIZE = 2000, 16
# Of the distances to the two nearest neighbors. The interquartile range over the median is at most
# 0.1 on printed arrays, and at least 0.3 for segmented cells.
MAX_LATTICE_VARIATION = 0.12
MAX_BIN_MICRONS = 20
# Irregular observations this far apart and this deep are regions, not a sparse sample of cells.
MIN_REGION_MICRONS, MIN_REGION_DEPTH = 80, 5000


class ObservationUnit(NamedTuple):
    """What the rows of a tissue are, and the evidence for it."""

    name: UnitName
    reason: str
    is_explicit: bool = False
    is_ambiguous: bool = False
    """Whether the only evidence is a lattice of unknown spacing, as for simulated single cells."""

    @property
    def is_mixture(self) -> bool:
        return self.name != "cells"

    @property
    def description(self) -> str:
        return f"Treated as {self.name}: {self.reason}."


@accept_anndata
def detect_observation_unit(tissue: MuData) -> ObservationUnit:
    """Determine whether the observations are cells, spots or bins.

    The first rule that applies decides: the value of `set_observation_unit`, the platform's naming
    of observations, a regular lattice of positions, and wide spacing with high counts.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Returns
    -------
    An object with the `name` "cells", "spots" or "bins", `is_mixture`, which is true for the last
    two, and a one-sentence `description` of the evidence.

    Examples
    --------
    >>> nc.pp.detect_observation_unit(tissue).description
    """
    if name := get_record(tissue.uns, UNIT_RECORD).get("name"):
        return ObservationUnit(name, "this was set explicitly", is_explicit=True)
    names = tissue.obs_names[:: max(tissue.n_obs // 200, 1)]
    for platform, (pattern, unit) in PLATFORM_NAMES.items():
        if len(names) and all(pattern.match(str(name)) for name in names):
            return ObservationUnit(unit, f"their names are those of {platform}")
    has_barcodes = all(VISIUM_BARCODE.match(str(name)) for name in names)
    if has_barcodes and _has_visium_metadata(tissue):
        return ObservationUnit("spots", "they have Visium's barcodes and array metadata")
    if (distances := _measure_neighbor_distances(tissue)) is None:
        return ObservationUnit("cells", "there are too few positions to detect an array")
    spacing = float(np.median(distances[:, 0])) * (microns_per_unit(tissue) or np.nan)
    lower, median, upper = np.quantile(distances[:, :2], [0.25, 0.5, 0.75])
    suffix = "" if np.isnan(spacing) else f", {spacing:.3g} µm apart"
    if upper - lower <= MAX_LATTICE_VARIATION * median:
        unit = "bins" if spacing <= MAX_BIN_MICRONS or _has_bin_names(tissue) else "spots"
        is_ambiguous = unit == "spots" and bool(np.isnan(spacing)) and not has_barcodes
        return ObservationUnit(
            unit, f"they lie on a regular lattice{suffix}", is_ambiguous=is_ambiguous
        )
    if spacing >= MIN_REGION_MICRONS and (depth := _estimate_depth(tissue)) >= MIN_REGION_DEPTH:
        return ObservationUnit("spots", f"they have a median of {depth:,.0f} counts{suffix}")
    return ObservationUnit("cells", f"their positions are irregular{suffix}")


@operation()
def set_observation_unit(tissue: MuData, unit: UnitName | None) -> ResultUpdate:
    """Override the detection of cells, spots or bins.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    unit
        "cells", "spots" or "bins"; None restores the detection.

    Notes
    -----
    Writes `uns["napari_cosmos_observation_unit"]`.

    Examples
    --------
    >>> nc.pp.set_observation_unit(tissue, "spots")
    """
    if unit is not None and unit not in UNIT_NAMES:
        raise CosmosError(f"unit must be one of {', '.join(UNIT_NAMES)} or None, not {unit!r}.")
    record = {"format_version": 1, "name": unit or ""}
    return FunctionUpdate(lambda target: set_record(target.uns, UNIT_RECORD, record))


def find_coordinates(tissue: MuData, cells: pd.Index | None = None) -> np.ndarray | None:
    """Return None if the coordinates are missing or invalid; labels and fractions need none."""
    try:
        return coordinates(tissue, cells)
    except CosmosError:
        return None


def _measure_neighbor_distances(tissue: MuData) -> np.ndarray | None:
    """Return the distances to the two nearest distinct positions, in the largest section."""
    if tissue.n_obs < MIN_LATTICE_SIZE or (xy := find_coordinates(tissue)) is None:
        return None
    sections = get_section_rows(tissue).values()
    xy = xy[max(sections, key=len)] if len(sections) > 1 else xy
    # The central positions: a bounded tree, whatever the tissue's size and row order.
    radii = np.maximum(*(np.abs(values - np.median(values)) for values in xy.T))
    rank = min(SAMPLE_SIZE, len(xy)) - 1
    xy = np.unique(xy[radii <= np.partition(radii, rank)[rank]], axis=0)
    return KDTree(xy).query(xy, [2, 3])[0] if len(xy) >= MIN_LATTICE_SIZE else None


def _has_visium_metadata(tissue: MuData) -> bool:
    factors = (entry.get("scalefactors", {}) for entry in get_libraries(tissue.uns).values())
    has_diameter = any("spot_diameter_fullres" in each for each in factors)
    return has_diameter or any("array_row" in each.obs for each in (tissue, *tissue.mod.values()))


def _has_bin_names(tissue: MuData) -> bool:
    return bool(re.match(r"(bin\d*_)?\d+_\d+", str(tissue.obs_names[0])))


def _estimate_depth(tissue: MuData) -> float:
    """Return the median total of the deepest modality of RNA counts, or 0 if there is none."""
    assays = (assay for name, assay in tissue.mod.items() if detect(assay, name) == "rna")
    totals = (np.asarray(assay.X[select_sample_rows(assay)].sum(axis=1)) for assay in assays)
    return float(max(map(np.median, totals), default=0))

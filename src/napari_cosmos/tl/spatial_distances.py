"""Statistics by distance: the co-occurrence of labels, and the distance to a border."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from mudata import MuData
from scipy.spatial import KDTree

from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.columns import get_colors, get_labels
from ..data.regions import Where, compute_nonempty_mask
from ..data.section_record import get_section_rows
from ..data.tissue import DOMAIN, argsort_names, check_key_added, estimate_spacing
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from .section_selection import get_physical_coordinates, get_unit_name, list_section_rows

BORDER_DISTANCE = "border_distance"
# In units of the cell spacing. No radius equals a distance on a square or hexagonal grid.
DEFAULT_RADII = np.arange(1.2, 16)
MAX_CENTER_COUNT = 2000
MAX_LABEL_COUNT = 60


@operation()
def compute_co_occurrence(
    tissue: MuData,
    key: str = DOMAIN,
    where: Where | None = None,
    *,
    radii: Sequence[float] | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Compute how much more often each label occurs near each other label than near any cell.

    Pairs and their expected numbers stay within each section. Of a label with over 2,000 cells in
    a section, a sample serves as the centres.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A column of at most 60 labels in `obs`.
    where
        The cells, as for `nc.tl.select`; all by default.
    radii
        In micrometres, or in coordinate units if those are unknown. By default, from 1 to 15 times
        the cell spacing.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    A row for each `label`, `neighbour` and `radius`: the number of `pairs` within that distance,
    and its `ratio` to the expected number. `attrs["unit"]` names the unit of `radius`.

    Examples
    --------
    >>> nc.pl.co_occurrence(nc.tl.compute_co_occurrence(tissue, "stabmap_cell_type"), "B cell")
    """
    labels = get_labels(tissue, key).cat.remove_unused_categories().cat
    names, codes = list(map(str, labels.categories)), labels.codes.to_numpy()
    if not 2 <= len(names) <= MAX_LABEL_COUNT:
        raise CosmosError(f"key={key!r} has {len(names)} labels, and needs 2 to {MAX_LABEL_COUNT}.")
    xy = get_physical_coordinates(tissue)
    distances = DEFAULT_RADII * estimate_spacing(xy) if radii is None else np.unique(radii)
    if not (len(distances) and distances.dtype.kind in "iuf" and (distances > 0).all()):
        raise CosmosError(f"radii must be positive numbers, not {radii!r}.")
    name_ranks = np.argsort(argsort_names(tissue.obs_names))
    pairs, expected = np.zeros((2, len(names), len(names), len(distances)))
    for rows in list_section_rows(tissue, where, 2):
        rows = rows[np.argsort(name_ranks[rows])]
        groups = [xy[rows[codes[rows] == code]] for code in range(len(names))]
        pairs += (counts := _count_pairs(groups, distances))
        expected += counts.sum(axis=1)[:, None] * counts.sum(axis=0) / counts.sum((0, 1)).clip(1)
    index = pd.MultiIndex.from_product([names, names, distances])
    table = pd.DataFrame({"pairs": pairs.ravel(), "ratio": expected.ravel()}, index)
    table["ratio"] = table["pairs"] / table["ratio"]
    table = table.rename_axis(["label", "neighbour", "radius"]).reset_index(["neighbour", "radius"])
    all_names = map(str, get_labels(tissue, key).cat.categories)
    colors = dict(zip(all_names, get_colors(tissue, key), strict=True))
    table.attrs = {"unit": get_unit_name(tissue), "colors": colors}
    return table


def _count_pairs(groups: list[np.ndarray], radii: np.ndarray) -> np.ndarray:
    """Count the ordered pairs of distinct cells, as group x group x radius."""
    counts, trees = np.zeros((len(groups), len(groups), len(radii))), list(map(KDTree, groups))
    for index, xy in ((index, xy) for index, xy in enumerate(groups) if len(xy)):
        report_progress("Counting pairs", index / len(groups))
        centers = KDTree(np.random.default_rng(0).permutation(xy)[:MAX_CENTER_COUNT])
        counts[index] = [centers.count_neighbors(tree, radii) for tree in trees]
        counts[index, index] -= centers.n
        counts[index] *= len(xy) / centers.n
    return counts


@operation()
def measure_border_distance(
    tissue: MuData, where: Where, *, key_added: str = BORDER_DISTANCE
) -> ResultUpdate:
    """Measure each cell's signed distance to the border of a domain or a region.

    The border lies halfway between the cells inside and those outside, so the edge of the tissue is
    not a border.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    where
        The cells inside, as for `nc.tl.select`.
    key_added
        The name of the column.

    Notes
    -----
    Writes `obs[key_added]`: negative inside, in micrometres or else in coordinate units, and NaN
    in a section that has no such border.

    Examples
    --------
    >>> nc.tl.measure_border_distance(tissue, {"cosmos_domain": "Tumour"})
    >>> nc.pl.border_profile(tissue, ["CD8A", "MKI67"])
    """
    key = check_key_added(tissue, key_added, BORDER_DISTANCE)
    is_inside, xy = compute_nonempty_mask(tissue, where), get_physical_coordinates(tissue)
    distances = pd.Series(np.nan, tissue.obs_names)
    for rows in get_section_rows(tissue).values():
        inside, outside = rows[is_inside[rows]], rows[~is_inside[rows]]
        if len(inside) and len(outside):
            half_spacing = estimate_spacing(xy[rows]) / 2
            for cells, others, sign in ((inside, outside, -1), (outside, inside, 1)):
                report_progress("Measuring distances", 0.5 * (sign > 0))
                tree = KDTree(xy[others], balanced_tree=False, compact_nodes=False)
                gaps = tree.query(xy[cells], workers=-1)[0]
                distances.iloc[cells] = sign * np.maximum(gaps - half_spacing, gaps / 2)
    if distances.isna().all():
        raise CosmosError("where holds whole sections, so it has no border.")

    def write_distances(target: MuData) -> None:
        target.obs[key] = distances

    return FunctionUpdate(write_distances)

"""Pair assays that share a coordinate frame, but have different grids."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ..core.errors import CosmosError, warn
from ..data.joining import Part, join_parts
from ..data.tissue import SPATIAL, argsort_names, coordinates, describe_origin, estimate_spacing

PARTNER_SUFFIX, DISTANCE_SUFFIX = "_cell", "_distance"
# In units of cell spacing. No point inside a square grid is further than 0.71 from a node.
DEFAULT_MAX_SPACINGS = 0.75


def pair_by_position(parts: Sequence[Part], max_distance: float | None) -> list[Part]:
    """Pair each cell of the first assay with the nearest cell of every other.

    Paired cells take the first assay's names. A table of coordinates is joined to its assay first.
    """
    first, *others = [join_parts(group) for group in _group_parts(parts)]
    if not others:
        raise CosmosError("Pairing by position needs two assays with different cell names.")
    xy, paired = coordinates(first), [Part.from_tissue(first)]
    for other in others:
        # In name order, so that ties do not depend on the order of the rows.
        cells = other.obs_names[argsort_names(other.obs_names)]
        other_xy = coordinates(other, cells)
        if (radius := max_distance) is None:
            radius = DEFAULT_MAX_SPACINGS * max(estimate_spacing(xy), estimate_spacing(other_xy))
        distances, nearest = KDTree(other_xy).query(xy)
        is_paired = distances <= radius
        part = Part.from_tissue(other)
        origin = describe_origin(part.modalities, part.paths)
        if not is_paired.any():
            raise CosmosError(
                f"No cell of {origin} lies within {radius:,.4g} of one of the first assay; the "
                f"nearest is {distances.min():,.4g} away. They must share one frame."
            )
        distances, nearest = distances[is_paired], nearest[is_paired]
        modalities = {}
        for name, assay in part.modalities.items():
            matched = assay[cells[nearest]].copy()
            matched.obs[name + PARTNER_SUFFIX] = matched.obs_names.to_numpy()
            matched.obs[name + DISTANCE_SUFFIX] = distances
            matched.obs_names = first.obs_names[is_paired]
            matched.obsm[SPATIAL] = xy[is_paired]
            modalities[name] = matched
        paired.append(replace(part, modalities=modalities, mudata=None))
        warn(
            f"Paired {is_paired.sum():,} of {len(xy):,} cells with the nearest of {origin}, using "
            f"{len(np.unique(nearest)):,} of its {len(cells):,}. The median distance is "
            f"{np.median(distances):,.4g} and the largest {distances.max():,.4g}, "
            f"where the cells are {estimate_spacing(xy):,.4g} apart."
        )
    return paired


def _group_parts(parts: Sequence[Part]) -> list[list[Part]]:
    """Start a group at each part with coordinates, and add the others by cell name."""
    groups = [[index] for index, part in enumerate(parts) if part.has_coordinates]
    for index in (index for index, part in enumerate(parts) if not part.has_coordinates):
        overlaps = [parts[index].cells.isin(parts[group[0]].cells).mean() for group in groups]
        if any(overlaps):
            groups[int(np.argmax(overlaps))].append(index)
        else:
            groups.append([index])
    return [[parts[index] for index in group] for group in sorted(map(sorted, groups))]

"""Cell outlines, stored in `obsm` as a fixed number of vertices relative to each cell's position.

In this form they follow their cells through subsetting, renaming, section layouts and saving.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from mudata import MuData

from ..core.errors import warn
from .section_record import get_layout, read_section_labels
from .tissue import SPATIAL, coordinates, find_indices

OUTLINE_KEYS = {"cell": "cell_outlines", "nucleus": "nucleus_outlines"}
# As many as Xenium writes. A longer ring is resampled, and a shorter one repeats its last vertex.
VERTEX_COUNT = 24


class Rings(NamedTuple):
    vertices: np.ndarray
    """Of shape (ring_count, VERTEX_COUNT, 2). An invalid ring is NaN."""
    areas: np.ndarray
    """Before any resampling."""


def pack_rings(xy: np.ndarray, lengths: np.ndarray) -> Rings:
    """Pack the consecutive rings of `xy`, which have `lengths` vertices and may be closed."""
    points = _view_as_complex(xy)
    vertices = np.full((len(lengths), VERTEX_COUNT), complex(np.nan, np.nan), points.dtype)
    starts, areas = np.cumsum(lengths) - lengths, np.zeros(len(lengths))
    # Rings of one length form a regular array.
    for length in np.unique(lengths[lengths >= 3]):
        rows = np.flatnonzero(lengths == length)
        for chunk in np.array_split(rows, len(rows) * length // 2**16 + 1):
            rings = points.take(starts[chunk, None] + np.arange(length))
            spokes = rings - rings[:, :1]
            areas[chunk] = np.abs(np.vecdot(spokes[:, :-1], spokes[:, 1:]).imag) / 2
            is_closed = length == VERTEX_COUNT + 1 and np.array_equal(rings[:, 0], rings[:, -1])
            if length <= VERTEX_COUNT or is_closed:
                vertices[chunk] = rings.take(np.arange(VERTEX_COUNT), axis=1, mode="clip")
            else:
                vertices[chunk] = _resample_rings(rings)
    areas[is_invalid := ~((areas > 0) & (areas < np.inf))] = np.nan
    vertices[is_invalid] = complex(np.nan, np.nan)
    return Rings(vertices[..., None].view(points.real.dtype), areas)


def _view_as_complex(xy: np.ndarray) -> np.ndarray:
    """Return x + iy, as numpy is several times slower over a last axis of 2."""
    is_single = xy.dtype == np.float32
    pairs = np.ascontiguousarray(xy, np.float32 if is_single else float)
    return pairs.view(np.complex64 if is_single else complex)[..., 0]


def _resample_rings(rings: np.ndarray) -> np.ndarray:
    """Take `VERTEX_COUNT` points at equal distances along each ring."""
    closed = np.hstack([rings, rings[:, :1]]).astype(complex)
    closed[~np.isfinite(closed)] = 0
    steps = np.abs(np.diff(closed, axis=1, prepend=closed[:, :1])).cumsum(axis=1)
    # Each ring has its own interval, so that one interpolation serves all.
    origins = 2 * np.arange(len(rings))[:, None]
    known = (origins + steps / steps[:, -1:].clip(1e-12)).ravel()
    return np.interp(origins + np.arange(VERTEX_COUNT) / VERTEX_COUNT, known, closed.ravel())


def pack_polygons(geometries: np.ndarray) -> Rings:
    """Pack the exterior of each geometry's largest polygon."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    order = np.argsort(shapely.area(parts), kind="stable")
    exteriors = np.full(len(geometries), None, object)
    exteriors[owners[order]] = shapely.get_exterior_ring(parts[order])
    return pack_rings(shapely.get_coordinates(exteriors), shapely.get_num_coordinates(exteriors))


def attach_outlines(
    assay: AnnData, kind: str, names: pd.Index, rings: Rings, source: str, microns: float = 1
) -> None:
    """Give the cells `names` their `rings`, the largest of several, and count the others."""
    order = np.flatnonzero(is_valid := np.isfinite(rings.areas))
    if names.has_duplicates:
        order = order[np.argsort(-rings.areas[order], kind="stable")]
        order = order[~names[order].duplicated()]
    rows = find_indices(names[order], assay.obs_names)
    invalid_count, surplus_count = names[~is_valid].nunique(), len(order) - (rows >= 0).sum()
    if invalid_count or surplus_count:
        warn(
            f"Left out {invalid_count:,} invalid outlines of {source}, "
            f"and {surplus_count:,} that belong to no cell."
        )
    if not (has_ring := rows >= 0).any():
        return
    indices, vertices = order[rows], _view_as_complex(rings.vertices)
    offsets = vertices.take(indices, axis=0)
    offsets -= _view_as_complex(np.asarray(assay.obsm[SPATIAL])).astype(offsets.dtype)[:, None]
    offsets[~has_ring] = complex(np.nan, np.nan)
    assay.obsm[OUTLINE_KEYS[kind]] = offsets[..., None].astype(np.complex64, copy=False).view("f4")
    if (column := f"{kind}_area") not in assay.obs:
        assay.obs[column] = np.where(has_ring, rings.areas[indices] * microns**2, np.nan)


def _find_container(tissue: MuData, kind: str) -> Any:
    containers = (tissue, *tissue.mod.values())
    key, shape = OUTLINE_KEYS[kind], (VERTEX_COUNT, 2)
    return next((c for c in containers if key in c.obsm and c.obsm[key].shape[1:] == shape), None)


def list_outline_kinds(tissue: MuData) -> list[str]:
    return [kind for kind in OUTLINE_KEYS if _find_container(tissue, kind) is not None]


def get_stored_outlines(tissue: MuData, kind: str) -> np.ndarray:
    """Return the vertices relative to each cell, with NaN for a cell that has none."""
    if (container := _find_container(tissue, kind)) is None:
        return np.full((tissue.n_obs, VERTEX_COUNT, 2), np.nan, np.float32)
    offsets = np.asarray(container.obsm[OUTLINE_KEYS[kind]])
    if container.obs_names.equals(tissue.obs_names):
        return offsets
    rows = container.obs_names.get_indexer(tissue.obs_names)
    return np.where(rows[:, None, None] < 0, np.nan, offsets[rows])


def get_outlines(tissue: MuData, kind: str) -> np.ndarray:
    """Return `get_stored_outlines` in the unit of the section layout."""
    offsets, layout = get_stored_outlines(tissue, kind), get_layout(tissue)
    if layout.column is None or set(layout.scales.values()) == {1}:
        return offsets
    labels = read_section_labels(tissue, layout.column, tissue.obs_names)
    scales = np.array([layout.scales[name] for name in labels.categories], np.float32)
    return offsets * scales[labels.codes, None, None]


def fill_missing_outlines(offsets: np.ndarray, diameter: float) -> np.ndarray:
    """Give each cell that has no outline a circle."""
    if not (is_missing := np.isnan(offsets[:, :1, :1])).any():
        return offsets
    angles = np.linspace(0, 2 * np.pi, offsets.shape[1], endpoint=False, dtype=np.float32)
    return np.where(
        is_missing, np.c_[np.cos(angles), np.sin(angles)] * float(diameter / 2), offsets
    )


def build_polygons(tissue: MuData, kind: str, diameter: float | None = None) -> np.ndarray:
    """Return valid geometries in layout coordinates. A missing one is a circle, or None."""
    offsets = get_outlines(tissue, kind)
    offsets = offsets if diameter is None else fill_missing_outlines(offsets, diameter)
    polygons, rows = np.full(tissue.n_obs, None, object), np.isfinite(offsets[:, 0, 0])
    if rows.any():
        vertices = coordinates(tissue)[rows, None] + offsets[rows]
        polygons[rows] = shapely.remove_repeated_points(shapely.polygons(vertices))
    is_invalid = rows & ~shapely.is_valid(polygons)
    polygons[is_invalid] = shapely.make_valid(
        polygons[is_invalid], method="structure", keep_collapsed=False
    )
    return polygons

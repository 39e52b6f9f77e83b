"""Render a subset of a Points layer, while all of its points remain selectable.

`Points.shown` would be the public way, but napari 0.10 ignores it in a flat layer. These are the
only private names of napari that the package uses.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Points


def can_cull(points: Any) -> bool:
    """Return whether this napari version has the private attributes that culling needs."""
    state = getattr(points, "_slicing_state", None)
    has_attributes = hasattr(points, "_get_value") and hasattr(points, "_face")
    return has_attributes and hasattr(state, "_update_slice_response")


def list_color_events(points: Any) -> list[Any]:
    """Include a private event, as no public one reports a new colormap, cycle or limits."""
    return [points.events.face_color, points._face.events.colors]


def enable_culling(
    points: Points,
    get_rows: Callable[[], np.ndarray],
    find_point: Callable[[np.ndarray], int | None],
) -> Callable[[], None]:
    """Draw only `get_rows()` on each refresh, and use `find_point` to hit-test the culled points.

    Returns the function that disables culling.
    """
    layer: Any = points
    state = layer._slicing_state
    update_slice, find_drawn = state._update_slice_response, layer._get_value

    def update_culled_slice(response: Any) -> None:
        sizes = points.size[indices := get_rows()]
        # Given no point, napari would draw a white one at the origin.
        if not len(indices) and points.shown.any():
            indices, sizes = np.array([points.shown.argmax()]), np.zeros(1)
        update_slice(replace(response, indices=indices, size=sizes))

    def find_any(position: Any) -> int | None:
        found = find_drawn(position)
        return find_point(np.asarray(position)) if found is None else found

    def disable_culling() -> None:
        del state._update_slice_response, layer._get_value

    state._update_slice_response, layer._get_value = update_culled_slice, find_any
    return disable_culling

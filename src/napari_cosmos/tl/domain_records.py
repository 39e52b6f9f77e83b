"""What a change of the domain count reuses: the run's hierarchy, and its domains' names."""

import zlib
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ..core.cosmos.hierarchy import Hierarchy
from ..data.model_record import deserialize_hierarchy, serialize_hierarchy
from ..data.palette import build_palette

HIERARCHY = "hierarchy"


def record_hierarchy(hierarchy: Hierarchy | None, embedding: np.ndarray) -> dict[str, Any]:
    """Return the entries of a run's record, which hold only for the cells of `embedding`."""
    if hierarchy is None:
        return {}
    return {HIERARCHY: serialize_hierarchy(hierarchy) | {"checksum": _compute_checksum(embedding)}}


def get_hierarchy(record: Mapping[str, Any], embedding: np.ndarray) -> Hierarchy | None:
    """Return the recorded hierarchy, unless cells or their embedding have changed since."""
    if HIERARCHY not in record or record[HIERARCHY]["checksum"] != _compute_checksum(embedding):
        return None
    return deserialize_hierarchy(record[HIERARCHY])


def name_domains(labels: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(labels, [str(n + 1) for n in range(labels.max() + 1)])


def inherit_names(
    labels: np.ndarray, previous: pd.Categorical, previous_colors: list[str]
) -> tuple[pd.Categorical, list[str]]:
    """Name and color `labels`. A domain with exactly the cells of a `previous` one keeps both."""
    size, width = labels.max() + 1, len(previous.categories) + 1
    keys = labels.astype(np.int64) * width + previous.codes + 1
    table = np.bincount(keys, minlength=size * width).reshape(size, width)
    is_same = (table > 0) & (table == table.sum(0)) & (table == table.sum(1, keepdims=True))
    kept = {
        label: (str(previous.categories[code]), previous_colors[code])
        for label, code in np.argwhere(is_same[:, 1:])
    }
    used = {value for pair in kept.values() for value in pair}
    names = (name for number in count(1) if (name := str(number)) not in used)
    colors = (color for color in build_palette(size + len(kept)) if color not in used)
    styles = [kept.get(label) or (next(names), next(colors)) for label in range(size)]
    order = sorted(range(size), key=lambda label: _get_sort_key(styles[label][0]))
    previous_names = list(map(str, previous.categories))
    if previous_names != sorted(filter(str.isdecimal, previous_names), key=int):
        # The user's order: each domain takes the position of the one that it overlaps most.
        order.sort(key=lambda label: table[label, 1:].argmax())
    categories = [styles[label][0] for label in order]
    return (
        pd.Categorical.from_codes(np.argsort(order)[labels], categories),
        [styles[label][1] for label in order],
    )


def _get_sort_key(name: str) -> tuple[bool, int]:
    return name.isdecimal(), int(name) if name.isdecimal() else 0


def _compute_checksum(embedding: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(embedding, np.float32).data)

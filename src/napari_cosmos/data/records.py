"""Versioned records in `uns`, whose keys may collide with a user's."""

from collections.abc import Mapping, MutableMapping
from numbers import Integral
from typing import Any

from ..core.errors import warn

SPATIAL = "spatial"


def get_record(uns: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return `uns[key]` if it is a versioned record, and else an empty mapping."""
    record = uns.get(key)
    is_record = isinstance(record, Mapping) and isinstance(record.get("format_version"), Integral)
    return uns[key] if is_record else {}


def set_record(uns: MutableMapping[str, Any], key: str, record: Mapping[str, Any]) -> None:
    """Set `uns[key]`. A user's own value of that key moves to `user_<key>`."""
    if key in uns and not get_record(uns, key):
        new_key = f"user_{key}"
        while new_key in uns:
            new_key = f"user_{new_key}"
        uns[new_key] = uns[key]
        warn(f"uns[{key!r}] is needed for a result, so its value moved to uns[{new_key!r}].")
    uns[key] = record


def get_libraries(uns: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    libraries = uns.get(SPATIAL)
    entries = libraries.items() if isinstance(libraries, Mapping) else ()
    return {name: entry for name, entry in entries if isinstance(entry, Mapping)}

"""Parse the annotations of QuPath and Xenium Explorer, in the coordinates of their file."""

import csv
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..core.errors import CosmosError
from ..data.compression import check_decompressed_size, extract_archive, read_bytes
from ..data.environment_errors import raise_if_environment_error
from ..data.regions import extract_polygons
from ..data.text_tables import TableLayout, is_text_table, open_text, parse_numbers, read_frame

GEOJSON_SUFFIXES = (".geojson", ".json")
# QuPath's `objectType`, or in version 0.2 the `id`, such as "PathCellObject".
DETECTION_TYPE = re.compile(r"(path)?(detection|cell|tile)(object)?", re.I)
ROOT_TYPE = re.compile(r"(path)?root(object)?", re.I)
# A parsed file takes about this many times the memory of its text.
PARSED_MEMORY_FACTOR = 8
MAX_HEADER_LINE_COUNT = 100
AXIS_HEADING = re.compile(r"([xy])( ?\(?[µμu]m\)?)?")
SELECTION_TITLE = re.compile(r"\W*selection name:(.*)", re.I)
DETECTIONS, NON_AREAS, INVALID = "detections", "points and lines", "null or invalid geometries"


@dataclass
class RegionFile:
    areas: list[tuple[str, BaseGeometry]] = field(default_factory=list)
    """Each annotation with its name, which is empty if it has none."""
    skipped_counts: Counter[str] = field(default_factory=Counter)
    pixels_of: str | None = None
    """The frame that the file names."""
    is_in_microns: bool = False
    has_object_ids: bool = False
    """QuPath gives each object an `id`."""

    def add_shape(self, name: str, shape: BaseGeometry | None) -> None:
        if shape is None or shape.is_empty or not np.isfinite(shapely.get_coordinates(shape)).all():
            self.skipped_counts[INVALID] += 1
        elif (area := extract_polygons(shape)).is_empty:
            self.skipped_counts[INVALID if shapely.get_dimensions(shape) == 2 else NON_AREAS] += 1
        else:
            self.areas.append((name, area))


def read_region_file(path: Path) -> RegionFile:
    is_table = is_text_table(path) and (path.suffix.lower() != ".zip" or ".csv" in path.suffixes)
    try:
        return _read_selections(path) if is_table else _read_geojson(path)
    except CosmosError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        MemoryError,
        csv.Error,
        zlib.error,
    ) as error:
        raise_if_environment_error(error, f"read {path.name}")
        if isinstance(error, OSError) and error.strerror:
            raise CosmosError(f"{path} cannot be read: {error.strerror}.") from error
        kind = "a table" if is_table else "GeoJSON"
        raise CosmosError(f"{path.name} is not {kind}, or is damaged: {error}.") from error


def _read_document(path: Path) -> bytes:
    if path.suffix.lower() != ".zip":
        return read_bytes(path, PARSED_MEMORY_FACTOR)
    with extract_archive(path, lambda name: Path(name).suffix.lower() in GEOJSON_SUFFIXES) as root:
        if not (members := list(root.iterdir())):
            raise CosmosError(f"{path.name} has no .geojson or .json member.")
        if len(members) > 1:
            raise CosmosError(
                f"{path.name} has {len(members)} GeoJSON members, which may belong to different "
                "images; extract one of them."
            )
        return _read_document(members[0])


def _read_geojson(path: Path) -> RegionFile:
    content, result = json.loads(_read_document(path)), RegionFile()
    if isinstance(content, dict) and content.get("pixels_of"):
        result.pixels_of = str(content["pixels_of"])
    for feature in _iterate_features(content):
        properties, kind = _get_properties(feature), _get_object_type(feature)
        result.has_object_ids |= "id" in feature
        if DETECTION_TYPE.fullmatch(kind):  # there can be a million, so they are not parsed
            result.skipped_counts[DETECTIONS] += 1
        elif not ROOT_TYPE.fullmatch(kind):
            result.add_shape(_get_name(properties), _parse_geometry(feature))
    return result


def _get_object_type(feature: dict[str, Any]) -> str:
    properties = _get_properties(feature)
    kind = str(properties.get("objectType") or properties.get("object_type") or "")
    return kind or (identifier if (identifier := str(feature.get("id")))[:4] == "Path" else "")


def read_detections(path: Path, kind: str) -> list[BaseGeometry | None]:
    """Return the "cell" or "nucleus" geometries of QuPath's detections, or else all features'."""
    features = list(_iterate_features(json.loads(_read_document(path))))
    features = [f for f in features if DETECTION_TYPE.fullmatch(_get_object_type(f))] or features
    if kind == "nucleus" and any("nucleusGeometry" in feature for feature in features):
        features = [{"geometry": feature.get("nucleusGeometry")} for feature in features]
    return list(map(_parse_geometry, features))


def _iterate_features(content: Any) -> Iterator[dict[str, Any]]:
    """Yield the features of collections, lists and QuPath's hierarchy, in file order."""
    if isinstance(content, list):
        for item in content:
            yield from _iterate_features(item)
    elif not isinstance(content, dict):
        yield {}
    elif "features" in content:
        yield from _iterate_features(content["features"] or [])
    else:
        yield content
        if children := _get_properties(content).get("childObjects") or content.get("childObjects"):
            yield from _iterate_features(children)


def _get_properties(feature: dict[str, Any]) -> dict[str, Any]:
    return properties if isinstance(properties := feature.get("properties"), dict) else {}


def _get_name(properties: dict[str, Any]) -> str:
    name = properties.get("name")
    if name is None or not str(name).strip():
        name = properties.get("classification") or ""
        name = name.get("name") or name.get("names") or "" if isinstance(name, dict) else name
    return (": ".join(map(str, name)) if isinstance(name, list) else str(name)).strip()


def _parse_geometry(feature: dict[str, Any]) -> BaseGeometry | None:
    try:
        with np.errstate(invalid="ignore"):
            return shapely.geometry.shape(feature.get("geometry") or feature)
    except ValueError, TypeError, LookupError, AttributeError, shapely.errors.ShapelyError:
        return None


def _read_selections(path: Path) -> RegionFile:
    """Read Xenium Explorer's coordinates CSV, which has a row for each vertex."""
    layout, title = _find_selection_header(path)
    check_decompressed_size(path, PARSED_MEMORY_FACTOR)
    name_columns = [index for index, name in enumerate(layout.names) if name == "selection"][:1]
    frame = read_frame(layout, name_columns)
    xy = parse_numbers(frame[[layout.names.index(axis) for axis in "xy"]], layout)
    names = frame[name_columns[0]].ffill().fillna("") if name_columns else [title] * len(frame)
    is_vertex = ~np.isnan(xy).all(axis=1)  # and else a row of units or a footer
    xy, names = xy[is_vertex], np.array([" ".join(name.split()) for name in names])[is_vertex]
    result = RegionFile(is_in_microns=True)
    for rows in np.split(np.arange(len(xy)), np.flatnonzero(names[1:] != names[:-1]) + 1):
        for ring in _split_rings(xy[rows]):
            if not np.isfinite(ring).all():
                result.skipped_counts["selections with a missing or non-numeric X or Y"] += 1
            else:
                result.add_shape(
                    str(names[rows[0]]), shapely.Polygon(ring) if len(ring) > 2 else None
                )
    return result


def _split_rings(xy: np.ndarray) -> Iterator[np.ndarray]:
    """Split after each closing vertex, as consecutive selections can have the same name."""
    vertices, start, is_open = xy.tolist(), 0, False
    for index, vertex in enumerate(vertices):
        if (is_open and vertex == vertices[start]) or index == len(vertices) - 1:
            yield xy[start : index + 1]
            start, is_open = index + 1, False
        else:
            is_open = vertex != vertices[start]


def _find_selection_header(path: Path) -> tuple[TableLayout, str]:
    """Return the layout and any name in the comments, which can look like rows of the table."""
    title = ""
    with open_text(path) as (text, _):
        lines = iter(lambda: text.readline(csv.field_size_limit()), "")
        for index, line in enumerate(islice(lines, MAX_HEADER_LINE_COUNT)):
            if match := SELECTION_TITLE.match(line):
                title = match[1].strip(' \t",;')
            for separator in ",;\t|":
                fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = [field.strip().lower() for field in fields]
                names = [axis[1] if (axis := AXIS_HEADING.fullmatch(n)) else n for n in names]
                if {"x", "y"} <= set(names):
                    return TableLayout(path, separator, names, index + 1, []), title
    raise CosmosError(
        f"{path.name} has no columns X and Y; in Xenium Explorer, export the coordinates of the "
        "selection."
    )

"""Infer which sections each image shows."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd
import shapely
from mudata import MuData

from ..data.section_record import group_rows, split_words
from .tissue_image import TissueImage

# Sections of one slide may touch, but their outlines cover this much of their summed area.
MIN_UNION_FRACTION = 0.95


def assign_images_to_sections(
    tissue: MuData, images: Iterable[TissueImage], labels: pd.Categorical, stored_xy: np.ndarray
) -> dict[str, list[str]]:
    """Return the sections of each image, by image name. The list is empty if they are unknown."""
    rows, found = group_rows(labels), {}
    for image in images:
        tag = image.section or image.library
        if (tag or image.name) in rows:
            found[image.name] = [tag or image.name]
            continue
        tagged = _find_tagged_cells(tissue.obs, tag)
        names = list(labels[tagged].remove_unused_categories().categories) or list(rows)
        if len(names) > 1 and have_overlap([stored_xy[rows[name]] for name in names]):
            names = match_section_name(image, rows)
        found[image.name] = names
    return found


def match_section_name(image: TissueImage, sections: Collection[str]) -> list[str]:
    """Return the section that the image's name or directory matches, if it is unique."""
    words = f" {' '.join(split_words(image.library or image.name))} "
    directory = image.path and image.path.parent.name
    found = [s for s in sections if s == directory or f" {' '.join(split_words(s))} " in words]
    return found if len(found) == 1 else []


def find_library_column(obs: pd.DataFrame, libraries: Mapping[str, object]) -> str | None:
    """Find the column whose values are keys of `libraries`."""
    for column, values in obs.items() if len(libraries) > 1 else ():
        if not pd.api.types.is_float_dtype(values) and str(values.iloc[0]) in libraries:
            names = set(map(str, values.unique()))
            if len(names) > 1 and names <= libraries.keys():
                return str(column)
    return None


def _find_tagged_cells(obs: pd.DataFrame, tag: str | None) -> np.ndarray:
    """Search all columns for `tag`, as libraries and sections may be different columns."""
    for _, values in obs.select_dtypes(exclude=["number", "bool"]).items() if tag else ():
        if (tagged := values.isin([tag]).to_numpy()).any():
            return tagged
    return np.zeros(len(obs), bool)


def have_overlap(point_sets: list[np.ndarray]) -> bool:
    hulls = [shapely.linestrings(np.vstack([xy, xy[:1]])).convex_hull for xy in point_sets]
    return bool(shapely.union_all(hulls).area < MIN_UNION_FRACTION * shapely.area(hulls).sum())

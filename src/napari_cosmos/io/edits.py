"""Fingerprints of a user's edits to a tissue.

A fingerprint covers the user's input, such as names and outlines, and not what was computed from
it, so a script gives the same fingerprints on each run.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import pandas as pd
from mudata import MuData

from ..data.annotations import get_annotations, group_cells
from ..data.joining import has_same_values
from ..data.records import get_record
from ..data.tissue import (
    CURATED,
    RECORD,
    REGIONS,
    RUN_PREFIX,
    TRANSFERRED,
    get_input_obs,
    is_result,
)
from ..histology.record import deserialize_images
from ..histology.tissue_image import AS_PIXELS, BY_PIXEL_SIZE, UNALIGNED, VENDOR

LABEL_EDITS, REGION_EDITS, RUN_EDITS = "edited labels", "regions", "kept runs"
COLUMN_EDITS, ALIGNMENT_EDITS = "added columns", "aligned images"
ANNOTATION_EDITS = "annotations"


class Edit(NamedTuple):
    kind: str
    """The description in error messages."""
    digest: str


# Represents changes that have no fingerprint, so no later save includes them.
MANUAL_EDIT = Edit("manual changes", "")


def find_edits(tissue: MuData, kinds: Collection[str] | None = None) -> set[Edit]:
    return {
        Edit(kind, hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16])
        for kind, content in _describe_edits(tissue)
        if kinds is None or kind in kinds
    }


def _describe_edits(tissue: MuData) -> Iterator[tuple[str, Any]]:
    for key in filter(lambda key: key == RECORD or str(key).startswith(RUN_PREFIX), tissue.uns):
        if (record := get_record(tissue.uns, key)) and f"{key}_domain" in tissue.obs:
            names = _list_labels(tissue.obs[f"{key}_domain"])
            if record.get(CURATED) or not all(map(str.isdigit, names)):
                yield LABEL_EDITS, names
            if "name" in record:
                yield RUN_EDITS, record["name"]
    transferred = tissue.obsm.get(TRANSFERRED, {})  # format 1 does not store these labels
    for column, values in tissue.obs.items():
        if column in transferred and not has_same_values(values, transferred[column]):
            yield LABEL_EDITS, _list_labels(values)
        elif not (is_result(column) or _is_input_column(tissue, str(column), values)):
            yield COLUMN_EDITS, str(column)
    for region in json.loads(get_record(tissue.uns, REGIONS).get("regions", "[]")):
        yield REGION_EDITS, [region["name"], region.get("area")]
    for annotation in group_cells(tissue, get_annotations(tissue)).items():
        yield ANNOTATION_EDITS, annotation
    for image in deserialize_images(tissue.uns):
        if image.placed_by not in (VENDOR, AS_PIXELS, BY_PIXEL_SIZE, UNALIGNED):
            yield ALIGNMENT_EDITS, [image.name, image.matrix.round(4).tolist()]


def _is_input_column(tissue: MuData, column: str, values: pd.Series) -> bool:
    # A modality's column is named like "rna:depth" where modalities disagree.
    tables = [(assay.obs, column.removeprefix(f"{name}:")) for name, assay in tissue.mod.items()]
    if (input_obs := get_input_obs(tissue)) is not None:
        tables.append((input_obs, column))
    originals = (table[name].reindex(values.index) for table, name in tables if name in table)
    return any(has_same_values(values, original) for original in originals)


def _list_labels(values: pd.Series) -> list[str]:
    return list(map(str, values.astype("category").cat.categories))

"""The references' labels, encoded as indices into one list of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from natsort import natsorted

from ...core.errors import CosmosError
from .sources import Source

MAX_CLASS_COUNT = 500


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    codes: dict[str, np.ndarray]
    """For each labeled dataset, each cell's index into `classes`, or -1."""

    @classmethod
    def from_sources(cls, references: Sequence[Source], label: str | None) -> Self:
        if label is None:
            return cls([], {})
        columns = {source.name: source.get_column(label) for source in references}
        labels = {n: convert_to_text(c) for n, c in columns.items() if c is not None and c.count()}
        if not labels:
            candidates = ", ".join(map(repr, list_label_columns(references)))
            hint = f"use one of {candidates}" if candidates else "they have no label columns"
            raise CosmosError(f"No reference has values for label={label!r}; {hint}.")
        classes = natsorted({name for each in labels.values() for name in each.dropna().unique()})
        if len(classes) > MAX_CLASS_COUNT:
            raise CosmosError(
                f"label={label!r} has {len(classes):,} classes; the maximum is {MAX_CLASS_COUNT}."
            )
        return cls(classes, {n: pd.Index(classes).get_indexer(v) for n, v in labels.items()})


def convert_to_text(values: pd.Series) -> pd.Series:
    """Convert to strings; 3 becomes "3" even if missing values made the column float."""
    return values.astype(object).convert_dtypes().astype(object).map(str, na_action="ignore")


def list_label_columns(references: Sequence[Source]) -> list[str]:
    """List the candidate label columns, most likely first."""
    columns = ((n, each.get_column(n)) for each in references for n in each.list_column_names())
    names = [
        name
        for name, values in columns
        if values is not None and 1 < values.nunique() <= min(MAX_CLASS_COUNT, len(values) / 2)
        if not pd.api.types.is_float_dtype(values.convert_dtypes())
    ]
    keywords = ("type", "label", "annot", "class", "clust", "")
    ranks = {name: [word in str(name).lower() for word in keywords].index(True) for name in names}
    return sorted(ranks, key=ranks.__getitem__)

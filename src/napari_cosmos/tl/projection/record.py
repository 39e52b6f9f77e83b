"""The arguments of a projection, its saved record, and reloading of its references."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from itertools import product
from numbers import Real
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

import numpy as np
import pandas as pd
from mudata import MuData

from ...core.errors import CosmosError
from ...core.progress import report_progress
from ...core.stabmap.params import StabMapParams
from ...data.portable_paths import abbreviate_home, find_candidates
from ...data.tissue import (
    FORMAT_VERSION,
    PROJECTED,
    PROJECTION,
    get_embedded_cells,
    get_reference_cache,
    get_source_paths,
    is_projected,
)
from .feature_matching import Alias
from .normalized_sources import NormalizedSource, normalize_source
from .sources import Source

# The saved key of each field of `Request` after `params`, in order.
SAVED_KEYS = ("label", "weights", "aliases", "preparation", "scores", "batch", "modalities")
RECORDED_VERSIONS = ("napari-cosmos", "scikit-learn", "scipy", "numpy")
NEIGHBORS_KEY = "{}_neighbors_{}"


class StabMapSettings(TypedDict, total=False):
    """The fields of `StabMapParams` other than `seed`, as keyword arguments."""

    strictness: float
    harmony: bool
    tissue_as_reference: bool
    neighborhood: bool
    n_components: int
    n_variable_genes: int
    center: bool
    scale: bool
    clip: float
    discriminants: bool
    shrinkage: float
    ridge: bool
    link_components: int
    project_all: bool
    reweight: bool
    metric: Literal["cosine", "euclidean"]
    n_neighbors: int
    classifier: Literal["pooled", "vote"]


class SeededStabMapSettings(StabMapSettings, total=False):
    seed: int


@dataclass(frozen=True)
class Request:
    params: StabMapParams = field(default_factory=StabMapParams)
    label: str | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    aliases: Sequence[Alias] = ()
    preparation: Mapping[str, str] = field(default_factory=dict)
    scores: Mapping[str, Any] = field(default_factory=dict)
    batch: str | None = None
    modalities: Sequence[str] | None = None
    """The tissue's modalities to use."""

    def __post_init__(self) -> None:
        for name, weight in self.weights.items():
            if not (isinstance(weight, Real) and 0 <= float(weight) < float("inf")):
                raise CosmosError(
                    f"weights[{name!r}] must be finite and 0 or more, not {weight!r}."
                )

    def to_record(self) -> dict[str, str]:
        arguments = {
            "label": self.label,
            "weights": {name: float(weight) for name, weight in self.weights.items()},
            "aliases": list(self.aliases),
            "preparation": dict(self.preparation),
            "scores": {name: key for name, key in self.scores.items() if isinstance(key, str)},
            "batch": self.batch,
            "modalities": self.modalities and list(self.modalities),
        }
        return {"params": json.dumps(asdict(self.params)), "request": json.dumps(arguments)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        arguments = json.loads(record["request"])
        arguments["aliases"] = list(map(tuple, arguments["aliases"]))
        params = StabMapParams(**json.loads(record["params"]))
        return cls(params, *(arguments[key] for key in SAVED_KEYS))


def create_projection_record(request: Request) -> dict[str, Any]:
    return request.to_record() | {
        "format_version": FORMAT_VERSION,
        "seed": request.params.seed,
        "versions": {package: version(package) for package in RECORDED_VERSIONS},
    }


def serialize_source(source: Source) -> dict[str, Any]:
    return {
        "name": source.name,
        "paths": [abbreviate_home(Path(path)) for path in source.paths],
        "digest": source.digest,
        "modalities": {modality.name: modality.data_type for modality in source.modalities},
    }


def get_projection_record(tissue: MuData) -> dict[str, Any]:
    if not (isinstance(tissue, MuData) and is_projected(tissue)):
        raise CosmosError("This tissue has no StabMap result yet; run nc.tl.project first.")
    return tissue.uns[PROJECTION]


def get_recorded_request(tissue: MuData) -> Request:
    return Request.from_record(get_projection_record(tissue))


@dataclass(frozen=True)
class Reference:
    """One reference of a finished projection. Its cells are in name order."""

    tissue: MuData
    index: int
    name: str
    paths: list[str]
    digest: str
    modalities: dict[str, str]
    """Each modality's key in `READINGS`."""

    @property
    def _cell_record(self) -> Mapping[str, np.ndarray]:
        return self.tissue.uns[PROJECTION]["cells"][str(self.index)]

    @property
    def cells(self) -> pd.Index:
        return pd.Index(self._cell_record["names"])

    @property
    def coordinates(self) -> np.ndarray:
        return self._cell_record["coordinates"]

    @cached_property
    def labels(self) -> pd.Categorical:
        classes = json.loads(self.tissue.uns[PROJECTION]["classes"])
        return pd.Categorical.from_codes(self._cell_record["labels"], classes)

    @property
    def neighbors(self) -> np.ndarray:
        """For each tissue cell, the row indices of its neighbors in this reference, or NaN."""
        return np.asarray(self.tissue.obsm[NEIGHBORS_KEY.format(PROJECTION, self.index)])

    @property
    def cached_source(self) -> NormalizedSource | None:
        return get_reference_cache(self.tissue).get((self.name, self.digest))

    def load(self, candidates: Sequence[Source] = ()) -> NormalizedSource:
        """Return the cached reference, or load it from `candidates` or its files and cache it."""
        if self.cached_source is not None:
            return self.cached_source
        report_progress(f"Reading {self.name}", 0)
        is_changed = False
        for candidate in self._iter_candidates(candidates):
            source = candidate
            # Format 1 may have used another matrix of the file, but not other cells.
            if source.digest != self.digest and self.cells.isin(source.cells).mean() > 0.5:
                source = candidate.read_stored_matrices()
            if source.digest == self.digest:
                pairs = zip(source.modalities, self.modalities.items(), strict=True)
                modalities = [
                    replace(modality, name=name, data_type=data_type, is_family_certain=True)
                    for modality, (name, data_type) in pairs
                ]
                loaded = normalize_source(replace(source, name=self.name, modalities=modalities))
                return get_reference_cache(self.tissue).setdefault((self.name, self.digest), loaded)
            is_changed |= candidate not in candidates or candidate.name == self.name
        files = " and ".join(self.paths)
        cause = f"is no longer at {files}" if files else "was not read from a file"
        cause = "has changed since it was projected" if is_changed else cause
        advice = "add it again, or pass it as references="
        raise CosmosError(f"The reference {self.name} {cause}; {advice}.")

    def _iter_candidates(self, candidates: Sequence[Source]) -> Iterator[Source]:
        yield from candidates
        # Also near the result, in case both have moved.
        nearby = [Path(file).parent for file in get_source_paths(self.tissue).values()]
        paths = [find_candidates(p, nearby or [Path(p).expanduser().parent]) for p in self.paths]
        for files in product(*paths) if paths else ():
            yield Source.from_data(self.name, list(files))


def list_references(tissue: MuData) -> list[Reference]:
    entries = json.loads(get_projection_record(tissue)["references"])
    get_fields = itemgetter("name", "paths", "digest", "modalities")
    return [Reference(tissue, index, *get_fields(entry)) for index, entry in enumerate(entries)]


def get_tissue_name(tissue: MuData) -> str:
    """Return the tissue's dataset name in the projection."""
    path, _ = json.loads(get_projection_record(tissue)["paths"])[0]
    return path[-1]


def get_projected_cells(tissue: MuData) -> tuple[pd.Index, np.ndarray]:
    get_projection_record(tissue)
    return get_embedded_cells(tissue, PROJECTED)

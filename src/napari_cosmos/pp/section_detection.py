"""Find samples or z planes that overlap in a tissue with no declared sections.

Cell types overlap in space too, so geometry alone is ambiguous. A column also needs a sample-like
name or the row order of concatenated files, and a second piece of evidence.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData
from scipy.spatial import KDTree

from ..core.components import compute_principal_axes
from ..data.records import get_record
from ..data.section_record import MAX_SECTION_COUNT, SAMPLE_HEADING, SECTIONS
from ..data.tissue import (
    SPATIAL,
    argsort_names,
    estimate_spacing,
    get_stored_coordinates,
    is_result,
)
from ..histology.section_assignment import have_overlap

Z_HEADING = re.compile(
    r"((centroid|center|centre|global|cell|spatial)[_. ]?)?(z|plane)"
    r"([_. ]?(plane|index|idx|slice|stack|level|pos(ition)?|coord|centroid|section|id|um|µm))*",
    re.I,
)
ANNOTATION_HEADING = re.compile(r"type|class|clust|leiden|louvain|annot|label|lineage|state", re.I)
MIN_CELLS_PER_SECTION = 10
SAMPLED_CELL_COUNT, NEIGHBOR_COUNT = 3000, 6
FEATURE_COUNT, COMPONENT_COUNT = 500, 10
# Relative to the mixing of fully overlapping samples. Adjacent samples stay below it.
MIN_MIXING = 0.1
# Neighbours across groups are at most this similar, relative to those within, at this z-score.
MAX_SIMILARITY_RATIO, MIN_Z_SCORE = 0.7, 4
# A gap of this fraction of the range of a continuous z separates two planes.
MIN_Z_GAP = 0.25


@dataclass(frozen=True)
class DetectedSections:
    labels: pd.Series
    """Each cell's section."""
    column: str | None
    """The column of `obs` that holds `labels`, if one does."""
    source: str
    """The columns that define the sections, formatted for a message."""


@dataclass(frozen=True)
class _Candidate:
    name: str
    values: pd.Series
    is_column: bool
    z_gap: float | None = None


def find_sections(tissue: MuData) -> DetectedSections | None:
    """Detect overlapping sections, unless sections have been declared or declared absent."""
    if get_record(tissue.uns, SECTIONS):
        return None
    candidates = sorted(_list_candidates(tissue), key=lambda each: each.values.nunique())
    if not candidates:
        return None
    xy, accepted = get_stored_coordinates(tissue), []
    codes = np.zeros(tissue.n_obs, int)
    # The coarsest first. Each further column is tested within the sections found so far.
    for candidate in candidates:
        candidate_codes = pd.factorize(candidate.values, use_na_sentinel=False)[0]
        finer = pd.factorize(codes * (candidate_codes.max() + 1) + candidate_codes)[0]
        is_finer = codes.max() < finer.max() < _get_max_sections(tissue)
        if is_finer and _are_sections(tissue, candidate, _separate_groups(xy, codes), codes, finer):
            accepted.append(candidate)
            codes = finer
    if not accepted:
        return None
    source = " and ".join(repr(each.name) if each.is_column else each.name for each in accepted)
    last = accepted[-1]
    if last.is_column and not last.values.hasnans and last.values.nunique() == codes.max() + 1:
        return DetectedSections(last.values, last.name, source)
    first, *others = (each.values.astype("string").fillna("unknown") for each in accepted)
    return DetectedSections(first.str.cat(others, sep=" ") if others else first, None, source)


def _get_max_sections(tissue: MuData) -> float:
    return min(tissue.n_obs / MIN_CELLS_PER_SECTION, MAX_SECTION_COUNT)


def _list_candidates(tissue: MuData) -> Iterator[_Candidate]:
    containers, seen, max_count = (tissue, *tissue.mod.values()), set(), _get_max_sections(tissue)
    for container in containers:
        for column, values in container.obs.items():
            name = str(column)
            if name in seen or is_result(name) or not container.obs_names.is_unique:
                continue
            seen.add(name)
            if container is not tissue:
                values = values.reindex(tissue.obs_names)
            if Z_HEADING.fullmatch(name) and pd.api.types.is_numeric_dtype(values):
                yield from _find_planes(tissue, name, values, is_column=True)
            elif _may_name_samples(name, values) and 1 < values.nunique() <= max_count:
                yield _Candidate(name, values, is_column=True)
    for container in containers:
        for key, stored in container.obsm.items():
            if key.lower().startswith(SPATIAL) and stored.shape[1:] == (3,):
                table = pd.DataFrame(stored).rename(columns=lambda name: str(name).lower())
                z = pd.to_numeric(table.get("z", table.iloc[:, 2]), errors="coerce")
                z = z.set_axis(container.obs_names).reindex(tissue.obs_names)
                yield from _find_planes(tissue, f"z of obsm[{key!r}]", z, is_column=False)
                return


def _may_name_samples(name: str, values: pd.Series) -> bool:
    if SAMPLE_HEADING.fullmatch(name) or Z_HEADING.fullmatch(name):
        return True
    is_label = not (ANNOTATION_HEADING.search(name) or pd.api.types.is_float_dtype(values))
    return is_label and _is_contiguous(pd.factorize(values)[0])


def _find_planes(tissue: MuData, name: str, z: pd.Series, is_column: bool) -> Iterator[_Candidate]:
    levels = np.sort(z.dropna().unique().astype(float))
    if len(levels) < 2 or z.hasnans:
        return
    gaps = np.diff(levels)
    if len(levels) <= _get_max_sections(tissue):
        planes = z if is_column else "z" + z.map("{:.10g}".format)
        yield _Candidate(name, planes, is_column, float(np.median(gaps)))
    elif (is_wide := gaps > MIN_Z_GAP * np.ptp(levels)).any():
        indices = np.searchsorted(levels[1:][is_wide], z, side="right")
        if np.bincount(indices).min() >= MIN_CELLS_PER_SECTION:
            planes = "z" + pd.Series(indices + 1, z.index).astype(str)
            yield _Candidate(name, planes, False, float(gaps[is_wide].min()))


def _is_contiguous(codes: np.ndarray) -> bool:
    return np.count_nonzero(np.diff(codes)) + 1 == len(np.unique(codes))


def _separate_groups(xy: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Move the groups of `codes` apart along x."""
    return xy + np.outer(codes, [3 * np.ptp(xy, axis=0).max(), 0])


def _are_sections(
    tissue: MuData, candidate: _Candidate, xy: np.ndarray, parents: np.ndarray, codes: np.ndarray
) -> bool:
    if not have_overlap([xy[rows] for rows in pd.Series(codes).groupby(codes).indices.values()]):
        return False
    rows = argsort_names(tissue.obs_names)[:: -(-len(xy) // SAMPLED_CELL_COUNT)]
    distances, neighbors = KDTree(xy).query(xy[rows], NEIGHBOR_COUNT + 1)
    is_other = codes[neighbors] != codes[rows, None]
    own_fraction = np.bincount(codes)[codes[rows]] / np.bincount(parents)[parents[rows]]
    if is_other.sum() / NEIGHBOR_COUNT < MIN_MIXING * (1 - own_fraction).sum():
        return False
    # Two cells of one plane cannot have one position, but the spots of two slides do.
    has_other = is_other.any(axis=1)
    if (is_other & (distances == 0)).any(axis=1).sum() > has_other.sum() / 2:
        return True
    separated_xy = _separate_groups(xy, codes)
    if candidate.z_gap is not None:
        # The optical planes of one section are closer to each other than its cells are.
        is_evident = candidate.z_gap >= estimate_spacing(separated_xy)
    else:
        is_evident = bool(SAMPLE_HEADING.fullmatch(candidate.name)) and _is_contiguous(codes)
    if is_evident:
        return True
    across = neighbors[has_other, is_other[has_other].argmax(axis=1)]
    rows = rows[has_other]
    within = KDTree(separated_xy).query(separated_xy[rows], [2])[1][:, 0]
    triples = np.stack([rows, within, across])
    return any(_have_distinct_patterns(tissue, name, triples, codes) for name in tissue.mod)


def _have_distinct_patterns(
    tissue: MuData, modality: str, triples: np.ndarray, codes: np.ndarray
) -> bool:
    """Test whether cells resemble their neighbours of the same group, but not those of another.

    `triples` has three rows: cells, and their nearest neighbours within and across the groups.
    """
    assay = tissue.mod[modality]
    indices = assay.obs_names.get_indexer(tissue.obs_names[triples.ravel()])
    if assay.X is None or not assay.n_vars or (indices < 0).any():
        return False
    values = sp.csr_array(assay.X[indices], dtype=np.float32)
    values.data = np.arcsinh(np.nan_to_num(values.data, posinf=0, neginf=0))
    variances = (values**2).mean(axis=0) - values.mean(axis=0) ** 2
    table = pd.DataFrame(values[:, np.argsort(-variances)[:FEATURE_COUNT]].toarray())
    # Without the groups' means, so that a difference between cell types does not count.
    centered = (table - table.groupby(codes[triples.ravel()]).transform("mean")).to_numpy()
    _, axes = compute_principal_axes(centered, COMPONENT_COUNT)
    scores, within, across = (centered @ axes).reshape(3, triples.shape[1], -1)
    similarity, cross_similarity = (scores * within).sum(axis=1), (scores * across).sum(axis=1)
    difference = similarity - cross_similarity
    is_significant = difference.mean() * np.sqrt(len(difference)) > MIN_Z_SCORE * difference.std()
    is_distinct = cross_similarity.mean() < MAX_SIMILARITY_RATIO * similarity.mean()
    return bool(is_significant and is_distinct)

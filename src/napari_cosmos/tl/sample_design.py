"""The replicates of a comparison between conditions, and their design matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.columns import get_column, get_labels, is_quantity
from ..data.records import get_record
from ..data.regions import Where, compute_nonempty_mask
from ..data.section_record import (
    SAMPLE_HEADING,
    format_names,
    get_section_column,
    read_section_labels,
)

# A record in `uns`, and a column: each row of this tissue is the sum of that many cells.
PSEUDOBULK, CELL_COUNT = "pseudobulk", "cell_count"
MIN_SAMPLE_COUNT = 2
SUBJECT_HEADING = re.compile(
    r"(?i)(sample|patient|donor|subject|individual|animal|mouse|embryo)([_. ]?(id|name|number|no))?"
)
CONTROL_NAME = re.compile(
    r"control|ctrl?|wt|wild.?type|healthy|normal|untreated|vehicle|sham|mock|naive|baseline|pre"
    r"|before|false|no",
    re.I,
)


@dataclass(frozen=True, eq=False)
class Design:
    groups: tuple[str, str]
    """The tested condition, and the reference."""
    replicates: pd.DataFrame
    """The `sample`, `condition` and `cell_count` of each replicate."""
    membership: sp.csr_array
    """Replicates x rows of the tissue."""
    matrix: np.ndarray
    """Of full column rank. The last column indicates the tested condition."""


def build_indicator(codes: np.ndarray, group_count: int) -> sp.csr_array:
    """Return groups x rows, with a 1 for each row whose code is not negative."""
    rows = np.flatnonzero(codes >= 0)
    return sp.csr_array((np.ones(len(rows)), (codes[rows], rows)), (group_count, len(codes)))


def get_cell_counts(tissue: MuData) -> np.ndarray:
    """Return the number of cells that each row stands for."""
    if get_record(tissue.uns, PSEUDOBULK):
        return get_column(tissue, CELL_COUNT).to_numpy(float)
    return np.ones(tissue.n_obs)


def build_design(
    tissue: MuData,
    condition: str,
    sample: str | None,
    where: Where | None,
    covariates: str | Sequence[str],
    groups: Sequence[Any] | None,
    min_cells: int,
) -> Design:
    """Make a replicate of each sample in each condition, and pair the samples that have both."""
    sample = sample or find_sample_column(tissue, condition)
    conditions = get_labels(tissue, condition).cat.remove_unused_categories()
    conditions = conditions.cat.rename_categories(str)
    tested, reference = _choose_groups(list(conditions.cat.categories), groups, condition)
    sample_codes, sample_names = pd.factorize(get_column(tissue, sample), sort=True)
    is_used = conditions.isin([tested, reference]).to_numpy() & (sample_codes >= 0)
    if where is not None:
        is_used = is_used & compute_nonempty_mask(tissue, where)
    codes = np.where(is_used, 2 * sample_codes + (conditions == tested).to_numpy(), -1)
    membership = build_indicator(codes, 2 * len(sample_names))
    replicates = pd.DataFrame(
        {
            "sample": np.repeat(list(map(str, sample_names)), 2),
            "condition": [reference, tested] * len(sample_names),
            CELL_COUNT: (membership @ get_cell_counts(tissue)).astype(int),
        }
    )
    replicates, is_paired = _select_replicates(replicates, min_cells)
    counts = replicates["condition"].value_counts().reindex([tested, reference], fill_value=0)
    if counts.min() < MIN_SAMPLE_COUNT:
        raise CosmosError(
            f"condition={condition!r} has {counts.min()} {'paired ' if is_paired else ''}"
            f"sample(s) of {sample!r} with at least min_cells={min_cells} in {counts.idxmin()!r}. "
            f"Samples are the replicates, so each group needs {MIN_SAMPLE_COUNT}."
        )
    membership = membership[replicates.index]
    names = [covariates] if isinstance(covariates, str) else covariates
    terms = {name: _encode_covariate(tissue, name, membership, replicates) for name in names}
    if is_paired:
        terms[sample] = pd.get_dummies(replicates["sample"]).to_numpy(float)
    matrix = _build_matrix(terms, (replicates["condition"] == tested).to_numpy(float), condition)
    return Design((tested, reference), replicates.reset_index(drop=True), membership, matrix)


def find_sample_column(tissue: MuData, condition: str) -> str:
    """Return the column that groups the sections into the fewest subjects, or else their own."""
    if (section := get_section_column(tissue)) is None:
        raise CosmosError("Samples are the replicates; name their column of obs with sample=.")
    sections = read_section_labels(tissue, section, tissue.obs_names)
    counts = {section: len(sections.categories)}
    for key in (key for key in tissue.obs if SUBJECT_HEADING.fullmatch(key) and key != condition):
        values = tissue.obs[key]
        if values.notna().all() and values.groupby(sections).nunique().max() == 1:
            counts[key] = values.nunique()
    # A column with one value describes the study.
    return min((key for key in counts if counts[key] > 1), key=counts.__getitem__, default=section)


def order_groups(levels: list[str]) -> list[str]:
    """Put the default reference first: a level that is named like a control, or else the first."""
    return sorted(levels, key=lambda level: not CONTROL_NAME.fullmatch(level))


def _choose_groups(levels: list[str], groups: Sequence[Any] | None, condition: str) -> list[str]:
    if groups is None and len(levels) == 2:
        return order_groups(levels)[::-1]
    names = [] if groups is None or isinstance(groups, str) else list(map(str, groups))
    if len(names) != 2 or len(set(names) & set(levels)) != 2:
        raise CosmosError(
            f"groups must be (tested, reference), two of the values of {condition!r} "
            f"({format_names(levels)}), not {groups!r}."
        )
    return names


def _select_replicates(replicates: pd.DataFrame, min_cells: int) -> tuple[pd.DataFrame, bool]:
    """Drop small replicates, and unpaired ones if any sample has both conditions."""
    present = replicates[replicates[CELL_COUNT] > 0]
    kept = present[present[CELL_COUNT] >= min_cells]
    has_pair = kept["sample"].duplicated(keep=False)
    kept = kept[has_pair] if has_pair.any() else kept
    if len(dropped := present.drop(kept.index)):
        cause = f"fewer than min_cells={min_cells}" + (" or no pair" if has_pair.any() else "")
        names = dropped["sample"] + " (" + dropped["condition"] + ")"
        warn(f"Left out {len(dropped):,} sample(s) with {cause}: {format_names(names)}.")
    return kept, bool(has_pair.any())


def _encode_covariate(
    tissue: MuData, name: str, membership: sp.csr_array, replicates: pd.DataFrame
) -> np.ndarray:
    # Batches are often numbered, and their numbers are not quantities.
    is_continuous = is_quantity(get_column(tissue, name)) and not SAMPLE_HEADING.fullmatch(name)
    column = get_column(tissue, name) if is_continuous else get_labels(tissue, name)
    codes, starts = pd.factorize(column)[0][membership.indices], membership.indptr[:-1]
    lowest, highest = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
    for index in np.flatnonzero((lowest != highest) | (lowest < 0)):
        raise CosmosError(
            f"The covariate {name!r} needs one value in each sample, but is missing or varies in "
            f"{replicates['sample'].iloc[index]!r}."
        )
    if not is_continuous:
        return pd.get_dummies(lowest).to_numpy(float)
    values = column.to_numpy(float)[membership.indices[starts], None]
    return (values - values.mean()) / (values.std() or 1)


def _build_matrix(terms: dict[str, np.ndarray], is_tested: np.ndarray, name: str) -> np.ndarray:
    def is_independent(columns: list[np.ndarray], column: np.ndarray) -> bool:
        return bool(np.linalg.matrix_rank(np.column_stack([*columns, column])) > len(columns))

    def select_basis(blocks: Any) -> list[np.ndarray]:
        basis = [np.ones(len(is_tested))]
        for column in (column for block in blocks for column in block.T):
            basis += [column] if is_independent(basis, column) else []
        return basis

    basis = select_basis(terms.values())
    if not is_independent(basis, is_tested):
        single = [key for key in terms if not is_independent(select_basis([terms[key]]), is_tested)]
        raise CosmosError(
            f"condition={name!r} is confounded with {' and '.join(map(repr, single or terms))}: "
            "the samples cannot separate their effects."
        )
    if len(basis) + 1 >= len(is_tested):
        raise CosmosError(
            f"{len(is_tested)} samples are too few for the {len(basis) + 1} coefficients of "
            f"{name!r} and {', '.join(map(repr, terms))}; remove a covariate."
        )
    return np.column_stack([*basis, is_tested])

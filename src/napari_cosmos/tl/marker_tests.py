"""Differential tests of features between groups of cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from mudata import MuData
from scipy.special import ndtr, ndtri_exp

from ..core.errors import CosmosError, warn
from ..core.progress import progress_range, report_progress, split_progress
from ..core.statistics.permutation import compute_log_tail
from ..core.statistics.ranks import Scores, compute_moments
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_labels
from ..data.regions import Where, compute_nonempty_mask
from ..data.section_record import list_selected_sections
from ..data.tissue import DOMAIN
from .feature_values import Profile, add_fdr, build_profiles

TESTS = ("wilcoxon", "t-test")
MIN_CELL_COUNT = 3
PSEUDOREPLICATION_CAVEAT = (
    "Cells of one section are not replicates: P and FDR rank features here, "
    "and say nothing of other samples."
)
SEPARATE_SECTIONS_NOTE = (
    "The groups lie in different sections, so cells cannot test their difference; "
    "use nc.tl.compare_expression."
)


@accept_anndata
def markers(
    tissue: MuData,
    where: Where,
    *,
    against: Where | None = None,
    modalities: Sequence[str] | None = None,
    test: str = "wilcoxon",
) -> pd.DataFrame:
    """Test every feature between two groups of cells.

    `p` follows the permutation distribution, so it holds for sparse features and small groups.
    Cells of one section are not replicates, so `p` only ranks the features. If no section holds
    cells of both groups, `p` and `fdr` are NaN.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    where
        The cells, as for `nc.tl.select`.
    against
        The other group; by default, all other cells. Cells in both groups are excluded, but a
        group that lies within the other is compared with the rest of that one.
    modalities
        The modalities to test; all by default.
    test
        "wilcoxon", or "t-test" for Welch's test.

    Returns
    -------
    By feature key, highest `score` (the signed normal quantile of `p`) first: `log2_fold_change` of
    the unlogged means, `cohens_d`, `auc`, means, fractions of cells above zero, `p`, `fdr` within
    the modality, and the `scale` of the values. Scaled values without counts have no fold change.

    Examples
    --------
    >>> nc.tl.markers(tissue, {"cosmos_domain": "1"}, against={"cosmos_domain": "2"})
    """
    table, note = compare_groups(tissue, build_profiles(tissue, modalities), where, against, test)
    if note:
        warn(note)
    return table


@accept_anndata
def domain_markers(
    tissue: MuData,
    key: str = DOMAIN,
    *,
    top: int | None = 10,
    modalities: Sequence[str] | None = None,
    test: str = "wilcoxon",
) -> pd.DataFrame:
    """Find the markers of each label against all other cells.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    key
        A column of labels in `obs`.
    top
        The number of markers for each label and modality; None gives all.
    modalities
        The modalities to test; all by default.
    test
        "wilcoxon", or "t-test" for Welch's test.

    Returns
    -------
    The columns of `markers`, and `label`.

    Examples
    --------
    >>> nc.pl.markers(nc.tl.domain_markers(tissue, top=5))
    """
    profiles = build_profiles(tissue, modalities)
    return find_label_markers(profiles, get_labels(tissue, key), top, test)


def find_label_markers(
    profiles: Sequence[Profile], labels: pd.Series, top: int | None, test: str
) -> pd.DataFrame:
    tables = []
    for (label, count), bounds in split_progress(list(labels.value_counts(sort=False).items())):
        if MIN_CELL_COUNT <= count <= len(labels) - MIN_CELL_COUNT:
            inside = (labels == label).to_numpy(bool, na_value=False)
            with progress_range(*bounds):
                table = compute_marker_table(profiles, inside, ~inside, test)
            table.insert(0, "label", str(label))
            tables.append(table.groupby("modality").head(top or len(table)))
    if not tables:
        raise CosmosError(f"{labels.name} has no label with other cells to compare it with.")
    return pd.concat(tables)


def compare_groups(
    tissue: MuData, profiles: Sequence[Profile], where: Where, against: Where | None, test: str
) -> tuple[pd.DataFrame, str]:
    """Return the table of `markers`, and the reason if it has no P values."""
    masks = compute_group_masks(tissue, where, against)
    table = compute_marker_table(profiles, *masks, test)
    first_sections, second_sections = (set(list_selected_sections(tissue, mask)) for mask in masks)
    if first_sections & second_sections:
        return table, ""
    return table.assign(p=np.nan, fdr=np.nan), SEPARATE_SECTIONS_NOTE


def compute_group_masks(
    tissue: MuData, where: Where, against: Where | None
) -> tuple[np.ndarray, np.ndarray]:
    inside = compute_nonempty_mask(tissue, where)
    others = ~inside if against is None else compute_nonempty_mask(tissue, against)
    only_inside, only_others = inside & ~others, others & ~inside
    if not (only_inside.any() or only_others.any()):
        raise CosmosError("where and against select the same cells; choose two different groups.")
    return (
        only_inside if only_inside.any() else inside,
        only_others if only_others.any() else others,
    )


def compute_marker_table(
    profiles: Sequence[Profile], inside: np.ndarray, others: np.ndarray, test: str
) -> pd.DataFrame:
    if test not in TESTS:
        raise CosmosError(f"test must be {' or '.join(TESTS)}, not {test!r}.")
    if min(inside.sum(), others.sum()) < MIN_CELL_COUNT:
        raise CosmosError(
            f"Markers need {MIN_CELL_COUNT} cells in each group, and there are "
            f"{inside.sum():,} against {others.sum():,}."
        )
    tables = []
    for profile, bounds in split_progress(profiles):
        with progress_range(*bounds):
            tables.append(_test_modality(profile, inside, others, test))
    return pd.concat(tables).sort_values("score", ascending=False, kind="stable")


def _test_modality(
    profile: Profile, inside: np.ndarray, others: np.ndarray, test: str
) -> pd.DataFrame:
    from scipy.stats import ttest_ind_from_stats

    report_progress(stage := f"Testing {profile.modality}", 0)
    source, use_ranks = profile.source, test == "wilcoxon"
    n, m = int(inside.sum()), int(others.sum())
    if (compared := inside | others).all():
        scores = profile.get_scores(use_ranks)
    else:
        scores = Scores.from_values(profile.values[compared], source.undo_log, use_ranks)
    report_progress(stage, 0.6)
    rows = profile.values[inside]
    inside_moments = compute_moments(rows, source.undo_log)
    other_moments = scores.moments - inside_moments
    if not source.is_scaled:
        other_moments[:, other_moments[0] == 0] = 0  # rounding error
    # Each has a row for the cells inside, and one for the others.
    positive_counts, totals, squares, linear_totals = np.stack([inside_moments, other_moments], 1)
    sizes = np.array([[n], [m]])
    means, fractions = totals / sizes, positive_counts / sizes
    difference, squares = means[0] - means[1], (squares - totals**2 / sizes).clip(0)
    is_constant = scores.distribution.other_count == 0

    sums = scores.sum_scores(rows) if use_ranks else inside_moments[1]
    report_progress(stage, 0.8)
    log_tail = compute_log_tail(scores.distribution, sums, n, n + m)
    with np.errstate(all="ignore"):
        if use_ranks:
            auc = (sums + n * scores.zero_rank - n * (n + 1) / 2) / (n * m)
            direction = np.sign(auc - 0.5)
        else:
            auc, direction = np.nan, np.sign(difference)
            # Welch's test alone is far too liberal when a small group is nearly constant.
            stds = np.sqrt(squares / (sizes - 1))
            welch = ttest_ind_from_stats(difference, stds[0], n, 0, stds[1], m, equal_var=False)
            log_tail = np.fmax(log_tail, np.log(welch.pvalue / 2))
        cohens_d = difference / np.sqrt(np.add(*squares) / (n + m - 2))
        # The pseudocount is half an expressing cell among all, so it scales with the values.
        pseudocount = 0.5 * scores.moments[3] / scores.moments[0] / (n + m)
        fold_change = np.log2(np.divide(*(linear_totals / sizes + pseudocount)))
    magnitude = np.where(direction == 0, 0, -ndtri_exp(log_tail)).clip(0)
    table = profile.features.assign(
        score=direction * magnitude + 0.0,  # not -0.0
        log2_fold_change=np.nan if source.is_scaled else np.where(is_constant, 0, fold_change),
        auc=auc,
        mean_inside=means[0],
        mean_others=means[1],
        share_inside=fractions[0],
        share_others=fractions[1],
        p=2 * ndtr(-magnitude),
    )
    return add_fdr(table).assign(cohens_d=np.where(is_constant, 0, cohens_d), scale=source.scale)

"""Score each cell for a set of genes, against control genes of similar expression."""

import numpy as np
import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..core.progress import report_progress
from ..data.columns import is_quantity
from ..data.section_record import format_names
from ..data.tissue import check_key_added
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from .feature_values import Profile, build_profiles
from .gene_lists import FeatureIndex, GeneList

DEFAULT_KEY = "score"
MAX_REPORTED_NAME_COUNT = 50


@operation()
def score_genes(
    tissue: MuData,
    gene_list: GeneList,
    *,
    key_added: str = DEFAULT_KEY,
    modality: str | None = None,
    ctrl_size: int = 50,
    n_bins: int = 25,
    seed: int = 0,
    progress: bool | None = None,
) -> ResultUpdate:
    """Score a gene set as `scanpy.tl.score_genes` does, on the values that `markers` tests.

    The score is the mean of the genes minus the mean of control genes, which are sampled from the
    same bins of mean expression. A warning names the genes that the modality lacks.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    gene_list
        Symbols or ids in any letter case, as a list or as one text with any separator.
    key_added
        The column of `obs` for the scores.
    modality
        The modality to score; by default, the one that has most of the genes.
    ctrl_size
        The number of control genes to sample from each bin.
    n_bins
        The number of expression bins. It is halved while the bins hold no control gene, as in a
        small panel.
    seed
        The seed of the sampling; scanpy's `random_state`.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Notes
    -----
    Writes `obs[key_added]`.

    Examples
    --------
    >>> nc.tl.score_genes(tissue, "MBP, plp1; Mobp", key_added="Myelin")
    """
    key = check_key_added(tissue, key_added, DEFAULT_KEY)
    if key in tissue.obs and not is_quantity(tissue.obs[key]):
        raise CosmosError(f"key_added={key!r} would replace a column of labels; choose another.")
    for name, value, minimum in (
        ("ctrl_size", ctrl_size, 1),
        ("n_bins", n_bins, 2),
        ("seed", seed, 0),
    ):
        if not (isinstance(value, int | np.integer) and value >= minimum):
            raise CosmosError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    report_progress("Scoring genes", 0)
    profile, is_listed = _match_modality(tissue, gene_list, modality)
    values = profile.values
    report_progress("Scoring genes", 0.6)
    means = np.ones(tissue.n_obs) @ values / tissue.n_obs
    is_control = _sample_controls(means, is_listed, ctrl_size, n_bins, seed)
    weights = is_listed / is_listed.sum() - is_control / is_control.sum()
    scores = pd.Series(values @ weights, tissue.obs_names)

    def write_scores(target: MuData) -> None:
        target.obs[key] = scores

    return FunctionUpdate(write_scores)


def _match_modality(
    tissue: MuData, gene_list: GeneList, modality: str | None
) -> tuple[Profile, np.ndarray]:
    """Return the profile with most of the genes, and the mask of those among its features."""
    gene_list = gene_list if isinstance(gene_list, str) else list(gene_list)
    # As in scanpy, `raw` takes precedence, since its genes give unbiased controls.
    profiles = [p for each in build_profiles(tissue, modality) for p in (each.raw, each) if p]
    matches = [(each, *FeatureIndex(each.features).match_names(gene_list)) for each in profiles]
    # A tie goes to the larger modality, so that "CD4, CD19" means genes in any modality order.
    profile, keys, missing = max(matches, key=lambda m: (len(m[1]), len(m[0].features)))
    missing_names = format_names(missing, MAX_REPORTED_NAME_COUNT)
    if not keys:
        if not missing:
            raise CosmosError("gene_list is empty.")
        raise CosmosError(f"No name in gene_list is a feature of this tissue: {missing_names}.")
    if len(keys) == len(profile.features):
        raise CosmosError(
            f"gene_list holds every feature of {profile.modality}, which leaves no control."
        )
    if missing:
        warn(
            f"Scored {len(keys)} features of {profile.modality}; "
            f"{len(missing)} not found: {missing_names}."
        )
    return profile, profile.features.index.isin(keys)


def _sample_controls(
    means: np.ndarray, is_listed: np.ndarray, sample_size: int, bin_count: int, seed: int
) -> np.ndarray:
    """Return the mask of the control genes. `RandomState` draws the same genes as scanpy."""
    ranks = pd.Series(means).rank(method="min").to_numpy()
    while bin_count >= 2:
        bins = ranks // max(round(len(means) / (bin_count - 1)), 1)
        random_state, is_control = np.random.RandomState(seed), np.zeros(len(means), bool)
        for listed_bin in np.unique(bins[is_listed]):
            if len(members := np.flatnonzero(bins == listed_bin)) > sample_size:
                members = random_state.choice(members, sample_size, replace=False)
            is_control[members] = True
        if (is_control := is_control & ~is_listed).any():
            return is_control
        bin_count //= 2
    return ~is_listed

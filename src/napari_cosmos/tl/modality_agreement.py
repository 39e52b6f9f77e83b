"""The agreement of each gene with its protein or its nearby peaks."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy.sparse as sp
from mudata import MuData
from sklearn.utils import gen_batches

from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.columns import get_labels
from ..data.tissue import DOMAIN, check_key_added
from ..operations.operation import FunctionUpdate, ResultUpdate, operation
from ..pp.kinds import infer_assay_family
from .feature_values import Profile, ProfileCache, build_profiles, get_normalized_values
from .projection.feature_matching import FeatureNames, match_features
from .sample_design import build_indicator
from .section_selection import check_positive
from .spatial_smoothing import build_smoothing_graph, smooth_values

DISAGREEMENT = "modality_disagreement"
INTERVAL = r"^(?:chr)?(?P<chromosome>.+)[:_-](?P<start>\d+)[_-](?P<end>\d+)$"
PEAK_GENE_COLUMN = r"(?i)^((nearest|closest)[ _.]?)?gene([ _.]?(name|symbol))?$"
PAIR_CHUNK_SIZE = 2000


@operation()
def correlate_modalities(
    tissue: MuData,
    groupby: str | None = None,
    *,
    pairs: Iterable[tuple[str, str]] | None = None,
    max_distance: int = 10_000,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Correlate each gene with its protein, its gene activity or its nearby peaks.

    Proteins are matched by name, as in `nc.tl.project`. Peaks are matched by a column such as
    `nearest_gene` in their `var`, or else by the genes' `var["interval"]`.

    Parameters
    ----------
    tissue
        A MuData with RNA and another modality.
    groupby
        A column of labels in `obs`; by default, the domains if there are any.
    pairs
        (gene, feature) names to use instead of the matched ones.
    max_distance
        The largest gap between a gene's interval and a peak, in base pairs.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Returns
    -------
    By the gene's key, highest `r` first: its `partner`, Pearson's `r` of the normalised values, and
    `r in <label>` for each label. A correlation with a constant is NaN.

    Examples
    --------
    >>> nc.pl.modality_correlations(nc.tl.correlate_modalities(tissue))
    """
    profiles = build_profiles(tissue)
    genes = next((each for each in profiles if _get_family(each) == "rna"), profiles[0])
    codes, names = np.zeros(tissue.n_obs, int), ["r"]
    if (groupby := groupby or (DOMAIN if DOMAIN in tissue.obs else None)) is not None:
        labels = get_labels(tissue, groupby).cat
        codes = labels.codes.to_numpy(int) + 1
        names += [f"r in {name}" for name in labels.categories]
    indicator, tables = build_indicator(codes, len(names)), []
    listed = None if pairs is None else [list(pair) for pair in pairs]
    for other in (each for each in profiles if each is not genes):
        matches = _match(genes, other, listed, max_distance).drop_duplicates()
        for batch in gen_batches(len(matches), PAIR_CHUNK_SIZE) if len(matches) else ():
            report_progress(f"Correlating {other.modality}", batch.start / len(matches))
            first, second = matches[batch]["first"].to_numpy(), matches[batch]["second"].to_numpy()
            r = _correlate(genes.values[:, first], other.values[:, second], indicator)
            tables.append(table := pd.DataFrame(r.T, genes.features.index[first], names))
            table.insert(0, "partner", other.features.index[second])
    if not tables:
        raise CosmosError(
            f"No feature of {genes.modality} has a partner in another modality; name some with "
            "pairs=[(gene, feature)]."
        )
    return pd.concat(tables).sort_values("r", ascending=False, kind="stable")


def _get_family(profile: Profile) -> str | None:
    assay = profile.tissue.mod[profile.modality]
    return infer_assay_family(assay, profile.modality) or profile.source.count_kind


def _match(
    genes: Profile, other: Profile, listed: list[list[str]] | None, max_distance: int
) -> pd.DataFrame:
    """Return rows of a gene's index, `first`, and its partner's, `second`."""
    gene_var, var = (genes.tissue.mod[each.modality].var for each in (genes, other))
    family = "protein" if _get_family(other) == "protein" else None
    gene_names, names = (FeatureNames.from_var(each, family) for each in (gene_var, var))
    if listed is not None:
        first = gene_names.find([pair[0] for pair in listed]).rename(columns={"feature": "first"})
        second = names.find([pair[1] for pair in listed]).rename(columns={"feature": "second"})
        return first.merge(second)[["first", "second"]]
    peaks = _parse_intervals(var.index)
    if len(peaks) and (annotated := var.filter(regex=PEAK_GENE_COLUMN)).shape[1]:
        matches = gene_names.find(list(map(str, annotated.iloc[:, 0])))
        return matches.rename(columns={"feature": "first", "query_index": "second"})
    if len(peaks) and "interval" in gene_var:
        return _find_nearby(_parse_intervals(gene_var["interval"]), peaks, max_distance)
    matches = match_features(names, gene_names, reuse_second=True)
    return pd.DataFrame({"first": matches["second"], "second": matches["first"]})


def _parse_intervals(names: Iterable[object]) -> pd.DataFrame:
    intervals = pd.Series(list(map(str, names)), dtype=object).str.extract(INTERVAL).dropna()
    return intervals.astype({"start": np.int64, "end": np.int64})


def _find_nearby(genes: pd.DataFrame, peaks: pd.DataFrame, max_distance: int) -> pd.DataFrame:
    pairs: list[tuple[int, int]] = []
    for chromosome, group in peaks.groupby("chromosome"):
        starts, ends = group["start"].to_numpy(), group["end"].to_numpy()
        for index, _, start, end in genes[genes["chromosome"] == chromosome].itertuples():
            is_near = (starts <= end + max_distance) & (ends >= start - max_distance)
            pairs += [(index, peak) for peak in group.index[is_near]]
    return pd.DataFrame(pairs, columns=["first", "second"], dtype=int)


def _correlate(x: sp.csr_array, y: sp.csr_array, indicator: sp.csr_array) -> np.ndarray:
    """Correlate matching columns in each group. Group 0 is replaced by all cells."""
    x, y = x.astype(float), y.astype(float)
    terms = (x, y, x.multiply(x), y.multiply(y), x.multiply(y))
    sums = np.array([(indicator @ term).toarray() for term in terms])
    sizes = indicator.sum(axis=1)[:, None]
    sums[:, 0], sizes[0] = sums.sum(axis=1), sizes.sum()
    with np.errstate(all="ignore"):
        means, squares = sums[:2] / sizes, sums[2:4] / sizes
        variances = np.where(squares - means**2 > 1e-10 * squares, squares - means**2, np.nan)
        return (sums[4] / sizes - means.prod(axis=0)) / np.sqrt(variances.prod(axis=0))


@operation()
def map_disagreement(
    tissue: MuData,
    first: str,
    second: str,
    *,
    n_neighbors: int = 18,
    key_added: str = DISAGREEMENT,
) -> ResultUpdate:
    """Map where one feature is high and its partner low.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    first, second
        Two features, such as "CD4 (rna)" and "CD4 (protein)".
    n_neighbors
        Each feature is averaged over this many nearest cells, as single counts are noisy.
    key_added
        The name of the column.

    Notes
    -----
    Writes `obs[key_added]`: the z score of `first` less that of `second`.
    """
    key = check_key_added(tissue, key_added, DISAGREEMENT)
    check_positive("n_neighbors", n_neighbors)
    graph, cache, scores = build_smoothing_graph(tissue, int(n_neighbors)), ProfileCache(), []
    for name in (first, second):
        values = get_normalized_values(tissue, [name], cache).iloc[:, 0]
        if not values.max() > values.min():
            raise CosmosError(f"{name!r} is constant, so it has no z score.")
        smoothed = pd.Series(smooth_values(values.to_numpy(), graph), tissue.obs_names)
        scores.append((smoothed - smoothed.mean()) / smoothed.std())

    def write_difference(target: MuData) -> None:
        target.obs[key] = scores[0] - scores[1]

    return FunctionUpdate(write_difference)

"""Over-representation analysis of gene sets."""

import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from ..core.progress import report_progress
from ..data.anndata_adapter import accept_anndata
from .feature_values import Profile, add_fdr, build_profiles
from .gene_set_libraries import (
    DEFAULT_ORGANISM,
    TIMEOUT_SECONDS,
    GeneSets,
    get_default_library,
    load_library,
)

MARKER_FDR = 0.05
MAX_MARKER_COUNT = 200
SETS_PER_PROGRESS_REPORT = 500


@accept_anndata
def gene_sets(
    tissue: MuData,
    features: pd.DataFrame,
    sets: GeneSets | None = None,
    *,
    organism: str = DEFAULT_ORGANISM,
    timeout: float = TIMEOUT_SECONDS,
    min_size: int = 5,
    max_size: int = 500,
) -> pd.DataFrame:
    """Test gene sets for hypergeometric enrichment among the up and the down genes.

    The background is every gene that is detected in some cell, in the modality that has most of the
    sets' genes. Case is ignored. An Enrichr library is downloaded once and cached; no gene is sent.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    features
        A table of `associated_features`, or of `markers`, of which the 200 strongest in each
        direction with an FDR under 0.05 are used.
    sets
        A GMT file, a mapping, or the name of an Enrichr library; by default, GO's biological
        processes.
    organism
        The organism of an Enrichr library: human, mouse, fly, fish, worm or yeast.
    timeout
        The time limit of the download, in seconds.
    min_size
        The minimum number of background genes in a tested set.
    max_size
        The maximum number of background genes in a tested set.

    Returns
    -------
    A row for each set and `direction` with a hit: `size`, `hits`, `fold`, `p`, `fdr` and `genes`.

    Examples
    --------
    >>> nc.tl.gene_sets(tissue, nc.tl.associated_features(tissue), "sets.gmt")
    """
    from scipy.stats import hypergeom

    if not {"modality", "symbol"} <= set(features) or not {"r", "score"} & set(features):
        raise CosmosError("features must be a table of markers or of associated_features.")
    sets = get_default_library(organism) if sets is None else sets
    loaded = load_library(sets, organism, timeout)
    library = {}
    for index, (name, set_genes) in enumerate(loaded.items()):
        if index % SETS_PER_PROGRESS_REPORT == 0:
            report_progress("Reading gene sets", 0.3 * index / len(loaded))
        library[name] = {str(gene).upper() for gene in set_genes}
    if not (library_genes := set().union(*library.values())):
        raise CosmosError("sets holds no genes.")

    def score_profile(profile: Profile) -> tuple[int, bool]:
        overlap = library_genes.intersection(profile.features["symbol"].str.upper())
        return len(overlap), (features["modality"] == profile.modality).any()

    profile = max(build_profiles(tissue), key=score_profile)
    modality, symbols = profile.modality, profile.features["symbol"]
    if library_genes.isdisjoint(symbols.str.upper()):
        raise CosmosError(
            f"No feature is in a gene set: they are named like {symbols.iloc[0]!r}, and the sets' "
            f"genes like {min(library_genes)!r}. Put symbols in var['gene_symbols'], or use "
            "sets of such names."
        )
    report_progress("Finding the background", 0.3)
    # An undetected gene cannot be chosen, so counting it would make every expressed set enriched.
    background = set(symbols[profile.values.count_nonzero(axis=0) > 0].str.upper())
    members = {name: genes & background for name, genes in library.items()}
    members = {name: genes for name, genes in members.items() if min_size <= len(genes) <= max_size}
    if not members:
        raise CosmosError(f"No gene set has {min_size=} to {max_size=} measured genes.")

    tables: list[pd.DataFrame] = []
    selected = _split_by_direction(features[features["modality"] == modality])
    for direction, selected_symbols in selected.items():
        report_progress("Testing gene sets", 0.6 + 0.2 * len(tables))
        genes = set(selected_symbols.str.upper()) & background
        hit_genes = {name: sorted(genes & each) for name, each in members.items()}
        table = pd.DataFrame({"direction": direction}, list(hit_genes))
        table["size"] = list(map(len, members.values()))
        table["hits"] = list(map(len, hit_genes.values()))
        table["fold"] = table["hits"] * len(background) / (table["size"] * max(len(genes), 1))
        table["p"] = hypergeom.sf(table["hits"] - 1, len(background), table["size"], len(genes))
        table = add_fdr(table).assign(genes=list(map(" ".join, hit_genes.values())))
        tables.append(table[table["hits"] > 0].sort_values("p", kind="stable"))
    return pd.concat(tables).rename_axis("set")


def _split_by_direction(features: pd.DataFrame) -> dict[str, pd.Series]:
    if "r" in features:
        signed, max_count = features["r"], len(features)
    else:
        signed = features["score"].where(features["fdr"] < MARKER_FDR, 0)
        max_count = MAX_MARKER_COUNT
    strongest = features.assign(signed=signed).sort_values("signed", key=abs, ascending=False)
    return {
        direction: strongest["symbol"][strongest["signed"] * sign > 0].head(max_count)
        for direction, sign in (("up", 1), ("down", -1))
    }

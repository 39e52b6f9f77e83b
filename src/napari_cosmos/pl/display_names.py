"""The names that users see for features and embeddings, in place of their keys."""

from collections.abc import Sequence

from mudata import MuData

from ..data.tissue import EMBEDDING, PROJECTED
from ..tl.feature_values import ProfileCache, is_imputed_key, list_imputed_features
from ..tl.kept_runs import get_run_keys
from .colors import get_title

EMBEDDING_TITLES = {EMBEDDING: "COSMOS", PROJECTED: "StabMap"}


def format_feature_keys(
    tissue: MuData, keys: Sequence[str], cache: ProfileCache | None = None
) -> list[str]:
    """Return each feature's symbol, with its modality or id only where the symbol is ambiguous.

    An imputed feature keeps its reference's name, and a column has its title.
    """
    cache = cache or ProfileCache()
    profiles = [cache.get_profile(tissue, m) for m, a in tissue.mod.items() if a.X is not None]
    measured = [(each.raw or each).features for each in profiles]
    imputed = list_imputed_features(tissue) if any(map(is_imputed_key, keys)) else []
    # Cd4 and CD4 are a gene and its protein.
    symbols = [table["symbol"].astype(str).str.casefold() for table in measured + imputed]
    counts = [each.value_counts() for each in symbols]

    def format_key(key: str) -> str:
        for table, folded, own_counts in zip(measured + imputed, symbols, counts, strict=True):
            if key in table.index and own_counts[symbol := folded[key]] == 1:
                is_shared = sum(symbol in each.index for each in counts[: len(measured)]) > 1
                name, feature = str(table.at[key, "symbol"]), table.at[key, "feature"]
                needs_source = is_shared or is_imputed_key(key)
                return key.replace(f"{name}, {feature}", name, 1) if needs_source else name
        return get_title(key, tissue)

    return list(map(format_key, keys))


def get_embedding_title(tissue: MuData, key: str) -> str:
    """Name a key of `list_embeddings`: "COSMOS" for "X_cosmos", "pca (rna)" for "rna:X_pca"."""
    titles = EMBEDDING_TITLES | {f"X_{run}": name for name, run in get_run_keys(tissue).items()}
    modality, _, name = key.partition(":")
    if name and modality in tissue.mod:
        return f"{name.removeprefix('X_')} ({modality})"
    return titles.get(key, key.removeprefix("X_"))

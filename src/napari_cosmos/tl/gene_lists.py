"""Match a list of gene names, as users paste it, to a tissue's features."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from .feature_values import build_profiles

# A text is split further only if it is not a feature's name, which may hold any of these.
SEPARATORS = tuple(map(re.compile, (r"[\r\n\t]+", r"[,;|\uff0c\u3001]+", r"\s+", r"[/+&:]+")))
# Quotes, brackets and bullets, and the start of an R vector.
DECORATION = re.compile(r"^(?:c\(|[\s\ufeff\"'`“”‘’\[({*•-])+|[\s\"'`“”‘’\])}.]+$")  # noqa: RUF001
ENSEMBL_VERSION = re.compile(r"(?<=\d{6})\.\d+$")

type GeneList = str | Iterable[str]


class FeatureIndex:
    """Finds the keys of feature tables by key, name or symbol, preferring the typed case."""

    def __init__(self, *tables: pd.DataFrame) -> None:
        self._exact: dict[str, dict[str, None]] = defaultdict(dict)
        self._folded: dict[str, dict[str, None]] = defaultdict(dict)
        for table in tables:
            for key, modality, *names in table[["modality", "feature", "symbol"]].itertuples():
                for name in map(str, {key, *names, *(f"{each} ({modality})" for each in names)}):
                    self._exact[name][key] = self._folded[_fold_name(name)][key] = None

    def match_names(self, gene_list: GeneList) -> tuple[list[str], list[str]]:
        """Return the matching keys and the unmatched names, each in order and without repeats."""
        texts = [gene_list] if isinstance(gene_list, str) else filter(pd.notna, gene_list)
        matches = [match for text in texts for match in self._match_text(str(text), 0)]
        keys = dict.fromkeys(key for _, found in matches for key in found)
        return list(keys), list(dict.fromkeys(name for name, found in matches if not found))

    def _match_text(self, text: str, level: int) -> list[tuple[str, list[str]]]:
        name = DECORATION.sub("", text)
        for candidate in (text.strip(), name):
            if found := self._exact.get(candidate) or self._folded.get(_fold_name(candidate)):
                return [(candidate, list(found))]
        if level == len(SEPARATORS) or not name:
            return [(name, [])] if any(map(str.isalnum, name)) else []
        parts = SEPARATORS[level].split(text)
        return [match for part in parts for match in self._match_text(part, level + 1)]


def _fold_name(name: str) -> str:
    return ENSEMBL_VERSION.sub("", name).casefold()


def match_gene_list(tissue: MuData, gene_list: GeneList) -> tuple[list[str], list[str]]:
    """Return the keys that `gene_list` names in any modality, and the unmatched names."""
    profiles = build_profiles(tissue)
    tables = [each.features for profile in profiles for each in (profile, profile.raw) if each]
    keys, missing = FeatureIndex(*tables).match_names(gene_list)
    if not keys and not missing:
        raise CosmosError("The gene list is empty.")
    return keys, missing

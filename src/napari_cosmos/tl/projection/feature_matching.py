"""Match the features of two modalities by their normalized names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from ...data.tissue import remove_genome_prefixes
from ...pp.antigens import CANONICAL_NAMES, normalize_antibody_name
from ...pp.kinds import PEAK_NAME

Alias = tuple[str, str]

NAME_COLUMN = re.compile(
    r".*(symbol|ensembl|accession).*|(gene|feature)s?([ ._](short[ ._])?(name|id)s?)?|name|id", re.I
)
ENSEMBL = re.compile(r"ens[a-z]*\d{11}")
SEPARATORS_TO_DASH = str.maketrans("._ ", "---")
MISSING_NAMES = {"", "nan", "none", "na", "<na>"}
# A name shared by more features than this is a placeholder.
MAX_DUPLICATE_COUNT = 4
EXACT, SPELLING, OTHER_NAME, ALIAS = RULES = ("same name", "spelling", "other name", "alias")


@dataclass(frozen=True)
class FeatureNames:
    keys: dict[str, tuple[list[int], list[str]]]
    """By rule, parallel lists of feature indices and the keys by which they match."""
    family: str | None

    @classmethod
    def from_var(cls, var: pd.DataFrame, family: str | None, *, synonyms: bool = True) -> Self:
        name_columns = [
            remove_genome_prefixes(pd.Index(values, object)).tolist()
            for column, values in var.items()
            if NAME_COLUMN.fullmatch(str(column)) and not pd.api.types.is_numeric_dtype(values)
        ]
        exact_keys, canonical_keys, other_features, other_keys = [], [], [], []
        names = zip(
            map(str, remove_genome_prefixes(var.index).tolist()), *name_columns, strict=True
        )
        for feature, (name, *others) in enumerate(names):
            first, *extra_keys = normalize_name(name, family)
            extra_keys += [key for other in others for key in normalize_name(str(other), family)]
            if synonyms and family == "protein":
                extra_keys += [CANONICAL_NAMES.get(key, key) for key in (first, *extra_keys)]
            exact_keys.append(name)
            canonical_keys.append(first)
            for key in dict.fromkeys([first, *extra_keys]):
                other_features.append(feature)
                other_keys.append(key)
        features = list(range(len(var)))
        entries = (features, exact_keys), (features, canonical_keys), (other_features, other_keys)
        return cls(dict(zip((EXACT, SPELLING, OTHER_NAME), entries, strict=True)), family)

    @cached_property
    def valid_keys(self) -> dict[str, set[str]]:
        """By rule, the keys that are not placeholders."""
        counts = {rule: Counter(keys).items() for rule, (_, keys) in self.keys.items()}
        return {
            rule: {key for key, count in items if count <= MAX_DUPLICATE_COUNT} - MISSING_NAMES
            for rule, items in counts.items()
        }

    def group_features(self, rule: str, keys: set[str], excluded: set[int]) -> dict[str, list[int]]:
        """Return the features that each of `keys` matches by `rule`."""
        groups = defaultdict(list)
        for feature, key in zip(*self.keys[rule], strict=True):
            if key in keys and feature not in excluded:
                groups[key].append(feature)
        return groups

    def find(self, names: Sequence[str]) -> pd.DataFrame:
        """Return rows of `query_index`, an index into `names`, and a matching `feature`."""
        unique = pd.Index(names, object).unique()
        # With synonyms, an alias from the antibody CD45RA to its gene would also match CD45.
        query_names = self.from_var(pd.DataFrame(index=unique), self.family, synonyms=False)
        matches = match_features(query_names, self, reuse_second=True)
        matches["name"] = unique[matches["first"]]
        queries = pd.DataFrame({"query_index": range(len(names)), "name": list(names)})
        merged = queries.merge(matches).rename(columns={"second": "feature"})
        return merged[["query_index", "feature"]]


def normalize_name(name: str, family: str | None) -> list[str]:
    """Return the canonical form of `name`, followed by the other names that it contains."""
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    if family == "protein":
        return normalize_antibody_name(name)
    if PEAK_NAME.match(name):
        return [re.sub(r"[:_]", "-", name).removeprefix("chr")]
    if identifier := ENSEMBL.search(name):
        # The identifier may have a version suffix, a genome prefix or an adjacent symbol.
        symbol = re.sub(r"^\.\d+", "", name[identifier.end() :]) or name[: identifier.start()]
        return [identifier[0], symbol.strip("_-:| ()").translate(SEPARATORS_TO_DASH)]
    # R and Seurat turn mt-Atp6 into mt.Atp6, and underscores into dashes.
    return [name.translate(SEPARATORS_TO_DASH)]


def match_features(
    first: FeatureNames, second: FeatureNames, *, reuse_second: bool = False
) -> pd.DataFrame:
    """Return rows of the matching feature indices `first` and `second`, and their `rule`.

    A feature that a stricter rule has matched is excluded from later rules. With `reuse_second`,
    features of `second` stay available, so that every name of `first` can match.
    """
    rules: dict[tuple[int, int], str] = {}
    for rule in first.keys:
        keys = first.valid_keys[rule] & second.valid_keys[rule]
        first_groups = first.group_features(rule, keys, {left for left, _ in rules})
        used_second = set() if reuse_second else {right for _, right in rules}
        second_groups = second.group_features(rule, set(first_groups), used_second)
        matches = (
            pair
            for key, group in second_groups.items()
            for pair in product(first_groups[key], group)
        )
        rules |= dict.fromkeys(sorted(matches), rule)
    left, right = np.array(list(rules), int).reshape(-1, 2).T
    return pd.DataFrame(
        {"first": left, "second": right, "rule": pd.array(list(rules.values()), object)}
    )

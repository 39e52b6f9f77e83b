"""The graph of features that datasets share, computed from feature names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd

from ...core.errors import CosmosError, warn
from ...core.progress import report_progress
from ...core.stabmap.topology import Path, Topology
from .feature_matching import ALIAS, Alias, match_features
from .normalized_sources import ScaledSource
from .sources import Modality, Source

EXAMPLE_COUNT = 3
MIN_SHARED_FEATURE_COUNT = 10


@dataclass(frozen=True)
class Connections:
    sources: Mapping[str, Source]
    references: Sequence[str]
    pairs: Mapping[tuple[str, str], pd.DataFrame]
    """For two datasets, each matched feature's column in the `first` and `second`, and `rule`."""

    def build_topology(self, scaled: Mapping[str, ScaledSource] | None = None) -> Topology:
        """Build the graph of all matched features, or of those that vary in `scaled`."""
        links = {}
        for (first, second), table in self.pairs.items():
            pairs = table[["first", "second"]].to_numpy(int)
            if scaled is not None:
                masks = scaled[first].is_variable, scaled[second].is_variable
                pairs = pairs[masks[0][pairs[:, 0]] & masks[1][pairs[:, 1]]]
            links[first, second] = pairs
        return Topology(list(self.sources), links)

    def list_paths(self, topology: Topology | None = None) -> list[Path]:
        topology = topology or self.build_topology()
        return [path for name in self.references for path in topology.find_paths(name).values()]

    def list_features(self, dataset: str) -> pd.DataFrame:
        """Return the `modality` and `name` of each column of a dataset."""
        return pd.concat(
            pd.DataFrame({"modality": modality.name, "name": modality.var.index})
            for modality in self.sources[dataset].modalities
        )

    def matches(self) -> pd.DataFrame:
        """Return every pair of matched features, with the rule that matched them."""
        columns = ["modality", "feature", "other_modality", "other_feature", "rule"]
        rows = [np.empty((0, len(columns)))]
        for pair, table in self.pairs.items():
            first, second = map(self.list_features, pair)
            sides = first.iloc[table["first"]], second.iloc[table["second"]]
            rows.append(np.column_stack([*sides, table["rule"]]))
        return pd.DataFrame(np.vstack(rows), columns=columns)

    def get_connectivity_error(self, topology: Topology | None = None) -> str | None:
        """Return an error message if the graph is disconnected."""
        groups = (topology or self.build_topology()).list_components()
        if len(groups) == 1:
            return None
        disconnected = [name for group in groups[1:] for name in group]
        prefix = f"{' and '.join(disconnected)} cannot be connected to {' or '.join(groups[0])}"
        if len(self.build_topology().list_components()) == 1:
            return f"{prefix}: all shared features have zero variance."
        modalities = (m for source in self.sources.values() for m in source.modalities)
        examples = "; ".join(map(_format_examples, modalities))
        return (
            f"{prefix}, as they share no features ({examples}). Add a dataset that bridges them, "
            "or link their names in the alias table."
        )

    def check_connected(self, topology: Topology | None = None) -> None:
        if problem := self.get_connectivity_error(topology):
            raise CosmosError(problem)

    def warn_weak_connections(self, topology: Topology) -> None:
        links = (link for path in self.list_paths(topology) for link in pairwise(path))
        for first, second in {frozenset(link): link for link in links}.values():
            if (count := topology.count_shared_features(first, second)) < MIN_SHARED_FEATURE_COUNT:
                warn(f"{first} and {second} share few features ({count}); expect low accuracy.")


def connect_sources(
    sources: Sequence[Source], references: Sequence[str], aliases: Sequence[Alias]
) -> Connections:
    pairs, used = {}, set()
    for first, second in combinations(sources, 2):
        tables = []
        sides = (zip(s.modalities, s.column_offsets, strict=False) for s in (first, second))
        for (left, first_offset), (right, second_offset) in product(*sides):
            report_progress("Matching features", 0)
            offsets = {"first": first_offset, "second": second_offset}
            matches = []
            if left.family is not None and left.family == right.family:
                matches.append(match_features(left.names, right.names))
            if aliases or not matches:
                aliased = _match_aliases(left, right, aliases)
                used.update(aliased["query_index"])
                matches.append(aliased[list(offsets)].assign(rule=ALIAS))
            table = pd.concat(matches)
            tables.append(table.assign(**{side: table[side] + offsets[side] for side in offsets}))
        pairs[first.name, second.name] = pd.concat(tables).drop_duplicates(["first", "second"])
    if unused := [alias for row, alias in enumerate(aliases) if row not in used]:
        example = " = ".join(unused[0])
        warn(f"{len(unused):,} of {len(aliases):,} aliases match no features, such as {example}.")
    return Connections({source.name: source for source in sources}, references, pairs)


def _match_aliases(left: Modality, right: Modality, aliases: Sequence[Alias]) -> pd.DataFrame:
    """Return rows of an alias's `query_index` and the `first` and `second` features it links."""
    if not aliases:
        return pd.DataFrame({"query_index": [], "first": [], "second": []}, dtype=int)
    sides = list(zip(*aliases, strict=True))
    return pd.concat(
        pd.merge(
            left.names.find(first_names).rename(columns={"feature": "first"}),
            right.names.find(second_names).rename(columns={"feature": "second"}),
        )
        for first_names, second_names in (sides, sides[::-1])
    )


def _format_examples(modality: Modality) -> str:
    names = modality.var.index
    step = max(len(names) // EXAMPLE_COUNT, 1)
    examples = names[len(names) // (2 * EXAMPLE_COUNT) :: step][:EXAMPLE_COUNT]
    return f"{modality.name} has {modality.feature_noun} such as {', '.join(map(repr, examples))}"

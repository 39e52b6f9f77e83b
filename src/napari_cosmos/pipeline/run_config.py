"""The pipeline's options, validated before any file is read."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from ..core.errors import CosmosError
from .options import (
    ALLOWED_WITH_MODEL,
    COSMOS,
    METHOD_PARAMS,
    OPTION_GROUPS,
    Option,
    collect_keywords,
)


@dataclass(frozen=True)
class RunConfig:
    groups: dict[str, dict[str, Any]]
    """The API's keyword arguments for each of `OPTION_GROUPS`, omitting methods that do not run."""

    @classmethod
    def from_options(cls, supplied: Mapping[str, Mapping[str, Any]]) -> Self:
        """Build the configuration from each group's option values, keyed by option name."""
        config = cls({key: collect_keywords(OPTION_GROUPS[key], supplied[key]) for key in supplied})
        config.resolve_options()
        if "model" in (cosmos := supplied.get("cosmos", {})):
            for option in COSMOS:
                if option.name in cosmos and option.name not in ALLOWED_WITH_MODEL:
                    raise CosmosError(f"{option.flag} cannot be set together with --model.")
        if config.threads is not None:
            check_positive_integer("threads", config.threads)
        return config

    @property
    def output(self) -> str:
        return self.groups["running"]["output"]

    @property
    def overwrite(self) -> bool:
        return self.groups["running"].get("overwrite", False)

    @property
    def threads(self) -> int | None:
        return self.groups["running"].get("threads")

    def resolve_options(self) -> dict[str, dict[str, Any]]:
        """Fill in every setting, so that a default equals the same value given explicitly."""
        groups = {group: dict(values) for group, values in self.groups.items()}
        for method in groups.keys() & METHOD_PARAMS.keys():
            params, values = METHOD_PARAMS[method], groups[method]
            settings = {name: values[name] for name in params.get_settings() if name in values}
            values |= asdict(params.from_preset(values.pop("preset", "default"), **settings))
        return groups

    def list_inputs(self) -> list[str]:
        return [path for option, path in self._iter_values() if option.is_input]

    def list_outputs(self) -> list[str]:
        return [path for option, path in self._iter_values() if option.is_output]

    def _iter_values(self) -> Iterator[tuple[Option, Any]]:
        for group, values in self.groups.items():
            for option in (option for option in OPTION_GROUPS[group] if option.key in values):
                items = values[option.key] if option.repeatable else [values[option.key]]
                yield from ((option, item) for item in items)


def check_positive_integer(name: str, value: int) -> None:
    if not isinstance(value, int) or value < 1:
        raise CosmosError(f"{name} must be a positive integer, not {value!r}.")

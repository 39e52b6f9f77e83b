"""A method's settings, each with its default, limits and help, for the API, command and form."""

from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from .errors import CosmosError


@dataclass(frozen=True)
class Setting:
    """The description and valid values of a `Params` field. A default of None makes it optional."""

    default: Any
    kind: type
    label: str
    help: str
    limits: tuple[float, float] = (0, 100_000)
    choices: tuple[str, ...] = ()

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` as a built-in type; raise `CosmosError` if it is invalid for `name`."""
        if value is None and self.default is None:
            return None
        if self.kind is str:
            allowed = f"one of {', '.join(self.choices)}" if self.choices else "a string"
            is_valid = value in self.choices if self.choices else isinstance(value, str)
        elif self.kind is bool:
            allowed, is_valid = "True or False", value in (True, False)
        else:
            low, high = self.limits
            noun, base = ("an integer", Integral) if self.kind is int else ("a number", Real)
            allowed = f"{noun} from {low} to {high}"
            is_valid = isinstance(value, base) and low <= float(value) <= high
        if not is_valid:
            raise CosmosError(f"{name} must be {allowed}, not {value!r}.")
        return self.kind(value)


def declare_setting(default: Any, *description: Any, **options: Any) -> Any:
    return field(default=default, metadata={"setting": Setting(default, *description, **options)})


def declare_seed_setting() -> Any:
    return declare_setting(
        0, int, "Seed", "The same seed gives the same result on the CPU.", limits=(0, 2**31 - 1)
    )


@dataclass(frozen=True)
class Params:
    """Base class of settings; subclasses declare each field with `declare_setting`."""

    PAPER: ClassVar[dict[str, Any]]
    """The values of the preset "paper"."""
    OTHER_PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    def __post_init__(self) -> None:
        for name, setting in self.get_settings().items():
            object.__setattr__(self, name, setting.validate(name, getattr(self, name)))

    @classmethod
    def get_settings(cls) -> dict[str, Setting]:
        return {f.name: f.metadata["setting"] for f in fields(cls)}

    @classmethod
    def get_presets(cls) -> dict[str, dict[str, Any]]:
        return {"default": {}, "paper": cls.PAPER, **cls.OTHER_PRESETS}

    def get_changes(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults."""
        values = {name: getattr(self, name) for name in self.get_settings()}
        return {name: v for name, v in values.items() if v != self.get_settings()[name].default}

    @classmethod
    def from_preset(cls, preset: str = "default", **settings: Any) -> Self:
        """Return the values of `preset`, overridden by `settings`."""
        if preset not in (presets := cls.get_presets()):
            raise CosmosError(f"preset must be one of {', '.join(presets)}, not {preset!r}.")
        for name in settings:
            if name not in (valid_names := cls.get_settings()):
                raise CosmosError(f"There is no setting {name!r}; use {', '.join(valid_names)}.")
        return cls(**presets[preset] | settings)


PRESETS = ("default", "paper")
PRESET_HELP = "default is fast and stable; paper uses the published settings."

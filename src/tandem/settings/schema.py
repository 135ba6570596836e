"""How settings are declared, filled from a preset and validated."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self, TypeVar, dataclass_transform

import msgspec

from tandem.errors import UsageError, nearest
from tandem.settings.conversion import TOO_MANY_DIGITS, convert, has_too_many_digits
from tandem.settings.help import docstring_of, signature_of
from tandem.settings.hints import HINTS, ONLY_FOR

T = TypeVar("T")

# Counters are 32-bit inside compiled code.
Count = Annotated[int, msgspec.Meta(ge=1, le=2_000_000_000)]
Natural = Annotated[int, msgspec.Meta(ge=0, le=2_000_000_000)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


class UnusedSetting(UsageError):
    """A setting was changed that would have no effect."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def setting(
    default: T, help: str, *, live: bool = False, per_objective: bool = False, resumable: bool = False
) -> T:
    """Declare a field of a settings class.

    A field typed `Any` may hold Python objects, of which a run stores only the names.

    Args:
        default: Its value, unless the user or a preset gives another.
        help: What it means, for `--help` and `help()`.
        live: It can change during a run, and reaches losses as an array in `context.settings`.
        per_objective: A live one has a value for each objective, given in order or by name.
        resumable: It may differ when a run is resumed.

    Returns:
        A dataclass field, typed as its value.

    Example:
        class Settings(tandem.OffPolicy):
            bonus: float = tandem.setting(0.1, "The weight of a bonus.", live=True)
    """
    metadata = {"help": help, "live": live, "per_objective": per_objective, "resumable": resumable}
    return typing.cast(T, dataclasses.field(default=default, metadata=metadata))


class _FromClass:
    """A class attribute that is computed each time that it is read."""

    def __init__(self, compute: Callable[[type[Schema]], object]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type[Schema]) -> object:
        return self._compute(owner)


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, init=False)
class Schema:
    """A frozen dataclass that fills the fields it is not given from a preset, and checks them all."""

    def __init_subclass__(cls) -> None:
        written = cls.__doc__
        cls.__doc__ = written or cls.__name__  # or the dataclass would make one from the signature
        dataclasses.dataclass(cls, frozen=True, kw_only=True, init=False)
        # For `help()`. They are made when asked for, since resolving every type would slow each start.
        described: dict[str, Callable[[type[Schema]], object]] = {
            "__doc__": functools.partial(docstring_of, written=written),
            "__signature__": signature_of,
        }
        for name, describe in described.items():
            setattr(cls, name, _FromClass(describe))

    def __init__(self, **given: object) -> None:
        given = {name: self.decode(name, value) for name, value in given.items()}
        for name, value in self.filled(given).items():
            if value is dataclasses.MISSING:
                raise UsageError(f"The setting '{name}' has no default: give it a value.")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "_given", given)
        object.__setattr__(self, "_is_restored", False)
        self.validate()

    @classmethod
    def from_values(cls, given: Mapping[str, object]) -> Self:
        return cls(**given)

    @classmethod
    def filled(cls, given: dict[str, object]) -> dict[str, object]:
        """Every field's value: as given, or else from the preset, or else as declared."""
        defaults = {name: _default(field) for name, field in cls.fields().items()}
        preset = cls.preset_values(defaults | given)
        preset |= cls.dependent_values(defaults | preset | given)
        return defaults | preset | given

    @classmethod
    def restored(cls, stored: Mapping[str, object]) -> Self:
        """From saved settings, which list even the unused ones, with the defaults of their day."""
        try:
            settings = cls(**stored)
        except UnusedSetting as unused:
            return cls.restored({name: value for name, value in stored.items() if name != unused.name})
        object.__setattr__(settings, "_is_restored", True)
        return settings

    @classmethod
    def preset_values(cls, chosen: Mapping[str, object]) -> dict[str, object]:
        """Defaults that depend on the preset or the components in `chosen`."""
        return {}

    @classmethod
    def dependent_values(cls, settled: Mapping[str, object]) -> dict[str, object]:
        """Defaults that follow from settings which either the user or the preset may have chosen."""
        return {}

    def cautions(self, several_agents: bool) -> list[str]:
        """Warnings for a new run, of settings that are accepted but may not do what was meant."""
        return []

    def validate(self) -> None:
        """Refuse combinations that make no sense. Overrides call `super().validate()`."""

    def refuse_without(self, enabled: bool, needed: str, *names: str) -> None:
        """Refuse settings that were changed but would be ignored."""
        for name in () if enabled else names:
            if self.is_changed(name):
                raise UnusedSetting(
                    f"'{name}' has no effect without {needed}: set that too, or leave '{name}' out.", name
                )

    def refuse_unless_default(self, needed: str, *names: str) -> None:
        """Refuse a new run's settings that were changed, where its environment lacks what is `needed`."""
        for name in () if self.is_restored else names:
            if getattr(self, name) != self.fields()[name].default:
                raise UsageError(
                    f"'{name}' has no effect without {needed}, and this environment has none: leave it out."
                )

    def is_changed(self, name: str) -> bool:
        """Whether a setting was given a value that its preset would not have."""
        if name not in self.given:
            return False
        chosen = {field: getattr(self, field) for field in self.fields()}
        preset = self.preset_values(chosen).get(name, self.fields()[name].default)
        return chosen[name] not in (preset, self.dependent_values(chosen).get(name, preset))

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[object]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def marked(cls, mark: str) -> list[str]:
        """The names of the fields that are `live`, or `resumable`."""
        return [name for name, field in cls.fields().items() if field.metadata.get(mark)]

    @classmethod
    @functools.cache
    def types(cls) -> dict[str, object]:
        return typing.get_type_hints(cls, include_extras=True)

    @property
    def given(self) -> dict[str, object]:
        """The fields that were set explicitly, rather than by a default or the preset."""
        return dict(self.__dict__["_given"])

    @property
    def is_restored(self) -> bool:
        """Whether these are a stored run's settings, which count as given even where a preset chose them."""
        return bool(self.__dict__["_is_restored"])

    def replace(self, **changes: object) -> Self:
        changed = type(self)(**(self.given | changes))
        object.__setattr__(changed, "_is_restored", self.is_restored)
        return changed

    @classmethod
    def decode(cls, name: str, value: object) -> Any:
        """One field's value in its declared type. Text is read as a person would mean it."""
        fields = cls.fields()
        if name not in fields:
            raise UsageError(f"{cls.__name__} has no setting '{name:.80}'.{_hint(name, value, fields)}")
        kind = cls.types()[name]
        if kind is Any:
            return value
        if has_too_many_digits(value):
            raise UsageError(f"In '{name}', {TOO_MANY_DIGITS}.")
        try:
            return convert(value, kind)
        except (ValueError, TypeError) as error:
            meaning = fields[name].metadata.get("help", "")
            raise UsageError(f"'{name}' cannot be {value!r:.200}: {error}. {meaning}") from None


def _hint(name: str, value: object, known: Mapping[str, object]) -> str:
    if isinstance(value, Mapping) and known.keys() & value.keys():
        return " Give each setting by itself, not inside a section."
    if hint := (HINTS | ONLY_FOR).get(name):
        return f" {hint}"
    return nearest(name, known) or " `tandem train ALGO --help` lists those that it has."


def _default(field: dataclasses.Field[object]) -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()

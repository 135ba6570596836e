"""How settings are declared, filled from a preset and validated."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar, dataclass_transform

import msgspec

from tandem.errors import UsageError, nearest
from tandem.settings.conversion import convert
from tandem.settings.hints import HINTS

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

    `live` fields can change during a run, and reach losses as arrays; those that are `per_objective`
    are given in order or by name. `resumable` fields may differ on resuming. A field typed `Any` may
    hold Python objects, of which a run stores only the names.
    """
    metadata = {"help": help, "live": live, "per_objective": per_objective, "resumable": resumable}
    return typing.cast(T, dataclasses.field(default=default, metadata=metadata))


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, init=False)
class Schema:
    """A frozen dataclass that fills the fields it is not given from a preset, and checks them all."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True, init=False)

    def __init__(self, **given: Any) -> None:
        given = {name: self.decode(name, value) for name, value in given.items()}
        defaults = {name: _default(field) for name, field in self.fields().items()}
        preset = self.preset_values(defaults | given)
        for name, value in (defaults | preset | given).items():
            if value is dataclasses.MISSING:
                raise UsageError(f"The setting '{name}' has no default: give it a value.")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "_given", given)
        self.validate()

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """From saved settings, which list even the unused ones, with the defaults of their day."""
        try:
            return cls(**stored)
        except UnusedSetting as unused:
            return cls.restored({name: value for name, value in stored.items() if name != unused.name})

    @classmethod
    def preset_values(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that depend on the preset or the components in `chosen`."""
        return {}

    def validate(self) -> None:
        """Refuse combinations that make no sense. Overrides call `super().validate()`."""

    def refuse_without(self, enabled: bool, needed: str, *names: str) -> None:
        """Refuse settings that were changed but would be ignored."""
        chosen = {name: getattr(self, name) for name in self.fields()}
        preset = self.preset_values(chosen)
        for name in () if enabled else names:
            if name in self.given and chosen[name] != preset.get(name, self.fields()[name].default):
                raise UnusedSetting(
                    f"'{name}' has no effect without {needed}: set that too, or leave '{name}' out.", name
                )

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def marked(cls, mark: str) -> list[str]:
        """The names of the fields that are `live`, or `resumable`."""
        return [name for name, field in cls.fields().items() if field.metadata.get(mark)]

    @classmethod
    @functools.cache
    def types(cls) -> dict[str, Any]:
        return typing.get_type_hints(cls, include_extras=True)

    @property
    def given(self) -> dict[str, Any]:
        """The fields that were set explicitly, rather than by a default or the preset."""
        return dict(self.__dict__["_given"])

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.given | changes))

    @classmethod
    def decode(cls, name: str, value: Any) -> Any:
        """One field's value in its declared type. Text is read as a person would mean it."""
        fields = cls.fields()
        if name not in fields:
            raise UsageError(f"{cls.__name__} has no setting '{name:.80}'.{_hint(name, value, fields)}")
        kind = cls.types()[name]
        if kind is Any:
            return value
        try:
            return convert(value, kind)
        except (ValueError, TypeError) as error:
            meaning = fields[name].metadata.get("help", "")
            raise UsageError(f"'{name}' cannot be {value!r:.200}: {error}. {meaning}") from None


def _hint(name: str, value: Any, known: Mapping[str, Any]) -> str:
    if isinstance(value, Mapping) and known.keys() & value.keys():
        return " Give each setting by itself, not inside a section."
    if name in HINTS:
        return f" {HINTS[name]}"
    return nearest(name, known) or " `tandem train ALGO --help` lists those that it has."


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()

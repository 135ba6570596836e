"""How settings are declared, filled from a preset and validated."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar, dataclass_transform

import msgspec

from tandem.errors import UsageError, nearest

T = TypeVar("T")

# Counters are 32-bit inside compiled code.
Count = Annotated[int, msgspec.Meta(ge=1, le=2_000_000_000)]
Natural = Annotated[int, msgspec.Meta(ge=0, le=2_000_000_000)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]

_OTHER_LIBRARIES = {
    "learning_rate": "Tandem calls it 'lr'.",
    "n_steps": "On-policy decisions between updates are 'rollout_length'; n-step returns are 'n_step'.",
    "polyak": "Use 'tau', which is 1 - polyak: polyak=0.995 is tau=0.005.",
    "total_timesteps": "Tandem calls it 'steps'.",
    "discount": "Tandem calls it 'gamma'.",
    "n_envs": "Tandem calls it 'num_envs'.",
    "num_workers": "Tandem calls it 'workers'.",
    "net_arch": "Layer widths are 'hidden', e.g. hidden=(256, 256).",
    "policy_kwargs": "Layer widths are 'hidden'; your own network is 'encoder'.",
    "train_freq": "Use 'update_every' (decisions between bursts) with 'updates_per_decision'.",
    "gradient_steps": "Use 'updates_per_decision', which is gradient_steps / train_freq.",
    "target_update_interval": "Tandem calls it 'target_every', counted in updates.",
    "n_epochs": "Tandem calls it 'epochs'.",
    "ent_coef": "It is 'entropy_weight' in PPO and 'temperature' in SAC.",
    "tensorboard_log": "TensorBoard events are always written, to the folder given as 'out'.",
}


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
        dataclasses.dataclass(cls, frozen=True, kw_only=True, init=False)  # type: ignore[call-overload]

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
    def preset_values(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that depend on the preset or the components in `chosen`."""
        return {}

    def validate(self) -> None:
        """Refuse combinations that make no sense. Overrides call `super().validate()`."""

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
            hint = f" {_OTHER_LIBRARIES[name]}" if name in _OTHER_LIBRARIES else nearest(name, fields)
            raise UsageError(f"{cls.__name__} has no setting '{name}'.{hint}")
        kind = cls.types()[name]
        if kind is Any:
            return value
        try:
            return _convert(value, kind)
        except (ValueError, TypeError) as error:
            meaning = fields[name].metadata.get("help", "")
            raise UsageError(
                f"'{name}' cannot be {value!r}: {_explain(error, value, kind)}. {meaning}"
            ) from None


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _convert(value: Any, kind: Any) -> Any:
    try:
        converted = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        converted = msgspec.convert(_plain(value), kind, strict=False)
    if not _finite(converted):
        raise ValueError("expected a finite number")
    return converted


def _plain(value: Any) -> Any:
    """NumPy values and the number formats that people type, as msgspec reads them."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    text = value.strip()
    if re.fullmatch(r"[+-]?\d+(_\d+)*", text):
        return int(text)
    if re.fullmatch(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    words = {"none": None, "null": None, "true": True, "yes": True, "false": False, "no": False}
    return words.get(text.lower(), text)


def _finite(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_finite, value.values()))
    if isinstance(value, tuple):
        return all(map(_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def _explain(error: Exception, value: Any, kind: Any) -> str:
    if typing.get_origin(kind) is typing.Literal:
        return "choose from " + ", ".join(map(str, typing.get_args(kind)))
    if isinstance(value, str) and re.fullmatch(r"[+-]?\d+(,\d+)+", value.strip()):
        return "a comma is ambiguous; write decimals as 0.5, thousands as 50_000 and lists as separate items"
    text = str(error).replace("`", "").replace("array", "a list")
    return text[0].lower() + text[1:]

"""A whole sweep in one TOML, YAML or JSON file."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Mapping
from typing import Any, TypeVar

import msgspec

from tandem.builder.recipe import Recipe
from tandem.errors import UsageError, naming
from tandem.settings.common import Settings
from tandem.settings.files import read_document, read_value, setting_name, settings_from

T = TypeVar("T")
OwnSettings = dict[str, dict[str, object]]


@dataclasses.dataclass(frozen=True)
class StudyFile:
    """The arguments of `sweep`."""

    algorithms: OwnSettings
    envs: OwnSettings
    seeds: Any = 1
    vary: dict[str, list[object]] = dataclasses.field(default_factory=dict)
    score_ranges: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> StudyFile:
        document = {setting_name(key, Settings): value for key, value in read_document(path).items()}
        with naming(path):
            algorithms, envs = (own_settings(document.pop(key, None), key) for key in ("algorithms", "envs"))
            families = {name: type(Recipe.of(name).settings) for name in algorithms}
            first = next(iter(families.values()))
            seeds, vary, ranges = (document.pop(key, None) for key in ("seeds", "vary", "score_ranges"))
            return cls(
                {name: settings_from(own, families[name]) for name, own in algorithms.items()},
                {name: settings_from(own, first) for name, own in envs.items()},
                _seeds(seeds),
                _varied(_by_name(vary, "vary"), first),
                _by_name(ranges, "score_ranges"),
                settings_from(document, first),
            )

    def giving_way_to(self, names: Container[str]) -> StudyFile:
        """Without the settings that the command line gives, wherever they stand."""

        def without(values: Mapping[str, T]) -> dict[str, T]:
            return {name: value for name, value in values.items() if name not in names}

        return dataclasses.replace(
            self,
            algorithms={name: without(own) for name, own in self.algorithms.items()},
            envs={name: without(own) for name, own in self.envs.items()},
            vary=without(self.vary),
            settings=without(self.settings),
        )


def own_settings(given: object, key: str) -> OwnSettings:
    """From one name, a list of them, or each with its settings. `key` is what messages call them."""
    if isinstance(given, dict) and given:
        return {str(name): _by_name(own, name) for name, own in given.items()}
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise UsageError(f"'{key}' must be a list of names, or give each name its own settings.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"'{key}' has a name twice, '{repeated[0]}': keep one.")
    return {str(name): {} for name in names}


def _by_name(given: object, key: str) -> dict[str, Any]:
    if not isinstance(given, dict | None):
        raise UsageError(f"'{key}' must hold values by name, not {given!r:.80}.")
    return {str(name): value for name, value in (given or {}).items()}


def _seeds(given: object) -> int | list[int]:
    plain = [*map(str, given)] if isinstance(given, list) else str(1 if given is None else given)
    try:
        return msgspec.convert(plain, int | list[int], strict=False)
    except msgspec.ValidationError:
        raise UsageError(f"'seeds' must be a count or a list of seeds, not {given!r:.80}.") from None


def _varied(given: Mapping[str, object], family: type[Settings]) -> dict[str, list[object]]:
    vary = {}
    for key, values in given.items():
        if not isinstance(values, list):
            raise UsageError(f"To vary '{key}', give a list of its values, not {values!r:.80}.")
        name = setting_name(key, family)
        vary[name] = [read_value(family, name, value) for value in values]
    return vary

"""From whatever the user calls an algorithm (a name, a config or a build function) to its parts."""

from __future__ import annotations

import dataclasses
import importlib
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tandem.algorithms import FAMILIES
from tandem.builder.provenance import source_of
from tandem.envs import user_code
from tandem.errors import UsageError
from tandem.settings import names, storage
from tandem.settings.action_kinds import action_cautions
from tandem.settings.common import OffPolicy, Settings, wants_hindsight
from tandem.settings.storage import JsonObject
from tandem.storage.migrations import migrate_settings

if TYPE_CHECKING:
    from tandem.learn.actor import Actor
    from tandem.learn.algorithm import Algorithm
    from tandem.spaces.description import EnvSpaces
    from tandem.spaces.goals import GoalRules

logger = logging.getLogger("tandem")

# A name, "file.py:name", a config or its class, or a build function; within Tandem, also a settled one.
AlgorithmLike: TypeAlias = "str | Settings | type[Settings] | Callable[..., Algorithm] | Recipe"
Build = TypeVar("Build", bound=Callable[..., object])


def with_settings(settings: type[Settings]) -> Callable[[Build], Build]:
    """Give a `build(spec, key)` function settings of its own.

    Args:
        settings: A subclass of `OffPolicy` or `OnPolicy`.

    Returns:
        A decorator, after which `spec.settings` is of that class.

    Example:
        @tandem.with_settings(tandem.OnPolicy)
        def build(spec, key): ...
    """
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise UsageError("with_settings takes a subclass of tandem.OffPolicy or tandem.OnPolicy.")

    def decorate(build: Build) -> Build:
        build.settings = settings  # type: ignore[attr-defined]
        return build

    return decorate


@dataclasses.dataclass(frozen=True)
class Recipe:
    """An algorithm with its settings, before it meets an environment. Making one imports no JAX."""

    name: str
    settings: Settings
    user_build: Callable[..., object] | None = None

    @classmethod
    def of(cls, algorithm: AlgorithmLike, overrides: Mapping[str, object] | None = None) -> Recipe:
        overrides = dict(overrides or {})
        if isinstance(algorithm, Recipe):
            return algorithm.with_settings(**overrides)
        if isinstance(algorithm, type) and issubclass(algorithm, Settings):
            algorithm = algorithm()
        if isinstance(algorithm, Settings):
            settings = algorithm.replace(**overrides)
            return cls(_name_of(settings), settings)
        if isinstance(algorithm, str) and not user_code.is_reference(algorithm):
            family, fields = names.ALGORITHMS[names.canonical(algorithm)]
            return cls(names.canonical(algorithm), family.from_values(fields | overrides))
        if isinstance(algorithm, str):
            return cls.of(user_code.load_reference(algorithm), overrides)
        build = algorithm
        if not callable(build):
            raise UsageError(
                f"{algorithm!r:.80} is not an algorithm: give a name, a config such as tandem.MPO(), "
                "or a build function."
            )
        declared = getattr(getattr(build, "func", build), "settings", OffPolicy)
        return cls(storage.code_name(build), declared.from_values(overrides), build)

    @classmethod
    def stored(
        cls, description: JsonObject, settings: Mapping[str, object], algorithm: AlgorithmLike | None = None
    ) -> Recipe:
        """A saved run's recipe. `algorithm` supplies the user's own code again, and nothing else."""
        values, name = storage.from_json(settings), description["algorithm"]
        if algorithm is None and description["family"] is None:
            raise UsageError(
                f"This run's algorithm is your own code ({name}), which a run does not store. Pass it again: "
                "algorithm=build in Python, or --algorithm file.py:build on the command line."
            )
        if algorithm is None:
            family = next(
                kind for kind, _ in names.ALGORITHMS.values() if kind.__name__ == description["family"]
            )
            return cls(name, family.restored(migrate_settings(values, family.fields())))
        given = cls.of(algorithm)
        if given.family != description["family"]:
            raise UsageError(
                f"This run was made by '{name}', which the algorithm '{given.name}' cannot stand in for."
            )
        code = {
            key: value for key, value in given.settings.given.items() if storage.not_stored(values.get(key))
        }
        values = migrate_settings(values, given.settings.fields())
        return cls(name, type(given.settings).restored(values | code), given.user_build)

    @property
    def family(self) -> str | None:
        """The name of the built-in settings class, or None for the user's own algorithm."""
        return None if self.user_build else _family_of(self.settings)

    @property
    def source(self) -> dict[str, str] | None:
        """What tells the user's own algorithm from others of its name; None for a built-in one."""
        return source_of(self.user_build) if self.user_build else None

    def with_settings(self, **changes: object) -> Recipe:
        return dataclasses.replace(self, settings=self.settings.replace(**changes))

    def assemble(
        self, spaces: EnvSpaces, to_train: bool = True, goal_rules: Callable[[], GoalRules] | None = None
    ) -> Actor:
        """Build the algorithm for an environment's spaces. If it is `to_train`, try the user's code in it."""
        from tandem.builder.trial import check_parts, try_out
        from tandem.learn.actor import Actor
        from tandem.learn.algorithm import Algorithm
        from tandem.learn.demonstrated import with_flag
        from tandem.learn.learner import Learner
        from tandem.learn.seeds import Stream, key_for
        from tandem.spaces.spec import Interface
        from tandem.storage.compilation_cache import use_compilation_cache

        use_compilation_cache()
        interface = Interface(spaces, self.settings, f"'{self.name}'")
        if to_train and not self.settings.is_restored:
            # In a user's own algorithm, the same names may mean something else.
            unused = [] if self.user_build else action_cautions(self.settings, spaces.task)
            for caution in self.settings.cautions(spaces.several_agents) + unused + spaces.cautions():
                logger.warning("%s", caution)
        build = self.user_build or importlib.import_module(FAMILIES[_family_of(self.settings)]).build
        algorithm = build(interface.spec, key_for(self.settings.seed, Stream.BUILD))
        if not isinstance(algorithm, Algorithm):
            raise UsageError(
                f"'{self.name}' must return a tandem.Algorithm, but it returned {algorithm!r:.80}."
            )
        check_parts(algorithm)
        if to_train and getattr(self.settings, "demonstrations", None) is not None:
            algorithm = with_flag(algorithm)
        actor = Actor(interface, Learner(algorithm, self.settings), goal_rules, self.identity(spaces))
        if to_train and (self.user_build or getattr(self.settings, "extra_losses", None)):
            try_out(actor)
        return actor

    def identity(self, spaces: EnvSpaces) -> str | None:
        """All that an actor's programs depend on. None if they may hold the user's code, or run eagerly."""
        # The seed reaches them only through their arguments, and `eval_env` not at all.
        left_out = dict.fromkeys(("seed", "eval_env"))
        values = storage.to_json(self.settings) | left_out
        if self.user_build or wants_hindsight(self.settings) or storage.not_stored(storage.from_json(values)):
            return None
        given = sorted(self.settings.given.keys() - left_out)
        return repr((self.family, values, given, spaces.to_json())) if self.settings.jit else None


def _family_of(settings: Settings) -> str:
    kind = type(settings)
    family = next((base.__name__ for base in kind.__mro__ if base.__name__ in FAMILIES), None)
    if family is None or not kind.__module__.startswith("tandem."):
        raise UsageError(
            f"{kind.__name__} is not the config of a built-in algorithm. Pass your build function, "
            f"decorated with @tandem.with_settings({kind.__name__}), and its settings as keywords."
        )
    return family


def _name_of(settings: Settings) -> str:
    """The most specific name whose fields the settings have."""
    family = _family_of(settings)
    variants = {name: fields for name, (kind, fields) in names.ALGORITHMS.items() if kind is type(settings)}
    fitting = [
        name
        for name, fields in variants.items()
        if all(getattr(settings, key) == value for key, value in fields.items())
    ]
    return max(fitting, key=lambda name: len(variants[name]), default=family.lower())

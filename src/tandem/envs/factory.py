"""From whatever the user calls an environment (a name, a maker or an instance) to copies of it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, cast

from tandem.envs import making, user_code
from tandem.envs.adapters import atari
from tandem.envs.adapters.gymnasium_vector import GymVector
from tandem.envs.compiled import CompiledEnv
from tandem.envs.compiled_copies import CompiledCopies, Program
from tandem.envs.copies import Copies
from tandem.envs.goals import goal_rules
from tandem.envs.protocol import BatchedEnv, Opened, Seeds, Simulator
from tandem.envs.shipping import Shipment
from tandem.envs.simulators import LocalSimulators
from tandem.errors import RunError, UsageError
from tandem.process.watchdog import GRACE_SECONDS, Watch, unwatched
from tandem.settings.common import Settings
from tandem.settings.storage import code_name
from tandem.spaces.description import EnvSpaces
from tandem.spaces.goals import GoalRules
from tandem.spaces.masks import warn_of_unobeyed_masks
from tandem.spaces.spec import Interface

ONE_IN_A_PROCESS = "With subprocesses=True (--subprocesses true), each copy has a process of its own."


class EnvFactory:
    """Makes copies on demand. The first, made to learn the spaces, is not wasted: `copies` reuses it.

    A compiled environment is pure, so the first serves for all copies, and is compiled only once.
    If `settings` ask for subprocesses, an ordinary environment is never made in this process.
    A factory with no `settings` may be given their `conventions`.
    """

    def __init__(
        self,
        env: Any,
        kwargs: Mapping[str, object] | None = None,
        settings: Settings | None = None,
        conventions: making.Conventions | None = None,
    ) -> None:
        self.conventions = conventions or making.Conventions.of(settings)
        self.given = user_code.absolute(env) if isinstance(env, str) and user_code.is_reference(env) else env
        self.kwargs = dict(kwargs or {})
        self.is_instance = making.is_instance(env)
        if not (self.is_instance or isinstance(env, str) or callable(env)):
            raise UsageError(f"{env!r:.80} is not an environment: give its name, a maker or an instance.")
        if self.is_instance and self.kwargs:
            raise UsageError(
                "'env_kwargs' cannot apply to an environment that is already made: pass its maker."
            )
        self._settings = settings
        self._has_opened = False
        self._spare: Opened | None = None
        self._goal_rules: GoalRules | None = None
        self._programs: dict[Interface, Program] = {}  # kept, since every evaluation makes new copies

    @property
    def name(self) -> str | None:
        """What makes this environment again in another process, if anything does."""
        return self.given if isinstance(self.given, str) else None

    @property
    def label(self) -> str:
        return self.name or getattr(getattr(self.given, "spec", None), "id", None) or code_name(self.given)

    @property
    def is_atari(self) -> bool:
        return atari.is_game(self.given)

    def peek(self) -> Opened:
        """The first copy, which is kept for the next call of `copies`."""
        if self._spare is None:
            self._spare = self.open(0)
        return self._spare

    @functools.cached_property
    def spaces(self) -> EnvSpaces:
        return self._spaces_elsewhere or self.peek().spaces

    @property
    def in_subprocesses(self) -> bool:
        return self._spaces_elsewhere is not None

    @functools.cached_property
    def _spaces_elsewhere(self) -> EnvSpaces | None:
        if self.is_instance or not (self._settings and self._settings.subprocesses):
            return None
        from tandem.envs.subprocesses import Fault, open_elsewhere

        (found,) = open_elsewhere(self.shipment, 1, self._settings.env_timeout)
        if isinstance(found, Fault):
            raise RunError(f"The subprocess that was to make {self.label} {found.words}")
        return found

    @functools.cached_property
    def shipment(self) -> Shipment:
        """The arguments of a factory like this one, for another process."""
        return Shipment.of((self.given, self.kwargs, None, self.conventions))

    @functools.cached_property
    def is_batched(self) -> bool:
        """Whether it holds all its copies itself."""
        return not self.in_subprocesses and isinstance(self.peek(), GymVector)

    @functools.cached_property
    def fixed_count(self) -> int | None:
        """How many copies there must be, if `num_envs` has no say."""
        if self.is_batched and isinstance(first := self.peek(), GymVector):
            return first.count
        return 1 if self.is_instance and not self.compiled else None

    @functools.cached_property
    def compiled(self) -> bool:
        """Whether it is written in JAX, so that it can run inside the compiled loop."""
        return not self.in_subprocesses and isinstance(self.peek(), CompiledEnv)

    @functools.cached_property
    def defaults(self) -> Mapping[str, object]:
        """The settings that its package implies, such as which observations are the critic's."""
        if self.conventions.preprocesses(self.given, self.kwargs):
            return atari.DEFAULTS
        first = None if self.in_subprocesses else self.peek()
        return first.defaults if isinstance(first, GymVector | CompiledEnv) else {}

    def goal_rules(self) -> GoalRules:
        """The first copy's, which is made here even with subprocesses. They must be pure, to outlive it."""
        if self._goal_rules is None:
            self._goal_rules = goal_rules(self.peek().env, self.compiled)
            if self.in_subprocesses:
                self.release()
        return self._goal_rules

    def open(self, index: int) -> Opened:
        try:
            opened = making.adapt(self.given if self.is_instance else self._make(index), self.conventions)
        except Exception as error:
            if self._has_opened:
                error.add_note(f"The environment could be made once, but not again. {ONE_IN_A_PROCESS}")
            raise
        self._has_opened = True
        return opened

    def program(self, interface: Interface) -> Program:
        """Of a compiled environment."""
        env = self.peek()
        assert isinstance(env, CompiledEnv)
        if interface not in self._programs:
            self._programs[interface] = Program(env, interface)
        return self._programs[interface]

    def copies(
        self,
        interface: Interface,
        count: int,
        seeds: Seeds,
        first_index: int = 0,
        watch: Watch = unwatched,
        retry: bool = False,
    ) -> BatchedEnv:
        """`count` copies, or `fixed_count` if there is one, whose `env_index` starts at `first_index`.

        `watch` puts a time limit on making them, and on every call to a Python environment. With `retry`,
        an episode that a subprocess loses is played again.
        """
        if self.in_subprocesses:
            from tandem.envs.subprocesses import Subprocesses

            warn_of_unobeyed_masks(interface, self.spaces)
            indices = range(first_index, first_index + count)
            return Copies(Subprocesses(self.shipment, indices, interface, watch), interface, seeds, retry)
        return watch(self._copies, count * GRACE_SECONDS)(interface, count, seeds, first_index, watch)

    def _copies(
        self, interface: Interface, count: int, seeds: Seeds, first_index: int, watch: Watch
    ) -> BatchedEnv:
        first = self._spare if self._spare is not None and first_index == 0 else self.open(first_index)
        if isinstance(first, CompiledEnv):
            return CompiledCopies(self.program(interface), count, seeds)
        warn_of_unobeyed_masks(interface, first.spaces)
        if first is self._spare:
            self._spare = None
        if isinstance(first, GymVector):
            return first.connect(interface, seeds, watch)
        others = [] if self.is_instance else [self.open(first_index + i) for i in range(1, count)]
        simulators = cast(list[Simulator], [first, *others])
        if any(other.env is simulators[0].env for other in simulators[1:]):
            raise UsageError(
                "The environment's maker returns one object each time: make a new one, or set num_envs=1."
            )
        return Copies(LocalSimulators(simulators, interface, watch), interface, seeds)

    def release(self, envs: BatchedEnv | Opened | None = None) -> None:
        """Close `envs` and any unused first copy. An instance is the user's to close."""
        for opened in (envs, self._spare):
            if opened is not None and not self.is_instance:
                opened.close()
        if not isinstance(self._spare, CompiledEnv):
            self._spare = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_spare": None, "_programs": {}, "_goal_rules": None}

    def _make(self, index: int) -> Any:
        maker = making.maker_of(self.given, self.kwargs, self.conventions)
        try:
            return maker(**making.arguments_for(maker, self.kwargs, index))
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) and "required" not in str(error):
                raise
            raise UsageError(f"{self.label} cannot be made with env_kwargs={self.kwargs}: {error}") from error

"""What an adapter provides: one copy of an environment, and several copies stepped together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from tandem.envs.adapters.mask_method import layers
from tandem.envs.calls import Call
from tandem.errors import UsageError, nearest
from tandem.spaces.description import EnvSpaces
from tandem.spaces.spec import Interface
from tandem.types import Episode, RawStep, Tree

# (copy, how many episodes it has started) to the next episode's seed, or to None to leave the copy idle.
Seeds = Callable[[int, int], int | None]


class BatchStep(NamedTuple):
    """What one step of all the copies gave."""

    step: RawStep  # [copies] packed
    written: np.ndarray  # [copies] false where a copy did not move, and `step` repeats its last
    steps: int  # environment steps taken, counting action repeats
    episodes: list[tuple[int, Episode]]  # those that just ended, each with its copy


class BatchedEnv(Protocol):
    """Copies that reset themselves: one whose episode has ended ignores its action and starts the next."""

    count: int

    @property
    def needs_action(self) -> bool:
        """False if the next step will only show first observations, whatever it is given."""

    def step(self, action: Tree) -> BatchStep:
        """`action` [copies] is in the policy's units. The first call resets every copy."""

    def call(self, call: Call) -> list[object]:
        """Call a method of every copy, and return the results."""

    def close(self) -> None: ...


class Opened(Protocol):
    """A freshly made environment, of whatever package, before the settings have been applied to it."""

    env: Any

    @property
    def spaces(self) -> EnvSpaces: ...

    def close(self) -> None: ...


class Simulator:
    """One copy of an ordinary Python environment. `connect` comes before the first `reset`."""

    env: Any
    spaces: EnvSpaces
    length: int  # environment steps in the present episode

    def connect(self, interface: Interface) -> None:
        raise NotImplementedError

    def reset(self, seed: int) -> RawStep:
        """Packed and unbatched, as is `step`'s result. `action` is left None for the caller to fill."""
        raise NotImplementedError

    def step(self, action: Tree) -> RawStep:
        """One decision, in the environment's units, held for `action_repeat` steps."""
        raise NotImplementedError

    def episode(self) -> Episode:
        """The episode so far."""
        raise NotImplementedError

    def render(self) -> np.ndarray | None:
        return self.env.render()

    def call(self, call: Call) -> object:
        """Call a method of the environment or of one of its wrappers."""
        method, args, kwargs = call
        for layer in layers(self.env):
            if hasattr(layer, method):
                return getattr(layer, method)(*args, **kwargs)
        names = {name for layer in layers(self.env) for name in dir(layer)}
        raise UsageError(f"The environment has no method '{method}'.{nearest(method, names)}")

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

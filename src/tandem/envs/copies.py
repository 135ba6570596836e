"""Several copies of a Python environment, stepped one after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tandem.envs.simulator import Seeds, Simulator, Tick
from tandem.spaces.spec import Interface
from tandem.types import TimeStep, Tree


class Copies:
    def __init__(self, simulators: Sequence[Simulator], interface: Interface, seeds: Seeds) -> None:
        self.simulators, self.count = simulators, len(simulators)
        self._codec, self._seeds = interface.codec, seeds
        self._started = [0] * self.count
        self._latest = [interface.codec.blank()._replace(action=None)] * self.count
        for simulator in simulators:
            simulator.connect(interface)

    def step(self, action: Tree) -> Tick:
        raw_action = self._codec.to_env(action)
        written, steps, episodes = np.ones(self.count, bool), 0, []
        for index, simulator in enumerate(self.simulators):
            if self._latest[index].alive:
                before = simulator.length
                self._latest[index] = simulator.step(_row(raw_action, index))
                steps += simulator.length - before
                if not self._latest[index].alive:
                    episodes.append((index, simulator.episode()))
            elif (seed := self._seeds(index, self._started[index])) is not None:
                self._latest[index] = simulator.reset(seed)
                self._started[index] += 1
            else:
                written[index] = False
        return Tick(stack_steps(self._latest, action), written, steps, episodes)

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return [simulator.call(method, args, kwargs) for simulator in self.simulators]

    def close(self) -> None:
        for simulator in self.simulators:
            simulator.close()


def _row(action: Tree, index: int) -> Tree:
    """One copy's action. A scalar Box gets an array with no axes, as its space demands."""
    if isinstance(action, dict):
        return {team: actions[index] for team, actions in action.items()}
    return action[index, ...] if action.dtype.kind == "f" else action[index]


def stack(trees: Sequence[Tree]) -> Tree:
    """Equal pytrees as one, with a new first axis."""
    columns = zip(*map(jax.tree.leaves, trees), strict=True)
    return jax.tree.structure(trees[0]).unflatten([np.array(column) for column in columns])


def stack_steps(steps: Sequence[TimeStep], action: Tree) -> TimeStep:
    """Unbatched steps as one, with `action` as what led to each, or zeros where an episode starts."""
    step: TimeStep = stack(steps)
    if step.first.any():
        action = jax.tree.map(
            lambda a: np.where(step.first.reshape(-1, *(1,) * (a.ndim - 1)), a.dtype.type(0), a), action
        )
    return step._replace(action=action)

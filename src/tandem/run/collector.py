"""Rollouts from ordinary environments, by a Python loop around the compiled policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from tandem.envs.copies import stack
from tandem.envs.source import EnvSource
from tandem.errors import RunError
from tandem.learn.parameters import by_name
from tandem.run.actor import Actor, Weights, repeated
from tandem.run.compilation import Compiled
from tandem.run.seeds import Stream, key_for, seed_for
from tandem.types import Episode, Rollout, Row, TimeStep, Tree


class Harvest(NamedTuple):
    rollout: Rollout
    episodes: list[Episode]
    metrics: dict[str, float]  # about the collecting itself, such as restarts


class Collector(Protocol):
    columns: int

    def collect(self, weights: Weights, ticks: int) -> Harvest: ...

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]: ...

    def close(self) -> None: ...


class LocalCollector:
    """`index` tells one collector's random streams and `env_index` values from another's."""

    def __init__(self, actor: Actor, source: EnvSource, index: int = 0) -> None:
        settings, self._source = actor.settings, source
        offset = index * settings.num_envs

        def episode_seed(copy: int, episode: int) -> int:
            return seed_for(settings.seed, Stream.TRAINING_EPISODES, offset + copy, episode)

        self.envs = source.copies(actor.interface, settings.num_envs, episode_seed, offset)
        self.columns, self.steps = self.envs.count, 0
        self._explore = Compiled(actor.explore, settings)
        self._state = actor.initial_state(self.columns, key_for(settings.seed, Stream.EXPLORE, index))
        self._step: TimeStep = repeated(actor.codec.blank(), self.columns)

    def collect(self, weights: Weights, ticks: int) -> Harvest:
        rows, written, episodes, before = [], [], [], self.steps
        for _ in range(ticks):
            action, extras, state = self._explore(weights, self._step, self._state)
            action = jax.tree.map(np.asarray, action)
            require_finite({"action": action}, "The policy", self.steps)
            tick = self.envs.step(action)
            self.steps += tick.steps
            require_finite(tick.step, "The environment", self.steps)
            self._step = hold(tick.written, tick.step, self._step)
            self._state = state._replace(carry=hold(tick.written, state.carry, self._state.carry))
            rows.append(Row(self._step, self._state.carry, extras))
            written.append(tick.written)
            episodes += [episode for _, episode in tick.episodes]
        return Harvest(Rollout(stack(rows), np.array(written), np.int32(self.steps - before)), episodes, {})  # type: ignore[arg-type]

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self.envs.call(method, args, kwargs)

    def close(self) -> None:
        self._source.release(self.envs)


def hold(moved: np.ndarray, new: Tree, old: Tree) -> Tree:
    """`new` for the copies that moved, and `old` for those that are still to act on their last step."""
    if moved.all():
        return new
    return jax.tree.map(lambda a, b: np.where(moved.reshape(-1, *(1,) * (a.ndim - 1)), a, b), new, old)


def require_finite(values: Tree, source: str, step: int) -> None:
    if all(leaf.dtype.kind != "f" or np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        return
    name, leaf = next(item for item in by_name(values).items() if not np.isfinite(item[1]).all())
    field = name.replace("observation.observation", "observation").replace("state.observation", "observation")
    raise RunError(f"{source} gave {leaf[~np.isfinite(leaf)][0]} in '{field}' at step {step}.")

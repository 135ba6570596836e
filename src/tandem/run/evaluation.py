"""Playing whole episodes with the deterministic policy, on environments and seeds of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tandem.envs.simulator import Envs
from tandem.envs.source import EnvSource
from tandem.errors import UsageError
from tandem.run.actor import Actor, Weights, repeated
from tandem.run.collector import hold, require_finite
from tandem.run.compilation import Compiled
from tandem.run.seeds import Stream, seed_for
from tandem.types import Episode

_LONGEST_EPISODE = 200_000
_MOST_COMPILED_COPIES = 256


class Evaluator:
    """Episode i has the same seed however many copies play, and every one is played to its end.

    Taking the first to finish instead would favour short episodes.
    """

    def __init__(self, actor: Actor, source: EnvSource) -> None:
        self._actor, self._source = actor, source
        self._exploit = Compiled(actor.exploit, actor.settings)
        require_same_spaces(actor, source)

    def play(
        self,
        weights: Weights,
        episodes: int,
        seed: int,
        stream: Stream,
        watch: Callable[[Envs], None] | None = None,
        first: int = 0,
    ) -> list[Episode]:
        """Play the episodes numbered from `first`. With `watch`, on one copy, calling it after each step."""
        most = (
            1 if watch else _MOST_COMPILED_COPIES if self._source.compiled else self._actor.settings.num_envs
        )
        count = self._source.fixed_count or -(-episodes // -(-episodes // most))

        def episode_seed(copy: int, started: int) -> int | None:
            index = started * count + copy
            return seed_for(seed, stream, first + index) if index < episodes else None

        envs = self._source.copies(self._actor.interface, count, episode_seed)
        try:
            return self._play(envs, weights, episodes, watch)
        finally:
            self._source.release(envs)

    def _play(
        self, envs: Envs, weights: Weights, episodes: int, watch: Callable[[Envs], None] | None
    ) -> list[Episode]:
        step, carry = repeated((self._actor.codec.blank(), self._actor.blank_carry()), envs.count)
        finished: dict[int, Episode] = {}
        ended, steps, since_an_end = [0] * envs.count, 0, 0
        while len(finished) < episodes:
            action, next_carry = self._exploit(weights, step, carry)
            action = jax.tree.map(np.asarray, action)
            require_finite({"action": action}, "In evaluation, the policy", steps)
            tick = envs.step(action)
            steps, since_an_end = steps + tick.steps, since_an_end + 1
            require_finite(tick.step, "In evaluation, the environment", steps)
            step, carry = hold(tick.written, (tick.step, next_carry), (step, carry))
            if watch:
                watch(envs)
            for copy, episode in tick.episodes:
                if (index := ended[copy] * envs.count + copy) < episodes:
                    finished[index], since_an_end = episode, 0
                ended[copy] += 1
            if since_an_end > _LONGEST_EPISODE:
                raise UsageError(
                    f"An evaluation episode has not ended after {_LONGEST_EPISODE:,} decisions. Give the "
                    "environment a time limit (gymnasium.wrappers.TimeLimit), or set eval_every=0."
                )
        return [finished[index] for index in range(episodes)]


def require_same_spaces(actor: Actor, source: EnvSource) -> None:
    trained, found = actor.interface.spaces, source.spaces
    if list(found.agents) != list(trained.agents) or found.reward_size != trained.reward_size:
        raise UsageError(
            f"{source.label} has other agents or rewards than those that the policy was trained with."
        )
    for name, agent in trained.agents.items():
        if found.agents[name].action != agent.action:
            raise UsageError(
                f"{source.label} has the actions {found.agents[name].action}, but the policy was trained "
                f"for {agent.action}. Evaluate it on an environment with the same spaces."
            )


def means(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean of each return, of the length and of each `info` value."""
    rows = [{**episode.returns, "length": episode.length, **episode.info} for episode in episodes]
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def summarize(episodes: Sequence[Episode], objectives: Sequence[str]) -> dict[str, Any]:
    """What `tandem eval --json` prints. With several objectives, each return is a list in their order."""
    several = len(objectives) > 1
    names = [f"return/{name}" for name in objectives] if several else ["return"]
    table = np.array([[episode.returns[name] for name in names] for episode in episodes])
    returns = table if several else table[:, 0]
    return {
        "mean_return": returns.mean(0).tolist(),
        "std_return": returns.std(0).tolist(),
        "returns": returns.tolist(),
        **({"objectives": list(objectives)} if several else {}),
        "lengths": [episode.length for episode in episodes],
        "means": means(episodes),
    }

"""Between cycles: has the normalisers judge a rollout's unusual values, and tells the user of glitches."""

from __future__ import annotations

import functools
import logging

import jax
import numpy as np

from tandem.learn.compilation import Compiled
from tandem.learn.cycle import Cycle, TrainState, with_non_trainable
from tandem.learn.normalizers import Statistics, for_each_array, reward_streams
from tandem.learn.outliers import Glitch, review_observations, review_rewards
from tandem.spaces.spec import value_endings
from tandem.types import Array, RawStep, T, Tree

logger = logging.getLogger("tandem")


class Reviewer:
    """For rollouts of `ticks` steps, by default the feed's."""

    def __init__(self, cycle: Cycle, ticks: int | None = None) -> None:
        self._actor = cycle.actor
        self._latest = Compiled(lambda store: cycle.feed.latest(store, ticks), cycle.settings)

    def review(self, state: TrainState) -> TrainState:
        """`state` once its latest rollout has been reviewed. Most need no review, and leave it as it is."""
        due = {kind: bool(flag) for kind, flag in state.statistics.unreviewed.items()}
        if not any(due.values()):
            return state
        rows, written = jax.tree.map(np.array, self._latest(state.store))
        taken = np.cumsum((written & ~rows.first).sum(1)) * self._actor.settings.action_repeat
        steps = np.maximum(int(np.array(state.learner.non_trainable.steps)) - taken[-1] + taken, 0)
        statistics = state.statistics
        if due["observations"]:
            moments, statistics = self._observations(
                state.learner.non_trainable.moments, statistics, rows, written, steps
            )
            state = with_non_trainable(state, moments=moments)
        if due["rewards"]:
            statistics = self._rewards(
                state.learner.non_trainable.return_peaks, statistics, rows, written, steps
            )
        done = _like(statistics.unreviewed, dict.fromkeys(due, False))
        return state._replace(statistics=statistics._replace(unreviewed=done))

    def _observations(
        self, moments: Tree, statistics: Statistics, rows: RawStep, written: Array, steps: np.ndarray
    ) -> tuple[Tree, Statistics]:
        old = moments, statistics.spreads, statistics.watches
        measured = self._actor.codec.measured(rows, written)
        results = for_each_array(
            functools.partial(review_observations, steps=steps), *jax.tree.map(np.array, old), measured
        )
        *new, glitches = (
            for_each_array(lambda _, result, i=i: result[i], moments, results) for i in range(4)
        )
        if self._actor.interface.spec.teams:
            by_team = glitches["teams"] | {"": glitches["state"]}
        else:
            by_team = {"": glitches}
        found = [
            (name, team, glitch) for team, by_array in by_team.items() for name, glitch in by_array.items()
        ]
        for name, team, glitch in _distinct(found):
            logger.warning(
                "%s, far outside its range so far. Such values are clipped for the networks, and "
                "left out of the statistics unless they last. Check that sensor.",
                self._reading(name, team, glitch),
            )
        moments, spreads, watches = _like(old, tuple(new))
        return moments, statistics._replace(spreads=spreads, watches=watches)

    def _reading(self, name: str, team: str, glitch: Glitch) -> str:
        logs = self._actor.interface.spaces.logs
        if logs and logs.observations and name == "observation":
            fact = f"'{logs.observations[glitch.entry]}' held {glitch.value:.6g}"
            return f"In the logs, {fact}" if logs.offline else f"At step {glitch.step}, {fact}"
        return f"{_fact(name, team, glitch)} in entry {glitch.entry}"

    def _rewards(
        self, peaks: Tree, statistics: Statistics, rows: RawStep, written: Array, steps: np.ndarray
    ) -> Statistics:
        old = jax.tree.map(np.array, (statistics.rewards, statistics.largest_rewards))
        results = jax.tree.map(
            lambda _, history, largest, stream: review_rewards(history, largest, stream, steps),
            peaks,
            *old,
            reward_streams(rows, written),
        )
        by_team = results["teams"] | {"": results["reward"]}
        advice = (
            "It is held to a bound until more like it have been seen. If it is a glitch, mend it, since one "
            "that recurs counts in full."
            if self._actor.settings.normalize_returns
            else "If it is a glitch, set normalize_returns=True, which outlasts it."
        )
        endings = value_endings(self._actor.interface.spec)
        for name, team, glitch in _distinct(
            [("reward", team, result[1]) for team, result in by_team.items()]
        ):
            ending = endings[glitch.entry]
            field = ending[1:] if ending.startswith("/cost/") else name + ending.replace("/", ".", 1)
            logger.warning("%s, far beyond every other. %s", _fact(field, team, glitch), advice)
        largest = jax.tree.map(lambda _, result: result[0], peaks, results)
        return statistics._replace(largest_rewards=_like(statistics.largest_rewards, largest))


def _distinct(found: list[tuple[str, str, Glitch | None]]) -> list[tuple[str, str, Glitch]]:
    """One agent's glitch shows in the team's reward, or in the global state, too."""
    glitches = [(name, team, glitch) for name, team, glitch in found if glitch]
    agents_steps = {glitch.step for _, team, glitch in glitches if team}
    return [
        (name, team, glitch) for name, team, glitch in glitches if team or glitch.step not in agents_steps
    ]


def _fact(name: str, team: str, glitch: Glitch) -> str:
    owner = f" of the team '{team}'" if team else ""
    return f"At step {glitch.step}, '{name}'{owner} held {glitch.value:.6g}"


def _like(old: T, new: object) -> T:
    """`new` on the device with the types of `old`, so that nothing is compiled again."""
    arrays = jax.tree.map(lambda leaf, value: np.array(value, leaf.dtype), old, new)
    return jax.device_put(arrays, may_alias=False)

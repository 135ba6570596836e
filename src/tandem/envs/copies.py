"""Several copies of a Python environment that reset themselves, and the journal by which they resume."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Iterable, Sequence
from typing import TypedDict

import jax
import numpy as np

from tandem.envs.calls import Call
from tandem.envs.protocol import BatchStep, Seeds
from tandem.envs.simulators import Simulators
from tandem.spaces.nesting import row_at
from tandem.spaces.spec import Interface
from tandem.types import RawStep, Tree, select, stack

# A longer episode is not put back on resuming, so that one which never ends does not fill memory.
_MOST_ACTIONS_KEPT = 250_000


class JournalTimes(TypedDict):
    """When things happened, counted in steps of all the copies."""

    now: int
    began: list[int]  # each copy's present episode
    started: list[int]  # how many episodes each copy has
    calls: list[int]


class Copies:
    """Once marked, they keep the actions of the episodes in progress, from which others can be brought to
    the same state.

    After a restart, a copy that trains starts its next episode. With `retry`, it plays the lost one again.
    """

    needs_action = True

    def __init__(
        self, simulators: Simulators, interface: Interface, seeds: Seeds, retry: bool = False
    ) -> None:
        self.simulators, self.count = simulators, simulators.count
        self._codec, self._seeds, self._retry = interface.codec, seeds, retry
        self._blank = interface.codec.blank()._replace(action=None)
        self._latest = [self._blank] * self.count
        self._times = JournalTimes(now=0, began=[0] * self.count, started=[0] * self.count, calls=[])
        self._marked: JournalTimes | None = None
        self._actions: collections.deque[Tree] = collections.deque(maxlen=_MOST_ACTIONS_KEPT)

    def step(self, action: Tree) -> BatchStep:
        raw_action = self._codec.to_env(action)
        actions = {index: row_at(raw_action, index) for index, step in enumerate(self._latest) if step.alive}
        seeds = self._begin_episodes(index for index in range(self.count) if index not in actions)
        moved = self.simulators.move(actions, seeds)
        while lost := sorted((actions.keys() | seeds.keys()) - moved.keys()):
            for index in lost if self._retry else ():
                self._times["started"][index] -= 1
            moved |= self.simulators.move({}, self._begin_episodes(lost))
        written = np.zeros(self.count, bool)
        steps, episodes = 0, []
        for index, (step, taken, episode) in moved.items():
            self._latest[index], written[index] = step, True
            steps += taken
            if episode is not None:
                episodes.append((index, episode))
        self._times["now"] += 1
        if self._marked:
            self._actions.append(_copy(action))
        return BatchStep(with_action(stack(self._latest), action), written, steps, episodes)

    def _begin_episodes(self, copies: Iterable[int]) -> dict[int, int]:
        """The seeds of those that have another episode to play."""
        times, seeds = self._times, {}
        for index in copies:
            if (seed := self._seeds(index, times["started"][index])) is not None:
                seeds[index] = seed
                times["started"][index] += 1
                times["began"][index] = times["now"]
        return seeds

    def call(self, call: Call) -> list[object]:
        results = self.simulators.call(call)
        self._times["calls"].append(self._times["now"])
        return results

    def mark(self) -> None:
        """Until the next mark, `journal` leaves out any steps after this moment."""
        times = self._times
        for _ in range(len(self._actions) - times["now"] + min(times["began"])):
            self._actions.popleft()
        # The list of calls is shared, since they come between rollouts and are never left out.
        self._marked = times | {"began": list(times["began"]), "started": list(times["started"])}

    def journal(self) -> tuple[Tree, JournalTimes]:
        """The latest actions [steps, copies], or None if there are none, and when each thing happened."""
        assert self._marked is not None
        count = max(len(self._actions) - self._times["now"] + self._marked["now"], 0)
        actions = list(self._actions)[:count]
        return stack(actions) if actions else None, copy.deepcopy(self._marked)

    def replay(self, actions: Tree, times: JournalTimes, calls: Sequence[Call], expected: RawStep) -> int:
        """Repeat a journal, and its calls, on unused copies. Returns how many did not reach `expected`.

        Those start their next episode, as do all if `actions` is None.
        """
        self._times = copy.deepcopy(times)
        waiting = collections.deque(zip(times["calls"], calls, strict=True))
        count = 0 if actions is None else len(jax.tree.leaves(actions)[0])
        for row, tick in enumerate(range(times["now"] - count, times["now"] + 1)):
            while waiting and waiting[0][0] <= tick:
                _, call = waiting.popleft()
                self.simulators.call(copy.deepcopy(call))
            if row < count:
                self._actions.append(jax.tree.map(operator.itemgetter(row), actions))
                self._repeat(tick, self._codec.to_env(_copy(self._actions[-1])))
        lost = 0
        for index, step in enumerate(self._latest):
            saved = jax.tree.map(operator.itemgetter(index), expected._replace(action=None))
            if not all(map(np.array_equal, jax.tree.leaves(step), jax.tree.leaves(saved))):
                self._latest[index] = self._blank
                lost += bool(saved.alive)
        self.mark()
        return lost

    def _repeat(self, tick: int, raw_action: Tree) -> None:
        actions, seeds = {}, {}
        for index in range(self.count):
            if tick == self._times["began"][index]:
                seed = self._seeds(index, self._times["started"][index] - 1)
                assert seed is not None
                seeds[index] = seed
            elif self._latest[index].alive:
                actions[index] = row_at(raw_action, index)
        # An episode that has gone another way may refuse the old action.
        moved = self.simulators.move(actions, seeds, forgiving=True)
        for index in actions.keys() | seeds.keys():
            self._latest[index] = moved[index].step if index in moved else self._blank

    def close(self) -> None:
        self.simulators.close()


def _copy(action: Tree) -> Tree:
    return action.copy() if isinstance(action, np.ndarray) else jax.tree.map(np.copy, action)


def with_action(step: RawStep, action: Tree) -> RawStep:
    """Steps [copies] with `action` as what led to each, or zeros where an episode starts."""
    return step._replace(action=select(~step.first, action, xp=np) if step.first.any() else action)

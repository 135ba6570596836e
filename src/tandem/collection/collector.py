"""Rollouts from ordinary environments, by a Python loop around the compiled policy."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from tandem.collection.exploring import compiled_explore
from tandem.collection.source import Experience, Snapshot, Source, join_snapshots, split_snapshot
from tandem.collection.turns import Pending, Turns
from tandem.envs.adapters.gymnasium_vector import GymVector
from tandem.envs.calls import Call
from tandem.envs.copies import Copies
from tandem.envs.factory import EnvFactory
from tandem.envs.protocol import BatchedEnv, BatchStep
from tandem.errors import RunError
from tandem.learn.actor import Actor, ActorState, Weights
from tandem.learn.compilation import Compiled
from tandem.learn.cycle import blank_row
from tandem.learn.seeds import Stream, key_for, seed_for
from tandem.learn.self_play import SelfPlay, without_rivals
from tandem.process.watchdog import Watch, unwatched
from tandem.storage.arrays import from_arrays, to_arrays
from tandem.trees import by_name
from tandem.types import RawStep, Rollout, Row, T, Tree, on_cpu, repeated, select, stack

_MOST_ROUNDS_A_ROW = 4

# Gives the action, what is recorded beside it, and the next state.
Act = Callable[[RawStep, ActorState], tuple[Tree, Tree, ActorState]]


class Stepped(NamedTuple):
    """One decision of all the copies."""

    result: BatchStep
    step: RawStep  # what each copy is to act on next
    state: ActorState
    extras: Tree


def act_and_step(
    envs: BatchedEnv,
    act: Act,
    step: RawStep,
    state: ActorState,
    blame: tuple[str, str] | None = ("The policy", "The environment"),
    steps: int = 0,
) -> Iterator[Stepped]:
    """The one Python loop around environments. It runs for as long as it is read.

    With `blame`, a NaN or infinity stops it. The error says who gave it, at a step counted from `steps`.
    """
    action = None
    while True:
        if action is None or envs.needs_action:
            action, extras, next_state = act(step, state)
            action = jax.tree.map(np.asarray, action)
            if blame:
                require_finite({"action": action}, blame[0], steps)
        else:
            next_state = state
        result = envs.step(action)
        steps += result.steps
        if blame:
            require_finite(result.step, blame[1], steps)
        if result.written.all():
            step, state = result.step, next_state
        else:  # a copy that did not move is still to act on its last step
            step = select(result.written, result.step, step, np)
            state = next_state._replace(carry=select(result.written, next_state.carry, state.carry, np))
        yield Stepped(result, step, state, extras)


def where_it_acts(arrays: T, factory: EnvFactory) -> T:
    """For a few Python environments that is the CPU: on a GPU, every decision would queue behind learning."""
    if on_cpu() or factory.is_batched:
        return arrays
    try:
        return jax.device_put(arrays, jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return arrays


class LocalCollector(Source):
    """`index` tells one collector's random streams and `env_index` values from another's."""

    def __init__(self, actor: Actor, factory: EnvFactory, index: int = 0, watch: Watch = unwatched) -> None:
        settings = actor.settings
        self._actor, self._factory, self._index = actor, factory, index
        self._life: list[int] = []  # tells this collector's streams from those of any that it replaces
        self.envs = factory.copies(
            actor.interface, settings.num_envs, self._seed, index * settings.num_envs, watch
        )
        self.columns = self.envs.count
        self.steps = 0
        self._self_play = self_play = SelfPlay.of(actor)
        self._pool = self_play.empty_pool() if self_play else None
        self._explore = (
            Compiled(self_play.explore, settings) if self_play else compiled_explore(actor, self.columns)
        )
        self._state = actor.initial_state(self.columns, key_for(settings.seed, Stream.EXPLORE, index))
        self._state = self._state._replace(rivals=self_play.no_rivals(self.columns) if self_play else None)
        self._step = repeated(actor.codec.blank(), self.columns)
        self._pending = self._no_turns() if actor.interface.spaces.turn_based else None
        self._mark()

    def collect(self, weights: Weights, ticks: int) -> Experience:
        pool = self._self_play.with_latest(self._pool, weights) if self._self_play and self._pool else None
        known = where_it_acts(jax.device_put((pool, weights)) if pool else (weights,), self._factory)
        explore = functools.partial(self._explore, *known)
        state = where_it_acts(self._state, self._factory)  # or a new one would compile `explore` again
        loop = act_and_step(self.envs, explore, self._step, state, steps=self.steps)
        if self._pending is None:
            (decisions, rows, written), pending = _gather(loop, ticks), None
        else:
            decisions, rows, written, pending = _gather_turns(loop, ticks, self._step, self._pending)
        results = [decision.result for decision in decisions]
        steps = sum(result.steps for result in results)
        episodes = [episode for result in results for _, episode in result.episodes]
        # Nothing that `snapshot` reads has changed until now, when the rollout is whole.
        self._step, self._state = decisions[-1].step, decisions[-1].state
        self._pool, self._pending = pool, pending
        self.steps += steps
        self._mark()
        restarts = self.envs.simulators.restarts if isinstance(self.envs, Copies) else 0
        metrics: dict[str, float] = {"subprocesses/restarts": restarts} if restarts else {}
        return Experience(Rollout(rows, written, np.array(steps, np.int32)), episodes, metrics)

    def call(self, call: Call) -> list[object]:
        return self.envs.call(call)

    def snapshot(self) -> Snapshot:
        actions, times = self.envs.journal() if isinstance(self.envs, Copies) else (None, None)
        game = {"pool": self._pool, "turns": self._pending}
        arrays = to_arrays({"state": self._state, "step": self._step, "actions": actions, **game})
        return join_snapshots([Snapshot(arrays, {"times": times, "steps": self.steps, "life": self._life})])

    def resume(self, snapshot: Snapshot | None, calls: Sequence[Call], steps: int) -> int:
        saved = next(iter(split_snapshot(snapshot)), None)
        if saved and self._pool:
            self._pool = from_arrays(self._pool, saved.arrays, "pool")
        if saved is None or saved.description["times"] is None or not isinstance(self.envs, Copies):
            self.start_afresh([steps], calls)
            return self.columns if saved else 0
        arrays, description = saved
        self._state = from_arrays(self._state, arrays, "state")
        self._step = from_arrays(self._step, arrays, "step")
        if self._pending:
            self._pending = from_arrays(self._no_turns(len(arrays["turns.rows.step.first"])), arrays, "turns")
        self._life, self.steps = description["life"], description["steps"]
        actions, blank = None, self._actor.codec.blank().action
        names = list(by_name({"actions": blank}))
        if self._actor.settings.replay_episodes and names[0] in arrays:
            actions = jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in names])
        times = description["times"]
        times = times | {"calls": times["calls"][: len(calls)]}  # those of a callback that failed are undone
        return self.envs.replay(actions, times, calls, self._step)

    def start_afresh(self, life: Sequence[int], calls: Sequence[Call]) -> None:
        """Before the first `collect`: take up random streams that are new to the run, and repeat calls."""
        self._life, self.steps = list(life), life[0]
        key = key_for(self._actor.settings.seed, Stream.EXPLORE, self._index, *life)
        self._state = self._state._replace(key=key)
        if isinstance(self.envs, GymVector):
            self.envs.reseed(self._seed)
        for call in calls:
            self.call(copy.deepcopy(call))

    def close(self) -> None:
        self._factory.release(self.envs)

    def _no_turns(self, room: int = 0) -> Pending:
        return Pending.empty(blank_row(self._actor), self.columns, room)

    def _mark(self) -> None:
        if isinstance(self.envs, Copies):
            self.envs.mark()

    def _seed(self, column: int, episode: int) -> int:
        settings = self._actor.settings
        column += self._index * settings.num_envs
        return seed_for(settings.seed, Stream.TRAINING_EPISODES, column, episode, *self._life)


def _row_of(decision: Stepped) -> Row:
    return Row(without_rivals(decision.step, decision.state.rivals), decision.state.carry, decision.extras)


def _gather(loop: Iterator[Stepped], ticks: int) -> tuple[list[Stepped], Row, np.ndarray]:
    """The decisions of one rollout, its rows [ticks, copies], and which of those are written."""
    decisions = [next(loop)]
    rows_of_each = decisions[0].result.written.astype(int)
    while len(decisions) < ticks or rows_of_each.max() < ticks:
        decisions.append(next(loop))
        rows_of_each += decisions[-1].result.written
    rows = stack([_row_of(decision) for decision in decisions])
    written = np.array([decision.result.written for decision in decisions])
    return decisions, *(_without_gaps(rows, written, ticks) if len(decisions) > ticks else (rows, written))


def _gather_turns(
    loop: Iterator[Stepped], ticks: int, step: RawStep, pending: Pending
) -> tuple[list[Stepped], Row, np.ndarray, Pending]:
    """Likewise for a turn-based game, which goes on from `step`; and the rows that are left for later."""
    turns, decisions = Turns(pending, ticks), list[Stepped]()
    most = _MOST_ROUNDS_A_ROW * pending.latest.shape[1] * ticks  # the learner's turn may never come
    while not decisions or not (turns.is_full or len(decisions) >= most):
        decisions.append(next(loop))
        turns.add(step, _row_of(decisions[-1]))
        step = decisions[-1].step
    return decisions, *turns.take()


def _without_gaps(rows: Row, written: np.ndarray, ticks: int) -> tuple[Row, np.ndarray]:
    """[ticks, copies], with each copy's written rows first.

    A batch that resets within a step shows first observations in a tick of their own. With thousands of
    copies, that is every other tick.
    """
    order = np.argsort(~written, axis=0, kind="stable")[:ticks]
    return jax.tree.map(lambda leaf: leaf[order, np.arange(written.shape[1])], (rows, written))


def require_finite(values: Tree, source: str, step: int) -> None:
    # Counting is several times as quick as `all` on small arrays, and this runs at every step.
    floats = [leaf for leaf in jax.tree.leaves(values) if leaf.dtype.kind == "f"]
    if all(np.count_nonzero(np.isfinite(leaf)) == leaf.size for leaf in floats):
        return
    name, leaf = next(item for item in by_name(values).items() if not np.isfinite(item[1]).all())
    field = name.replace("observation.observation", "observation").replace("state.observation", "observation")
    raise RunError(f"{source} gave {leaf[~np.isfinite(leaf)][0]} in '{field}' at step {step}.")

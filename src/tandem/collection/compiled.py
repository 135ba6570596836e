"""Collecting and learning in one compiled loop, for environments that are written in JAX."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.collection.collector import require_finite
from tandem.collection.source import Snapshot, Source
from tandem.envs.calls import Call
from tandem.envs.compiled import CompiledEnv
from tandem.envs.compiled_copies import CopyState, Moves, Program, require_legal_actions, typed_like
from tandem.learn.actor import Actor, ActorState, Weights
from tandem.learn.compilation import Compiled, SharedPrograms
from tandem.learn.cycle import Cycle, Report, TrainState
from tandem.learn.learner import Totals
from tandem.learn.seeds import Stream, key_for
from tandem.spaces.spec import Codec
from tandem.storage.traces import traced_cycle
from tandem.trees import by_name, fill
from tandem.types import Array, Key, RawStep, Rollout, Row, batched

# Python sees Ctrl-C and draws the progress bar only between calls.
_SECONDS_A_CALL = 0.25
_MOST_CYCLES_A_CALL = 512


class Collection(NamedTuple):
    """All that collecting keeps from one cycle to the next."""

    copies: CopyState
    actor: ActorState
    key: Key  # with a copy's index and `started`, it makes each episode's key
    started: Array  # [copies] episodes so far


class Faults(NamedTuple):
    """What went wrong at each of a rollout's T steps."""

    values: RawStep  # [T] for each leaf: 0, or the NaN or infinity that it held
    stuck: dict[str, Array]  # [T] for each agent, as `Program.stuck` gives it
    steps: Array  # [T] environment steps taken


class CycleResult(NamedTuple):
    """What one cycle hands back beside the state."""

    report: Report  # its totals have those of the episodes that ended
    acted_with: Weights
    faults: Faults


class Cycles(NamedTuple):
    """What the cycles of one compiled call did."""

    last: CycleResult
    totals: Totals  # [cycles, 2]
    number: Array
    steps: Array


_Loop = tuple[TrainState, Collection, Cycles]


def collect(
    program: Program, actor: Actor, weights: Weights, collection: Collection, ticks: int
) -> tuple[Collection, Rollout, Totals, Faults]:
    """A rollout, and the totals of the episodes that ended in it."""

    def tick(
        collection: Collection, _: None
    ) -> tuple[Collection, tuple[Row, Moves, dict[str, Array], dict[str, Array]]]:
        copies, state, key, started = collection

        def episode_key(copy: Array) -> Key:
            return jax.random.fold_in(jax.random.fold_in(key, copy), jnp.asarray(started)[copy])

        action, extras, state = actor.explore(weights, copies.step, state)
        state = typed_like(collection.actor, state)
        starting = ~copies.step.alive
        copies, moves = program.step(copies, action, starting, episode_key)
        figures = copies.returns | {"length": copies.length} | moves.info
        row = Row(copies.step, state.carry, extras)
        return Collection(copies, state, key, started + starting), (row, moves, figures, copies.sums)

    collection, (rows, (steps, ended, _), figures, sums) = jax.lax.scan(tick, collection, length=ticks)
    totals = {f"train/{name}": _total(values, ended) for name, values in figures.items()}
    totals |= {f"train/{name}": _total(values, ended & ~jnp.isnan(values)) for name, values in sums.items()}
    stuck: dict[str, Array] = {agent: jnp.max(codes, 1) for agent, codes in program.stuck(rows.step).items()}
    faults = Faults(jax.tree.map(_not_finite, rows.step), stuck, steps.sum(1))
    return collection, Rollout(rows, jnp.ones(steps.shape, bool), steps.sum(dtype=jnp.int32)), totals, faults


def _total(values: Array, counted: Array) -> Array:
    return jnp.array([jnp.where(counted, values, 0).sum(), counted.sum()], jnp.float32)


def _not_finite(values: Array) -> Array | None:
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return None
    return jnp.where(jnp.isfinite(values), 0, values).reshape(len(values), -1).sum(1)


def _sound(outcome: CycleResult) -> Array:
    report, _, faults = outcome
    losses = [total for name, total in report.totals.items() if name.startswith("loss/")]
    flags = [jnp.isfinite(values).all() for values in (*losses, *jax.tree.leaves(faults.values))]
    return jnp.stack([*flags, *report.finite.values(), *(~f.any() for f in faults.stuck.values())]).all()


class CompiledSource(Source):
    """Its rollouts never leave the compiled loop, so it runs the learner's cycles too, many in each call.

    Nothing but the clock depends on how many.
    """

    def __init__(self, cycle: Cycle, env: CompiledEnv, shared: SharedPrograms | None = None) -> None:
        self.cycle, self.settings, self.columns = cycle, cycle.settings, cycle.columns
        self._compile(env)
        if shared is not None:
            self.run_cycles = shared.get(cycle.actor.identity, "cycles", lambda: self.run_cycles)
        collection = Collection(
            self._program.blank(cycle.columns),
            cycle.actor.initial_state(cycle.columns, key_for(self.settings.seed, Stream.EXPLORE, 0)),
            key_for(self.settings.seed, Stream.TRAINING_EPISODES),
            np.zeros(cycle.columns, np.int32),
        )
        self.collection: Collection = jax.device_put(collection)
        self._cycles_a_call = 1

    def run(self, state: TrainState, steps: int, until: int) -> tuple[TrainState, Cycles]:
        """Cycles from `steps` on, which stop short of `until` if that would take long. `state` is donated."""
        started = time.perf_counter()
        # Cycles cost far more once learning starts, so the pace is measured afresh there.
        warm_up = getattr(self.settings, "learning_starts", 0)
        warming = steps < warm_up
        if warming:
            until = min(until, warm_up)
        limits = np.int32(self._cycles_a_call), np.int32(until - steps)
        state, self.collection, cycles = self.run_cycles(state, self.collection, *limits)
        count = int(cycles.number)
        affordable = int(_SECONDS_A_CALL * count / max(time.perf_counter() - started, 1e-6))
        most = min(2 * self._cycles_a_call, _MOST_CYCLES_A_CALL)
        if warming and steps + int(cycles.steps) >= warm_up:
            most = 1
        self._cycles_a_call = max(1, min(affordable, most))
        totals: Totals = {name: np.asarray(rows)[:count] for name, rows in cycles.totals.items()}
        return state, cycles._replace(totals=totals)

    def call(self, call: Call) -> list[object]:
        env, result = self._program.env.call(call)
        self._compile(env)
        return [result] * self.columns

    def snapshot(self) -> Snapshot:
        return Snapshot({name: np.array(leaf) for name, leaf in by_name(self.collection).items()}, {})

    def resume(self, snapshot: Snapshot | None, calls: Sequence[Call], steps: int) -> int:
        assert snapshot is not None, "the number of copies cannot change"
        for call in calls:
            self.call(call)
        # `info_sums` may have changed. A new sum is unknown for the episodes in progress, and goes unlogged.
        prefix, blank = "copies.sums.", by_name(self.collection)
        unknown = {
            name: np.full(leaf.shape, np.nan) for name, leaf in blank.items() if name.startswith(prefix)
        }
        saved = {
            name: array
            for name, array in snapshot.arrays.items()
            if name in blank or not name.startswith(prefix)
        }
        restored = fill(self.collection, unknown | saved, "The checkpoint does not fit this environment")
        self.collection = jax.device_put(jax.tree.map(np.copy, restored))
        return 0

    def _compile(self, env: CompiledEnv) -> None:
        self._program = Program(env, self.cycle.actor.interface)
        loop = _Cycling(self.cycle, self._program)
        self.run_cycles = Compiled(loop.cycles, self.settings, donate=[0, 1], updates=True)


class _Cycling(NamedTuple):
    """Apart from `CompiledSource`, whose environment a call can change while other runs share its program."""

    cycle: Cycle
    program: Program

    def cycles(self, state: TrainState, collection: Collection, most: Array, steps_wanted: Array) -> _Loop:
        """From one to `most` cycles, until the steps are taken or something is wrong."""
        cycle = self.cycle
        learn = traced_cycle(cycle)

        def one(state: TrainState, collection: Collection) -> tuple[TrainState, Collection, CycleResult]:
            weights = cycle.actor.weights_of(state.learner)
            collection, rollout, totals, faults = collect(
                self.program, cycle.actor, weights, collection, cycle.feed.ticks
            )
            learnt, report = learn(state, rollout)
            report = report._replace(totals=report.totals | totals)
            return typed_like(state, learnt), collection, CycleResult(report, weights, faults)

        if not cycle.settings.jit:
            state, collection, last = one(state, collection)
            return (
                state,
                collection,
                Cycles(last, batched(last.report.totals), jnp.ones(()), last.faults.steps.sum()),
            )

        once = jax.jit(one)  # traced once, for both its shapes and the loop

        def unfinished(loop: _Loop) -> Array:
            state, _, done = loop
            undisturbed = _sound(done.last) & ~state.statistics.needs_review
            return (done.number == 0) | ((done.number < most) & (done.steps < steps_wanted) & undisturbed)

        def another(loop: _Loop) -> _Loop:
            state, collection, done = loop
            state, collection, last = once(state, collection)
            totals: Totals = {
                name: jnp.asarray(done.totals[name]).at[done.number].set(new)
                for name, new in last.report.totals.items()
            }
            steps = done.steps + last.faults.steps.sum(dtype=jnp.int32)
            return state, collection, Cycles(last, totals, done.number + 1, steps)

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(once, state, collection)[2])
        totals: Totals = {name: jnp.zeros((_MOST_CYCLES_A_CALL, 2)) for name in blank.report.totals}
        zero = jnp.zeros((), jnp.int32)
        return jax.lax.while_loop(unfinished, another, (state, collection, Cycles(blank, totals, zero, zero)))


def refuse_faults(faults: Faults, codec: Codec, steps: int) -> None:
    """Raise for the earliest, as a Python loop would have. `steps` are the run's, after that rollout."""
    faults = jax.tree.map(np.asarray, faults)
    bad = np.any([values != 0 for values in jax.tree.leaves((faults.values, faults.stuck))], axis=0)
    if not bad.any():
        return
    tick = int(bad.argmax())
    values, stuck = jax.tree.map(lambda leaf: leaf[tick : tick + 1], (faults.values, faults.stuck))
    step = steps - int(faults.steps[tick + 1 :].sum())
    require_finite({"action": values.action}, "The policy", step - int(faults.steps[tick]))
    require_finite(values, "The environment", step)
    require_legal_actions(stuck, codec, step)

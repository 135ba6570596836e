"""The one runtime: it holds the learner's state, and advances it with the experience of a `Source`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from tandem.collection.compiled import CompiledSource, refuse_faults
from tandem.collection.source import Snapshot, Source
from tandem.envs.calls import Call
from tandem.errors import RunError
from tandem.learn.actor import Weights
from tandem.learn.compilation import Compiled, SharedPrograms, require_usual_keys
from tandem.learn.cycle import Cycle, Report, TrainState, with_non_trainable
from tandem.learn.learner import NonTrainable, Parameters, Totals
from tandem.learn.review import Reviewer
from tandem.learn.seeds import Stream, key_for
from tandem.storage.arrays import from_arrays, to_arrays
from tandem.storage.checkpoints import Checkpoint
from tandem.storage.programs import stored
from tandem.storage.replay_files import LocalReplay, Replay
from tandem.storage.traces import traced_cycle
from tandem.trees import shapes_of
from tandem.types import Episode, Key, Rollout, Tree

logger = logging.getLogger("tandem")

# The parameters and normalisers that a run begins with, if they are another run's.
Start = tuple[Parameters, NonTrainable] | None


class Progress(NamedTuple):
    """What happened in one call of `Runtime.advance`."""

    totals: Totals  # each metric's sum and count: [2], or [cycles, 2]
    episodes: list[Episode]
    metrics: dict[str, float]  # logged as they are


class Updater(Protocol):
    """Where replay is held and gradients are computed: here, or on gradient workers."""

    def run(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Report]:
        """One cycle. `state` is donated."""

    def metrics(self) -> dict[str, float]: ...

    def replay(self, state: TrainState) -> Replay: ...

    def restore(
        self, checkpoint: Checkpoint, state: TrainState, weights: Weights
    ) -> tuple[TrainState, Weights]:
        """The saved state and weights. Of `state`, only shapes and types are given."""


class LocalUpdater:
    """With an `identity`, the cycle's program is stored under it."""

    def __init__(self, cycle: Cycle, identity: str | None = None) -> None:
        compiled = Compiled(traced_cycle(cycle), cycle.settings, donate=[0], updates=True)
        self._run = stored(compiled, "cycle", identity, cycle.columns)

    def run(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Report]:
        return self._run(state, rollout)

    def metrics(self) -> dict[str, float]:
        return {}

    def replay(self, state: TrainState) -> Replay:
        return LocalReplay(state.store)

    def restore(
        self, checkpoint: Checkpoint, state: TrainState, weights: Weights
    ) -> tuple[TrainState, Weights]:
        return checkpoint.restore(state, weights)


class Runtime:
    """`weights` is the latest snapshot of the state that is known to be finite.

    With `overlap`, each rollout is learnt from while the next is collected. The lag is always exactly
    one cycle, however long either takes, so runs stay repeatable.
    With `store_programs`, which needs the actor's usual cycle, later runs can load them already compiled.
    """

    def __init__(
        self,
        cycle: Cycle,
        source: Source,
        start: Start = None,
        updater: Updater | None = None,
        shared: SharedPrograms | None = None,
        store_programs: bool = False,
    ) -> None:
        require_usual_keys()
        self.cycle, self.settings, self.source = cycle, cycle.settings, source
        identity = cycle.actor.identity if store_programs else None
        self.updater: Updater = updater or LocalUpdater(cycle, identity)
        self.steps = 0
        shared = SharedPrograms() if shared is None else shared
        self.state, self.weights = _initial_state(cycle, start, shared, identity)
        self.pending: Rollout | None = None  # collected, and to be learnt from during the next
        self._reviewer = shared.get(cycle.actor.identity, "review", lambda: Reviewer(cycle))
        self._thread = ThreadPoolExecutor(1, "tandem-learner")
        self._collecting = False
        self._learning: Future[Report] | None = None
        # The totals of a pending rollout that was learnt from in a cycle whose collecting failed. `state`
        # is then a step ahead of `weights`, which are still to collect that cycle's rollout.
        self._learnt: Totals | None = None

    def advance(self, until: int) -> Progress:
        """Run one cycle or, in a compiled environment, several: at most up to the first to reach `until`."""
        if isinstance(self.source, CompiledSource):
            return self._advance_compiled(self.source, until)
        if self.pending and self.settings.jit:
            self._learning = self._thread.submit(self._learn, self.pending)
        self._collecting = True
        experience = self.source.collect(self.weights, self.cycle.feed.ticks)
        self._collecting = False
        report = self._learning.result() if self._learning else None
        self._learning = None
        self.steps += int(experience.rollout.steps)
        if not getattr(self.settings, "overlap", False):
            report = self._learn(experience.rollout)
        else:
            if self.pending and not report:  # eager, in this thread, where a debugger can stop
                report = self._learn(self.pending)
            self.pending = experience.rollout
        totals = self.accept(report) if report else {}
        if self._learnt is not None:
            totals, self._learnt = self._learnt, None
            self._adopt(jax.tree.map(jnp.copy, self.cycle.actor.weights_of(self.state.learner)))
        return Progress(totals, experience.episodes, experience.metrics | self.updater.metrics())

    def accept(self, report: Report) -> Totals:
        """Adopt a cycle's weights and return its totals, or stop the run if anything has overflowed."""
        totals: Totals = {name: np.asarray(total) for name, total in report.totals.items()}
        for name, total in totals.items():
            if name.startswith("loss/") and not np.isfinite(total[0]):
                raise self._overflow(f"The loss '{name.removeprefix('loss/')}' became {total[0]}")
        for name, finite in report.finite.items():
            if not finite:
                raise self._overflow(f"The parameters of '{name}' stopped being finite")
        self._adopt(report.weights)
        self.review()
        return totals

    def review(self) -> None:
        """Judge any unusual values of the rollout that `state` has last taken in. Most have none."""
        if any(self.state.statistics.unreviewed.values()):
            self.state = self._reviewer.review(self.state)
            moments = jax.tree.map(
                np.array, self.state.learner.non_trainable.moments
            )  # the state's are donated
            self._set_non_trainable(moments=jax.device_put(moments))

    def set_live(self, live: dict[str, np.ndarray]) -> None:
        self.state = with_non_trainable(self.state, live=jax.device_put(jax.tree.map(np.copy, live)))
        self._set_non_trainable(live=jax.device_put(live))

    def rewind(self) -> bool:
        """When `advance` has raised or is stuck: whether a checkpoint can be made as of the cycle before."""
        if self._collecting and self._learning:
            acting = self.weights
            self._learnt = self.accept(self._learning.result())
            self.weights = acting
            self.pending = self._learning = None
        return self._collecting

    def snapshot(self) -> Snapshot:
        """What a checkpoint needs beside `state`, `weights` and `steps`."""
        arrays, description = self.source.snapshot()
        learnt = jax.tree.map(np.ndarray.tolist, self._learnt)
        return Snapshot(arrays | to_arrays({"pending": self.pending}), description | {"learnt": learnt})

    def resume(self, checkpoint: Checkpoint, snapshot: Snapshot, calls: Sequence[Call]) -> None:
        """Take up a run before the first `advance`. `calls` are all that its environments have had."""
        self.steps = checkpoint.step
        # Only its shapes are kept, so that the empty ring is freed before the saved one is loaded.
        self.state = shapes_of(self.state)
        self.state, self.weights = self.updater.restore(checkpoint, self.state, self.weights)
        if (learnt := snapshot.description.get("learnt")) is not None:
            self._learnt = {name: np.array(total, np.float32) for name, total in learnt.items()}
        same_columns = len(checkpoint.ring.cursor) == self.cycle.columns
        if not same_columns:  # a pending rollout's steps count, but its rows are dropped
            self.state = with_non_trainable(self.state, steps=jax.device_put(np.int32(self.steps)))
        elif "pending.steps" in snapshot.arrays:
            self.pending = from_arrays(self.cycle.blank_rollout(), snapshot.arrays, "pending")
        lost = self.source.resume(snapshot if same_columns else None, calls, self.steps)
        if lost and self.settings.replay_episodes:
            logger.warning(
                "%d of the %d environments could not be put back where they were at step %d, so they start "
                "their next episodes, and this run will differ from an unbroken one. An environment can be "
                "put back if each episode depends only on the seed of its `reset` and on its actions.",
                *(lost, self.cycle.columns, self.steps),
            )

    def close(self) -> None:
        self._thread.shutdown()
        self.source.close()

    def _advance_compiled(self, source: CompiledSource, until: int) -> Progress:
        self.state, cycles = source.run(self.state, self.steps, until)
        self.steps += int(cycles.steps)
        self._adopt(cycles.last.acted_with)
        refuse_faults(cycles.last.faults, self.cycle.actor.codec, self.steps)
        self.accept(cycles.last.report)
        return Progress(cycles.totals, [], {})

    def _learn(self, rollout: Rollout) -> Report:
        self.state, report = self.updater.run(self.state, rollout)
        return jax.block_until_ready(report)

    def _adopt(self, weights: Weights) -> None:
        """Acting needs only one device."""
        self.weights = jax.device_put(jax.device_get(weights)) if self.settings.devices > 1 else weights

    def _set_non_trainable(self, **changes: Tree) -> None:
        self.weights = self.weights._replace(non_trainable=self.weights.non_trainable._replace(**changes))

    def _overflow(self, fault: str) -> RunError:
        return RunError(
            f"{fault} by step {self.steps}. Lower 'lr', set 'max_grad_norm', or check the rewards' size."
        )


def _initial_state(
    cycle: Cycle, start: Start, shared: SharedPrograms, identity: str | None
) -> tuple[TrainState, Weights]:
    def init(parameters: Parameters, non_trainable: NonTrainable, key: Key) -> tuple[TrainState, Weights]:
        state = cycle.init(parameters, non_trainable, key)
        # Copied, so that no two leaves share a buffer when the state is donated.
        return jax.tree.map(jnp.copy, (state, cycle.actor.weights_of(state.learner)))

    start = start or (cycle.learner.initial_parameters(), cycle.actor.initial_non_trainable())
    compiled = shared.get(cycle.actor.identity, "init", lambda: Compiled(init, cycle.settings))
    key = key_for(cycle.settings.seed, Stream.LEARN)
    return stored(compiled, "init", identity, cycle.columns)(*start, key)

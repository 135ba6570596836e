"""Learning for a loop that the user drives: the same cycle, taken apart into calls."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from tandem.learn.algorithm import Gradients
from tandem.learn.compilation import Compiled
from tandem.learn.cycle import Report, TrainState, whole_updates
from tandem.learn.learner import LearnerState, Totals
from tandem.replay.feed import Sample, Store
from tandem.settings.common import OnPolicy
from tandem.storage.arrays import from_arrays, to_arrays
from tandem.storage.replay_layout import store_from_arrays
from tandem.training.runtime import Runtime
from tandem.types import Array, Batch, RawStep, Rollout, Tree

_SAMPLING = 2**31  # a stream of keys that the count of updates never reaches


class ManualUpdates:
    """Changes a runtime's state one call at a time, in place of its `advance`. Not thread-safe.

    Only replay is ever donated, so a step that overflows is refused with the state unchanged.

    On-policy, `state.updates_due` is 1 while the stored rollout has not been learnt from. It is -1 while
    the user may still be taking epochs on it, which must all see the moments that it was collected with.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.cycle = runtime, runtime.cycle
        settings = runtime.settings
        self.on_policy = isinstance(settings, OnPolicy)
        self.between_epochs = False
        self._add = Compiled(self._add_rollout, settings, donate=[0])
        self._measure = Compiled(self._measure_pure, settings)
        self._catch_up = Compiled(self._catch_up_pure, settings)
        self._update = Compiled(self._update_pure, settings)
        self._apply = Compiled(self._apply_gradients_pure, settings)
        self._gradients = Compiled(self._compute_gradients_pure, settings)
        self._sample = Compiled(self._sample_pure, settings)

    @property
    def owes_updates(self) -> bool:
        return bool(whole_updates(self.runtime.state.updates_due, np) >= 1)

    def store_rollout(self) -> int:
        """Move up to `feed.ticks` rows from the source to replay. Returns how many."""
        runtime = self.runtime
        self.end_epochs()
        rollout = runtime.source.collect(runtime.weights, self.cycle.feed.ticks).rollout
        runtime.state = self._add(runtime.state.store, _without_store(runtime.state), rollout)
        runtime.steps += int(rollout.steps)
        self._publish()
        return int(rollout.written.sum())

    def end_epochs(self) -> None:
        """Let a rollout that the user has finished learning from move the observations' moments."""
        if self.between_epochs:
            self._adopt(*self._measure(self.runtime.state))

    def catch_up(self) -> Totals:
        return self._adopt(*self._catch_up(self.runtime.state))

    def update(self, sample: Sample) -> Totals:
        return self._adopt(*self._update(self.runtime.state, sample))

    def apply_gradients(self, gradients: Gradients) -> None:
        self._adopt(*self._apply(self.runtime.state, gradients))

    def compute_gradients(self, batch: Batch[RawStep]) -> tuple[Gradients, Totals]:
        return self._gradients(self.runtime.state.learner, batch)

    def sample(self, draw: int) -> Sample:
        return self._sample(self.runtime.state, np.array(draw % 2**32, np.uint32))

    def snapshot(self) -> dict[str, np.ndarray]:
        """The whole state by name, without the rows of replay that have never been written."""
        state = self.runtime.state
        ring = state.store.ring
        filled = min(int(ring.cursor[0]), ring.length)
        ring = ring._replace(rows=jax.tree.map(lambda leaf: np.asarray(leaf)[:filled], ring.rows))
        return to_arrays({"train": state._replace(store=state.store._replace(ring=ring))})

    def read_snapshot(self, arrays: Mapping[str, np.ndarray]) -> TrainState:
        state = self.runtime.state
        store = store_from_arrays(state.store, arrays, "train.store")
        others = {key: array for key, array in arrays.items() if not key.startswith("train.store.")}
        state = from_arrays(_without_store(state), others, "train")._replace(store=store)
        return jax.device_put(state, may_alias=False)

    def restore(self, state: TrainState) -> None:
        self.runtime.state = state
        self.runtime.steps = int(state.learner.non_trainable.steps)
        self._publish()

    def _adopt(self, changed: TrainState, report: Report) -> Totals:
        runtime = self.runtime
        totals = runtime.accept(report)
        held = runtime.state.store
        runtime.state = changed._replace(store=changed.store._replace(ring=held.ring, logs=held.logs))
        self._publish()
        return totals

    def _publish(self) -> None:
        runtime = self.runtime
        runtime.review()
        self.between_epochs = self.on_policy and bool(runtime.state.updates_due < 0)
        runtime.weights = self.cycle.actor.weights_of(runtime.state.learner)

    def _add_rollout(self, store: Store, state: TrainState, rollout: Rollout) -> TrainState:
        state = self.cycle.add(state._replace(store=store), rollout)
        return state._replace(updates_due=jnp.ones(())) if self.on_policy else state

    def _catch_up_pure(self, state: TrainState) -> tuple[TrainState, Report]:
        if self.on_policy:
            state, totals = self.cycle.update(state)
            return self._without_ring(self._measured(state), totals)
        return self._without_ring(*self.cycle.catch_up(state))

    def _update_pure(self, state: TrainState, sample: Sample) -> tuple[TrainState, Report]:
        if sample.position is not None:
            return self._after_update(*self.cycle.update(state, sample))
        # A batch of the user's own has no place in replay whose priority could change.
        after, totals = self.cycle.update(state._replace(store=state.store._replace(priorities=None)), sample)
        return self._after_update(after._replace(store=state.store), totals)

    def _compute_gradients_pure(self, state: LearnerState, batch: Batch[RawStep]) -> tuple[Gradients, Totals]:
        gradients, outcome = self.cycle.learner.all_gradients(
            state, self.cycle.encode(state.non_trainable, batch)
        )
        return gradients, outcome.totals

    def _apply_gradients_pure(self, state: TrainState, gradients: Gradients) -> tuple[TrainState, Report]:
        learner = self.cycle.learner
        stepped = learner.finish(learner.apply_gradients(state.learner, gradients))
        return self._after_update(state._replace(learner=stepped), {})

    def _sample_pure(self, state: TrainState, draw: Array) -> Sample:
        key = jax.random.fold_in(jax.random.fold_in(state.learner.key, _SAMPLING), draw)
        return self.cycle.feed.sample(state.store, key, state.learner.non_trainable)

    def _after_update(self, state: TrainState, totals: Totals) -> tuple[TrainState, Report]:
        """Count one update against those that are due."""
        updates_due = (
            jnp.where(state.updates_due == 0, 0.0, -1.0)
            if self.on_policy
            else jnp.maximum(state.updates_due - 1, 0)
        )
        return self._without_ring(state._replace(updates_due=updates_due), totals)

    def _measure_pure(self, state: TrainState) -> tuple[TrainState, Report]:
        return self._without_ring(self._measured(state), {})

    def _measured(self, state: TrainState) -> TrainState:
        state = self.cycle.measure(state, *self.cycle.feed.latest(state.store))
        return state._replace(updates_due=jnp.zeros(()))

    def _without_ring(self, state: TrainState, totals: Totals) -> tuple[TrainState, Report]:
        """Returning the ring would copy it."""
        ring: Tree = None
        return state._replace(store=state.store._replace(ring=ring, logs=None)), self.cycle.report(
            state, totals
        )


def _without_store(state: TrainState) -> TrainState:
    nothing: Tree = None
    return state._replace(store=nothing)

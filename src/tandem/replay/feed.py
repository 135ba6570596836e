"""How stored rows reach the learner: sampled from replay, or each rollout once. Both use a ring."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import psutil

from tandem.errors import UsageError
from tandem.ops.xla import offset_key
from tandem.replay.hindsight import Hindsight, hindsight_for
from tandem.replay.priorities import Priorities
from tandem.replay.ring import Ring
from tandem.replay.views import View
from tandem.settings.common import OffPolicy, OnPolicy
from tandem.settings.mixins import ReturnSettings, SmoothnessSettings
from tandem.spaces.spec import own_gammas
from tandem.types import Array, Batch, Key, RawStep, Row

if TYPE_CHECKING:
    from tandem.learn.actor import Actor
    from tandem.learn.learner import NonTrainable

_DEFAULT_ROWS, _DEFAULT_BYTES = 1_000_000, 2e9
_GOALS, _PREFERENCES, _LENGTHS = 2**29, 2**27, 2**26  # random streams that no other draw uses


class Store(NamedTuple):
    ring: Ring
    priorities: Priorities | None
    fresh_from: Array  # [columns] the cursors before the latest rollout
    logs: Ring | None = None  # one column that is never added to, beside the run's own experience


class Sample(NamedTuple):
    """A raw batch, and where each of its rows or sequences starts."""

    batch: Batch[RawStep]
    position: Array
    column: Array


class Feed:
    ticks: int  # steps of all the copies in one rollout
    length: int  # rows in each of the ring's columns
    prioritized = False
    hindsight: Hindsight | None = None

    def __init__(self, blank: Row, columns: int) -> None:
        self.blank, self.columns = blank, columns
        self.stored_blank = without_frames(blank)
        self.row_bytes = sum(
            leaf.dtype.itemsize * math.prod(leaf.shape) for leaf in jax.tree.leaves(self.stored_blank)
        )

    def empty(self) -> Store:
        ring = Ring.empty(self.stored_blank, self.length, self.columns)
        return Store(ring, Priorities.empty(ring.capacity) if self.prioritized else None, ring.cursor)

    def add(self, store: Store, rows: Row, written: Array) -> Store:
        priorities = store.priorities and store.priorities.add(store.ring, rows.step.first, written)
        ring = store.ring.add(without_frames(rows), written)
        return store._replace(ring=ring, priorities=priorities, fresh_from=store.ring.cursor)

    def sample(self, store: Store, key: Key, non_trainable: NonTrainable) -> Sample:
        raise NotImplementedError

    def latest(self, store: Store, ticks: int | None = None) -> tuple[RawStep, Array]:
        """The steps of the rollout that was added last, [ticks, columns], and which of them there are."""
        ring, column = store.ring, jnp.arange(self.columns)
        position = store.fresh_from + jnp.arange(ticks or self.ticks)[:, None]
        return ring.read(ring.rows.step, position, column), ring.holds(position, column)

    def reprioritize(
        self, store: Store, sample: Sample, errors: Array | None, non_trainable: NonTrainable
    ) -> Store:
        return store


class RolloutFeed(Feed):
    """The latest rollout as one batch: each copy's `rollout_length` rows in order, one copy after another."""

    def __init__(self, actor: Actor, settings: OnPolicy, blank: Row, columns: int) -> None:
        super().__init__(blank, columns)
        self.ticks = settings.rollout_length
        self.length = self.ticks + settings.frame_stack  # with the frames of the step that it starts from
        has_memory = actor.algorithm.memory is not None
        self.view = View(actor.codec, settings.frame_stack, length=self.ticks, with_history=has_memory)

    def sample(self, store: Store, key: Key, non_trainable: NonTrainable) -> Sample:
        start, column = store.fresh_from - 1, jnp.arange(self.columns)
        ring = store.ring
        batch = self.view.read(ring, start, column, non_trainable.live["gamma"], non_trainable.reward_bounds)
        if trial := ring.rows.carry.trial:  # those actions are no samples of the policy
            in_trial = ring.read(trial.running, start[:, None] + 1 + jnp.arange(self.ticks), column[:, None])
            batch = batch._replace(weight=batch.weight * ~in_trial.ravel())
        return Sample(batch, start, column)


class ReplayFeed(Feed):
    def __init__(self, actor: Actor, settings: OffPolicy, blank: Row, columns: int) -> None:
        super().__init__(blank, columns)
        self.ticks = math.ceil(settings.update_every / settings.num_envs)
        self.prioritized, self.recency = settings.prioritized, settings.recency
        self.hindsight = hindsight_for(actor) if settings.hindsight else None
        smoothed = isinstance(settings, SmoothnessSettings) and settings.smoothness > 0
        self.view = View(
            actor.codec,
            settings.frame_stack,
            settings.n_step,
            settings.td_lambda if isinstance(settings, ReturnSettings) else 1.0,
            with_successor=smoothed and settings.n_step > 1,
            gammas=own_gammas(actor.interface.spec),
        )
        if actor.algorithm.memory is not None:
            self.view = dataclasses.replace(
                self.view, length=settings.sequence_length, burn_in=settings.burn_in, with_history=True
            )
        self.starts = math.ceil(settings.batch_size / self.view.length)
        rows = settings.buffer_size or min(_DEFAULT_ROWS, int(_DEFAULT_BYTES / self.row_bytes))
        self.length = rows // columns
        if self.length < (least := max(self.ticks, self.view.span)):
            raise UsageError(
                f"buffer_size={rows} is too small: each of {columns} environments needs {least} rows, for "
                "one rollout (update_every) and one sample (n_step, sequences). "
                f"Raise it to {least * columns} or more."
            )
        self.length = max(self.length, self.view.span + settings.frame_stack - 1)
        if (size := self.length * columns * self.row_bytes) > (free := _free_memory()):
            raise UsageError(
                f"Replay would take {size / 1e9:.1f} GB ({rows:,} rows of {self.row_bytes:,} bytes), and "
                f"{free / 1e9:.1f} GB is free. "
                f"Lower buffer_size to {int(free / 2 / self.row_bytes):,} or less."
            )

    def sample(self, store: Store, key: Key, non_trainable: NonTrainable) -> Sample:
        ring, live, importance = store.ring, non_trainable.live, None
        if store.priorities is None:
            start, column = ring.draw(key, self.starts, self.recency)
        else:
            start, column, importance = store.priorities.draw(
                ring, key, self.starts, live["importance_exponent"]
            )
        batch = self.read(ring, start, column, key, non_trainable)
        if importance is not None:
            batch = batch._replace(weight=batch.weight * jnp.repeat(importance, self.view.length))
        return Sample(batch, start, column)

    def read(
        self, ring: Ring, start: Array, column: Array, key: Key, non_trainable: NonTrainable
    ) -> Batch[RawStep]:
        """The rows that were drawn with `key`, with any new goals or preferences."""
        goals = (
            self.hindsight.draw(ring, start, column, offset_key(key, _GOALS, 0)) if self.hindsight else None
        )
        preference_key = None if ring.rows.carry.preference is None else offset_key(key, _PREFERENCES, 0)
        gamma, bounds = non_trainable.live["gamma"], non_trainable.reward_bounds
        length_key = offset_key(key, _LENGTHS, 0)
        return self.view.read(ring, start, column, gamma, bounds, goals, preference_key, length_key)

    def reprioritize(
        self, store: Store, sample: Sample, errors: Array | None, non_trainable: NonTrainable
    ) -> Store:
        if store.priorities is None:
            return store
        if errors is None:
            raise UsageError(
                "prioritized=True needs a loss that returns (value, metrics, priority), on the whole batch."
            )
        # A sequence's priority leans on its largest error (Kapturowski et al. 2019).
        counted = (sample.batch.weight > 0).reshape(self.starts, -1)
        errors = jnp.where(counted, jnp.abs(errors).reshape(counted.shape), 0)
        mixed = 0.9 * errors.max(1) + 0.1 * errors.sum(1) / jnp.maximum(counted.sum(1), 1)
        # In units that stay put as the scale of returns moves, so that old and new priorities compare.
        log_error = jnp.log(mixed + 1e-6) + non_trainable.scale_growth
        priority = jnp.exp(log_error * non_trainable.live["priority_exponent"])
        return store._replace(
            priorities=store.priorities.update(store.ring, sample.position, sample.column, priority)
        )


def without_frames(row: Row) -> Row:
    """They are the observations of earlier rows, from which a `View` stacks them again."""
    return row._replace(carry=row.carry._replace(frames=None))


def _free_memory() -> int:
    """On the device that will hold replay; a CPU device keeps no figures of its own."""
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return psutil.virtual_memory().available

"""One pure function, "add this rollout, then do the updates that are due", for every runtime."""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError
from tandem.learn.actor import Actor, Weights
from tandem.learn.learner import LearnerState, NonTrainable, Parameters, Totals, add_totals
from tandem.learn.limits import limit_totals, measure_trials
from tandem.learn.normalizers import Statistics, measure_observations, measure_rewards
from tandem.learn.return_scale import return_scale
from tandem.learn.seeds import Stream, key_for
from tandem.ops.xla import offset_key
from tandem.replay.feed import Feed, ReplayFeed, RolloutFeed, Sample, Store
from tandem.replay.mixed import MixedFeed
from tandem.replay.priorities import Priorities
from tandem.settings.common import OffPolicy, OnPolicy
from tandem.spaces.choices import continuous_part
from tandem.spaces.spec import value_endings
from tandem.types import (
    Array,
    Batch,
    EncodedStep,
    EpisodeStart,
    History,
    Joint,
    Key,
    RawStep,
    Rollout,
    Row,
    Tree,
    repeated,
    select,
)

# Random streams far from the learner's own, which count up from 0.
_SAMPLING, _POSTPROCESSING = 2**31 - 1, 2**31 - 2


class TrainState(NamedTuple):
    learner: LearnerState
    store: Store
    statistics: Statistics
    updates_due: Array  # updates that are due, and a fraction of the next


class Report(NamedTuple):
    """What a cycle hands back beside the state. None of it is donated to the next."""

    weights: Weights
    totals: Totals
    finite: dict[str, Array]  # for each group, whether all its parameters are


_Updating = tuple[LearnerState, Priorities | None, Totals]


class Cycle:
    """Learns from rollouts with `columns` copies of the environment. Every method is pure."""

    def __init__(self, actor: Actor, columns: int, feed: Feed | None = None) -> None:
        self.actor, self.learner, self.settings, self.columns = actor, actor.learner, actor.settings, columns
        self.feed: Feed
        if feed is not None:
            self.feed = feed
        elif isinstance(self.settings, OffPolicy):
            logs = actor.interface.spec.logs
            kind = MixedFeed if logs and logs.rows and not logs.offline else ReplayFeed
            self.feed = kind(actor, self.settings, blank_row(actor), columns)
        elif isinstance(self.settings, OnPolicy):
            self.feed = RolloutFeed(actor, self.settings, blank_row(actor), columns)
        else:
            raise UsageError(
                f"{type(self.settings).__name__} must be a subclass of tandem.OffPolicy or tandem.OnPolicy."
            )

    def init(self, parameters: Parameters, non_trainable: NonTrainable, key: Key) -> TrainState:
        statistics = Statistics.empty(self.actor, non_trainable, self.columns)
        learner = self.learner.init(parameters, non_trainable, key)
        return TrainState(learner, self.feed.empty(), statistics, jnp.zeros(()))

    def blank_rollout(self) -> Rollout:
        """A rollout's shapes and types."""
        leading = self.feed.ticks, self.columns
        rows = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leading + leaf.shape, leaf.dtype), self.feed.blank
        )
        return Rollout(rows, np.ones(leading, bool), np.zeros((), np.int32))

    def run(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Report]:
        state = self.add(state, rollout)
        if isinstance(self.settings, OnPolicy):
            state, totals = self.update(state)
            # Only now, so that the policy which is improved is exactly the one that acted.
            state = self.measure(state, rollout.rows.step, rollout.written)
        else:
            state, totals = self.catch_up(state)
        return state, self.report(state, totals)

    def add(self, state: TrainState, rollout: Rollout) -> TrainState:
        """Store a rollout, and advance the statistics and the count of steps."""
        rows = self._postprocess(state.learner, rollout.rows)
        written = rollout.written
        steps = state.learner.non_trainable.steps + rollout.steps
        state = with_non_trainable(state, steps=steps)._replace(
            store=self.feed.add(state.store, rows, written)
        )
        rewarded = self.feed.hindsight.with_rewards_to_come(rows.step) if self.feed.hindsight else rows.step
        learner, statistics = measure_rewards(self.actor, state.learner, state.statistics, rewarded, written)
        if rows.carry.trial:
            learner, statistics = measure_trials(
                self.actor.interface.spec, learner, statistics, rows, written
            )
        state = state._replace(learner=learner, statistics=statistics)
        if not isinstance(self.settings, OffPolicy):
            return state
        earned = jnp.sum(written & ~rows.step.first) * self.settings.updates_per_decision
        updates_due = state.updates_due + jnp.where(steps >= self.settings.learning_starts, earned, 0)
        return self.measure(state, rollout.rows.step, written)._replace(updates_due=updates_due)

    def measure(self, state: TrainState, steps: RawStep, written: Array) -> TrainState:
        """Move the observations' moments by the rollout [T, copies] that was added last."""
        learner, statistics = measure_observations(
            self.actor, state.learner, state.statistics, steps, written
        )
        return state._replace(learner=learner, statistics=statistics)

    def catch_up(self, state: TrainState) -> tuple[TrainState, Totals]:
        """Do the updates that are due. Their number is an array, so one program serves for any."""
        due = whole_updates(state.updates_due)

        # Only what changes is carried through the loop: XLA may copy the rest, and the ring is large.
        def update(
            learner: LearnerState, priorities: Priorities | None
        ) -> tuple[LearnerState, Priorities | None, Totals]:
            after, totals = self.update(
                state._replace(learner=learner, store=state.store._replace(priorities=priorities))
            )
            return after.learner, after.store.priorities, totals

        # Jitted, it is traced once for both its shapes and the loop.
        once = jax.jit(update) if self.settings.jit else update

        def accumulate(_: Array, carry: _Updating) -> _Updating:
            learner, priorities, totals = once(*carry[:2])
            return learner, priorities, jax.tree.map(jnp.add, carry[2], totals)

        start = state.learner, state.store.priorities
        if self.settings.jit:
            zeros = jax.tree.map(lambda total: jnp.zeros(total.shape), jax.eval_shape(once, *start)[2])
            learner, priorities, totals = jax.lax.fori_loop(
                0, due.astype(jnp.int32), accumulate, (*start, zeros)
            )
        else:  # no tracing at all, so that a breakpoint never meets a placeholder
            (learner, priorities), totals = start, {}
            for _ in range(int(due)):
                learner, priorities, more = update(learner, priorities)
                totals = add_totals(totals, more)
        store = state.store._replace(priorities=priorities)
        return state._replace(learner=learner, store=store, updates_due=state.updates_due - due), totals

    def sample(self, state: TrainState) -> Sample:
        """The raw batch that the next update will use."""
        key = offset_key(state.learner.key, _SAMPLING, state.learner.updates)
        return self.feed.sample(state.store, key, state.learner.non_trainable)

    def update(self, state: TrainState, sample: Sample | None = None) -> tuple[TrainState, Totals]:
        sample = sample or self.sample(state)
        non_trainable = state.learner.non_trainable
        gradient_fn = self.learner.gradient_fn(state.learner, self.encode(non_trainable, sample.batch))
        learner, outcome = self.learner.update(state.learner, gradient_fn)
        store = self.feed.reprioritize(state.store, sample, outcome.priority, non_trainable)
        return state._replace(learner=learner, store=store), outcome.totals

    def encode(self, non_trainable: NonTrainable, raw: Batch[RawStep]) -> Batch[EncodedStep]:
        """A raw batch as losses get it. Padding becomes zeros, whatever it held."""
        counted = raw.weight > 0
        batch = select(counted, raw._replace(history=None))
        peaks = non_trainable.return_peaks
        step = self.actor.encode(non_trainable, batch.step)
        action, team_returns = batch.action, {}
        if isinstance(step.observation, Joint):
            teams = step.observation.teams
            action = {name: select(team.alive, action[name]) for name, team in teams.items()}
            for name, (reward, discount) in batch.team_returns.items():
                scaled = reward / return_scale(peaks["teams"][name])
                team_returns[name] = select(teams[name].alive, (scaled, discount))
        start = batch.episode_start
        return Batch(
            step=step,
            action=action,
            extras=batch.extras,
            reward=batch.reward / return_scale(peaks["reward"]),
            discount=batch.discount,
            next_step=self.actor.encode(non_trainable, batch.next_step),
            weight=batch.weight,
            team_returns=team_returns,
            history=None
            if raw.history is None
            else self._encode_history(non_trainable, raw.history, counted),
            inner_discounts=batch.inner_discounts,
            successor=batch.successor and self.actor.encode(non_trainable, batch.successor),
            preference=raw.preference,  # zeros would be none
            episode_start=start
            and EpisodeStart(
                start.short,
                self.actor.encode(non_trainable, start.step),
                start.reward / return_scale(peaks["reward"]),
                start.discount,
            ),
            objective_discounts=batch.objective_discounts,
        )

    def _encode_history(
        self, non_trainable: NonTrainable, history: History[RawStep], counted: Array
    ) -> History[EncodedStep]:
        next_index = jnp.where(counted.reshape(history.next_index.shape), history.next_index, -1)
        needed = jnp.arange(history.steps.first.shape[1]) <= next_index.max(1, keepdims=True)
        burn_in = self.actor.encode(non_trainable, select(history.stored, history.burn_in))
        steps = self.actor.encode(non_trainable, select(needed, history.steps))
        return History(history.memory, burn_in, history.stored, steps, history.next_index)

    def report(self, state: TrainState, totals: Totals) -> Report:
        finite: dict[str, Array] = {
            name: jnp.array([jnp.isfinite(values).all() for values in group.values()], bool).all()
            for name, group in state.learner.parameters.items()
        }
        totals = totals | largest_rewards(self.actor, state.statistics)
        totals |= limit_totals(self.settings, state.learner.non_trainable)
        totals |= self.rollout_totals(state)
        return Report(jax.tree.map(jnp.copy, self.actor.weights_of(state.learner)), totals, finite)

    def rollout_totals(self, state: TrainState) -> Totals:
        return actions_at_bounds(self.actor, *self.feed.latest(state.store))

    def _postprocess(self, learner: LearnerState, rows: Row) -> Row:
        if self.learner.algorithm.postprocess is None:
            return rows
        encoded = self.actor.encode(
            learner.non_trainable, self.actor.codec.stack(rows.step, rows.carry.frames)[0]
        )
        context = self.learner.context(
            learner.non_trainable, offset_key(learner.key, _POSTPROCESSING, learner.non_trainable.steps)
        )
        return self.learner.algorithm.postprocess(
            self.learner.models(learner.parameters), rows, encoded, context
        )


def whole_updates(updates_due: Array, xp: ModuleType = jnp) -> Array:
    """The whole updates that `updates_due` pays for. Ten tenths make one in float32 too."""
    return xp.floor(xp.asarray(updates_due) + 1e-4)


def with_non_trainable(state: TrainState, **changes: Tree) -> TrainState:
    return state._replace(
        learner=state.learner._replace(non_trainable=state.learner.non_trainable._replace(**changes))
    )


def blank_row(actor: Actor) -> Row:
    """One row's shapes and types."""
    step, extras = actor.codec.blank(), None
    if actor.algorithm.record is not None:
        state = actor.initial_state(1, key_for(0, Stream.EXPLORE))
        _, batched, _ = jax.eval_shape(actor.explore, actor.blank_weights(), repeated(step, 1), state)
        extras = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), batched)
    return Row(step, actor.blank_carry(), extras)


_NEAR_BOUND = 0.8  # the outer tenth of an action's range


def largest_rewards(actor: Actor, statistics: Statistics) -> Totals:
    """The largest reward that counts in full, named as the critics' values are."""
    endings, total = value_endings(actor.interface.spec), statistics.rewards["reward"].accepted
    sizes = {
        f"{team}/reward/largest": history.accepted for team, history in statistics.rewards["teams"].items()
    }
    sizes |= {f"reward/largest{end}": size for end, size in zip(endings, total.reshape(-1), strict=True)}
    return {name: jnp.stack([size, 1]) for name, size in sizes.items()}


def actions_at_bounds(actor: Actor, step: RawStep, written: Array) -> Totals:
    """The share of a rollout's continuous actions that are near the bound which each dimension favours."""
    acted = written & ~step.first
    if not actor.interface.scales_actions:
        return {}
    if not isinstance(step.observation, Joint):
        values = continuous_part(step.action)
        return {} if values is None else {"policy/at_bound": _share_at_bound(values, acted)}
    totals = {}
    for name, team in step.observation.teams.items():
        if (values := continuous_part(step.action[name])) is not None:
            counted = acted[..., None] & step.observation.present[name] & ~team.first
            totals[f"{name}/policy/at_bound"] = _share_at_bound(values, counted)
    return totals


def _share_at_bound(actions: Array, counted: Array) -> Array:
    actions = select(counted, actions).reshape(counted.size, -1)
    near = jnp.maximum((actions > _NEAR_BOUND).sum(0), (actions < -_NEAR_BOUND).sum(0))
    return jnp.stack([near.mean(), counted.sum()]).astype(jnp.float32)

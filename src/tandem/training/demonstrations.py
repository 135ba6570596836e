"""Recorded episodes, in raw units, put in replay before a run starts: `demonstrations`, or a run's logs."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from tandem.data.dataset import Dataset
from tandem.data.packing import pack_logs
from tandem.errors import UsageError
from tandem.learn.actor import Weights
from tandem.learn.compilation import Compiled
from tandem.learn.cycle import Cycle, TrainState
from tandem.learn.demonstrated import FLAG
from tandem.learn.review import Reviewer
from tandem.ops.xla import float32_products
from tandem.replay.feed import without_frames
from tandem.replay.ring import Ring
from tandem.replay.streams import blocks, rows_per_column
from tandem.training.recorded_episodes import read_demonstrations
from tandem.types import Array, Carry, RawStep, Rollout, Row, Tree

_TICKS = 1024


def load_demonstrations(cycle: Cycle, state: TrainState) -> TrainState:
    """A fresh `state` with any demonstrations in its replay. `state` is donated.

    They move the normalisers, but count as no steps and earn no updates.
    """
    actor, source = cycle.actor, getattr(cycle.settings, "demonstrations", None)
    if source is None:
        return state
    if isinstance(source, Dataset):
        return _load_beside_replay(cycle, state, source)
    steps = read_demonstrations(actor.interface, source)
    count, frames = len(steps.first), cycle.settings.frame_stack
    if (length := rows_per_column(count, cycle.columns, frames)) > cycle.feed.length:
        raise UsageError(
            f"The demonstrations have {count:,} observations, more than replay holds. Raise buffer_size to "
            f"{length * cycle.columns:,} or more."
        )
    return _add_rows(cycle, state, _as_rows(cycle, state, steps))


def load_logs(cycle: Cycle, state: TrainState, data: Dataset) -> TrainState:
    """Likewise, for a run with no environment."""
    return _add_rows(cycle, state, _as_rows(cycle, state, pack_logs(data, cycle.actor.interface)))


def _load_beside_replay(cycle: Cycle, state: TrainState, data: Dataset) -> TrainState:
    rows = _as_rows(cycle, state, pack_logs(data, cycle.actor.interface))
    if cycle.settings.start_from is None:  # or else its first actions would not be that run's
        state = _add_rows(cycle, state, rows)
    logs = Ring(jax.tree.map(np.array, without_frames(rows)), np.array([len(rows.step.first)], np.int32))
    empty = jax.tree.map(jnp.copy, cycle.feed.empty()._replace(logs=None))
    return state._replace(store=empty._replace(logs=jax.device_put(logs)))


def _add_rows(cycle: Cycle, state: TrainState, rows: Row) -> TrainState:
    def add(state: TrainState, rows: Row, written: Array) -> TrainState:
        after = cycle.add(state, Rollout(rows, written, np.zeros((), np.int32)))
        return after._replace(updates_due=state.updates_due)

    frames = cycle.settings.frame_stack
    state = _accepting_rewards(state, rows.step)
    compiled = Compiled(add, cycle.settings, [0])
    ticks = min(rows_per_column(len(rows.step.first), cycle.columns, frames), cycle.feed.length, _TICKS)
    reviewer = Reviewer(cycle, ticks)
    for block, written in blocks(rows, cycle.columns, ticks, frames):
        state = reviewer.review(compiled(state, block, written))
    # Whoever collects next starts new episodes, which the demonstrations' sums must not run on into.
    past, ahead = jax.tree.map(jnp.zeros_like, (state.statistics.past_returns, state.statistics.open_returns))
    return state._replace(statistics=state.statistics._replace(past_returns=past, open_returns=ahead))


def _accepting_rewards(state: TrainState, steps: RawStep) -> TrainState:
    """A reward that half of the episodes reach belongs to the task, however few they are."""

    def accepting(history: Tree, rewards: Array) -> Tree:
        by_episode = np.maximum.reduceat(rewards, np.flatnonzero(steps.first))
        usual = np.quantile(by_episode, 0.5, axis=0, method="higher")
        return history._replace(largest=history.largest + usual, accepted=jnp.asarray(usual))

    before = state.statistics.rewards
    teams = {
        name: accepting(history, np.abs(steps.observation.teams[name].reward).max(-1))
        for name, history in before["teams"].items()
    }
    rewards = before | {"reward": accepting(before["reward"], np.abs(steps.reward)), "teams": teams}
    return state._replace(statistics=state.statistics._replace(rewards=rewards))


def _as_rows(cycle: Cycle, state: TrainState, steps: RawStep) -> Row:
    """The steps with the frames and extras that the first policy would have had at each.

    They have its memory only if it has been trained. Replay would keep an untrained one's for good, and
    sequences would start from states that the learning network soon no longer has.
    """
    actor, blank = cycle.actor, cycle.feed.blank
    flags = {FLAG: ~steps.first} if isinstance(blank.extras, dict) and FLAG in blank.extras else None
    remembers = blank.carry.memory is not None and actor.settings.start_from is not None
    records = len(jax.tree.leaves(blank.extras)) > bool(flags)
    if not (remembers or records or actor.algorithm.postprocess):
        zeros = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (len(steps.first), *leaf.shape)), blank.carry)
        return Row(steps, zeros, flags)

    @float32_products()
    def retrace(weights: Weights, steps: RawStep, actions: Tree) -> tuple[Carry, Tree]:
        def advance(carry: Carry, inputs: tuple[RawStep, Tree]) -> tuple[Carry, Tree]:
            after, extras = actor.follow(weights, inputs[0], carry, inputs[1], np.zeros(2, np.uint32))
            return after, (carry, extras)

        return jax.lax.scan(advance, actor.blank_carry(), (steps, actions))[1]

    # A row holds the action that led to it, and what was recorded beside that action.
    taken = jax.tree.map(lambda leaf: np.roll(leaf, -1, 0), steps.action)
    carry, extras = jax.device_get(jax.jit(retrace)(actor.weights_of(state.learner), steps, taken))
    extras = jax.tree.map(lambda leaf: np.roll(leaf, 1, 0), extras)
    if actor.settings.start_from is None:
        carry = carry._replace(memory=jax.tree.map(np.zeros_like, carry.memory))
    return Row(steps, carry, extras | flags if flags else extras)

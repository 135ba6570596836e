"""Recorded episodes, in raw units, put in replay before a run starts: `demonstrations`, or a run's logs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tandem.data.dataset import Dataset
from tandem.data.episodes import KEYS, ends_by_termination, minari_episodes, open_minari, require_keys
from tandem.data.packing import pack_logs
from tandem.errors import UsageError, naming
from tandem.inference.inputs import infos_of
from tandem.learn.actor import Actor, Weights
from tandem.learn.compilation import Compiled
from tandem.learn.cycle import Cycle, TrainState
from tandem.learn.demonstrated import FLAG
from tandem.learn.review import Reviewer
from tandem.replay.feed import without_frames
from tandem.replay.ring import Ring
from tandem.replay.streams import blocks, rows_per_column
from tandem.spaces.agent import AgentCodec
from tandem.spaces.batches import rows_of
from tandem.spaces.transitions import Transition, pack_first_step, pack_transition, require_inside
from tandem.types import Array, Carry, RawStep, Rollout, Row, Tree, stack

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
    steps = _read(actor, source)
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
    by_episode = np.maximum.reduceat(np.abs(steps.reward), np.flatnonzero(steps.first))
    usual = np.quantile(by_episode, 0.5, axis=0, method="higher")
    rewards = state.statistics.rewards
    history = rewards["reward"]._replace(
        largest=rewards["reward"].largest + usual, accepted=jnp.asarray(usual)
    )
    return state._replace(statistics=state.statistics._replace(rewards=rewards | {"reward": history}))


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


def _read(actor: Actor, source: object) -> RawStep:
    """Every episode's steps, end to end."""
    if not isinstance(actor.codec, AgentCodec):
        raise UsageError("'demonstrations' are for one agent, and this environment has several.")
    if isinstance(source, str | PathLike):
        source = open_minari(source, "'demonstrations'")
    if hasattr(source, "iterate_episodes"):
        if actor.settings.action_repeat > 1:
            raise UsageError("A Minari data set has an action for every step: use it with action_repeat=1.")
        source = minari_episodes(source)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(
            f"'demonstrations' must be a list of episodes, each a dict with {', '.join(KEYS)}; a local "
            "Minari data set, its id or its folder; or a tandem.Dataset."
        )
    episodes = [_pack(actor, episode, number) for number, episode in enumerate(source)]
    if not episodes:
        raise UsageError("'demonstrations' has no episodes: give some, or leave it out.")
    return jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)


def _pack(actor: Actor, episode: Any, number: int) -> RawStep:
    space = actor.interface.agent_codec.spaces.observation
    with naming(f"In the demonstrations, episode {number}"):
        require_keys(episode)
        observations = rows_of(episode["observations"], space, "observations")
        actions = rows_of(episode["actions"], actor.interface.agent_codec.spaces.action, "actions")
        rewards = rows_of(episode["rewards"], None, "rewards")
        infos = infos_of(episode.get("infos"), len(observations), actor.interface.rewards.costs)
        length = len(actions)
        shown = len(observations) if len(infos) == length + 1 else len(infos)
        terminated = ends_by_termination(episode, shown, length, len(rewards))
    with naming(f"In the demonstrations, episode {number}, step 0"):
        steps = [pack_first_step(actor.interface, observations[0], infos[0])]
    for index in range(length):
        last = index == length - 1
        transition = Transition(
            observations[index],
            actions[index],
            rewards[index],
            observations[index + 1],
            terminated=last and terminated,
            truncated=last,
            next_info=infos[index + 1],
        )
        with naming(f"In the demonstrations, episode {number}, step {index}"):
            # Never the final observation: many environments end an episode by leaving their bounds.
            require_inside(space, transition.observation)
            steps.append(pack_transition(actor.interface, steps[-1], transition)[0])
    return stack(steps)

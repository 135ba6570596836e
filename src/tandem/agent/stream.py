"""The source of an `Agent`'s experience: `act` and `observe`, paired up into rows for the learner."""

from __future__ import annotations

import logging
import operator
import threading
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from tandem.collection.source import Experience, Snapshot, Source
from tandem.envs.calls import Call
from tandem.errors import RunError
from tandem.learn.actor import Actor, ActorState, Weights
from tandem.learn.compilation import Compiled
from tandem.learn.learner import Totals
from tandem.learn.seeds import Stream, key_for
from tandem.replay.streams import blocks
from tandem.spaces.agent import AgentCodec
from tandem.spaces.nesting import row_at
from tandem.spaces.team_steps import TeamSteps
from tandem.spaces.transitions import Transition, pack_first_step, pack_transition
from tandem.storage.arrays import from_arrays, to_arrays
from tandem.types import (
    Array,
    Key,
    RawStep,
    RawValue,
    Rollout,
    Row,
    Tree,
    batched,
    stack,
    unbatched,
)

logger = logging.getLogger("tandem")


class StreamState(NamedTuple):
    """All NumPy, and unbatched."""

    latest: Row  # the last that was observed; an episode is open if its step is alive
    asked: RawStep  # what the last `act` was given; not alive once `observe` has answered it
    chosen: Row  # of its step only `action` counts: with the carry and extras, what that `act` made
    exploration: Tree
    key: Key
    steps: Array
    episode: dict[str, np.ndarray]  # the open episode's returns and length
    finished: dict[str, np.ndarray]  # their sums and count, [2], over episodes not yet reported


class UserStream(Source):
    """Every method may be called from any thread. A refused call changes nothing."""

    columns = 1

    def __init__(self, actor: Actor, blank: Row) -> None:
        self._actor, self._repeat = actor, actor.settings.action_repeat
        self.blank: Row = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), blank)
        self.rows: list[Row] = []  # observed, and not yet given to the learner
        self._lock = threading.Lock()
        self._explore = Compiled(self._explore_once, actor.settings)
        self._follow = Compiled(actor.follow, actor.settings)
        self._warned = self._restored = False
        start = actor.initial_state(1, key_for(actor.settings.seed, Stream.EXPLORE, 0))
        rewards = actor.interface.rewards
        teams = [f"return/{team}" for team in actor.interface.spec.teams]
        names = [*rewards.logged(np.zeros(len(rewards.names))), *teams, "length"]
        self.state = StreamState(
            latest=self.blank,
            asked=self.blank.step,
            chosen=self.blank,
            exploration=unbatched(start.exploration),
            key=start.key,
            steps=np.zeros((), np.int32),
            episode={name: np.zeros(()) for name in names},
            finished={name: np.zeros(2) for name in names},
        )

    def act(self, weights: Weights, observation: RawValue) -> RawValue:
        with self._lock:
            state = self.state
            row = self._row_of(pack_first_step(self._actor.interface, observation))
            actor_state = ActorState(row.carry, state.exploration, state.key)
            results = self._explore(self._with_steps(weights), row.step, actor_state)
            action, extras, after = jax.tree.map(np.asarray, results)
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(action)):
                raise RunError(f"The policy gave the action {action} at step {state.steps}.")
            chosen = Row(self.blank.step._replace(action=action), after.carry, extras)
            self.state = state._replace(
                asked=row.step, chosen=chosen, exploration=after.exploration, key=after.key
            )
            return self._to_env(row.step, action)

    def observe(self, weights: Weights, transition: Transition) -> None:
        interface = self._actor.interface
        with self._lock:
            state = self.state
            row = self._row_of(pack_first_step(interface, transition.observation))
            step, returns = pack_transition(interface, row.step, transition)
            if self._was_chosen(row.step, transition.action):
                # As it was drawn, before any clipping, so that its recorded log-probability is its own.
                following = state.chosen._replace(step=step._replace(action=state.chosen.step.action))
            else:
                results = self._follow(self._with_steps(weights), row.step, row.carry, step.action, state.key)
                following = Row(step, *jax.tree.map(np.asarray, results))
            if row.step.first and state.latest.step.alive and not self._restored:
                self._warn_of_gap()
            self.rows += [row, following] if row.step.first else [following]
            gained = {**returns, "length": self._repeat}
            episode = {name: gained[name] + old * ~row.step.first for name, old in state.episode.items()}
            finished = {
                name: old + np.array([episode[name], 1]) * ~step.alive for name, old in state.finished.items()
            }
            steps = state.steps + np.int32(self._repeat)
            self.state = state._replace(
                latest=following, asked=self.blank.step, steps=steps, episode=episode, finished=finished
            )
            self._restored = False

    def collect(self, weights: Weights, ticks: int) -> Experience:
        """The oldest rows that wait: `ticks` of them, or all if there are fewer. They have been acted on."""
        with self._lock:
            rows = self.rows[:ticks]
            del self.rows[:ticks]
        ((block, written),) = blocks(stack(rows), self.columns, ticks)
        steps = sum(not row.step.first for row in rows) * self._repeat
        return Experience(Rollout(block, written, np.array(steps, np.int32)), [], {})

    def take_finished(self) -> Totals:
        """The totals of the episodes that have ended since the last call."""
        with self._lock:
            finished = self.state.finished
            self.state = self.state._replace(finished={name: np.zeros(2) for name in finished})
        return {f"train/{name}": total for name, total in finished.items()}

    def snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(to_arrays({"stream": self.state, "waiting": stack([self.blank, *self.rows])}), {})

    def resume(self, snapshot: Snapshot | None, calls: Sequence[Call], steps: int) -> int:
        """The plant may have moved on since, so a new episode is no surprise."""
        assert snapshot is not None, "there is only ever one stream"
        count = len(snapshot.arrays.get("waiting.step.first", ()))
        shapes = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape), leaf.dtype), self.blank)
        state = jax.tree.map(np.array, from_arrays(self.state, snapshot.arrays, "stream"))
        waiting = jax.tree.map(np.array, from_arrays(shapes, snapshot.arrays, "waiting"))
        rows = [jax.tree.map(operator.itemgetter(index), waiting) for index in range(1, count)]
        with self._lock:
            self.state, self.rows, self._restored = state, rows, True
        return 0

    def _with_steps(self, weights: Weights) -> Weights:
        """Warm-up and schedules follow the steps observed, even if no update has been asked for."""
        return weights._replace(non_trainable=weights.non_trainable._replace(steps=self.state.steps))

    def _was_chosen(self, step: RawStep, action: RawValue) -> bool:
        """Whether the last `act` was given `step`, and answered with `action`."""
        asked, chosen = self.state.asked, self.state.chosen.step.action
        if not (asked.alive and self._same_observation(asked, step)):
            return False
        answer, codec = self._to_env(step, chosen), self._actor.codec
        if isinstance(codec, AgentCodec):
            return _same_action(codec, action, answer)
        given = {str(agent): own for agent, own in action.items()}
        return all(_same_action(codec.agents[agent], given[agent], own) for agent, own in answer.items())

    def _row_of(self, start: RawStep) -> Row:
        """The open episode's last row if this is its observation, or else the first row of a new one."""
        latest = self.state.latest
        if latest.step.alive and self._same_observation(latest.step, start):
            return latest
        return self.blank._replace(step=start)

    def _same_observation(self, one: RawStep, other: RawStep) -> bool:
        """Of several agents, only those that are to act count."""
        codec = self._actor.codec
        acting = [
            {"": step} if isinstance(codec, AgentCodec) else TeamSteps(codec).acting_at(step)
            for step in (one, other)
        ]
        leaves = (jax.tree.leaves({agent: step[:3] for agent, step in each.items()}) for each in acting)
        return acting[0].keys() == acting[1].keys() and all(map(np.array_equal, *leaves))

    def _to_env(self, step: RawStep, action: Tree) -> RawValue:
        codec = self._actor.codec
        raw = row_at(codec.to_env(batched(action)), 0)
        if isinstance(codec, AgentCodec):
            return raw
        steps = TeamSteps(codec)
        return steps.actions_by_agent(raw, steps.acting_at(step))

    def _warn_of_gap(self) -> None:
        if not self._warned:
            logger.warning(
                "At step %d the observation is not the last `next_observation`, so it starts a new episode: "
                "memory and n-step returns stop there. Pass each `next_observation` on, or set `truncated`.",
                self.state.steps,
            )
        self._warned = True

    def _explore_once(
        self, weights: Weights, step: RawStep, state: ActorState
    ) -> tuple[Tree, Tree, ActorState]:
        step, carry, exploration = batched((step, state.carry, state.exploration))
        action, extras, after = self._actor.explore(weights, step, ActorState(carry, exploration, state.key))
        action, extras, carry, exploration = unbatched((action, extras, after.carry, after.exploration))
        return action, extras, ActorState(carry, exploration, after.key)


def _same_action(codec: AgentCodec, one: RawValue, other: RawValue) -> bool:
    return all(
        np.array_equal(np.ravel(leaf.of(one)), np.ravel(leaf.of(other)))
        for leaf in codec.actions.layout.leaves
    )

"""Self-play against a pool of past policies, which keeps a learner from forgetting how to beat them.

Bansal et al. 2018, Emergent Complexity via Multi-Agent Competition.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.learn.actor import Actor, ActorState, Rivals, Weights
from tandem.ops.xla import offset_key
from tandem.settings.opponents import OpponentSettings
from tandem.types import (
    Array,
    Carry,
    Key,
    RawStep,
    Tree,
    batched,
    by_agent,
    on_cpu,
    repeated,
    run_if,
    select,
    unbatched,
)

_ADDITIONS = 50  # to the pool, over `schedule_steps`
_SEATING, _SAMPLING = 5, 6  # random streams, after those of `Actor.explore`


class Pool(NamedTuple):
    members: Weights  # [pool_size]
    added: Array  # how many so far; each replaces the oldest
    due: Array  # the step from which the next is added


class SelfPlay:
    """In some episodes the learner keeps one side, and one of the pool plays the others."""

    def __init__(self, actor: Actor) -> None:
        settings, seating = actor.settings, actor.interface.seating
        assert seating is not None and isinstance(settings, OpponentSettings)
        self._actor, self._size, self._share = actor, settings.pool_size, settings.pool_share
        self._every = max((settings.schedule_steps or settings.steps) // _ADDITIONS, 1)
        # For each team, [the learner's sides, agents]: who is played from the pool when it keeps that side.
        self._rival_seats = {
            team: np.array(
                [
                    [a in seating.pooled and a not in seating.sides[side] for a in agents]
                    for side in seating.own_sides
                ]
            )
            for team, agents in actor.interface.teams_codec.members.items()
        }
        self._sides = len(seating.own_sides)

    @classmethod
    def of(cls, actor: Actor) -> SelfPlay | None:
        seating, settings = actor.interface.seating, actor.settings
        wanted = isinstance(settings, OpponentSettings) and settings.pool_share > 0
        return cls(actor) if wanted and seating and seating.has_pool else None

    def empty_pool(self) -> Pool:
        zero = np.zeros((), np.int32)
        return Pool(repeated(self._actor.for_policy(self._actor.blank_weights()), self._size), zero, zero)

    def no_rivals(self, count: int) -> Rivals:
        seats = {team: np.zeros((count, rows.shape[1]), bool) for team, rows in self._rival_seats.items()}
        return Rivals(np.zeros(count, np.int32), dict(seats))

    def with_latest(self, pool: Pool, weights: Weights) -> Pool:
        """`pool`, with `weights` if one is due. An episode against the one that they replace goes on."""
        steps = int(weights.non_trainable.steps)
        if steps < pool.due:
            return pool
        replaced = np.arange(self._size) == pool.added % self._size
        latest = repeated(self._actor.for_policy(weights), self._size)
        members = select(replaced, latest, pool.members, np)
        due = min((steps // self._every + 1) * self._every, np.iinfo(np.int32).max)
        return Pool(members, np.array(pool.added + 1, np.int32), np.array(due, np.int32))

    def explore(
        self, pool: Pool, weights: Weights, step: RawStep, state: ActorState
    ) -> tuple[Tree, Tree, ActorState]:
        """As `Actor.explore`. A copy whose episode has ended draws the next one's rivals."""
        assert state.rivals is not None
        drawn = self._draw(pool, offset_key(state.key, _SEATING, 1), len(step.alive))
        rivals = select(step.alive, state.rivals, drawn)
        action, extras, after = self._actor.explore(weights, step, state)
        keys = jax.random.split(offset_key(state.key, _SAMPLING, 1), len(step.alive))
        teams = step.observation.teams
        moved = {name: seats & teams[name].alive for name, seats in rivals.seats.items()}

        def play(inputs: tuple[Array, Array, tuple[RawStep, Carry, Key]]) -> tuple[Tree, Carry]:
            needed, member, own = inputs

            def decide() -> tuple[Tree, Carry]:
                past = jax.tree.map(lambda leaf: jnp.asarray(leaf)[member], pool.members)
                return unbatched(self._actor.sample(past, *batched(own)))

            return run_if(needed, decide)

        # One copy at a time on a CPU, where most need no rival's move.
        inputs = jnp.concatenate([*moved.values()], 1).any(1), rivals.member, (step, state.carry, keys)
        their_action, theirs = jax.lax.map(play, inputs) if on_cpu() else jax.vmap(play)(inputs)
        carry = after.carry._replace(
            memory=by_agent(moved, theirs.memory, after.carry.memory),
            frames=by_agent(moved, theirs.frames, after.carry.frames),
        )
        return by_agent(moved, their_action, action), extras, after._replace(carry=carry, rivals=rivals)

    def _draw(self, pool: Pool, key: Key, count: int) -> Rivals:
        chance, member, side = jax.random.uniform(key, (3, count))
        kept = (side * self._sides).astype(jnp.int32)
        seats = {
            name: jnp.asarray(rows)[kept] & (chance < self._share)[:, None]
            for name, rows in self._rival_seats.items()
        }
        return Rivals((member * jnp.minimum(pool.added, self._size)).astype(jnp.int32), seats)


def without_rivals(step: RawStep, rivals: Rivals | None) -> RawStep:
    """Steps as the learner stores them: the seats that past policies play are absent."""
    if rivals is None:
        return step
    own = {name: ~np.asarray(seats) for name, seats in rivals.seats.items()}
    joint = step.observation
    teams = {
        name: team._replace(
            **{field: getattr(team, field) * own[name] for field in ("reward", "discount", "first", "alive")}
        )
        for name, team in joint.teams.items()
    }
    present = {name: flags & own[name] for name, flags in joint.present.items()}
    return step._replace(observation=joint._replace(teams=teams, present=present))

"""What an actor-critic's critics read, and what they predict. Shapes are as in `actor_critic`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import jax.numpy as jnp

from tandem.algorithms.teams import Team, critic_input, keys_for
from tandem.learn.return_scale import RETURN_RANGE
from tandem.nets.heads import Critics
from tandem.nets.layers import MLP
from tandem.ops.distributions import Distribution
from tandem.ops.product import action_vector
from tandem.ops.teams import others_actions
from tandem.ops.values import CategoricalValue, MixtureValue, ScalarValue, ValueHead
from tandem.settings.actor_critic import ActorCritic
from tandem.spaces.spec import Spec, action_vector_size, choice_counts, value_endings
from tandem.types import Array, Batch, EncodedStep, Key, Tree


class CriticKind(Protocol):
    """What a team's group "critic" holds, and what those M networks read."""

    def make(self, team: Team, key: Key) -> Tree: ...

    def members(self, critics: Tree) -> list[MLP]: ...

    def replayed(self, critics: Tree, team: Team, features: Array, batch: Batch) -> Array:
        """Raw outputs [M, *R, C, P] at the actions that were taken."""


class AgentCritics:
    """Critics of one agent's action. They read its features and what only critics see.

    Central ones read the global state and the other agents' actions too (Lowe et al. 2017). The agent's own
    action stays apart, so that all its discrete actions, or several samples, take one pass.
    """

    def __init__(self, spec: Spec[ActorCritic], teams: Sequence[Team]) -> None:
        self.spec, self.teams = spec, teams
        self.central = getattr(spec.settings, "critic_view", None) == "global"

    def make(self, team: Team, key: Key) -> Critics:
        settings, spec = self.spec.settings, team.spec
        outputs = len(value_endings(spec)), value_head(settings).size
        inputs = team.torso.size + spec.state_size
        if self.central:
            inputs += self.spec.state_size + sum(
                len(t.spec.agents) * action_vector_size(t.spec) for t in self.teams
            )
        return Critics(inputs, spec, key, settings.critics, outputs, settings.critic_hidden)

    def members(self, critics: Critics) -> list[MLP]:
        return critics.members

    def replayed(self, critics: Critics, team: Team, features: Array, batch: Batch) -> Array:
        others = self._others([other.part(batch.action) for other in self.teams], self.acting(batch))
        inputs = self.inputs(team, features, batch.step, others[self.teams.index(team)])
        raw = critics(inputs, team.rows(team.part(batch.action)))
        return raw.reshape(len(raw), *features.shape[:-1], *raw.shape[2:])

    def inputs(self, team: Team, features: Array, step: EncodedStep, others: Array | None) -> Array:
        """[rows, F]: what the team's critics read at a joint `step`, beside the action that they value."""
        inputs = critic_input(features, team.step(step))
        if others is not None:
            state = jnp.broadcast_to(step.state[:, None], (*inputs.shape[:2], self.spec.state_size))
            inputs = jnp.concatenate([inputs, state, others], -1)
        return team.rows(inputs)

    def acting(self, batch: Batch, at_next_step: bool = False) -> list[Array]:
        """For central critics: who among each team's agents acts, [B, agents]."""
        teams = self.teams if self.central else ()
        return [team.goes_on(batch) if at_next_step else team.step(batch.step).alive for team in teams]

    def others(
        self, policy_of: Callable[[Team], Distribution], acting: Sequence[Array], key: Key
    ) -> Sequence[Array | None]:
        """For each team's `inputs`: the others' actions, as drawn from each team's policy over its rows."""
        keys = keys_for(self.teams, key) if self.central else ()
        drawn = [
            team.by_agent(policy_of(team).sample(key)) for team, key in zip(self.teams, keys, strict=False)
        ]
        return self._others(drawn, acting)

    def _others(self, actions: Sequence[Tree], acting: Sequence[Array]) -> Sequence[Array | None]:
        if not self.central:
            return [None] * len(self.teams)
        pairs = zip(self.teams, actions, strict=True)
        return others_actions(
            [action_vector(action, choice_counts(team.spec)) for team, action in pairs], acting
        )


def value_head(settings: ActorCritic) -> ValueHead:
    if settings.critic == "categorical":
        reach = 1.2 * RETURN_RANGE  # room for a policy that is better than any so far
        return CategoricalValue(*(settings.support or (-reach, reach)), settings.atoms)
    if settings.critic == "mixture":
        return MixtureValue(settings.mixture_components, settings.mixture_samples, settings.mixture_scale)
    return ScalarValue()

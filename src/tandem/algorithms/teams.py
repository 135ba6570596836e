"""What the built-in algorithms share. One agent is a team of its own, with no name and no agent axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp

from tandem.errors import UsageError
from tandem.learn.algorithm import Algorithm, Context, Group, Loss, Models, Rescaling
from tandem.nets.layers import MLP, rescaled, split
from tandem.nets.torso import Torso
from tandem.ops.distributions import ByTeam, Distribution
from tandem.ops.teams import mean_over_agents
from tandem.settings.common import Settings
from tandem.spaces.spec import Spec
from tandem.types import Array, Batch, EncodedStep, Key, Metrics, T, Tree, team_step


class Team:
    """Agents that share a torso, and their part of everything. `key` is for the team's other networks."""

    def __init__(self, name: str | None, spec: Spec[Settings], key: Key) -> None:
        self.name, self.spec = name, spec
        torso_key, self.key = split(key)
        self.torso = Torso(spec, torso_key)
        self.shares_reward = name is not None and getattr(spec.settings, "rewards", None) == "team"

    def label(self, name: str) -> str:
        """The name of one of the team's groups, losses or metrics, such as "scout/policy"."""
        return name if self.name is None else f"{self.name}/{name}"

    def labelled(self, values: Mapping[str, T]) -> dict[str, T]:
        return {self.label(name): value for name, value in values.items()}

    def part(self, by_team: Tree) -> Tree:
        return by_team if self.name is None or by_team is None else by_team[self.name]

    def step(self, step: EncodedStep) -> EncodedStep:
        return step if self.name is None else team_step(step, self.name)

    def batch(self, batch: Batch) -> Batch:
        """The team's transitions, [B, agents], with the rewards that it learns from."""
        if self.name is None:
            return batch
        team_batch = batch.team(self.name)
        if not self.shares_reward:
            return team_batch
        reward, discount = (
            jnp.where(team_batch.step.alive, x[:, None], 0) for x in (batch.reward, batch.discount)
        )
        return team_batch._replace(reward=reward, discount=discount)

    def rows(self, tree: T) -> T:
        """From [B, agents, ...] to one axis of rows."""
        return tree if self.name is None else jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)

    def by_agent(self, tree: T) -> T:
        """The inverse of `rows`."""
        agents = len(self.spec.agents)
        return (
            tree if self.name is None else jax.tree.map(lambda x: x.reshape(-1, agents, *x.shape[1:]), tree)
        )

    def batch_of_rows(self, batch: Batch) -> Batch:
        """`self.batch`, with each agent's transition as a row. A torso cannot run over it."""
        return (
            batch if self.name is None else self.rows(self.batch(batch)._replace(extras=None, history=None))
        )

    def scale(self, context: Context | Rescaling) -> Array:
        """Times this, the team's values are in the reward's units; or its own factor of a rescaling."""
        return (
            context.return_scale
            if self.name is None or self.shares_reward
            else context.team_scales[self.name]
        )

    def rescale(self, values: MLP, factors: Rescaling) -> MLP:
        """A `Group.rescale` for a network whose outputs are the team's values."""
        return rescaled(values, self.scale(factors))

    def goes_on(self, batch: Batch) -> Array:
        """[B, agents] who has a part in the team's value at the next step.

        Those alive there do. So do those that a time limit stopped together with the episode.
        """
        next_step = self.step(batch.next_step)
        return next_step.alive | (~batch.next_step.alive[:, None] & (next_step.discount > 0))

    def extra_losses(
        self, policy: Distribution, team_batch: Batch, context: Context
    ) -> tuple[Array, Metrics]:
        """The sum of the user's terms for this team's policy, and their metrics."""
        total = jnp.zeros(())
        metrics: Metrics = {}
        for name, extra in (getattr(self.spec.settings, "extra_losses", None) or {}).items():
            term, reported = extra_term(self.label(name), extra(policy, team_batch, context))
            total, metrics = total + term, metrics | reported
        return total, metrics


def teams_of(spec: Spec[Settings], key: Key) -> list[Team]:
    if not spec.teams:
        return [Team(None, spec, split(key, 1)[0])]
    keys = split(key, len(spec.teams))
    return [Team(name, spec.teams[name], key) for name, key in zip(spec.teams, keys, strict=True)]


def keys_for(teams: Sequence[Team], key: Key) -> Sequence[Key]:
    """One for each team, within an update."""
    return [key] if teams[0].name is None else list(jax.random.split(key, len(teams)))


def by_team(teams: Sequence[Team], parts: Sequence[Tree]) -> Tree:
    """The inverse of `Team.part`."""
    return parts[0] if teams[0].name is None else {t.name: part for t, part in zip(teams, parts, strict=True)}


def row_errors(errors: Sequence[Array], batches: Sequence[Batch]) -> Array:
    """Priorities [B]: the mean size of the live agents' errors."""
    if errors[0].ndim == 1:
        return jnp.abs(errors[0])
    return mean_over_agents([jnp.abs(error) for error in errors], [batch.weight > 0 for batch in batches])


def assemble(
    teams: Sequence[Team],
    groups: Mapping[str, Group],
    losses: Mapping[str, Loss],
    head: str,
    view: Callable[[Team, Tree, Array, Array | None, Context], Distribution],
) -> Algorithm:
    """An algorithm in which each team acts with its groups "torso" and `head`, and sees no other team.

    `view(team, head's model, features, mask, context)` gives the team's distribution of actions.
    """

    def act(models: Models, step: EncodedStep, memory: Tree, context: Context) -> tuple[Distribution, Tree]:
        policies, memories = [], []
        for team in teams:
            own_step = team.step(step)
            features, remembered = models[team.label("torso")](
                own_step, team.part(memory), context.preference
            )
            policies.append(view(team, models[team.label(head)], features, own_step.mask, context))
            memories.append(remembered)
        policy = policies[0] if teams[0].name is None else ByTeam(by_team(teams, policies))
        return policy, None if memory is None else by_team(teams, memories)

    recurrent = teams[0].spec.settings.recurrent
    return Algorithm(
        groups,
        losses,
        act,
        acts_with=[team.label(name) for team in teams for name in ("torso", head)],
        memory=by_team(teams, [team.torso.blank_memory() for team in teams]) if recurrent else None,
        reads=teams[0].torso.reads,
    )


def of_reward(scales: Array) -> Array:
    """The one reward's scale or factor, from those that limited costs may have added to."""
    return scales[0] if jnp.ndim(scales) else scales


def critic_input(features: Array, step: EncodedStep) -> Array:
    return features if step.state is None else jnp.concatenate([features, step.state], -1)


def extra_term(name: str, result: Array | tuple[Array, Metrics]) -> tuple[Array, Metrics]:
    term, metrics = result if isinstance(result, tuple) else (result, {})
    if jnp.ndim(term):
        raise UsageError(
            f"The extra loss '{name}' has shape {jnp.shape(term)}: make it a scalar, with `batch.mean` say."
        )
    return term, {f"loss/{name}": term} | {f"{name}/{key}": value for key, value in metrics.items()}

"""What a `JaxEnv`'s answers mean, for one agent or several: rewards, who is alive, and the step to pack.

`parts` is a vector of rewards, which may be summed over an action's repeats.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from tandem.envs.compiled import Answer, masks_in, must_trace, of_agent
from tandem.errors import UsageError
from tandem.spaces.agent import Observed
from tandem.spaces.description import MASK_KEY
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.packing import Presence, pack_joint_step, pack_observation, pack_step
from tandem.spaces.spec import Interface
from tandem.types import Array, RawStep, RawValue, Tree


def info_numbers(value: Tree, xp: ModuleType) -> Array:
    """An entry of `info`, which may be a dict by agent, as one vector."""
    parts = [xp.zeros(0, xp.float32), *map(xp.ravel, jax.tree.leaves(value))]
    return xp.concatenate(parts).astype(xp.float32)


def info_number(value: Tree) -> Array:
    return info_numbers(value, jnp).mean()


class AgentAnswers:
    """`parts` has a reward for each objective, and then each limited cost."""

    def __init__(self, interface: Interface) -> None:
        self.codec, self.rewards = interface.agent_codec, interface.rewards
        self.size = len(self.rewards.names) + len(self.rewards.costs)
        # Logged returns are linear in the parts, so each part's share is all that compiled code needs.
        units = [self.rewards.logged(unit) for unit in np.eye(len(self.rewards.names))]
        self._shares = {name: np.array([unit[name] for unit in units], np.float32) for name in units[0]}

    def to_env(self, action: Tree) -> RawValue:
        return self.codec.to_env(action, jnp)

    def parts(self, observation: RawValue, action: RawValue, answer: Answer) -> Array:
        with must_trace("A RewardObjective of a compiled environment"):
            parts = self.rewards.parts(observation, action, answer.reward, answer.observation, jnp)
        costs = jnp.array([info_number(answer.info[key]) for key in self.rewards.costs])
        return jnp.concatenate([parts, costs]).astype(jnp.float32)  # float64, if the user has enabled that

    def may_hold(self, before: RawStep, action: Tree, answer: Answer) -> Array:
        """Whether the action that was chosen at `before` may be repeated after `answer`."""
        mask = pack_mask(self.codec, answer.observation, answer.info, xp=jnp)
        return jnp.array(True) if mask is None else self.codec.actions.allows(jnp.asarray(mask), action)

    def pack(self, before: RawStep | None, answer: Answer, parts: Array) -> tuple[RawStep, dict[str, Array]]:
        """The step after `before`, or an episode's first, and what it adds to each logged return."""
        observed = pack_observation(self.codec, answer.observation, answer.info, xp=jnp)
        parts, costs = jnp.split(parts, [len(self.rewards.names)])
        reward = self.rewards.learnt(parts, costs, jnp)
        step = pack_step(observed, reward, ~answer.terminated, before is None, ~answer.ended, jnp)
        return step, {name: jnp.sum(parts * shares) for name, shares in self._shares.items()}


class TeamsAnswers:
    """`parts` has a reward for each agent. The methods are those of `AgentAnswers`."""

    def __init__(self, interface: Interface) -> None:
        self.codec, self.rewards = interface.teams_codec, interface.rewards
        self.size = len(self.codec.agents)

    def to_env(self, action: dict[str, Tree]) -> dict[str, RawValue]:
        return self._by_agent(self.codec.to_env(action, jnp))

    def parts(self, observation: RawValue, action: RawValue, answer: Answer) -> Array:
        rewards = [of_agent(answer.reward, agent, "The reward") for agent in self.codec.agents]
        return jnp.concatenate([self.rewards.given_parts(reward, jnp) for reward in rewards]).astype(
            jnp.float32
        )

    def may_hold(self, before: RawStep, action: dict[str, Tree], answer: Answer) -> Array:
        acted, observed = self._acted(before), self._observe(answer)
        held = jnp.all(acted == self._staying(answer))
        for index, (agent, chosen) in enumerate(self._by_agent(action).items()):
            if (mask := observed[agent].mask) is not None:
                held &= ~acted[index] | self.codec.agents[agent].actions.allows(jnp.asarray(mask), chosen)
        return held

    def pack(self, before: RawStep | None, answer: Answer, parts: Array) -> tuple[RawStep, dict[str, Array]]:
        if self.codec.state is not None and "state" not in answer.info:
            raise UsageError(
                "The environment has a `state_space`, so `reset` and `step` must give info['state']."
            )
        acted = jnp.zeros(self.size, bool) if before is None else self._acted(before)
        staying = self._staying(answer)
        step, returns = pack_joint_step(
            self.codec,
            self._observe(answer),
            answer.info.get("state"),
            parts,
            Presence(acted, alive=staying & ~answer.ended, unterminated=staying),
            discount=~answer.terminated,
            first=before is None,
            alive=~answer.ended,
            xp=jnp,
        )
        return step, {name: value.astype(jnp.float32) for name, value in returns.items()}

    def _by_agent(self, by_team: Mapping[str, Tree]) -> dict[str, Tree]:
        members = self.codec.members
        return {
            agent: jax.tree.map(operator.itemgetter(index), by_team[team])
            for team in members
            for index, agent in enumerate(members[team])
        }

    def _acted(self, step: RawStep) -> Array:
        return jnp.concatenate([step.observation.teams[team].alive for team in self.codec.teams])

    def _staying(self, answer: Answer) -> Array:
        if "alive" not in answer.info:
            return jnp.ones(self.size, bool)
        flags = [of_agent(answer.info["alive"], agent, "info['alive']") for agent in self.codec.agents]
        return jnp.stack([jnp.asarray(flag, bool).reshape(()) for flag in flags])

    def _observe(self, answer: Answer) -> dict[str, Observed]:
        masks = masks_in(answer.info)
        return {
            agent: pack_observation(
                codec,
                of_agent(answer.observation, agent, "The observation"),
                {MASK_KEY: masks.get(agent)},
                xp=jnp,
            )
            for agent, codec in self.codec.agents.items()
        }

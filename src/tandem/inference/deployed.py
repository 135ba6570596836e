"""A policy away from its training loop: all that it remembers is one float32 vector, first all zeros.

`Policy` and the exported files are all `Deployed.decide`, so a state from one works in the others.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError
from tandem.learn.actor import Actor, Choice, Weights
from tandem.ops.preferences import as_shares
from tandem.spaces.agent import AgentCodec, Observed
from tandem.spaces.description import ONLY_AGENT
from tandem.spaces.observations import Packed
from tandem.spaces.packing import pack_step
from tandem.types import Array, Carry, Joint, Key, RawStep, TimeStep, Tree, select

_NO_KEY = np.zeros(2, np.uint32)


class Inputs(NamedTuple):
    """What one team is given. Leaves are [B], or [B, agents] for a team; what is not used is None."""

    observation: Packed
    mask: Array | None
    reward: Array | None  # the previous reward's parts, [..., parts]
    present: Array | None  # for a team, which of its agents are to act
    state: Array | None = None  # [..., state_size]
    preference: Array | None = None  # [B, objectives] in any scale


class Remembered(NamedTuple):
    """The parts of one agent's state, in order."""

    started: Array | None  # 1 after an episode's first decision
    memory: Tree
    frames: Tree
    action: Tree


class DeployedTeam:
    """The one agent, or one team."""

    def __init__(self, actor: Actor, codec: AgentCodec, agents: tuple[str, ...], memory: Tree) -> None:
        self.codec, self.agents = codec, agents
        reads = actor.algorithm.reads
        self.reads_reward = "reward" in reads
        self.traded_off = actor.traded_off
        self.reward_parts = len(actor.interface.rewards.names)
        action = codec.actions.blank() if "action" in reads else None
        blank = Remembered(None, memory, codec.blank_frames(), action)
        if jax.tree.leaves(blank) or self.reads_reward:
            blank = blank._replace(started=np.zeros((), np.float32))
        self._structure: Any
        self._blanks, self._structure = jax.tree.flatten(blank)
        self.state_size = sum(leaf.size for leaf in self._blanks)

    def blank(self, rows: int) -> Inputs:
        """Inputs of zeros, with every agent present, every action legal and equal preferences."""
        leading = (rows, len(self.agents)) if self.agents else (rows,)
        one = Inputs(
            self.codec.visible.blank(),
            self.codec.blank().mask,
            np.zeros(self.reward_parts, np.float32) if self.reads_reward else None,
            np.ones((), bool) if self.agents else None,
            np.zeros(self.state_size, np.float32) if self.state_size else None,
            np.ones(len(self.traded_off), np.float32) if self.traded_off else None,
        )
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (*leading, *leaf.shape)).copy(), one)

    def recall(self, state: Array | None) -> Remembered:
        leaves, start = [], 0
        for blank in self._blanks:
            assert state is not None
            part = state[..., start : start + blank.size]
            leaves.append(part.reshape((*state.shape[:-1], *blank.shape)).astype(blank.dtype))
            start += blank.size
        return self._structure.unflatten(leaves)

    def remember(self, state: Array, memory: Tree, frames: Tree, action: Tree) -> Array:
        kept_action = None if self.recall(state).action is None else action
        leaves = jax.tree.leaves(Remembered(jnp.ones_like(state[..., 0]), memory, frames, kept_action))
        parts = [
            leaf.astype(jnp.float32).reshape((*state.shape[:-1], blank.size))
            for leaf, blank in zip(leaves, self._blanks, strict=True)
        ]
        return jnp.concatenate(parts, -1)


class Deployed:
    """Every method is pure. Inputs, actions and states are dicts by team."""

    def __init__(self, actor: Actor) -> None:
        self.actor, memory = actor, actor.blank_carry().memory
        self.several_agents = not isinstance(actor.codec, AgentCodec)
        if isinstance(actor.codec, AgentCodec):
            self.teams = {ONLY_AGENT: DeployedTeam(actor, actor.codec, (), memory)}
        else:
            members = actor.codec.members
            self.teams = {
                name: DeployedTeam(actor, codec, members[name], _one_agents(memory, name, len(members[name])))
                for name, codec in actor.codec.teams.items()
            }

    def decide(
        self, weights: Weights, inputs: Mapping[str, Inputs], key: Key | None = None
    ) -> tuple[dict[str, Tree], dict[str, Array | None]]:
        """Actions in the policy's units, and the next states. With no key, the deterministic ones."""
        return self._decide(weights, inputs, key)[1:]

    def explain(
        self, weights: Weights, inputs: Mapping[str, Inputs], key: Key | None = None
    ) -> tuple[dict[str, Tree], dict[str, Array | None], dict[str, Array], Tree]:
        """What `decide` gives, then the actions' log-probabilities and what the algorithm records."""
        choice, actions, states = self._decide(weights, inputs, key)
        applied = {name: team.codec.actions.applied(actions[name]) for name, team in self.teams.items()}
        extras = self.actor.record(weights, choice, self._joint(actions))
        return actions, states, self._log_prob(choice, applied), extras

    def log_prob(
        self, weights: Weights, inputs: Mapping[str, Inputs], actions: dict[str, Tree]
    ) -> dict[str, Array]:
        return self._log_prob(self._choose(weights, inputs), actions)

    def _decide(
        self, weights: Weights, inputs: Mapping[str, Inputs], key: Key | None
    ) -> tuple[Choice, dict[str, Tree], dict[str, Array | None]]:
        choice = self._choose(weights, inputs)
        actions = self._by_team(
            choice.distribution.mode() if key is None else choice.distribution.sample(key)
        )
        memory = self._by_team(choice.carry.memory)
        frames = self._by_team(choice.carry.frames)
        states = {}
        for name, team in self.teams.items():
            state, present = inputs[name].state, inputs[name].present
            if state is not None:
                # An absent agent's next life starts afresh, but a player that waits for its turn lives on.
                kept = state if self.actor.interface.spaces.turn_based else None
                state = team.remember(state, memory[name], frames[name], actions[name])
                state = state if present is None else select(present, state, kept)
            states[name] = state
        return choice, actions, states

    def _choose(self, weights: Weights, inputs: Mapping[str, Inputs]) -> Choice:
        kept = {name: team.recall(inputs[name].state) for name, team in self.teams.items()}
        steps = {name: self._step(team, inputs[name], kept[name]) for name, team in self.teams.items()}
        memory = self._joint({name: remembered.memory for name, remembered in kept.items()})
        carry = Carry(
            None if self.actor.algorithm.memory is None else memory,
            self._joint({name: remembered.frames for name, remembered in kept.items()}),
        )
        step = self._joint_step(steps) if self.several_agents else steps[ONLY_AGENT]
        if not self.several_agents and (preference := inputs[ONLY_AGENT].preference) is not None:
            weights = weights._replace(preference=as_shares(preference))
        return self.actor.choose(weights, step, carry, _NO_KEY, training=False)

    def _step(self, team: DeployedTeam, inputs: Inputs, kept: Remembered) -> RawStep:
        leading = next(iter(inputs.observation.values())).shape[: 2 if team.agents else 1]
        alive = jnp.ones(leading, bool) if inputs.present is None else inputs.present
        first = jnp.zeros(leading, bool) if kept.started is None else kept.started == 0
        reward: Tree = None
        if inputs.reward is not None:
            reward = select(~first, self.actor.interface.rewards.learnt(inputs.reward))
        observed = Observed(inputs.observation, None, inputs.mask)
        return pack_step(observed, reward, jnp.ones(leading), first, alive, jnp)._replace(action=kept.action)

    def _joint_step(self, teams: dict[str, RawStep]) -> RawStep:
        joint = Joint(
            {name: team._replace(action=None) for name, team in teams.items()},
            {name: team.alive for name, team in teams.items()},
        )
        reads = self.actor.algorithm.reads
        reward: Tree = None
        action = {name: team.action for name, team in teams.items()} if "action" in reads else None
        if "reward" in reads:
            reward = sum(select(team.alive, team.reward).sum(-1) for team in teams.values())
            if getattr(self.actor.settings, "team_reward", None) == "mean":
                reward /= jnp.maximum(sum(team.alive.sum(-1) for team in teams.values()), 1)
        first = jnp.concatenate([team.first for team in teams.values()], -1).all(-1)
        return RawStep(
            TimeStep(joint, None, None, action, reward, jnp.ones(first.shape), first, jnp.ones_like(first))
        )

    def _log_prob(self, choice: Choice, actions: dict[str, Tree]) -> dict[str, Array]:
        """In the environment's units."""
        scaled = self._by_team(choice.distribution.log_prob(self._joint(actions)))
        return {
            name: scaled[name] - team.codec.actions.layout.log_volume for name, team in self.teams.items()
        }

    def _joint(self, by_team: dict[str, Tree]) -> Tree:
        return by_team if self.several_agents else by_team[ONLY_AGENT]

    def _by_team(self, joint: Tree) -> dict[str, Tree]:
        if not self.several_agents:
            return {ONLY_AGENT: joint}
        return dict.fromkeys(self.teams) if joint is None else joint


def _one_agents(memory: Tree, team: str, size: int) -> Tree:
    """One agent's part of the memory."""
    if memory is None:
        return None
    team_memory = memory.get(team) if isinstance(memory, Mapping) else np.zeros(())
    if any(leaf.shape[:1] != (size,) for leaf in jax.tree.leaves(team_memory)):
        raise UsageError(
            f"With several agents, `memory` must be a dict by team whose arrays start with an agent axis: "
            f"({size}, ...) for the team '{team}'."
        )
    return jax.tree.map(lambda leaf: np.asarray(leaf[0]), team_memory)

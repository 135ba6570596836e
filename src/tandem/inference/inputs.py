"""What callers pass to a policy, checked and packed as `Inputs`; and its results, back by agent name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from tandem.errors import UsageError, naming, nearest
from tandem.inference.deployed import Deployed, DeployedTeam, Inputs
from tandem.settings.preferences import read_preference
from tandem.spaces.agent import AgentCodec
from tandem.spaces.batches import count_rows, is_listed, require_equal_lengths, rows_of
from tandem.spaces.columns import in_order
from tandem.spaces.description import MASK_KEY, ONLY_AGENT
from tandem.spaces.mask_packing import pack_mask
from tandem.spaces.packing import require_numbers, stack_agents
from tandem.types import Array, Info, RawValue, T, Tree, stack

# Packs one agent's observations, `info` and rewards.
PackAgent = Callable[[DeployedTeam, RawValue, RawValue, RawValue], Inputs]


class InputPacker:
    """With several agents every raw value is a dict by agent name, from which absent agents are left out."""

    def __init__(self, deployed: Deployed) -> None:
        self.teams, self.several_agents = deployed.teams, deployed.several_agents
        self._traded_off = deployed.actor.traded_off
        self.team_of = {agent: team for team in self.teams.values() for agent in team.agents or [ONLY_AGENT]}

    def by_agent(self, raw: object, name: str) -> Mapping[str, Any]:
        if not self.several_agents:
            return {ONLY_AGENT: raw}
        if not isinstance(raw, Mapping):
            raise UsageError(f"With several agents, '{name}' is a dict by agent name, not {raw!r:.80}.")
        for agent in raw.keys() - self.team_of.keys():
            known = list(self.team_of)
            raise UsageError(
                f"'{name}' has '{agent}', who is not one of {known}.{nearest(str(agent), known)}"
            )
        return raw

    def one(
        self, observation: Any, info: Any, reward: RawValue, preference: object = None
    ) -> dict[str, Inputs]:
        """One decision's inputs, as a batch of one with no state."""
        if self.several_agents:
            inputs = self._pack_teams(_pack_one, observation, info, reward)
        else:
            inputs = {ONLY_AGENT: _pack_one(self.teams[ONLY_AGENT], observation, info, reward)}
        return self._with_preference(inputs, preference)

    def batch(
        self, observations: object, info: object, reward: RawValue, state: object, preference: object = None
    ) -> dict[str, Inputs]:
        if self.several_agents:
            inputs = self._pack_teams(_pack_batch, observations, info, reward)
        else:
            inputs = {ONLY_AGENT: _pack_batch(self.teams[ONLY_AGENT], observations, info, reward)}
        inputs, rows = self._with_preference(inputs, preference), rows_in(inputs)
        blank = self.initial_states(rows)
        given = blank if state is None else self.by_agent(state, "state")
        for agent, zeros in blank.items():
            if np.shape(given.get(agent, ())) != zeros.shape:
                raise UsageError(
                    f"'state' has shape {np.shape(given.get(agent, ()))}, but {rows} observations need "
                    f"{zeros.shape}: start from policy.initial_state({rows})."
                )
        states = self.to_teams({agent: np.asarray(given[agent], np.float32) for agent in blank})
        return {
            name: inputs[name]._replace(state=states[name] if team.state_size else None)
            for name, team in self.teams.items()
        }

    def initial_states(self, rows: int) -> dict[str, np.ndarray]:
        return {agent: np.zeros((rows, team.state_size), np.float32) for agent, team in self.team_of.items()}

    def to_teams(self, by_agent: Mapping[str, T]) -> dict[str, T]:
        """Each agent's [B, ...] as each team's [B, agents, ...]."""
        return {
            name: stack_agents(team.agents, by_agent, by_agent[team.agents[0]], axis=1)
            if team.agents
            else by_agent[name]
            for name, team in self.teams.items()
        }

    def to_caller(self, by_team: Mapping[str, Tree], agents: Any) -> Any:
        """The inverse, for those in `agents`; one agent's array is bare."""
        if not self.several_agents:
            return by_team[ONLY_AGENT]
        found = {
            agent: jax.tree.map(operator.itemgetter((slice(None), index)), by_team[name])
            for name, team in self.teams.items()
            for index, agent in enumerate(team.agents)
        }
        return {agent: found[agent] for agent in agents}

    def _with_preference(self, inputs: dict[str, Inputs], given: object) -> dict[str, Inputs]:
        if given is None and not self._traded_off:
            return inputs
        given = np.ones(len(self._traded_off)) if given is None else given
        preference = read_preference(given, self._traded_off, rows_in(inputs))
        return {ONLY_AGENT: inputs[ONLY_AGENT]._replace(preference=preference)}

    def _pack_teams(
        self, pack: PackAgent, observations: RawValue, info: RawValue, reward: RawValue
    ) -> dict[str, Inputs]:
        rewards = {} if reward is None else self.by_agent(reward, "reward")
        packed = {}
        for agent, observation in self.by_agent(observations, "observation").items():
            with naming(f"For the agent '{agent}'"):
                packed[agent] = pack(
                    self.team_of[agent], observation, (info or {}).get(agent), rewards.get(agent)
                )
        require_equal_lengths({agent: rows_in({agent: inputs}) for agent, inputs in packed.items()})
        rows = rows_in(packed) if packed else 1
        by_team = {}
        for name, team in self.teams.items():
            absent = jax.tree.map(
                lambda leaf: leaf[:, 0], team.blank(rows)._replace(present=None, state=None)
            )
            present = np.tile([agent in packed for agent in team.agents], (rows, 1))
            by_team[name] = stack_agents(team.agents, packed, absent, axis=1)._replace(present=present)
        return by_team


def rows_in(inputs: Mapping[str, Inputs]) -> int:
    return len(jax.tree.leaves(inputs)[0])


def _pack_one(
    team: DeployedTeam, observation: RawValue, info: Info | None, reward: ArrayLike | None
) -> Inputs:
    packed = team.codec.visible.pack(observation)
    require_numbers(packed)
    mask = pack_mask(team.codec, observation, info)
    packed = {name: value[None] for name, value in packed.items()}
    return Inputs(packed, None if mask is None else mask[None], _pack_reward(team, reward, 1), None)


def _pack_batch(
    team: DeployedTeam, observations: RawValue, info: RawValue, reward: ArrayLike | None
) -> Inputs:
    codec, space = team.codec, team.codec.spaces.observation
    if (logs := codec.spaces.logs) and logs.observations and hasattr(observations, "keys"):
        observations = in_order(observations, logs.observations).reshape(-1, len(logs.observations))
    rows = count_rows(observations, space, "observations")
    if not rows:
        raise UsageError("'observations' is empty: give at least one.")
    with naming("In 'observations'"):
        packed = codec.visible.pack(observations, leading=(rows,))
    require_numbers(packed)
    return Inputs(
        packed, _pack_masks(codec, observations, info, rows), _pack_reward(team, reward, rows), None
    )


def _pack_masks(codec: AgentCodec, observations: RawValue, info: RawValue, rows: int) -> Array | None:
    if not codec.masked:
        return None
    if is_listed(observations) and codec.spaces.mask_in_observation:
        pairs = zip(observations, infos_of(info, rows), strict=False)
        return stack([pack_mask(codec, *pair) for pair in pairs])
    masks = info.get(MASK_KEY) if isinstance(info, Mapping) else None
    if not isinstance(masks, np.ndarray):  # a tuple too has a mask for each row, and a dict stacked ones
        masks = [(row or {}).get(MASK_KEY) for row in infos_of(info, rows)]
    require_equal_lengths({"observations": rows, "info": len(masks)})
    return pack_mask(codec, observations, {MASK_KEY: masks}, leading=(rows,))


def infos_of(info: object, rows: int, keys: Sequence[str] = ()) -> Any:
    """`info` for each row, from a list of them, or from the mask and `keys` in one dict of stacked values."""
    if not isinstance(info, Mapping):
        return [None] * rows if info is None else info
    columns = {key: rows_of(info[key], None, key) for key in keys if key in info}
    require_equal_lengths({"observations": rows} | {key: len(column) for key, column in columns.items()})
    infos = [{key: column[row] for key, column in columns.items()} for row in range(rows)]
    if MASK_KEY not in info:
        return infos
    masks = _rows_of_masks(info[MASK_KEY], rows)
    return [(infos[row] if columns else {}) | {MASK_KEY: mask} for row, mask in enumerate(masks)]


def _rows_of_masks(masks: RawValue, rows: int) -> Sequence[RawValue]:
    if not isinstance(masks, Mapping):
        return rows_of(masks, None, MASK_KEY)
    parts = {key: _rows_of_masks(part, rows) for key, part in masks.items() if part is not None}
    require_equal_lengths(
        {"observations": rows} | {f"{MASK_KEY}.{key}": len(part) for key, part in parts.items()}
    )
    return [{key: part[row] for key, part in parts.items()} for row in range(rows)]


def _pack_reward(team: DeployedTeam, reward: ArrayLike | None, rows: int) -> np.ndarray | None:
    """NaN where none was given, which is right only for an episode's first decision."""
    if not team.reads_reward:
        return None
    if reward is None:
        return np.full((rows, team.reward_parts), np.nan, np.float32)
    if np.size(reward) != rows * team.reward_parts:
        raise UsageError(
            f"'reward' has shape {np.shape(reward)}, but {rows} row(s) of {team.reward_parts} are needed."
        )
    return np.array(reward, np.float32).reshape(rows, team.reward_parts)


def require_rewards(inputs: Mapping[str, Inputs]) -> None:
    """A policy that reads the previous reward needs it at every decision but an episode's first."""
    for team in inputs.values():
        if (
            team.reward is not None
            and not np.isfinite(team.reward[np.asarray(team.state)[..., 0] != 0]).all()
        ):
            raise UsageError(
                "This policy reads the previous reward: pass a finite `reward` with every observation "
                "but an episode's first."
            )

"""A game with PettingZoo's AEC API, behind the parallel one. Its `agents` is the player who is to move."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from gymnasium import Space

from tandem.envs.adapters.other_teams import ParallelView
from tandem.errors import UsageError
from tandem.spaces.team_steps import ByAgent
from tandem.types import RawValue


class InTurns(ParallelView):
    """A step is one move. It gives everyone's reward, and observations to the next mover and any who end."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents = list(getattr(env, "possible_agents", ()))

    def observation_space(self, agent: Hashable) -> Space[object]:
        return self.env.observation_space(agent)

    def action_space(self, agent: Hashable) -> Space[object]:
        return self.env.action_space(agent)

    def reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        self.env.reset(seed=seed)
        observations, _, _, infos = self._to_next_move()
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        before = list(self.env.agents)
        self.env.step(actions[self.agents[0]])
        rewards = dict(self.env.rewards)
        vanished = dict.fromkeys(set(before).difference(self.env.agents), True)
        observations, terminations, truncations, infos = self._to_next_move()
        return observations, rewards, vanished | terminations, truncations, infos

    def waiting(self) -> ByAgent:
        """What the players see who are in the game, but are not to move."""
        return {agent: self.env.observe(agent) for agent in self.env.agents if agent not in self.agents}

    def _to_next_move(self) -> tuple[dict[Hashable, RawValue], ...]:
        """Each player that has ended must be stepped once more, with no action."""
        observations, terminations, truncations, infos = {}, {}, {}, {}
        self.agents = []
        while self.env.agents and not self.agents:
            agent = self.env.agent_selection
            if agent in observations:
                raise UsageError(
                    f"The player '{agent}' has ended, but `step(None)` does not remove it from `agents`. "
                    "Begin `step` with `self._was_dead_step(action)` for such a player."
                )
            observations[agent], infos[agent] = self.env.observe(agent), self.env.infos.get(agent)
            terminations[agent], truncations[agent] = (
                self.env.terminations[agent],
                self.env.truncations[agent],
            )
            if terminations[agent] or truncations[agent]:
                self.env.step(None)
            else:
                self.agents = [agent]
        return observations, terminations, truncations, infos

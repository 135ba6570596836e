"""Tiny games whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from team_envs import Tiny


class Game(AECEnv):
    """Subclasses give `begin`, which returns the first player, and `move`, which returns the next or None."""

    metadata = {"name": "game"}  # noqa: RUF012
    render_mode = None
    possible_agents = ["first", "second"]  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.random, self.time, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.begin()

    def step(self, action):
        player = self.agent_selection
        if self.terminations[player]:
            return self._was_dead_step(action)
        assert self.action_space(player).contains(action), action
        self._cumulative_rewards[player] = 0
        self._clear_rewards()
        following = self.move(player, action)
        self.time += 1
        self._accumulate_rewards()
        if following is None:
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = following or player
        return self._deads_step_first()


# Who moves, and what each player gets for that move.
THREE_PLAYERS = (
    ("a", {"a": 1, "c": 1000}),
    ("b", {"a": 2}),
    ("b", {"b": 4}),
    ("c", {"a": 16, "b": 8}),
    ("a", {"c": 32}),
    ("c", {"a": 64, "b": 128, "c": 256}),
)


class ScriptedGame(Game):
    """Everyone sees the number of moves so far and the sum of its own actions. Who `leave` end early."""

    possible_agents = ["a", "b", "c"]  # noqa: RUF012

    def __init__(self, script=THREE_PLAYERS, leave=()):
        self.script, self.leave = script, leave

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(5)

    def observe(self, agent):
        return np.array([self.time, self.sums[agent]], np.float32)

    def begin(self):
        self.sums = dict.fromkeys(self.agents, 0)
        return self.script[0][0]

    def move(self, player, action):
        self.sums[player] += action
        self.rewards |= {agent: r for agent, r in self.script[self.time][1].items() if agent in self.agents}
        later = [mover for mover, _ in self.script[self.time + 1 :]]
        self.terminations[player] = player in self.leave and player not in later
        return later[0] if later else None


class Nim(Game):
    """Take one or two of up to eight stones; whoever takes the last wins. Leave a multiple of three."""

    def __init__(self, stones=(4, 5, 7, 8)):
        self.starts = stones

    def observation_space(self, agent):
        return spaces.Dict(stones=spaces.Discrete(9), action_mask=spaces.MultiBinary(2))

    def observe(self, agent):
        mask = np.array([self.stones >= 1, self.stones >= 2], np.int8) * (agent == self.agent_selection)
        return {"stones": self.stones, "action_mask": mask}

    def begin(self):
        self.stones = int(self.random.choice(self.starts))
        return "first"

    def move(self, player, action):
        self.stones -= 1 + int(action)
        assert self.stones >= 0, f"{player} took an illegal action"
        other = "second" if player == "first" else "first"
        if not self.stones:
            self.rewards = {player: 1, other: -1}
        return other if self.stones else None


def perfect_nim(observation):
    return int(observation["stones"] % 3 == 2)


class Recall(Game):
    """Each player sees a sign at its first turn, and gets ±1 for naming it at its third."""

    def observe(self, agent):
        return np.array([self.signs[agent] * (self.time < 2)], np.float32)

    def begin(self):
        self.signs = dict(zip(self.agents, self.random.choice([-1, 1], 2), strict=True))
        return "first"

    def move(self, player, action):
        self.rewards[player] = float(self.signs[player] * (2 * action - 1)) * (self.time >= 4)
        return None if self.time == 5 else self.possible_agents[(self.time + 1) % 2]


class Pennies(Tiny):
    """Three rounds at once. Hunters get 1 each for matching the hare's action, and the hare loses that."""

    lives = (("hunter_0", 0, 3), ("hunter_1", 0, 3), ("hare", 0, 3))

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1 + (agent == "hare"),))

    def observe(self, agent):
        return np.full(self.observation_space(agent).shape, self.time, np.float32)

    def pay(self, actions):
        caught = {agent: float(actions[agent] == actions["hare"]) for agent in ("hunter_0", "hunter_1")}
        return caught | {"hare": -sum(caught.values())}


def zigzag(observation):
    return int(observation[0]) % 2

"""Tiny PettingZoo environments whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Tiny(ParallelEnv):
    """Subclasses give `lives`, each agent's (first step, last step + 1), and `observe` and `pay`."""

    metadata = {"name": "tiny"}  # noqa: RUF012
    render_mode = None
    limit = None  # a time limit

    @property
    def possible_agents(self):
        return list(dict.fromkeys(agent for agent, _, _ in self.lives))

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def inform(self, agent):
        return {}

    def pay(self, actions):
        return dict.fromkeys(actions, 1.0)

    def living(self):
        return [agent for agent, start, end in self.lives if start <= self.time < end]

    def show(self, agents):
        return {agent: self.observe(agent) for agent in agents}, {
            agent: self.inform(agent) for agent in agents
        }

    def reset(self, seed=None, options=None):
        self.random, self.time = np.random.default_rng(seed), 0
        self.agents = self.living()
        return self.show(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents), (actions, self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items()), actions
        rewards = self.pay(actions)
        self.time += 1
        living, cut_off = self.living(), self.time == self.limit
        listed = list(dict.fromkeys(self.agents + living))
        self.agents = [] if cut_off else living
        observations, infos = self.show(listed)
        terminations = {agent: agent not in living for agent in listed}
        truncations = {agent: cut_off and agent in living for agent in listed}
        return observations, dict.fromkeys(listed, 0.0) | rewards, terminations, truncations, infos


class Scripted(Tiny):
    """Everyone sees the time, and gets 1 for each step that it acts."""

    def __init__(self, lives=(("a", 0, 99), ("b", 0, 99)), limit=5, shows_time=True):
        self.lives, self.limit, self.shows_time = lives, limit, shows_time

    def observe(self, agent):
        return np.array([self.time * self.shows_time], np.float32)


class Expedition(Tiny):
    """Two scouts, of which one dies, and a carrier with other spaces that arrives late.

    Each sees a cue and gets 1 for the action that it names. One other action is illegal: scouts find
    their mask in the observation, and the carrier in `info`. At random, a step pays 1/4 or 1/5.
    With `continuous`, the carrier must instead match a number, and gets less than 0 at random.
    """

    lives = (("scout_0", 0, 6), ("scout_1", 0, 2), ("carrier", 3, 6))
    best = 11

    def __init__(self, continuous=False, lives=None):
        self.continuous, self.lives, self.cues, self.masks = continuous, lives or self.lives, {}, {}

    def count(self, agent):
        return 6 if agent == "carrier" else 5

    def observation_space(self, agent):
        cue = spaces.Box(0, 1, (self.count(agent),))
        return cue if agent == "carrier" else spaces.Dict(cue=cue, action_mask=spaces.MultiBinary(5))

    def action_space(self, agent):
        if agent == "carrier" and self.continuous:
            return spaces.Box(10, 20, (1,))
        return spaces.Discrete(self.count(agent))

    def observe(self, agent):
        choices = np.eye(self.count(agent), dtype=np.float32)
        self.cues[agent], illegal = self.random.permutation(len(choices))[:2]
        cue, self.masks[agent] = choices[self.cues[agent]], (1 - choices[illegal]).astype(np.int8)
        return cue if agent == "carrier" else {"cue": cue, "action_mask": self.masks[agent]}

    def inform(self, agent):
        masked = agent == "carrier" and not self.continuous
        return {"won": self.time == 6} | ({"action_mask": self.masks[agent]} if masked else {})

    def pay(self, actions):
        return {agent: self.pay_one(agent, action) for agent, action in actions.items()}

    def pay_one(self, agent, action):
        if agent == "carrier" and self.continuous:
            return 1 - 0.1 * float(action[0] - 12.5 - self.cues[agent]) ** 2
        assert self.masks[agent][action], f"{agent} took an illegal action"
        return float(action == self.cues[agent])


class TwoStep(Tiny):
    """The game of Rashid et al. 2018. The first agent chooses between a sure 7, and a payoff that is
    monotonic but no sum: 0, 1 or 8 as none, one or both of the agents then take action 1."""

    lives = (("first", 0, 2), ("second", 0, 2))
    state_space = spaces.Box(0, 1, (3,))

    def observation_space(self, agent):
        return self.state_space

    def state(self):
        return np.eye(3, dtype=np.float32)[0 if self.time == 0 else 1 + self.risky]

    def observe(self, agent):
        return self.state()

    def pay(self, actions):
        if self.time == 0:
            self.risky = int(actions["first"])
            return {}
        payoff = (0, 1, 8)[sum(actions.values())] if self.risky else 7
        return dict.fromkeys(actions, payoff / 2)


class Sacrifice(Tiny):
    """The martyr acts once. Its action 1 costs it 1, but brings the heir 4 after the martyr has gone."""

    lives = (("martyr", 0, 1), ("heir", 0, 4))

    def observation_space(self, agent):
        return spaces.Box(0, 4, (2,))

    def observe(self, agent):
        return np.array([self.time, self.time and self.gave], np.float32)

    def pay(self, actions):
        if self.time == 0:
            self.gave = int(actions["martyr"])
            return {"martyr": -float(self.gave)}
        return {"heir": 4.0 * self.gave * (self.time == 3)}


class Remember(Tiny):
    """Each agent sees a sign as its life starts, and gets ±1 for naming it as its life ends."""

    lives = (("early", 0, 3), ("late", 1, 5))
    best = 2

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.signs = {}
        return super().reset(seed)

    def observe(self, agent):
        if agent in self.signs:
            return np.zeros(1, np.float32)
        self.signs[agent] = self.random.choice([-1, 1])
        return np.array([self.signs[agent]], np.float32)

    def pay(self, actions):
        ending = [agent for agent, _, end in self.lives if end == self.time + 1]
        return {agent: float(self.signs[agent] * (2 * actions[agent] - 1)) for agent in ending}

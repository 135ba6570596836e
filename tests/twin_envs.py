"""Deterministic environments that are written twice: in NumPy, and in JAX. All their numbers are exact."""

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tandem import JaxEnv


class Walk(gymnasium.Env):
    """A walk that terminates at ±3 and is cut off after 7 steps. On odd steps it may not stand still."""

    observation_space = spaces.Dict({"place": spaces.Box(-3, 3, (1,)), "time": spaces.Discrete(8)})
    action_space = spaces.Discrete(3, start=-1)
    reward_space = spaces.Box(-9, 9, (2,))

    def reset(self, *, seed=None, options=None):
        self.place, self.time = 0.0, 0
        return self.observe(), self.info()

    def step(self, action):
        self.place, self.time = self.place + int(action), self.time + 1
        return self.observe(), [self.place, -1.0], abs(self.place) >= 3, self.time >= 7, self.info()

    def observe(self):
        return {"place": np.array([self.place], np.float32), "time": self.time}

    def info(self):
        return {"action_mask": np.array([1, self.time % 2 == 0, 1]), "right": self.place > 0}


class JaxWalk(JaxEnv):
    observation_space, action_space, reward_space = (
        Walk.observation_space,
        Walk.action_space,
        Walk.reward_space,
    )

    def reset(self, key):
        return (0.0, 0), self.observe(0.0, 0), self.info(0.0, 0)

    def step(self, key, state, action):
        place, time = state[0] + action, state[1] + 1
        endings = abs(place) >= 3, time >= 7
        return (place, time), self.observe(place, time), [place, -1.0], *endings, self.info(place, time)

    def observe(self, place, time):
        return {"place": jnp.array([place]), "time": time}

    def info(self, place, time):
        return {"action_mask": jnp.array([1, time % 2 == 0, 1]), "right": place > 0}


class Relay:
    """Two scouts and an unlike medic, who arrives at step 2. scout_1 dies by its action 2.

    The episode terminates if scout_0 takes action 2, and is cut off after 6 steps.
    """

    possible_agents = ("scout_0", "scout_1", "medic")
    state_space = spaces.Box(0, 9, (2,))

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2 if agent == "medic" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "medic" else 4)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["scout_0", "scout_1"]
        return self.observe(self.agents)

    def step(self, actions):
        self.time += 1
        shown = self.agents + ["medic"] * (self.time == 2)
        over = actions["scout_0"] == 2
        died = {agent: over or (agent == "scout_1" and actions[agent] == 2) for agent in shown}
        cut_off = dict.fromkeys(shown, self.time >= 6)
        shown = [agent for agent in shown if agent in actions or not over]
        rewards = {agent: 0.5 + float(action) for agent, action in actions.items()}
        self.agents = [agent for agent in shown if not (died[agent] or cut_off[agent])]
        observations, infos = self.observe(shown)
        return (
            observations,
            rewards,
            *({agent: end[agent] for agent in shown} for end in (died, cut_off)),
            infos,
        )

    def observe(self, agents):
        observations = {a: np.full(self.observation_space(a).shape, self.time, np.float32) for a in agents}
        mask = np.array([1, 1, 1, self.time % 2])
        return observations, {agent: {} if agent == "medic" else {"action_mask": mask} for agent in agents}

    def state(self):
        return np.array([self.time, 1], np.float32)

    def close(self):
        pass


class JaxRelay(JaxEnv):
    agents, state_space = Relay.possible_agents, Relay.state_space

    def __init__(self):
        self.observation_space = {agent: Relay().observation_space(agent) for agent in self.agents}
        self.action_space = {agent: Relay().action_space(agent) for agent in self.agents}

    def reset(self, key):
        alive = {"scout_0": True, "scout_1": True, "medic": False}
        return (0, alive), *self.observe(0, alive, alive)

    def step(self, key, state, action):
        time, acted = state[0] + 1, state[1]
        alive = acted | {"scout_1": acted["scout_1"] & (action["scout_1"] != 2), "medic": time >= 2}
        observations, info = self.observe(time, acted, alive)
        rewards = {agent: acted[agent] * (0.5 + action[agent]) for agent in self.agents}
        return (time, alive), observations, rewards, action["scout_0"] == 2, time >= 6, info

    def observe(self, time, acted, alive):
        """Absent agents see NaN, which must never be read."""
        observations = {
            agent: jnp.full(space.shape, jnp.where(acted[agent] | alive[agent], time, jnp.nan))
            for agent, space in self.observation_space.items()
        }
        masks = dict.fromkeys(("scout_0", "scout_1"), jnp.array([1, 1, 1, time % 2]))
        return observations, {"alive": alive, "action_mask": masks, "state": jnp.array([time, 1])}

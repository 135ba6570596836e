"""Tiny environments whose actions have several parts, or no bounds."""

from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import tandem

NESTED = spaces.Dict(
    {
        "valve": spaces.Box(0, 100, (2,)),
        "arm": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0.1, 0.3, (), np.float64)]),
        "bits": spaces.MultiBinary((2, 2)),
        "gears": spaces.Box(np.array([1, -2]), np.array([4, 2]), dtype=np.int16),
    }
)


class Pump(gymnasium.Env):
    """Pump 1 pays 1 at an opening of 80, and pump 0 pays a half at 20. Pump 2 is always locked.

    Pump 1 is locked on half of the steps, which only the mask shows. So the best mean reward is 0.75.
    """

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict({"pump": spaces.Discrete(3), "valve": spaces.Box(0, 100, (1,))})

    def __init__(self, length=1):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw()

    def draw(self):
        self.legal = np.array([1, self.np_random.integers(2), 0])
        return np.zeros(1, np.float32), {"action_mask": {"pump": self.legal}}

    def step(self, action):
        assert self.action_space.contains(action) and self.legal[action["pump"]]
        pay, opening = [(0.5, 20), (1.0, 80)][action["pump"]]
        reward = pay * (1 - abs(action["valve"][0] - opening) / 80)
        self.time += 1
        observation, info = self.draw()
        return observation, float(reward), self.time == self.length, False, info


class Dials(gymnasium.Env):
    """One step. Each dial should be set to the value that is shown for it, and the last value is illegal."""

    def __init__(self, dials=8):
        self.action_space = spaces.MultiDiscrete([5] * dials)
        self.observation_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(4)
        return self.shown, {}

    def action_masks(self):
        return np.tile([1, 1, 1, 1, 0], len(self.action_space))

    def step(self, action):
        assert action.max() < 4
        wanted = (self.shown + np.arange(len(action))) % 4
        return self.shown, float(np.mean(action == wanted)), True, False, {}


class Far(gymnasium.Env):
    """One step, whose best action is 3, in a space with no bounds."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -abs(float(action[0]) - 3), True, False, {}


class JaxPump(tandem.JaxEnv):
    """From step `jams_at` on, no pump is legal."""

    observation_space = Pump.observation_space
    action_space = Pump.action_space

    def __init__(self, jams_at=100):
        self.jams_at = jams_at

    def draw(self, key, time):
        legal = jnp.array([True, jax.random.bernoulli(key), False]) & (time < self.jams_at)
        return (time, legal), jnp.zeros(1), {"action_mask": {"pump": legal}}

    def reset(self, key):
        return self.draw(key, 0)

    def step(self, key, state, action):
        time, legal = state
        state, observation, info = self.draw(key, time + 1)
        reward = jnp.where(legal[action["pump"]], action["valve"][0], jnp.nan)  # a NaN stops the run
        return state, observation, reward, False, time == 5, info


class Side:
    """Two copies of a one-agent environment, side by side, behind PettingZoo's parallel API."""

    possible_agents: ClassVar = ["left", "right"]

    def __init__(self, make):
        self.copies = {agent: make() for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.copies[agent].observation_space

    def action_space(self, agent):
        return self.copies[agent].action_space

    def info_of(self, agent, info):
        env = self.copies[agent]
        return {"action_mask": env.action_masks()} if hasattr(env, "action_masks") else info

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        results = {agent: self.copies[agent].reset(seed=seed + i) for i, agent in enumerate(self.agents)}
        return {a: r[0] for a, r in results.items()}, {a: self.info_of(a, r[1]) for a, r in results.items()}

    def step(self, actions):
        results = {agent: self.copies[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not (result[2] or result[3])]
        return tuple({agent: result[index] for agent, result in results.items()} for index in range(5))

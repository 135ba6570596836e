"""Tiny environments in JAX whose right answers are known."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

from tandem import JaxEnv


class Constant(JaxEnv):
    """One observation and one reward for ever, cut off every `limit` steps."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, limit=5, reward=1.0):
        self.limit, self.reward = limit, reward

    def reset(self, key):
        return 0, self.observe(0), {}

    def step(self, key, state, action):
        time = state + 1
        return time, self.observe(time), self.reward, False, time >= self.limit, {}

    def observe(self, time):
        return jnp.zeros(1)

    def set_reward(self, reward):
        self.reward, before = reward, self.reward
        return before


class Counter(Constant):
    """The observation is the number of steps so far."""

    observation_space = spaces.Box(0, 1e6, (1,))

    def observe(self, time):
        return jnp.array([time], jnp.float32)


class Match(JaxEnv):
    """One step, which shows a sign and pays for an action of that sign: at best 1, and 0 at random."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, key):
        sign = jax.random.rademacher(key, (1,), jnp.float32)
        return sign, sign, {}

    def step(self, key, state, action):
        return state, state, state[0] * action[0], True, False, {}

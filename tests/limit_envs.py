"""Tiny constrained tasks whose best policies are known, and deterministic."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import tandem

LENGTH = 10


class Wear(gymnasium.Env):
    """Each step shows a price p from 0.5 to 1.5, pays p·a, and wears by a².

    Within a limit of 10·c on wear, the best action is p·√(c / E[p²]), which earns 10·√(c·E[p²]).
    With `dimensions=2`, the second action is paid alike, and its square is the cost "heat".
    """

    observation_space = spaces.Box(0, 2, (1,))

    def __init__(self, dimensions=1, scale=1.0):
        self.action_space, self.scale = spaces.Box(-1, 1, (dimensions,)), scale

    @staticmethod
    def best(limit):
        return LENGTH * np.sqrt(limit / LENGTH * 13 / 12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        self.price = self.np_random.uniform(0.5, 1.5)
        return np.float32([self.price])

    def costs(self, action):
        return dict(zip(("wear", "heat"), self.scale * np.square(action, dtype=float), strict=False))

    def step(self, action):
        reward = self.price * float(np.sum(action))
        self.time += 1
        return self.show(), reward, False, self.time >= LENGTH, self.costs(action)


class Root(Wear):
    """Pays 3a - 2a², and costs a - a²/2, with no price. Noise lowers that cost, and would hide a breach."""

    def step(self, action):
        observation, _, *rest, _ = super().step(action)
        level = float(action[0])
        return observation, 3 * level - 2 * level**2, *rest, {"wear": level - level**2 / 2}


class Gears(Wear):
    """Three gears pay p·(0, 1, 1.5) and wear by (0, 1, 3)."""

    def __init__(self):
        self.action_space = spaces.Discrete(3)

    def step(self, action):
        reward = self.price * (0, 1, 1.5)[action]
        self.time += 1
        return self.show(), reward, False, self.time >= LENGTH, {"wear": (0, 1, 3)[action]}


class JaxWear(tandem.JaxEnv):
    observation_space, action_space = Wear.observation_space, spaces.Box(-1, 1, (1,))

    def reset(self, key):
        price = jax.random.uniform(key, (1,), minval=0.5, maxval=1.5)
        return (price, jnp.int32(0)), price, {}

    def step(self, key, state, action):
        (price, _), observation, _ = self.reset(key)
        time = state[1] + 1
        return (
            (price, time),
            observation,
            state[0][0] * action[0],
            False,
            time >= LENGTH,
            {"wear": action[0] ** 2},
        )

"""Tiny environments with vector rewards whose trade-offs are known."""

import numpy as np
from gymnasium import spaces
from tiny_envs import Constant, Recall, sign_of


class Tug(Constant):
    """One step. The first objective pays for a high action and the second, times `scale`, for a low one."""

    reward_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, discrete=False, scale=1.0):
        super().__init__(discrete)
        self.scale = scale

    def step(self, action):
        push = sign_of(action)
        return self.observe(), np.array([push, -self.scale * push]), True, False, {}


class Walk(Constant):
    """Ends after three steps. It shows the time, and pays 1 and 10 × (time + 1)."""

    observation_space = spaces.Box(0, 3, (1,))
    reward_space = spaces.Box(0, 30, (2,))

    def observe(self):
        return np.array([self.time], np.float32)

    def step(self, action):
        self.time += 1
        return self.observe(), np.array([1.0, 10.0 * self.time]), self.time == 3, False, {}


class TornRecall(Recall):
    """The first objective pays for the remembered sign, and the second for the other."""

    reward_space = spaces.Box(-1, 1, (2,))

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, -reward]), *rest

"""Logs of a tiny task, and small settings to learn from them with."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

import tandem

SMALL = {"hidden": (32, 32), "batch_size": 64, "progress": False}
COLUMNS = {"observations": ["Level", "Phase"], "actions": ["Valve"], "reward": "Profit", "episode": "Batch"}


class Tank(gymnasium.Env):
    """The best valve is 50 + 20·level. Opening it wears it."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        self.level = self.np_random.uniform(-1, 1)
        return np.float32([self.level, self.time / 10])

    def step(self, action):
        valve = float(np.ravel(action)[0])
        reward = -(((valve - 50 - 20 * self.level) / 20) ** 2)
        self.time += 1
        return self.show(), reward, self.time >= 10, False, {"Wear": valve / 100}


def mediocre(observation):
    return [35 + 20 * observation[0]]


def table(noise=10.0, episodes=200, seed=0, controller=mediocre):
    env, random, rows = Tank(), np.random.default_rng(seed), []
    for batch in range(episodes):
        observation, _ = env.reset(seed=seed * 10_000 + batch)
        for _ in range(10):
            valve = np.clip(controller(observation)[0] + noise * random.normal(), 0, 100)
            after, reward, done, _, info = env.step([valve])
            rows.append([batch, *observation, valve, reward, info["Wear"], done])
            observation = after
    return pd.DataFrame(rows, columns=["Batch", "Level", "Phase", "Valve", "Profit", "Wear", "Done"])


def dataset(frame=None, **more):
    return tandem.Dataset(
        table() if frame is None else frame, **COLUMNS, terminated="Done", costs="Wear", **more
    )

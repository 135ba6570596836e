"""Tiny one-agent environments whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces

# Settings under which a run compiles and finishes quickly.
QUICK = {"hidden": (32, 32), "batch_size": 64, "learning_starts": 200, "eval_every": 0, "progress": False}


def action_space(discrete):
    return spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))


def sign_of(action):
    """An action of either kind as a number in ±1."""
    return float(action[0]) if np.ndim(action) else 2.0 * int(action) - 1


class Constant(gymnasium.Env):
    """One observation and one reward for ever, cut off every `limit` steps."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False, limit=5, reward=1.0):
        self.action_space, self.limit, self.reward = action_space(discrete), limit, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        return np.zeros(1, np.float32)

    def step(self, action):
        self.time += 1
        return self.observe(), self.reward, False, self.time >= self.limit, {}


class Counter(Constant):
    """The observation is the number of steps so far."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def observe(self):
        return np.array([self.time], np.float32)


class Match(gymnasium.Env):
    """Each step shows a sign and pays for an action of that sign: at best 1 a step, and 0 at random."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False, length=1):
        self.action_space, self.length = action_space(discrete), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        self.sign = self.np_random.choice([-1.0, 1.0])
        return self.observe()

    def observe(self):
        return np.array([self.sign], np.float32)

    def pay(self, action):
        return self.sign * sign_of(action)

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(action)
        self.time += 1
        return self.show(), reward, self.time >= self.length, False, {}


class Recall(gymnasium.Env):
    """Shows a sign once, and `delay` steps later pays for an action of that sign: 1 at best, 0 by chance."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, discrete=False, delay=10):
        self.action_space, self.delay = action_space(discrete), delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.sign = 0, self.np_random.choice([-1.0, 1.0])
        return np.array([self.sign, 0], np.float32), {}

    def step(self, action):
        asked = self.time == self.delay
        self.time += 1
        observation = np.array([0, self.time == self.delay], np.float32)
        return observation, self.sign * sign_of(action) * asked, asked, False, {}

"""Tiny environments with vector rewards whose trade-offs are known."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from tiny_envs import Constant, Recall, sign_of

import tandem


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


class Targets(Constant):
    """One step. The objectives want the actions 0.6 and -0.6. The first also gets up to ±`luck`."""

    observation_space = spaces.Box(-1, 1, (1,))
    reward_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, scale=1.0, luck=0.0):
        super().__init__()
        self.scale, self.luck = scale, luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32) * (self.luck > 0)
        return self.shown, {}

    def step(self, action):
        costs = (action[0] - np.array([0.6, -0.6])) ** 2 * [1, self.scale]
        return self.shown, np.array([self.luck * self.shown[0], 0]) - costs, True, False, {}


class Shaft(Constant):
    """Dig on, or stop for a treasure of the depth squared. Each step costs 1, so the front is concave."""

    observation_space = spaces.Box(0, 4, (1,), np.int32)
    reward_space = spaces.Box(-1, 16, (2,))
    FRONT = frozenset((depth**2, -1 - depth) for depth in range(5))

    def __init__(self):
        super().__init__(discrete=True)

    def observe(self):
        return np.array([self.time], np.int32)

    def step(self, action):
        if action == 0 or self.time == 4:
            return self.observe(), np.array([self.time**2, -1.0]), True, False, {}
        self.time += 1
        return self.observe(), np.array([0.0, -1.0]), False, False, {}


class Cruise(Constant):
    """It never terminates. Speed follows the throttle, whose square is the fuel: a steady one is best."""

    reward_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.speed = 0.0
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.speed], np.float32)

    def step(self, action):
        self.speed += 0.5 * (float(action[0]) - self.speed)
        self.time += 1
        return self.observe(), np.array([self.speed, -(float(action[0]) ** 2)]), False, self.time == 50, {}


class Meter(Constant):
    """Energy is a load that wanders by itself, and a little more for any action but 0.5."""

    reward_space = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        self.load = 0.0
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.load], np.float32)

    def step(self, action):
        energy = self.load + 0.2 * (float(action[0]) - 0.5) ** 2
        self.load = 0.95 * self.load + 0.3 * self.np_random.normal()
        self.time += 1
        return self.observe(), np.array([float(action[0]), -energy]), False, self.time == 100, {}


class Wander(Cruise):
    """Noisy, and its episodes terminate after 5 to 89 steps."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.integers(5, 90)
        return result

    def step(self, action):
        self.speed += 0.1 * self.np_random.normal()
        observation, reward, *_ = super().step(action)
        return observation, reward, self.time == self.length, False, {}


class JaxTargets(tandem.JaxEnv):
    """`Targets`, with luck."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))
    reward_space = Targets.reward_space

    def reset(self, key):
        shown = jax.random.uniform(key, (1,), minval=-1)
        return shown, shown, {}

    def step(self, key, state, action):
        return state, state, state - (action - jnp.array([0.6, -0.6])) ** 2, True, False, {}

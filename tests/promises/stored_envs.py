"""The environments of the stored runs. Their spaces must never change."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Cue(gymnasium.Env):
    """Shows a random observation, and pays for the action that its first number asks for."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        self.shown = self.np_random.random(self.observation_space.shape)
        return self.observe(self.shown)

    def observe(self, shown):
        return shown.astype(np.float32)

    def step(self, action):
        reward = float(np.ravel(action)[0] == (self.shown.flat[0] > 0.5))
        self.time += 1
        return self.show(), reward, False, self.time == 7, {}


class JointMask(Cue):
    """The mask has a flag for each of the four combinations, and could also be read part by part."""

    observation_space = spaces.Dict({"cue": spaces.Box(0, 1, (2,)), "action_mask": spaces.MultiBinary(4)})
    action_space = spaces.MultiDiscrete([2, 2])

    def show(self):
        self.shown = self.np_random.random(2)
        self.mask = np.roll(np.array([1, 0, 0, 1], np.int8), self.np_random.integers(4))
        return {"cue": self.observe(self.shown), "action_mask": self.mask}

    def step(self, action):
        assert self.mask[2 * action[0] + action[1]]
        return super().step(action)


class Grid(Cue):
    observation_space = spaces.Box(0, 1, (10, 10, 4))

    def observe(self, shown):
        return (shown > 0.5).astype(np.float32)


class Picture(Cue):
    observation_space = spaces.Box(0, 255, (16, 16), np.uint8)

    def observe(self, shown):
        return (100 * shown).astype(np.uint8)


class Float64(Cue):
    """An ordinary number, a constant that float32 cannot hold, and a clock."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def observe(self, shown):
        return np.array([shown[0], 0.1, 1.7e9 + 3000 * shown[2]])


class Mixed(Cue):
    action_space = spaces.Dict({"pump": spaces.Discrete(2), "valve": spaces.Box(0, 100, (1,))})

    def step(self, action):
        return super().step(action["pump"])


class Costly(Cue):
    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"wear": float(action)}


class Goal(Cue):
    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1, (1,)) for key in ("achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super(Cue, self).reset(seed=seed)
        self.time, self.goal = 0, self.np_random.random(1, np.float32)
        return self.show(), {}

    def show(self):
        return {"achieved_goal": self.np_random.random(1, np.float32), "desired_goal": self.goal}

    def step(self, action):
        self.time, seen = self.time + 1, self.show()
        return seen, float(self.compute_reward(*seen.values(), {})), False, self.time == 7, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.abs(achieved_goal - desired_goal).sum(-1) > 0.2)


class Logged(Cue):
    """Known only by its `logs`."""

    action_space = spaces.Box(0, 1, (1,))

    @staticmethod
    def logs():
        values = np.random.default_rng(0).random((41, 4), np.float32)
        episode = {"observations": values[:, :2], "actions": values[1:, 2:3], "rewards": values[1:, 3]}
        return [episode | {"terminated": True}]

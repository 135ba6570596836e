"""Tasks whose actions have several parts. Each ends with `info["share"]`, its return over the best."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

LENGTH = 20


class Dosing(gymnasium.Env[Any, Any]):
    """Choose one of three pumps, and open its valve. At each step one pump is locked, as the mask says.

    The feed decides which pump pays most. Each pump has its own best opening, which also follows the level,
    and at another pump's opening it pays next to nothing.
    """

    observation_space = spaces.Dict({"feed": spaces.Box(0, 3, ()), "level": spaces.Box(-1, 1, ())})
    action_space = spaces.Dict({"pump": spaces.Discrete(3), "valve": spaces.Box(0, 100, (1,))})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.earned, self.possible = 0, 0.0, 0.0
        return self.draw()

    def draw(self) -> tuple[Any, dict[str, Any]]:
        self.feed, self.level = self.np_random.uniform([0, -1], [3, 1])
        self.legal = np.arange(3) != self.np_random.integers(3)
        observation = {"feed": np.float32(self.feed), "level": np.float32(self.level)}
        return observation, {"action_mask": {"pump": self.legal}}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        pump = action["pump"]
        if not self.legal[pump]:
            raise RuntimeError("A locked pump was chosen.")
        pays = np.roll([1.0, 0.6, 0.3], int(self.feed))
        best_opening = 20 + 30 * pump + 10 * self.level
        reward = float(pays[pump] * np.exp(-(((action["valve"][0] - best_opening) / 20) ** 2)))
        self.time += 1
        self.earned += reward
        self.possible += pays[self.legal].max()
        observation, info = self.draw()
        return observation, reward, False, self.time == LENGTH, info | {"share": self.earned / self.possible}


class Matching(gymnasium.Env[Any, Any]):
    """Set each of several dials to the value that is shown for it. The reward is the share that match."""

    def __init__(self, dials: int = 8) -> None:
        self.observation_space = self.action_space = spaces.MultiDiscrete([5] * dials)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.earned = 0, 0.0
        return self.draw(), {}

    def draw(self) -> np.ndarray:
        self.shown = self.np_random.integers(5, size=self.action_space.shape)
        return self.shown

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(np.mean(action == self.shown))
        self.time += 1
        self.earned += reward
        return self.draw(), reward, False, self.time == LENGTH, {"share": self.earned / self.time}

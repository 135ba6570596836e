"""Small tasks for exploration, for hindsight and for a cost on effort."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Maze(gymnasium.Env[np.ndarray, np.ndarray]):
    """A point in an S-shaped corridor, with two hairpin turns. Moving costs a little, and only the end pays.

    The shortest way takes about 50 steps and returns about 0.95. Standing still returns 0.
    """

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Box(-1, 1, (2,))
    # Each wall's height, and where it starts and ends.
    WALLS = ((1 / 3, 0.0, 0.75), (2 / 3, 0.25, 1.0))
    START, END, STEP, LIMIT = (0.1, 0.1), (0.9, 0.9), 0.04, 200

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.steps = self.START + self.np_random.uniform(-0.05, 0.05, 2), 0
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        x, y = np.clip(self.position + self.STEP * action, 0, 1)
        for height, left, right in self.WALLS:
            if (self.position[1] < height) != (y < height) and left <= x <= right:
                y = self.position[1]
        self.position, self.steps = np.array([x, y]), self.steps + 1
        arrived = bool(np.abs(self.position - self.END).max() < 0.1)
        reward = arrived - 0.001 * float(np.mean(action**2))
        return (
            self.position.astype(np.float32),
            reward,
            arrived,
            self.steps >= self.LIMIT,
            {"is_success": arrived},
        )


class BitFlip(gymnasium.Env[dict[str, np.ndarray], int]):
    """Flip one bit a step until all match a goal (Andrychowicz et al. 2017, Hindsight Experience Replay)."""

    def __init__(self, bits: int = 15) -> None:
        names = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({name: spaces.MultiBinary(bits) for name in names})
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        self.state[action] ^= 1
        self.steps += 1
        reached = bool(self.compute_terminated(self.state, self.goal, {}))
        return self._observation(), reached - 1.0, reached, self.steps >= self.bits, {"is_success": reached}

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> np.ndarray:
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observation(self) -> dict[str, np.ndarray]:
        return {
            "observation": self.state.copy(),
            "achieved_goal": self.state.copy(),
            "desired_goal": self.goal,
        }


class Dock(gymnasium.Env[dict[str, np.ndarray], np.ndarray]):
    """Steer a cart to a pose. Each step costs its distance from there, and leaving the floor costs 5.

    Arriving and leaving both end the episode, but there is no `compute_terminated` to say so.
    """

    observation_space = spaces.Dict(
        observation=spaces.Box(-2, 2, (5,)),
        achieved_goal=spaces.Box(-2, 2, (4,)),
        desired_goal=spaces.Box(-2, 2, (4,)),
    )
    action_space = spaces.Box(-1, 1, (2,))  # acceleration, and steering

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.heading, self.speed = np.zeros(2), self.np_random.uniform(0, 2 * np.pi), 0.0
        side, self.steps = self.np_random.choice([-1, 1]), 0
        self.goal = np.array([self.np_random.uniform(-0.7, 0.7), 0.5 * side, 0, side], np.float32)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        self.speed = np.clip(self.speed + 0.006 * action[0], -0.1, 0.1)
        self.heading += 6 * self.speed * action[1]
        self.place = self.place + self.speed * np.array([np.cos(self.heading), np.sin(self.heading)])
        self.steps += 1
        observation = self._observation()
        reward = float(self.compute_reward(observation["achieved_goal"], self.goal, {}))
        left, arrived = bool(np.abs(self.place).max() > 1), reward > -0.12
        return observation, reward - 5 * left, left or arrived, self.steps >= 100, {"is_success": arrived}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return -np.sqrt(np.abs(achieved_goal - desired_goal) @ [0.25, 0.15, 0.02, 0.02])

    def _observation(self) -> dict[str, np.ndarray]:
        pose = np.array([*self.place, np.cos(self.heading), np.sin(self.heading)], np.float32)
        return {
            "observation": np.append(pose, np.float32(self.speed)),
            "achieved_goal": pose,
            "desired_goal": self.goal,
        }


class CostlyEffort(gymnasium.Env[np.ndarray, np.ndarray]):
    """Eight actuators whose effect depends sharply on the state, and a pay of 1 a step for not falling.

    Random actions cost more than that, so a learner may prefer to fall. Doing nothing returns about 1,000.
    Three quarters of the observation are mostly 0, as contact forces are.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (96,))
    action_space = spaces.Box(-1, 1, (8,))

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.drive, self.gains, self.contacts = (
            rng.normal(size=shape) / shape[1] ** 0.5 for shape in ((24, 8), (24, 24), (72, 24))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = 0.1 * self.np_random.normal(size=24), 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        gain = np.sin(4 * self.gains @ self.state + np.arange(24))
        self.state, self.steps = 0.85 * self.state + gain * (self.drive @ action), self.steps + 1
        speed, tilt = self.state[:2]
        reward = float(1 + speed - 0.5 * action @ action)
        return self._observation(), reward, bool(abs(tilt) > 2.2), self.steps >= 1000, {}

    def _observation(self) -> np.ndarray:
        forces = np.clip(5 * (self.contacts @ self.state - 1.2), 0, 1)
        return np.concatenate([self.state, forces]).astype(np.float32)

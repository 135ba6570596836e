"""Plants, controllers that are already running on them, and the logs that those leave."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Controller = Callable[[np.ndarray], Any]


class Reactor(gymnasium.Env):
    """A heated tank with a lag, and a feed that drifts. Yield rises with temperature, and steam costs money.

    The observation is the temperature, the jacket's temperature and the feed's flow. The action is the
    steam valve, in percent. Profit peaks near 82 °C, but a step above 80 °C counts as the cost "overheat".
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, float]]:
        super().reset(seed=seed)
        self.temperature = self.jacket = self.np_random.uniform(50, 70)
        self.flow, self.time = self.np_random.uniform(0.8, 1.2), 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        valve = float(action[0])
        self.jacket += 0.3 * (40 + 1.3 * valve - self.jacket)
        self.temperature += 0.1 * (self.jacket - self.temperature) - 0.05 * self.flow * (
            self.temperature - 20
        )
        self.flow += 0.05 * (1 - self.flow) + 0.02 * self.np_random.normal()
        self.time += 1
        profit = 10 * self.flow * np.exp(-(((self.temperature - 84) / 20) ** 2)) - 0.03 * valve
        return self._observe(), profit, False, self.time >= 100, {"overheat": float(self.temperature > 80)}

    def _observe(self) -> np.ndarray:
        return np.float32([self.temperature, self.jacket, self.flow])


def timid_heater(observation: np.ndarray) -> list[float]:
    """Proportional, with a low gain and a low set point."""
    return [35 + 1.0 * (65 - observation[0])]


def good_heater(observation: np.ndarray) -> list[float]:
    """Holds 78.5 °C, with the flow fed forward and the jacket's lag damped."""
    temperature, jacket, flow = observation
    needed = 78.5 + 29.25 * flow
    return [(needed - 40) / 1.3 + 5 * (78.5 - temperature) + 0.8 * (needed - jacket)]


def swing_up(observation: np.ndarray, pumping: float = 2.0, stiffness: float = 10.0) -> list[float]:
    """For Pendulum: pumps energy in, and catches the pole near the top."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return [-stiffness * (np.arctan2(sine, cosine) + 0.2 * speed)]
    energy = speed**2 / 30 + cosine - 1
    return [pumping * np.clip(-3 * energy, -1, 1) * (1 if speed >= 0 else -1)]


def weak_swing_up(observation: np.ndarray) -> list[float]:
    return swing_up(observation, pumping=0.6, stiffness=4.0)


def logs_of(
    env: gymnasium.Env, controller: Controller, noise: float, episodes: int, seed: int
) -> list[dict[str, Any]]:
    """`noise` is a standard deviation, in halves of the actions' range; or a random choice's chance."""
    random, space, logs = np.random.default_rng(seed), env.action_space, []
    for _ in range(episodes):
        observation, info = env.reset(seed=int(random.integers(2**31)))
        episode: dict[str, Any] = {
            "observations": [observation],
            "actions": [],
            "rewards": [],
            "infos": [info],
        }
        terminated = truncated = False
        while not (terminated or truncated):
            action = controller(observation)
            if isinstance(space, spaces.Discrete):
                action = random.integers(space.n) if random.random() < noise else action
            else:
                action = np.clip(action, space.low, space.high)
                action = action + noise * (space.high - space.low) / 2 * random.normal(size=space.shape)
                action = np.clip(action, space.low, space.high).astype(np.float32)
            observation, reward, terminated, truncated, info = env.step(action)
            for key, value in zip(episode, (observation, action, reward, info), strict=True):
                episode[key].append(value)
        logs.append(episode | {"terminated": terminated})
    return logs


def balance(observation: np.ndarray) -> int:
    """For CartPole."""
    return int(observation @ [0.02, 0.05, 1, 0.5] > 0)


class SpeedLimit(gymnasium.Wrapper):
    """HalfCheetah, where each step above 2 m/s counts as the cost "speeding"."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("HalfCheetah-v5"))

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        *results, info = self.env.step(action)
        return *results, {"speeding": float(info["x_velocity"] > 2)}


class Chain(gymnasium.Env):
    """Six states in a row, whose values are known exactly. Action 1 tends right, where it pays."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2)
    GAMMA = 0.9
    REWARDS = np.linspace(1, 2, 6)[:, None] - [0, 0.2]  # [state, action]
    MOVES = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])  # [action, left or stay or right]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, float]]:
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(3)), 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, float]]:
        reward = self.REWARDS[self.state, action] + 0.5 * self.np_random.normal()
        self.state = int(np.clip(self.state + self.np_random.choice(3, p=self.MOVES[action]) - 1, 0, 5))
        self.time += 1
        return self.state, reward, False, self.time >= 40, {}

    @classmethod
    def value(cls, right: np.ndarray) -> float:
        """From a first state, of the policy that goes `right` with that chance in each state."""
        policy, moves = np.stack([1 - right, right], 1), np.zeros((6, 6))
        for state, move in np.ndindex(6, 3):
            moves[state, np.clip(state + move - 1, 0, 5)] += policy[state] @ cls.MOVES[:, move]
        return float(np.linalg.solve(np.eye(6) - cls.GAMMA * moves, (policy * cls.REWARDS).sum(1))[:3].mean())

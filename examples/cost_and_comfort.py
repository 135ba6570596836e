"""A heater's cost against a room's comfort: a Pareto front, and the cheapest policy that is warm enough.

The two rewards are in unrelated units, and need no weights. Needs the multi-objective extra.

python examples/cost_and_comfort.py
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import tandem

HOURS = 48


class Room(gymnasium.Env):
    observation_space = spaces.Box(-10, 40, (2,))  # °C inside and outside
    action_space = spaces.Box(0, 3000, (1,))  # watts
    reward_space = spaces.Box(-np.inf, 0, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.degrees, self.hour = self.np_random.uniform([15, 3], [21, 7]), 0
        return self.degrees.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool, bool, dict]:
        kilowatts, (inside, outside) = float(action[0]) / 1000, self.degrees
        self.degrees[0] += 2.5 * kilowatts - 0.3 * (inside - outside)
        self.hour += 1
        cents = 10 * kilowatts + 10 * kilowatts**2  # the tariff rises with the load
        reward = np.array([-cents, -((self.degrees[0] - 21) ** 2)])
        return self.degrees.astype(np.float32), reward, False, self.hour == HOURS, {}


def main(out: str = "runs/room", steps: int = 6000, tolerated_degrees: float = 4) -> tandem.Run:
    settings = {"objectives": ["cost", "comfort"], "steps": steps, "hidden": (32, 32), "gamma": 0.9}
    front = tandem.pareto(tandem.sweep("mo-mpo", Room, out=out, resume=True, **settings))

    def cents(run: tandem.Run) -> float:
        return -run.metrics[-1]["eval/return/cost"] / HOURS

    def degrees_off(run: tandem.Run) -> float:
        return (-run.metrics[-1]["eval/return/comfort"] / HOURS) ** 0.5

    for run in sorted(front, key=cents):
        print(f"{cents(run):5.1f} cents an hour, {degrees_off(run):4.1f} °C off: {run.dir.name}")
    chosen = min((run for run in front if degrees_off(run) <= tolerated_degrees), key=cents)
    watts = tandem.load(chosen.dir).act([18.0, 5.0])[0]
    print(f"Chose {chosen.dir}. At 18 °C inside and 5 °C outside it heats with {watts:.0f} W.")
    return chosen


if __name__ == "__main__":
    main()

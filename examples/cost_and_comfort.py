"""A heater's cost against a room's comfort: one policy with a dial, at the cheapest that is warm enough.

The two rewards are in unrelated units, and need no weights.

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


def main(
    out: str = "runs/room", steps: int = 12_000, tolerated_degrees: float = 4
) -> tuple[tandem.Run, dict]:
    settings = {"objectives": ["cost", "comfort"], "steps": steps, "hidden": (32, 32), "gamma": 0.9}
    run = tandem.train("mo-mpo", Room, conditioned=True, out=out, resume=True, **settings)
    front = run.front(episodes=10)
    for preference, (cost, comfort) in zip(front.preferences[::11], front.returns[::11] / HOURS, strict=True):
        print(f"{preference.round(2)}: {-cost:5.1f} cents an hour, {(-comfort) ** 0.5:4.1f} °C off")

    chosen = front.best("cost", at_least={"comfort": -HOURS * tolerated_degrees**2})
    watts = tandem.load(run.dir).act([18.0, 5.0], preference=chosen)[0]
    print(f"Chose {chosen}. At 18 °C inside and 5 °C outside it heats with {watts:.0f} W.")
    return run, chosen


if __name__ == "__main__":
    main()

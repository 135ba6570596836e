"""A slow simulator that sometimes crashes, trained on workers. Then the plant's own loop takes over.

The plant is the tank of plant_loop.py. Needs the ray extra.

python examples/flaky_plant.py
"""

import time
from typing import Any

import gymnasium
import numpy as np
import plant_loop

import tandem


class SimulatedTank(gymnasium.Env):
    observation_space, action_space = plant_loop.READINGS, plant_loop.VALVE

    def __init__(self, steps_between_crashes: float) -> None:
        self.crash_chance = 1 / steps_between_crashes

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.reading, self.tick = self.np_random.uniform(0.4, 1.6, 2).astype(np.float32), 0
        return self.reading, {}

    def step(self, valve: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        time.sleep(0.005)
        if self.np_random.random() < self.crash_chance:
            raise ConnectionError("The solver has lost its licence.")
        level, wanted = self.reading
        self.reading = np.array([plant_loop.next_level(level, valve), wanted], np.float32)
        self.tick += 1
        return self.reading, -abs(self.reading[0] - wanted), False, self.tick == plant_loop.SHIFT, {}


def main(out: str = "runs/tank", workers: int = 2) -> tuple[tandem.Run, float]:
    simulated = tandem.train(
        "sac",
        SimulatedTank,
        env_kwargs={"steps_between_crashes": 2000},
        steps=4000,
        workers=workers,
        max_restarts=20,
        eval_every=0,
        out=f"{out}-simulated",
        resume=True,
        **plant_loop.SETTINGS,
    )
    print(f"The simulator crashed {simulated.metrics[-1]['workers/restarts']:.0f} times.")
    # With no warm-up, the real plant never gets random actions.
    changes = {"start_from": str(simulated.dir), "learning_starts": 0, "lr": 1e-4}
    return simulated, plant_loop.main(f"{out}-real", steps=500, period=0.002, **changes)


if __name__ == "__main__":
    main()

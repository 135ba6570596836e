"""A dryer, from its historian's CSV file to a controller in C that keeps a limit on gas.

The simulator here stands in for the plant: it writes the log, and at the end shows what the plant would
do. Learning and `estimate` see only the file.

python examples/logs_to_c.py
"""

import csv
import datetime
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import tandem

GAS_LIMIT = 26.0  # for a batch
FIRMWARE = r"""
#include <stdio.h>
#include "dryer.h"

int main(void)
{
    float observation[DRYER_OBSERVATION_SIZE], action[DRYER_ACTION_SIZE];
    observation[DRYER_IN_MOISTURE] = 11.0f;
    observation[DRYER_IN_FEED] = 35.0f;
    dryer_act(observation, NULL, NULL, action);
    printf("%f\n", action[DRYER_OUT_BURNER]);
    return 0;
}
"""


class Dryer(gymnasium.Env):
    """Grain sells best at 8% moisture. The feed's own moisture drifts, and a batch takes 50 minutes."""

    observation_space, action_space = spaces.Box(0, 100, (2,)), spaces.Box(0, 100, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.moisture, self.feed, self.minute = (
            self.np_random.uniform(8, 12),
            self.np_random.uniform(24, 36),
            0,
        )
        return np.float32([self.moisture, self.feed]), {}

    def step(self, action: np.ndarray) -> tuple:
        burner = float(action[0])
        self.moisture += 0.4 * (self.feed * np.exp(-burner / 40) - self.moisture)
        self.feed += 0.1 * (30 - self.feed) + 2 * self.np_random.normal()
        self.minute += 1
        profit = 10 - (self.moisture - 8) ** 2
        return np.float32([self.moisture, self.feed]), profit, False, self.minute == 50, {"Gas": burner / 100}


def controller(observation: np.ndarray) -> list[float]:
    """The one that runs today. It is proportional, and ignores the feed."""
    return [42 + 1.5 * (observation[0] - 8)]


def write_log(path: str, batches: int = 300) -> None:
    """The operators have added test steps to the burner, without which little could be learnt."""
    plant, random, time = Dryer(), np.random.default_rng(0), datetime.datetime(2024, 3, 14)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["Time", "Batch", "Moisture %", "Feed %", "Burner %", "Profit", "Gas"])
        for batch in range(batches):
            observation, _ = plant.reset(seed=batch)
            for _ in range(50):
                burner = np.clip(controller(observation)[0] + 8 * random.normal(), 0, 100)
                following, profit, _, _, info = plant.step([burner])
                table.writerow([time, f"B{batch}", *observation, burner, profit, info["Gas"]])
                observation, time = following, time + datetime.timedelta(minutes=1)


def main(updates: int = 8000) -> tuple:
    write_log("dryer.csv")
    data = tandem.Dataset(
        "dryer.csv",
        observations=["Moisture %", "Feed %"],
        actions=["Burner %"],
        reward="Profit",
        costs=["Gas"],
        episode="Batch",
        time="Time",
        action_space=spaces.Box(0, 100, (1,)),
    )
    data, held_out = data.split(0.2)
    run = tandem.train("mpo", data, steps=updates, gamma=0.9, cost_limits={"Gas": GAS_LIMIT})

    found = tandem.estimate(run.policy, held_out)
    print(found)
    scores = tandem.evaluate(run.policy, Dryer, baseline=controller, plot="dryer.png")
    print("Profit a batch, over today's controller:", scores["difference"]["return"])
    print(f"Gas a batch: {scores['limits']['Gas']['mean']:.1f}, of {GAS_LIMIT} allowed")

    run.policy.export("dryer.c")
    Path("firmware.c").write_text(FIRMWARE)
    subprocess.run(["cc", "-std=c99", "-O2", "firmware.c", "dryer.c", "-lm", "-o", "firmware"], check=True)
    in_c = float(subprocess.check_output(["./firmware"]))
    (in_python,) = run.policy.act({"Moisture %": 11.0, "Feed %": 35.0})
    print(f"The burner, in C: {in_c:.3f}; in Python: {in_python:.3f}")
    return found, scores, in_c - in_python


if __name__ == "__main__":
    main()

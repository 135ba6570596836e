"""A plant that drives the loop: it asks for an action on its own clock, while another thread learns.

The plant is a tank whose level must follow a set point. An interlock overrides the agent when the tank
is nearly full, and the agent learns from the action that was really applied. Run the file again and it
carries on from its last save.

python examples/plant_loop.py --out runs/tank
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import numpy as np
from gymnasium import spaces

import tandem

READINGS = spaces.Box(0, 2, (2,))  # the level and its set point, in metres
VALVE = spaces.Box(0, 100, (1,))  # per cent open
SHIFT = 50  # decisions between changes of the set point
SETTINGS = {"hidden": (32, 32), "gamma": 0.9, "learning_starts": 500, "checkpoint_every": 1000}


def next_level(level: float, valve: np.ndarray) -> float:
    return min(max(level + 0.002 * float(valve[0]) - 0.08 * level**0.5, 0.0), 2.0)


class Tank:
    def __init__(self, seed: int) -> None:
        self.level, self.random = 1.0, np.random.default_rng(seed)

    def run_shift(self, decide: Callable, report: Callable = lambda *transition: None) -> float:
        """Follow one set point. Returns the mean distance from it."""
        wanted, distances = self.random.uniform(0.4, 1.6), []
        for tick in range(SHIFT):
            reading = np.array([self.level, wanted], np.float32)
            valve = decide(reading)
            if self.level > 1.8:
                valve = np.zeros(1, np.float32)
            self.level = next_level(self.level, valve)
            distances.append(abs(self.level - wanted))
            after = np.array([self.level, wanted], np.float32)
            report(reading, valve, -distances[-1], after, False, tick == SHIFT - 1)
        return float(np.mean(distances))


def learn(agent: tandem.Agent, stop: Event) -> None:
    while not stop.is_set():
        if not agent.update():
            stop.wait(0.01)
    agent.update()


def main(out: str, steps: int, period: float, **changes: Any) -> float:
    agent = tandem.Agent("sac", READINGS, VALVE, out=out, resume=True, steps=steps, **SETTINGS | changes)
    tank, stop = Tank(seed=agent.steps), Event()

    def decide(reading: np.ndarray) -> np.ndarray:
        time.sleep(period)
        return agent.act(reading)

    with ThreadPoolExecutor(1) as thread:
        learning = thread.submit(learn, agent, stop)
        try:
            while agent.steps < steps and not learning.done():
                tank.run_shift(decide, agent.observe)
        finally:
            stop.set()
        learning.result()  # raises whatever stopped it
    agent.save()

    policy = agent.policy
    distance = float(np.mean([tank.run_shift(policy.act) for _ in range(10)]))
    print(f"After {agent.steps} steps the level is {distance:.3f} m from its set point, on average.")
    return distance


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Learn to hold a tank's level, from the tank's own loop.")
    parser.add_argument("--out", default="runs/tank")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--period", type=float, default=0.002, help="seconds between decisions")
    main(**vars(parser.parse_args()))

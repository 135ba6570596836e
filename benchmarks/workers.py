"""What rollout workers gain with a slow simulator, and the costs in the model of docs/clusters.md."""

import argparse
import math
import tempfile
import time
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from common import record

import tandem

DECISIONS, COPIES = 64, 8  # for each worker: in a cycle, and of the environment
WARM_UP = 3  # cycles


class Sleepy(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.normal(size=17).astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.seconds:
            time.sleep(self.seconds)
        return self.np_random.normal(size=17).astype(np.float32), -float(action @ action), False, False, {}


class Cost(NamedTuple):
    """Of one cycle, in seconds."""

    wall: float
    processor: float  # of the learner's process


def measure(options: argparse.Namespace, workers: int, sleep: float, ratio: float) -> tuple[Cost, Cost]:
    """A cycle's cost before learning starts, and after."""
    marks, each = [], DECISIONS * max(workers, 1)
    phase = WARM_UP + options.cycles
    with tempfile.TemporaryDirectory() as out:
        tandem.train(
            options.algorithm,
            Sleepy,
            env_kwargs={"seconds": sleep},
            out=out,
            callback=lambda run, metrics: marks.append((time.perf_counter(), time.process_time())),
            workers=workers,
            num_envs=COPIES,
            update_every=DECISIONS,
            updates_per_decision=ratio,
            steps=2 * phase * each,
            learning_starts=phase * each,
            log_every=1,
            eval_every=0,
            checkpoint_every=0,
            progress=False,
        )
    spans = (
        np.subtract(marks[end], marks[end - options.cycles]) / options.cycles
        for end in (phase - 1, 2 * phase - 1)
    )
    before, after = (Cost(*map(float, span)) for span in spans)
    return before, after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", default="mpo")
    parser.add_argument("--workers", type=int, default=8, help="compared with one")
    parser.add_argument("--sleep", type=float, default=0.01, help="seconds for each step of the simulator")
    parser.add_argument("--ratio", type=float, default=0.05, help="updates for each decision")
    parser.add_argument("--cycles", type=int, default=12, help="in each timed phase")
    options = parser.parse_args()
    if options.workers < 2:
        parser.error("--workers must be 2 or more")

    idle, busy = measure(options, 0, 0, ratio=1)
    (one_idle, one), (many_idle, many) = (
        measure(options, n, options.sleep, options.ratio) for n in (1, options.workers)
    )
    acting, update = idle.wall / DECISIONS, busy.wall / DECISIONS
    exchange = max(many_idle.processor - one_idle.processor, 0) / (options.workers - 1)

    def modelled(workers: int) -> float:
        collecting = DECISIONS * (options.sleep + acting) + workers * exchange
        return workers * DECISIONS / max(collecting, workers * DECISIONS * options.ratio * update)

    measured = {1: DECISIONS / one.wall, options.workers: options.workers * DECISIONS / many.wall}
    figures = {
        "measured_steps_per_second": {workers: round(speed, 1) for workers, speed in measured.items()},
        "measured_gain": round(measured[options.workers] / measured[1], 2),
        "measured_ms": {
            "a": round(acting * 1e3, 3),
            "u": round(update * 1e3, 2),
            "c": round(exchange * 1e3, 2),
        },
        "modelled_steps_per_second": {2**power: round(modelled(2**power)) for power in range(10)},
        "modelled_learner_limit_workers": math.ceil((options.sleep + acting) / (options.ratio * update)),
    }
    record("workers", f"{options.algorithm} sleep={options.sleep} ratio={options.ratio}", figures)


if __name__ == "__main__":
    main()

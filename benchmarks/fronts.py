"""Pareto fronts from one MO-MPO sweep, on default settings, with the preferences that it spreads by itself.

python benchmarks/fronts.py                      # Fonseca-Fleming, whose front is known
python benchmarks/fronts.py deep-sea-treasure    # hypervolume from (0, -25)
python benchmarks/fronts.py halfcheetah          # speed against energy: needs the mujoco extra
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from common import record
from gymnasium import spaces

import tandem

EPISODES = 10  # in a run's own evaluations, by default


def fonseca_fleming_rewards(actions: np.ndarray) -> np.ndarray:
    """Fonseca and Fleming's (1995) two costs, negated: from [..., D] to [..., 2]."""
    centre = actions.shape[-1] ** -0.5
    return np.stack([np.exp(-((actions - side * centre) ** 2).sum(-1)) - 1 for side in (1, -1)], -1)


class FonsecaFleming(gymnasium.Env):
    """One step. The front is concave, so no weighted sum of the rewards prefers its middle."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-2, 2, (2,))
    reward_space = spaces.Box(-1, 0, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return np.zeros(1, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        return np.zeros(1, np.float32), fonseca_fleming_rewards(action), True, False, {}


def points_of(runs: Any) -> np.ndarray:
    """Each run's last evaluation, [runs, objectives]."""
    rows = [run.metrics[-1] for run in runs]
    return np.array([[value for key, value in row.items() if key.startswith("eval/return/")] for row in rows])


def spaced(points: np.ndarray, gaps: np.ndarray) -> list[int]:
    """Going along the front, the points that differ from the last one kept by more than both their `gaps`."""
    kept: list[int] = []
    for index in np.argsort(points[:, 0]).tolist():
        if (
            not kept
            or np.linalg.norm((points[index] - points[kept[-1]]) / np.maximum(gaps[index], gaps[kept[-1]]))
            > 1
        ):
            kept.append(index)
    return kept


def fonseca_fleming(steps: int | None, **sweep: Any) -> dict[str, Any]:
    steps = steps or 5000
    runs = tandem.sweep("mo-mpo", FonsecaFleming, steps=steps, ref_point=(-1, -1), **sweep)
    points = points_of(runs)
    front = fonseca_fleming_rewards(np.linspace(-1, 1, 2001)[:, None])
    distances = np.linalg.norm(points[:, None] - front, axis=-1)  # [runs, places on the front]
    # Interior: more than 0.05 from both ends. Distinct: more than 0.05 apart.
    good = points[(distances.min(1) <= 0.05) & (distances[:, [0, -1]].min(1) > 0.05)]
    return {
        "steps": steps,
        "points": points.round(3).tolist(),
        "furthest_from_front": round(float(distances.min(1).max()), 4),
        "distinct_interior_points": len(spaced(good, np.full(good.shape, 0.05))),
    }


def deep_sea_treasure(steps: int | None, **sweep: Any) -> dict[str, Any]:
    import moocore

    steps, reference = steps or 6000, (0, -25)
    runs = tandem.sweep(
        "mo-mpo",
        "deep-sea-treasure-concave-v0",
        steps=steps,
        objectives=["treasure", "time"],
        ref_point=reference,
        **sweep,
    )
    points = points_of(runs)
    volume = moocore.hypervolume(points, ref=reference, maximise=True)
    return {"steps": steps, "points": points.tolist(), "hypervolume": volume}


def halfcheetah(steps: int | None, out: Path, **sweep: Any) -> dict[str, Any]:
    env, started = "mo-halfcheetah-v5", time.perf_counter()
    settings = {"steps": steps or 40_000, "objectives": ["speed", "energy"]}
    front = tandem.pareto(tandem.sweep("mo-mpo", env, out=out / "mo-mpo", **settings, **sweep))
    minutes = (time.perf_counter() - started) / 60
    alone = tandem.train("mpo", env, out=out / "speed-alone", resume=True, reward_weights=(1, 0), **settings)

    points = points_of(front)
    reloaded = [tandem.Run(run.dir).evaluate(EPISODES) for run in front]  # on other episodes
    again = np.array([result["mean_return"] for result in reloaded])
    # The standard error of a difference between two evaluations of one policy.
    noise = np.array([np.std(result["returns"], 0, ddof=1) for result in reloaded]) * (2 / EPISODES) ** 0.5
    noise = np.maximum(noise, 1e-9)
    return {
        "steps": settings["steps"],
        "sweep_minutes": round(minutes, 1),
        "front": points.round(1).tolist(),
        "reloaded": again.round(1).tolist(),
        "standard_errors": noise.round(2).tolist(),
        "points_three_errors_apart": len(spaced(points, 3 * noise)),
        "largest_reload_gap_in_errors": round(float((np.abs(again - points) / noise).max()), 1),
        "speed_alone": round(float(points_of([alone])[0, 0]), 1),
        "fastest_over_speed_alone": round(float(points[:, 0].max() / points_of([alone])[0, 0]), 2),
    }


def main() -> None:
    tasks = {
        "fonseca-fleming": fonseca_fleming,
        "deep-sea-treasure": deep_sea_treasure,
        "halfcheetah": halfcheetah,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", nargs="?", choices=tasks, default="fonseca-fleming")
    parser.add_argument("--steps", type=int, help="for each run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="runs at a time")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        figures = tasks[options.task](
            options.steps, out=out, seed=options.seed, jobs=options.jobs, resume=True
        )
    record("fronts", options.task, figures | {"seed": options.seed})


if __name__ == "__main__":
    main()

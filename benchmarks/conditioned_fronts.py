"""The front of one conditioned run, on default settings but for `steps`. It goes on from its results.

python benchmarks/conditioned_fronts.py                         # all; the cheetahs need the mujoco extra
python benchmarks/conditioned_fronts.py fruit-tree --seeds 0
python benchmarks/conditioned_fronts.py halfcheetah-v5 --out runs/fronts    # keeps the runs
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import mo_gymnasium
import moocore
import numpy as np
from common import record, recorded
from fronts import FonsecaFleming, points_of

import tandem

Figures = dict[str, Any]
CHEETAH = {"objectives": ["speed", "energy"], "steps": 100_000}
CHEETAH_REFERENCE = (-100, -6000)  # full torque in every step takes 6,000


class Discounted(gymnasium.Wrapper):
    """Its plain return is the task's, discounted by 0.99."""

    def reset(self, **options: Any) -> Any:
        self.factor = 1 / 0.99
        return super().reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, *rest = super().step(action)
        self.factor *= 0.99
        return observation, self.factor * reward, *rest


class TwoTargets(FonsecaFleming):
    """One step. The objectives want the first action at 1 and at -1."""

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        return np.zeros(1, np.float32), -((action[0] - np.array([1, -1])) ** 2), True, False, {}


def train(env: object, out: Path, **settings: Any) -> tuple[tandem.Run, Figures]:
    """The minutes include compiling, evaluations and the front."""
    started = time.perf_counter()
    run = tandem.train("mo-mpo", env, conditioned=True, out=out, progress=False, **settings)
    return run, {"steps": settings["steps"], "minutes": round((time.perf_counter() - started) / 60, 1)}


def fruit_tree(out: Path, seed: int) -> Figures:
    run, figures = train("fruit-tree-v0", out, steps=100_000, seed=seed)
    front = run.front()
    fruits = len(np.unique(front.returns, axis=0))
    return figures | {"hypervolume": round(front.hypervolume([0] * 6), 1), "points": fruits}


def deep_sea_treasure(out: Path, seed: int) -> Figures:
    name = "deep-sea-treasure-concave-v0"
    run, figures = train(name, out, steps=40_000, seed=seed)
    front, known = run.front(), mo_gymnasium.make(name).unwrapped.pareto_front(gamma=1.0)
    found = [point.tolist() for point in known if (front.returns == point).all(1).any()]
    return figures | {"hypervolume": front.hypervolume((0, -25)), "points": len(found), "found": found}


def halfcheetah_v4(out: Path, seed: int) -> Figures:
    name = "mo-halfcheetah-v4"
    figures = train(name, out, steps=200_000, seed=seed)[1]
    front = tandem.Run(out, env=lambda: Discounted(mo_gymnasium.make(name))).front(1)
    measures = {"hypervolume": front.hypervolume((-100, -100)), "expected_utility": front.expected_utility()}
    return figures | {name: round(value, 1) for name, value in measures.items()}


def halfcheetah_v5(out: Path, seed: int) -> Figures:
    run, figures = train("mo-halfcheetah-v5", out, seed=seed, **CHEETAH)
    front = run.front()
    # As many points as the sweep has, since more points alone make a larger volume.
    nine = moocore.hypervolume(
        front.returns[np.linspace(0, 99, 9, dtype=int)], ref=CHEETAH_REFERENCE, maximise=True
    )
    return figures | {
        "hypervolume": round(front.hypervolume(CHEETAH_REFERENCE)),
        "of_nine_points": round(nine),
    }


def halfcheetah_v5_sweep(out: Path, seed: int) -> Figures:
    """What the one run is held against: nine runs, each as long."""
    started, settings = time.perf_counter(), CHEETAH | {"eval_every": CHEETAH["steps"], "progress": False}
    points = points_of(
        tandem.sweep("mo-mpo", "mo-halfcheetah-v5", out=out, resume=True, seed=seed, **settings)
    )
    volume = moocore.hypervolume(points, ref=CHEETAH_REFERENCE, maximise=True)
    minutes = round((time.perf_counter() - started) / 60, 1)
    return {"minutes": minutes, "hypervolume": round(volume), "points": points.round().tolist()}


def units(
    make: Callable[[], gymnasium.Env], steps: int, reference: tuple[int, int], out: Path, seed: int
) -> Figures:
    """The hypervolume with the first objective as it is and times 1,000, both in the plain units."""
    volumes = []
    for factor in (1, 1000):
        scale = np.array([factor, 1])
        run, _ = train(functools.partial(scaled, make, scale), out / str(factor), steps=steps, seed=seed)
        volumes.append(run.front().hypervolume(scale * reference) / factor)
    return {"hypervolumes": np.round(volumes, 4).tolist(), "change": round(volumes[1] / volumes[0] - 1, 4)}


def scaled(make: Callable[[], gymnasium.Env], scale: np.ndarray) -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(make(), lambda reward: scale * reward)


def two_targets(out: Path, seed: int) -> Figures:
    run, figures = train(TwoTargets, out, steps=5000, seed=seed)
    dial = np.linspace([0, 1], [1, 0], 11)
    actions = run.policy.act_batch(np.zeros((11, 1)), None, preference=dial)[0][:, 0].astype(float)
    gaps = np.diff(actions) / 2  # as shares of the distance between the targets
    return figures | {
        "actions": actions.round(2).tolist(),
        "gaps": np.round([gaps.min(), gaps.max()], 3).tolist(),
    }


TASKS: dict[str, Callable[[Path, int], Figures]] = {
    "two-targets": two_targets,
    "units-fonseca-fleming": functools.partial(units, FonsecaFleming, 5000, (-1, -1)),
    "fruit-tree": fruit_tree,
    "deep-sea-treasure": deep_sea_treasure,
    "halfcheetah-v4": halfcheetah_v4,
    "halfcheetah-v5": halfcheetah_v5,
    "halfcheetah-v5-sweep": halfcheetah_v5_sweep,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for task in options.tasks or TASKS:
            for seed in options.seeds:
                if (key := f"{task}/{seed}") not in recorded("conditioned_fronts"):
                    record("conditioned_fronts", key, TASKS[task]((options.out or Path(scratch)) / key, seed))


if __name__ == "__main__":
    main()

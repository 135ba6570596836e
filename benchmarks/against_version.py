"""Steps a second, or seconds to a score, against another version's source. The two take turns.

git archive COMMIT src | tar -x -C /tmp/other
python benchmarks/against_version.py /tmp/other/src --name COMMIT
python benchmarks/against_version.py /tmp/other/src --name COMMIT --race cartpole-swingup walker-walk
"""

import argparse
import contextlib
import fnmatch
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import time_to_score
from common import record

import tandem

SOURCE = Path(__file__).parents[1] / "src"
# An algorithm, an environment, the steps of a turn, and settings.
CASES = {
    "mpo, walker-walk": ("mpo", "dm_control/walker-walk", 1024, {"action_repeat": 2}),
    "sac, Pendulum": ("sac", "Pendulum-v1", 512, {}),
    "sac, Pendulum, 4 frames": ("sac", "Pendulum-v1", 512, {"frame_stack": 4}),
    "ppo, CartPole": ("ppo", "CartPole-v1", 4096, {}),
    "ppo, 64 CartPoles as one VectorEnv": ("ppo", "vector", 8192, {}),
    "ppo, gymnax's CartPole": ("ppo", "gymnax/CartPole-v1", 32_768, {}),
    "qmix, mpe2's simple_spread": ("qmix", "pettingzoo/mpe2.simple_spread_v4", 512, {}),
    "maddpg, JaxMARL's simple_spread": ("maddpg", "jaxmarl/MPE_simple_spread_v3", 1024, {}),
}
# The first release's values of the defaults that have changed since. Each version takes those that it knows.
FIRST_DEFAULTS = {
    "mpo": (
        tandem.MPO,
        {"critics": 2, "layer_norm": "first", "pessimism": "always", "novelty": 0, "weight_decay": 0}
        | {"td_lambda": 1, "prior_stddev": 1},
    ),
    "sac": (tandem.SAC, {"novelty": 0}),
}
WARM_UP_TURNS = 5


def serve(name: str) -> None:
    """Train for a turn whenever a line comes in, and print that turn's steps a second."""
    replies, sys.stdout = sys.stdout, sys.stderr
    algorithm, env, steps, settings = CASES[name]
    if algorithm in FIRST_DEFAULTS:
        kind, defaults = FIRST_DEFAULTS[algorithm]
        settings = settings | {key: value for key, value in defaults.items() if key in kind.fields()}
    if env == "vector":
        env = gymnasium.make_vec("CartPole-v1", 64, "vector_entry_point")

    def callback(run: tandem.Run, row: dict[str, float]) -> None:
        before = run.metrics[-2] if len(run.metrics) > 1 else {"step": 0, "time": 0}
        print((row["step"] - before["step"]) / (row["time"] - before["time"]), file=replies, flush=True)
        if not sys.stdin.readline():
            run.stop()

    quiet = {"eval_every": 0, "checkpoint_every": 0, "log_every": steps, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        tandem.train(algorithm, env, out=out, steps=10**8, callback=callback, **settings | quiet)


@contextlib.contextmanager
def training(source: Path, name: str) -> Iterator[Callable[[], float]]:
    command = [sys.executable, __file__, str(source), "--serve", name]
    variables = os.environ | {"PYTHONPATH": str(source)}
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def turn() -> float:
            os.write(process.stdin.fileno(), b"\n")
            return float(process.stdout.readline())

        process.stdout.readline()
        for _ in range(WARM_UP_TURNS):
            turn()
        yield turn
        process.communicate()


def race(task: str, other: Path, seeds: int) -> dict[str, dict[str, list[float]]]:
    """Each version on its own defaults, with a warm cache. Infinite seconds mean never."""
    sources = {"ours": SOURCE, "theirs": other}
    figures: dict[str, dict[str, list[float]]] = {side: {"seconds": [], "steps": []} for side in sources}
    with tempfile.TemporaryDirectory() as cache:
        for source in sources.values():
            time_to_score.curve("tandem", task, 0, Path(cache), tries=2, source=source)
        for seed in range(seeds):
            for side, source in sources.items():
                rows = time_to_score.curve("tandem", task, seed, Path(cache), source=source)
                figures[side]["seconds"].append(time_to_score.seconds_to_score(task, rows))
                figures[side]["steps"].append(rows[-1]["steps"])
                print(task, side, seed, rows[-1], file=sys.stderr)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("other", type=Path, help="the other version's src folder")
    parser.add_argument("--name", default="other", help="what the results call it")
    parser.add_argument("--only", default="*", help="a pattern of the cases to run")
    parser.add_argument("--turns", type=int, default=31)
    parser.add_argument("--race", nargs="+", metavar="TASK", help="time these tasks of peers/race.py instead")
    parser.add_argument("--seeds", type=int, default=5, help="in a race")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return
    if options.race:
        for task in options.race:
            figures = race(task, options.other, options.seeds)
            record("against_version", f"seconds to a score on {task}, against {options.name}", figures)
        return
    for name in fnmatch.filter(CASES, options.only):
        with training(SOURCE, name) as ours, training(options.other, name) as theirs:
            turns = [(ours(), theirs()) for _ in range(options.turns)]
        low, ratio, high = statistics.quantiles([rate / other for rate, other in turns])
        figures = {
            "rate": round(statistics.median(rate for rate, _ in turns)),
            "ratio": round(ratio, 3),
            "quartiles": [round(low, 3), round(high, 3)],
        }
        record("against_version", f"{name}, against {options.name}", figures)


if __name__ == "__main__":
    main()

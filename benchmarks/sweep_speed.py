"""The wall time of a sweep, against the same runs as one `tandem train` after another on all the cores."""

import argparse
import subprocess
import sys
import tempfile
import time

from common import record


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tandem", *map(str, arguments), "--progress", "false"], check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags are passed on as settings.")
    parser.add_argument("--algorithm", default="mpo")
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--steps", type=int, default=8000)
    options, settings = parser.parse_known_args()
    task = [options.algorithm, options.env, "--steps", options.steps, *settings]

    def one_by_one(out: str, runs: int) -> float:
        return sum(seconds("train", *task, "--seed", seed, "--out", f"{out}/{seed}") for seed in range(runs))

    def swept(out: str, runs: int) -> float:
        return seconds("sweep", *task, "--seeds", runs, "--out", out)

    with tempfile.TemporaryDirectory() as scratch:
        one_by_one(f"{scratch}/warm-up", 1)  # fills the compilation cache for both
        apart = one_by_one(f"{scratch}/apart", options.runs)
        together = swept(f"{scratch}/together", options.runs)
    figures = {
        "one_after_another": round(apart, 1),
        "sweep": round(together, 1),
        "ratio": round(together / apart, 2),
    }
    record("sweep_speed", " ".join(map(str, [*task, "--seeds", options.runs])), figures)


if __name__ == "__main__":
    main()

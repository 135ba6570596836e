"""Tandem beside its peers: steps a second at equal work, and the time to a score. Run nothing else meanwhile.

Each peer is installed with uv in an environment of its own, under your cache folder or TANDEM_PEERS.
Results are written as they come, and the same command goes on from where it was stopped.

    python benchmarks/compare.py --quick    # a few minutes, once the peers are installed
    python benchmarks/compare.py            # a few hours
"""

import argparse
import tempfile
from pathlib import Path

import peers
import speed
import time_to_score
from common import record, recorded
from peers import race


def race_to_score(task: str, library: str, seeds: int, out: Path) -> None:
    done, name = recorded("time_to_score", out), f"{task}/{library}"
    missing = [seed for seed in range(seeds) if f"{name}/seed-{seed}" not in done]
    with tempfile.TemporaryDirectory() as cache:
        try:
            if missing:
                record(
                    "time_to_score",
                    f"{name}/start",
                    time_to_score.cold_start(library, task, Path(cache)),
                    out,
                )
            for seed in missing:
                curve = time_to_score.curve(library, task, seed, Path(cache))
                record("time_to_score", f"{name}/seed-{seed}", {"curve": curve}, out)
        except peers.Unavailable as error:
            if library == "tandem":
                raise
            record("time_to_score", f"{name}/start", {"unavailable": str(error)}, out)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--speeds", nargs="*", choices=speed.WORK, default=list(speed.WORK))
    parser.add_argument("--tasks", nargs="*", choices=race.TASKS, default=list(race.TASKS))
    libraries = list(time_to_score.ENVIRONMENTS)
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=libraries, help="on the tasks")
    parser.add_argument("--turns", type=int, default=11, help="of each speed")
    parser.add_argument("--seeds", type=int, default=3, help="of each task")
    parser.add_argument("--out", type=Path, default=Path("runs/compare"), help="empty it to measure again")
    parser.add_argument(
        "--quick", action="store_true", help="SAC's speed and Pendulum's score, with one seed"
    )
    if parser.parse_args().quick:
        parser.set_defaults(speeds=["sac"], tasks=["pendulum"], libraries=["tandem", "rltools"], seeds=1)
    options = parser.parse_args()

    for name in options.speeds:
        if name not in recorded("speed", options.out):
            record("speed", name, speed.measure(speed.WORK[name], options.turns), options.out)
    for task in options.tasks:
        for library in options.libraries:
            race_to_score(task, library, options.seeds, options.out)

    races = recorded("time_to_score", options.out)
    text = "\n".join([*speed.table(recorded("speed", options.out)), "", *time_to_score.table(races), ""])
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "tables.md").write_text(text, "utf-8")
    print(f"\n{text}")
    if any("/tandem/seed" in key for key in races):
        time_to_score.draw(races, options.out / "time_to_score.png")


if __name__ == "__main__":
    main()

"""Three algorithms on three tasks with three seeds, killed half way, and then held against rliable.

python benchmarks/study.py --rliable ~/rliable/bin/python --out runs/study
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from common import record

COMMAND = "sweep mpo,ppo,dqn CartPole-v1,Acrobot-v1,MountainCar-v0 --seeds 3 --steps 10000 --resume"
KILLED_AT = 14  # runs begun


def kill_half_way(command: list[str], out: Path) -> None:
    """The sweep and its processes, as a power cut would."""
    sweep = subprocess.Popen(command)
    while sweep.poll() is None and len(list(out.glob("*/checkpoints"))) < KILLED_AT:
        time.sleep(0.2)
    if sweep.poll() is not None:
        sys.exit("The sweep ended before it could be killed.")
    for process in [*psutil.Process(sweep.pid).children(recursive=True), sweep]:
        process.kill()
    sweep.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rliable", required=True, metavar="PYTHON", help="one that can import rliable")
    parser.add_argument("--out", required=True, type=Path, help="a new folder")
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists")
    command = [sys.executable, "-m", "tandem", *COMMAND.split(), "--out", str(options.out)]
    started = time.perf_counter()
    kill_half_way(command, options.out)
    subprocess.run(command, check=True)
    minutes = (time.perf_counter() - started) / 60

    ours = json.loads((options.out / "scores.json").read_text())
    peer = [options.rliable, Path(__file__).parent / "peers/rliable_aggregates.py"]
    theirs = json.loads(subprocess.check_output(peer, input=json.dumps(ours["scores"]), text=True))
    figures, expected = [], []
    for method, row in ours["aggregates"].items():
        figures += [row[name] for name in theirs["names"]]
        expected += np.transpose(theirs["aggregates"][method]).tolist()
    for pair in ours["improvements"]:
        figures.append(pair)
        expected.append(np.ravel(theirs["improvements"][f"{pair['of']}>{pair['over']}"]).tolist())
    errors = np.abs([[each["value"], each["low"], each["high"]] for each in figures] - np.array(expected))
    result = {
        "command": COMMAND,
        "runs": int(np.size(list(ours["scores"].values()))),
        "minutes": round(minutes, 1),
        "largest_difference_of_a_value": errors[:, 0].max(),
        "largest_difference_of_an_interval_end": errors[:, 1:].max(),
        "verdict": ours["verdict"],
    }
    record("study", "three-by-three", result)


if __name__ == "__main__":
    main()

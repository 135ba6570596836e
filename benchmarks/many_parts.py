"""Time and memory of learning with 8 dials and with 80. Each run has a process of its own.

The time is that of a step between the first and the last row of metrics with updates, so without start-up.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile

from action_tasks import Matching
from common import record

import tandem

STEPS = {"mpo": 6_000, "dqn": 20_000, "ppo": 20_000}


def measure(algorithm: str, dials: int) -> dict[str, float]:
    settings = {"steps": STEPS[algorithm], "eval_every": 0, "checkpoint_every": 0, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        run = tandem.train(algorithm, Matching, env_kwargs={"dials": dials}, out=out, **settings)
        _, first, *_, last = [row for row in run.metrics if row.get("updates")]
    return {
        "microseconds": round(1e6 * (last["time"] - first["time"]) / (last["step"] - first["step"])),
        "peak_megabytes": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
    }


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
        return
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"  # compiling sets the peak, so every run must do it
    for algorithm in STEPS:
        for dials in (8, 80):
            output = subprocess.check_output([sys.executable, __file__, algorithm, str(dials)])
            record("many_parts", f"{algorithm}, {dials} dials", json.loads(output))


if __name__ == "__main__":
    main()

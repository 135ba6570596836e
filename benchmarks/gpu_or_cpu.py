"""Steps a second of whole runs, on JAX's accelerator and on the same machine's CPU, after start-up.

Each run has a process of its own, with no evaluation and no checkpoints.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

from common import record

WALKER = "dm_control/walker-walk"
EARLY = {"action_repeat": 2, "learning_starts": 250, "log_every": 500}
CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "mpo": ("mpo", WALKER, EARLY),
    "mpo-reference": ("mpo", WALKER, EARLY | {"preset": "reference", "log_every": 200}),
    "ppo": ("ppo", "gymnax/CartPole-v1", {"num_envs": 8, "log_every": 20_000}),
    "ppo-4096": ("ppo", "playground/CartpoleSwingup", {"num_envs": 4096, "log_every": 100_000}),
    "sac-4096": ("sac", "gymnax/Pendulum-v1", {"num_envs": 4096, "log_every": 50_000}),
}


def measure(case: str, seconds: float) -> dict[str, Any]:
    import jax

    import tandem

    began, marks = time.perf_counter(), []

    def callback(run: tandem.Run, row: dict[str, float]) -> None:
        if row.get("updates"):
            marks.append((row["step"], time.perf_counter() - began))
        if len(marks) > 2 and marks[-1][1] - marks[1][1] > seconds:
            run.stop()

    algorithm, env, settings = CASES[case]
    quiet = {"eval_every": 0, "checkpoint_every": 0, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        tandem.train(algorithm, env, out=out, steps=10**9, callback=callback, **settings | quiet)
    (first, start), (last, end) = marks[1], marks[-1]
    rate = round((last - first) / (end - start))
    return {"device": jax.devices()[0].device_kind, "steps_a_second": rate, "start_up_s": round(start, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--on", nargs="+", choices=["cuda", "cpu"], default=["cuda", "cpu"])
    parser.add_argument("--seconds", type=float, default=5, help="for which each run is timed")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(measure(options.cases[0], options.seconds)))
        return
    for case in options.cases:
        for platform in options.on:
            command = [sys.executable, __file__, "--here", "--cases", case, "--seconds", str(options.seconds)]
            # The CPU stays available, since the policy acts there for Python's environments.
            variables = os.environ | {"JAX_PLATFORMS": "cpu" if platform == "cpu" else "cuda,cpu"}
            figures = json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])
            record("gpu_or_cpu", f"{case}, on the {figures.pop('device')}", figures)


if __name__ == "__main__":
    main()

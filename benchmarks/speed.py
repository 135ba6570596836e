"""Steps a second at equal work, after start-up, beside Acme, Stable-Baselines3 and SBX.

The peers need an environment of their own, with `stable-baselines3 sbx-rl gymnasium[mujoco]`:

    python benchmarks/speed.py mpo sac td3 --peer-python peers/bin/python --acme-python acme/bin/python
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from common import matrix_product_rate, record

import tandem

# The `reference` preset has the layers, batch, samples and updates per step of each peer.
WORK: dict[str, tuple[str, int, dict[str, Any]]] = {
    "mpo": ("dm_control/cartpole-swingup", 6000, {"critic_hidden": (256, 256, 256), "num_envs": 8}),
    "sac": ("HalfCheetah-v5", 2500, {"update_every": 32}),
    "td3": ("HalfCheetah-v5", 2500, {"update_every": 32}),
}


def steps_per_second(algorithm: str, env: str, steps: int, **settings: Any) -> float:
    """Over about `steps` steps, once everything is compiled and learning has begun."""
    quiet = {
        "eval_every": 0,
        "checkpoint_every": 0,
        "log_every": 250,
        "progress": False,
        "learning_starts": 250,
    }
    with tempfile.TemporaryDirectory() as out:
        rows = tandem.train(algorithm, env, steps=750 + steps, out=out, **quiet | settings).metrics
    first = next(row for row in rows if row["step"] >= 750)
    return (rows[-1]["step"] - first["step"]) / (rows[-1]["time"] - first["time"])


def peer_rate(python: str, *arguments: str) -> float:
    script = Path(__file__).with_name("peer_speed.py")
    return float(subprocess.check_output([python, script, *arguments], text=True).split()[-1])


def acme_rate(python: str) -> float:
    """Acme's replay server listens on every address, so it runs where there is only loopback."""
    prefix = subprocess.check_output([python, "-c", "import sys; print(sys.base_prefix)"], text=True).strip()
    variables = os.environ | {"LD_LIBRARY_PATH": f"{prefix}/lib", "MUJOCO_GL": "disable"}
    command = ["unshare", "--map-root-user", "--net", python, str(Path(__file__).with_name("acme_speed.py"))]
    return float(subprocess.check_output(command, text=True, env=variables).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("algorithms", nargs="+", choices=WORK)
    parser.add_argument(
        "--peer-python", help="the Python of the peers' environment; without it they are left out"
    )
    parser.add_argument("--acme-python", help="the same for Acme; acme_speed.py lists what it needs")
    options = parser.parse_args()
    for algorithm in options.algorithms:
        env, steps, settings = WORK[algorithm]
        figures = {"gflops": matrix_product_rate()}
        figures["tandem"] = steps_per_second(algorithm, env, steps, preset="reference", **settings)
        if algorithm == "mpo":
            if options.acme_python:
                figures["acme"] = acme_rate(options.acme_python)
        elif options.peer_python:
            figures["sbx_bursts_of_32"] = peer_rate(options.peer_python, "sbx", algorithm, env, "32", "1600")
            figures["sbx"] = peer_rate(options.peer_python, "sbx", algorithm, env, "1", "640")
            figures["sb3"] = peer_rate(options.peer_python, "stable_baselines3", algorithm, env, "1", "320")
        record("speed", algorithm, {name: round(value, 1) for name, value in figures.items()})


if __name__ == "__main__":
    main()

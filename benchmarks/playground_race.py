"""Seconds to 800 on Playground's CartpoleSwingup: `ppo` on its defaults, and Brax's on Playground's settings.

Each has a process of its own, and is timed from its start, with compiling and evaluation.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time

from common import record

TASK, SCORE, STEPS = "CartpoleSwingup", 800, 10_000_000


def report(began: float, steps: int, score: float) -> bool:
    print(
        json.dumps({"steps": int(steps), "seconds": round(time.time() - began, 1), "score": float(score)}),
        flush=True,
    )
    return score >= SCORE


def train_tandem(began: float, seed: int) -> None:
    import tandem

    def callback(run: tandem.Run, row: dict[str, float]) -> None:
        if "eval/return" in row and report(began, row["step"], row["eval/return"]):
            run.stop()

    settings = {"steps": STEPS, "seed": seed, "eval_every": 100_000, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        tandem.train("ppo", f"playground/{TASK}", out=out, callback=callback, **settings)


def train_brax(began: float, seed: int) -> None:
    import jax
    from brax.training.agents.ppo import networks, train
    from jax._src.api import device_put_replicated
    from mujoco_playground import registry, wrapper
    from mujoco_playground.config import dm_control_suite_params

    jax.device_put_replicated = device_put_replicated  # Brax 0.14 calls it, and JAX 0.10 has hidden it

    def progress(steps: int, metrics: dict[str, float]) -> None:
        if report(began, steps, metrics["eval/episode_reward"]):
            os._exit(0)

    settings = dict(dm_control_suite_params.brax_ppo_config(TASK))
    factory = functools.partial(networks.make_ppo_networks, **settings.pop("network_factory", {}))
    # Evaluated after every iteration, and by its deterministic policy, as ours is.
    each = settings["batch_size"] * settings["num_minibatches"] * settings["unroll_length"]
    settings |= {"num_evals": settings["num_timesteps"] // each + 1, "num_resets_per_eval": 0}
    train.train(
        registry.load(TASK, config_overrides={"impl": "jax"}),
        network_factory=factory,
        wrap_env_fn=wrapper.wrap_for_brax_training,
        progress_fn=progress,
        deterministic_eval=True,
        num_eval_envs=10,
        seed=seed,
        **settings,
    )


def main() -> None:
    libraries = {"tandem": train_tandem, "brax": train_brax}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=list(libraries))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--limit", type=float, default=600, help="seconds for each run")
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.began:
        libraries[options.libraries[0]](options.began, options.seeds[0])
        return
    import jax

    for library in options.libraries:
        for seed in options.seeds:
            command = [__file__, "--libraries", library, "--seeds", seed, "--began", time.time()]
            try:
                output = subprocess.check_output([sys.executable, *map(str, command)], timeout=options.limit)
            except subprocess.TimeoutExpired as expired:
                output = expired.output or b""
            curve = [json.loads(line) for line in output.splitlines() if line.startswith(b'{"steps"')]
            key = f"{library}, seed {seed}, on the {jax.devices()[0].device_kind}"
            record("playground", key, {"limit": options.limit, "curve": curve})


if __name__ == "__main__":
    main()

"""Time and memory at ten times the steps, copies of the environment, or agents. Each run has its own process.

The environment is written in JAX and costs next to nothing, so that Tandem's own costs show.
"""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from common import record
from gymnasium import spaces

import tandem

BASE = {"steps": 8000, "num_envs": 8, "agents": 3}


class Noise(tandem.JaxEnv):
    def __init__(self, agents: int) -> None:
        self.agents = tuple(f"agent_{index}" for index in range(agents))
        self.observation_space = dict.fromkeys(self.agents, spaces.Box(-1, 1, (16,)))
        self.action_space = dict.fromkeys(self.agents, spaces.Discrete(4))

    def observe(self, key: jax.Array) -> dict[str, jax.Array]:
        return dict(zip(self.agents, jax.random.uniform(key, (len(self.agents), 16)), strict=True))

    def reset(self, key: jax.Array) -> tuple[Any, ...]:
        return jnp.zeros((), int), self.observe(key), {}

    def step(self, key: jax.Array, time: jax.Array, action: dict[str, jax.Array]) -> tuple[Any, ...]:
        rewards = {agent: 1.0 * (own == 0) for agent, own in action.items()}
        return time + 1, self.observe(key), rewards, False, time >= 49, {}


def measure(steps: int, num_envs: int, agents: int) -> dict[str, float]:
    """Replay is full after 4,000 steps, and the time is taken from there on."""
    settings = {
        "buffer_size": 4000,
        "log_every": 4000,
        "update_every": 320,
        "eval_every": 0,
        "progress": False,
    }
    with tempfile.TemporaryDirectory() as out:
        rows = tandem.train(
            "iql", Noise(agents), steps=4000 + steps, num_envs=num_envs, out=out, **settings
        ).metrics
    return {
        "steps": rows[-1]["step"] - rows[0]["step"],
        "seconds": round(rows[-1]["time"] - rows[0]["time"], 2),
        "peak_megabytes": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000),
    }


def main() -> None:
    cases = {"base": BASE} | {f"ten times the {name}": BASE | {name: 10 * BASE[name]} for name in BASE}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, case in cases.items():
            pool.submit(
                measure, **case | {"steps": 1}
            ).result()  # so that no case compiles, which takes memory
            record("growth", name, case | pool.submit(measure, **case).result())


if __name__ == "__main__":
    main()

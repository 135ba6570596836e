"""Microseconds for one copy's step as copies are added: `ppo`, on a cheap task, with its learning."""

import functools
import importlib
import importlib.util
import statistics
import tempfile
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import record
from gymnasium import spaces

import tandem

SIZE, LENGTH = 8, 200


class Points(tandem.JaxEnv):
    """Episodes begin at all times, so with many copies some end at every step."""

    observation_space = spaces.Box(-np.inf, np.inf, (SIZE,))
    action_space = spaces.Box(-1, 1, (SIZE,))

    def reset(self, key: jax.Array) -> tuple[Any, ...]:
        place = jax.random.normal(key, (SIZE,))
        return (place, jax.random.randint(key, (), 0, LENGTH // 2)), place, {}

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, ...]:
        place, time = 0.9 * state[0] + 0.1 * action, state[1] + 1
        return (place, time), place, -jnp.abs(place).sum(), False, time >= LENGTH, {}


class BatchedPoints:
    """Much the same in rsl_rl's form, with the arrays of `xp`."""

    num_actions, single_action_space = SIZE, Points.action_space

    def __init__(self, xp: ModuleType, count: int, device: str | None = None) -> None:
        self.xp, self.num_envs = xp, count
        places = np.random.default_rng(0).normal(size=(count, SIZE)).astype("f")
        self.place = self.start = xp.asarray(places, device=device)
        self.time = xp.asarray(np.arange(count, dtype=np.int32) % LENGTH, device=device)

    def get_observations(self) -> Any:
        return self.place

    def step(self, actions: Any) -> tuple[Any, ...]:
        final, self.time = 0.9 * self.place + 0.1 * actions, (self.time + 1) % LENGTH
        dones = self.time == 0
        self.place = self.xp.where(dones[:, None], self.start, final)
        return self.place, -abs(final).sum(1), dones, {"time_outs": dones, "final_obs": final}


def microseconds(env: object, count: int) -> float:
    quiet = {"eval_every": 0, "checkpoint_every": 0, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        rows = tandem.train(
            "ppo", env, out=out, num_envs=count, steps=10**6, log_every=10**5, **quiet
        ).metrics
    spans = np.diff([[row["step"], row["time"]] for row in rows[1:]], axis=0)
    return round(1e6 * statistics.median(spans[:, 1] / spans[:, 0]), 2)


def main() -> None:
    makers = {"compiled": lambda count: Points, "JAX's arrays": functools.partial(BatchedPoints, jnp)}
    if importlib.util.find_spec("torch"):
        torch, device = importlib.import_module("torch"), "cuda" if jax.default_backend() == "gpu" else "cpu"
        makers["PyTorch's tensors"] = functools.partial(BatchedPoints, torch, device=device)
    for name, make in makers.items():
        figures = {str(count): microseconds(make(count), count) for count in (256, 1024, 4096)}
        record("many_copies", f"{name}, on the {jax.devices()[0].device_kind}", figures)


if __name__ == "__main__":
    main()

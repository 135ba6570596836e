"""Trains a case of test_devices.py in a process that has two virtual devices, into the current folder."""

import sys
from pathlib import Path

import jax
from tiny_envs import QUICK, Match
from twin_envs import JaxRelay

import tandem

CASES = {
    # A batch that two devices do not divide.
    "mpo": (Match, QUICK | {"prioritized": True, "batch_size": 33, "updates_per_decision": 0.1}),
    "mappo": (
        JaxRelay,
        {"hidden": (8,), "recurrent": True, "memory_size": 8, "rollout_length": 12, "batch_size": 48}
        | {"eval_every": 0, "progress": False},
    ),
}

if __name__ == "__main__":
    name = sys.argv[1]
    env, settings = CASES[name]
    settings |= {"schedule_steps": 300, "resume": True}
    tandem.train(name, env, steps=300, out="one", **settings)
    jax.config.update("jax_dump_ir_to", Path("programs").absolute().as_posix())
    tandem.train(name, env, steps=300, out="two", devices=2, **settings)
    for steps in (150, 300):
        tandem.train(name, env, steps=steps, out="resumed", devices=2, **settings)

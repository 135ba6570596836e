"""The flag by which a loss tells demonstrations from the agent's own experience."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from tandem.errors import UsageError
from tandem.learn.algorithm import Algorithm
from tandem.types import TimeStep, Tree

FLAG = "demonstrated"


def with_flag(algorithm: Algorithm) -> Algorithm:
    """The algorithm with `batch.extras["demonstrated"]` too: false, until a loader sets it."""

    def record(models: Any, step: TimeStep, *rest: Any) -> Tree:
        own = algorithm.record(models, step, *rest) if algorithm.record else {}
        if not isinstance(own, Mapping):
            raise UsageError(f"With demonstrations, `record` must return a dict, to which '{FLAG}' is added.")
        return {**own, FLAG: jnp.zeros_like(step.first)}

    return dataclasses.replace(algorithm, record=record)

"""A trained policy, in the environment's own units."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

import jax
import numpy as np

from tandem.api.recipe import Recipe
from tandem.run.actor import Actor, Weights, repeated
from tandem.run.compilation import Compiled
from tandem.run.folder import RunFolder
from tandem.run.policy_file import read_policy, weights_from
from tandem.spaces.description import EnvSpaces


class Policy:
    def __init__(self, actor: Actor, weights: Weights) -> None:
        self._actor, self._weights = actor, weights
        self._exploit = Compiled(actor.exploit, actor.settings)
        self.action_repeat = actor.settings.action_repeat
        self.reset()

    def reset(self) -> None:
        self._carry = repeated(self._actor.blank_carry(), 1)
        self._step = self._actor.codec.blank()._replace(state=None, first=np.True_, alive=np.True_)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        codec: Any = self._actor.codec
        step = self._step._replace(
            observation=codec.visible.pack(observation), mask=codec.pack_mask(observation, info)
        )
        action, self._carry = self._exploit(self._weights, repeated(step, 1), self._carry)
        action = jax.device_get(action)[0]
        self._step = step._replace(action=action, first=np.False_)
        return codec.to_env(np.asarray(action))


def open_policy(
    dir: str | PathLike[str], checkpoint: str | int, algorithm: Any
) -> tuple[Actor, Weights, dict[str, Any]]:
    """A saved policy's parts, and its description."""
    arrays, description = read_policy(RunFolder(dir), checkpoint)
    recipe = Recipe.stored(description, description["settings"], algorithm)
    actor = recipe.assemble(EnvSpaces.from_json(description["spaces"]))
    return actor, weights_from(actor, arrays), description


def load(dir: str | PathLike[str], checkpoint: str | int = "final", algorithm: Any = None) -> Policy:
    """The policy that a run saved: its "final" one, its "best", or that of the checkpoint at a step.

    No code from the folder is run. If your own code is part of the policy, pass it again as
    `algorithm`: the build function, or a config such as `tandem.MPO(encoder=...)`.
    """
    return Policy(*open_policy(dir, checkpoint, algorithm)[:2])

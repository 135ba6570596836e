"""An environment's reward as named parts, and what is learnt and logged of them."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from tandem.errors import UsageError
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.settings.objectives import QValueObjective, RewardObjective, in_order
from tandem.types import Array, RawValue, Shape


def clipped(reward: Array, limit: float | None) -> Array:
    """An infinity becomes NaN, so that it still stops the run."""
    return reward if limit is None else reward.clip(-limit, limit) + 0 * reward


class Rewards:
    """The reward's named parts: the environment's own, then each `RewardObjective`.

    Limited `costs` are stored after what is learnt of those, and get critics and scales as objectives do.
    """

    def __init__(self, size: int, settings: Settings) -> None:
        self.size, self.clip = size, settings.reward_clip
        self.costs = tuple(cost_limits_of(settings))
        given = [name for name in settings.objectives if isinstance(name, str)]
        if given and len(given) != size:
            raise UsageError(
                f"'objectives' names {len(given)} rewards, but the environment gives {size}: name each one."
            )
        self.added = [
            objective for objective in settings.objectives if isinstance(objective, RewardObjective)
        ]
        given = given or (["reward"] if size == 1 else [f"reward_{i}" for i in range(size)])
        self.names = (*given, *(objective.name for objective in self.added))
        for objective in settings.objectives:
            if not isinstance(objective, str) and objective.name in given:
                raise UsageError(
                    f"'{objective.name}' already names a reward of the environment: rename that objective."
                )
        self.apart = settings.keeps_objectives_apart
        self.weights: np.ndarray | None = None
        if settings.reward_weights is not None:
            self.weights = np.array(in_order(settings.reward_weights, self.names, "reward_weights"))
        elif not self.apart and len(self.names) > 1:
            raise UsageError(
                f"The reward has {len(self.names)} parts ({', '.join(self.names)}), and this algorithm "
                "learns from one. Give 'reward_weights', one for each, or use mo-mpo."
            )
        if not self.apart and any(isinstance(o, QValueObjective) for o in settings.objectives):
            raise UsageError("A QValueObjective needs the algorithm mo-mpo.")

    def blank(self) -> np.ndarray:
        return np.asarray(self.learnt(np.zeros(len(self.names)), np.zeros(len(self.costs))))

    def given_parts(self, reward: object, xp: ModuleType = np, leading: Shape = ()) -> Array:
        """The environment's own parts of a raw reward: [*leading, size]."""
        try:
            return xp.asarray(reward, float).reshape(*leading, self.size)
        except (TypeError, ValueError):
            found = (
                f"has the shape {shape}" if (shape := getattr(reward, "shape", ())) else f"is {reward!r:.80}"
            )
            each = f" for each of the {leading[0]} copies" if leading else ""
            raise UsageError(
                f"The reward {found}, but {self.size} number(s) were expected{each}. An environment "
                "with a reward vector declares its shape in `reward_space`."
            ) from None

    def parts(
        self,
        observation: RawValue,
        action: RawValue,
        reward: object,
        next_observation: RawValue,
        xp: ModuleType = np,
    ) -> Array:
        """One raw step's reward for each name: [parts]."""
        given = self.given_parts(reward, xp)
        if not self.added:
            return given
        added = [objective.fn(observation, action, reward, next_observation) for objective in self.added]
        for objective, value in zip(self.added, added, strict=True):
            if value is None or np.size(value) != 1:
                raise UsageError(
                    f"The objective '{objective.name}' must return one number for a step, not {value!r:.80}."
                )
        return xp.concatenate([given, *(xp.asarray(value, float).reshape(1) for value in added)])

    def learnt(self, parts: Array, costs: Array | None = None, xp: ModuleType = np) -> Array:
        """[..., parts] to the reward that is stored: [...], or all the parts if they are kept apart.

        With limits it is [..., 1 or parts, and then `costs`].
        """
        if not self.apart:
            parts = parts[..., 0] if self.weights is None else parts @ self.weights
        reward = clipped(parts.astype(np.float32), self.clip)
        if not self.costs:
            return reward
        return xp.concatenate([reward if self.apart else reward[..., None], costs], -1).astype(np.float32)

    def logged(self, parts: np.ndarray) -> dict[str, float]:
        """An episode's summed parts by metric name. Objectives that are kept apart have no total."""
        if len(self.names) == 1 and self.weights is None:
            return {"return": float(parts[0])}
        named = {f"return/{name}": float(value) for name, value in zip(self.names, parts, strict=True)}
        return named if self.weights is None else {"return": float(parts @ self.weights)} | named

"""From an environment's reward to what is learnt from and what is logged."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from tandem.errors import UsageError
from tandem.settings.common import Settings
from tandem.settings.objectives import QValueObjective, RewardObjective, in_order


class Rewards:
    """The reward's named parts: the environment's own, then each `RewardObjective`."""

    def __init__(self, size: int, settings: Settings) -> None:
        self.size = size
        own = [name for name in settings.objectives if isinstance(name, str)]
        if own and len(own) != size:
            raise UsageError(
                f"'objectives' names {len(own)} rewards, but the environment gives {size}: name each one."
            )
        self.added = [
            objective for objective in settings.objectives if isinstance(objective, RewardObjective)
        ]
        own = own or (["reward"] if size == 1 else [f"reward_{i}" for i in range(size)])
        self.names = (*own, *(objective.name for objective in self.added))
        for objective in settings.objectives:
            if not isinstance(objective, str) and objective.name in own:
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
        return np.zeros(len(self.names) if self.apart else (), np.float32)

    def parts(
        self, observation: Any, action: Any, reward: Any, next_observation: Any, xp: ModuleType = np
    ) -> Any:
        """One raw step's reward for each name: [parts]."""
        try:
            own = xp.asarray(reward, float).reshape(self.size)
        except (TypeError, ValueError):
            raise UsageError(
                f"The reward is {reward!r:.80}, but {self.size} number(s) were expected. An environment "
                "with a reward vector declares its shape in `reward_space`."
            ) from None
        if not self.added:
            return own
        added = [objective.fn(observation, action, reward, next_observation) for objective in self.added]
        for objective, value in zip(self.added, added, strict=True):
            if value is None or np.size(value) != 1:
                raise UsageError(
                    f"The objective '{objective.name}' must return one number for a step, not {value!r:.80}."
                )
        return xp.concatenate([own, *(xp.asarray(value, float).reshape(1) for value in added)])

    def learnt(self, parts: Any) -> Any:
        """[..., parts] to the reward that is stored: [...], or all the parts if they are kept apart."""
        if self.apart:
            return parts.astype(np.float32)
        return (parts[..., 0] if self.weights is None else parts @ self.weights).astype(np.float32)

    def logged(self, parts: np.ndarray) -> dict[str, float]:
        """An episode's summed parts by metric name. Objectives that are kept apart have no total."""
        if len(self.names) == 1 and self.weights is None:
            return {"return": float(parts[0])}
        named = {f"return/{name}": float(value) for name, value in zip(self.names, parts, strict=True)}
        return named if self.weights is None else {"return": float(parts @ self.weights)} | named

"""How smoothly a policy acts: the mean size of the change between its successive continuous actions."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tandem.spaces.choices import continuous_part
from tandem.types import Array, Joint, RawStep, select


class ActionChange(NamedTuple):
    """Of each copy's present episode. Actions are scaled to ±1, so a change is at most 2."""

    sums: Array  # [copies]
    counts: Array
    before: Mapping[str, tuple[Array, Array]]  # as `_actions` gives them

    @classmethod
    def empty(cls, step: RawStep, scaled: bool = True) -> ActionChange:
        """It measures nothing unless actions are `scaled` to their bounds."""
        zeros = np.zeros(len(step.first), np.float32)
        actions = _actions(step, np) if scaled else {}
        before = {name: (action, np.zeros_like(acted)) for name, (action, acted) in actions.items()}
        return cls(zeros, zeros, before)

    def after(self, step: RawStep, written: Array, xp: ModuleType = np) -> ActionChange:
        """With a step of every copy taken in."""
        sums, counts = (xp.where(written & step.first, 0, total) for total in (self.sums, self.counts))
        actions = _actions(step, xp) if self.before else {}
        for name, (action, acted) in actions.items():
            before, had_acted = self.before[name]
            counted = (acted & had_acted).reshape(len(written), -1) & written[:, None]
            sums = sums + xp.sum(counted * xp.abs(action - before).mean(-1).reshape(counted.shape), 1)
            counts = counts + counted.sum(1, dtype=counts.dtype)
        return ActionChange(sums, counts, select(written, actions, self.before, xp))

    def figures(self, copy: int) -> dict[str, float]:
        """Nothing, unless there are continuous actions with bounds."""
        return {"action_change": float(self.sums[copy] / max(self.counts[copy], 1))} if self.before else {}


def _actions(step: RawStep, xp: ModuleType) -> dict[str, tuple[Array, Array]]:
    """For each team with continuous actions: those that led to `step` [copies, ..., D], and who took one."""
    if isinstance(step.observation, Joint):
        teams, present = step.observation
        found = {name: (step.action[name], present[name] & ~team.first) for name, team in teams.items()}
    else:
        found = {"": (step.action, ~step.first)}
    return {
        name: (xp.clip(values, -1, 1), acted)
        for name, (action, acted) in found.items()
        if (values := continuous_part(action)) is not None
    }

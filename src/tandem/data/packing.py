"""A data set's steps as replay holds them, packed all at once."""

from __future__ import annotations

import jax
import numpy as np

from tandem.data.dataset import Dataset
from tandem.data.logged_spaces import inside, nested_as
from tandem.errors import UsageError, naming, nearest
from tandem.spaces.description import MASK_KEY
from tandem.spaces.nesting import row_at
from tandem.spaces.packing import pack_observation, pack_step
from tandem.spaces.spec import Interface
from tandem.types import RawStep, select


def logged_costs(data: Dataset, names: tuple[str, ...]) -> np.ndarray:
    """[N, costs]."""
    known = data._steps.costs
    for name in names:
        if name not in known:
            raise UsageError(
                f"'cost_limits' names '{name}', which is not among the logs' costs.{nearest(name, known)} "
                "Name it in the Dataset's `costs` (--costs)."
            )
    return np.array([known[name] for name in names], np.float32).reshape(len(names), len(data._steps.first)).T


def pack_logs(data: Dataset, interface: Interface, any_actions: bool = False) -> RawStep:
    """[N]. With `any_actions`, continuous ones may lie beyond the interface's bounds."""
    steps, codec, rewards = data._steps, interface.agent_codec, interface.rewards
    count, alive = len(steps.first), ~steps.last
    with naming("In the logs"):
        action = nested_as(codec.spaces.action, steps.action, data._columns.actions if data._columns else ())
        if not (any_actions or (fitting := inside(codec.spaces.action, action, count)).all()):
            raise UsageError(
                f"The action {row_at(action, int(fitting.argmin()))} is outside {codec.spaces.action}. Give "
                "that space as the Dataset's `action_space`, and the actions in its units."
            )
        info = None if steps.mask is None else {MASK_KEY: steps.mask}
        observed = pack_observation(codec, steps.observation, info, alive, leading=(count,))
        parts = rewards.given_parts(steps.reward, leading=(count,))
        if rewards.added:
            parts = np.zeros((count, len(rewards.names)))
            for row in np.flatnonzero(~steps.first).tolist():
                before, after = (row_at(steps.observation, place) for place in (row - 1, row))
                parts[row] = rewards.parts(before, row_at(action, row), steps.reward[row], after)
        caused = (
            codec.actions.from_env(action, (count,)),
            rewards.learnt(parts, logged_costs(data, rewards.costs)),
        )
    scaled, reward = select(~steps.first, caused, xp=np)
    step = pack_step(observed, reward, ~steps.terminated, steps.first, alive)._replace(action=scaled)
    if step.mask is not None:
        _require_legal(interface, step)
    return step


def _require_legal(interface: Interface, step: RawStep) -> None:
    assert step.mask is not None
    following = jax.tree.map(lambda leaf: leaf[1:], step.action)
    allows = jax.vmap(interface.agent_codec.actions.allows)
    if not np.all(allows(step.mask[:-1], following) | step.first[1:]):
        raise UsageError("In the logs, an action is one that its observation's mask forbids.")

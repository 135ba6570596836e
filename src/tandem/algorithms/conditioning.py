"""One policy for every preference (Abdolmaleki et al. 2021, On Multi-objective Policy Optimization).

Policy and critics read the preference after the torso's features. The E-step has one objective, the
utility of an action's values, so all preferences share one temperature. `ops.preferences` has the maths.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError
from tandem.nets.torso import Torso
from tandem.ops.preferences import as_features, on_front_scale, utility
from tandem.settings.preferences import FEWEST_OBJECTIVES, MOST_OBJECTIVES
from tandem.types import Array, Batch, EncodedStep, repeated, row_shares, select

# A whole episode's return can be met closely, and only a sharp utility reaches a concave front. That is
# shared among the objectives, or with many it would heed only one at a time.
_SHARPNESS_WHOLE = 32.0
# A value with no end has errors that a sharp utility would turn into swings between the objectives.
_SHARPNESS_ONGOING = 4.0

StateValues = Callable[[Array, EncodedStep], Array]  # from features [B, F] and their steps to [B, K]


def require_objectives(names: Sequence[str]) -> None:
    if not FEWEST_OBJECTIVES <= len(names) <= MOST_OBJECTIVES:
        fix = (
            "Add a RewardObjective, or use a vector reward"
            if len(names) == 1
            else "Add some of them together"
        )
        raise UsageError(
            f"'conditioned' trades off {FEWEST_OBJECTIVES} to {MOST_OBJECTIVES} objectives, and this run has "
            f"{len(names)} ({', '.join(names)}). {fix}."
        )


def utilities(values: Array, torso: Torso, features: Array, state_values: StateValues, batch: Batch) -> Array:
    """What each row's preference makes of its N actions' `values` [B, N, K]: [B, N].

    A trade-off is between whole returns, so in a short episode the rewards so far count too. Only training
    reads those: the policy learns what they usually are in each state.
    """
    start, count = batch.episode_start, values.shape[-1]
    assert start is not None and batch.preference is not None
    first_features, _ = torso(start.step, repeated(torso.blank_memory(), len(values)), batch.preference)
    features, step = select(start.short, (first_features, start.step), (features, batch.step))
    returns = select(start.short, start.reward[:, None] + start.discount[:, None, None] * values, values)

    # Each row K times, with one objective favoured in each.
    features, step = jax.tree.map(lambda leaf: jnp.repeat(leaf, count, 0), (features[:, :-count], step))
    favoured = as_features(np.tile(np.eye(count, dtype=np.float32), (len(values), 1)))
    corners = state_values(jnp.concatenate([features, favoured], -1), step).reshape(-1, count, count)

    scaled = on_front_scale(returns, corners, row_shares(batch.weight))
    return utility(
        scaled, batch.preference, jnp.where(start.short, _SHARPNESS_WHOLE / count, _SHARPNESS_ONGOING)
    )

"""A penalty on the change between a policy's successive actions.

It is the temporal term of Mysore et al. 2021, Regularizing Action Policies for Smooth Control,
and its square.
"""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from tandem.algorithms.teams import Team
from tandem.errors import UsageError
from tandem.nets.torso import Torso
from tandem.ops.distributions import Distribution
from tandem.settings.common import Settings
from tandem.spaces.choices import continuous_part
from tandem.spaces.spec import Spec, continuous_size
from tandem.types import Array, Batch, Metrics, Tree

_ROUNDING = 0.01  # smaller changes are penalised by their square, so that the gradient is continuous


def require_continuous(spec: Spec[Settings]) -> None:
    if getattr(spec.settings, "smoothness", 0) and not any(
        map(continuous_size, spec.teams.values() or [spec])
    ):
        raise UsageError("'smoothness' needs continuous actions, and these are discrete: leave it out.")


def smoothness_loss(
    team: Team, policy_at: Callable[[Array, Array | None], Distribution], torso: Torso, batch: Batch
) -> tuple[Array, Metrics]:
    """The penalty and its metric. `policy_at` gives the policy on the `torso`'s features and a mask."""
    weight = getattr(team.spec.settings, "smoothness", 0)
    if not weight or not continuous_size(team.spec):
        return jnp.zeros(()), {}
    team_batch = team.batch(_one_step(batch))
    masks = team_batch.step.mask, team_batch.next_step.mask
    modes: list[Tree] = [
        continuous_part(policy.mode()) for policy in map(policy_at, torso.over(team_batch), masks)
    ]
    before, after = (jnp.clip(mode, -1, 1) for mode in modes)
    changes = jnp.where(team_batch.next_step.alive[..., None], after - before, 0)
    penalty, change = (team_batch.mean(sizes.mean(-1)) for sizes in (roughness(changes), jnp.abs(changes)))
    return weight * penalty, {team.label("policy/action_change"): change}


def roughness(change: Array) -> Array:
    """The penalty on each `change`: its size and its square.

    By size alone, a jump costs no more than a ramp. A policy then chatters more often.
    """
    return jnp.sqrt(change**2 + _ROUNDING**2) - _ROUNDING + change**2


def _one_step(batch: Batch) -> Batch:
    """`batch`, in which each `next_step` directly follows its `step`. Only its steps may be read."""
    if batch.successor is None:
        return batch
    history = batch.history
    if history is not None:
        following = np.arange(1, history.next_index.shape[1] + 1)
        history = history._replace(next_index=jnp.broadcast_to(following, history.next_index.shape))
    return batch._replace(next_step=batch.successor, history=history)

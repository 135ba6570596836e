"""The distribution that warm-up's random actions come from, for an algorithm that records it."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tandem.ops.distributions import ByTeam, Categorical, Distribution, EpsilonGreedy
from tandem.spaces.agent import AgentCodec
from tandem.spaces.choices import in_blocks
from tandem.spaces.spec import Codec
from tandem.types import Array, EncodedStep


def random_policy(codec: Codec, step: EncodedStep, policy: Distribution) -> Distribution:
    """Uniform over the legal actions at `step`, in the form that `policy` has."""
    if not isinstance(codec, AgentCodec):
        if not isinstance(policy, ByTeam):
            return policy
        steps = step.observation.teams
        return ByTeam(
            {name: random_policy(codec.teams[name], steps[name], team) for name, team in policy.teams.items()}
        )
    if isinstance(policy, Categorical):
        return policy.uniform()
    if isinstance(policy, EpsilonGreedy):
        return policy._replace(epsilon=jnp.ones_like(policy.epsilon))
    actions = codec.actions
    counts = (actions.size,) if actions.discrete else actions.choices
    mask = np.ones(sum(counts), bool) if step.mask is None else step.mask
    log_size = sum(jnp.log(block.sum(-1)).sum(-1) for block in in_blocks(mask, counts))
    return _Uniform(policy, -log_size - actions.layout.size * math.log(2), step.first.shape)


class _Uniform:
    """The policy's own distribution in all but `log_prob`, since a Gaussian has no uniform form."""

    def __init__(self, policy: Distribution, log_prob: Array | float, shape: tuple[int, ...]) -> None:
        self._policy, self._log_prob = policy, jnp.full(shape, log_prob, jnp.float32)

    def log_prob(self, action: Array) -> Array:
        return self._log_prob

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def __getitem__(self, index: int) -> Any:
        return self._policy[index]  # type: ignore[index]


# So that `record` may return the distribution itself.
jax.tree_util.register_pytree_node(
    _Uniform, lambda uniform: ((uniform._policy,), None), lambda _, parts: parts[0]
)

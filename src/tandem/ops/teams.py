"""Values along an agent axis, of which only some agents count."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tandem.ops.distributions import legal_only, pick
from tandem.types import Array, Key, select


def double_q(online: Array, target: Array, mask: Array | None) -> Array:
    """The `target` value of the legal action that `online` prefers (van Hasselt et al. 2016)."""
    return pick(target, jnp.argmax(legal_only(online, mask), -1))


def straight_through_gumbel(logits: Array, mask: Array | None, key: Key) -> Array:
    """A sampled legal action as a one-hot vector, with the gradient of its softmax (Jang et al. 2017)."""
    scores = legal_only(logits + jax.random.gumbel(key, logits.shape), mask)
    soft = jax.nn.softmax(scores)
    return jax.nn.one_hot(jnp.argmax(scores, -1), logits.shape[-1]) + (soft - jax.lax.stop_gradient(soft))


def joined(values: Sequence[Array], counts: Sequence[Array]) -> Array:
    """Each team's `values` [B, agents, ...] along one agent axis, with zeros where `counts` is false."""
    return jnp.concatenate([select(counted, value) for value, counted in zip(values, counts, strict=True)], 1)


def mean_over_agents(values: Sequence[Array], counts: Sequence[Array]) -> Array:
    """[B] from each team's [B, agents]; 0 where no agent counts."""
    return joined(values, counts).sum(1) / jnp.maximum(jnp.concatenate(counts, 1).sum(1), 1)


def with_stand_ins(values: Sequence[Array], counts: Sequence[Array]) -> Sequence[Array]:
    """Each team's `values` [B, agents, ...], where an agent that does not count has those of one that does.

    Agents that learn the team's return all estimate the same thing, so it carries on past a death.
    """
    everyone, flags = joined(values, counts), jnp.concatenate(counts, 1)
    stand_in = everyone[jnp.arange(len(flags)), jnp.argmax(flags, 1)]
    edges = np.cumsum([counted.shape[1] for counted in counts])[:-1]
    return jnp.split(select(flags, everyone, stand_in[:, None]), edges, 1)


def others_actions(actions: Sequence[Array], counts: Sequence[Array]) -> Sequence[Array]:
    """For each agent, all teams' `actions` [B, agents, D] as one vector, less its own and the absent's."""
    joint = jnp.concatenate(
        [select(c, a).reshape(len(a), -1) for a, c in zip(actions, counts, strict=True)], 1
    )
    views, start = [], 0
    for _, agents, size in (action.shape for action in actions):
        is_own = (np.arange(joint.shape[1]) - start) // size == np.arange(agents)[:, None]
        views.append(jnp.where(is_own, 0, joint[:, None]))
        start += agents * size
    return views

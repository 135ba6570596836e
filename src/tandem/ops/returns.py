"""Discounted sums of rewards."""

import jax
import jax.numpy as jnp

from tandem.types import Array, select


def n_step_return(rewards: Array, discounts: Array, counted: Array, gamma: Array) -> tuple[Array, Array]:
    """R = Σ γ^k r_k over the steps that count, and the factor G on the value after them.

    `rewards` is [n, ...] or [n, ..., objectives]. `discounts` [n, ...] are the environment's own, and
    `counted` [n, ...] is true for a run of steps from the first. Whatever the others hold is ignored.
    """
    total, factor = jnp.zeros_like(rewards[0]), jnp.ones(counted.shape[1:])
    for reward, discount, counts in zip(rewards, discounts, counted, strict=True):
        total += factor.reshape(factor.shape + (1,) * (reward.ndim - factor.ndim)) * select(counts, reward)
        factor = jnp.where(counts, factor * gamma * discount, factor)
    return total, factor


def running_returns(start: Array, rewards: Array, discounts: Array, counted: Array) -> tuple[Array, Array]:
    """Discounted sums of past rewards, whose size tells that of values: the last, and all [T, ...].

    `discounts` and `counted` are [T, ...], with γ included; `rewards` may add an objective axis.
    """

    def add(total: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, discount, counts = step
        reached = select(counts, total + reward, total)
        carried = reached * discount.reshape(discount.shape + (1,) * (reward.ndim - discount.ndim))
        return select(counts, carried, total), reached

    return jax.lax.scan(add, start, (rewards, discounts, counted))

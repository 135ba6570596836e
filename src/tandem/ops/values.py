"""Returns, and what a critic predicts about them: a mean, a histogram or a mixture.

Each head reads a network's raw outputs, [..., size]. In `target`, B is the batch, N the candidate
next actions with probabilities `probs`, and C the objectives. `reward` is [B, C]; `discount` is [B] or,
if objectives have discounts of their own, [B, C].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from tandem.types import Array, Key, Metrics, Tree, check_shapes, select

_UNLIKELY = 8.0  # in logits


class ValueHead(Protocol):
    @property
    def size(self) -> int: ...

    def mean(self, raw: Array) -> Array: ...

    def target(self, next_raw: Array, probs: Array, reward: Array, discount: Array, key: Key) -> Tree:
        """What the critic should predict, with the batch as every leaf's first axis."""

    def loss(self, raw: Array, target: Tree) -> Array:
        """[B, C]."""

    def rescale(self, raw: Array, factor: Array, offset: bool = True) -> Array:
        """Outputs [..., C, size] that predict `factor` [C] times the return.

        The change is affine. Without its `offset` it applies to a last layer's weights, and with it to
        that layer's bias.
        """

    def diagnose(self, target: Tree) -> Metrics:
        """Values to log, each [B]."""
        return {}


def _checked_discount(next_raw: Array, probs: Array, reward: Array, discount: Array) -> Array:
    """[B, 1] or [B, C], once all the shapes are seen to agree."""
    axes = "B C" if discount.ndim == 2 else "B"
    check_shapes(
        next_raw=(next_raw, "B N C P"),
        probs=(probs, "B N"),
        reward=(reward, "B C"),
        discount=(discount, axes),
    )
    return discount.reshape(len(discount), -1)


@dataclass(frozen=True)
class ScalarValue(ValueHead):
    @property
    def size(self) -> int:
        return 1

    def mean(self, raw: Array) -> Array:
        return raw[..., 0]

    def target(self, next_raw: Array, probs: Array, reward: Array, discount: Array, key: Key) -> Array:
        discount = _checked_discount(next_raw, probs, reward, discount)
        return reward + discount * jnp.sum(probs[..., None] * self.mean(next_raw), 1)

    def loss(self, raw: Array, target: Array) -> Array:
        check_shapes(raw=(raw, "B C P"), target=(target, "B C"))
        return 0.5 * (target - self.mean(raw)) ** 2

    def rescale(self, raw: Array, factor: Array, offset: bool = True) -> Array:
        return raw * factor[:, None]


@dataclass(frozen=True)
class CategoricalValue(ValueHead):
    """Probabilities on evenly spaced atoms (Bellemare et al. 2017, A Distributional Perspective on RL)."""

    lowest: float
    highest: float
    count: int

    @property
    def size(self) -> int:
        return self.count

    @property
    def atoms(self) -> np.ndarray:
        return np.linspace(self.lowest, self.highest, self.count, dtype=np.float32)

    def mean(self, raw: Array) -> Array:
        return jnp.sum(jax.nn.softmax(raw) * self.atoms, -1)

    def target(self, next_raw: Array, probs: Array, reward: Array, discount: Array, key: Key) -> Array:
        discount = _checked_discount(next_raw, probs, reward, discount)
        mixed = jnp.sum(probs[..., None, None] * jax.nn.softmax(next_raw), 1)
        return self.project(reward[..., None] + discount[..., None] * self.atoms, mixed)

    def project(self, returns: Array, masses: Array) -> Array:
        """Share each mass at `returns` [..., M] between the atoms on either side: [..., atoms]."""
        spacing = (self.highest - self.lowest) / (self.count - 1)
        position = jnp.clip((returns - self.lowest) / spacing, 0, self.count - 1).reshape(
            -1, returns.shape[-1]
        )
        below = jnp.minimum(position.astype(jnp.int32), self.count - 2)
        flat, upward = masses.reshape(position.shape), position - below
        rows = jnp.arange(len(position))[:, None]
        projected = jnp.zeros((len(position), self.count)).at[rows, below].add(flat * (1 - upward))
        return projected.at[rows, below + 1].add(flat * upward).reshape(*returns.shape[:-1], self.count)

    def loss(self, raw: Array, target: Array) -> Array:
        check_shapes(raw=(raw, "B C P"), target=(target, "B C P"))
        return -jnp.sum(target * jax.nn.log_softmax(raw), -1)

    def rescale(self, raw: Array, factor: Array, offset: bool = True) -> Array:
        """Each atom takes the logits of those that now stand for its return. This is close, not exact."""
        spacing = (self.highest - self.lowest) / (self.count - 1)
        position = (self.atoms / factor[:, None] - self.lowest) / spacing  # [C, atoms] among the old ones
        inside = jnp.clip(position, 0, self.count - 1)
        width = jnp.maximum(1 / factor, 1)[:, None]  # the old atoms for each new one
        shares = jnp.maximum(1 - jnp.abs(inside[..., None] - np.arange(self.count)) / width[..., None], 0)
        moved = jnp.einsum(
            "...cj,cij->...ci", raw, shares / shares.sum(-1, keepdims=True), precision="highest"
        )
        if offset:  # atoms beyond the old support start out unlikely
            moved -= _UNLIKELY * jnp.minimum(jnp.abs(position - inside) / width, 1)
        return jnp.where(factor[:, None] == 1, raw, moved)

    def diagnose(self, target: Array) -> Metrics:
        return {"edge_mass": jnp.max(target[..., 0] + target[..., -1], -1)}


@dataclass(frozen=True)
class MixtureValue(ValueHead):
    """A mixture of Gaussians (Shahriari et al. 2022, Revisiting Gaussian Mixture Critics)."""

    components: int
    samples: int
    initial_scale: float

    @property
    def size(self) -> int:
        return 3 * self.components

    def _parts(self, raw: Array) -> tuple[Array, Array, Array]:
        logits, means, widths = jnp.split(raw, 3, -1)
        return (
            jax.nn.log_softmax(logits),
            means,
            self.initial_scale * jax.nn.softplus(widths) / math.log(2) + 1e-4,
        )

    def mean(self, raw: Array) -> Array:
        log_weights, means, _ = self._parts(raw)
        return jnp.sum(jnp.exp(log_weights) * means, -1)

    def target(
        self, next_raw: Array, probs: Array, reward: Array, discount: Array, key: Key
    ) -> tuple[Array, Array]:
        """Sampled returns and their weights, each [B, C, samples].

        Every component gives the same number of samples, weighted by its probability: the same
        expectation as sampling the components, with less noise.
        """
        discount = _checked_discount(next_raw, probs, reward, discount)
        log_weights, means, scales = self._parts(jnp.moveaxis(next_raw, 1, 2))  # [B, C, N, components]
        per_component = math.ceil(self.samples / self.components)
        draws = means[..., None] + scales[..., None] * jax.random.normal(key, (*means.shape, per_component))
        weights = jnp.broadcast_to(
            (probs[:, None, :, None] * jnp.exp(log_weights))[..., None] / per_component, draws.shape
        )
        returns = reward[..., None] + discount[..., None] * draws.reshape(*reward.shape, -1)
        return returns, weights.reshape(returns.shape)

    def loss(self, raw: Array, target: tuple[Array, Array]) -> Array:
        returns, weights = target
        check_shapes(raw=(raw, "B C P"), returns=(returns, "B C V"))
        log_weights, means, scales = (part[..., None] for part in self._parts(raw))
        deviation = (returns[..., None, :] - means) / scales
        log_densities = log_weights - 0.5 * deviation**2 - jnp.log(scales) - 0.5 * math.log(2 * math.pi)
        return -jnp.sum(weights * jax.nn.logsumexp(log_densities, -2), -1)

    def rescale(self, raw: Array, factor: Array, offset: bool = True) -> Array:
        """The means move. The widths are not linear in the outputs, and are left to be learnt again."""
        is_mean = np.arange(self.size) // self.components == 1
        return jnp.where(is_mean, raw * factor[:, None], raw)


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


def gamma_of_each(own: Sequence[float], gamma: Array) -> Array:
    """[objectives], from their `own` discounts, in which NaN stands for `gamma`. With none, `gamma`."""
    return jnp.where(np.isnan(own), gamma, np.array(own, np.float32)) if own else gamma


def inner_discounts(discounts: Array, counted: Array, gamma: Array) -> Array:
    """Σ γ^k over the states strictly inside an n-step return. The arguments are `n_step_return`'s."""
    total, factor = jnp.zeros(counted.shape[1:]), jnp.ones(counted.shape[1:])
    for discount, goes_on in zip(discounts[:-1], counted[1:], strict=True):
        factor = jnp.where(goes_on, factor * gamma * discount, 0)
        total += factor
    return total


def returns_both_ways(past: Array, rewards: Array, discounts: Array) -> tuple[Array, Array, Array]:
    """For each of T rows: the discounted sum up to it, the one from it on, and the factor after that.

    `rewards` is [T, ...], and `discounts`, with γ included, broadcast against it. The first sum starts
    from `past` [...]. All three are x ← b + a·x, so one scan serves.
    """
    discounts, zeros = jnp.broadcast_to(discounts, rewards.shape), jnp.zeros_like(rewards)
    before = jnp.concatenate([jnp.ones_like(discounts[:1]), discounts[:-1]])
    a = jnp.stack([before, discounts[::-1], discounts[::-1]], 1)
    b = jnp.stack([rewards, rewards[::-1], zeros], 1)
    start = jnp.stack([past, zeros[0], zeros[0] + 1])
    _, sums = jax.lax.scan(lambda x, step: (step[1] + step[0] * x,) * 2, start, (a, b))
    return sums[:, 0], sums[::-1, 1], sums[::-1, 2]


def held(rewards: Array, bound: Array | None) -> Array:
    """`rewards` within ±`bound`, where a bound of 0 or None means none."""
    return rewards if bound is None else jnp.where(bound > 0, jnp.clip(rewards, -bound, bound), rewards)

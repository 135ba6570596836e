"""The maths of actions with several parts: D continuous values and K choices, which have S values in all.

Neunert et al. 2020, Continuous-Discrete Reinforcement Learning for Hybrid Control in Robotics; Tavakoli
et al. 2018, Action Branching Architectures for Deep Reinforcement Learning.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tandem.ops.distributions import Categorical, EpsilonGreedy, Gaussian, TanhGaussian
from tandem.spaces.choices import (
    Parts,
    Ranges,
    best_choices,
    block_shapes,
    centres_and_radii,
    choices_in_blocks,
    end_to_end,
    in_blocks,
)
from tandem.types import Array, Key, Tree


class Product(NamedTuple):
    """A `Distribution` of independent parts.

    Its action is a named tuple of `continuous`, [..., D] or None, and `choices`, [..., K].

    Args:
        continuous: The distribution of the continuous values, or None if there are none.
        discrete: Distributions over [..., choices, values], which cover the choices in order.

    Example:
        valve = tandem.ops.Gaussian(jnp.zeros((8, 1)), jnp.ones((8, 1)))
        pumps = tandem.ops.Categorical(jnp.zeros((8, 2, 3)))
        action = tandem.ops.Product(valve, (pumps,)).sample(key)
    """

    continuous: Gaussian | TanhGaussian | None
    discrete: tuple[Categorical | EpsilonGreedy, ...]

    def sample(self, key: Key) -> Parts:
        """See `Distribution.sample`."""
        continuous_key, choice_key = jax.random.split(key)
        values = None if self.continuous is None else self.continuous.sample(continuous_key)
        return Parts(values, sample_choices(self, choice_key, 1)[..., 0, :])

    def mode(self) -> Parts:
        """See `Distribution.mode`."""
        values = None if self.continuous is None else self.continuous.mode()
        return Parts(values, jnp.concatenate([block.mode() for block in self.discrete], -1))

    def log_prob(self, action: Parts) -> Array:
        """See `Distribution.log_prob`."""
        chosen = choices_in_blocks(action.choices, counts_of(self))
        terms = [block.log_prob(c).sum(-1) for block, c in zip(self.discrete, chosen, strict=True)]
        if self.continuous is not None:
            assert action.continuous is not None
            terms.append(self.continuous.log_prob(action.continuous))
        return sum(terms[1:], terms[0])

    def entropy(self) -> Array:
        """Measure the spread of a product of a `Gaussian` and `Categorical`s.

        Returns:
            Each row's entropy in nats, [...].
        """
        gaussian = gaussian_of(self)
        return choice_entropies(self).sum(-1) + (0 if gaussian is None else gaussian.entropy())

    def kl(self, other: Product) -> Array:
        """Compare with another product of a `Gaussian` and `Categorical`s.

        Args:
            other: One with the same parts and masks.

        Returns:
            KL(self ‖ other), [...].
        """
        total, ours, theirs = choice_kls(self, other).sum(-1), gaussian_of(self), gaussian_of(other)
        return total if ours is None or theirs is None else total + ours.kl_by_dimension(theirs).sum(-1)


PolicyOutput = Gaussian | Categorical | Product  # of a stochastic policy's network, before any tanh


def categoricals(logits: Array, mask: Array | None, counts: Sequence[int]) -> tuple[Categorical, ...]:
    """A product's `discrete`, from `logits` and `mask` [..., S]."""
    return tuple(map(Categorical, in_blocks(logits, counts), masks_in_blocks(mask, counts)))


def masks_in_blocks(mask: Array | None, counts: Sequence[int]) -> Sequence[Array | None]:
    return [None] * len(block_shapes(counts)) if mask is None else in_blocks(mask, counts)


def counts_of(policy: Product) -> list[int]:
    shapes = [block[0].shape[-2:] for block in policy.discrete]
    return [values for choices, values in shapes for _ in range(choices)]


def gaussian_of(policy: object) -> Gaussian | None:
    """That of a network's output, which no tanh has been applied to yet."""
    part = policy.continuous if isinstance(policy, Product) else policy
    assert not isinstance(part, TanhGaussian), "a squashed Gaussian has no entropy in closed form"
    return part if isinstance(part, Gaussian) else None


def squashed(policy: PolicyOutput) -> TanhGaussian | Categorical | Product:
    """With any Gaussian passed through tanh."""
    if isinstance(policy, Product):
        gaussian = gaussian_of(policy)
        return policy if gaussian is None else policy._replace(continuous=TanhGaussian(gaussian))
    return TanhGaussian(policy) if isinstance(policy, Gaussian) else policy


def _categoricals_of(policy: Product) -> list[Categorical]:
    return [
        block if isinstance(block, Categorical) else Categorical(jnp.log(block.probs), block.probs > 0)
        for block in policy.discrete
    ]


def uniform_choices(policy: Product) -> Product:
    return Product(None, tuple(block.uniform() for block in _categoricals_of(policy)))


def choice_entropies(policy: Product) -> Array:
    """[..., K]."""
    return jnp.concatenate([block.entropy() for block in _categoricals_of(policy)], -1)


def choice_kls(policy: Product, other: Product) -> Array:
    """[..., K]."""
    pairs = zip(_categoricals_of(policy), _categoricals_of(other), strict=True)
    return jnp.concatenate([ours.kl(theirs) for ours, theirs in pairs], -1)


def choice_log_probs(policy: Product) -> Array:
    """Every value's, [..., S]."""
    return end_to_end([block.log_probs for block in _categoricals_of(policy)])


def sample_choices(policy: Product, key: Key, samples: int) -> Array:
    """[..., samples, K]. One draw of Gumbel noise serves every block, since each draw is slow to compile."""
    log_probs = choice_log_probs(policy)[..., None, :]
    noise = jax.random.gumbel(key, (*log_probs.shape[:-2], samples, log_probs.shape[-1]))
    return best_choices(log_probs + noise, counts_of(policy))


def weighted_log_prob(policy: Product, choices: Array, weights: Array) -> Array:
    """[B]: the log-probabilities of sampled `choices` [B, N, K], summed with `weights` [B, N]."""
    chosen = jnp.sum(weights[..., None] * one_hot(choices, counts_of(policy)), 1)
    return jnp.sum(jnp.where(chosen != 0, chosen * choice_log_probs(policy), 0), -1)


def score_function_term(policy: Product, choices: Array, values: Array) -> Array:
    """[B], whose gradient estimates that of the mean of `values` [B, N], with N of 2 or more.

    Each sample's baseline is the mean of the others (Kool et al. 2019, Buy 4 REINFORCE Samples, Get a
    Baseline for Free!). Its own value is 0.
    """
    advantages = (values - values.mean(1, keepdims=True)) / (values.shape[1] - 1)
    term = weighted_log_prob(policy, choices, jax.lax.stop_gradient(advantages))
    return term - jax.lax.stop_gradient(term)


def one_hot(choices: Array, counts: Sequence[int]) -> Array:
    """From [..., K] to [..., S]."""
    pairs = zip(choices_in_blocks(choices, counts), block_shapes(counts), strict=True)
    blocks = [block[..., None] == np.arange(values, dtype=np.int32) for block, (_, values) in pairs]
    return end_to_end(blocks).astype(jnp.float32)


def action_vector(action: Tree, counts: Sequence[int], ranges: Ranges = ()) -> Array:
    """An action of any form as networks read it: its values clipped to ±1, then its choices one-hot.

    With `ranges`, the values are in the units of a network for which those were the bounds.
    """

    def read(values: Array) -> Array:
        if not ranges:
            return jnp.clip(values, -1, 1)
        centre, radius = centres_and_radii(ranges)
        return (jnp.clip(values, -1, 1) - centre) / np.where(radius > 1e-5, radius, np.float32(1))

    if not isinstance(action, Parts):
        return one_hot(action[..., None], counts) if counts else read(action)
    choices = one_hot(action.choices, counts)
    if action.continuous is None:
        return choices
    return jnp.concatenate([read(action.continuous), choices], -1)


def branches(outputs: Array, counts: Sequence[int]) -> list[Array]:
    """From a state's value and S advantages, [..., 1 + S], each block's Q: [..., choices, values].

    An action's value is the mean over its choices (Seyde et al. 2023, Solving Continuous Control via
    Q-learning), so the best action is found choice by choice.
    """
    blocks = in_blocks(outputs[..., 1:], counts)
    return [outputs[..., :1, None] + block - block.mean(-1, keepdims=True) for block in blocks]


def mean_over_choices(blocks: Sequence[Array]) -> Array:
    """From each block's [..., choices] to [...]."""
    return jnp.concatenate(list(blocks), -1).mean(-1)

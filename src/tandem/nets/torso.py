"""The part of a model that turns steps into features: an encoder and, if asked for, a memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tandem.errors import UsageError
from tandem.nets.cells import Cell
from tandem.nets.convolutions import ConvolutionalEncoder, encoder_for
from tandem.nets.layers import MLP, LayerNorm, Linear, split
from tandem.nets.memory import unroll
from tandem.ops.preferences import as_features
from tandem.ops.product import action_vector
from tandem.settings.common import Settings
from tandem.settings.ppo import PPO
from tandem.spaces.choices import Ranges
from tandem.spaces.observations import Feature, flatten
from tandem.spaces.spec import Spec, action_vector_size, choice_counts, narrow_range, traded_off
from tandem.types import Array, Batch, EncodedStep, Key, Tree, select


class Encoder(eqx.Module):
    """Convolutions for each image, joined to every other array as it is."""

    images: list[ConvolutionalEncoder | None]
    features: tuple[Feature, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, spec: Spec[Settings], key: Key) -> None:
        self.features = tuple(jax.tree.leaves(spec.features))
        keys = split(key, len(self.features))
        self.images = [
            encoder_for(feature.shape, spec.settings, key) if feature.image else None
            for feature, key in zip(self.features, keys, strict=True)
        ]
        self.size = sum(spec.settings.image_features if f.image else f.size for f in self.features)

    def __call__(self, observation: Tree) -> Array:
        parts = zip(jax.tree.leaves(observation), self.features, self.images, strict=True)
        return jnp.concatenate(
            [image(x) if image else flatten(x, feature) for x, feature, image in parts], -1
        )


class UserEncoder(eqx.Module):
    """The user's network, which maps one observation to one vector, over any leading axes."""

    network: Callable[[Tree], Array]
    rank: int = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, spec: Spec[Settings], key: Key) -> None:
        self.network = spec.settings.encoder(spec, key)
        example = jax.tree.map(
            lambda feature: jax.ShapeDtypeStruct(feature.shape, jnp.float32), spec.features
        )
        output = jax.eval_shape(lambda observation: self.network(observation), example)
        if len(getattr(output, "shape", ())) != 1:
            raise UsageError(f"'encoder' must map one observation to one vector, but it gave {output}.")
        self.rank, self.size = jax.tree.leaves(example)[0].ndim, output.shape[0]

    def __call__(self, observation: Tree) -> Array:
        first = jax.tree.leaves(observation)[0]
        leading = first.shape[: first.ndim - self.rank]
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(leading) :]), observation)
        return jax.vmap(lambda row: self.network(row))(rows).reshape(*leading, self.size)


def _has_input_norm(settings: Settings, size: int) -> bool:
    """MAPPO's LayerNorm on a network's inputs. It would erase one feature, and leave of two only a sign."""
    return isinstance(settings, PPO) and settings.input_norm and size > 2


def read_state(settings: Settings, state: Array) -> Array:
    """The global state as a critic reads it. Its first layer stands in for LayerNorm's scale and shift."""
    if _has_input_norm(settings, state.shape[-1]):
        return jax.nn.standardize(state, variance=state.var(-1, keepdims=True))
    return state


def _joined(features: Array, preference: Array | None) -> Array:
    """A preference skips the memory, so it may change in mid-episode, and replay may draw another."""
    return features if preference is None else jnp.concatenate([features, as_features(preference)], -1)


class _Read(NamedTuple):
    """What a step gives before any memory is needed. Compilation drops a part that goes unused."""

    features: Array
    embedded: Array  # for a whole sequence
    gates: list[Array]  # for one step at a time


class Torso(eqx.Module):
    """From steps to features [..., size]: an encoder and, if the run is `recurrent`, a memory.

    Call it on a step and a memory for the features and the next memory. A team's torso tells its agents
    apart by a one-hot vector.

    Args:
        spec: Gives the observation's shapes, and the settings `encoder`, `recurrent`, `memory_cell`,
            `memory_size`, `layer_norm` and `input_norm`.
        key: For its first weights.

    Example:
        torso = tandem.nets.Torso(spec, key)
        head = tandem.nets.GaussianHead(torso.size, spec, key)
    """

    encoder: Encoder | UserEncoder
    norm: LayerNorm | None
    embedding: tuple[Linear, LayerNorm | None] | None
    cell: Cell | None
    agents: int = eqx.field(static=True)
    choices: tuple[int, ...] = eqx.field(static=True)
    ranges: Ranges = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, spec: Spec[Settings], key: Key) -> None:
        settings = spec.settings
        encoder_key, embedding_key, cell_key = split(key, 3)
        self.encoder = (Encoder if settings.encoder is None else UserEncoder)(spec, encoder_key)
        self.agents = len(spec.agents)
        self.choices, self.ranges = choice_counts(spec), narrow_range(spec)
        self.size = self.encoder.size + (self.agents if self.agents > 1 else 0)
        self.norm = LayerNorm(self.encoder.size) if _has_input_norm(settings, self.encoder.size) else None
        self.embedding = self.cell = None
        if settings.recurrent:
            width = settings.memory_size
            norm = None if settings.layer_norm == "off" else LayerNorm(width)
            self.embedding = Linear(self.size + action_vector_size(spec), width, embedding_key), norm
            self.cell = Cell(settings.memory_cell, width, width, cell_key)
            self.size += width
        self.size += len(traded_off(spec))

    @property
    def reads(self) -> tuple[str, ...]:
        """For `Algorithm.reads`: with memory, it reads the previous action too."""
        return () if self.cell is None else ("action",)

    def blank_memory(self) -> np.ndarray | None:
        """Make the memory that an episode starts with, for `Algorithm.memory`.

        Returns:
            Zeros for one copy, or None if it has no memory.
        """
        if self.cell is None:
            return None
        return np.zeros(
            (self.agents, self.cell.memory_size) if self.agents else self.cell.memory_size, np.float32
        )

    def __call__(
        self, step: EncodedStep, memory: Tree, preference: Array | None = None
    ) -> tuple[Array, Tree]:
        """One step's features, [..., size], and the next memory."""
        if self.cell is None:
            return _joined(self._encode(step), preference), memory
        features, memory = self._recur(self._read(step), select(~step.first, memory))
        return _joined(features, preference), memory

    def over(self, batch: Batch, head: Callable[[Array], Array] = lambda same: same) -> tuple[Array, Array]:
        """Run over a batch, and over its sequences if there is a memory. Compilation drops an unused result.

        Args:
            batch: As a loss gets it.
            head: Is applied to the features. Sequences overlap their next steps, so it runs once for both.

        Returns:
            The features, or what `head` makes of them, at `batch.step` and at `batch.next_step`.
        """
        if batch.preference is not None:
            now, later = self.over(batch._replace(preference=None))
            return head(_joined(now, batch.preference)), head(_joined(later, batch.preference))
        if self.cell is None:
            return head(self._encode(batch.step)), head(self._encode(batch.next_step))
        assert batch.history is not None
        return unroll(batch.history, self._read, self._recur, functools.partial(self._scan, head))

    def _encode(self, step: EncodedStep) -> Array:
        features = self.encoder(step.observation)
        if self.norm is not None:
            features = self.norm(features)
        if self.agents < 2:
            return features
        # Built from the features, so that it has their batch size even when that is symbolic.
        identity = jnp.zeros_like(features[..., :1]) + np.eye(self.agents, dtype=np.float32)
        return jnp.concatenate([features, identity], -1)

    def _read(self, step: EncodedStep) -> _Read:
        assert self.embedding is not None and self.cell is not None
        features = self._encode(step)
        action = action_vector(step.action, self.choices, self.ranges)
        linear, norm = self.embedding
        embedded = linear(features, select(~step.first, action))
        embedded = jax.nn.relu(embedded if norm is None else norm(embedded))
        return _Read(features, embedded, self.cell.gates(embedded))

    def _recur(self, read: _Read, memory: Array) -> tuple[Array, Array]:
        assert self.cell is not None
        output, memory = self.cell(read.gates, memory)
        # The present observation skips the memory, so adding memory never hides it.
        return jnp.concatenate([read.features, output], -1), memory

    def _scan(self, head: Callable[[Array], Array], read: _Read, first: Array, memory: Array) -> Array:
        assert self.cell is not None
        parts = read.features, self.cell.over(read.embedded, first, memory)
        return head(*parts) if isinstance(head, MLP) else head(jnp.concatenate(parts, -1))

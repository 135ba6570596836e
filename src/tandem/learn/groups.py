"""A group's parameters as a flat dict of arrays, and the optimiser that steps them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from jax.tree_util import PyTreeDef

from tandem.learn.algorithm import Context, Group
from tandem.settings.common import GroupSettings
from tandem.trees import path_name
from tandem.types import Array, Tree


class Blueprint:
    """All of a model but its parameters: the structure, and leaves such as functions and integers."""

    def __init__(self, model: Tree) -> None:
        leaves = jax.tree.leaves_with_path(model)
        self._structure: PyTreeDef = jax.tree.structure(model)
        self._names = [path_name(path) if _is_parameter(leaf) else None for path, leaf in leaves]
        self._constants = [None if _is_parameter(leaf) else leaf for _, leaf in leaves]

    def parameters(self, model: Tree) -> dict[str, Array]:
        leaves = self._structure.flatten_up_to(model)
        return {name: leaf for name, leaf in zip(self._names, leaves, strict=True) if name}

    def model(self, parameters: Mapping[str, Array]) -> Tree:
        pairs = zip(self._names, self._constants, strict=True)
        return self._structure.unflatten([parameters[name] if name else constant for name, constant in pairs])


def optimizer_of(
    name: str, group: Group, context: Context, weight_decay: float
) -> optax.GradientTransformation:
    """Made anew inside each trace, so that rates are arrays and can change without recompiling."""
    if group.optimizer is not None:
        return group.optimizer(context) if callable(group.optimizer) else group.optimizer
    settings = context.settings
    group_rate = jnp.asarray(getattr(settings, group.lr))
    chosen: dict[str, Any] = {
        "lr": jnp.where(jnp.isnan(group_rate), settings.lr, group_rate),  # a live setting that is None is NaN
        "lr_schedule": "constant" if group.dual else settings.lr_schedule,
        "lr_final": settings.lr_final,
        "max_grad_norm": None if group.dual else settings.max_grad_norm,
        "clip_by": settings.clip_by,
        "weight_decay": 0.0 if group.dual else weight_decay,
    }
    chosen |= msgspec.to_builtins((settings.groups or {}).get(name, GroupSettings()))
    rate = chosen["lr"] * _share_of_rate(chosen["lr_schedule"], chosen["lr_final"], context.progress)
    clip = _clip(chosen["max_grad_norm"], chosen["clip_by"])
    direction = group.direction or optax.scale_by_adam()
    return optax.chain(clip, direction, _decay(chosen["weight_decay"]), optax.scale(-rate))


def _share_of_rate(schedule: str, final: float, progress: Array) -> Array | float:
    if schedule == "constant":
        return 1.0
    remaining = 1 - progress if schedule == "linear" else (1 + jnp.cos(jnp.pi * progress)) / 2
    return final + (1 - final) * remaining


def _clip(norm: float | None, by: str) -> optax.GradientTransformation:
    if norm is None:
        return optax.identity()
    if by == "global":
        return optax.clip_by_global_norm(norm)

    def clip_tensor(gradient: Array) -> Array:
        return gradient * norm / jnp.maximum(jnp.sqrt(jnp.sum(gradient**2)), norm)

    return optax.stateless(lambda gradients, _: jax.tree.map(clip_tensor, gradients))


def _decay(strength: float) -> optax.GradientTransformation:
    """As in AdamW (Loshchilov and Hutter 2019, Decoupled Weight Decay Regularization).

    Biases and LayerNorm's scales, which are vectors, are left alone.
    """
    if not strength:
        return optax.identity()
    return optax.add_decayed_weights(strength, lambda group: {name: x.ndim > 1 for name, x in group.items()})


def _is_parameter(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic) and jnp.issubdtype(leaf.dtype, jnp.floating)

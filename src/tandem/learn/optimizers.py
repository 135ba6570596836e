"""A group's optimiser, made from the run's settings."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import optax

from tandem.learn.algorithm import Context, Group
from tandem.settings.common import GroupSettings
from tandem.types import Array


def optimizer_of(name: str, group: Group, context: Context) -> optax.GradientTransformation:
    """Made anew inside each trace, so that rates are arrays and can change without recompiling."""
    if group.optimizer is not None:
        return group.optimizer(context) if callable(group.optimizer) else group.optimizer
    settings = context.settings
    own = jnp.asarray(getattr(settings, group.lr))
    chosen: dict[str, Any] = {
        "lr": jnp.where(jnp.isnan(own), settings.lr, own),  # a live setting that is None is NaN
        "lr_schedule": "constant" if group.dual else settings.lr_schedule,
        "lr_final": settings.lr_final,
        "max_grad_norm": None if group.dual else settings.max_grad_norm,
        "clip_by": settings.clip_by,
    }
    chosen |= msgspec.to_builtins((settings.groups or {}).get(name, GroupSettings()))
    rate = chosen["lr"] * _share_of_rate(chosen["lr_schedule"], chosen["lr_final"], context.progress)
    clip = _clip(chosen["max_grad_norm"], chosen["clip_by"])
    return optax.chain(clip, group.direction or optax.scale_by_adam(), optax.scale(-rate))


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

"""Tries an algorithm on the shapes of a batch, so that a mistake shows at once and by name."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import numpy as np

from tandem.errors import UsageError
from tandem.learn.actor import Actor
from tandem.learn.algorithm import Algorithm, Group, Loss
from tandem.learn.cycle import Cycle
from tandem.learn.learner import Parameters
from tandem.spaces.choices import Parts
from tandem.trees import by_name
from tandem.types import Rollout, Tree, repeated

STATISTICS = "statistics"  # what `Agent.get_weights` calls the normalisers, beside the groups
_ROWS = 3  # unlike most other sizes, so that a stray axis is noticed
_KEY = np.zeros(2, np.uint32)


def check_parts(algorithm: Algorithm) -> None:
    for field, kind in (("groups", Group), ("losses", Loss)):
        parts = getattr(algorithm, field)
        if not isinstance(parts, Mapping) or not parts:
            raise UsageError(f"`{field}` must be a dict of at least one tandem.{kind.__name__}, by name.")
        for name, part in parts.items():
            if not isinstance(part, kind):
                raise UsageError(
                    f"In `{field}`, '{name}' must be a tandem.{kind.__name__}, not {part!r:.60}."
                )
    if STATISTICS in algorithm.groups:
        raise UsageError(f"The group name '{STATISTICS}' is taken by the normalisers: choose another.")
    if isinstance(algorithm.reads, str) or set(algorithm.reads) - {"action", "reward"}:
        raise UsageError(f"`reads` is {algorithm.reads!r}, but must be a list of 'action' and 'reward'.")


def try_out(actor: Actor) -> None:
    """Trace acting and one update without computing anything.

    An eager run leaves the update out, so that a breakpoint in a loss never meets a placeholder: its
    first real update makes the same checks.
    """
    for name, group in actor.algorithm.groups.items():
        if group.optimizer is None and not hasattr(actor.settings, group.lr):
            raise UsageError(f"The group '{name}' takes its rate from '{group.lr}', which is not a setting.")
        if group.target and group.target.tau is None and not hasattr(actor.settings, "tau"):
            raise UsageError(f"On-policy settings have no 'tau': give the group '{name}' Target(tau=...).")
    if actor.settings.jit:
        _try_acting(actor)
        _try_learning(Cycle(actor, actor.settings.num_envs * max(actor.settings.workers, 1)))


def _try_acting(actor: Actor) -> None:
    weights, step = actor.blank_weights(), repeated(actor.codec.blank(), _ROWS)
    state = actor.initial_state(_ROWS, _KEY)
    try:
        action, carry = jax.eval_shape(actor.exploit, weights, step, state.carry)
        if isinstance(step.action, Parts) and not isinstance(action, Parts):
            raise UsageError(
                "These actions have several parts, so the policy must give a tandem.ops.Product, "
                "as tandem.nets.ProductHead does. Of the built-in algorithms, mpo, sac and ppo take them."
            )
        _require_like(action, step.action, "The action of the policy's `mode()`")
        _require_like(carry.memory, state.carry.memory, "The policy's next memory")
        action, extras, after = jax.eval_shape(actor.explore, weights, step, state)
    except KeyError as error:
        if error.args[0] not in actor.algorithm.groups.keys() - set(actor.policy_groups):
            raise
        raise UsageError(f"Acting reads the group {error}, so list it in `acts_with`.") from None
    _require_like(action, step.action, "The exploring action")
    _require_like(after.exploration, state.exploration, "The exploration's next state")
    for name, leaf in by_name(extras).items():
        if leaf.shape[:1] != (_ROWS,):
            raise UsageError(
                f"`record` gave '{name}' the shape {leaf.shape} for {_ROWS} rows: give one a row."
            )


def _require_like(found: Tree, expected: Tree, what: str) -> None:
    shapes = [{name: leaf.shape for name, leaf in by_name(tree).items()} for tree in (found, expected)]
    if shapes[0] != shapes[1]:
        got, needed = (by_leaf.get("value", by_leaf or None) for by_leaf in shapes)
        raise UsageError(f"{what} has shape {got} for {_ROWS} rows, but {needed} is needed.")


def _try_learning(cycle: Cycle) -> None:
    def learn(parameters: Parameters, rollout: Rollout) -> None:
        state = cycle.init(parameters, cycle.actor.initial_non_trainable(), _KEY)
        cycle.update(cycle.add(state, rollout))

    learner = cycle.learner
    parameters = {
        name: learner.blueprints[name].parameters(g.model) for name, g in learner.algorithm.groups.items()
    }
    try:
        jax.eval_shape(learn, parameters, cycle.blank_rollout())
    except KeyError as error:
        if error.args[0] not in parameters or learner.algorithm.groups[error.args[0]].target:
            raise
        raise UsageError(
            f"{error} was not found. To read it from `context.targets`, give its Group a tandem.Target()."
        ) from error

"""An `Agent`'s weights as its user gets and sets them: by group, and then by parameter."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import numpy as np

from tandem.builder.trial import STATISTICS
from tandem.errors import UsageError, nearest
from tandem.learn.actor import Actor
from tandem.learn.cycle import TrainState, with_non_trainable
from tandem.learn.learner import Parameters
from tandem.learn.normalizers import Statistics
from tandem.storage.migrations import with_added_arrays
from tandem.trees import by_name, fill
from tandem.types import Array, Tree

_ACTING = "acting/"


def weights_by_name(actor: Actor, state: TrainState) -> Parameters:
    """The groups, the targets that act, and the normalisers that they assume."""
    acting = {_ACTING + group: state.learner.targets[group] for group in _acting_targets(actor, state)}
    return state.learner.parameters | acting | {STATISTICS: by_name(_statistics(state))}


def with_weights(actor: Actor, state: TrainState, weights: object) -> TrainState:
    """`weights` has some of the groups of `weights_by_name`."""
    given = jax.device_put(fitted(weights_by_name(actor, state), weights, "weights"), may_alias=False)
    if STATISTICS in given:
        state = _with_statistics(actor, state, given.pop(STATISTICS))
    targets = dict(state.learner.targets)
    for group in _acting_targets(actor, state):
        targets[group] = given.pop(_ACTING + group, given.get(group, targets[group]))
    learner = state.learner._replace(parameters=state.learner.parameters | given, targets=targets)
    return state._replace(learner=learner)


def fitted(template: Parameters, given: object, what: str) -> Parameters:
    """Some groups' arrays, each of them whole and finite."""
    if not isinstance(given, Mapping) or not all(isinstance(group, Mapping) for group in given.values()):
        raise UsageError(
            f"The {what} must be a dict by group ({', '.join(template)}) of dicts by parameter name."
        )
    groups = {}
    for group, arrays in given.items():
        if group not in template:
            raise UsageError(
                f"The {what} name the group '{group}', which is not one of {list(template)}."
                f"{nearest(str(group), template)}"
            )
        arrays = with_added_arrays(arrays, template[group])
        groups[group] = fill(template[group], arrays, f"The {what} of '{group}' do not fit")
        for name, array in groups[group].items():
            if not np.isfinite(array).all():
                raise UsageError(f"The {what} of '{group}' are not finite in '{name}'.")
    return groups


def _statistics(state: TrainState) -> dict[str, Tree]:
    non_trainable = state.learner.non_trainable
    return {"moments": non_trainable.moments, "return_peaks": non_trainable.return_peaks}


def _with_statistics(actor: Actor, state: TrainState, arrays: Mapping[str, Array]) -> TrainState:
    filled = fill(_statistics(state), arrays, STATISTICS)
    if all(map(np.array_equal, jax.tree.leaves(filled), jax.tree.leaves(_statistics(state)))):
        return state
    state = with_non_trainable(state, **jax.device_put(filled))
    # What this agent has seen says nothing of another's moments and scale.
    blank = Statistics.empty(actor, state.learner.non_trainable, 1)
    return state._replace(statistics=jax.device_put(blank))


def _acting_targets(actor: Actor, state: TrainState) -> list[str]:
    if not actor.algorithm.acts_with_targets:
        return []
    return [group for group in actor.policy_groups if group in state.learner.targets]

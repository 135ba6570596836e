"""The setting `start_from`: a new run that begins with another's weights.

Parameters carry over, with the normalisers that they assume: a policy means nothing without its
observations' moments, nor a critic without its scale of returns. Targets start as copies of the
parameters. Optimisers, replay, exploration, counters and schedules start afresh.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping

import jax
import numpy as np

from tandem.algorithms import FAMILIES
from tandem.algorithms.closeness import CLONE
from tandem.errors import UsageError, naming
from tandem.learn.actor import Actor
from tandem.learn.algorithm import Rescaling
from tandem.learn.learner import NonTrainable, Parameters
from tandem.learn.return_scale import RETURN_RANGE, return_scale
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.settings.storage import JsonObject, to_json
from tandem.spaces.spec import narrow_range
from tandem.storage.arrays import under
from tandem.storage.files import read_arrays
from tandem.storage.folder import RunFolder
from tandem.storage.migrations import migrate_arrays, migrate_settings, with_added_arrays
from tandem.storage.policy_file import read_policy
from tandem.trees import by_name, fill
from tandem.types import T

logger = logging.getLogger("tandem")

_Algorithm = tuple[str | None, JsonObject]  # a family, and its settings as JSON

# With any of these changed, weights of the same shapes would compute something else.
_MUST_MATCH = ("normalize_observations", "activation", "layer_norm", "images", "convolutions", "action_range")
# With any of these changed, a critic or a multiplier of the same shape would stand for something else.
_WHAT_IS_LEARNT = (
    *("critic", "support", "multipliers", "mixer"),
    *("reward_weights", "rewards", "team_reward"),
)


def starting_point(actor: Actor) -> tuple[Parameters, NonTrainable] | None:
    """The `start` of a `Runtime`. The groups that act must fit; any other that does not starts afresh."""
    if actor.settings.start_from is None:
        return None
    with naming("'start_from'"):
        arrays, about = _read(RunFolder(actor.settings.start_from))
        family = _family_of(actor.settings)
        now = json.loads(json.dumps(to_json(actor.settings)))
        stored = migrate_settings(about["settings"], now)
        _require_same_policy(actor, (about["family"], stored), (family, now))
        alike = family == about["family"] and all(
            stored.get(name) == now.get(name) for name in _WHAT_IS_LEARNT
        )
        alike &= sorted(about["settings"].get("cost_limits") or ()) == list(cost_limits_of(actor.settings))
        same_units = stored["normalize_returns"] == now["normalize_returns"]
        parameters, copied = actor.learner.initial_parameters(), {}
        carried = [name for name in parameters if name not in actor.algorithm.explores_with]
        for name in carried:
            group, acts = actor.algorithm.groups[name], name in actor.policy_groups
            if not acts and not (alike and (same_units or group.rescale or group.dual)):
                continue
            try:
                saved = under(arrays, f"parameters.{name}")
                if (names := parameters[name].keys()) != saved.keys() and narrow_range(actor.interface.spec):
                    residual = {
                        key: np.asarray(parameters[name][key]) for key in names if key.startswith("residual.")
                    }
                    saved = {f"head.{key}": array for key, array in saved.items()} | residual
                copied[name] = fill(parameters[name], saved, f"that run's '{name}' does not fit this one's")
            except UsageError:
                if acts and name != CLONE:
                    raise
    if fresh := [name for name in carried if name not in copied]:
        logger.warning("These start afresh, as 'start_from' has none that fit: %s.", ", ".join(fresh))
    blank, saved = actor.initial_non_trainable(), under(arrays, "non_trainable")
    non_trainable = blank._replace(moments=_where_fitting(blank.moments, under(saved, "moments")))
    if alike and blank.limits:
        limits = _where_fitting(blank.limits, under(saved, "limits"))
        # The multipliers carry over, but not what was measured under them.
        limits = blank.limits._replace(integral=limits.integral, weights=limits.weights)
        non_trainable = non_trainable._replace(limits=limits)
    peaks = _where_fitting(blank.return_peaks, under(saved, "return_peaks"))
    if not now["normalize_returns"]:
        scales = jax.tree.map(return_scale, peaks)
        copied = actor.learner.rescale(jax.device_put(copied), Rescaling(scales["reward"], scales["teams"]))
    elif same_units:
        non_trainable = non_trainable._replace(return_peaks=peaks)
    else:  # values in the reward's units have a scale of 1
        non_trainable = non_trainable._replace(
            return_peaks=jax.tree.map(lambda zero: zero + RETURN_RANGE, peaks)
        )
    return parameters | copied, non_trainable


def _require_same_policy(actor: Actor, source: _Algorithm, present: _Algorithm) -> None:
    (_, stored), (_, now) = source, present
    for name in (*_MUST_MATCH, *(["normalize_returns"] if "reward" in actor.algorithm.reads else [])):
        if stored[name] != now[name]:
            raise UsageError(f"that run had {name}={stored[name]!r}, which its weights need: set it so.")
    squashed = _squashes(*source), _squashes(*present)
    if actor.interface.spaces.task.continuous and None not in squashed and squashed[0] != squashed[1]:
        forms = [
            "passes its Gaussian through tanh" if squashes else "clips its Gaussian" for squashes in squashed
        ]
        fitting = "sac, or mpo with squashed=True" if squashed[0] else "ppo, or mpo with squashed=False"
        raise UsageError(
            f"that run's policy {forms[0]} and this one {forms[1]}, so the same weights would give other "
            f"actions. Go on with {fitting}."
        )


def _family_of(settings: Settings) -> str | None:
    return next((kind.__name__ for kind in type(settings).__mro__ if kind.__name__ in FAMILIES), None)


def _squashes(family: str | None, settings: JsonObject) -> bool | None:
    """None where the policy is no Gaussian, or is the user's own."""
    return {"MPO": settings.get("squashed"), "SAC": True, "PPO": False}.get(family or "")


def _read(folder: RunFolder) -> tuple[dict[str, np.ndarray], JsonObject]:
    """The final policy and, if a checkpoint was made with it, the other groups too; and its description."""
    folder.description()
    steps = folder.checkpoint_steps()
    arrays, about = read_policy(folder, "final" if folder.final() or not steps else steps[-1])
    try:
        learner = under(migrate_arrays(read_arrays(folder.state_file(about["step"]))[0]), "own.learner")
    except UsageError:
        learner = {}
    # The policy file comes last: where a run acts with its targets, those are the policy that was scored.
    return learner | migrate_arrays(arrays), about


def _where_fitting(blank: T, saved: Mapping[str, np.ndarray]) -> T:
    """Statistics of what only critics see may differ between the runs. Those stay blank."""
    expected = by_name(blank)
    saved = with_added_arrays(saved, expected)
    misfits = {
        name.rpartition(".")[0] or name
        for name, leaf in expected.items()
        if name not in saved or saved[name].shape != leaf.shape
    }
    kept = {name: saved[name] for name in expected if (name.rpartition(".")[0] or name) not in misfits}
    return fill(blank, expected | kept, "'start_from'")

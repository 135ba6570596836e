"""The setting `start_from`: a new run that begins with another's weights.

Parameters carry over, with the normalisers that they assume: a policy means nothing without its
observations' moments, nor a critic without its scale of returns. Targets start as copies of the
parameters. Optimisers, replay, counters and schedules start afresh.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from tandem.errors import UsageError
from tandem.learn.learner import Conditions, Parameters
from tandem.learn.parameters import by_name, fill
from tandem.run.actor import Actor
from tandem.run.driving.intake import naming
from tandem.run.storage.checkpoints import under
from tandem.run.storage.files import read_arrays
from tandem.run.storage.folder import RunFolder
from tandem.run.storage.policy_file import read_policy
from tandem.types import Tree

logger = logging.getLogger("tandem")

# With any of these changed, weights of the same shapes would compute something else.
_MUST_MATCH = ("normalize_observations", "activation", "layer_norm")


def starting_point(actor: Actor) -> tuple[Parameters, Conditions] | None:
    """The `start` of a `Runtime`. The groups that act must fit; any other that does not starts afresh."""
    if actor.settings.start_from is None:
        return None
    with naming("'start_from'"):
        arrays, stored = _read(RunFolder(actor.settings.start_from))
        for name in _MUST_MATCH:
            if stored[name] != getattr(actor.settings, name):
                raise UsageError(f"that run had {name}={stored[name]!r}, which its weights need: set it so.")
        parameters, fresh = actor.learner.initial_parameters(), []
        for group, own in parameters.items():
            try:
                saved = under(arrays, f"parameters.{group}")
                parameters[group] = fill(own, saved, f"that run's '{group}' does not fit this one's")
            except UsageError:
                if group in actor.acting_groups:
                    raise
                fresh.append(group)
    if fresh:
        logger.warning("These start afresh, as 'start_from' has none that fit: %s.", ", ".join(fresh))
    blank, saved = actor.initial_conditions(), under(arrays, "conditions")
    moments = _where_fitting(blank.moments, under(saved, "moments"))
    peaks = blank.return_peaks
    if actor.settings.normalize_returns:
        peaks = _where_fitting(peaks, under(saved, "return_peaks"))
    return parameters, blank._replace(moments=moments, return_peaks=peaks)


def _read(folder: RunFolder) -> tuple[dict[str, Any], dict[str, Any]]:
    """The final policy and, if a checkpoint was made with it, the other groups too; and the settings."""
    folder.description()
    steps = folder.checkpoint_steps()
    arrays, about = read_policy(folder, "final" if folder.final() or not steps else steps[-1])
    try:
        learner = under(read_arrays(folder.state_file(about["step"]))[0], "own.learner")
    except UsageError:
        learner = {}
    # The policy file comes last: where a run acts with its targets, those are the policy that was scored.
    return learner | arrays, about["settings"]


def _where_fitting(blank: Tree, saved: Mapping[str, Any]) -> Tree:
    """Statistics of what only critics see may differ between the runs. Those stay blank."""
    own = by_name(blank)
    misfits = {
        name.rpartition(".")[0] or name
        for name, leaf in own.items()
        if name not in saved or saved[name].shape != leaf.shape
    }
    kept = {name: saved[name] for name in own if (name.rpartition(".")[0] or name) not in misfits}
    return fill(blank, own | kept, "'start_from'")

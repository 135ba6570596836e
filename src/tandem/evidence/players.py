"""What users may give to be judged: a policy, a run, or a function of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tandem.envs import user_code
from tandem.errors import UsageError
from tandem.learn.actor import Actor, Weights
from tandem.policy import parts_of
from tandem.settings.preferences import Preference, read_preference
from tandem.training.scoring import require_objectives


class Trained(NamedTuple):
    actor: Actor
    weights: Weights


Opened = Trained | Callable[..., Any]


def open_player(given: object, name: str) -> Opened:
    """`name` is the argument that it was `given` as."""
    if isinstance(given, str) and user_code.is_reference(given):
        given = user_code.load_reference(given)
    if parts := parts_of(given):
        require_objectives(parts[0].settings)
        return Trained(*parts)
    if not callable(given):
        raise UsageError(
            f"'{name}' must be a Policy, a run's folder, or a function from an observation to an action, "
            f"not {given!r:.80}."
        )
    return given


def with_preference(player: Opened, preference: Preference | None) -> Opened:
    if isinstance(player, Trained):
        return player._replace(weights=player.actor.asking_for(player.weights, preference))
    read_preference(preference, ())  # a function takes none
    return player

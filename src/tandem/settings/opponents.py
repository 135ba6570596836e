"""The settings that say who plays against the learner."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tandem.errors import UsageError
from tandem.settings.common import Task
from tandem.settings.schema import Count, Fraction, Schema, setting

SELF, RANDOM = "self", "random"
OPPONENT_SETTINGS = ("opponent", "eval_opponent")


class OpponentSettings(Schema):
    """Mixed into the settings of the built-in algorithms that can control several agents."""

    opponent: Any = setting(
        None,
        "Who plays the other seats: self (the default in a turn-based game), random, a run's folder or "
        "file.py:function; or one of those for each team or agent.",
    )
    eval_opponent: Any = setting(
        None, "The same, in evaluations; by default `opponent`, with random for self.", resumable=True
    )
    pool_size: Count = setting(10, "Past policies that self-play keeps; it adds one 50 times in a run.")
    pool_share: Fraction = setting(0.25, "The share of self-play's episodes against a past policy.")

    def validate(self) -> None:
        super().validate()
        for name in OPPONENT_SETTINGS:
            check_opponent(getattr(self, name), name)


def check_opponent(given: object, name: str) -> None:
    if given is None:
        return
    for each in given.values() or [given] if isinstance(given, Mapping) else [given]:
        if not (isinstance(each, str | os.PathLike) or callable(each) or hasattr(each, "act_batch")):
            raise UsageError(
                f"'{name}' cannot be {given!r:.80}: give '{SELF}', '{RANDOM}', a run's folder or a function "
                "`fn(observation)`, or a dict of those by team or agent."
            )


def each_opponent(change: Callable[[Any], object], given: object) -> object:
    """`given` with `change` applied to its one opponent, or to each that it names."""
    if isinstance(given, Mapping):
        return {name: change(each) for name, each in given.items()}
    return None if given is None else change(given)


def opponents_of(settings: Schema) -> dict[str, object]:
    """Those of the two settings that name one."""
    names = OPPONENT_SETTINGS if isinstance(settings, OpponentSettings) else ()
    return {name: getattr(settings, name) for name in names if getattr(settings, name) is not None}


def training_opponent(settings: Schema) -> object:
    return settings.opponent if isinstance(settings, OpponentSettings) else None


def scoring_opponent(settings: Schema, task: Task) -> object:
    """Whom a run is scored against. A policy's score against itself says nothing of its strength."""
    if isinstance(settings, OpponentSettings) and settings.eval_opponent is not None:
        return settings.eval_opponent
    opponent = training_opponent(settings) or (SELF if task.is_game else None)
    return each_opponent(lambda each: RANDOM if each == SELF else each, opponent)

"""The metrics that a run will log, known before it starts, so that `best_metric` can be checked."""

from __future__ import annotations

from collections.abc import Iterable

import jax
import numpy as np

from tandem.collection.evaluation import as_scored
from tandem.envs.compiled import CompiledEnv
from tandem.envs.episode_info import summed_keys
from tandem.envs.factory import EnvFactory
from tandem.errors import UsageError, nearest
from tandem.learn.actor import Actor
from tandem.learn.cycle import Cycle
from tandem.settings.common import Settings
from tandem.spaces.goals import SUCCESS
from tandem.spaces.seating import OUTCOMES
from tandem.training.logs.best import full_name

_COUNTERS = (
    *("step", "time", "updates", "subprocesses/restarts"),
    *("workers/active", "workers/restarts", "workers/policy_lag"),
)


def info_names(settings: Settings) -> list[str]:
    """What the settings add to each episode's figures."""
    return [*settings.info_keys, *summed_keys(settings, ())]


def require_known_best_metric(cycle: Cycle, factories: Iterable[EnvFactory]) -> None:
    """`factories` are what the run trains and evaluates on."""
    best_metric = cycle.settings.best_metric
    if best_metric is None:
        return
    names = _known_at_once(cycle.actor, factories)
    if full_name(best_metric, names) in names:
        return
    # The rest take a trace of the update, in which an eager run's breakpoints would meet placeholders.
    if cycle.settings.jit:
        names += _update_metrics(cycle)
    elif not best_metric.startswith(("eval/", "train/")):
        return
    if best_metric not in names:
        short = [name.removeprefix("eval/") for name in names]
        hint = nearest(best_metric, names + short) or f" It logs {', '.join(names)}."
        raise UsageError(
            f"best_metric '{best_metric}' is not among this run's metrics.{hint} "
            "A value of `info` must also be in 'info_keys' or 'info_sums'."
        )


def _known_at_once(actor: Actor, factories: Iterable[EnvFactory]) -> list[str]:
    rewards = actor.interface.rewards
    figures = [*rewards.logged(np.zeros(len(rewards.names))), "length", *info_names(actor.settings)]
    figures += [f"return/{team}" for team in actor.interface.spec.teams]
    if seating := as_scored(actor.interface).seating:
        figures += [
            f"{outcome}{side}" for side in ["", *(f"/{s}" for s in seating.sides)] for outcome in OUTCOMES
        ]
    figures.append(SUCCESS)  # only an episode's end will show whether the environment gives it
    for factory in factories:
        if factory.compiled and isinstance(env := factory.peek(), CompiledEnv):
            figures += env.env.info_keys
    names = [f"{phase}/{name}" for phase in ("eval", "train") for name in dict.fromkeys(figures)]
    names += ["eval/action_change"] if actor.interface.scales_actions else []
    norms = [f"{kind}/{group}/norm" for kind in ("weights", "gradients") for group in actor.algorithm.groups]
    return [*names, *_COUNTERS, *norms]


def _update_metrics(cycle: Cycle) -> list[str]:
    start = cycle.learner.initial_parameters(), cycle.actor.initial_non_trainable(), np.zeros(2, np.uint32)
    report = jax.eval_shape(
        lambda state: cycle.report(*cycle.update(state)), jax.eval_shape(cycle.init, *start)
    )
    return list(report.totals)

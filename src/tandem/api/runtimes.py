"""Which runtime and evaluator a run gets. Runtimes differ only in how rollouts are collected."""

from __future__ import annotations

from tandem.api.recipe import Recipe
from tandem.envs.source import EnvSource
from tandem.errors import UsageError
from tandem.run.actor import Actor
from tandem.run.collector import LocalCollector
from tandem.run.cycle import Cycle
from tandem.run.evaluation import Evaluator, require_same_spaces
from tandem.run.runtime import CollectingRuntime, Runtime
from tandem.run.trainer import Player


def start_runtime(recipe: Recipe, actor: Actor, source: EnvSource, resuming: bool = False) -> Runtime:
    cycle = Cycle(actor, recipe.settings.num_envs)
    if source.compiled:
        from tandem.run.compiled_runtime import CompiledRuntime

        return CompiledRuntime(cycle, source)
    return CollectingRuntime(cycle, LocalCollector(actor, source))


def evaluation_source(actor: Actor, source: EnvSource) -> tuple[EnvSource, bool]:
    """What to evaluate on, and whether the run does so as it goes."""
    settings = actor.settings
    if settings.eval_env is not None:
        source = EnvSource(settings.eval_env)
    elif source.is_instance and not source.compiled:
        if settings.eval_every:
            raise UsageError(
                "Evaluating needs an environment of its own: pass a maker rather than an instance, or give "
                "'eval_env'."
            )
        return source, False
    if settings.eval_every != 0:
        require_same_spaces(actor, source)
    return source, settings.eval_every != 0


def start_evaluator(runtime: Runtime, source: EnvSource) -> Player:
    return Evaluator(runtime.cycle.actor, source)

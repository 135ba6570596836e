"""Which runtime a run gets. They differ only in how rollouts are collected."""

from __future__ import annotations

from tandem.api.recipe import Recipe
from tandem.envs.source import EnvSource
from tandem.run.actor import Actor
from tandem.run.collector import LocalCollector
from tandem.run.cycle import Cycle
from tandem.run.runtime import CollectingRuntime, Runtime


def start_runtime(recipe: Recipe, actor: Actor, source: EnvSource) -> Runtime:
    cycle = Cycle(actor, recipe.settings.num_envs)
    if source.compiled:
        from tandem.run.compiled_runtime import CompiledRuntime

        return CompiledRuntime(cycle, source)
    return CollectingRuntime(cycle, LocalCollector(actor, source))

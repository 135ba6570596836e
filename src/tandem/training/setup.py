"""Which source of experience, updater and evaluator a run gets."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax

from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.collection.compiled import CompiledSource
from tandem.collection.evaluation import Evaluator, require_fitting_opponents, require_same_spaces
from tandem.collection.source import Source
from tandem.envs.compiled import CompiledEnv
from tandem.envs.factory import EnvFactory
from tandem.errors import UsageError
from tandem.learn.actor import Actor
from tandem.learn.compilation import SharedPrograms
from tandem.learn.cycle import Cycle
from tandem.process.scheduling import not_preempting, xla_threads
from tandem.process.watchdog import GRACE_SECONDS, Watch
from tandem.replay.hindsight import hindsight_for
from tandem.settings.common import Settings, wants_hindsight
from tandem.training.demonstrations import load_demonstrations
from tandem.training.loop import Evaluates
from tandem.training.runtime import Runtime, Start
from tandem.training.start_from import starting_point

logger = logging.getLogger("tandem")


class RunParts(NamedTuple):
    runtime: Runtime
    evaluator: Evaluates | None
    eval_factory: EnvFactory | None


def start_run_parts(
    recipe: Recipe,
    actor: Actor,
    factory: EnvFactory,
    stack: contextlib.ExitStack,
    resuming: bool,
    stopping: Callable[[], bool],
    watch: Watch,
    shared: SharedPrograms | None,
) -> RunParts:
    """`stack` closes all that is started. `stopping` says whether the run has had a signal.

    `watch` puts `env_timeout` on the environments of this process.
    """
    settings = recipe.settings
    eval_factory, evaluates = watch(_evaluation_factory, GRACE_SECONDS)(actor, factory)
    start = None if resuming else starting_point(actor)
    evaluator: Evaluates | None = None
    if settings.workers or _gradient_workers(settings):
        runtime, evaluator = _on_ray(recipe, actor, factory, eval_factory, start, stack, stopping, watch)
    else:
        runtime = _on_this_machine(actor, factory, start, watch, shared)
        stack.callback(runtime.close)
    if getattr(settings, "overlap", False):
        # An update wakes XLA's threads many times, and each would interrupt the collecting beside it.
        for thread in xla_threads():
            stack.enter_context(not_preempting(thread))
    if not resuming and getattr(settings, "demonstrations", None) is not None:
        runtime.state = load_demonstrations(runtime.cycle, runtime.state)
        runtime.weights = jax.tree.map(jax.numpy.copy, actor.weights_of(runtime.state.learner))
    return RunParts(
        runtime,
        (evaluator or Evaluator(actor, eval_factory, watch, shared)) if evaluates else None,
        eval_factory,
    )


def _on_this_machine(
    actor: Actor, factory: EnvFactory, start: Start, watch: Watch, shared: SharedPrograms | None
) -> Runtime:
    cycle = Cycle(actor, actor.settings.num_envs)
    if factory.compiled and isinstance(env := factory.peek(), CompiledEnv):
        if (
            actor.settings.env_timeout != Settings.fields()["env_timeout"].default
            and actor.settings.eval_env is None
        ):
            logger.warning("'env_timeout' has no effect on an environment that is written in JAX.")
        return Runtime(cycle, CompiledSource(cycle, env, shared), start, shared=shared)
    return Runtime(cycle, LocalCollector(actor, factory, watch=watch), start, store_programs=True)


def _on_ray(
    recipe: Recipe,
    actor: Actor,
    factory: EnvFactory,
    eval_factory: EnvFactory,
    start: Start,
    stack: contextlib.ExitStack,
    stopping: Callable[[], bool],
    watch: Watch,
) -> tuple[Runtime, Evaluates | None]:
    """The runtime, and the workers as an evaluator if they can make its environment."""
    from tandem.distributed.cluster import connect

    settings, shares = recipe.settings, _gradient_workers(recipe.settings)
    _refuse_what_cannot_be_spread(settings, factory)
    # A replay that is too large or too small, or that cannot relabel goals, is refused before Ray is started.
    if wants_hindsight(settings):
        hindsight_for(actor)
    cycle = None if shares else Cycle(actor, settings.workers * settings.num_envs)
    resources = {"CPU": 1.0} | (settings.worker_resources or {})
    stack.enter_context(connect(settings.ray_address, settings.workers + shares, resources))

    from tandem.distributed.gradients import GradientWorkers
    from tandem.distributed.pool import Supervision
    from tandem.distributed.rollouts import WorkerCollector

    supervision = Supervision(settings, resources, stopping)
    assemble = _portable(recipe, actor)
    stack.callback(supervision.close)
    collector: Source
    workers = None
    if settings.workers:
        evaluated = factory if eval_factory.is_instance or eval_factory.compiled else eval_factory
        env, eval_env = ((maker.given, maker.kwargs) for maker in (factory, evaluated))
        collector = workers = WorkerCollector(actor, assemble, env, eval_env, supervision)
        factory.release()  # the copy that showed the spaces may hold a licence
    else:
        collector = LocalCollector(actor, factory, watch=watch)
    if cycle:
        runtime = Runtime(cycle, collector, start, store_programs=True)
    else:
        updater = GradientWorkers(actor, assemble, collector.columns, shares, supervision)
        runtime = Runtime(updater.cycle, collector, start, updater)
    stack.callback(runtime.close)
    supervision.wait_until_ready()
    return runtime, workers if workers and evaluated is eval_factory else None


def _gradient_workers(settings: Settings) -> int:
    wanted = getattr(settings, "gradient_workers", 0)
    return max(settings.workers, 1) if wanted is True else int(wanted)


def _portable(recipe: Recipe, actor: Actor) -> Callable[[], Actor]:
    """What builds the actor again on a worker, without the settings that only the learner needs."""
    demonstrated = getattr(recipe.settings, "demonstrations", None) is not None
    light = recipe.with_settings(eval_env=None, **({"demonstrations": ()} if demonstrated else {}))
    goal_rules = actor.goal_rules if wants_hindsight(recipe.settings) else None
    return functools.partial(light.assemble, actor.interface.spaces, demonstrated, goal_rules)


def _refuse_what_cannot_be_spread(settings: Settings, factory: EnvFactory) -> None:
    if factory.compiled:
        raise UsageError(
            "An environment that is written in JAX runs inside the learner's compiled loop, and needs no "
            "workers: leave 'workers' and 'gradient_workers' out, and raise 'num_envs'."
        )
    if factory.is_instance and settings.workers:
        raise UsageError("Each worker makes its own environments: pass a name or a maker, not an instance.")
    if _gradient_workers(settings) and getattr(settings, "demonstrations", None) is not None:
        raise UsageError("'demonstrations' cannot be shared among gradient workers: leave one of them out.")


def _evaluation_factory(actor: Actor, factory: EnvFactory) -> tuple[EnvFactory, bool]:
    """What to evaluate on, and whether the run does so as it goes."""
    settings = actor.settings
    if settings.eval_env is not None:
        factory = EnvFactory(settings.eval_env, None, settings)
    elif factory.is_instance and not factory.compiled:
        if settings.eval_every:
            raise UsageError(
                "Evaluating needs an environment of its own: pass a maker rather than an instance, or give "
                "'eval_env'."
            )
        return factory, False
    if settings.eval_every != 0:
        require_same_spaces(actor, factory)
        require_fitting_opponents(actor.interface)
    return factory, settings.eval_every != 0

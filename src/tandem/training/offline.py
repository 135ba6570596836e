"""Setting up a run that has logs in the place of an environment."""

from __future__ import annotations

import contextlib
import dataclasses

import jax
import jax.numpy as jnp

from tandem.builder.recipe import Recipe
from tandem.collection.evaluation import Evaluator
from tandem.collection.offline import NoExperience
from tandem.data.dataset import Dataset
from tandem.envs.factory import EnvFactory
from tandem.errors import UsageError
from tandem.learn.actor import Actor
from tandem.learn.offline import OfflineCycle
from tandem.process.watchdog import Watch
from tandem.settings.storage import JsonObject
from tandem.spaces.description import EnvSpaces
from tandem.storage.folder import RunFolder
from tandem.training.demonstrations import load_logs
from tandem.training.log_defaults import UPDATES_A_CYCLE, as_offline
from tandem.training.log_spaces import offline_spaces, require_same_logs
from tandem.training.runtime import Runtime
from tandem.training.setup import RunParts
from tandem.training.start_from import starting_point
from tandem.training.task_defaults import with_task_defaults


def assemble_offline(
    recipe: Recipe, data: Dataset | None, earlier: RunFolder | None
) -> tuple[Recipe, Actor, JsonObject]:
    """The settled recipe, its actor, and what describes the logs. A resumed run can do without `data`."""
    if earlier:
        require_same_logs(earlier, data)
        stored = earlier.description()
        spaces, about = (
            EnvSpaces.from_json(stored["spaces"]),
            {key: stored[key] for key in ("env_label", "logs")},
        )
    else:
        assert data is not None
        spaces = offline_spaces(data, recipe.settings)
        columns = data._columns and dataclasses.asdict(data._columns)
        about = {"env_label": data._label, "logs": {"columns": columns, "summary": data.summary}}
    assert spaces.logs is not None
    recipe = as_offline(with_task_defaults(recipe, spaces), spaces.logs)
    return recipe, recipe.assemble(spaces), {"env": None, **about}


def start_offline_parts(
    actor: Actor, data: Dataset | None, stack: contextlib.ExitStack, resuming: bool, watch: Watch
) -> RunParts:
    """As `start_run_parts`. Checkpoints hold the logs, so a run that is `resuming` needs no `data`."""
    settings = actor.settings
    if data is None and not resuming:
        raise UsageError(
            "This run has no checkpoint yet to hold its logs: repeat its first call, with --resume."
        )
    factory = evaluator = None
    if settings.eval_env is not None:
        factory = EnvFactory(settings.eval_env, None, settings)
        stack.callback(factory.release)
        evaluator = Evaluator(actor, factory, watch) if settings.eval_every != 0 else None
    start = None if resuming else starting_point(actor)
    runtime = Runtime(OfflineCycle(actor, 1), NoExperience(UPDATES_A_CYCLE), start)
    stack.callback(runtime.close)
    if data is not None and not resuming:
        runtime.state = load_logs(runtime.cycle, runtime.state, data)
        runtime.weights = jax.tree.map(jnp.copy, actor.weights_of(runtime.state.learner))
    return RunParts(runtime, evaluator, factory)

"""`tandem.train`. JAX is imported only once there is training to do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING, Any

from tandem.api import start
from tandem.api.recipe import Recipe
from tandem.api.run import Run
from tandem.errors import UsageError
from tandem.run.interrupts import Interrupts
from tandem.run.storage.folder import RunFolder

if TYPE_CHECKING:
    from tandem.envs.source import EnvSource
    from tandem.run.trainer import Trainer

Callback = Callable[[Run, dict[str, Any]], None]


def train(
    algorithm: Any,
    env: Any,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train a policy, and keep it with its settings and metrics in the folder `out`.

    `algorithm` is a name, a config such as `tandem.MPO()`, or your own build function. `env` is a name,
    a function or class that makes an environment, or an instance. Other keywords are settings, such as
    `steps` and `seed`: `tandem train ALGO --help` lists them. `callback(run, metrics)` is called
    whenever metrics are logged. With `resume`, the same call starts the run, continues it, or returns
    at once if it has finished.
    """
    if callback is not None and not callable(callback):
        raise UsageError(f"'callback' must be a function `fn(run, metrics)`, not {callback!r:.80}.")
    return follow(Recipe.of(algorithm, settings), env, out, resume, callback)


def follow(
    recipe: Recipe, env: Any, out: str | PathLike[str] | None, resume: bool, callback: Callback | None = None
) -> Run:
    folder = None if out is None else RunFolder(out)
    # A signal takes effect last of all, when the workers have been ended and the folder is unlocked.
    with Interrupts() as interrupts, contextlib.ExitStack() as stack:
        settled = start.settle_recipe(recipe, folder, resume)
        earlier = folder if folder is not None and folder.holds_run else None
        if earlier:
            start.require_same_env(earlier, env)
            if earlier.finished(settled.settings.steps):
                return Run(earlier.path, settled, env)
            earlier.lock()
            stack.callback(earlier.unlock)
        trainer, eval_source = _prepare(settled, env, out, earlier, stack, interrupts)
        run = Run(trainer.folder.path)
        run._begin(trainer, eval_source)
        stack.callback(run._end)
        trainer.train(lambda row: callback(run, dict(row)) if callback else None, interrupts)
    return run


def _prepare(
    recipe: Recipe,
    env: Any,
    out: str | PathLike[str] | None,
    earlier: RunFolder | None,
    stack: contextlib.ExitStack,
    interrupts: Interrupts,
) -> tuple[Trainer, EnvSource]:
    """Build a run's parts, which `stack` closes. `earlier` is the locked folder of a run to resume."""
    from tandem.api.runtimes import start_machinery
    from tandem.envs.source import EnvSource
    from tandem.run.storage.checkpoints import Checkpoints
    from tandem.run.trainer import Trainer

    source = EnvSource(env, recipe.settings.env_kwargs)
    stack.callback(source.release)
    recipe = _fit_to(recipe, source)
    actor = recipe.assemble(source.spaces)
    about = {"algorithm": recipe.name, "family": recipe.family, "env": source.name, "env_label": source.label}
    checkpoint = None
    if earlier:
        start.require_same_spaces(earlier, actor)
        checkpoints = Checkpoints(earlier, actor, about)
        checkpoint = checkpoints.latest()
        if checkpoint is None and earlier.final().get("checkpointed"):
            raise UsageError(
                f"The checkpoints of {earlier.path} have been deleted, so it cannot be resumed. Begin a "
                f"new run from its policy with --start-from {earlier.path}."
            )
    runtime, evaluator, eval_source = start_machinery(
        recipe, actor, source, stack, checkpoint is not None, lambda: interrupts.received is not None
    )

    # Last of all, so that a refused run leaves no folder behind.
    folder = earlier or start.claim_folder(recipe, out, False, source.label)
    if not earlier:
        stack.callback(folder.unlock)
        checkpoints = Checkpoints(folder, actor, about)
    trainer = Trainer(runtime, evaluator, folder, about, checkpoints, checkpoint)
    start.describe_run(folder, recipe, actor, about)
    return trainer, eval_source


def _fit_to(recipe: Recipe, source: EnvSource) -> Recipe:
    """Settle the settings that depend on the environment."""
    settings, count = recipe.settings, source.fixed_count
    if count is not None and settings.given.get("num_envs", count) != count:
        raise UsageError(
            f"num_envs={settings.num_envs}, but the environment is an instance with {count}. "
            "Pass a function that makes one copy, or leave 'num_envs' out."
        )
    return recipe.with_settings(num_envs=count or settings.num_envs)

"""`tandem.train`, and the `Run` that it returns."""

from __future__ import annotations

import contextlib
import importlib.metadata
import platform
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from tandem.api.evaluate import score
from tandem.api.policy import Policy
from tandem.api.recipe import Recipe
from tandem.api.runtimes import start_runtime
from tandem.envs.source import EnvSource
from tandem.errors import UsageError
from tandem.run.actor import Actor, Weights
from tandem.run.evaluation import Evaluator
from tandem.run.files import FORMAT_VERSION, write_json
from tandem.run.folder import RunFolder
from tandem.run.trainer import Trainer
from tandem.settings.storage import to_json

_LIBRARIES = ("tandem-rl", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")


class Run:
    """A training run: what `tandem.train` returns, and what callbacks are given as it goes."""

    def __init__(self, trainer: Trainer, eval_source: EnvSource) -> None:
        self.dir: Path = trainer.folder.path
        self.metrics: list[dict[str, Any]] = trainer.logbook.rows
        self._trainer: Trainer | None = trainer
        self._actor: Actor = trainer.actor
        self._eval_source = eval_source
        self._ending: tuple[int, Weights] | None = None
        self._policy: tuple[Weights, Policy] | None = None

    @property
    def steps(self) -> int:
        return self._latest()[0]

    @property
    def policy(self) -> Policy:
        """The latest policy. Later training does not change it."""
        weights = self._latest()[1]
        if self._policy is None or self._policy[0] is not weights:
            self._policy = weights, Policy(self._actor, weights)
        return self._policy[1]

    def evaluate(self, episodes: int = 10, seed: int = 0) -> dict[str, Any]:
        """Play fresh episodes with the deterministic policy. The result is what `tandem eval --json` prints."""
        if self._trainer and self._eval_source.is_instance and self._actor.settings.eval_env is None:
            raise UsageError(
                "The environment instance is in the middle of training: give 'eval_env' to evaluate now."
            )
        return score(self._actor, self._latest()[1], self._eval_source, episodes, seed)

    def stop(self) -> None:
        """From a callback: end the run now. It can be resumed."""
        self._running("stop").stopping = True

    def set(self, **settings: Any) -> None:
        """From a callback: change settings such as `lr` or `gamma`, with nothing recompiled."""
        self._running("set").set(settings)

    def call_envs(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """From a callback: call a method on every training environment, and return the results."""
        return self._running("call_envs").runtime.call_envs(method, args, kwargs)

    def __repr__(self) -> str:
        return f"Run(dir={str(self.dir)!r}, steps={self.steps})"

    def _latest(self) -> tuple[int, Weights]:
        if self._trainer is not None:
            return self._trainer.runtime.steps, self._trainer.runtime.weights
        assert self._ending is not None
        return self._ending

    def _running(self, method: str) -> Trainer:
        if self._trainer is None:
            raise UsageError(f"This run has ended. `run.{method}` is for use inside a callback.")
        return self._trainer

    def _end(self) -> None:
        """Let go of the trainer, and with it of replay."""
        self._ending, self._trainer = self._latest(), None


def train(
    algorithm: Any,
    env: Any,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    callback: Callable[[Run, dict[str, Any]], None] | None = None,
    **settings: Any,
) -> Run:
    """Train a policy, and keep it with its settings and metrics in the folder `out`.

    `algorithm` is a name, a config such as `tandem.MPO()`, or your own build function. `env` is a name,
    a function or class that makes an environment, or an instance. Other keywords are settings, such as
    `steps` and `seed`: `tandem train ALGO --help` lists them. `callback(run, metrics)` is called
    whenever metrics are logged.
    """
    recipe = Recipe.of(algorithm, settings)
    source = EnvSource(env, recipe.settings.env_kwargs)
    with contextlib.ExitStack() as stack:
        stack.callback(source.release)
        if out is not None:
            _refuse_if_taken(RunFolder(out))
        recipe = _fit_to(recipe, source)
        actor = recipe.assemble(source.spaces)
        eval_source, evaluator = _evaluation(actor, source)
        runtime = stack.enter_context(contextlib.closing(start_runtime(recipe, actor, source)))

        # Last of all, so that a refused run leaves no folder behind.
        folder = RunFolder.fresh(recipe.name, source.label) if out is None else RunFolder(out)
        folder.lock()
        stack.callback(folder.unlock)
        _refuse_if_taken(folder)
        about = {
            "algorithm": recipe.name,
            "family": recipe.family,
            "env": source.name,
            "env_label": source.label,
        }
        write_json(folder.settings_file, to_json(recipe.settings))
        objectives = list(actor.interface.rewards.names)
        write_json(
            folder.description_file,
            {"format": FORMAT_VERSION, **about, "objectives": objectives, "versions": _versions()},
        )

        trainer = Trainer(runtime, evaluator, folder, about)
        run = Run(trainer, eval_source)
        stack.callback(run._end)
        trainer.train(lambda row: callback(run, dict(row)) if callback else None)
    return run


def _refuse_if_taken(folder: RunFolder) -> None:
    if folder.holds_run:
        raise UsageError(
            f"{folder.path} already holds a run. Continue it with --resume (resume=True), or choose another --out."
        )


def _fit_to(recipe: Recipe, source: EnvSource) -> Recipe:
    """Settle the settings that depend on the first start or on the environment."""
    settings, count = recipe.settings, source.fixed_count
    if count is not None and settings.given.get("num_envs", count) != count:
        raise UsageError(
            f"num_envs={settings.num_envs}, but the environment is an instance with {count}. "
            "Pass a function that makes one copy, or leave 'num_envs' out."
        )
    return recipe.with_settings(
        num_envs=count or settings.num_envs, schedule_steps=settings.schedule_steps or settings.steps
    )


def _evaluation(actor: Actor, source: EnvSource) -> tuple[EnvSource, Evaluator | None]:
    settings = actor.settings
    if settings.eval_env is not None:
        source = EnvSource(settings.eval_env)
    elif source.is_instance and not source.compiled:
        if settings.eval_every:
            raise UsageError(
                "Evaluating needs an environment of its own: pass a maker rather than an instance, or give 'eval_env'."
            )
        return source, None
    return source, None if settings.eval_every == 0 else Evaluator(actor, source)


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in _LIBRARIES
    }

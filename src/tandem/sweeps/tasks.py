"""What a sweep's processes do. The sweep itself imports no JAX, and so holds no accelerator's memory."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tandem.builder.recipe import AlgorithmLike, Recipe
from tandem.process.watchdog import unwatched
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.training.logs.trackers import require_trackers
from tandem.training.run import Run
from tandem.training.start import require_same_env, settle_recipe
from tandem.training.train import assemble_for, follow

if TYPE_CHECKING:
    from tandem.learn.compilation import SharedPrograms

_MOST_SHARED_VARIANTS = 8


@dataclasses.dataclass(frozen=True)
class Job:
    """The arguments of one call of `train`."""

    algorithm: AlgorithmLike
    env: Any
    settings: Mapping[str, object]
    callback: Callable[..., None] | None = None
    task: str = ""  # tells a sweep's environments apart

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.algorithm, self.settings)

    def with_settings(self, **changes: object) -> Job:
        return dataclasses.replace(self, settings={**self.settings, **changes})

    def require_same(self, folder: RunFolder) -> None:
        """Refuse a run that another call made. What was given then and is left out now counts too.

        Other defaults do not: they may have followed the environment, or been an earlier release's.
        """
        recipe = self.recipe
        names = recipe.settings.fields().keys() & folder.description().get("given", [])
        names -= {"num_envs", "schedule_steps"}  # settled at the first start
        complete = recipe.with_settings(**{name: getattr(recipe.settings, name) for name in names})
        settle_recipe(complete, folder, resume=True)
        require_same_env(folder, self.env)

    def check(self, report: Callable[[object], None]) -> tuple[tuple[str, ...], str]:
        """Refuse what `train` would, without training. Returns the rewards' names and the task's label."""
        from tandem.learn.compilation import require_usual_keys
        from tandem.learn.cycle import Cycle
        from tandem.learn.live import live_values
        from tandem.training.logs.names import require_known_best_metric

        require_usual_keys()
        require_trackers(self.recipe.settings.trackers)
        with contextlib.ExitStack() as stack:
            recipe, actor, factory, about = assemble_for(self.recipe, self.env, None, stack, unwatched)
            live_values(recipe.settings, actor.interface.spec)
            cycle = Cycle(actor, recipe.settings.num_envs if factory else 1)
            if factory and recipe.settings.eval_env is None:  # another may have figures of its own
                require_known_best_metric(cycle, [factory])
            return actor.interface.rewards.names, about["env_label"]

    def train(self, out: Path, report: Callable[[int], None]) -> int:
        """Start or continue the run, reporting its steps as it goes. Returns the steps reached."""
        import jax

        def callback(run: Run, metrics: MetricsRow) -> None:
            report(run.steps)
            if self.callback is not None:
                self.callback(run, metrics)

        recipe, shared = (
            self.with_settings(steps=self.recipe.settings.steps).recipe,
            _shared_programs(self.task),
        )
        try:
            return follow(recipe, self.env, out, resume=True, callback=callback, shared=shared).steps
        finally:
            if not 0 < len(shared) <= _MOST_SHARED_VARIANTS:  # or every run's programs would stay in memory
                shared.clear()
                jax.clear_caches()


@functools.cache
def _shared_programs(task: str) -> SharedPrograms:
    """This process's, for one environment: another may have the same spaces and other dynamics."""
    from tandem.learn.compilation import SharedPrograms

    return SharedPrograms()

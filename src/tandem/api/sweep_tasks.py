"""What a sweep's processes do. The sweep itself imports no JAX, and so holds no accelerator's memory."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tandem.api.recipe import Recipe
from tandem.api.start import require_same_env, settle_recipe
from tandem.run.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Job:
    """The arguments of one call of `train`."""

    algorithm: Any
    env: Any
    settings: Mapping[str, Any]
    callback: Callable[..., None] | None = None
    registered: tuple[Any, ...] = ()  # Gymnasium specs that only the user's process knows

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.algorithm, self.settings)

    def with_settings(self, **changes: Any) -> Job:
        return dataclasses.replace(self, settings={**self.settings, **changes})

    def require_same(self, folder: RunFolder) -> None:
        """Refuse a run that this job would not have made. Defaults count too, so that runs compare."""
        recipe = self.recipe
        names = recipe.settings.fields().keys() - {"num_envs", "schedule_steps"}  # settled at the first start
        complete = recipe.with_settings(**{name: getattr(recipe.settings, name) for name in names})
        settle_recipe(complete, folder, resume=True)
        require_same_env(folder, self.env)

    def check(self, report: Callable[[Any], None]) -> tuple[tuple[str, ...], str]:
        """Refuse what `train` would, without training. Returns the rewards' names and the task's label."""
        from tandem.envs.source import EnvSource
        from tandem.learn.live import live_values
        from tandem.run.cycle import Cycle

        self._register()
        recipe = self.recipe
        source = EnvSource(self.env, recipe.settings.env_kwargs)
        try:
            actor = recipe.assemble(source.spaces)
            live_values(recipe.settings, actor.interface.spec)
            Cycle(actor, source.fixed_count or recipe.settings.num_envs)
            return actor.interface.rewards.names, source.label
        finally:
            source.release()

    def train(self, out: Path, report: Callable[[int], None]) -> int:
        """Start or continue the run, reporting its steps as it goes. Returns the steps reached."""
        import jax

        from tandem.api.train import train

        def callback(run: Any, metrics: dict[str, Any]) -> None:
            report(run.steps)
            if self.callback is not None:
                self.callback(run, metrics)

        self._register()
        settings = {**self.settings, "steps": self.recipe.settings.steps}
        try:
            return train(self.algorithm, self.env, out=out, resume=True, callback=callback, **settings).steps
        finally:
            jax.clear_caches()  # or every run's programs would stay in this process's memory

    def _register(self) -> None:
        import gymnasium

        gymnasium.registry.update({spec.id: spec for spec in self.registered})


def registered_here(*envs: Any) -> tuple[Any, ...]:
    """The specs of those ids that the user has registered with Gymnasium, in a form that can travel."""
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    specs = []
    for spec in (registry[env] for env in envs if isinstance(env, str) and env in registry):
        module, _, name = str(spec.entry_point).partition(":")
        if module == "__main__":  # another process has another main module
            specs.append(dataclasses.replace(spec, entry_point=getattr(sys.modules[module], name)))
        elif module.partition(".")[0] not in ("gymnasium", "mo_gymnasium"):
            specs.append(spec)
    return tuple(specs)

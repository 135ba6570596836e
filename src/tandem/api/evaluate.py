"""Scoring a policy on fresh episodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from tandem.api.policy import open_policy
from tandem.envs.simulator import Envs
from tandem.envs.source import EnvSource
from tandem.errors import UsageError
from tandem.report.video import Film
from tandem.run.actor import Actor, Weights
from tandem.run.evaluation import Evaluator, summarize
from tandem.run.seeds import Stream
from tandem.settings.common import Settings
from tandem.settings.objectives import RewardObjective
from tandem.settings.storage import not_stored


def score(
    actor: Actor,
    weights: Weights,
    source: EnvSource,
    episodes: int,
    seed: int,
    watch: Callable[[Envs], None] | None = None,
) -> dict[str, Any]:
    """Play episodes that neither training nor its evaluations have seen."""
    if isinstance(episodes, bool) or not isinstance(episodes, int) or episodes < 1:
        raise UsageError(f"'episodes' must be a whole number, 1 or more, not {episodes!r}.")
    played = Evaluator(actor, source).play(
        weights, episodes, Settings.decode("seed", seed), Stream.FRESH_EPISODES, watch
    )
    return summarize(played, actor.interface.rewards.names)


def film(
    actor: Actor, weights: Weights, source: EnvSource, episodes: int, seed: int, path: str | PathLike[str]
) -> dict[str, Any]:
    """`score`, with a video of the episodes written to `path`."""
    with Film(path) as video:
        source = video.camera_on(source, actor.settings.action_repeat)
        return score(actor, weights, source, episodes, seed, video.watch)


def own_source(actor: Actor, description: Mapping[str, Any], env: Any = None) -> EnvSource:
    """Where a stored run is scored: its `eval_env`, or else what it trained on, which `env` may supply."""
    settings, env = actor.settings, description["env"] if env is None else env
    if settings.eval_env is not None and not not_stored(settings.eval_env):
        return EnvSource(settings.eval_env)
    if env is None or not_stored(settings.env_kwargs):
        raise UsageError(
            f"This run's environment was made from Python objects ({description['env_label']}), which a run "
            "does not store. Name it with --env, e.g. --env plant.py:make_env, or in Python repeat the call "
            "of `tandem.train` with resume=True and use the result."
        )
    return EnvSource(env, settings.env_kwargs)


def open_for_evaluation(
    dir: str | PathLike[str], checkpoint: str | int = "final", env: Any = None, algorithm: Any = None
) -> tuple[Actor, Weights, EnvSource]:
    """A saved policy, and its own environment unless `env` is another."""
    actor, weights, description = open_policy(dir, checkpoint, algorithm)
    missing = [o.name for o in actor.settings.objectives if isinstance(o, RewardObjective) and not_stored(o)]
    if missing:
        raise UsageError(
            f"The objectives {missing} are your own code, which a run does not store. Pass them again with "
            "--algorithm file.py:config, where config is e.g. tandem.MPO(objectives=[...])."
        )
    if env is None:
        return actor, weights, own_source(actor, description)
    same = EnvSource(env).name == description["env"]
    return actor, weights, EnvSource(env, actor.settings.env_kwargs if same else None)

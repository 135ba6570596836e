"""The settings of a run that learns from logs, or goes on from them: its defaults, and what it refuses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tandem.builder.recipe import Recipe
from tandem.errors import UsageError
from tandem.settings.common import OffPolicy, Settings
from tandem.settings.mixins import LogSettings
from tandem.settings.mpo import MPO
from tandem.settings.q_learning import QLearning
from tandem.storage.folder import RunFolder

if TYPE_CHECKING:
    from tandem.spaces.description import Logs

UPDATES_A_CYCLE = 50

_WORKERS = ("workers", "gradient_workers", "ray_address", "worker_resources")
_COLLECTING = (
    *("learning_starts", "updates_per_decision", "update_every", "overlap", "buffer_size", "env_kwargs"),
    *("hindsight", "demonstrations", "novelty", "noise", "noise_correlation", "replay_episodes"),
    *("several_agents", "atari_preprocessing", "epsilon_start", "epsilon_steps", "recency"),
)
_EVALUATING = (
    *("eval_every", "eval_episodes", "info_keys", "info_sums", "num_envs", "subprocesses"),
    *("env_timeout", "max_restarts"),
)
_BURN_IN = 16  # logs hold no memory to start a sequence from


def log_defaults(recipe: Recipe, logs: Logs | None) -> dict[str, object]:
    """For settings that were left out. Those that cannot apply are refused."""
    settings = recipe.settings
    _refuse_idle_closeness(settings, logs)
    if logs is None:
        return {}
    if logs.narrow_range and recipe.family not in ("MPO", "SAC", "DDPG"):
        raise UsageError(
            f"'{recipe.name}' cannot go on from a policy with a narrower range of actions: use mpo, sac or "
            "td3."
        )
    defaults = _offline(recipe) if logs.offline else _online(settings, logs)
    if logs.rows:
        defaults |= {"closeness": 1.0} | ({"burn_in": _BURN_IN} if settings.recurrent else {})
    return {name: value for name, value in defaults.items() if name in settings.fields()}


def _offline(recipe: Recipe) -> dict[str, object]:
    settings = recipe.settings
    if not isinstance(settings, OffPolicy) or recipe.family == "MADDPG":
        raise UsageError(f"'{recipe.name}' cannot learn from logs. These can: mpo, sac, td3 and dqn.")
    unused = [*_WORKERS, *(() if settings.is_restored else _COLLECTING)]
    if not settings.is_restored:
        unused += ["epsilon"] if isinstance(settings, QLearning) else []
        unused += _EVALUATING if settings.eval_env is None else ()
    for name in unused:
        value = settings.given.get(name)
        if value and value != settings.fields()[name].default:
            needed = "'eval_env'" if name in _EVALUATING else "an environment to learn in"
            raise UsageError(
                f"'{name}' has no effect without {needed}, and this run has only logs: leave it out."
            )
    # Longer returns would be those of the logged controller.
    tuned: dict[str, object] = {"n_step": 1, "novelty": 0.0}
    if isinstance(settings, MPO) and settings.preset != "reference":
        tuned |= {"bootstrap": "mean"} | ({"pessimism": "always"} if settings.critics > 1 else {})
    return tuned


def as_offline(recipe: Recipe, logs: Logs) -> Recipe:
    """With a replay that holds the logs, and a cycle that is only updates."""
    settings = recipe.settings
    assert isinstance(settings, OffPolicy)
    span = settings.burn_in + settings.sequence_length + settings.n_step + UPDATES_A_CYCLE
    return recipe.with_settings(
        buffer_size=max(logs.rows, span), learning_starts=0, update_every=UPDATES_A_CYCLE, overlap=False
    )


def _online(settings: Settings, logs: Logs) -> dict[str, object]:
    if logs.rows and getattr(settings, "hindsight", False):
        raise UsageError("'hindsight' cannot relabel a Dataset: give 'demonstrations' as a list of episodes.")
    if settings.start_from is None:
        return {}
    # A policy that a plant may depend on plays no random actions.
    defaults: dict[str, object] = {"learning_starts": 0, "novelty": 0.0, "noise": 0.1}
    if isinstance(settings, QLearning):
        source = RunFolder(settings.start_from)
        # It acts among the actions that its clone finds likely, as that run did.
        closeness = source.settings().get("closeness", 0) if source.description().get("logs") else 0
        defaults |= {"epsilon_start": settings.epsilon, "closeness": closeness}
    return defaults


def _refuse_idle_closeness(settings: Settings, logs: Logs | None) -> None:
    has_use = logs is not None and (logs.rows > 0 or isinstance(settings, QLearning))
    if isinstance(settings, LogSettings) and settings.closeness and not has_use:
        raise UsageError(
            "'closeness' has no effect without a tandem.Dataset, to learn from or as 'demonstrations': "
            "leave it out."
        )

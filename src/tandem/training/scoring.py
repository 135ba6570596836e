"""Scoring a policy on fresh episodes."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tandem.builder.recipe import AlgorithmLike
from tandem.collection.controller import Controller
from tandem.collection.evaluation import Camera, EvaluationLimits, Evaluator, count_cut, cut_after, means
from tandem.envs import user_code
from tandem.envs.factory import EnvFactory
from tandem.errors import UsageError
from tandem.learn.actor import Actor, Weights
from tandem.learn.compilation import require_usual_keys
from tandem.learn.seeds import Stream
from tandem.policy import open_policy
from tandem.process.streams import forgiving_streams
from tandem.process.watchdog import Watchdog
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.settings.objectives import RewardObjective
from tandem.settings.opponents import check_opponent, scoring_opponent
from tandem.settings.storage import JsonObject, not_stored
from tandem.spaces.seating import Seating
from tandem.spaces.spec import Interface
from tandem.storage.folder import RunFolder
from tandem.training.logs.progress import ProgressDisplay
from tandem.training.run import Cost, Scores
from tandem.training.stored_envs import locate, locate_opponents, names_the_same
from tandem.types import Episode

if TYPE_CHECKING:
    from tandem.training.loop import Trainer

logger = logging.getLogger("tandem")

# Outside training there are no finished episodes to go by, and nothing else is kept waiting.
_MOST_DECISIONS = 1_000_000


class Player(NamedTuple):
    """A policy or a user's function. `settings` are for its episodes, in place of its own."""

    acts: Actor | Controller
    weights: Weights | None = None
    settings: Settings | None = None
    seating: Seating | None = None
    sampled: bool = False

    @property
    def interface(self) -> Interface:
        own = self.acts.interface
        return (
            own.playing(self.settings or own.settings).seated(self.seating)
            if self.settings or self.seating
            else own
        )


def score(
    player: Player,
    factory: EnvFactory,
    episodes: int,
    seed: int,
    max_episode_steps: int | None = None,
    trainer: Trainer | None = None,
) -> Scores:
    played = play(player, factory, episodes, seed, max_episode_steps, trainer=trainer)
    return summarize(played, player.interface.rewards.names, cost_limits_of(player.interface.settings))


def seating_for(
    interface: Interface, opponent: object, sampled: bool, folder: RunFolder | None
) -> Seating | None:
    """Against an `opponent`, which is `sampled` if the policy is; or else against the run's own.

    Code that a stored run names is imported only once it has been found outside the run's `folder`.
    """
    check_opponent(opponent, "opponent")
    if opponent is not None:
        return interface.against(opponent, sampled).seating
    opponent = scoring_opponent(interface.settings, interface.spaces.task)
    if interface.settings.is_restored:
        opponent = locate_opponents(opponent, folder)
    return interface.against(opponent).seating


def require_episodes(episodes: object) -> None:
    if isinstance(episodes, bool) or not isinstance(episodes, int) or episodes < 1:
        raise UsageError(f"'episodes' must be a whole number, 1 or more, not {episodes!r}.")


def play(
    player: Player,
    factory: EnvFactory,
    episodes: int,
    seed: int,
    max_episode_steps: int | None = None,
    camera: Camera | None = None,
    trainer: Trainer | None = None,
    first: int = 0,
) -> list[Episode]:
    """Episodes that neither training nor its evaluations have seen. `trainer` is one that is waiting."""
    require_episodes(episodes)
    interface = player.interface
    seed, settings = Settings.decode("seed", seed), interface.settings
    max_episode_steps = Settings.decode("max_episode_steps", max_episode_steps)
    with contextlib.ExitStack() as stack:
        if trainer:
            watchdog, limits = trainer.watchdog, trainer.limits(episodes)
        else:
            stack.enter_context(forgiving_streams())
            watchdog = stack.enter_context(Watchdog(settings.env_timeout))
            display = ProgressDisplay("Playing", 0, 0, settings.progress)
            stack.callback(display.close)
            limits = EvaluationLimits(
                cut_after(_MOST_DECISIONS, settings),
                lambda finished, steps: display.evaluating(finished, episodes, steps),
            )
        if max_episode_steps:
            limits = limits._replace(cut=max_episode_steps)
        if factory.compiled:
            require_usual_keys()
        evaluator = Evaluator(
            player.acts, factory, watchdog.watch, interface=interface, sampled=player.sampled
        )
        played = evaluator.play(player.weights, episodes, seed, Stream.FRESH_EPISODES, limits, first, camera)
    if not max_episode_steps and (count := count_cut(played, limits.cut)):
        logger.warning(
            "%d of the %d episodes had not ended after %s steps, and were cut there. To choose the limit, "
            "give --max-episode-steps (max_episode_steps=).",
            *(count, episodes, f"{limits.cut:,}"),
        )
    return played


def own_factory(actor: Actor, folder: RunFolder, description: JsonObject, env: object = None) -> EnvFactory:
    """Where a stored run is scored: its `eval_env`, or else what it trained on, which `env` may supply."""
    settings, eval_env = actor.settings, actor.settings.eval_env
    if isinstance(eval_env, str):
        found = env if names_the_same(env, eval_env) else locate(eval_env, folder, description, "--env")
        return EnvFactory(found, None, settings)
    if eval_env is not None and not not_stored(eval_env):
        return EnvFactory(eval_env, None, settings)
    if description.get("logs"):
        raise UsageError(
            "This run learnt from logs, and has no environment. Score it on one with --env, or with "
            "tandem.evaluate(run.policy, env); or judge it by other logs with `tandem estimate`."
        )
    if (env is None and description["env"] is None) or not_stored(settings.env_kwargs):
        raise UsageError(
            f"This run's environment was made from Python objects ({description['env_label']}), which a run "
            "does not store. Name it with --env, e.g. --env plant.py:make_env, or in Python repeat the call "
            "of `tandem.train` with resume=True and use the result."
        )
    if env is None:
        env = locate(description["env"], folder, description, "--env")
    return EnvFactory(env, settings.env_kwargs, settings)


def open_for_evaluation(
    dir: str | PathLike[str],
    checkpoint: str | int = "final",
    env: object = None,
    algorithm: AlgorithmLike | None = None,
) -> tuple[Actor, Weights, EnvFactory]:
    """A saved policy, and its own environment unless `env` is another."""
    actor, weights, description = open_policy(dir, checkpoint, algorithm)
    require_objectives(actor.settings)
    if env is None:
        return actor, weights, own_factory(actor, RunFolder(dir), description)
    kwargs = actor.settings.env_kwargs
    if _is_trained_on(env, description) and not not_stored(kwargs):
        return actor, weights, EnvFactory(env, kwargs, actor.settings)
    if kwargs and not names_the_same(env, actor.settings.eval_env):
        logger.warning(
            "%s is made without the env_kwargs that the run gave %s.", env, description["env_label"]
        )
    return actor, weights, EnvFactory(env, None, actor.settings)


def require_objectives(settings: Settings) -> None:
    if missing := [o.name for o in settings.objectives if isinstance(o, RewardObjective) and not_stored(o)]:
        raise UsageError(
            f"The objectives {missing} are your own code, which a run does not store. Pass them again with "
            "--algorithm file.py:config, where config is e.g. tandem.MPO(objectives=[...])."
        )


def _is_trained_on(env: object, description: JsonObject) -> bool:
    if description["env"] is None and isinstance(env, str) and user_code.is_reference(env):
        return env.rpartition(":")[2] == description["env_label"]  # it was passed as a class or function
    return names_the_same(env, description["env"])


def summarize(
    episodes: Sequence[Episode],
    objectives: Sequence[str],
    limits: Mapping[str, float],
    required: bool = False,
) -> Scores:
    """A cost that `info` never had is left out or, if the `limits` are `required`, refused."""
    several = len(objectives) > 1
    names = [f"return/{name}" for name in objectives] if several else ["return"]
    table = np.array([[episode.returns[name] for name in names] for episode in episodes])
    returns = table if several else table[:, 0]
    scores = Scores(
        mean_return=returns.mean(0).tolist(),
        std_return=returns.std(0).tolist(),
        returns=returns.tolist(),
        lengths=[episode.length for episode in episodes],
        means=means(episodes),
    )
    if several:
        scores["objectives"] = list(objectives)
    for name, limit in limits.items():
        if all(name in episode.unseen for episode in episodes):
            fault = f"'cost_limits' names '{name}', but no `info` had it.{episodes[-1].unseen[name]}"
            if required:
                raise UsageError(f"{fault} If that cost is rare, give it as 0 in the other steps.")
            logger.warning("%s Nothing is known of that limit here.", fault)
            del scores["means"][f"cost/{name}"]
            continue
        costs = np.array([episode.info[f"cost/{name}"] for episode in episodes])
        over = float(np.mean(costs > limit))
        cost = Cost(limit=limit, mean=float(costs.mean()), share_over=over, costs=costs.tolist())
        scores.setdefault("limits", {})[name] = cost
    return scores

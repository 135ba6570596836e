"""`tandem.evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, NamedTuple

from tandem.collection.controller import Controller
from tandem.collection.evaluation import Camera
from tandem.envs.factory import EnvFactory
from tandem.errors import UsageError
from tandem.evidence.comparison import paired_differences, worst_episodes
from tandem.evidence.players import Opened, Trained, open_player, with_preference
from tandem.policy import Policy
from tandem.report.output import output_file
from tandem.settings.mixins import cost_limits_of
from tandem.settings.playing import MOST_ITEMS, Playing
from tandem.settings.preferences import Preference
from tandem.spaces.teams import TeamsCodec
from tandem.storage.folder import RunFolder
from tandem.training.run import Scores
from tandem.training.scoring import Player, play, seating_for, summarize
from tandem.types import Array


class Match(NamedTuple):
    """How the episodes are played."""

    opponent: object = None
    sampled: bool = False
    folder: RunFolder | None = None  # the policy's, from which any opponent that it names is found


def evaluate(
    policy: Policy | Callable[..., Any] | str | PathLike[str],
    env: object,
    episodes: int = 100,
    seed: int = 0,
    *,
    baseline: Policy | Callable[..., Any] | str | PathLike[str] | None = None,
    cost_limits: Mapping[str, float] | None = None,
    max_episode_steps: int | None = None,
    plot: str | PathLike[str] | None = None,
    preference: Preference | None = None,
    opponent: object = None,
    sample: bool = False,
) -> Scores:
    """Score a policy, or any controller, on fresh episodes. The same `seed` gives the same episodes to all.

    Args:
        policy: A `Policy`, a run or its folder, or a function from an observation to an action. A class is
            made anew for each episode, and an object's `reset()` is called.
        env: Anything that `tandem.train` takes.
        episodes: How many to play.
        seed: Picks the episodes.
        baseline: Another such, to play the same episodes.
        cost_limits: As the setting; by default the policy's own.
        max_episode_steps: A time limit for the episodes.
        plot: A .png, .svg or .pdf file, for the observations and actions of the policy's worst episode.
        preference: For a `conditioned` policy, as `Policy.act` takes it. A conditioned baseline gets it too.
        opponent: As the setting; by default the one that the policy's own evaluations played.
        sample: Every policy that is given here draws its actions, rather than take the likeliest.

    Returns:
        What `Run.evaluate` does. A baseline adds "baseline", its own scores; "difference", the policy's less
        its own for each return and cost, as "mean", "low" and "high" of a 95% interval; and "worst", the
        numbers of the worst episodes.

    Example:
        def damper(observation):
            return -observation[2]

        scores = tandem.evaluate("runs/pendulum", "Pendulum-v1", episodes=5, baseline=damper)
        print(scores["difference"]["return"])
    """
    player = with_preference(open_player(policy, "policy"), preference)
    factory = EnvFactory(env, None, player.actor.settings if isinstance(player, Trained) else None)
    try:
        match = Match(
            opponent,
            sample,
            RunFolder(policy) if isinstance(player, Trained) and isinstance(policy, str | PathLike) else None,
        )
        return compare(player, factory, episodes, seed, baseline, cost_limits, max_episode_steps, plot, match)
    finally:
        factory.release()


def compare(
    first: Opened,
    factory: EnvFactory,
    episodes: int,
    seed: int,
    baseline: object,
    cost_limits: Mapping[str, float] | None,
    max_episode_steps: int | None,
    plot: str | PathLike[str] | None,
    match: Match,
    camera: Camera | None = None,
) -> Scores:
    """`evaluate`, once its policy and environment are open. `camera` follows the `first` player."""
    path = None if plot is None else output_file(plot, (".png", ".svg", ".pdf"))
    given = [first] if baseline is None else [first, open_player(baseline, "baseline")]
    # Both are scored alike: by the first policy's objectives, limits and time limit.
    known = next((each.actor.settings for each in given if isinstance(each, Trained)), None)
    settings = Playing(max_items=MOST_ITEMS) if known is None else Playing.like(known)
    if cost_limits is not None:
        settings = settings.replace(cost_limits=cost_limits)
    if cost_limits and factory.spaces.several_agents:
        raise UsageError("'cost_limits' is for one agent, and this environment has several: leave it out.")
    preference = first.weights.preference if isinstance(first, Trained) else None
    players = [_player(each, factory, settings, preference) for each in given]
    if len({_scoring(player) for player in players}) > 1:
        raise UsageError(
            "The policy and the baseline were trained on different objectives: score each alone."
        )

    players = _seated(players, match)

    played = [
        play(player, factory, episodes, seed, max_episode_steps, camera if player is players[0] else None)
        for player in players
    ]
    limits, names = cost_limits_of(settings), players[0].interface.rewards.names
    scores, *others = (summarize(each, names, limits, required=cost_limits is not None) for each in played)
    if others:
        scores["worst"], others[0]["worst"] = map(worst_episodes, played)
        differences = paired_differences(*played)
        scores["baseline"] = others[0]
        scores["difference"] = {name: gap for name, gap in differences.items() if name in scores["means"]}
    if path:
        from tandem.report.episode import Trace, write_episode

        number, traces = worst_episodes(played[0])[0], {}
        logs = next(filter(None, (player.interface.spec.logs for player in players)), None)
        for label, player in zip(("policy", "baseline"), players, strict=False):
            traces[label] = trace = Trace(player.interface, logs)
            play(player, factory, 1, seed, max_episode_steps, trace.watch, first=number)
        write_episode(traces, f"Episode {number} of {factory.label}, the policy's worst", path)
    return scores


def _player(given: Opened, factory: EnvFactory, settings: Playing, preference: Array | None) -> Player:
    if not isinstance(given, Trained):
        return Player(Controller(given, factory.spaces, settings))
    actor, weights = given
    weights = weights._replace(preference=preference) if actor.traded_off else weights
    shared = {name: getattr(settings, name) for name in ("cost_limits", "max_episode_steps")}
    return Player(actor, weights, Playing.like(actor.settings).replace(**shared))


def _seated(players: list[Player], match: Match) -> list[Player]:
    """All in the first one's seats."""
    if match.sampled and not any(player.weights for player in players):
        raise UsageError("'sample' draws a policy's actions, and a function gives its own: leave it out.")
    seating = seating_for(players[0].acts.interface, *match)
    for player in players:
        spaces, codec = player.acts.interface.spaces, player.acts.interface.codec
        played = set(spaces.agents).difference(seating.fixed if seating else ())
        if isinstance(codec, TeamsCodec) and (unplayable := played.difference(codec.agents)):
            raise UsageError(
                f"The baseline never learnt to play '{min(unplayable)}', as the policy does here."
            )
    return [player._replace(seating=seating, sampled=match.sampled) for player in players]


def _scoring(player: Player) -> object:
    rewards = player.interface.rewards
    return rewards.names, None if rewards.weights is None else tuple(rewards.weights)

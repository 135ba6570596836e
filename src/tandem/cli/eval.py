"""`tandem eval`."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from tandem.cli.parsing import Parser, flag_value, preference_from, with_negative_numbers
from tandem.envs.rendering import draw_offscreen
from tandem.settings.playing import Playing
from tandem.settings.ppo import PPO
from tandem.storage.folder import RunFolder
from tandem.training.run import Scores


def main(arguments: Sequence[str]) -> None:
    parser = Parser("eval", "Score a run's policy on fresh episodes.")
    parser.add_policy_arguments()
    parser.add_argument(
        "--env", help="another environment than its own (its eval_env, or else what it trained on)"
    )
    parser.add_argument(
        "--episodes",
        type=int,
        metavar="N",
        help="how many (default: 10; 100 with --baseline or an opponent; 1 with --video)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="picks the episodes (default: 0)")
    parser.add_argument("--max-episode-steps", metavar="N", help="a time limit, in place of the run's own")
    parser.add_argument(
        "--baseline", metavar="FILE.py:PID", help="your controller, or another run, to play the same episodes"
    )
    parser.add_argument(
        "--opponent",
        nargs="+",
        metavar="WHO",
        help="who plays the other seats: random, self, a run's folder, FILE.py:FUNCTION, or JSON by seat",
    )
    parser.add_argument(
        "--sample", action="store_true", help="draw the actions, as a game with hidden information needs"
    )
    parser.add_preference()
    parser.add_argument("--cost-limits", metavar="JSON", help="limits to judge by, in place of the run's own")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    parser.add_argument("--plot", metavar="FILE", help="draw the worst episode, as .png, .svg or .pdf")
    parser.add_argument("--video", metavar="FILE", help="film the episodes, as .mp4 or .gif; needs no screen")
    options = parser.parse_args(with_negative_numbers(arguments))
    preference = preference_from(options.preference)
    opponent = options.opponent and flag_value(PPO, "opponent", options.opponent)
    limits = (
        None if options.cost_limits is None else flag_value(Playing, "cost_limits", [options.cost_limits])
    )

    with contextlib.redirect_stdout(sys.stderr):  # environments may print
        if options.video is not None:
            draw_offscreen()
        from tandem.evidence.evaluate import Match, compare
        from tandem.evidence.players import Trained
        from tandem.report.video import Film
        from tandem.training.scoring import open_for_evaluation

        actor, weights, factory = open_for_evaluation(
            options.dir, options.checkpoint, options.env, options.algorithm
        )
        weights = actor.asking_for(weights, preference)
        usual = 1 if options.video else 100 if options.baseline or opponent or actor.interface.seating else 10
        episodes = usual if options.episodes is None else options.episodes
        match = Match(opponent, options.sample, RunFolder(options.dir))
        with contextlib.ExitStack() as stack:
            film = None if options.video is None else stack.enter_context(Film(options.video))
            factory = film.camera_on(factory, actor.settings.action_repeat) if film else factory
            choices = options.seed, options.baseline, limits, options.max_episode_steps, options.plot
            result = compare(
                Trained(actor, weights), factory, episodes, *choices, match, film.watch if film else None
            )
        for path in filter(None, (options.video, options.plot)):
            print(f"Wrote {path}")
    print(json.dumps(result) if options.json else "\n".join(_describe(result)))


def _describe(result: Scores) -> Iterator[str]:
    count = len(result["returns"])
    yield f"Means over {count} episodes:" if count > 1 else "One episode:"
    for name, value in result["means"].items():
        has_spread = name == "return" and "objectives" not in result and count > 1
        yield f"  {name}: {value:.5g}" + (
            f" (standard deviation {result['std_return']:.4g})" if has_spread else ""
        )
    yield from _describe_limits(result, "It")
    if "baseline" in result:
        yield from _describe_baseline(result)


def _describe_limits(result: Scores, subject: str) -> Iterator[str]:
    for name, cost in result.get("limits", {}).items():
        yield (
            f"{subject} {'keeps' if cost['mean'] <= cost['limit'] else 'BREAKS'} the limit of "
            f"{cost['limit']:g} on "
            f"{name}, with a mean of {cost['mean']:.4g}. {cost['share_over']:.0%} of its episodes are over "
            "it."
        )


def _describe_baseline(result: Scores) -> Iterator[str]:
    from tandem.evidence.comparison import LEVEL, in_words, verdict

    baseline = result["baseline"]
    yield f"The baseline on the same episodes, and the policy's difference with a {LEVEL:.0%} interval:"
    for name, difference in result["difference"].items():
        judged = f": {verdict(difference, 'the baseline')}" if name.startswith("return") else ""
        yield f"  {name}: {baseline['means'][name]:.5g}, {in_words(difference, signed=True)}{judged}"
    yield from _describe_limits(baseline, "The baseline")
    yield "The worst episodes of each:"
    for number in dict.fromkeys([*result["worst"], *baseline["worst"]]):
        own, other = (
            ", ".join(f"{x:.5g}" for x in np.ravel(s["returns"][number])) for s in (result, baseline)
        )
        yield f"  episode {number}: policy {own}; baseline {other}"

"""`tandem check`."""

import sys
from collections.abc import Sequence

from tandem.cli.parsing import Parser, flag_value
from tandem.settings.common import Settings


def main(arguments: Sequence[str]) -> None:
    parser = Parser("check", "Play random episodes, and say what was found. Exits 1 if there is a problem.")
    parser.add_argument("env", metavar="ENV", help="an environment's name, or file.py:make_env")
    parser.add_argument("--episodes", type=int, default=5, metavar="N", help="how many (default: 5)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="picks the episodes (default: 0)")
    parser.add_argument("--env-kwargs", default="{}", metavar="JSON", help="arguments for its maker")
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help="a time limit, as in training")
    parser.add_argument(
        "--several-agents",
        nargs="?",
        const="true",
        default="none",
        metavar="BOOL",
        help="whether Tuple spaces are a team's",
    )
    options = parser.parse_args(arguments)
    env_kwargs = flag_value(Settings, "env_kwargs", [options.env_kwargs])
    several_agents = flag_value(Settings, "several_agents", [options.several_agents])

    from tandem.diagnostics.check import check

    findings = check(
        options.env,
        episodes=options.episodes,
        seed=options.seed,
        env_kwargs=env_kwargs,
        max_episode_steps=options.max_episode_steps,
        several_agents=several_agents,
    )
    if findings.problems:
        sys.exit(1)

"""`tandem eval`."""

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Any

from tandem.cli.parsing import Parser


def main(arguments: Sequence[str]) -> None:
    parser = Parser("eval", "Score a run's deterministic policy on fresh episodes.")
    parser.add_policy_arguments()
    parser.add_argument("--env", help="another environment than the one that it was trained on")
    parser.add_argument("--episodes", type=int, default=10, metavar="N", help="how many (default: 10)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="picks the episodes (default: 0)")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    options = parser.parse_args(arguments)

    with contextlib.redirect_stdout(sys.stderr):  # environments may print
        from tandem.api.evaluate import open_for_evaluation, score

        actor, weights, source = open_for_evaluation(
            options.dir, options.checkpoint, options.env, options.algorithm
        )
        result = score(actor, weights, source, options.episodes, options.seed)
    print(json.dumps(result) if options.json else _describe(result))


def _describe(result: dict[str, Any]) -> str:
    lines = [f"Means over {len(result['returns'])} episodes:"]
    for name, value in result["means"].items():
        spread = (
            f" (standard deviation {result['std_return']:.4g})"
            if name == "return" and "objectives" not in result
            else ""
        )
        lines.append(f"  {name}: {value:.5g}{spread}")
    return "\n".join(lines)

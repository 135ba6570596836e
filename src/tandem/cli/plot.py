"""`tandem plot`."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from tandem.cli.parsing import Parser, with_negative_numbers
from tandem.errors import UsageError


def add_reference_point(parser: Parser) -> None:
    parser.add_argument(
        "--ref-point",
        type=float,
        nargs="+",
        metavar="X",
        help="where the hypervolume is measured from (default: a little below the worst returns)",
    )


def add_score_ranges(parser: Parser) -> None:
    parser.add_argument(
        "--score-range",
        nargs=3,
        action="append",
        default=[],
        metavar=("ENV", "LOW", "HIGH"),
        help="the scores that count as 0 and 1 on ENV (default: the lowest and highest logged)",
    )


def score_ranges_from(given: Sequence[Sequence[str]]) -> dict[str, Any]:
    ranges = {env: ends for env, *ends in given}
    if len(ranges) < len(given):
        raise UsageError("--score-range names an environment twice: keep one.")
    return ranges


def main(arguments: Sequence[str]) -> None:
    parser = Parser("plot", "Draw learning curves or a Pareto front, or write a whole report.")
    parser.add_argument("dirs", nargs="+", metavar="DIR", help="runs, or folders that have runs below them")
    parser.add_argument(
        "--metric", nargs="+", action="extend", metavar="KEY", help="what to draw (default: the return)"
    )
    parser.add_argument("--x", choices=["step", "time"], default="step", help="against what (default: step)")
    parser.add_argument(
        "--pareto", action="store_true", help="draw the front of runs with several objectives"
    )
    add_reference_point(parser)
    add_score_ranges(parser)
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=".png, .svg, .pdf, .html for a report, or .json for scores (default: curves.png or front.png)",
    )
    options = parser.parse_intermixed_args(with_negative_numbers(arguments))

    from tandem.report.pareto import Front
    from tandem.report.plot import plot
    from tandem.report.runs import read_runs

    out = options.out or ("front.png" if options.pareto else "curves.png")
    with warnings.catch_warnings(record=True) as caught:
        plot(
            options.dirs,
            metric=options.metric,
            x=options.x,
            pareto=options.pareto,
            ref_point=options.ref_point,
            out=out,
            score_ranges=score_ranges_from(options.score_range),
        )
        if options.pareto:
            front = Front.of(read_runs(options.dirs))
            print(front.describe(front.reference(options.ref_point)))
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"tandem: {message}", file=sys.stderr)
    print(f"Wrote {out}", file=sys.stderr)

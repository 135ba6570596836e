"""`tandem sweep`."""

import json
import shlex
import sys
from collections.abc import Sequence

from tandem.cli.parsing import TrainingParser
from tandem.cli.plot import add_reference_point
from tandem.cli.tables import env_or_logs
from tandem.errors import RunError, UsageError


def main(arguments: Sequence[str]) -> None:
    parser = TrainingParser(
        "sweep", "Train several seeds and settings side by side. Finished runs are skipped."
    )
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="how many, from --seed on (default: 1)"
    )
    parser.add_argument(
        "--vary",
        nargs="+",
        action="extend",
        default=[],
        metavar="SETTING=A,B",
        help="the inside of a JSON list; several form a product (default for mo-mpo: a spread of kl_budgets)",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="runs at a time (default: one for each core)")
    add_reference_point(parser)
    options, settings = parser.parse(arguments)
    vary = _varied(options.vary)
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in arguments if word.startswith("--")}
    settings = {name: value for name, value in settings.items() if name in flags or name not in vary}

    from tandem.sweeps.sweep import sweep

    runs = sweep(
        options.algorithm,
        env_or_logs(options),
        seeds=options.seeds,
        vary=vary,
        out=options.out,
        resume=options.resume,
        jobs=options.jobs,
        ref_point=options.ref_point,
        **settings,
    )
    folder = shlex.quote(str(runs.dir))
    print(f"Compare the runs with: tandem plot {folder} --out report.html", file=sys.stderr)
    if runs.failures:
        raise RunError(
            f"{len(runs.failures)} of {len(runs) + len(runs.failures)} runs failed. "
            f"To try them again, repeat the command with --out {folder} --resume."
        )


def _varied(words: Sequence[str]) -> dict[str, list[object]]:
    vary = {}
    for word in words:
        flag, _, text = word.partition("=")
        name = flag.strip().replace("-", "_")
        if not text.strip():
            raise UsageError(f"--vary takes SETTING=A,B with no spaces, e.g. lr=1e-3,3e-4, not '{word}'.")
        if name in vary:
            raise UsageError(f"--vary names '{name}' twice: give all its values at once.")
        try:
            vary[name] = json.loads(f"[{text}]")
        except json.JSONDecodeError as error:
            if any(mark in text for mark in '[]{}"'):
                raise UsageError(f"--vary {word} is not the inside of a JSON list ({error.msg}).") from None
            vary[name] = text.split(",")  # bare words, such as relu,tanh
    return vary

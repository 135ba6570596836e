"""`tandem sweep`."""

import argparse
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence

from tandem.cli.parsing import TrainingParser
from tandem.cli.plot import add_reference_point, add_score_ranges, score_ranges_from
from tandem.cli.study_file import StudyFile, own_settings
from tandem.cli.tables import env_or_logs
from tandem.errors import RunError, UsageError
from tandem.settings.files import is_settings_file


class _SweepParser(TrainingParser):
    def first_algorithm(self, options: argparse.Namespace) -> str:
        return _listed(options.algorithm)[0]


def main(arguments: Sequence[str]) -> None:
    parser = _SweepParser(
        "sweep",
        "Train several seeds, settings, algorithms and environments side by side. Finished runs are skipped.",
        "ALGO,ALGO ENV,ENV",
        "STUDY.yaml",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="how many, from --seed on (default: 1)")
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
    add_score_ranges(parser)
    is_file = bool(arguments) and not arguments[0].startswith("-") and is_settings_file(arguments[0])
    study = StudyFile.read(arguments[0]) if is_file else None
    if study:
        arguments = [next(iter(study.algorithms)), next(iter(study.envs)), *arguments[1:]]
    options, settings = parser.parse(arguments)
    vary = _varied(options.vary)
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in arguments if word.startswith("--")}
    settings = {name: value for name, value in settings.items() if name in flags or name not in vary}
    if study:
        study = study.giving_way_to({*settings, *vary})
    else:
        study = StudyFile(
            own_settings(_listed(options.algorithm), "ALGO"), own_settings(_listed(options.env), "ENV")
        )
    sources = [env_or_logs(argparse.Namespace(**vars(options) | {"env": name})) for name in study.envs]

    from tandem.sweeps.sweep import sweep

    runs = sweep(
        dict(study.algorithms.items()),
        dict(zip(sources, study.envs.values(), strict=True)),
        seeds=study.seeds if options.seeds is None else options.seeds,
        vary=study.vary | vary,
        out=options.out,
        resume=options.resume,
        jobs=options.jobs,
        ref_point=options.ref_point,
        score_ranges=study.score_ranges | score_ranges_from(options.score_range),
        **study.settings | settings,
    )
    folder = shlex.quote(str(runs.dir))
    if len(study.algorithms) == len(study.envs) == 1:
        print(f"Compare the runs with: tandem plot {folder} --out report.html", file=sys.stderr)
    if runs.failures:
        raise RunError(
            f"{len(runs.failures)} of {len(runs) + len(runs.failures)} runs failed. "
            f"To try them again, repeat the command with --out {folder} --resume."
        )


def _listed(text: str) -> list[str]:
    """Names between commas. A file's name may have one, and so may a game's parameters in brackets."""
    if os.path.isfile(re.sub(r":\w+$", "", text)):  # noqa: PTH113 (a Path raises if the text is long)
        return [text]
    return [name.strip() for name in re.split(r",(?![^(]*\))", text) if name.strip()] or [text]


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

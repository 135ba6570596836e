"""What a sweep writes beside its runs. Each function returns what to tell the user."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tandem.errors import UsageError
from tandem.report.groups import group_runs
from tandem.report.pareto import Front
from tandem.report.runs import read_runs
from tandem.report.study import NoStudy, ScoreRanges, Study
from tandem.storage.files import write_json


def write_front(runs: object, folder: Path, ref_point: Sequence[float] | None) -> str:
    from tandem.report.plot import plot

    saved, picture = read_runs(runs), folder / "front.png"
    try:
        plot(saved, pareto=True, ref_point=ref_point, out=picture)
    except UsageError as error:  # the runs are good all the same
        return f"There is no front. {error}"
    front = Front.of(saved)
    return f"{front.describe(front.reference(ref_point))}\nIt is drawn in {picture}"


def write_report(runs: object, folder: Path, score_ranges: ScoreRanges | None) -> str:
    from tandem.report.plot import plot

    saved, page, scores = read_runs(runs), folder / "report.html", folder / "scores.json"
    groups = group_runs(saved)
    # A task whose runs all failed has no use for its range.
    ranges = {env: ends for env, ends in (score_ranges or {}).items() if env in {g.env for g in groups}}
    try:
        study = Study.of(groups, ranges)
        write_json(scores, study.to_json())
        verdict = study.verdict()
    except NoStudy as error:
        scores.unlink(missing_ok=True)  # an earlier command's
        verdict, ranges = [f"There is no verdict. {error}"], {}
    try:
        plot(saved, out=page, score_ranges=ranges)
    except UsageError as error:
        return f"There is no report. {error}"
    return "\n".join([*verdict, f"The report is {page}"])

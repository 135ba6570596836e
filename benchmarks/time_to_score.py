"""Seconds from starting a command to a good policy, for `compare.py`. `peers/race.py` has the tasks."""

import json
import statistics
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import peers
from peers import race

ENVIRONMENTS = {"tandem": None, "rltools": "rltools", "sbx": "sb3"}


def curve(
    library: str, task: str, seed: int, cache: Path, tries: int = 1000, source: Path | None = None
) -> list[dict[str, float]]:
    """`cache` holds whatever the library compiles. `source` is a folder to import it from."""
    python = peers.python_of(ENVIRONMENTS[library]) if ENVIRONMENTS[library] else sys.executable
    # An installed library has bytecode. A source folder gets it in its first run, if Python may write it.
    variables = {"XDG_CACHE_HOME": str(cache), "TMPDIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    if source:
        variables["PYTHONPATH"] = str(source)
    output = peers.output_of([python, race.__file__, library, task, seed, tries, time.time()], variables)
    rows = [json.loads(line) for line in output.splitlines() if line.startswith('{"steps"')]
    return [{name: round(value, 2) for name, value in row.items()} for row in rows]


def cold_start(library: str, task: str, cache: Path) -> dict[str, float]:
    """Seconds to the fifth evaluation, by which all is compiled: with an empty `cache`, and then again."""
    cold, warm = (curve(library, task, 0, cache, tries=5)[-1]["seconds"] for _ in range(2))
    return {"cold": cold, "warm": warm}


def seconds_to_score(task: str, rows: list[dict[str, float]]) -> float:
    return rows[-1]["seconds"] if rows[-1]["score"] >= race.TASKS[task].score else float("inf")


def _in_words(seconds: float) -> str:
    return "not reached" if seconds == float("inf") else f"{seconds:.1f}"


def curves_of(results: Mapping[str, Any], task: str, library: str) -> list[list[dict[str, float]]]:
    return [own["curve"] for key, own in results.items() if key.startswith(f"{task}/{library}/seed")]


def table(results: Mapping[str, Any]) -> Iterator[str]:
    yield "| Task | Library | Seconds, by seed | Median | Steps, by seed | A cold cache adds |"
    yield "|---|---|---|---|---|---|"
    for task in race.TASKS:
        for library in ENVIRONMENTS:
            start, curves = results.get(f"{task}/{library}/start", {}), curves_of(results, task, library)
            if "unavailable" in start:
                yield f"| {task} | {library} | not run: {start['unavailable']} | | | |"
            elif curves:
                seconds = [seconds_to_score(task, rows) for rows in curves]
                cells = [
                    ", ".join(map(_in_words, seconds)),
                    _in_words(statistics.median(seconds)),
                    ", ".join(f"{rows[-1]['steps'] / 1000:.1f}k" for rows in curves),
                    f"{start['cold'] - start['warm']:.1f} s",
                ]
                yield f"| {task} | {library} | {' | '.join(cells)} |"


def draw(results: Mapping[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    tasks = [task for task in race.TASKS if curves_of(results, task, "tandem")]
    figure = Figure((3.6 * len(tasks), 3), layout="constrained")
    for task, axes in zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True):
        for colour, library in enumerate(ENVIRONMENTS):
            for seed, rows in enumerate(curves_of(results, task, library)):
                points = ([row[name] for row in rows] for name in ("seconds", "score"))
                axes.plot(*points, f"C{colour}", linewidth=1, label=None if seed else library)
        axes.axhline(race.TASKS[task].score, color="grey", linestyle=":")
        axes.set(title=task, xlabel="seconds", ylabel="return", xlim=(0, None))
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)

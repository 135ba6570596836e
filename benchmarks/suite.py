"""Scores for the steps spent, on hard tasks. Stop it at any time: the same command goes on from there.

python benchmarks/suite.py rare classic --jobs 2    # run these groups, or all if none is named
python benchmarks/suite.py --report                 # print the tables, and draw the curves
"""

import argparse
import concurrent.futures
import fnmatch
import hashlib
import json
import os
import queue
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import platformdirs
import suite_report
from common import RESULTS, record, recorded
from suite_cases import GROUPS, Case

import tandem
from tandem.builder.recipe import Recipe
from tandem.settings.storage import to_json
from tandem.storage.migrations import ADDED_SETTINGS

UNFINISHED = platformdirs.user_cache_path("tandem-suite")
CASES = {case.key: case for cases in GROUPS.values() for case in cases}


def fingerprint(case: Case) -> str:
    """Of the settings that bear on learning, so that a result from another preset is run again.

    A new setting that is off makes no difference. Nor does a change to the code, or to a default that
    follows from the environment: after one of those, delete the results that it bears on.
    """
    chosen = Recipe.of(case.algorithm, case.all_settings).settings
    settings = {
        name: value
        for name, value in to_json(chosen).items()
        if name not in chosen.marked("resumable") and (name, value) not in ADDED_SETTINGS.items()
    }
    return hashlib.sha256(json.dumps([case.key, settings], sort_keys=True).encode()).hexdigest()[:12]


def current_results() -> dict[str, Any]:
    results = recorded("suite")
    return {
        key: results[key]
        for key, case in CASES.items()
        if key in results and results[key]["settings"] == fingerprint(case)
    }


def train(case: Case) -> dict[str, Any]:
    """Train, or go on from the last checkpoint, and score the final policy on 20 fresh episodes."""
    out = UNFINISHED / fingerprint(case)
    resumed, started = out.exists(), time.process_time()
    run = tandem.train(case.algorithm, case.env, out=out, resume=True, **case.all_settings)
    seconds = None if resumed else round(time.process_time() - started)
    means = run.evaluate(episodes=20)["means"]
    curve = [[row["step"], round(row["eval/return"], 2)] for row in run.metrics if "eval/return" in row]
    shutil.rmtree(out)
    scores = {name: round(value, 4) for name, value in means.items()}
    return {"settings": fingerprint(case), "scores": scores, "cpu_seconds": seconds, "curve": curve}


def run_all(cases: list[Case], jobs: int) -> None:
    """Each run has a process and a core of its own."""
    cores: queue.Queue[int] = queue.Queue()
    for core in sorted(os.sched_getaffinity(0))[:jobs]:
        cores.put(core)

    def run_one(case: Case) -> dict[str, Any]:
        core = cores.get()
        try:
            command = ["taskset", "-c", str(core), sys.executable, str(Path(__file__)), "--one", case.key]
            return json.loads(subprocess.check_output(command).splitlines()[-1])
        finally:
            cores.put(core)

    pool = concurrent.futures.ThreadPoolExecutor(cores.qsize())
    try:
        running = {pool.submit(run_one, case): case for case in cases}
        for done in concurrent.futures.as_completed(running):
            record("suite", running[done].key, done.result())
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help=f"some of: {', '.join(GROUPS)}")
    parser.add_argument("--only", default="*", help="a pattern of the runs, such as '*hopper*seed=0'")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--report", action="store_true", help="run nothing")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(train(CASES[options.one])))
        return
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}. Choose from {', '.join(GROUPS)}.")
    groups = options.groups or list(GROUPS)
    if not options.report:
        done = current_results()
        wanted = {case.key: case for group in groups for case in GROUPS[group] if case.key not in done}
        cases = [wanted[key] for key in fnmatch.filter(wanted, options.only)]
        run_all(sorted(cases, key=lambda case: case.seed), options.jobs)  # so that any part is a fair sample
    results = current_results()
    for group in groups:
        print(f"\n{group}\n", *suite_report.table(GROUPS[group], results), sep="\n")
    suite_report.draw(results, RESULTS / "suite.png")


if __name__ == "__main__":
    main()

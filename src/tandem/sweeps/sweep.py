"""`tandem.sweep`: algorithms × environments × settings × seeds, side by side on the machine's cores."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from tandem.builder.recipe import AlgorithmLike, Recipe
from tandem.errors import RunError, UsageError, import_extra, naming
from tandem.process.interrupts import Interrupts
from tandem.process.streams import forgiving_streams
from tandem.report.groups import task_name
from tandem.report.study import checked_ranges
from tandem.settings.mpo import MPO
from tandem.settings.objectives import QValueObjective
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.sweeps.plan import (
    algorithm_name,
    entries_of,
    env_name,
    pairings,
    planned,
    seeds_of,
    spread_preferences,
    variants_of,
)
from tandem.sweeps.pool import Pool, Task, core_allowance
from tandem.sweeps.results import write_front, write_report
from tandem.sweeps.tasks import Job
from tandem.training.front_measures import reference_point
from tandem.training.logs.progress import ProgressDisplay
from tandem.training.run import Run

LOG_FILE = "output.log"


class Sweep(list[Run]):
    """The runs that did not fail. `failures` gives the reason for each of the others, by its folder."""

    def __init__(self, runs: Iterable[Run], dir: Path, failures: Mapping[Path, str]) -> None:
        super().__init__(runs)
        self.dir, self.failures = dir, dict(failures)


def sweep(
    algorithm: AlgorithmLike | Sequence[AlgorithmLike] | Mapping[AlgorithmLike, Mapping[str, object]],
    env: object,
    *,
    seeds: int | Sequence[int] = 1,
    vary: Mapping[str, Sequence[object]] | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    jobs: int | None = None,
    ref_point: Sequence[float] | None = None,
    callback: Callable[[Run, MetricsRow], None] | None = None,
    score_ranges: Mapping[str, Sequence[float]] | None = None,
    **settings: object,
) -> Sweep:
    """Train every seed with every combination of settings, several runs at a time.

    A run that fails stops no other. Runs with several objectives end with their front. Several algorithms
    or environments end with a verdict, `report.html` and `scores.json`.

    Args:
        algorithm: As for `train`; or a list of them, or a dict that gives each one settings of its own.
        env: Likewise, but not an instance.
        seeds: How many, from the setting `seed` on; or the seeds themselves.
        vary: A list of values for each setting to vary. With mo-mpo and none of this, `kl_budgets` and
            `conditioned`, KL budgets are spread.
        out: The folder in which each run gets one. Finished runs in it are skipped.
        resume: Continue unfinished runs too.
        jobs: Runs at a time; by default one for each core.
        ref_point: Where a front's hypervolume is measured from.
        callback: As for `train`. It is called in each run's own process.
        score_ranges: For the report, the scores that count as 0 and 1, by environment.
        **settings: Those that all the runs share.

    Returns:
        A list of the runs that did not fail, with the sweep's `dir`, and `failures` by folder.

    Example:
        runs = tandem.sweep("ppo", "CartPole-v1", seeds=2, vary={"lr": [1e-3, 3e-3]}, steps=50_000)
    """
    algorithms = entries_of(algorithm, "algorithm", algorithm_name)
    envs = entries_of(env, "environment", env_name)
    bases = pairings(algorithms, envs, settings, callback)
    is_study = len(bases) > 1
    variants = _variants(bases, vary or {})
    # Read from a variant, as a setting may be valid only beside one that is varied.
    each = [job.recipe.settings for job in variants.values()]
    common, chosen = each[0], seeds_of(seeds, each[0].seed)
    spread_from = None
    if (
        isinstance(common, MPO)
        and common.multi_objective
        and not (common.kl_budgets or common.conditioned or vary or is_study)
    ):
        spread_from = common.epsilon
    if jobs is not None and (isinstance(jobs, bool) or not isinstance(jobs, int) or jobs < 1):
        raise UsageError(f"'jobs' must be a whole number, 1 or more, not {jobs!r}.")
    if score_ranges and not is_study:
        raise UsageError("Score ranges are for several algorithms or environments: leave them out.")
    if ref_point is not None and len(envs) > 1:
        raise UsageError("A reference point belongs to one environment's front: leave it out.")
    size = jobs or max(1, core_allowance() // (1 + max(own.workers for own in each)))

    def say(text: str) -> None:
        if common.progress:
            print(text, file=sys.stderr, flush=True)  # looked up each time, since a bar replaces it

    # Not cut down to the runs that are left, so that a resumed run gets as many cores as it had.
    size = size if spread_from else min(size, len(variants) * len(chosen))
    if out is not None and not spread_from:
        _unfinished(planned(variants, chosen, RunFolder(out)), resume)  # refuse without a wait
    # A signal takes effect last of all, when the runs have written their checkpoints.
    with Interrupts() as interrupts, forgiving_streams(), contextlib.ExitStack() as stack:
        pool = stack.enter_context(Pool(size, lambda: interrupts.received is not None))
        objectives, labels = _check(pool, list(variants.values()), ref_point, is_study)
        checked_ranges(score_ranges, {*map(task_name, labels)})
        if spread_from:
            count = len(objectives) + sum(isinstance(o, QValueObjective) for o in common.objectives)
            variants = _variants(bases, {"kl_budgets": spread_preferences(count, spread_from)})
        title = ["study"] if is_study else ["sweep", Recipe.of(algorithms[0].value).name, *labels]
        root = RunFolder.fresh(*title) if out is None else RunFolder(out)
        plan = planned(variants, chosen, root)
        todo = _unfinished(plan, resume)
        root.lock()
        stack.callback(root.unlock)
        say(f"{root.path}: {len(todo)} of {len(plan)} runs to train, up to {size} at a time.")
        interrupts.listen()
        failures = _train(pool, todo, say, common.progress)
    if interrupts.received is not None:  # the user's own handler has had the signal, and returned
        raise RunError("The sweep was interrupted. Continue it with --resume (resume=True).")
    if len(failures) == len(plan):
        raise RunError(f"Every run failed. The first: {next(iter(failures.values()))}")
    runs = [Run(path, job.recipe, job.env) for path, job in plan.items() if path not in failures]
    result = Sweep(runs, root.path, failures)
    with forgiving_streams():
        if len(objectives) > 1 and len(envs) == 1:
            say(write_front(result, root.path, ref_point))
        if is_study:
            # With the runs that failed, so that the verdict owns up to them.
            begun = [path for path in plan if RunFolder(path).holds_run]
            say(write_report(begun, root.path, score_ranges))
    return result


def _variants(bases: Mapping[str, Job], vary: Mapping[str, Sequence[object]]) -> dict[tuple[str, str], Job]:
    jobs = {}
    for pairing, base in bases.items():
        with naming(algorithm_name(base.algorithm)) if len(bases) > 1 else contextlib.nullcontext():
            for name, variant in variants_of(vary, base).items():
                jobs[pairing, name] = base.with_settings(**variant)
    return jobs


def _unfinished(plan: Mapping[Path, Job], resume: bool) -> dict[Path, Job]:
    """The jobs that have steps left. A folder that holds a run with other settings is refused."""
    todo = {}
    for path, job in plan.items():
        folder = RunFolder(path)
        if folder.holds_run:
            job.require_same(folder)
        if not folder.finished(job.recipe.settings.steps):
            if folder.holds_run and not resume:
                raise UsageError(
                    f"{path} holds an unfinished run. Continue it with --resume (resume=True), "
                    "or choose another --out."
                )
            todo[path] = job
    return todo


def _check(
    pool: Pool, jobs: Sequence[Job], ref_point: Sequence[float] | None, is_study: bool
) -> tuple[Sequence[str], list[str]]:
    """Try each job against its environment. Returns the rewards' names, and the environments' labels."""
    objectives: Sequence[str] = ()
    labels, errors = {}, []
    # Repeated up to the pool's size, so that all its processes import their libraries at the same time.
    tried = [jobs[index % len(jobs)] for index in range(max(len(jobs), pool.size))]
    for index, kind, value in pool.run([Task(job.check) for job in tried]):
        job = tried[index]
        if kind == "refused":
            raise UsageError(f"{job.recipe.name} on {job.task}: {value}" if is_study else value)
        if kind == "failed":  # not a mistake in the call, so only the runs that it concerns will fail
            errors.append(value)
        if kind == "done":
            objectives, labels[job.task] = value
            if len(objectives) > 1:
                import_extra("moocore", "multi-objective")
            if ref_point is not None and len(objectives) < 2:
                raise UsageError("A reference point needs several objectives, and these runs have one.")
            if ref_point is not None:
                reference_point(ref_point, objectives)
    if len(errors) == len(tried):
        raise RunError(f"No run can start. {errors[0]}")
    return objectives, list(labels.values())


def _train(
    pool: Pool, todo: Mapping[Path, Job], say: Callable[[str], object], progress: bool
) -> dict[Path, str]:
    """Returns why each run that failed did."""
    paths, steps, failures, ended = list(todo), [0] * len(todo), {}, 0
    totals = [job.recipe.settings.steps for job in todo.values()]
    tasks = [Task(functools.partial(job.train, path), path / LOG_FILE) for path, job in todo.items()]
    with contextlib.closing(ProgressDisplay("sweep", 0, sum(totals), progress and bool(todo))) as display:
        for index, kind, value in pool.run(tasks):
            begun = any(steps)
            steps[index] = 0 if kind == "started" else value if kind == "progress" else totals[index]
            display.advance(sum(map(min, steps, totals)), compiled=not begun)
            if kind in ("started", "progress"):
                continue
            ended += 1
            heading = f"[{ended}/{len(todo)}] {paths[index].name}"
            if kind == "done":
                say(f"{heading}: trained for {value:,} steps.")
            else:
                failures[paths[index]] = value
                print(f"{heading} failed. {value}\n  Its output is in {tasks[index].log}", file=sys.stderr)
    return failures

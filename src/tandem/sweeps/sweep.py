"""`tandem.sweep`: seeds × varied settings, side by side on the machine's cores."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from tandem.builder.recipe import AlgorithmLike, Recipe
from tandem.errors import RunError, UsageError, import_extra
from tandem.process.interrupts import Interrupts
from tandem.process.streams import forgiving_streams
from tandem.report.pareto import Front
from tandem.report.runs import read_runs
from tandem.settings.mpo import MPO
from tandem.settings.objectives import QValueObjective
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.sweeps.plan import seeds_of, spread_preferences, variants_of
from tandem.sweeps.pool import Pool, Task, core_allowance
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
    algorithm: AlgorithmLike,
    env: object,
    *,
    seeds: int | Sequence[int] = 1,
    vary: Mapping[str, Sequence[object]] | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    jobs: int | None = None,
    ref_point: Sequence[float] | None = None,
    callback: Callable[[Run, MetricsRow], None] | None = None,
    **settings: object,
) -> Sweep:
    """Train every seed with every combination of settings, several runs at a time.

    A run that fails stops no other. Runs with several objectives end with their front.

    Args:
        algorithm: As for `train`.
        env: As for `train`, but not an instance.
        seeds: How many, from the setting `seed` on; or the seeds themselves.
        vary: A list of values for each setting to vary. With mo-mpo and none of this, `kl_budgets` and
            `conditioned`, KL budgets are spread.
        out: The folder in which each run gets one. Finished runs in it are skipped.
        resume: Continue unfinished runs too.
        jobs: Runs at a time; by default one for each core.
        ref_point: Where a front's hypervolume is measured from.
        callback: As for `train`. It is called in each run's own process.
        **settings: Those that all the runs share.

    Returns:
        A list of the runs that did not fail, with the sweep's `dir`, and `failures` by folder.

    Example:
        runs = tandem.sweep("ppo", "CartPole-v1", seeds=2, vary={"lr": [1e-3, 3e-3]}, steps=50_000)
    """
    base = Job(algorithm, env, settings, callback)
    # Read from the first variant, as a setting may be valid only beside one that is varied.
    variants = variants_of(vary or {}, base)
    common = base.with_settings(**next(iter(variants.values()))).recipe.settings
    chosen = seeds_of(seeds, common.seed)
    spread_from = None
    if (
        isinstance(common, MPO)
        and common.multi_objective
        and not (common.kl_budgets or common.conditioned or vary)
    ):
        spread_from = common.epsilon
    if jobs is not None and (isinstance(jobs, bool) or not isinstance(jobs, int) or jobs < 1):
        raise UsageError(f"'jobs' must be a whole number, 1 or more, not {jobs!r}.")
    size = jobs or max(1, core_allowance() // (1 + common.workers))

    def say(text: str) -> None:
        if common.progress:
            print(text, file=sys.stderr, flush=True)  # looked up each time, since a bar replaces it

    # Not cut down to the runs that are left, so that a resumed run gets as many cores as it had.
    size = size if spread_from else min(size, len(variants) * len(chosen))
    if out is not None and not spread_from:
        _unfinished(_planned(base, variants, chosen, RunFolder(out)), resume)  # refuse without a wait
    # A signal takes effect last of all, when the runs have written their checkpoints.
    with Interrupts() as interrupts, forgiving_streams(), contextlib.ExitStack() as stack:
        pool = stack.enter_context(Pool(size, lambda: interrupts.received is not None))
        objectives, label = _check(
            pool, [base.with_settings(**variant) for variant in variants.values()], ref_point
        )
        if spread_from:
            count = len(objectives) + sum(isinstance(o, QValueObjective) for o in common.objectives)
            variants = variants_of({"kl_budgets": spread_preferences(count, spread_from)}, base)
        root = RunFolder.fresh("sweep", Recipe.of(algorithm).name, label) if out is None else RunFolder(out)
        plan = _planned(base, variants, chosen, root)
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
    runs = [Run(path, job.recipe, env) for path, job in plan.items() if path not in failures]
    result = Sweep(runs, root.path, failures)
    if len(objectives) > 1:
        with forgiving_streams():
            _show_front(result, ref_point, say)
    return result


def _planned(
    base: Job, variants: Mapping[str, Mapping[str, object]], seeds: Sequence[int], root: RunFolder
) -> dict[Path, Job]:
    """Seed by seed, so that a sweep that is cut short has tried every variant."""
    if root.holds_run:
        raise UsageError(f"{root.path} holds a single run: give the sweep another --out.")
    return {
        root.path / f"{name},seed={seed}".lstrip(","): base.with_settings(**variant, seed=seed)
        for seed in seeds
        for name, variant in variants.items()
    }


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


def _check(pool: Pool, jobs: Sequence[Job], ref_point: Sequence[float] | None) -> tuple[Sequence[str], str]:
    """Try each variant against the environment. Returns the rewards' names and the environment's label."""
    found: tuple[Sequence[str], str] = ((), "")
    errors = []
    # Repeated up to the pool's size, so that all its processes import their libraries at the same time.
    tasks = [Task(jobs[index % len(jobs)].check) for index in range(max(len(jobs), pool.size))]
    for event in pool.run(tasks):
        if event.kind == "refused":
            raise UsageError(event.value)
        if event.kind == "failed":  # not a mistake in the call, so only the runs that it concerns will fail
            errors.append(event.value)
        if event.kind == "done":
            found = event.value
            if len(found[0]) > 1:
                import_extra("moocore", "multi-objective")
            if ref_point is not None and len(found[0]) < 2:
                raise UsageError("A reference point needs several objectives, and these runs have one.")
            if ref_point is not None:
                reference_point(ref_point, found[0])
    if len(errors) == len(tasks):
        raise RunError(f"No run can start. {errors[0]}")
    return found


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


def _show_front(runs: Sweep, ref_point: Sequence[float] | None, say: Callable[[str], object]) -> None:
    from tandem.report.plot import plot

    saved = read_runs(runs)
    try:
        picture = runs.dir / "front.png"
        plot(saved, pareto=True, ref_point=ref_point, out=picture)
    except UsageError as error:  # the runs are good all the same
        say(f"There is no front. {error}")
        return
    front = Front.of(saved)
    say(f"{front.describe(front.reference(ref_point))}\nIt is drawn in {picture}")

"""Which runs a sweep is made of, and what their folders are called."""

from __future__ import annotations

import collections
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tandem.builder.recipe import AlgorithmLike, Recipe
from tandem.errors import UsageError
from tandem.report.groups import task_name
from tandem.settings.common import Settings
from tandem.settings.storage import code_name, to_json
from tandem.storage.folder import RunFolder
from tandem.sweeps.tasks import Job

# Close together near 1, since objectives in direct conflict balance only at nearly equal budgets.
_SHARES = (1.0, 0.9, 0.75, 0.5, 0.01)
_LONGEST_NAME = 100
_LONGEST_ENTRY = 50  # so that a folder's whole name fits in 255 bytes


class Entry(NamedTuple):
    """One of a sweep's algorithms or environments."""

    name: str
    value: Any
    settings: Mapping[str, object]  # its own


def entries_of(given: Any, kind: str, name_of: Callable[[Any], str]) -> list[Entry]:
    """From one, a list of them, or a dict that gives each one's own settings."""
    # Exactly these types: a subclass may be an environment.
    if type(given) is dict:
        pairs = list(given.items())
    else:
        pairs = [(value, None) for value in (given if type(given) in (list, tuple) else [given])]
    if not pairs:
        raise UsageError(f"A sweep needs at least one {kind}.")
    entries = [Entry(name_of(value), value, {} if own is None else own) for value, own in pairs]
    for name, _, own in entries:
        if not isinstance(own, Mapping) or "seed" in own:
            raise UsageError(
                f"The {kind} '{name}' has {own!r:.80}: give settings by name, other than 'seed'."
            )
        if sum(_safe(other.name) == _safe(name) for other in entries) > 1:
            raise UsageError(
                f"The {kind} '{name}' is given twice. Give each once, give functions different names, "
                "and use 'vary' for different settings."
            )
    return entries


def algorithm_name(algorithm: AlgorithmLike) -> str:
    return Recipe.of(algorithm).name.rpartition(".")[2]


def env_name(env: object) -> str:
    if isinstance(env, str):
        return task_name(env)
    return getattr(env, "_label", None) or code_name(env).rpartition(".")[2]


def pairings(
    algorithms: Sequence[Entry],
    envs: Sequence[Entry],
    settings: Mapping[str, object],
    callback: Callable[..., None] | None,
) -> dict[str, Job]:
    """Each algorithm on each environment, by what its runs' folders start with."""
    jobs = {}
    for env, algorithm in itertools.product(envs, algorithms):
        if both := sorted(env.settings.keys() & algorithm.settings.keys()):
            raise UsageError(f"'{both[0]}' is set for both {algorithm.name} and {env.name}: keep one.")
        own = {**settings, **env.settings, **algorithm.settings}
        name = f"algorithm={_safe(algorithm.name)},env={_safe(env.name)}"
        jobs[name] = Job(algorithm.value, env.value, own, callback, env.name)
    return jobs


def planned(jobs: Mapping[tuple[str, str], Job], seeds: Sequence[int], root: RunFolder) -> dict[Path, Job]:
    """`jobs` are keyed by pairing and variant. Seed by seed, so that a sweep cut short has tried them all."""
    if root.holds_run:
        raise UsageError(f"{root.path} holds a single run: give the sweep another --out.")
    several, plan = len({pairing for pairing, _ in jobs}) > 1, {}
    for seed, ((pairing, variant), job) in itertools.product(seeds, jobs.items()):
        short = root.path / f"{variant},seed={seed}".lstrip(",")
        long = root.path / f"{pairing},{short.name}"
        # A sweep may gain or lose algorithms and environments between commands, and keeps its runs.
        is_long = long.is_dir() or (several and not _holds(RunFolder(short), job))
        plan[long if is_long else short] = job.with_settings(seed=seed)
    return plan


def _holds(folder: RunFolder, job: Job) -> bool:
    if not folder.holds_run:
        return False
    about = folder.description()
    same_env = task_name(about["env_label"]) == job.task or about["env_label"].endswith(f".{job.task}")
    return same_env and about["algorithm"] == job.recipe.name


def seeds_of(seeds: Any, first: int) -> list[int]:
    """A count of seeds from `first` on, or the seeds themselves."""
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        chosen = [Settings.decode("seed", seed) for seed in seeds]
    else:
        whole = hasattr(seeds, "__index__") and not isinstance(seeds, bool)
        chosen = [Settings.decode("seed", first + offset) for offset in range(seeds)] if whole else []
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError(
            f"'seeds' must be a count, 1 or more, or a list of different seeds, not {seeds!r:.80}."
        )
    return chosen


def variants_of(vary: object, base: Job) -> dict[str, dict[str, object]]:
    """Every combination of the varied settings, by the name that its runs' folders start with."""
    if not isinstance(vary, Mapping):
        raise UsageError("'vary' must be a dict of lists, e.g. vary={'lr': [1e-3, 3e-4]}.")
    choices = {name: _values(name, values, base) for name, values in vary.items()}
    variants = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    names = [_name(variant, base.with_settings(**variant).recipe.settings) for variant in variants]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise UsageError(
            f"'vary' gives {repeated[0]} twice. Give each value once, and give functions different names."
        )
    return dict(zip(names, variants, strict=True))


def spread_preferences(objectives: int, epsilon: float) -> list[tuple[float, ...]]:
    """Equal KL budgets, and for each objective in turn `epsilon` for it and ever less for the others."""
    budgets = [
        tuple(epsilon if k == favourite else float(f"{epsilon * share:.3g}") for k in range(objectives))
        for favourite in range(objectives)
        for share in _SHARES
    ]
    return sorted(set(budgets), reverse=True)


def _values(name: str, values: object, base: Job) -> list[object]:
    if name == "seed":
        raise UsageError("Seeds are not varied like settings: give their number with --seeds (seeds=).")
    if name in base.settings:
        raise UsageError(f"'{name}' is both set and varied: keep one.")
    listed = [] if isinstance(values, str | Mapping) or not isinstance(values, Iterable) else list(values)
    if not listed:
        raise UsageError(f"To vary '{name}', give a list of its values, not {values!r:.80}.")
    return listed


def _name(varied: Iterable[str], settings: Settings) -> str:
    """Safe in any file system and shell. A digest stands for whatever had to be dropped."""
    stored = to_json(settings)
    text = ",".join(f"{name}={_word(stored[name])}" for name in sorted(varied))
    safe = _safe(text, _LONGEST_NAME)
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _safe(text: str, longest: int = _LONGEST_ENTRY) -> str:
    return re.sub(r"[^a-z0-9_.,=+-]+", "-", text.lower())[:longest]


def _word(value: object) -> str:
    if isinstance(value, Mapping):
        return "_".join(f"{key}-{_word(item)}" for key, item in sorted(value.items()))
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "_".join(map(_word, value))
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)

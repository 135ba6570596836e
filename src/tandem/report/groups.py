"""Which runs are seeds of one experiment, and the few words that tell the experiments apart."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tandem.report.runs import in_natural_order, short_names
from tandem.settings.common import Settings
from tandem.training.run import Run

T = TypeVar("T")

PREFERENCES = ("kl_budgets", "reward_weights")
# A run's length, its logs and its hardware part runs only where seeds alone would not.
_INCIDENTAL = {*Settings.marked("resumable"), "schedule_steps"}
_MOST_SETTINGS_IN_A_LABEL = 3
_ABSENT = "–"


class Group(NamedTuple):
    label: str
    env: str
    runs: list[Run]


def shown(value: object) -> str:
    """A setting's value as a person would write it."""
    if isinstance(value, Mapping) and "python" in value:
        return str(value.get("name", value["python"]))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)


def facts(run: Run) -> dict[str, str]:
    """The algorithm, the environment and every setting, as text."""
    settings = dict(run.settings)
    arguments = settings.pop("env_kwargs", None) or {}
    return {
        "algorithm": run.description["algorithm"],
        **({"code": _code(run)} if run.description.get("family") is None else {}),
        "env": env_name(run),
        **{name: shown(value) for name, value in settings.items()},
        **{f"env_kwargs.{name}": shown(value) for name, value in arguments.items()},
    }


def _code(run: Run) -> str:
    """Which of the user's own algorithms this is, since most are called `build`."""
    if source := run.description.get("source"):
        return f"{source['file']}@{source['digest']}".removeprefix("@")
    # Runs that did not record it are told apart by their losses.
    return shown(sorted(name.removeprefix("loss/") for name in run.metric_names if name.startswith("loss/")))


def env_name(run: Run) -> str:
    return task_name(run.description["env_label"])


def task_name(label: str) -> str:
    """Without the folders of a file.py:make_env, which vary from machine to machine."""
    return label.replace("\\", "/").rpartition("/")[2] if ".py:" in label else label


def differing(tables: Collection[Mapping[str, str]]) -> list[str]:
    """The names whose values are not the same in all the tables."""
    names = dict.fromkeys(name for table in tables for name in table)
    return [name for name in names if len({table.get(name, _ABSENT) for table in tables}) > 1]


def group_runs(runs: Sequence[Run], pooled: Collection[str] = ()) -> list[Group]:
    """Runs that differ only in their seeds, and in the `pooled` settings, form a group."""
    tables = {run: facts(run) for run in runs}
    for run, name in short_names(runs).items():
        tables[run]["folder"] = name.replace("\\", "/").partition("/")[0]
    replicates = ["seed", *pooled]
    apart = [name for name in differing(tables.values()) if name not in replicates]
    names = [name for name in apart if name not in _INCIDENTAL and name != "folder"]

    def kinds(names: Sequence[str]) -> list[list[Run]]:
        return _partition(runs, lambda run: tuple(tables[run].get(name) for name in names))

    # One seed twice is not two samples: something else must tell those runs apart.
    for name in apart:
        if len(kinds([*names, *replicates, name])) > len(kinds([*names, *replicates])):
            names.append(name)

    groups = kinds(names)
    labels = _labels([tables[group[0]] for group in groups], names)
    named = [
        Group(label, tables[group[0]]["env"], group) for label, group in zip(labels, groups, strict=True)
    ]
    return sorted(named, key=lambda group: in_natural_order(f"{group.env} {group.label}"))


def _labels(tables: Sequence[Mapping[str, str]], names: Sequence[str]) -> list[str]:
    """An algorithm, a preset or conditioning brings other settings with it, and is named in their place."""
    leading = ["algorithm", *(name for name in ("preset", "conditioned") if name in names)]

    def label(table: Mapping[str, str]) -> str:
        peers = [other for other in tables if all(other.get(n) == table.get(n) for n in [*leading, "env"])]
        telling = [name for name in differing(peers) if name in names]
        if len(telling) > _MOST_SETTINGS_IN_A_LABEL:
            telling = _fewest(telling, peers)
        named = [name for name in leading[1:] if name != "conditioned" or table.get(name) == "true"]
        words = [f"{name}={table.get(name, _ABSENT)}" for name in [*named, *telling]]
        return ", ".join([table["algorithm"], *words] if "algorithm" in names or not words else words)

    return [label(table) for table in tables]


def _fewest(names: Sequence[str], tables: Sequence[Mapping[str, str]]) -> list[str]:
    """Only those of `names` that part tables which the earlier ones do not."""

    def kinds(names: Sequence[str]) -> int:
        return len({tuple(table.get(name) for name in names) for table in tables})

    return [name for i, name in enumerate(names) if kinds(names[: i + 1]) > kinds(names[:i])]


def _partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())

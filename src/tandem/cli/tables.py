"""The flags that say which of a table's columns hold what."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tandem.errors import UsageError

if TYPE_CHECKING:
    from tandem.data.dataset import Dataset

_SEVERAL = {
    "observations": "the columns that the policy reads",
    "actions": "those that it sets",
    "costs": "those that --cost-limits may name",
}
_ONE = {
    "reward": "the reward that followed the row's action",
    "episode": "names each row's episode",
    "terminated": "is true where the row's action ended the episode",
    "time": "dates or numbers, whose gaps start new episodes",
}
COLUMN_FLAGS = {f"--{name}" for name in (*_SEVERAL, *_ONE, "action-space")}


def add_columns(parser: argparse.ArgumentParser) -> None:
    for name, meaning in (_SEVERAL | _ONE).items():
        count = {"nargs": "+", "action": "extend"} if name in _SEVERAL else {}
        parser.add_argument(f"--{name}", metavar="COLUMN", help=f"in logs: {meaning}", **count)  # type: ignore[arg-type]
    parser.add_argument(
        "--action-space",
        nargs="+",
        metavar="X",
        help="in logs: LOW HIGH for each action in turn, or 'discrete' (default: the logged range)",
    )


def env_or_logs(options: argparse.Namespace) -> str | Dataset:
    name: str = options.env
    is_logs = name.startswith("minari/") or any(
        getattr(options, key) for key in (*_SEVERAL, *_ONE, "action_space")
    )
    return dataset_of(name, options) if is_logs else name


def dataset_of(source: str, options: argparse.Namespace, stored: Mapping[str, Any] | None = None) -> Dataset:
    """`stored` are a run's own columns, for the flags that were left out."""
    from tandem.data.dataset import Dataset

    given = {key: getattr(options, key) for key in (*_SEVERAL, *_ONE) if getattr(options, key) is not None}
    columns: dict[str, Any] = {
        key: value or None if key in _ONE else value for key, value in {**(stored or {}), **given}.items()
    }
    space = _action_space(options.action_space, len(columns.get("actions", ())))
    return Dataset(source.removeprefix("minari/"), **columns, action_space=space)


def _action_space(words: list[str] | None, count: int) -> Any:
    import numpy as np
    from gymnasium import spaces

    if words is None or words == ["discrete"]:
        return words and "discrete"
    try:
        low, high = np.array(words, np.float32).reshape(count, 2).T
        return spaces.Box(low, high)
    except ValueError:
        raise UsageError(
            f"--action-space takes the lowest and the highest value of each of the {count} action(s) in "
            f"turn, such as 0 100, or 'discrete'; not {' '.join(map(str.strip, words))}."
        ) from None

"""`tandem.Dataset`."""

from __future__ import annotations

import copy
import functools
import hashlib
import logging
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from gymnasium import Space

from tandem.data.episodes import KEYS, minari_episodes, open_minari, read_episodes
from tandem.data.logged_spaces import logged_range, observation_space_of, possible_actions
from tandem.data.records import Steps, cut
from tandem.data.tables import Columns, read_table
from tandem.data.variation import variation_warning
from tandem.errors import UsageError, naming
from tandem.spaces.nesting import row_at

logger = logging.getLogger("tandem")

RewardFunction = Callable[[Any, Any, Any, Any], Any]


class Dataset:
    """Logged steps, to learn from with `train` or to judge a policy by with `estimate`.

    A table's row holds an observation, the action taken on it, and the reward that followed. Missing values
    and gaps in time cut episodes. `summary` counts them, and printing the data set shows it.

    Args:
        source: A CSV or Parquet file, a DataFrame, a local Minari data set or its id, or a list of episodes
            as `demonstrations` takes them. Only tables need the columns' names.
        observations: The columns that the policy reads.
        actions: Those that it sets.
        reward: A column, or `fn(observation, action, reward, next_observation)`, where a table's `reward`
            is 0.
        episode: A column that names each row's episode.
        terminated: A column that is true where the row's action ended the episode.
        time: A column of dates or numbers, whose gaps start new episodes.
        costs: Columns, or keys of episodes' "infos", for `cost_limits`.
        action_space: A Gymnasium space, or "discrete" for the logged whole numbers; by default the logged
            range.

    Example:
        rows = [f"{time % 7},{time % 3},{-time % 5}" for time in range(100)]
        with open("log.csv", "w") as file:
            print("Level,Valve,Profit", *rows, sep="\\n", file=file)
        data = tandem.Dataset("log.csv", observations=["Level"], actions=["Valve"], reward="Profit")
    """

    def __init__(
        self,
        source: object,
        *,
        observations: str | Sequence[str] = (),
        actions: str | Sequence[str] = (),
        reward: str | RewardFunction | None = None,
        episode: str | None = None,
        terminated: str | None = None,
        time: str | None = None,
        costs: str | Sequence[str] = (),
        action_space: Space[object] | Literal["discrete"] | None = None,
    ) -> None:
        if not (action_space is None or isinstance(action_space, Space) or action_space == "discrete"):
            raise UsageError(
                f"'action_space' must be a Gymnasium space or 'discrete', not {action_space!r:.80}."
            )
        singles = {"reward": None if callable(reward) else reward, "episode": episode}
        singles |= {"terminated": terminated, "time": time}
        for key, name in singles.items():
            if not isinstance(name, str | None):
                raise UsageError(f"'{key}' must be one column's name, not {name!r:.80}.")
        lists = {"observations": observations, "actions": actions, "costs": costs}
        columns = Columns(**{key: _names(value, key) for key, value in lists.items()}, **singles)  # type: ignore[arg-type]
        path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
        is_table = hasattr(source, "columns") or (
            path is not None and (path.is_file() or bool(columns.actions))
        )
        self._label = path.name if path else "a DataFrame" if is_table else "episodes"
        self._columns = columns if is_table else None
        space = action_space if isinstance(action_space, Space) else None
        observation_space = None
        if is_table:
            _require_table(path, columns, reward)
            with naming(f"In {source if path else 'the DataFrame'}"):
                records = read_table(path or source, columns)
                possible = possible_actions(records, space, columns.actions)
        else:
            episodes: Any = open_minari(path, "The source is no file. It") if path else source
            if hasattr(episodes, "iterate_episodes"):
                observation_space, space = episodes.observation_space, space or episodes.action_space
                episodes = minari_episodes(episodes)
            _require_episodes(episodes, columns)
            records = read_episodes(episodes, columns.costs)
            possible = possible_actions(records, space, ())
        steps, missing = cut(records, possible)
        self._read = {"rows": len(records.order.rows), "missing": missing, "gaps": records.order.gaps}
        observation = records.observation
        del records
        self._steps = steps._replace(
            observation=jax.tree.map(operator.itemgetter(steps.observation), observation)
        )
        del observation, steps
        if not len(self):
            raise UsageError(
                f"No two rows in turn are whole and of one episode, so there is nothing to learn from. {self}"
            )
        if callable(reward):
            self._steps = self._steps._replace(reward=_computed_rewards(self._steps, reward))
        self._chose_actions = space is not None or action_space is not None
        self.observation_space: Space[object] = observation_space or observation_space_of(
            self._steps.observation
        )
        self.action_space: Space[object] = space or logged_range(
            self._steps.action, action_space == "discrete"
        )
        if missing or self._read["gaps"]:
            logger.warning("%s", self)
        if warning := variation_warning(self._steps, columns.actions):
            logger.warning("%s", warning)

    @property
    def summary(self) -> dict[str, int]:
        """Counts of "transitions" and "episodes", and of the source's "rows", "missing" rows and "gaps"."""
        return {"transitions": len(self), "episodes": len(self._episodes), **self._read}

    def split(self, share: float, seed: int = 0) -> tuple[Dataset, Dataset]:
        """Hold out whole episodes, drawn at random. Of a log that is one episode, hold out its end.

        Args:
            share: Of the episodes, between 0 and 1.
            seed: Picks them.

        Returns:
            The rest, and those that are held out.
        """
        if not (isinstance(share, float) and 0 < share < 1):
            raise UsageError(
                f"The share to hold out must be between 0 and 1, such as 0.2, not {share!r:.80}."
            )
        steps, episodes = self._steps, self._episodes
        if len(episodes) > 1:
            count = min(max(round(share * len(episodes)), 1), len(episodes) - 1)
            held = np.isin(steps.episode, np.random.default_rng(seed).permutation(episodes)[:count])
            return self._part(steps.take(~held)), self._part(steps.take(held))
        inner = np.flatnonzero(~steps.first & ~steps.last)
        if not len(inner):
            raise UsageError("The log is one episode, and too short to be split.")
        edge = inner[int((1 - share) * len(inner))]
        return self._part(steps.take(slice(edge + 1))), self._latest(len(steps.first) - edge)

    def __len__(self) -> int:
        """The number of transitions."""
        return int((~self._steps.first).sum())

    def __repr__(self) -> str:
        counts = self.summary
        return (
            f"{self._label}: {counts['transitions']:,} transitions in {counts['episodes']:,} episode(s). "
            f"Of the source's {counts['rows']:,} rows, {counts['missing']:,} had a missing value, and "
            f"{counts['gaps']:,} followed a gap in time."
        )

    @property
    def _episodes(self) -> np.ndarray:
        return np.unique(self._steps.episode[self._steps.first])

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self._steps):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:16]

    def _latest(self, rows: int) -> Dataset:
        steps = self._steps.take(slice(-rows, None))
        steps = steps.take(slice(int(steps.last[0]), None))  # a final observation alone is no stretch
        return self._part(steps._replace(first=np.append(True, steps.first[1:])))

    def _part(self, steps: Steps) -> Dataset:
        part = copy.copy(self)
        part._steps = steps
        vars(part).pop("_digest", None)
        return part


def _names(given: object, key: str) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"'{key}' must be columns' names, not {given!r:.80}.")
    if len(set(names)) < len(names):
        raise UsageError(f"'{key}' names a column twice: {names}. Give each once.")
    return tuple(map(str, names))


def _require_table(path: Path | None, columns: Columns, reward: object) -> None:
    if path and not path.is_file():
        raise UsageError(f"There is no file {path}. Give the path of a CSV or Parquet file.")
    for key, value in {
        "observations": columns.observations,
        "actions": columns.actions,
        "reward": reward,
    }.items():
        if not value:
            raise UsageError(f"Say which of the table's columns hold the {key}: give '{key}' (--{key}).")
    if both := [name for name in columns.observations if name in columns.actions]:
        raise UsageError(
            f"'{both[0]}' is both an observation and an action, so the policy would read what it is to set. "
            "To show it the previous action, add a column that is one row later."
        )


def _require_episodes(episodes: object, columns: Columns) -> None:
    if isinstance(episodes, Mapping | np.ndarray | bytes) or not isinstance(episodes, Iterable):
        raise UsageError(
            "A Dataset's source is a CSV or Parquet file, a DataFrame, a local Minari data set, or a list of "
            f"episodes, each a dict with {', '.join(KEYS)}. It is not {episodes!r:.80}."
        )
    for key in ("observations", "actions", "reward", "episode", "terminated", "time"):
        if getattr(columns, key):
            raise UsageError(f"'{key}' names a table's column, and episodes have none: leave it out.")


def _computed_rewards(steps: Steps, function: RewardFunction) -> np.ndarray:
    rewards = np.zeros(len(steps.first), np.float32)
    for row in np.flatnonzero(~steps.first).tolist():
        before, after = (row_at(steps.observation, place) for place in (row - 1, row))
        reward = function(before, row_at(steps.action, row), steps.reward[row], after)
        if reward is None or np.size(reward) != 1 or not np.isfinite(reward):
            raise UsageError(
                f"The function 'reward' must give one number, and gave {reward!r:.80} at {before}."
            )
        rewards[row] = np.asarray(reward).item()
    return rewards

"""Recorded episodes, from a list or a local Minari data set."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tandem.data.records import Order, Records
from tandem.errors import UsageError, import_extra, naming, nearest
from tandem.spaces.description import MASK_KEY
from tandem.types import RawValue

KEYS = ("observations", "actions", "rewards", "terminated")


def open_minari(name: str | PathLike[str], subject: str) -> Any:
    """Nothing is ever downloaded. `subject` is what a message calls the name."""
    minari, folder = import_extra("minari", "minari"), Path(name).expanduser()
    try:
        for data in (folder / "data", folder):
            if (data / "metadata.json").is_file():
                return minari.MinariDataset(data)
        return minari.load_dataset(str(name), download=False)
    except ImportError as error:
        raise UsageError(
            f"The Minari data set '{name}' is in a format that needs another package: {error}"
        ) from None
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(
            f"{subject} is '{name}', which is neither the folder nor the id of a Minari data set on "
            f"this machine ({error!s:.200})."
        ) from None


def minari_episodes(source: Any) -> Iterator[dict[str, object]]:
    for episode in source.iterate_episodes():
        yield {
            "observations": episode.observations,
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminated": episode.terminations,
            "infos": episode.infos,
        }


def require_keys(episode: object) -> None:
    if missing := [key for key in KEYS if not isinstance(episode, Mapping) or key not in episode]:
        raise UsageError(f"'{missing[0]}' is missing. An episode is a dict with {', '.join(KEYS)}.")


def ends_by_termination(episode: Mapping[str, Any], observations: int, actions: int, rewards: int) -> bool:
    """Once the numbers of those, and the flags, are known to make one episode."""
    if not actions or rewards != actions or observations != actions + 1:
        raise UsageError(
            f"there are {observations} observations, {actions} actions and {rewards} rewards. "
            "Give a reward for each action, and one more observation (and info): the final one."
        )
    flags = np.ravel(episode["terminated"])
    if flags[:-1].any():
        raise UsageError("'terminated' is true before the last step: make that two episodes.")
    return bool(flags[-1])


def read_episodes(episodes: Iterable[Any], costs: Sequence[str]) -> Records:
    """`costs` are keys of each episode's "infos"."""
    parts = []
    for number, episode in enumerate(episodes):
        with naming(f"In episode {number}"):
            parts.append(_rows(episode, costs))
    if not parts:
        raise UsageError("There are no episodes: give some.")
    try:
        *arrays, final = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    except ValueError:
        raise UsageError(
            "The episodes differ in their arrays' keys or shapes: make them all alike."
        ) from None
    starts = np.roll(final, 1)
    rows = np.arange(len(final), dtype=np.int32)
    order = Order(rows, np.cumsum(starts, dtype=np.int32), ~starts, np.ones(len(final), bool), 0)
    observation, action, reward, by_name, mask, terminated = arrays
    return Records(observation, action, reward, by_name, mask, terminated, order, final=final)


def _rows(episode: Any, costs: Sequence[str]) -> tuple[RawValue, ...]:
    require_keys(episode)
    observation, action = (_stacked(episode[key], key) for key in KEYS[:2])
    reward = _stacked(list(episode["rewards"]), "rewards").astype(np.float32)
    reward = reward.ravel() if reward.size == len(reward) else reward
    counts = [{len(leaf) for leaf in jax.tree.leaves(tree)} for tree in (observation, action)]
    if any(len(lengths) != 1 for lengths in counts):
        raise UsageError("the parts of its observations, or of its actions, differ in length.")
    length = len(reward)
    terminated = ends_by_termination(episode, counts[0].pop(), counts[1].pop(), length)
    infos = episode.get("infos")
    # A row's cost is in the `info` that follows its action.
    by_name = {name: _stacked(_column(infos, name, length, 1), name).astype(np.float32) for name in costs}
    by_name = {name: values.reshape(length, -1).mean(1) for name, values in by_name.items()}
    listed = infos is not None and not isinstance(infos, Mapping)
    mask = None
    if infos and MASK_KEY in (infos[0] if listed else infos):
        masks = [info.get(MASK_KEY, infos[0][MASK_KEY]) for info in infos[-1:]] if listed else []
        mask = _stacked(
            [*_column(infos[:-1], MASK_KEY, length, 0), *masks] if listed else infos[MASK_KEY], MASK_KEY
        )
    # The final observation's row repeats the last action, which nothing reads.
    action, reward, by_name = jax.tree.map(
        lambda leaf: np.concatenate([leaf, leaf[-1:]]), (action, reward, by_name)
    )
    time = np.arange(length + 1)
    return observation, action, reward, by_name, mask, (time == length - 1) & terminated, time == length


def _column(infos: Any, key: str, length: int, start: int) -> Any:
    """`length` values of one key, from the `start` of a list of infos or of one dict of stacked values."""
    rows = [infos or {}] if infos is None or isinstance(infos, Mapping) else infos[start:]
    for info in rows:
        if key not in info:
            raise UsageError(f"its 'infos' lack '{key}'.{nearest(key, map(str, info))}")
    values = infos[key][start:] if isinstance(infos, Mapping) else [info[key] for info in rows]
    if len(values) != length:
        raise UsageError("give an entry of 'infos' for each observation, the first and the final one too.")
    return values


def _stacked(values: RawValue, name: str) -> RawValue:
    """Arrays with a first axis of time, from those or from a list with an entry for each step."""
    if isinstance(values, list) and values and isinstance(values[0], Mapping | tuple):
        keys = list(values[0]) if isinstance(values[0], Mapping) else range(len(values[0]))
        try:
            parts = {key: [value[key] for value in values] for key in keys}
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"the entries of '{name}' do not all have the same parts.") from None
        values = parts if isinstance(values[0], Mapping) else tuple(parts.values())
    if isinstance(values, Mapping):
        return {key: _stacked(part, f"{name}.{key}") for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_stacked(part, f"{name}.{index}") for index, part in enumerate(values))
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.empty((), object)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise UsageError(f"'{name}' must be numbers of one shape for each step, not {values!r:.80}.")
    return array

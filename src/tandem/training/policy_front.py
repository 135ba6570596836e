"""One conditioned policy's front: measuring it, storing it, and choosing from it. No JAX is imported."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tandem.errors import UsageError, nearest
from tandem.settings.preferences import even_preferences
from tandem.storage.files import read_json, write_json
from tandem.storage.folder import MetricsRow, RunFolder
from tandem.training import front_measures

if TYPE_CHECKING:
    from tandem.learn.actor import Weights
    from tandem.types import Episode

PREFERENCES = 100
_MOST_PREFERENCES = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class PolicyFront:
    """What `Run.front` gives. It unpacks as `preferences, returns`."""

    objectives: list[str]
    preferences: np.ndarray  # [P, objectives], each row summing to 1
    returns: np.ndarray  # [P, objectives] the mean at each, dominated or not
    episodes: int  # for each mean

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.preferences, self.returns))

    def hypervolume(self, ref_point: ArrayLike | None = None) -> float:
        """Measure the volume between a point and the front.

        Args:
            ref_point: A return for each objective; by default a little below the worst.

        Returns:
            The volume, in the product of the objectives' units.
        """
        reference = front_measures.reference_for(self.returns, self.objectives, ref_point)
        return front_measures.hypervolume(self.returns, reference)

    def expected_utility(self) -> float:
        """Say how well the front serves users who weigh the returns linearly.

        Returns:
            The best weighted sum on the front, as a mean over evenly spread weights that sum to 1.
        """
        return front_measures.expected_utility(self.returns)

    def best(self, objective: str, at_least: Mapping[str, float] | None = None) -> dict[str, float]:
        """Find the preference that does best in one objective, while others stay above given returns.

        Args:
            objective: Its name.
            at_least: The lowest mean return that will do, by objective.

        Returns:
            The preference by name, as `Policy.act` takes it.
        """
        column, floors = self._column(objective), self._floors({} if at_least is None else at_least)
        allowed = np.flatnonzero((self.returns >= floors).all(1))
        if not len(allowed):
            highest = ", ".join(
                f"{n} {x:.5g}" for n, x in zip(self.objectives, self.returns.max(0), strict=True)
            )
            raise UsageError(
                f"No preference has returns of at least {at_least}. The best of each alone is: {highest}. "
                "Ask for less, or train for longer."
            )
        allowed = allowed[front_measures.non_dominated(self.returns[allowed])]
        tied = allowed[self.returns[allowed, column] == self.returns[allowed, column].max()]
        # The middle one of equals is the furthest from a preference that gives other returns.
        distances = np.abs(self.preferences[tied] - self.preferences[tied].mean(0)).sum(1)
        return dict(zip(self.objectives, self.preferences[tied[distances.argmin()]].tolist(), strict=True))

    def _column(self, name: str) -> int:
        if name not in self.objectives:
            hint = nearest(str(name), self.objectives)
            raise UsageError(f"{name!r} is not one of the objectives {self.objectives}.{hint}")
        return self.objectives.index(name)

    def _floors(self, at_least: Mapping[str, float]) -> np.ndarray:
        floors = np.full(len(self.objectives), -np.inf)
        try:
            given = {name: float(value) for name, value in at_least.items()}
        except (AttributeError, TypeError, ValueError):
            raise UsageError(
                f"'at_least' must be a dict of numbers by objective ({', '.join(self.objectives)}), not "
                f"{at_least!r:.80}."
            ) from None
        floors[[self._column(name) for name in given]] = list(given.values())
        return floors


def measure_front(
    play: Callable[[Weights, int], list[Episode]],
    weights: Weights,
    objectives: Sequence[str],
    episodes: int,
    count: int = PREFERENCES,
) -> PolicyFront:
    """`play(weights, n)` plays n episodes. Each of `count` preferences gets the same `episodes`."""
    if not isinstance(count, int) or not len(objectives) <= count <= _MOST_PREFERENCES:
        raise UsageError(
            f"'preferences' is how many to try: give a whole number from {len(objectives)} to "
            f"{_MOST_PREFERENCES}, not {count!r:.80}. To try one, use `run.evaluate(preference=...)`."
        )
    preferences = even_preferences(len(objectives), count).copy()
    played = play(weights._replace(preference=preferences.astype(np.float32)), episodes * count)
    returns = np.array([[episode.returns[f"return/{name}"] for name in objectives] for episode in played])
    return PolicyFront(list(objectives), preferences, returns.reshape(episodes, count, -1).mean(0), episodes)


def affordable_episodes(rows: Sequence[MetricsRow], steps: int, most: int) -> int:
    """For each preference: as many as take no more than the run's own `steps`, from 1 to `most`."""
    lengths = (row.get(name) for name in ("eval/length", "train/length") for row in reversed(rows))
    length = next(filter(None, lengths), steps)
    return int(np.clip(steps // (PREFERENCES * max(length, 1)), 1, most))


def save_front(folder: RunFolder, front: PolicyFront, step: int) -> None:
    arrays = {"preferences": front.preferences.tolist(), "returns": front.returns.tolist()}
    content = {"step": step, "objectives": front.objectives, "episodes": front.episodes, **arrays}
    write_json(folder.front_file, content)


def stored_front(folder: RunFolder, step: int) -> PolicyFront | None:
    """The one that was measured at `step`, if there is one."""
    if not folder.front_file.exists():
        return None
    stored = read_json(folder.front_file)
    try:
        preferences, returns = np.array([stored["preferences"], stored["returns"]], float)
        front = PolicyFront(list(stored["objectives"]), preferences, returns, int(stored["episodes"]))
        return front if stored["step"] == step else None
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{folder.front_file} is damaged ({error!r}): delete it to measure again.") from None

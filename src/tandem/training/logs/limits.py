"""Whether a run's policies keep its `cost_limits`, as its rows of metrics show. Nothing here imports JAX."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tandem.errors import UsageError
from tandem.storage.folder import MetricsRow

if TYPE_CHECKING:
    from tandem.types import Episode

Limits = Mapping[str, float]

_STEPS_TO_APPEAR = 1000


def costs_in(row: MetricsRow, limits: Limits) -> dict[str, float] | None:
    """The deterministic policy's: from evaluation or, failing that, those that the multipliers follow."""
    for phase in ("eval", "limit"):
        costs = {name: row[key] for name in limits if row.get(key := f"{phase}/cost/{name}") is not None}
        if len(costs) == len(limits):
            return costs
    return None


def keeps_limits(row: MetricsRow, limits: Limits) -> bool:
    costs = costs_in(row, limits)
    return costs is not None and all(costs[name] <= limit for name, limit in limits.items())


def describe_costs(row: MetricsRow, limits: Limits) -> str:
    costs = costs_in(row, limits) or {}
    return ", ".join(f"{name} {cost:.4g} (limit {limits[name]:g})" for name, cost in costs.items())


def limits_warning(rows: Sequence[MetricsRow], limits: Limits, best_step: int | None) -> str | None:
    """What to say as the run ends. `best_step` is that of the policy which was kept as the best."""
    if not limits or not rows:
        return None
    if not any(f"limit/cost/{name}" in rows[-1] for name in limits):
        return (
            "No episode was played to its end without noise, so the costs were never measured, and the "
            "limits have had no effect. Train for longer, or set 'max_episode_steps'."
        )
    evaluated = [row for row in rows if f"eval/cost/{next(iter(limits))}" in row] or rows
    last = evaluated[-1]
    if keeps_limits(last, limits):
        return None
    costs = describe_costs(last, limits)
    if best_step is not None:
        return (
            f"The final policy breaks a limit, with {costs}. The checkpoint 'best', from step "
            f"{best_step:,}, keeps them all."
        )
    kept = any(keeps_limits(row, limits) for row in evaluated)
    return (
        f"{'The final policy does not keep' if kept else 'No policy of this run has kept'} the limits: it "
        f"ended with {costs}, and 'best' is that same policy. Train for longer, or check that the limits "
        "can be kept."
    )


class UnseenCosts:
    """Refuses a limit on a cost that `info` never has. `names` are the costs that are yet to appear."""

    def __init__(self, names: Iterable[str], total_steps: int) -> None:
        self.names = list(names)
        self._due = min(_STEPS_TO_APPEAR, total_steps)
        self._hints: Mapping[str, str] = {}

    def note(self, episodes: Sequence[Episode], steps: int) -> None:
        for episode in episodes:
            self.names = [name for name in self.names if name in episode.unseen]
            self._hints = episode.unseen
        if self.names and self._hints and steps >= self._due:
            raise UsageError(
                f"'cost_limits' names '{self.names[0]}', but no `info` has had it in {steps:,} steps."
                f"{self._hints[self.names[0]]} If that cost is rare, give it as 0 in the other steps."
            )

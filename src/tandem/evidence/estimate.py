"""`tandem.estimate`."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np

from tandem.data.dataset import Dataset
from tandem.data.records import Steps
from tandem.errors import UsageError
from tandem.evidence.comparison import LEVEL, around, in_words, verdict
from tandem.evidence.fitted_values import Fit, Transitions, fit_value
from tandem.evidence.players import Trained, open_player, with_preference
from tandem.evidence.replayed import replay
from tandem.evidence.support import at_the_edge, untried
from tandem.learn.compilation import require_usual_keys
from tandem.nets.layers import split
from tandem.policy import Policy
from tandem.settings.common import Settings
from tandem.settings.preferences import Preference
from tandem.storage.compilation_cache import use_compilation_cache
from tandem.training.run import Interval

logger = logging.getLogger("tandem")

_FITS = 3
_MOST_ROWS = 500_000
_FEWEST_EPISODES, _MOST_BLOCKS = 10, 50
_MOST_UNTRIED, _MOST_AT_THE_EDGE = 0.1, 0.25
_UPDATES = 3000  # for a value network; off-policy, up to four times that where the horizon is long


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What `tandem.estimate` found. `str` gives it in words."""

    policy: dict[str, Interval]
    logged: dict[str, Interval]
    difference: dict[str, Interval]
    gamma: float
    start: str  # the states that the values are a mean over
    transitions: int
    untried: float
    doubts: list[str]

    def __str__(self) -> str:
        lines = [
            f"From {self.transitions:,} transitions: sums from {self.start}, discounted by {self.gamma:g}, "
            f"with {LEVEL:.0%} intervals."
        ]
        for name, gap in self.difference.items():
            if gap["low"] is None and not gap["mean"]:
                lines.append(f"{name} is always 0 in these logs, so they cannot tell what would bring it on.")
                continue
            judged = (
                ""
                if self.doubts or name.startswith("cost/")
                else f": {verdict(gap, 'the logged controller')}"
            )
            lines += [f"{name}", f"  policy      {in_words(self.policy[name])}"]
            lines += [
                f"  logged      {in_words(self.logged[name])}",
                f"  difference  {in_words(gap, True)}{judged}",
            ]
        lines.append(f"{self.untried:.0%} of the policy's actions are unlike any logged in such a state.")
        return "\n".join([*lines, *(f"The data cannot tell: {doubt}" for doubt in self.doubts)])


def estimate(
    policy: Policy | Callable[..., Any] | str | PathLike[str],
    data: Dataset,
    *,
    gamma: float | None = None,
    seed: int = 0,
    preference: Preference | None = None,
) -> Estimate:
    """Judge a policy by logs that it has not learnt from, beside the controller that made them.

    Args:
        policy: As for `evaluate`.
        data: The logs.
        gamma: Discounts the rewards and costs; by default the policy's own, or 0.99.
        seed: For the networks that learn the values.
        preference: For a `conditioned` policy, as `Policy.act` takes it.

    Returns:
        An object whose `policy`, `logged` and `difference` hold, for "return" and each cost, the "mean",
        "low" and "high" of a 95% interval. `untried` is the share of the policy's actions that the logs do
        not cover. `doubts` lists any reasons not to believe the figures. Print it for all that in words.

    Example:
        steps = {"observations": [[0], [0]], "terminated": True}
        data = tandem.Dataset([steps | {"actions": [n % 2], "rewards": [n % 2]} for n in range(50)])
        print(tandem.estimate(lambda observation: 1, data))
    """
    if not isinstance(data, Dataset):
        raise UsageError(f"`estimate` needs logs as a tandem.Dataset, not {data!r:.80}.")
    player = with_preference(open_player(policy, "policy"), preference)
    own = player.actor.settings if isinstance(player, Trained) else Settings()
    gamma = own.gamma if gamma is None else Settings.decode("gamma", gamma)
    keys = split(np.array([0, Settings.decode("seed", seed)], np.uint32), _FITS + 1)
    logs = player.actor.interface.spec.logs if isinstance(player, Trained) else None
    doubts = []
    if logs and logs.digest == data._digest:
        doubts.append(
            "the policy has learnt from these very logs. Hold some out with `split`, or use later ones."
        )
    data = data._latest(_MOST_ROWS)
    steps = data._steps
    if gamma == 1 and not steps.terminated.any():
        raise UsageError(
            "No logged episode terminates, so with gamma=1 values have no bound: give a lower one."
        )
    require_usual_keys()
    use_compilation_cache()

    states, logged, chosen, reward, names, counts = replay(player, data)
    after = np.flatnonzero(~steps.first)
    before, discount = after - 1, (gamma * ~steps.terminated[after]).astype(np.float32)
    taken, preferred = np.hstack([states[before], logged[after]]), np.hstack([states, chosen])
    horizon = 1 / (1 - discount.mean(dtype=float))
    groups, starts, start = _independent_groups(steps, after, horizon)
    # One more reward, whose value is the share of time that is spent where the logs thin out.
    reward = np.column_stack([reward[after], at_the_edge(states[after]) / horizon])
    problem = Transitions(taken, reward, discount, preferred[after], preferred[before])
    updates = _UPDATES * int(np.clip(horizon // 25, 1, 4))
    of_policy = [fit_value(problem, starts, updates, key) for key in keys[1:]]
    # The logged controller's value needs no actions, since its own are the ones that were taken.
    problem = Transitions(states[before], reward, discount, states[after], states[before])
    of_logs = [fit_value(problem, starts, _UPDATES, key) for key in keys[1:]]
    gaps = [
        Fit(a.value - b.value, a.influence - b.influence) for a, b in zip(of_policy, of_logs, strict=True)
    ]
    share = untried(states[before], logged[after], chosen[before], counts, keys[0])

    if groups.max() + 1 < _FEWEST_EPISODES:
        doubts.append(f"there is too little of it. Give {_FEWEST_EPISODES} episodes or more, or longer logs.")
    if share > _MOST_UNTRIED:
        doubts.append(
            f"the logged controller never tried {share:.0%} of what the policy does, so the policy's figures "
            "are guesses. Log with more noise, or train with a higher 'closeness'."
        )
    own_values, logged_values, differences = (_intervals(fits, groups) for fits in (of_policy, of_logs, gaps))
    if differences[-1]["mean"] > _MOST_AT_THE_EDGE:
        doubts.append(
            "the policy drives the plant to the edge of the logged states, and what lies beyond is a guess. "
            "Log some time in that region, or train with a higher 'closeness'."
        )
    for doubt in doubts:
        logger.warning("The data cannot tell: %s", doubt)
    for column in np.flatnonzero(~reward.any(0)):  # nothing shows what would bring on a cost that never came
        own_values[column] = differences[column] = Interval(mean=0.0, low=None, high=None)
    by_name = [
        dict(zip(names, figures, strict=False)) for figures in (own_values, logged_values, differences)
    ]
    return Estimate(by_name[0], by_name[1], by_name[2], gamma, start, len(after), share, doubts)


def _independent_groups(
    steps: Steps, after: np.ndarray, horizon: float
) -> tuple[np.ndarray, np.ndarray, str]:
    """For each transition, its group's number and whether its state is a start; and those in words.

    Groups are episodes or, where those are few and long, blocks that outlast the discount.
    """
    _, firsts, episodes = np.unique(steps.episode[after], return_index=True, return_inverse=True)
    blocks = min(int(len(after) / (2 * horizon)), _MOST_BLOCKS)
    if len(firsts) >= min(blocks, _FEWEST_EPISODES):
        return episodes, np.isin(np.arange(len(after)), firsts), "an episode's first step"
    return np.arange(len(after)) * blocks // len(after), np.ones(len(after), bool), "any logged step"


def _intervals(fits: list[Fit], groups: np.ndarray) -> list[Interval]:
    """Their error is that of sampling, and the disagreement of networks that had the same data."""
    values, count = np.array([fit.value for fit in fits]), int(groups.max()) + 1
    influence = np.mean([fit.influence for fit in fits], 0)
    by_group = np.array([np.bincount(groups, column) for column in influence.T])
    variance = count**2 / max(count - 1, 1) * by_group.var(1) + values.var(0, ddof=1)
    return [around(mean, error, count) for mean, error in zip(values.mean(0), np.sqrt(variance), strict=True)]

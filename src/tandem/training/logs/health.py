"""Reads a run's rows of metrics, and warns once of each sign that it is going wrong.

A false alarm teaches people to ignore the true ones. So a sign must last for a share of the run, and
where a healthy run could give the same metrics, nothing is said.
"""

from __future__ import annotations

import bisect
import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tandem.settings.actor_critic import ActorCritic
from tandem.settings.common import Settings
from tandem.settings.mixins import cost_limits_of
from tandem.settings.mpo import gammas_of
from tandem.settings.opponents import opponents_of
from tandem.settings.ppo import PPO
from tandem.settings.q_learning import QLearning
from tandem.storage.folder import MetricsRow

logger = logging.getLogger("tandem")

_FEWEST_ROWS = 3
_FEWEST_EPISODES = 10  # fewer may all fail by chance
_EDGE_MASS = 0.1
_RUNAWAY = 3  # times the largest possible return
_CANCELLED = 1e-4  # the combined reward as a share of one agent's: no more than rounding
_AT_BOUND = 0.6  # bang-bang control gives about 0.5
_VALUES = re.compile(r"(?:(?P<team>.+)/)?critic/(?:q|value)(?P<objective>/.+)?")


class Series:
    """One metric's values so far, with their steps."""

    def __init__(self) -> None:
        self.steps: list[int] = []
        self.values: list[float] = []

    def since(self, step: float) -> list[float]:
        return self.values[bisect.bisect_left(self.steps, step) :]


class Health:
    """`rows` are those that a resumed run has already. What they showed is not warned of again."""

    def __init__(self, settings: Settings, rows: Iterable[MetricsRow] = ()) -> None:
        self._settings = settings
        self._gamma = max([settings.gamma, *gammas_of(settings).values()])
        self._schedule = settings.schedule_steps or settings.steps
        self._series: defaultdict[str, Series] = defaultdict(Series)
        self._step = self._checked_at = 0
        self._checks: list[Callable[[], str | None]] = [
            self._same_returns,
            self._cancelling_rewards,
            self._edge_atoms,
            self._runaway_values,
            self._stuck_actions,
            self._fallen_evaluation,
            self._needs_its_noise,
        ]
        for row in rows:
            self._new_warnings(row)

    def observe(self, row: MetricsRow) -> None:
        """Take in a new row, and log a warning for each fault that it is the first to show."""
        for warning in self._new_warnings(row):
            logger.warning("At step %d, %s", self._step, warning)

    def allow_gamma(self, gamma: float) -> None:
        """Say that the discount was changed during the run, since a higher one allows larger values."""
        self._gamma = max(self._gamma, gamma)

    def _new_warnings(self, row: MetricsRow) -> list[str]:
        self._step = row["step"]
        for name, value in row.items():
            if value is not None:
                self._series[name].steps.append(self._step)
                self._series[name].values.append(value)
        # Checks read the whole history, so a run that logs very often is not checked at every row.
        due = self._step - self._checked_at >= self._length / 100 or any(n.startswith("eval/") for n in row)
        if not due or row.get("updates") == 0:
            return []
        self._checked_at = self._step
        found = {check: warning for check in self._checks if (warning := check())}
        self._checks = [check for check in self._checks if check not in found]
        return list(found.values())

    def _same_returns(self) -> str | None:
        # A sparse task starts flat, and a policy from another run may be perfect from the start.
        if self._step < self._schedule / 2 or self._settings.start_from is not None:
            return None
        returns = {name: self._values(f"train/{name}") for name in self._return_names("train")}
        if not returns or any(len(values) < _FEWEST_ROWS for values in returns.values()):
            return None
        for name, values in returns.items():
            evaluated = self._values(f"eval/{name}") if self._evaluates_as_it_trains else []
            if not _all_equal(values + evaluated):
                return None
        if any(values[0] for values in returns.values()):
            # The same prize sooner, or the same penalty later, is something to learn.
            if not _all_equal(self._values("train/length")):
                return None
        elif any(self._values(name)[-1] for name in self._series if "reward/largest" in name):
            return None  # rewards that cancel, as in a zero-sum game
        shown = ", ".join(f"{values[0]:.4g}" for values in returns.values())
        noise = {"noise_correlation": "noise_correlation=0.9"} if self._named("policy/at_bound") else {}
        advice = self._advice(
            **noise,
            epsilon_steps="a larger epsilon_steps",
            entropy_weight="a higher entropy_weight",
            action_repeat="a larger action_repeat",
            demonstrations="demonstrations",
        )
        return (
            f"every episode has had the same return ({shown}), so nothing tells good actions from bad. "
            f"Check that the reward depends on the actions. If rewards are rare, try {advice}."
        )

    def _cancelling_rewards(self) -> str | None:
        if getattr(self._settings, "rewards", None) != "team":
            return None
        combined = self._values("reward/largest")
        own = max((self._values(name)[-1] for name in self._named("reward/largest")), default=0.0)
        if len(combined) < _FEWEST_ROWS or combined[-1] >= _CANCELLED * own:
            return None
        return (
            "the agents' rewards cancel, and this algorithm learns only from their sum, so it has nothing to "
            "learn. Where agents compete, use one with rewards='individual', such as iql or ippo, or give "
            "the other side an 'opponent'."
        )

    def _edge_atoms(self) -> str | None:
        if not isinstance(self._settings, ActorCritic):
            return None
        support = self._settings.support
        for name in self._named("critic/edge_mass"):
            masses = self._latest(name, share=0.1)
            if not masses or min(masses) < _EDGE_MASS or (support and self._rests_on_zero(support)):
                continue
            advice = "a lower critic_lr, or critic='scalar'"
            if support:
                advice = (
                    f"a wider support than {support[0]:g} to {support[1]:g}, or support=None with "
                    "normalize_returns=True, so that it follows the returns"
                )
            return (
                f"values are piling up on the critic's edge atoms ({name} is {masses[-1]:.2f}), where it "
                f"cannot tell better from worse. Try {advice}."
            )
        return None

    def _rests_on_zero(self, support: tuple[float, float]) -> bool:
        """Whether the edge in use is at 0 and no return lies beyond it, so that mass belongs there."""
        if 0 not in support:
            return False
        far_edge = sum(support)
        returns = [value for name in self._return_names("train") for value in self._values(f"train/{name}")]
        values = [self._values(name)[-1] for name in self._series if _VALUES.fullmatch(name)]
        return all(x / far_edge >= 0 for x in returns) and all(x / far_edge < 0.5 for x in values)

    def _runaway_values(self) -> str | None:
        if not isinstance(self._settings, ActorCritic | QLearning | PPO):
            return None  # a user's own algorithm may log its values in any units
        # With no discount, a value can look past time limits, as far ahead as the run is long.
        decisions = 1 / (1 - self._gamma) if self._gamma < 1 else self._step
        for match in filter(None, map(_VALUES.fullmatch, self._series)):
            reward = self._largest_reward(match["team"], match["objective"] or "")
            possible = (reward + self._entropy_bonus()) * decisions
            values = self._latest(match[0], share=0.05)
            if not reward or not values or min(map(abs, values)) < _RUNAWAY * possible:
                continue
            if abs(values[-1]) < abs(values[0]):
                continue  # an untrained network's values, on their way down
            rate = "critic_lr" if "critic_lr" in self._settings.fields() else "lr"
            remedies = {rate: f"a lower {rate}", "tau": "a lower tau"}
            if getattr(self._settings, "critics", None) == 1:
                remedies["critics"] = "critics=2"
            if not self._settings.normalize_returns and getattr(self._settings, "support", None) is None:
                remedies["normalize_returns"] = "normalize_returns=True"
            advice = self._advice(**remedies, gamma="a lower gamma")
            return (
                f"values have run far past any possible return: {match[0]} is {values[-1]:.3g}, and the "
                f"rewards so far allow at most ±{possible:.3g}. Try {advice}."
            )
        return None

    def _largest_reward(self, team: str | None, objective: str) -> float:
        """Of the rewards that a team's or an objective's values add up; 0 if it is not known."""
        own_rewards = team is not None and getattr(self._settings, "rewards", None) == "individual"
        name = f"{team}/reward/largest" if own_rewards else f"reward/largest{objective}"
        return max(self._values(name), default=0.0)

    def _entropy_bonus(self) -> float:
        """The most that SAC has added to a decision's reward."""
        temperatures, entropies = (
            [abs(value) for name in self._named(metric) for value in self._values(name)]
            for metric in ("sac/temperature", "policy/entropy")
        )
        return max(temperatures, default=0.0) * max([1.0, *entropies])

    def _stuck_actions(self) -> str | None:
        for name in self._named("policy/at_bound"):
            shares = self._latest(name, share=0.25)
            if not shares or min(shares) < _AT_BOUND:
                continue
            if self._settings.start_from is not None and min(self._values(name)) >= _AT_BOUND:
                continue  # it came that way, and may have nothing left to learn
            team_return = f"return/{name.removesuffix('/policy/at_bound')}"
            returns = self._return_names("train")
            returns = [team_return] if team_return in returns else returns
            if not returns or not all(self._stalled(f"train/{metric}", share=0.25) for metric in returns):
                continue
            rate = "policy_lr" if "policy_lr" in self._settings.fields() else "lr"
            advice = self._advice(
                prior_weight="a higher prior_weight",
                saturation_penalty="a higher saturation_penalty",
                target_entropy="a higher target_entropy" if self._learns_temperature else None,
                entropy_weight="a higher entropy_weight",
                **{rate: f"a lower {rate}"},
            )
            return (
                f"actions are stuck at one bound ({name} is {shares[-1]:.2f}) and returns are not improving. "
                f"Check that the action space's bounds hold the actions that the task needs, or try {advice}."
            )
        return None

    @property
    def _learns_temperature(self) -> bool:
        return getattr(self._settings, "temperature", None) is None

    def _stalled(self, name: str, share: float) -> bool:
        """Whether a return is no better lately than at the start, or than a little earlier."""
        returns = self._latest(name, share)
        if not returns:
            return False
        half = len(returns) // 2
        earlier, later = returns[:half], returns[half:]
        before = min(self._values(name)[0], float(np.mean(earlier)))
        return _all_equal([before, *later]) or bool(np.mean(later) <= before + 2 * np.std(later))

    def _fallen_evaluation(self) -> str | None:
        if cost_limits_of(self._settings):
            return None  # the return may fall as a cost comes down to its limit
        if "eval/wins" in self._series:
            return None  # the luck of a hundred games moves their mean as much as most falls would
        names = self._return_names("eval")
        for name in names:
            series = self._series[f"eval/{name}"]
            start = self._values(f"train/{name}")[:1] if self._evaluates_as_it_trains else []
            peak = _peak_before_fall(series.values, start, self._evaluations_to_confirm(series.steps))
            if peak is None:
                continue
            others = [self._series[f"eval/{other}"].since(series.steps[peak]) for other in names]
            if any(len(scores) > 1 and scores[-1] > scores[0] for scores in others):
                continue  # one objective or team gains what another loses
            best = int(np.argmax(series.values))
            kept = ""
            if name == "return" and self._settings.best_metric is None:
                kept = " That policy is kept as 'best'."
            advice = self._advice(lr="a lower lr", tau="a lower tau", epochs="fewer epochs")
            return (
                f"evaluation has fallen far below its best: eval/{name} is {series.values[-1]:.4g}, and was "
                f"{series.values[best]:.4g} at step {series.steps[best]}.{kept} "
                f"For steadier learning, try {advice}."
            )
        return None

    def _needs_its_noise(self) -> str | None:
        trained = self._latest("train/return", share=0.25)
        evaluated = self._latest("eval/return", share=0.25, rows=self._fewest_evaluations)
        if not trained or not evaluated or not self._evaluates_as_it_trains:
            return None
        if any(self._latest("novelty/share", share=0.25)):
            return None  # training's returns are partly the explorer's
        start, level = self._values("train/return")[0], float(np.mean(trained))
        if level - start <= 4 * np.std(trained) or max(evaluated) > start + (level - start) / 4:
            return None
        if _all_equal([start, level]):
            return None
        advice = self._advice(
            target_entropy="a lower target_entropy" if self._learns_temperature else None,
            entropy_weight="a lower entropy_weight",
            steps="more steps",
        )
        return (
            f"the policy does well only with its noise: train/return is {level:.4g}, but eval/return is "
            f"{evaluated[-1]:.4g}, and evaluation acts as a shipped policy does. Try {advice}, or another "
            "algorithm. If a callback has made training easier, that may be the cause instead."
        )

    def _evaluations_to_confirm(self, steps: Sequence[int]) -> int:
        """Dips are common and pass. One at the run's end will not, so ten episodes are enough to show it."""
        previous = steps[-2] if len(steps) > 1 else 0
        if any(previous < end <= steps[-1] for end in (self._schedule, self._settings.steps)):
            return min(self._fewest_evaluations, _FEWEST_ROWS)
        return max(len(steps) - bisect.bisect(steps, self._step - self._length / 5), _FEWEST_ROWS)

    @property
    def _evaluates_as_it_trains(self) -> bool:
        """Whether the environment and the opponents are the same, so that returns compare."""
        opponents = opponents_of(self._settings)
        self_play = "eval/wins" in self._series and "train/wins" not in self._series
        return self._settings.eval_env is None and "eval_opponent" not in opponents and not self_play

    @property
    def _fewest_evaluations(self) -> int:
        return math.ceil(_FEWEST_EPISODES / self._settings.eval_episodes)

    @property
    def _length(self) -> int:
        """The run's length in steps. It is as first planned, so that a resumed run reads old rows alike."""
        return max(self._schedule, self._step)

    def _values(self, name: str) -> list[float]:
        return self._series[name].values if name in self._series else []

    def _latest(self, name: str, share: float, rows: int = _FEWEST_ROWS) -> list[float]:
        """A metric over the latest `share` of the run, or `rows` if more; none if not logged for so long."""
        series, start = self._series.get(name, Series()), self._step - share * self._length
        if len(series.steps) < _FEWEST_ROWS or series.steps[0] > start:
            return []
        return max(series.since(start), series.values[-max(rows, _FEWEST_ROWS) :], key=len)

    def _named(self, metric: str) -> list[str]:
        """The names under which a metric is logged: its own, or one for each team."""
        return [name for name in self._series if name == metric or name.endswith(f"/{metric}")]

    def _return_names(self, phase: str) -> list[str]:
        """Of "return" and "return/<objective or team>", those that "train" or "eval" has logged."""
        logged = [name for name in self._series if re.fullmatch(f"{phase}/return(/.+)?", name)]
        return [name.removeprefix(f"{phase}/") for name in logged]

    def _advice(self, **by_setting: str | None) -> str:
        """The remedies whose settings this algorithm has, as "a, b or c"."""
        fields = self._settings.fields()
        *others, last = [remedy for name, remedy in by_setting.items() if remedy and name in fields]
        return f"{', '.join(others)} or {last}" if others else last


def _all_equal(values: Sequence[float]) -> bool:
    """But for the rounding of sums in float32."""
    return not values or math.isclose(min(values), max(values), rel_tol=1e-6)


def _peak_before_fall(scores: Sequence[float], start: Sequence[float], count: int) -> int | None:
    """The index of the best score, if the last `count` have all lost most of what had been gained by then.

    `start` holds the untrained policy's score, if that is known.
    """
    earlier, lately = np.array(scores[:-count]), max(scores[-count:])
    if len(earlier) < _FEWEST_ROWS:
        return None
    peak = int(earlier.argmax())
    level = np.minimum(earlier[:-1], earlier[1:]).max()  # held twice running, so not by luck
    gain = level - min([*start, *earlier[: peak + 1]])
    # A running median follows ramps and steps exactly, so what it leaves out is noise.
    windows = np.lib.stride_tricks.sliding_window_view(np.array(scores), 3)
    noise = np.sqrt(np.mean((windows[:, 1] - np.median(windows, axis=1)) ** 2))
    # Scores that never rose above the start may be nothing but noise, so they must fall further.
    margin = 8 if start and level < start[0] + 4 * noise else 4
    return peak if level - lately > max(gain / 2, abs(level) / 4, margin * noise) else None

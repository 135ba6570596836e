"""The runs of `suite.py`, in groups."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import action_tasks
import hard_tasks

# The 18 dm_control tasks of the DreamerV3 paper. Defaults are tuned on the first nine, and never on the rest.
TUNING = (
    *("cartpole-swingup", "cartpole-swingup_sparse", "walker-walk", "cheetah-run", "reacher-easy"),
    *("finger-spin", "ball_in_cup-catch", "pendulum-swingup", "hopper-stand"),
)
HELD_OUT = (
    *("acrobot-swingup", "cartpole-balance", "cartpole-balance_sparse", "finger-turn_easy"),
    *("finger-turn_hard", "hopper-hop", "reacher-hard", "walker-run", "walker-stand"),
)
_CONTROL = {*TUNING, *HELD_OUT, "quadruped-walk"}
_OWN = {
    "maze": hard_tasks.Maze,
    "bit-flip": hard_tasks.BitFlip,
    "dock": hard_tasks.Dock,
}
_PARTS = {"dosing": action_tasks.Dosing, "matching": action_tasks.Matching}
# Where it matters how soon an evaluation first has a return.
_CLASSIC_BARS = {"MountainCarContinuous-v0": 90, "CartPole-v1": 475, "Acrobot-v1": -120}
BARS = _CLASSIC_BARS | {
    "cartpole-swingup": 800,
    "cartpole-swingup_sparse": 700,
    "walker-walk": 900,
    "gymnax/Breakout-MinAtar": 20,
    "MiniGrid-Empty-8x8-v0": 0.9,
}
EFFICIENT = {"preset": "sample-efficient"}
# What `fast` has wherever its default is two critics.
_WITH_TWO_CRITICS = {"layer_norm": "first", "prior_weight": 0.1, "weight_decay": 0}
# The starts of the runs in `peers/race.py`, with their falling rates and their evaluations' spacing.
_CARTPOLE_RACE = {"critics": 1, "schedule_steps": 100_000, "eval_every": 2000}
_WALKER_RACE = {"critics": 1, "schedule_steps": 400_000, "eval_every": 8000}


@dataclasses.dataclass(frozen=True)
class Case:
    algorithm: str
    task: str
    steps: int
    settings: dict[str, Any]
    seed: int

    @property
    def key(self) -> str:
        return " ".join(
            [self.algorithm, self.task, f"steps={self.steps}", *self.changes, f"seed={self.seed}"]
        )

    @property
    def changes(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.settings.items()]

    @property
    def env(self) -> object:
        return (
            f"dm_control/{self.task}" if self.task in _CONTROL else (_OWN | _PARTS).get(self.task, self.task)
        )

    @property
    def all_settings(self) -> dict[str, Any]:
        repeat = {"action_repeat": 2} if self.task in _CONTROL else {}
        logs: dict[str, Any] = {"eval_episodes": 10 if self.task in _CLASSIC_BARS else 1, "progress": False}
        logs |= {"info_keys": ["share"]} if self.task in _PARTS else {}
        return {"steps": self.steps, "seed": self.seed} | repeat | logs | self.settings


def runs(algorithm: str, tasks: Iterable[str], steps: int, seeds: int, **settings: Any) -> list[Case]:
    return [Case(algorithm, task, steps, settings, seed) for task in tasks for seed in range(seeds)]


def ablation(
    algorithm: str, task: str, steps: int, seeds: int, settings: dict[str, Any], **undone: Any
) -> list[Case]:
    """Runs with `settings`, and then with each of the defaults in `undone` changed by itself."""
    variants = [settings, *(settings | {name: value} for name, value in undone.items())]
    return [case for variant in variants for case in runs(algorithm, [task], steps, seeds, **variant)]


GROUPS = {
    "rare": [
        *runs("mpo", ["MountainCarContinuous-v0"], 30_000, 5),
        *runs("sac", ["MountainCarContinuous-v0"], 30_000, 5),
        *runs("mpo", ["cartpole-swingup_sparse"], 200_000, 5),
        *runs("mpo", ["maze"], 100_000, 5),
    ],
    "goals": [
        *runs("dqn", ["bit-flip"], 100_000, 1, hindsight=True),
        *runs("dqn", ["bit-flip"], 100_000, 1),
        *runs("sac", ["parking-v0"], 100_000, 1, hindsight=True),
    ],
    "classic": [*runs("mpo", ["CartPole-v1"], 30_000, 5), *runs("mpo", ["Acrobot-v1"], 50_000, 5)],
    "smoothing": [
        *ablation("mpo", "Pendulum-v1", 15_000, 30, {"smoothness": 0}, smoothness=1),
        *runs("mpo", ["Pendulum-v1"], 15_000, 10, smoothness=3),
        # With the weaker pull that larger actions get, the policy chatters more often.
        *ablation("mpo", "Pendulum-v1", 15_000, 10, {"smoothness": 0, "prior_weight": 0.1}, smoothness=1),
        *(
            case
            for algorithm, steps in (("sac", 15_000), ("td3", 15_000), ("ppo", 100_000))
            for weight in (0, 0.1, 1)
            for case in runs(algorithm, ["Pendulum-v1"], steps, 1, smoothness=weight)
        ),
    ],
    "parts": [
        *runs("mpo", _PARTS, 50_000, 3),
        *runs("sac", ["dosing"], 50_000, 3),
        *runs("dqn", ["matching"], 100_000, 3),
        *runs("ppo", _PARTS, 300_000, 3),
    ],
    "pixels": [
        *runs("ppo", ["gymnax/Breakout-MinAtar"], 500_000, 3, eval_episodes=20),
        *runs("ppo", ["gymnax/Breakout-MinAtar"], 2_000_000, 3, eval_episodes=20),
        *runs("ppo", ["MiniGrid-Empty-8x8-v0"], 50_000, 3),
    ],
    "tuning": runs("mpo", TUNING, 200_000, 3, **EFFICIENT),
    "held-out": runs("mpo", HELD_OUT, 200_000, 3, **EFFICIENT),
    "quadruped": runs("mpo", ["quadruped-walk"], 200_000, 3, **EFFICIENT),
    "gymnasium": runs("mpo", ["Hopper-v5", "Walker2d-v5", "Ant-v5"], 200_000, 3, **EFFICIENT),
    "sac": runs("sac", TUNING, 200_000, 1, **EFFICIENT),
    "td3": runs("td3", TUNING, 200_000, 1, **EFFICIENT),
    "ablations": [
        *ablation("mpo", "MountainCarContinuous-v0", 30_000, 3, {}, novelty=0),
        *ablation("mpo", "maze", 100_000, 2, {}, novelty=0),
        *ablation("mpo", "cartpole-swingup_sparse", 200_000, 2, _WITH_TWO_CRITICS, pessimism="always"),
        *ablation(
            *("mpo", "cartpole-swingup", 30_000, 10, _CARTPOLE_RACE),
            prior_weight=0.1,
            layer_norm="first",
            weight_decay=0,
        ),
        *ablation(
            *("mpo", "walker-walk", 120_000, 8, _WALKER_RACE),
            layer_norm="first",
            weight_decay=0,
            td_lambda=1,
            prior_stddev=1,
        ),
        *ablation("mpo", "walker-walk", 64_000, 4, {"critics": 1}, critics=2, layer_norm="first"),
        *ablation("mpo", "Hopper-v5", 200_000, 2, EFFICIENT, gamma=0.98),
        *ablation("mpo", "hopper-stand", 200_000, 1, EFFICIENT, critics=2),
        *ablation("mpo", "cheetah-run", 200_000, 2, EFFICIENT, critic="scalar", recency=0),
        *ablation("sac", "hopper-stand", 200_000, 1, EFFICIENT, critics=2),
        *ablation("mpo", "CartPole-v1", 30_000, 5, {}, gamma=0.98, recency=0),
        *ablation("mpo", "dock", 20_000, 2, {"hindsight": True}, gamma=0.98),
    ],
}

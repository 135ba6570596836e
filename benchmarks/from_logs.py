"""Learning from logs, judging by logs, and a speed limit. Runs that have a result are skipped.

python benchmarks/from_logs.py               # all of it: about an hour of one core
python benchmarks/from_logs.py '*reactor*'   # the runs that match
"""

import fnmatch
import functools
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import log_tasks as tasks
import numpy as np
from common import record, recorded

import tandem

SEEDS, UPDATES, ONLINE_STEPS = range(3), 10_000, 30_000
ENVS = {
    "pendulum": functools.partial(gymnasium.make, "Pendulum-v1"),
    "reactor": tasks.Reactor,
    "cartpole": functools.partial(gymnasium.make, "CartPole-v1"),
}
LIMIT = {"overheat": 1.0}


class Logs(NamedTuple):
    controller: tasks.Controller
    noise: float
    episodes: int


LOGS = {
    ("pendulum", "noisy"): Logs(tasks.weak_swing_up, 0.5, 100),
    ("pendulum", "narrow"): Logs(tasks.swing_up, 0.02, 100),
    ("reactor", "noisy"): Logs(tasks.timid_heater, 0.3, 200),
    ("reactor", "narrow"): Logs(tasks.good_heater, 0.02, 200),
    ("cartpole", "noisy"): Logs(tasks.balance, 0.7, 300),
    ("cartpole", "narrow"): Logs(tasks.balance, 0.02, 40),
}


def train(algorithm: str, source: object, out: str, **settings: Any) -> tandem.Run:
    return tandem.train(algorithm, source, out=f"{out}/run", progress=False, **settings)


def offline(algorithm: str, task: str, kind: str, seed: int, out: str) -> dict[str, Any]:
    """The policy and the controller, without its noise, play the same 100 episodes."""
    logs, make, costs = LOGS[task, kind], ENVS[task], LIMIT if task == "reactor" else {}
    episodes = tasks.logs_of(make(), *logs, seed)
    limits = {"cost_limits": costs} if costs and kind == "narrow" and algorithm != "td3" else {}
    run = train(
        algorithm, tandem.Dataset(episodes, costs=list(costs)), out, steps=UPDATES, seed=seed, **limits
    )
    scores = tandem.evaluate(run.policy, make, baseline=logs.controller, cost_limits=costs or None)
    return {
        "logs": round(np.mean([sum(episode["rewards"]) for episode in episodes]), 1),
        "controller": round(scores["baseline"]["mean_return"], 1),
        "policy": round(scores["mean_return"], 1),
    } | {name: cost["mean"] for name, cost in scores.get("limits", {}).items()}


def online(task: str, seed: int, out: str) -> dict[str, Any]:
    reference = {"layer_norm": "first", "prior_weight": 0.1, "weight_decay": 0}
    run = train("mpo", ENVS[task], out, steps=ONLINE_STEPS, seed=seed, eval_every=0, **reference)
    return {"policy": round(tandem.evaluate(run.policy, ENVS[task])["mean_return"], 1)}


def coverage(out: str, data_sets: int = 40) -> dict[str, Any]:
    """Each has 100 episodes of a controller that goes left, but at random in 80% of its steps."""
    right = np.array([1.0, 1, 1, 1, 1, 0])
    truth = {"policy": tasks.Chain.value(right), "logged": tasks.Chain.value(np.full(6, 0.4))}
    truth["difference"] = truth["policy"] - truth["logged"]
    found = []
    for seed in range(data_sets):
        data = tandem.Dataset(tasks.logs_of(tasks.Chain(), lambda state: 0, 0.8, 100, seed))
        found.append(tandem.estimate(lambda state: right[state], data, gamma=tasks.Chain.GAMMA))
    figures: dict[str, Any] = {
        "data_sets": data_sets,
        "with_doubts": sum(bool(each.doubts) for each in found),
    }
    for name, value in truth.items():
        mean, low, high = np.array([list(getattr(each, name)["return"].values()) for each in found]).T
        figures[name] = {
            "truth": round(value, 3),
            "largest_error": round(np.abs(mean - value).max(), 3),
            "mean_half_width": round((high - low).mean() / 2, 3),
            "covered": int(((low <= value) & (value <= high)).sum()),
        }
    return figures


def ranking(seed: int, out: str) -> dict[str, Any]:
    """Of a learnt policy and two controllers. The truth is from 200 long episodes."""
    data = tandem.Dataset(
        tasks.logs_of(ENVS["pendulum"](), *LOGS["pendulum", "noisy"]._replace(episodes=250), seed)
    )
    data, held_out = data.split(0.4)
    learnt = train("mpo", data, out, steps=UPDATES, seed=seed).policy
    figures = {}
    for name, act in {"learnt": learnt.act, "weak": tasks.weak_swing_up, "idle": lambda _: [0.0]}.items():
        played = tasks.logs_of(ENVS["pendulum"](max_episode_steps=600), act, 0, 200, 1000)
        truth = np.mean([episode["rewards"] @ 0.99 ** np.arange(600) for episode in played])
        found = tandem.estimate(learnt if name == "learnt" else act, held_out, gamma=0.99)
        figures[name] = {
            key: round(value) for key, value in (found.policy["return"] | {"truth": truth}).items()
        }
        figures[name]["doubts"] = len(found.doubts)
    return figures


def speed_limit(seed: int, out: str) -> dict[str, Any]:
    run = train("mpo", tasks.SpeedLimit, out, steps=100_000, seed=seed, cost_limits={"speeding": 50})
    figures = {}
    for checkpoint in ("final", "best"):
        means = tandem.evaluate(tandem.load(run, checkpoint), tasks.SpeedLimit, episodes=30)["means"]
        figures[checkpoint] = {name: round(means[name], 1) for name in ("return", "cost/speeding")}
    return figures


RUNS: dict[str, Callable[[str], dict[str, Any]]] = {"estimate coverage": coverage}
for seed in SEEDS:
    for task, kind in LOGS:
        for algorithm in ("dqn",) if task == "cartpole" else ("mpo", "sac", "td3"):
            RUNS[f"{algorithm} {task} {kind} seed={seed}"] = functools.partial(
                offline, algorithm, task, kind, seed
            )
    RUNS |= {
        f"online {task} seed={seed}": functools.partial(online, task, seed)
        for task in ("pendulum", "reactor")
    }
    RUNS[f"estimate ranking seed={seed}"] = functools.partial(ranking, seed)
    RUNS[f"speed limit seed={seed}"] = functools.partial(speed_limit, seed)

if __name__ == "__main__":
    for key in fnmatch.filter(RUNS, sys.argv[1] if sys.argv[1:] else "*"):
        if key not in recorded("from_logs"):
            with tempfile.TemporaryDirectory() as folder:
                record("from_logs", key, RUNS[key](folder))

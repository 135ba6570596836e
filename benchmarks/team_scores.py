"""Whether teams, DQN and PPO reach their scores on default settings, and how soon.

A run stops once an evaluation clears its score by a margin, unless its name starts with equal-steps.
The figure that counts is the final policy's mean over fresh episodes. Each result is recorded as it comes.
"""

import argparse
import fnmatch
import math
import tempfile
import time
from typing import Any, NamedTuple

from common import record

import tandem

SPREAD = "pettingzoo/mpe2.simple_spread_v4"


class Task(NamedTuple):
    algorithm: str
    env: str
    steps: int
    score: float | None  # None: a quarter of the way from a random team's return to zero
    margin: float  # infinite: it never stops early
    metric: str = "return"
    env_kwargs: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None


TASKS = {
    **{f"cartpole/{name}": Task(name, "CartPole-v1", 100_000, 475, 25) for name in ("ppo", "dqn")},
    **{f"gymnax/{name}": Task(name, "gymnax/CartPole-v1", 100_000, 475, 25) for name in ("ppo", "dqn")},
    **{f"mpe2/{name}": Task(name, SPREAD, 300_000, None, 2) for name in ("qmix", "mappo")},
    **{
        f"mpe2/{name}": Task(name, SPREAD, 300_000, None, 2, env_kwargs={"continuous_actions": True})
        for name in ("maddpg", "mad4pg")
    },
    "mpe/qmix": Task("qmix", "jaxmarl/MPE_simple_spread_v3", 2_000_000, -45, 2),
    **{
        f"mpe/{name}": Task(name, "jaxmarl/MPE_simple_spread_v3", 5_000_000, -50, 2)
        for name in ("vdn", "mappo")
    },
    "3m/qmix": Task("qmix", "jaxmarl/smax-3m", 10_000_000, 0.95, 0.03, "won"),
    "3m/mappo": Task(
        "mappo", "jaxmarl/smax-3m", 10_000_000, 0.95, 0.02, "won", settings={"eval_episodes": 1000}
    ),
    **{
        f"2s3z/{name}": Task(name, "jaxmarl/smax-2s3z", 10_000_000, 0.85, 0.05, "won")
        for name in ("qmix", "mappo")
    },
    **{
        f"equal-steps/spread/{name}": Task(
            name, SPREAD, 30_000, None, math.inf, env_kwargs={"continuous_actions": True}
        )
        for name in ("mpo", "sac", "maddpg")
    },
    **{
        f"equal-steps/{task}/{name}/{preset}": Task(
            name, env, steps, score, math.inf, metric, settings={"preset": preset}
        )
        for task, env, steps, score, metric in (
            ("mpe", "jaxmarl/MPE_simple_spread_v3", 50_000, -50, "return"),
            ("2s3z", "jaxmarl/smax-2s3z", 200_000, 0.85, "won"),
        )
        for name in ("qmix", "mappo")
        for preset in ("fast", "sample-efficient")
    },
}


def random_return(env_kwargs: dict[str, Any] | None, episodes: int = 200) -> float:
    from mpe2 import simple_spread_v4

    env, total = simple_spread_v4.parallel_env(**(env_kwargs or {})), 0.0
    for index, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(index)
    for seed in range(episodes):
        env.reset(seed=seed)
        while env.agents:
            total += sum(
                env.step({agent: env.action_space(agent).sample() for agent in env.agents})[1].values()
            )
    return total / episodes


def measure(task: Task, seed: int) -> dict[str, Any]:
    score = 0.75 * random_return(task.env_kwargs) if task.score is None else task.score
    episodes, metric = 20 if "CartPole" in task.env else 200, f"eval/{task.metric}"
    # A Python environment's evaluations cost as much as its training, so a team's are kept few and short.
    evaluation = (
        {"eval_every": 20_000, "eval_episodes": 50} if task.env == SPREAD else {"eval_episodes": episodes}
    )
    if task.margin == math.inf:
        evaluation = {"eval_every": 0}

    def stop_at_score(run: tandem.Run, metrics: dict[str, Any]) -> None:
        if metric in metrics:
            print(
                f"  {metrics['step']:>9,} steps  {metrics['time']:5.0f} s  {metrics[metric]:.4g}", flush=True
            )
            if metrics[metric] >= score + task.margin:
                run.stop()

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = tandem.train(
            task.algorithm,
            task.env,
            steps=task.steps,
            seed=seed,
            out=folder,
            env_kwargs=task.env_kwargs,
            callback=stop_at_score,
            progress=False,
            checkpoint_every=0,
            **(
                {"eval_every": min(task.steps // 20, max(task.steps // 50, 50_000))}
                | evaluation
                | (task.settings or {})
            ),
        )
        seconds = time.perf_counter() - started
        final = run.evaluate(1000 if task.metric == "won" else episodes)["means"][task.metric]
    return {
        "env": task.env,
        "metric": task.metric,
        "needed": round(score, 2),
        "final": round(final, 3),
        "reached": final >= score,
        "steps": run.steps,
        "steps_allowed": task.steps,
        "seconds": round(seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["cartpole/*"], help=f"patterns among {', '.join(TASKS)}")
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    for pattern in args.tasks:
        if not fnmatch.filter(TASKS, pattern):
            parser.error(f"'{pattern}' matches none of {', '.join(TASKS)}")
    for name in (name for pattern in args.tasks for name in fnmatch.filter(TASKS, pattern)):
        for seed in args.seed:
            record("team_scores", f"{name}/seed-{seed}", measure(TASKS[name], seed))


if __name__ == "__main__":
    main()

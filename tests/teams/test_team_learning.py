"""Whole runs on tasks whose answers are known."""

import functools

import numpy as np
import pytest
from gymnasium import spaces
from team_envs import Expedition, Remember, Sacrifice, Scripted, Tiny, TwoStep
from tiny_envs import Constant, Match

import tandem

QUIET = {"progress": False, "checkpoint_every": 0}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def train_to(score, algorithm, env, steps, **settings):
    """A run that stops as soon as an evaluation reaches `score`."""

    def stop(run, metrics):
        if metrics.get("eval/return", -np.inf) >= score:
            run.stop()

    return tandem.train(algorithm, env, steps=steps, eval_every=2000, callback=stop, **QUIET, **settings)


@pytest.mark.parametrize(("algorithm", "found"), [("qmix", 8), slow("vdn", 7)])
def test_only_a_monotonic_mixer_finds_the_optimum_that_is_no_sum(algorithm, found):
    # One-step targets: a longer return would be that of the random second move.
    settings = {"epsilon": 1.0, "n_step": 1, "updates_per_decision": 0.5, "eval_every": 0}
    run = tandem.train(algorithm, TwoStep, steps=8000, **settings, **QUIET)
    assert all(row["policy/epsilon"] == 1 for row in run.metrics if "policy/epsilon" in row)
    assert run.evaluate(episodes=1)["mean_return"] == found


@pytest.mark.parametrize("continuous", [False, True])
def test_random_play_gets_under_three_tenths_of_the_expeditions_best(continuous):
    env, random, total = Expedition(continuous), np.random.default_rng(0), 0
    for seed in range(200):
        env.reset(seed)
        while env.agents:
            actions = {agent: random.choice(np.flatnonzero(env.masks[agent])) for agent in env.agents}
            if continuous and "carrier" in actions:
                actions["carrier"] = random.uniform(10, 20, 1).astype(np.float32)
            total += sum(env.step(actions)[1].values())
    assert total / 200 < 0.3 * Expedition.best


@pytest.mark.parametrize(
    ("algorithm", "continuous"),
    [
        ("qmix", False),
        slow("mappo", True),
        slow("maddpg", True),
        *(slow(name, False) for name in ("iql", "vdn", "ippo", "mappo", "maddpg", "mad4pg")),
        *(slow(name, True) for name in ("ippo", "mad4pg")),
        *(slow(name, continuous) for name in ("mpo", "sac") for continuous in (False, True)),
    ],
)
def test_defaults_learn_unlike_agents_with_masks_a_death_and_an_arrival(algorithm, continuous):
    # The environment itself refuses illegal actions, and any for absent agents.
    run = train_to(0.97 * Expedition.best, algorithm, lambda: Expedition(continuous), 100_000)
    means = run.evaluate(episodes=200)["means"]
    assert means["return"] >= 0.9 * Expedition.best
    assert means["return"] == pytest.approx(means["return/scout"] + means["return/carrier"])


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "continuous"), [("mpo", True), ("sac", False)])
def test_central_critics_learn_that_task_too(algorithm, continuous):
    run = train_to(
        0.97 * Expedition.best, algorithm, lambda: Expedition(continuous), 100_000, critic_view="global"
    )
    assert run.evaluate(episodes=200)["mean_return"] >= 0.9 * Expedition.best


@pytest.mark.parametrize(
    ("algorithm", "metric", "value"),
    [
        slow("dqn", "critic/q", 10),
        ("ppo", "critic/value", 10),
        slow("iql", "a/critic/q", 10),
        slow("vdn", "critic/q", 20),
        slow("qmix", "critic/q", 20),
        slow("ippo", "a/critic/value", 10),
        slow("mappo", "a/critic/value", 10),
        slow("maddpg", "a/critic/q", 10),
        slow("mad4pg", "a/critic/q", 10),
        slow("mpo", "a/critic/q", 10),
    ],
)
def test_values_run_on_through_a_time_limit(algorithm, metric, value):
    env = (
        (lambda: Constant(discrete=True))
        if algorithm in ("dqn", "ppo")
        else (lambda: Scripted(shows_time=False))
    )
    run = tandem.train(algorithm, env, steps=50_000, gamma=0.9, eval_every=0, **QUIET)
    assert run.metrics[-1][metric] == pytest.approx(value, rel=0.05)
    assert {row.get("train/length", 5) for row in run.metrics} == {5}


@pytest.mark.parametrize(
    ("algorithm", "discrete", "settings"),
    [
        slow("dqn", True, {"n_step": 1}),
        slow("dqn", True, {"n_step": 5}),
        slow("ppo", True, {}),
        slow("ppo", False, {}),
    ],
)
def test_a_one_step_task_is_learnt(algorithm, discrete, settings):
    run = train_to(0.95, algorithm, lambda: Match(discrete), 20_000, **settings)
    assert run.evaluate(episodes=20)["mean_return"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["iql", "mappo", "maddpg", "mpo", "sac"])
def test_the_teams_reward_reaches_an_agent_after_its_death(algorithm):
    run = train_to(3, algorithm, Sacrifice, 30_000, rewards="team")
    assert run.evaluate(episodes=1)["mean_return"] == 3
    selfish = tandem.train(algorithm, Sacrifice, steps=10_000, eval_every=0, **QUIET)
    assert selfish.evaluate(episodes=1)["mean_return"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("qmix", {"prioritized": True, "burn_in": 2}), ("mappo", {"memory_cell": "lstm"})],
)
def test_memory_lasts_for_each_life(algorithm, settings):
    run = train_to(Remember.best, algorithm, Remember, 60_000, recurrent=True, eval_episodes=40, **settings)
    assert run.evaluate(episodes=40)["mean_return"] >= 0.9 * Remember.best


class Levers(Tiny):
    """One step. Each agent sees a cue, and must pull that lever by as much. The watcher only has a choice."""

    lives = (("puller_0", 0, 1), ("puller_1", 0, 1), ("watcher", 0, 1))

    def action_space(self, agent):
        parts = spaces.Dict(lever=spaces.Discrete(2), force=spaces.Box(-1, 1, (1,)))
        return spaces.Discrete(2) if agent == "watcher" else parts

    def observe(self, agent):
        self.__dict__.setdefault("cues", {})[agent] = cue = self.random.integers(2)
        return np.array([cue], np.float32)

    def pay(self, actions):
        def earned(action, cue):
            if not isinstance(action, dict):
                return float(action == cue)
            return (action["lever"] == cue) - float(action["force"][0] - cue + 0.5) ** 2

        return {agent: earned(action, self.cues[agent]) for agent, action in actions.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("dmpo", {"critic_view": "global", "rewards": "team", "batch_size": 64}),
        ("mpo", {}),
        ("sac", {"critic_view": "global", "rewards": "team"}),
        ("sac", {"recurrent": True}),
        ("dmpo", {"temperature": "learnt", "m_steps": 2}),
        ("mog-mpo", {"critic_view": "global", "rewards": "team", "bootstrap": "mean"}),
    ],
)
def test_mpo_and_sac_learn_teams_whose_actions_have_several_parts(algorithm, settings):
    run = train_to(2.9, algorithm, Levers, 12_000, hidden=(32, 32), **settings)
    assert run.evaluate(episodes=40)["mean_return"] > 2.8


@pytest.mark.slow
def test_histograms_and_norms_are_labelled_by_team_and_network():
    settings = {"histograms": True, "info_keys": ["won"], "eval_every": 0, "schedule_steps": 100_000}
    run = tandem.train("qmix", Expedition, steps=2000, **QUIET, **settings)
    events = b"".join(path.read_bytes() for path in run.dir.rglob("events.out.*"))
    for kind in ("weights", "gradients"):
        for group, parameter in (("scout/q", "layers.0"), ("carrier/q", "layers.0"), ("mixer", "first_bias")):
            assert run.metrics[-1][f"{kind}/{group}/norm"] > 0
            assert f"{kind}/{group}/{parameter}.weight".encode() in events
    assert run.metrics[-1]["train/won"] == 1 and "train/return/carrier" in run.metrics[-1]

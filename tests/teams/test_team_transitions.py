"""Several agents' transitions from the user: an `Agent`, and demonstrations."""

import jax
import numpy as np
import pytest
from harness import Bench
from team_envs import Expedition, Remember, TwoStep

import tandem
from tandem.training.recorded_episodes import read_demonstrations

LIVES = (("scout_0", 0, 4), ("scout_1", 0, 2), ("scout_2", 1, 4))


def agent_for(algorithm, env, **settings):
    observations, actions = (
        {a: space(a) for a in env.possible_agents} for space in (env.observation_space, env.action_space)
    )
    return tandem.Agent(algorithm, observations, actions, **settings)


def play(env, seed, act, observe=lambda *transition: None):
    """One episode, as a demonstration."""
    observations, infos = env.reset(seed)
    episode = {"observations": [observations], "infos": [infos], "actions": [], "rewards": []}
    while env.agents:
        acting = {agent: observations[agent] for agent in env.agents}
        actions = act(acting)
        observations, rewards, terminated, truncated, infos = env.step(actions)
        observe(acting, actions, rewards, observations, terminated, truncated)
        for key, value in zip(episode, (observations, infos, actions, rewards), strict=False):
            episode[key].append(value)
    return episode | {"terminated": terminated}


@pytest.mark.parametrize("limit", [None, 5])
def test_a_demonstration_is_packed_as_the_same_episode_would_be_in_training(limit):
    env = Expedition()
    env.limit = limit
    bench = Bench("iql", lambda: env, num_envs=1)
    episode = play(env, 3, lambda acting: {agent: env.cues[agent] for agent in acting})
    packed = read_demonstrations(bench.actor.interface, [episode])
    envs = bench.source.copies(bench.actor.interface, 1, lambda copy, started: 3)
    for index in range(len(packed.first)):
        expected = jax.tree.map(lambda leaf, index=index: leaf[index : index + 1], packed)
        jax.tree.map(np.testing.assert_array_equal, envs.step(expected.action).step, expected)
    assert not packed.alive[-1] and packed.discount[-1] == bool(limit)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [{"early": 0}]}, "episode 0: there are 6 observations, 1 actions"),
        ({"rewards": np.ones(5)}, "'rewards' is a list with a dict by agent name"),
        (
            {"actions": [{"early": 0}, {"early": 0, "lat": 0}] * 2 + [{"late": 0}]},
            "'lat'.*Did you mean 'late'",
        ),
        ({"rewards": [{"early": np.nan}] * 5}, "step 0.*finite"),
    ],
)
def test_a_faulty_demonstration_is_named(change, message):
    episode = play(Remember(), 0, lambda acting: dict.fromkeys(acting, 0))
    with pytest.raises(tandem.UsageError, match=message):
        read_demonstrations(Bench("iql", Remember).actor.interface, [episode | change])


@pytest.mark.slow
def test_demonstrations_alone_teach_a_team():
    env, random = TwoStep(), np.random.default_rng(0)
    episodes = [
        play(env, 0, lambda acting: {agent: random.integers(2) for agent in acting}) for _ in range(200)
    ]
    with pytest.raises(tandem.UsageError, match="give 'states'"):
        tandem.train("qmix", TwoStep, demonstrations=episodes)
    agent = agent_for("qmix", env, demonstrations=episodes, n_step=1, hidden=(32,))
    for _ in range(1500):
        agent.update(agent.sample())
    assert tandem.evaluate(agent.policy, TwoStep, 1)["mean_return"] == 8


@pytest.mark.parametrize(
    "algorithm", ["iql", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mappo", "mpo"))]
)
def test_an_agent_learns_a_team_with_a_death_and_an_arrival(algorithm, caplog):
    env = Expedition(lives=LIVES)
    agent = agent_for(algorithm, env, steps=3000, **({"rollout_length": 128} if algorithm == "mappo" else {}))
    for seed in range(750):
        play(env, seed, agent.act, agent.observe)
        agent.update()
    assert "starts a new episode" not in caplog.text
    assert tandem.evaluate(agent.save(), lambda: Expedition(lives=LIVES), 20)["mean_return"] > 0.9 * 9
    observations, _ = env.reset(0)
    with pytest.raises(tandem.UsageError, match=r"\['scout_0', 'scout_1'\] are to act.*\['scout_0'\]"):
        agent.observe(observations, {"scout_0": env.cues["scout_0"]}, {}, observations, False, False)

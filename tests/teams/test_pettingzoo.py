"""The adapter, with no learning and nothing compiled."""

import random

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec
from team_envs import Expedition, Scripted, TwoStep
from tiny_envs import Match

import tandem
from tandem.envs.factory import EnvFactory
from tandem.spaces.spec import Interface
from tandem.types import stack

COMINGS_AND_GOINGS = (("a", 0, 99), ("b", 0, 2), ("c", 3, 99), ("b", 4, 99))


def connect(env, **settings):
    source = EnvFactory(env)
    interface = Interface(source.spaces, tandem.PPO(**settings))
    simulator = source.peek()
    simulator.connect(interface)
    return simulator, interface.codec


def play(env, choose=None, **settings):
    """One episode's steps along a first axis, and its record. By default every action is the first."""
    simulator, codec = connect(env, **settings)
    steps = [simulator.reset(0)]
    while steps[-1].alive:
        steps.append(simulator.step(codec.to_env(choose(steps[-1]) if choose else codec.blank().action)))
    return stack(steps), simulator.episode()


def first_legal(step):
    return {name: team.mask.argmax(1) for name, team in step.observation.teams.items()}


def test_lives_start_and_end_on_their_own_rows():
    steps, episode = play(Scripted(COMINGS_AND_GOINGS))
    team, present = steps.observation.teams["a"], steps.observation.present["a"]
    assert team.alive.T.tolist() == [[1, 1, 1, 1, 1, 0], [1, 1, 0, 0, 1, 0], [0, 0, 0, 1, 1, 0]]
    assert present.T.tolist() == [[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1]]
    assert team.first.T.tolist() == [[1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 1, 0], [0, 0, 0, 1, 0, 0]]
    assert team.reward.T.tolist() == [[0, 1, 1, 1, 1, 1], [0, 1, 1, 0, 0, 1], [0, 0, 0, 0, 1, 1]]
    assert team.discount[:, 1].tolist() == [1, 1, 0, 0, 1, 1]
    assert team.observation["observation"][:, 1, 0].tolist() == [0, 1, 2, 0, 4, 5]
    assert steps.discount.all() and steps.alive.tolist() == [1, 1, 1, 1, 1, 0]
    assert episode.returns == {"return": 10, "return/a": 10} and episode.length == 5


@pytest.mark.parametrize(("ends", "discount"), [((2, 3), 0), ((3, 3), 0), ((3, 99), 1)])
def test_the_teams_discount_is_zero_only_if_nobody_is_cut_off(ends, discount):
    steps, _ = play(Scripted([("a", 0, ends[0]), ("b", 0, ends[1])], limit=3))
    assert steps.discount.tolist() == [1, 1, 1, discount]


@pytest.mark.parametrize(("rule", "rewards"), [("sum", [0, 2, 2, 1, 2, 3]), ("mean", [0, 1, 1, 1, 1, 1])])
def test_rewards_combine_alike_in_training_and_logs(rule, rewards):
    steps, episode = play(Scripted(COMINGS_AND_GOINGS), team_reward=rule, teams="separate")
    assert steps.reward.tolist() == rewards
    assert episode.returns == {"return": sum(rewards), "return/a": 5, "return/b": 3, "return/c": 2}


def test_an_agent_that_vanishes_counts_as_terminated():
    class Vanishing(Scripted):
        def step(self, actions):
            observations, rewards, *others = super().step(actions)
            kept = [{k: v for k, v in part.items() if k in self.living()} for part in (observations, *others)]
            return kept[0], rewards, *kept[1:]

    steps, episode = play(Vanishing([("a", 0, 99), ("b", 0, 2)], limit=3))
    assert steps.observation.teams["a"].discount[:, 1].tolist() == [1, 1, 0, 0]
    assert episode.returns["return"] == 5


def test_a_repeated_action_is_let_go_when_the_agents_change():
    steps, episode = play(Scripted([("a", 0, 99), ("b", 0, 3)], limit=6), action_repeat=2)
    assert steps.reward.tolist() == [0, 4, 2, 2, 1] and episode.length == 6


def test_twelve_agents_in_shuffled_dicts_keep_their_places():
    class Crowd(Scripted):
        def action_space(self, agent):
            return spaces.Discrete(12)

        def observe(self, agent):
            return np.array([int(agent[6:])], np.float32)

        def pay(self, actions):
            assert all(action == int(agent[6:]) for agent, action in actions.items())
            return {agent: float(action) for agent, action in actions.items()}

        def living(self):
            agents = super().living()
            return random.Random(self.time).sample(agents, len(agents))

    def echo(step):
        return {"agent": step.observation.teams["agent"].observation["observation"][:, 0].astype(int)}

    team = play(Crowd([(f"agent_{i}", 0, 99) for i in range(12)]), echo)[0].observation.teams["agent"]
    assert (team.reward[1:] == np.arange(12)).all()


def test_unlike_agents_make_teams_and_a_late_mask_is_found():
    steps, episode = play(Expedition, first_legal, info_keys=["won"])
    scout, carrier = steps.observation.teams["scout"], steps.observation.teams["carrier"]
    assert scout.mask.shape == (7, 2, 5) and carrier.mask.shape == (7, 1, 6)
    assert (carrier.mask[3:].sum(-1) == 5).all()
    assert episode.returns["return"] == episode.returns["return/scout"] + episode.returns["return/carrier"]
    assert episode.info == {"won": 1}


def test_the_global_state_is_the_environments_or_else_all_observations():
    assert play(TwoStep)[0].state["state"].argmax(1).tolist() == [0, 1, 1]
    assert connect(Expedition)[1].state_size == 2 * 5 + 6


def test_agents_need_not_be_named_by_strings():
    assert play(Scripted([(0, 0, 99), (1, 0, 2)]))[1].returns["return"] == 7


def test_an_environment_by_name_and_its_turn_based_form_agree():
    from mpe2 import simple_spread_v4

    named, turn_based = play("pettingzoo/mpe2.simple_spread_v4"), play(simple_spread_v4.env)
    assert named[1] == turn_based[1] and named[1].length == 25
    assert named[0].discount.all() and named[0].state["state"].shape == (26, 54)
    assert play(lambda: parallel_to_aec(Scripted()))[1].returns["return"] == 10


class NoLegalAction(Expedition):
    def inform(self, agent):
        return (
            {"action_mask": np.zeros(6, np.int8)}
            if agent == "carrier" and self.time == 4
            else super().inform(agent)
        )


class SuddenMask(Scripted):
    def inform(self, agent):
        return {"action_mask": np.ones(2, np.int8)} if self.time == 2 else {}


class VectorReward(Scripted):
    def pay(self, actions):
        return {"b": np.ones(2)}


@pytest.mark.parametrize(
    ("env", "choose", "message"),
    [
        (NoLegalAction, first_legal, "'carrier'.*allows no action"),
        (SuddenMask, None, "'a' has an 'action_mask'.*every step"),
        (VectorReward, None, "reward of 'b'.*one number"),
        ("pettingzoo/mpe2.simple_spread_v9", None, "Did you mean 'mpe2.simple_spread_v"),
        ("pettingzoo/mpe2", None, "neither `parallel_env` nor `env`"),
        ("pettingzoo/simple spread", None, "not a module's name"),
        ("pettingzoo/nowhere.spread", None, "no module 'nowhere.spread'"),
    ],
)
def test_a_faulty_environment_is_named(env, choose, message):
    with pytest.raises(tandem.UsageError, match=message):
        play(env, choose)


SCOUTS = ["scout_0", "scout_1"]


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("qmix", lambda: Expedition(continuous=True), {}, "'qmix' needs discrete actions.*mappo, maddpg"),
        ("dqn", Match, {}, "'dqn' needs discrete actions.*sac"),
        ("vdn", lambda: Match(discrete=True), {}, "'vdn' needs several agents.*dqn"),
        ("mappo", Match, {}, "'mappo' needs several agents.* ppo"),
        ("maddpg", Match, {}, "'maddpg' needs several agents.* ddpg"),
        ("td3", Expedition, {}, "'td3' controls one agent.*qmix"),
        ("iql", Expedition, {"teams": {"all": [*SCOUTS, "carrier"]}}, "'carrier' has other spaces.*separate"),
        ("iql", Expedition, {"teams": {"scouts": SCOUTS}}, "'carrier' is missing from 'teams'"),
        ("iql", Expedition, {"teams": {"s": SCOUTS, "c": ["carier"]}}, "Did you mean 'carrier'"),
        ("iql", Expedition, {"teams": {"s": SCOUTS, "c": ["carrier", "carrier"]}}, "more than once"),
        ("vdn", Expedition, {"rewards": "individual"}, "leave 'rewards' out, or use iql"),
        ("vdn", Expedition, {"mixer_width": 8}, "'mixer_width' has no effect"),
        ("ppo", Match, {"extra_losses": len}, "'extra_losses' must be a dict"),
    ],
)
def test_a_misfit_is_refused_before_training(algorithm, env, settings, message, tmp_path):
    with pytest.raises(tandem.UsageError, match=message):
        tandem.train(algorithm, env, **settings)
    assert not list(tmp_path.iterdir())

"""Environments that follow other packages' conventions are read as those packages mean them."""

import functools

import gymnasium
import numpy as np
import pytest
from envs.stepping import TINY_REPLAY, Anything, connect, first_episode, to_the_end, warnings_in
from gymnasium import spaces
from parts_envs import Side
from tiny_envs import Constant, Counter

import tandem
from tandem.builder.recipe import Recipe
from tandem.cli import main
from tandem.envs.factory import EnvFactory
from tandem.spaces.spec import Interface

BOX = spaces.Box(-9, 9, (1,))


class Pair(gymnasium.Env):
    """Two agents in Tuple spaces. The second ends a step sooner, and may only ever take action 1."""

    observation_space = spaces.Tuple([BOX, BOX])
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe()

    def observe(self):
        return (np.float32([self.time]), np.float32([-self.time])), {
            "action_mask": [[1, 1], [0, 1]],
            "cost": 4,
        }

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        observation, info = self.observe()
        return observation, [1.0, 10.0 * (self.time < 3)], [self.time == 3, self.time >= 2], False, info


class DeclaredPair(Pair):
    n_agents = 2


def test_tuple_spaces_are_a_team_if_n_agents_says_so():
    ticks = to_the_end(*connect(DeclaredPair, info_keys=["cost"]))
    episode, team = dict(ticks[-1].episodes)[0], ticks[2].step.observation.teams["agent"]
    assert (episode.returns["return"], episode.length, episode.info) == (23, 3, {"cost": 4})
    assert team.observation["observation"][0].ravel().tolist() == [2, -2]
    assert team.alive[0].tolist() == [True, False]
    assert ticks[0].step.observation.teams["agent"].mask[0].tolist() == [[True, True], [False, True]]


def test_the_check_command_takes_the_setting_as_a_flag(capsys):
    main(["check", f"{__file__}:Pair", "--episodes", "1", "--several-agents"])
    assert "qmix" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["check", f"{__file__}:DeclaredPair", "--episodes", "1", "--several-agents", "false"])
    assert "set several_agents=True" in capsys.readouterr().out


def test_otherwise_the_setting_decides_and_is_named():
    def several(env, **settings):
        return EnvFactory(env, None, Anything(**settings)).spaces.several_agents

    assert not several(Pair) and several(Pair, several_agents=True)
    assert not several(DeclaredPair, several_agents=False)
    assert "qmix" in tandem.check(Pair, episodes=1, several_agents=True).algorithms
    with pytest.raises(tandem.UsageError, match="set several_agents=True"):
        first_episode(Pair)
    with pytest.raises(tandem.UsageError, match=r"needs several agents.*set several_agents=True"):
        tandem.train("qmix", Pair)
    with pytest.raises(tandem.UsageError, match="needs Tuple spaces"):
        several(Constant, several_agents=True)
    with pytest.raises(tandem.UsageError, match="has no effect on a Side"):
        several(functools.partial(Side, Constant), several_agents=False)


def rllib_env(turns=False):
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Relay(MultiAgentEnv):
        """'a' ends after one step, 'c' joins then, and the episode is cut off after `limit`."""

        def __init__(self, config):
            super().__init__()
            self.limit, self.possible_agents = config["limit"], ["a", "b", "c"]
            self.observation_spaces = dict.fromkeys("abc", BOX)
            self.action_spaces = dict.fromkeys("abc", spaces.Discrete(2))

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return dict.fromkeys("ab", np.float32([0])), {}

        def step(self, actions):
            assert set(actions) == set("bc" if self.time else "ab")
            self.time += 1
            observations = dict.fromkeys("c" if turns else "bc", np.float32([self.time]))
            ends = {"a": self.time == 1, "__all__": False}, {"__all__": self.time == self.limit}
            return observations, dict.fromkeys(actions, 1.0), *ends, {}

    return Relay


def test_rllib_s_agents_come_and_go_and_all_end_together():
    last = to_the_end(*connect(rllib_env(), kwargs={"limit": 3}))[-1]
    episode = dict(last.episodes)[0]
    assert (episode.returns["return"], episode.length, last.step.discount[0]) == (6, 3, 1)
    with pytest.raises(tandem.UsageError, match=r"'b' has not ended.*turn-based"):
        to_the_end(*connect(rllib_env(turns=True), kwargs={"limit": 3}))


@pytest.mark.parametrize(
    ("maker", "kwargs", "limit"),
    [
        (lambda config: Constant(**config), {"limit": 2}, 2),
        (lambda env_config: Constant(**env_config), {}, 5),
        (lambda config: Constant(**config), {"config": {"limit": 2}}, 2),
        (lambda config=None: Constant(limit=config["limit"] if config is not None else 3), {}, 3),
        (lambda config, env_index: Constant(limit=config["limit"] + env_index), {"limit": 2}, 2),
        (lambda **config: Constant(**config), {"limit": 2}, 2),
    ],
)
def test_a_maker_that_takes_one_config_gets_the_arguments_in_it(maker, kwargs, limit):
    assert first_episode(maker, kwargs=kwargs).length == limit


def observing(space, observation):
    return gymnasium.wrappers.TransformObservation(Constant(), lambda _: observation, space)


@pytest.mark.parametrize("shape", [(1, 3), (3, 1)])
def test_a_row_or_a_column_is_the_vector(shape):
    envs, action = connect(lambda: observing(spaces.Box(0, 9, (3,)), np.arange(3.0).reshape(shape)))
    assert envs.step(action).step.observation["observation"].tolist() == [[0, 1, 2]] * 2


def test_a_matrix_is_never_reshaped():
    with pytest.raises(tandem.UsageError, match=r"shape \(3, 2\)"):
        first_episode(lambda: observing(spaces.Box(0, 9, (2, 3)), np.zeros((3, 2))))


class Vanishing(Counter):
    def __init__(self, terminates=True):
        super().__init__(limit=3)
        self.terminates = terminates

    def step(self, action):
        observation, reward, _, ended, info = super().step(action)
        return None if ended else observation, reward, ended and self.terminates, ended, info


def test_none_may_follow_a_termination_only():
    last = to_the_end(*connect(Vanishing))[-1].step
    assert last.discount[0] == 0 and last.observation["observation"][0] == 2
    assert first_episode(functools.partial(Side, Vanishing)).length == 3
    with pytest.raises(tandem.UsageError, match=r"At step 3 .* None, but its value is needed"):
        first_episode(functools.partial(Vanishing, terminates=False))


def test_text_is_left_out_with_one_warning(caplog):
    space = spaces.Dict(level=BOX, order=spaces.Text(9), more=spaces.Dict(note=spaces.Text(9), flow=BOX))
    raw = {"level": [1.0], "order": "fill", "more": {"note": "", "flow": [2.0]}}
    run = tandem.train("td3", lambda: observing(space, raw), steps=40, novelty=0, **TINY_REPLAY)
    assert tandem.load(run.dir).act(raw) == run.policy.act({"level": [1.0], "more": {"flow": [2.0]}})
    (warning,) = warnings_in(caplog, "No network can read")
    assert "'observation.order' (Text)" in warning and "'observation.more.note' (Text)" in warning


def test_mo_gymnasium_s_wrappers_give_the_rewards_that_they_pass_on():
    import mo_gymnasium
    from mo_gymnasium.wrappers import LinearReward, vector

    def plain():
        return mo_gymnasium.make("deep-sea-treasure-v0")

    def weighted():
        return gymnasium.wrappers.TimeLimit(LinearReward(plain(), np.array([1.0, 2.0])), 4)

    def wrapped():
        return vector.MORecordEpisodeStatistics(vector.MOSyncVectorEnv([plain] * 2))

    assert first_episode(weighted).returns == {"return": -8}
    assert first_episode(wrapped, reward_weights=(1, 2)).returns["return/reward_1"] == -100


def old_gym_env(api):
    import gym

    class Old(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            self.time = 0
            return np.float32([0])

        def step(self, action):
            self.time += 1
            return np.float32([self.time]), 1.0, self.time == 3, {"TimeLimit.truncated": self.time == 3}

    class Newer(Old):
        def reset(self, seed=None, options=None):
            return super().reset(), {}

        def step(self, action):
            observation, reward, done, _ = super().step(action)
            return observation, reward, False, done, {}

    class Mixed(Counter):
        observation_space = Old.observation_space

        def __init__(self):
            super().__init__(limit=3)
            self.action_space = Old.action_space

    return {"0.21": Old, "0.26": Newer, "gymnasium": Mixed}[api]


@pytest.mark.parametrize("api", ["0.21", "0.26", "gymnasium"])
def test_old_gym_s_environments_are_converted(api):
    last = to_the_end(*connect(old_gym_env(api)))[-1]
    assert dict(last.episodes)[0].returns["return"] == 3 and last.step.discount[0] == 1


def test_an_old_space_that_cannot_be_converted_is_called_old():
    env = Constant()
    env.action_space = old_gym_env("0.21").action_space
    with pytest.raises(tandem.UsageError, match="Discrete space for actions is from the old package `gym`"):
        connect(env)


class Fragile(Side):
    """Its state joins the observations, which fails once an agent has gone."""

    def __init__(self):
        limits = iter([2, 4])
        super().__init__(lambda: Counter(discrete=True, limit=next(limits)))

    def state(self):
        present = {agent: self.copies[agent].time for agent in self.agents}
        return np.float32([present["left"], present["right"]])


@pytest.mark.parametrize(("algorithm", "warnings"), [("ippo", 0), ("vdn", 0), ("mappo", 1), ("qmix", 1)])
def test_a_state_that_fails_after_an_agent_has_gone_stays_as_it_was(algorithm, warnings, caplog):
    factory = EnvFactory(Fragile)
    interface = Interface(factory.spaces, Recipe.of(algorithm).settings)
    envs = factory.copies(interface, 1, lambda *_: 0)
    action = {name: part[None] for name, part in interface.codec.blank().action.items()}
    assert [tick.step.state["state"][0, 1] for tick in to_the_end(envs, action)] == [0, 1, 1, 1, 1]
    assert len(warnings_in(caplog, "`state()` raises KeyError")) == warnings

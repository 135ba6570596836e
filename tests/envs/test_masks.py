"""However a mask is given, it is obeyed or refused with the fix."""

import gymnasium
import jax.numpy as jnp
import jax_envs
import numpy as np
import pytest
from envs.masked_envs import ByMethod, Doors, InStepOnly, Levers
from envs.stepping import TINY, TINY_REPLAY, connect, to_the_end, warnings_in
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from harness import fast_only
from policy_cases import OnnxPolicy, random_policy
from team_envs import Scripted
from tiny_envs import Match

import tandem
from tandem.envs.factory import EnvFactory
from tandem.spaces.actions import actions_of


def legal(space, mask):
    actions = actions_of(space)
    return actions.to_env(np.flatnonzero(actions.masks.pack(mask))).tolist()


@pytest.mark.parametrize(
    ("counts", "mask", "expected"),
    [
        ([2, 2], [[1, 0], [1, 1]], [[0, 0], [0, 1]]),
        ([2, 2], [np.array([0, 1]), np.array([1, 0])], [[1, 0]]),
        ([2, 2], ([0, 1], [0, 1]), [[1, 1]]),
        ([2, 3], [[0, 1], [1, 0, 1]], [[1, 0], [1, 2]]),
        ([2, 3], np.array([[0, 1], [1, 0, 0]], object), [[1, 0]]),
        ([[2], [3]], [[[0, 1]], [[0, 0, 1]]], [[[1], [2]]]),
        ([2, 3], [0, 1, 1, 0, 0], [[1, 0]]),
        ([2, 3], np.array([[0, 0, 1], [1, 0, 0]]), [[0, 2], [1, 0]]),
    ],
)
def test_a_mask_that_has_one_reading_gets_it_in_silence(counts, mask, expected, caplog):
    assert legal(spaces.MultiDiscrete(counts), mask) == expected
    assert not caplog.records


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)], ids=str)
def test_a_flat_mask_that_fits_both_readings_is_joint_with_one_warning(space, caplog):
    actions = actions_of(space)
    for _ in range(3):
        assert actions.masks.pack([1, 0, 1, 1]).tolist() == [True, False, True, True]
    assert len(warnings_in(caplog, "give a list of masks")) == 1


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([[1, 0, 1], [1, 1]], r"sizes \[3, 2\].*Give masks of sizes \[2, 3\]"),
        ([[1, 0, 1], [1, 1, 0]], r"sizes \[3, 3\].*a flag for each value"),
        ([1, 1], "2 entries"),
        (None, "must be flags"),
        ("all", "must be flags"),
    ],
)
def test_a_mask_that_fits_no_reading_is_refused(mask, message):
    with pytest.raises(tandem.UsageError, match=message):
        legal(spaces.MultiDiscrete([2, 3]), mask)


class Masker(gymnasium.Wrapper):
    """As sb3-contrib's ActionMasker, it adds the method from outside."""

    def action_masks(self):
        return self.unwrapped.mask()


class WholeBatch(gymnasium.vector.VectorWrapper):
    def action_masks(self):
        return np.array(self.unwrapped.call("mask"))


def vector(env, mode):
    return lambda: SyncVectorEnv([env, env], autoreset_mode=mode)


WITH_METHOD = {
    "bare": ByMethod,
    "inside wrappers": lambda: gymnasium.wrappers.TimeLimit(gymnasium.Wrapper(ByMethod()), 3),
    "on a wrapper": lambda: gymnasium.Wrapper(Masker(Doors())),
    "flat parts": Levers,
    **{mode.name: vector(Levers, mode) for mode in AutoresetMode},
    "whole batch": lambda: WholeBatch(SyncVectorEnv([Doors, Doors])),
    "processes": lambda: AsyncVectorEnv([ByMethod, ByMethod], context="spawn"),
}


@pytest.mark.parametrize("name", fast_only(WITH_METHOD, *WITH_METHOD.keys() - {"processes"}))
def test_a_method_gives_each_step_its_mask(name, caplog):
    (envs, action), episodes = connect(WITH_METHOD[name]), []
    for _ in range(30):
        tick = envs.step(action)
        assert (tick.step.mask.sum(-1)[tick.step.alive] == 1).all()
        action = tick.step.mask.argmax(-1).astype(np.int32)
        episodes += [episode for _, episode in tick.episodes]
    envs.close()
    assert len(episodes) >= 8 and not any(episode.returns["return"] for episode in episodes)
    assert not caplog.records


def test_a_time_limit_bootstraps_from_the_methods_mask_if_it_still_has_one():
    class Spent(ByMethod):
        def action_masks(self):
            return ([self.mask()] * 5)[self.time]

    assert to_the_end(*connect(ByMethod))[-1].step.mask[0].sum() == 1
    assert to_the_end(*connect(Spent))[-1].step.mask[0].all()


def test_a_method_is_left_alone_where_it_can_mean_nothing():
    class Placeholder(Doors):
        def action_masks(self):
            raise NotImplementedError

    class Continuous(Match):
        def action_masks(self):
            return [1]

    for env in (Placeholder, Continuous):
        assert to_the_end(*connect(env))[-1].step.mask is None


class TeamByName(Scripted):
    def action_masks(self, agent):
        return [agent == "a", agent == "b"]


class TeamAtOnce(Scripted):
    def action_masks(self):
        return {"a": [1, 0], "b": [0, 1]}


@pytest.mark.parametrize("env", [TeamByName, TeamAtOnce])
def test_a_teams_method_gives_each_agent_its_mask(env):
    for tick in to_the_end(*connect(env))[:-1]:
        assert tick.step.observation.teams["a"].mask[0].tolist() == [[True, False], [False, True]]


class NeedsArguments(Doors):
    def action_masks(self, state):
        return self.mask()


class CompiledWithMethod(jax_envs.Constant):
    action_space = spaces.Discrete(2)

    def action_masks(self, state):
        return jnp.ones(2)


class Closing(jax_envs.Constant):
    """The first action is illegal from the second step on."""

    action_space = spaces.Discrete(2)

    def reset(self, key):
        return 0, self.observe(0), {"action_mask": jnp.ones(2)}

    def step(self, key, state, action):
        *results, _ = super().step(key, state, action)
        return *results, {"action_mask": jnp.array([state + 1 < 2, True])}


class ClosingTeam(Closing):
    agents = ("a", "b")
    masked_at_first = ("a", "b")

    def reset(self, key):
        masks = dict.fromkeys(self.masked_at_first, jnp.ones(2))
        return 0, dict.fromkeys(self.agents, self.observe(0)), {"action_mask": masks}

    def step(self, key, state, action):
        state, observation, reward, *endings, info = super().step(key, state, action)
        masks = {"a": jnp.ones(2), "b": info["action_mask"]}
        by_agent = [dict.fromkeys(self.agents, value) for value in (observation, reward)]
        return state, *by_agent, *endings, {"action_mask": masks}


class OneLateInTeam(ClosingTeam):
    masked_at_first = ("a",)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (InStepOnly, "had none at first.*from `reset`"),
        *[(vector(InStepOnly, mode), "had none at first.*from `reset`") for mode in AutoresetMode],
        (OneLateInTeam, "'b' has an 'action_mask'.*from `reset`"),
        (NeedsArguments, r"`action_masks`.*Put its result in info\['action_mask'\]"),
        (CompiledWithMethod, r"`action_masks`.*Put its result in info\['action_mask'\]"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused_with_the_fix(env, message):
    with pytest.raises(tandem.UsageError, match=message):
        to_the_end(*connect(env))


class ClosingDoor(ByMethod):
    def mask(self):
        return np.array([self.time < 2, 1, 1, 1], bool)


class ClosingForOne(Scripted):
    def inform(self, agent):
        return {"action_mask": [agent == "a" or self.time < 2, 1]}


@pytest.mark.parametrize("env", [ClosingDoor, ClosingForOne, Closing, ClosingTeam])
def test_a_held_action_is_let_go_when_the_mask_forbids_it(env):
    envs, first_action = connect(env, count=1, action_repeat=4)
    assert [envs.step(first_action).steps for _ in range(2)] == [0, 2]


@pytest.fixture(scope="module")
def levers():
    return random_policy("dqn", EnvFactory(Levers).spaces)


def test_a_policy_reads_the_methods_mask_from_info(levers, caplog):
    masks = [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]
    expected = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert [levers.act([0.5], {"action_mask": mask}).tolist() for mask in masks] == expected
    for info in ({"action_mask": np.array(masks)}, [{"action_mask": mask} for mask in masks]):
        assert levers.act_batch(np.zeros((4, 1)), None, info)[0].tolist() == expected
    assert not caplog.records


def test_without_the_methods_mask_a_policy_warns_once_and_acts_unmasked(levers, caplog):
    unmasked = levers.act([0.5], {"action_mask": np.ones(4)}).tolist()
    assert levers.act([0.5]).tolist() == levers.act([0.5], {}).tolist() == unmasked
    assert levers.act_batch(np.full((4, 1), 0.5), None)[0].tolist() == [unmasked] * 4
    assert len(warnings_in(caplog, "env.action_masks()")) == 1


@pytest.mark.slow
def test_an_export_takes_a_flag_for_each_combination(levers):
    (path,) = levers.export("policy.onnx")
    actions, _ = OnnxPolicy(path).act([np.zeros(1)] * 4, action_mask=np.eye(4, dtype=bool))
    assert actions.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("algorithm", fast_only(["dqn", "ppo", "mpo", "sac"], "dqn"))
def test_no_illegal_action_in_warm_up_training_or_evaluation(algorithm):
    settings = TINY | {"rollout_length": 20} if algorithm == "ppo" else TINY_REPLAY
    run = tandem.train(algorithm, Levers, steps=160, **settings | {"eval_every": 80})
    returns = [row[name] for row in run.metrics for name in ("train/return", "eval/return") if name in row]
    assert len(returns) > 4 and not any(returns)
    assert tandem.Run(run.dir, env=Levers).evaluate(episodes=4)["mean_return"] == 0


@pytest.mark.slow
def test_demonstrations_need_no_masks_where_a_method_gives_them(caplog):
    episode = {"observations": np.zeros((3, 1)), "actions": [0, 1], "rewards": [0, 0], "terminated": True}
    tandem.train("dqn", ByMethod, steps=60, demonstrations=[episode, episode], **TINY_REPLAY)
    assert len(warnings_in(caplog, "no mask was given")) == 1


@pytest.mark.slow
def test_hanabi_lets_only_the_player_in_turn_move():
    envs, action = connect("jaxmarl/hanabi", count=1)
    for _ in range(3):
        masks = envs.step(action).step.observation.teams["agent"].mask
        waiting = masks[0, :, -1]
        assert waiting.sum() == 1 and masks[0, waiting].sum() == 1 and masks[0, ~waiting].sum() > 1
        action = {"agent": masks.argmax(-1).astype(np.int32)}

"""Batched simulators in rsl_rl's form and in Isaac Lab's, whose arrays are JAX's or PyTorch's."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.stepping import connect, warnings_in
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from harness import Bench

import tandem
from tandem.envs.factory import EnvFactory
from tandem.training.train import _fit_to

slow = pytest.mark.slow


@pytest.fixture(params=["jax", pytest.param("cpu", marks=slow), pytest.param("cuda", marks=slow)])
def xp(request):
    """What makes JAX's arrays, or PyTorch's tensors on a device."""
    if request.param == "jax":
        return jnp
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    makers = {name: partial(getattr(torch, name), device=request.param) for name in ("asarray", "zeros")}
    return SimpleNamespace(**makers)


class Clocks:
    """Copy i shows the time and a sign, and pays for an action of that sign. Its episodes last i % 3 + 2
    steps. Even copies terminate, and odd ones time out. It writes every observation into one buffer.
    """

    single_action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, xp=np, count=3, finals=True):
        self.xp, self.num_envs, self.finals = xp, count, finals
        self.limits, self.random = np.arange(count) % 3 + 2, np.random.default_rng(0)
        self.buffer = np.zeros((count, 2), np.float32)
        self.restart()

    def restart(self):
        self.time = np.zeros(self.num_envs)
        self.sign = self.random.choice([-1.0, 1.0], self.num_envs)

    def observe(self):
        self.buffer[:] = np.stack([self.time, self.sign], 1)
        secret = np.float32(10 * self.time[:, None])
        return {"policy": self.xp.asarray(self.buffer), "critic": self.xp.asarray(secret)}

    def move(self, actions):
        assert type(actions) is type(self.xp.zeros(1)) and tuple(actions.shape) == (self.num_envs, 1)
        assert actions.device == self.xp.zeros(1).device
        rewards = np.float32(self.sign * np.array(actions.tolist())[:, 0])
        self.time += 1
        ended, odd = self.time == self.limits, np.arange(self.num_envs) % 2 == 1
        final = {key: self.xp.asarray(np.float32(part.tolist())) for key, part in self.observe().items()}
        extras = {"cost": self.xp.asarray(self.time.copy()), "log": {"means": self.xp.zeros(1)}}
        extras |= {"final_obs": final} if self.finals else {}
        self.time[ended] = 0
        self.sign = self.random.choice([-1.0, 1.0], self.num_envs)
        return self.observe(), *map(self.xp.asarray, (rewards, ended & ~odd, ended & odd)), extras


class IsaacForm(Clocks):
    single_observation_space = spaces.Dict(policy=spaces.Box(-9, 9, (2,)), critic=spaces.Box(0, 99, (1,)))

    @property
    def action_space(self):
        return batch_space(self.single_action_space, self.num_envs)

    def reset(self, seed=None, options=None):
        self.restart()
        return self.observe(), {}

    def step(self, actions):
        return self.move(actions)


class RslRlForm(Clocks):
    num_actions = 1
    episode_length_buf = property(lambda self: self.time)

    def get_observations(self):
        return self.observe()

    def step(self, actions):
        observations, rewards, terminated, truncated, extras = self.move(actions)
        return observations, rewards, 1 * (terminated | truncated), extras | {"time_outs": truncated}


class RslRl2Form(RslRlForm):
    def get_observations(self):
        groups = self.observe()
        return groups["policy"], {"observations": groups}

    def step(self, actions):
        groups, *others, extras = super().step(actions)
        return groups["policy"], *others, extras | {"observations": groups}


def rows_and_episodes(env, **settings):
    """For each copy, every row's time and discount, and whether it is an episode's first."""
    envs, action = connect(env, **settings)
    ticks = [envs.step(action) for _ in range(12)]
    times = lambda tick: tick.step.observation["observation.policy"][:, 0]  # noqa: E731
    rows = [
        [(times(t)[copy], t.step.discount[copy], t.step.first[copy]) for t in ticks if t.written[copy]]
        for copy in range(3)
    ]
    return rows, [pair for tick in ticks for pair in tick.episodes]


@pytest.mark.parametrize("form", [IsaacForm, RslRlForm, RslRl2Form])
def test_endings_keep_their_kind_and_their_final_observation(form, xp, caplog):
    rows, episodes = rows_and_episodes(form(xp), info_keys=["cost"], info_sums=["cost"])
    assert rows[0][:4] == [(0, 1, True), (1, 1, False), (2, 0, False), (0, 1, True)]
    assert rows[1][2:5] == [(2, 1, False), (3, 1, False), (0, 1, True)]
    figures = {(copy, episode.length, *episode.info.values()) for copy, episode in episodes}
    assert figures == {(0, 2, 2, 3), (1, 3, 3, 6), (2, 4, 4, 10)}
    assert not caplog.records


@pytest.mark.parametrize("form", [IsaacForm, RslRlForm])
def test_without_a_final_observation_the_one_before_stands_in(form, caplog):
    rows, _ = rows_and_episodes(form(jnp, finals=False))
    assert rows[1][2:5] == [(2, 1, False), (2, 1, False), (0, 1, True)]
    (warning,) = warnings_in(caplog, "no info['final_obs']")
    assert "The observation before stands in" in warning
    objectives = {"objectives": [tandem.RewardObjective("a", lambda *_: 0.0)], "reward_weights": (1, 1)}
    with pytest.raises(tandem.UsageError, match="which a RewardObjective needs"):
        rows_and_episodes(form(jnp, finals=False), **objectives)


def changed(form, place, change):
    class Changed(form):
        def step(self, actions):
            result = list(super().step(actions))
            result[place] = change(result[place])
            return tuple(result)

    return Changed


@pytest.mark.parametrize(
    ("place", "change", "words"),
    [
        (0, lambda groups: groups | {"policy": groups["policy"].T}, r"has shape \(2, 3\).*need \(3, 2\)"),
        (1, lambda rewards: rewards[:2], r"reward has the shape \(2,\).*each of the 3 copies"),
        (2, lambda dones: dones[:1], "`dones` must have one flag for each of the 3"),
        (3, lambda extras: None, r"\(observations, rewards, dones, extras\)"),
        (3, lambda extras: extras | {"final_obs": {"policy": np.zeros(2)}}, r"info\['final_obs'\]: "),
    ],
)
def test_a_wrong_shape_is_named(place, change, words, xp):
    with pytest.raises(tandem.UsageError, match=words):
        rows_and_episodes(changed(RslRlForm, place, change)(xp))


def test_what_is_assumed_is_said(caplog):
    form = changed(RslRlForm, 3, lambda extras: {"final_obs": extras["final_obs"]})
    form.single_action_space = spaces.Box(-np.inf, np.inf, (1,))
    env = form(jnp)
    rows, _ = rows_and_episodes(env)
    assert rows[1][3] == (3, 0, False) and warnings_in(caplog, "every ending counts as a termination")
    assert not warnings_in(caplog, "has no `reset`")
    assert EnvFactory(env).spaces.agents["agent"].action == spaces.Box(-1, 1, (1,))
    assert len(warnings_in(caplog, "within ±1")) == len(warnings_in(caplog, "has no `reset`")) == 1


@slow
def test_tensors_of_pytorchs_own_kinds():
    torch = pytest.importorskip("torch")
    with pytest.raises(tandem.UsageError, match=r"'reward' is a torch\.float32 on the device 'meta'"):
        rows_and_episodes(changed(RslRlForm, 1, lambda rewards: rewards.to("meta"))(torch))
    plain = rows_and_episodes(RslRlForm(torch))
    assert rows_and_episodes(changed(RslRlForm, 1, lambda x: x.requires_grad_())(torch)) == plain
    tensordict = pytest.importorskip("tensordict")
    assert rows_and_episodes(changed(RslRlForm, 0, lambda x: tensordict.TensorDict(x, [3]))(torch)) == plain


def test_a_wrapper_that_shows_one_copy_is_an_ordinary_environment():
    class One:
        env, observation_space, action_space = IsaacForm(), spaces.Discrete(1), Clocks.single_action_space
        step = None

        def reset(self, seed):
            return 0, {}

    assert not EnvFactory(One()).is_batched


def test_a_rollout_is_not_thinned_by_ticks_that_only_show_first_observations():
    bench = Bench("td3", RslRlForm(count=30), update_every=30 * 12)
    rollout = bench.runtime.source.collect(bench.runtime.weights, 12).rollout
    time, step = rollout.rows.step.observation["observation.policy"][..., 0], rollout.rows.step
    assert time.shape == (12, 30) and rollout.written.sum(0).min() >= 10
    assert rollout.steps == (rollout.written & ~step.first).sum() == 30 * 8
    follows = rollout.written[1:] & ~step.first[1:]
    assert (np.diff(time, axis=0)[follows] == 1).all()


def test_defaults_follow_the_copies_and_the_critics_observations():
    def fitted(name, count, **given):
        recipe = tandem.builder.recipe.Recipe.of(name, given)
        return _fit_to(recipe, EnvFactory(RslRlForm(count=count)), None)[0].settings

    ppo, sac, few = fitted("ppo", 4096), fitted("sac", 4096), fitted("sac", 64)
    assert ppo.critic_only == ("critic",) and fitted("ppo", 2, critic_only=()).critic_only == ()
    assert (ppo.minibatches, fitted("ppo", 4096, batch_size=256).minibatches) == (16, 256)
    assert sac.updates_per_decision * 4096 == few.updates_per_decision * 64 == 32
    assert (sac.batch_size, few.batch_size) == (1024, 128)
    assert "only 24" in ppo.cautions(False)[0] and not fitted("ppo", 4096, steps=9).cautions(False)


@pytest.mark.parametrize(
    ("algorithm", "own"),
    [
        ("ppo", {"steps": 30_000}),
        pytest.param("ppo", {"steps": 30_000, "recurrent": True, "frame_stack": 2}, marks=slow),
        pytest.param("sac", {"steps": 8000}, marks=slow),
    ],
)
def test_it_is_learnt_and_the_policy_needs_no_critics_observations(algorithm, own, xp):
    settings = {"hidden": (16,), "eval_every": 0, "progress": False} | own
    run = tandem.train(algorithm, lambda: RslRlForm(xp, 96), **settings)
    means = run.evaluate(episodes=12)["means"]
    assert means["length"] == 3 and means["return"] > 4.5
    assert jax.tree.leaves(run.policy.act({"policy": [0.0, -1.0]}))[0] < -1

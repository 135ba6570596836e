"""No setting is accepted and then ignored.

One that bears on learning must change the compiled program or the first parameters or, if it is live,
the weights that a short run learns. One that bears on the run must change what the run does,
in a situation that calls for it if need be.
"""

import copy
import functools
import hashlib

import equinox as eqx
import gymnasium
import jax
import numpy as np
import pytest
from game_envs import Nim, perfect_nim
from goal_envs import Reach
from gymnasium import spaces
from limit_envs import Wear
from parts_envs import Far
from resumable import REPLAY, TINY, Drift, Faulty, stop_at, untimed
from team_envs import Scripted
from tiny_envs import QUICK, Counter

import tandem
from tandem.builder.recipe import Recipe
from tandem.envs.factory import EnvFactory
from tandem.learn.cycle import Cycle
from tandem.settings.names import ALGORITHMS
from tandem.spaces.description import AgentSpaces, EnvSpaces
from tandem.storage.files import read_arrays
from tandem.types import Rollout, repeated

KEY = np.zeros(2, np.uint32)
BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
TASKS = {
    "box": EnvSpaces.single(spaces.Dict({"a": BOX, "b": BOX}), BOX),
    "choice": EnvSpaces.single(BOX, CHOICE),
    "grid": EnvSpaces.single(spaces.Box(0, 1, (6, 6, 2)), CHOICE),
    "float64": EnvSpaces.single(spaces.Box(-1, 1, (2,), np.float64), CHOICE),
    "whole": EnvSpaces.single(spaces.Box(0, 3, (2,), np.int32), CHOICE),
    "dials": EnvSpaces.single(BOX, spaces.MultiDiscrete([3, 3])),
    "list": EnvSpaces.single(spaces.Sequence(BOX), BOX),
    "two rewards": EnvSpaces.single(BOX, BOX, reward_size=2),
    "team": EnvSpaces({name: AgentSpaces(BOX, CHOICE) for name in ("a_0", "a_1")}, several_agents=True),
    "movers": EnvSpaces({name: AgentSpaces(BOX, BOX) for name in ("a_0", "a_1")}, several_agents=True),
}


def encoder(spec, key):
    return eqx.nn.Lambda(lambda observation: observation["a"])


# (algorithm, task, what the settings need to have any effect) and a changed value for each setting.
LEARNING = [
    (
        ("mpo", "box", {}),
        {
            **{"preset": "sample-efficient", "seed": 1, "schedule_steps": 7, "gamma": 0.5, "num_envs": 3},
            **{
                "frame_stack": 2,
                "critic_only": ["b"],
                "normalize_observations": False,
                "normalize_returns": False,
            },
            **{
                "hidden": (3,),
                "activation": "elu",
                "layer_norm": "off",
                "recurrent": True,
                "encoder": encoder,
            },
            **{
                "lr": 0.5,
                "lr_schedule": "cosine",
                "lr_final": 0.5,
                "max_grad_norm": 3,
                "groups": {"critic": {"lr": 0.5}},
            },
            **{
                "batch_size": 5,
                "n_step": 2,
                "buffer_size": 4000,
                "learning_starts": 5,
                "updates_per_decision": 2,
            },
            **{"update_every": 16, "tau": 0.5, "target_every": 3, "prioritized": True, "critic": "mixture"},
            **{"critics": 3, "critic_hidden": (3,), "policy_lr": 0.5, "critic_lr": 0.5, "policy_every": 3},
            **{
                "noise_correlation": 0.5,
                "extra_losses": {"own": lambda policy, batch, _: policy.mode().sum()},
            },
            **{"epsilon": 0.5, "epsilon_mean": 0.5, "epsilon_stddev": 0.5, "per_dimension": False},
            **{
                "action_samples": 6,
                "mirrored": False,
                "bootstrap": "mean",
                "squashed": False,
                "initial_stddev": 0.5,
            },
            **{
                "stddev_range": (0.2, 1),
                "prior_weight": 0.5,
                "prior_stddev": 1.5,
                "temperature": "learnt",
                "multipliers": "softplus",
            },
            **{"m_steps": 2, "dual_lr": 0.5, "policy_target_every": 3, "act_with_target": True},
        },
    ),
    (("mpo", "box", {"hidden": (64, 64)}), {"bfloat16": "targets"}),
    (("mpo", "choice", {}), {"epsilon_discrete": 0.5, "novelty": 0.5}),
    (("sac", "box", {}), {"smoothness": 1.0, "novelty": 0.5}),
    (("ppo", "box", {}), {"smoothness": 1.0, "target_kl": 0.01}),
    (("ppo", "box", {"target_kl": 0.01, "lr_schedule": "constant"}), {"adaptive_lr": True}),
    (("mpo", "box", {"squashed": False}), {"epsilon_penalty": 0.5}),
    (
        ("mpo", "box", {"multipliers": "clipped"}),
        {"multiplier_rates": (3, 3, 3), "multiplier_caps": (3, 3, 3)},
    ),
    (
        ("mpo", "two rewards", {"reward_weights": None, "multi_objective": True}),
        {"kl_budgets": (0.1, 0.2), "conditioned": True, "gammas": {"reward_1": 0.5}},
    ),
    (("dqn", "whole", {}), {"one_hot_up_to": 10}),
    (("mpo", "box", {"preset": "reference"}), {"multi_objective": True}),
    (("dmpo", "box", {}), {"atoms": 5, "support": (-1, 1)}),
    (("mog-mpo", "box", {}), {"mixture_components": 2, "mixture_samples": 50, "mixture_scale": 0.5}),
    (("ddpg", "list", {"max_items": 2}), {"max_items": 3}),
    (("ddpg", "box", {"max_grad_norm": 3}), {"clip_by": "tensor"}),
    (("ddpg", "box", {"prioritized": True}), {"priority_exponent": 0.9, "importance_exponent": 0.9}),
    (
        ("ddpg", "box", {"recurrent": True}),
        {
            "memory_cell": "lstm",
            "memory_size": 3,
            "sequence_length": 3,
            "burn_in": 2,
            "encoder_trained_by": "policy",
        },
    ),
    (
        ("td3", "box", {}),
        {
            "noise": 0.9,
            "target_noise": 0.9,
            "target_noise_clip": 0.9,
            "action_gradient_clip": 1e-4,
            "saturation_penalty": 0.9,
        },
    ),
    (
        ("sac", "box", {}),
        {"temperature": 0.5, "initial_temperature": 0.5, "target_entropy": 0.5, "dual_lr": 0.5},
    ),
    (("sac", "choice", {}), {"target_entropy_share": 0.1}),
    (("iql", "team", {}), {"teams": "separate", "rewards": "team", "optimizer": "rmsprop", "epsilon": 0.5}),
    (("qmix", "team", {}), {"mixer": "sum", "mixer_width": 3, "hypernet_width": 3, "mixer_lr_share": 0.5}),
    (("dqn", "choice", {"epsilon_steps": 200}), {"epsilon_start": 0.5, "epsilon_steps": 7}),
    (("dqn", "grid", {}), {"images": "none", "convolutions": [[2, 3, 1]], "image_features": 3}),
    (("dqn", "dials", {}), {"max_joint_actions": 8}),
    (("mpo", "choice", {}), {"pessimism": "always"}),
    (("td3", "box", {}), {"recency": 1.0, "weight_decay": 0.5}),
    (("qmix", "team", {}), {"weight_decay": 0.5}),
    (("sac", "box", {"n_step": 3}), {"td_lambda": 0.5}),
    (("qmix", "team", {"n_step": 3}), {"td_lambda": 0.5}),
    (("ppo", "box", {"rollout_length": 16}), {"weight_decay": 0.5}),
    (("maddpg", "movers", {}), {"recency": 1.0}),
    (("dqn", "float64", {}), {"double_precision": False}),
    (("ippo", "team", {}), {"critic_view": "global"}),
    (("mpo", "team", {}), {"critic_view": "global", "rewards": "team"}),
    (("sac", "team", {}), {"critic_view": "global", "teams": "separate"}),
    (("ppo", "box", {"rollout_length": 16, "frame_stack": 2}), {"input_norm": True}),
    (
        ("ppo", "box", {"rollout_length": 16}),
        {
            **{
                "rollout_length": 8,
                "batch_size": 16,
                "epochs": 2,
                "gae_lambda": 0.5,
                "clip": 0.5,
                "value_clip": 0.5,
            },
            **{
                "entropy_weight": 0.5,
                "value_weight": 0.5,
                "initial_stddev": 0.5,
                "policy_lr": 0.5,
                "critic_lr": 0.5,
            },
        },
    ),
]
RUNNING = {
    "steps": 900,
    "action_repeat": 2,
    "env_kwargs": {"reward": 2.0},
    "reward_weights": [2.0],
    "reward_clip": 0.5,
    "overlap": False,
    "eval_every": 200,
    "eval_episodes": 1,
    "eval_env": functools.partial(Counter, reward=3.0),
    "max_episode_steps": 3,
    "info_keys": ["time"],
    "info_sums": ["time"],
    "best_metric": "loss/critic",
    "log_every": 200,
    "histograms": True,
    "progress": True,
    "checkpoint_every": 350,
    "keep_checkpoints": 1,
}
SHORT = TINY | REPLAY | {"steps": 150, "eval_every": 0}


def rows_of_a_run(algorithm="td3", env=Drift, **changes):
    return untimed(tandem.train(algorithm, env, **SHORT | changes).metrics)


def rows_after_another_run(**changes):
    tandem.train("td3", Drift, out="earlier", resume=True, **SHORT)
    return rows_of_a_run(**changes)


def rows_of_a_resumed_run(**changes):
    stopped = tandem.train("td3", Drift, callback=stop_at(80), **SHORT)
    return rows_of_a_run(out=stopped.dir, resume=True, steps=300, **changes)


def spaces_of(env, **changes):
    return EnvFactory(env, None, tandem.PPO(**changes)).spaces


def compilations(**changes):
    """What an agent does with batches of two sizes."""
    eager = []

    def spy(policy, batch, context):
        eager.append(not isinstance(batch.reward, jax.core.Tracer))
        return 0.0 * policy.mode().sum()

    settings = {"hidden": (4,), "batch_size": 8, "extra_losses": {"spy": spy}} | changes
    agent = tandem.Agent(
        "td3", Drift.observation_space, Drift.action_space, demonstrations=[EPISODE], **settings
    )
    batch = agent.sample().batch
    agent.compute_gradients(batch)
    if eager[-1]:
        return "eager"
    try:
        agent.compute_gradients(jax.tree.map(lambda leaf: leaf[:4], batch))
    except tandem.UsageError:
        return "compiled once"
    return "compiled twice"


EPISODE = {
    "observations": np.ones((21, 3)),
    "actions": np.ones((20, 1)),
    "rewards": np.ones(20),
    "terminated": True,
}
# These show only in a situation of their own: a function of the changed settings, which says what happened.
SITUATIONS = [
    (rows_of_a_run, {"demonstrations": [EPISODE], "workers": 1, "gradient_workers": 1}),
    (functools.partial(rows_of_a_run, "iql", Scripted), {"team_reward": "mean"}),
    (
        functools.partial(
            rows_of_a_run, reward_weights=(1, 1), objectives=[tandem.RewardObjective("a", lambda *_: 0.0)]
        ),
        {"objectives": [tandem.RewardObjective("a", lambda *_: 1.0)]},
    ),
    (
        functools.partial(rows_of_a_run, "dqn", Nim, eval_every=150, eval_episodes=20, steps=400),
        {"opponent": "random", "eval_opponent": perfect_nim, "pool_size": 1, "pool_share": 1},
    ),
    (functools.partial(rows_of_a_run, "td3", Reach), {"hindsight": True}),
    (functools.partial(rows_of_a_run, "td3", Far, action_range=(-1, 1)), {"action_range": (-9, 9)}),
    (functools.partial(spaces_of, "ALE/Pong-v5"), {"atari_preprocessing": False}),
    (functools.partial(spaces_of, "Foraging-5x5-2p-1f-v3"), {"several_agents": False}),
    (functools.partial(rows_of_a_run, "sac", Wear), {"cost_limits": {"wear": 0.1}}),
    (functools.partial(rows_of_a_run, demonstrations=tandem.Dataset([EPISODE])), {"closeness": 0}),
    (rows_after_another_run, {"start_from": "earlier"}),
    (rows_of_a_resumed_run, {"replay_episodes": False}),
    (compilations, {"jit": False, "max_retraces": 1}),
]
# These show in how a run is stopped: the value, the environment, other settings, and the error's words.
STOPPING = {
    "devices": (64, Drift, {}, "JAX has only"),
    "subprocesses": (
        1,
        functools.partial(Faulty, {0: "exit"}, 9),
        {"max_restarts": 0},
        "Subprocess 0 exited",
    ),
    "ray_address": ("no-port", Drift, {"workers": 1}, "'no-port' is not an address"),
    "worker_resources": ({"licence": 1}, Drift, {"workers": 1}, "room for 0 workers"),
    "max_restarts": (0, functools.partial(Faulty, {0: "explode"}, 9), {"workers": 1}, "max_restarts=0"),
    "env_timeout": (
        3,
        functools.partial(Faulty, {0: "hang"}, 9),
        {"workers": 1, "max_restarts": 0},
        "env_timeout=3",
    ),
}


def test_every_setting_is_listed_here():
    declared = {name for family, _ in ALGORITHMS.values() for name in family.fields()}
    listed = {name for _, changes in LEARNING + SITUATIONS for name in changes}
    assert declared == listed | set(RUNNING) | set(STOPPING) | {"trackers"}  # see training/test_trackers.py


def fingerprint(algorithm, task, settings):
    actor = Recipe.of(algorithm, {"hidden": (4,), "schedule_steps": 100} | settings).assemble(TASKS[task])
    cycle, copies = Cycle(actor, actor.settings.num_envs), actor.settings.num_envs
    parameters, non_trainable = actor.learner.initial_parameters(), actor.initial_non_trainable()

    def program(state, step, acting):
        _, extras, _ = explored = actor.explore(actor.weights_of(state.learner), step, acting)
        recorded = jax.tree.map(lambda x: jax.numpy.stack([x] * cycle.feed.ticks), extras)
        blank = repeated(repeated(cycle.feed.blank._replace(extras=None), copies), cycle.feed.ticks)
        rollout = Rollout(
            blank._replace(extras=recorded), np.ones((cycle.feed.ticks, copies), bool), np.int32(1)
        )
        state, _ = cycle.run(state, rollout)
        return explored, state.learner.parameters, state.learner.targets, state.store.priorities

    state = jax.eval_shape(cycle.init, parameters, non_trainable, KEY)
    text = (
        jax.jit(program)
        .lower(state, repeated(actor.codec.blank(), copies), actor.initial_state(copies, KEY))
        .as_text()
    )
    return hashlib.sha256(
        text.encode() + b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(parameters))
    ).digest()


class Noise(gymnasium.Env):
    """Random observations and rewards, in the spaces of one of the tasks."""

    def __init__(self, task):
        (agent,) = TASKS[task].agents.values()
        self.observation_space, self.action_space = copy.deepcopy(agent.observation), agent.action
        self.rewards = TASKS[task].reward_size
        if self.rewards > 1:
            self.reward_space = spaces.Box(-np.inf, np.inf, (self.rewards,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        reward = self.np_random.normal(size=self.rewards if self.rewards > 1 else None)
        return self.observation_space.sample(), reward, self.np_random.random() < 0.1, False, {}


def learnt_weights(algorithm, task, settings):
    env = Scripted if task == "team" else functools.partial(Noise, task)
    short = TINY | ({} if algorithm == "ppo" else REPLAY) | {"steps": 300, "eval_every": 0}
    run = tandem.train(algorithm, env, **short | settings)
    arrays, _ = read_arrays(run.dir / "policies" / "final.safetensors")
    return b"".join(array.tobytes() for name, array in arrays.items() if name.startswith("parameters"))


def without_effect(algorithm, task, needed, changes):
    """A live setting is an input of the program, which shows nothing of whether it is read."""
    live, idle = ALGORITHMS[algorithm][0].marked("live"), []

    @functools.cache
    def plain(outcome):
        return outcome(algorithm, task, needed)

    for name, value in changes.items():
        outcome = learnt_weights if name in live else fingerprint
        if outcome(algorithm, task, needed | {name: value}) == plain(outcome):
            idle.append(name)
    return idle


@pytest.mark.slow
@pytest.mark.parametrize(("case", "changes"), LEARNING, ids=[next(iter(changes)) for _, changes in LEARNING])
def test_a_setting_of_learning_changes_what_is_learnt(case, changes):
    if len(changes) > 9:
        for outcome in (fingerprint, learnt_weights):
            assert outcome(*case) == outcome(*case)  # or any setting would seem to act
    assert without_effect(*case, changes) == []


ABOUT_ACTIONS = {
    **{"noise": 0.9, "noise_correlation": 0.5, "target_noise": 0.9, "action_gradient_clip": 1e-4},
    **{"saturation_penalty": 0.9, "target_entropy": 0.5, "target_entropy_share": 0.1},
    **{"initial_stddev": 0.5, "stddev_range": (0.2, 1), "squashed": False, "mirrored": False},
    **{"epsilon_mean": 0.5, "epsilon_stddev": 0.5, "epsilon_discrete": 0.5, "prior_stddev": 1.5},
    **{"action_samples": 6, "per_dimension": False},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "task", "needed"),
    [
        *((algorithm, task, {}) for algorithm in ("mpo", "sac") for task in ("box", "choice")),
        ("mpo", "dials", {"max_joint_actions": 8}),
        ("ppo", "choice", {"rollout_length": 16}),
        ("maddpg", "team", {}),
    ],
)
def test_a_setting_warns_exactly_if_the_actions_leave_it_no_effect(algorithm, task, needed, caplog):
    plain = learnt_weights(algorithm, task, needed)
    assert "no effect" not in caplog.text
    names = [name for name in ABOUT_ACTIONS if name in ALGORITHMS[algorithm][0].fields()]
    idle = [n for n in names if learnt_weights(algorithm, task, needed | {n: ABOUT_ACTIONS[n]}) == plain]
    assert idle
    assert [name for name in names if f"'{name}' has no effect" in caplog.text] == idle


def test_a_setting_for_another_kind_of_action_is_named_in_a_warning(caplog):
    Recipe.of("mpo", {"noise_correlation": 0.9, "epsilon_discrete": 0.5}).assemble(TASKS["choice"])
    assert caplog.messages == [
        "'noise_correlation' has no effect without continuous actions, and this environment has none: "
        "leave it out."
    ]


class Timed(Counter):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.limit = self.np_random.integers(2, 9)
        return result

    def step(self, action):
        return *super().step(action)[:4], {"time": self.time}


@pytest.mark.slow
def test_a_setting_of_the_run_changes_what_it_does(capsys):
    def outcome(**changes):
        settings = QUICK | {"steps": 700, "schedule_steps": 5000, "eval_every": 300, "checkpoint_every": 200}
        run = tandem.train("mpo", Timed, **settings | changes)
        rows = [{name: value for name, value in row.items() if name != "time"} for row in run.metrics]
        checkpoints = sorted(path.name for path in (run.dir / "checkpoints").iterdir())
        return (
            rows,
            checkpoints,
            tandem.load(run.dir, "best").act([1.0]).tolist(),
            bool(capsys.readouterr().err),
        )

    plain = outcome()
    assert outcome() == plain
    assert [name for name, value in RUNNING.items() if outcome(**{name: value}) == plain] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "changes"), SITUATIONS, ids=[next(iter(changes)) for _, changes in SITUATIONS]
)
def test_a_setting_changes_what_happens_in_its_own_situation(outcome, changes):
    plain = outcome()
    assert outcome() == plain
    assert [name for name, value in changes.items() if outcome(**{name: value}) == plain] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", STOPPING)
def test_a_setting_stops_a_run_that_cannot_meet_it(name):
    value, env, others, words = STOPPING[name]
    with pytest.raises((tandem.UsageError, tandem.RunError), match=words):
        rows_of_a_run(env=env, **others, **{name: value})

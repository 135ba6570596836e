"""The options that combine with every off-policy algorithm."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import OFF_POLICY, Bench, fast_only
from tiny_envs import QUICK, Match, Recall

import tandem

MEMORY = {"recurrent": True, "memory_size": 16, "sequence_length": 4, "burn_in": 2}
# Every pair of options is on together in some row, and each is off in one.
COVERING = {
    "n-step, priorities, image": ({"n_step": 3, "prioritized": True}, True),
    "n-step, memory": ({"n_step": 3, **MEMORY, "memory_cell": "lstm"}, False),
    "priorities, memory, image": ({"n_step": 1, "prioritized": True, **MEMORY}, True),
}


class Pictured(Match):
    """The sign shows only in an image, nested among other kinds of observation."""

    observation_space = spaces.Dict(
        {
            "sensors": spaces.Tuple(
                [spaces.Box(0, 255, (16, 16, 1), np.uint8), spaces.Discrete(3, start=-1)]
            ),
            "noise": spaces.Box(-1, 1, ()),
        }
    )

    def observe(self):
        image = np.zeros((16, 16, 1), np.uint8)
        image[4:12, slice(0, 8) if self.sign > 0 else slice(8, 16)] = 255
        return {"noise": self.np_random.uniform(-1, 1), "sensors": (image, self.np_random.integers(-1, 2))}


@pytest.mark.parametrize(
    ("member", "row"),
    [
        pytest.param(
            member,
            row,
            marks=() if (member, row) == ("sac", "priorities, memory, image") else pytest.mark.slow,
        )
        for member in OFF_POLICY
        for row in COVERING
    ],
)
def test_each_algorithm_learns_with_each_pair_of_options(member, row):
    options, image = COVERING[row]
    bench = Bench(member, lambda: (Pictured if image else Match)(length=3), **options).train(2000)
    assert bench.score() / 3 > 0.8
    if image:
        assert bench.stored().observation["observation.sensors.0"].dtype == np.uint8
    if options.get("prioritized"):
        priorities = np.asarray(bench.state.store.priorities.levels[0])
        assert len(np.unique(priorities)) > 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpo", "sac", "td3"])
def test_a_cue_is_recalled_ten_steps_later_only_with_memory(name):
    def score(steps, **settings):
        run = tandem.train(name, Recall, steps=steps, eval_every=0, progress=False, **settings)
        return run.evaluate(episodes=100)["mean_return"]

    assert score(6000, recurrent=True) > 0.9
    assert score(6000) < 0.4


@pytest.mark.parametrize("cell", fast_only(["gru", "lstm"], "gru"))
@pytest.mark.usefixtures("in_float32")
def test_replayed_sequences_see_what_the_actor_saw(cell):
    frozen = {"learning_starts": 0, "normalize_observations": False, "frame_stack": 2, "overlap": False}
    bench = Bench("sac", lambda: Match(length=5), **MEMORY, memory_cell=cell, **frozen)
    collector, cycle, state = bench.runtime.source, bench.cycle, bench.state
    state = jax.jit(cycle.add)(state, collector.collect(bench.runtime.weights, 20).rollout)
    ring, torso = state.store.ring, bench.actor.learner.models(state.learner.parameters)["torso"]

    @jax.jit
    def replay(torso):
        batch = cycle.feed.view.read(ring, jnp.arange(15), jnp.zeros(15, int), 0.9)
        batch = cycle.encode(state.learner.non_trainable, batch)

        def with_burn_in(observation):
            history = batch.history._replace(burn_in=batch.history.burn_in._replace(observation=observation))
            return torso.over(batch._replace(history=history))[0]

        observation = batch.history.burn_in.observation
        slope = jax.grad(lambda observation: with_burn_in(observation).sum())(observation)
        return with_burn_in(observation), with_burn_in(-observation), batch.weight, slope

    features, misled, weight, slope = jax.device_get(replay(torso))
    # A GRU's output is its next memory, and an LSTM's is the first half of it; the actor stored both.
    positions = (np.arange(15)[:, None] + np.arange(4)).ravel()
    acted = np.asarray(ring.rows.carry.memory).reshape(-1, ring.columns, torso.cell.memory_size)[
        positions + 1, 0, :16
    ]
    counted = weight > 0
    assert (
        counted[0] and not counted.all()
    )  # an episode's first step is learnt from; some sequences cross an end
    np.testing.assert_allclose(features[counted, -16:], acted[counted], atol=1e-5)
    assert np.abs(features - misled).max() > 1e-2 and not slope.any()


class Drift(Match):
    """A dot jumps left or right on a 32 × 32 ring. One frame alone says nothing of its direction."""

    observation_space = spaces.Box(0, 255, (32, 32, 1), np.uint8)

    def __init__(self):
        super().__init__(length=11)
        self.place = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(16)
        return self.observe(), {}

    def show(self):
        self.sign = self.np_random.choice([-1.0, 1.0])
        self.place = (self.place + 2 * int(self.sign)) % 16
        return self.observe()

    def observe(self):
        image = np.zeros((32, 32, 1), np.uint8)
        image[12:20, 2 * self.place : 2 * self.place + 2] = 255
        return image

    def pay(self, action):
        return super().pay(action) * (self.time > 0)  # no motion can have been seen yet


@pytest.mark.slow
def test_mpo_learns_motion_from_pixels():
    run = tandem.train("mpo", Drift, steps=6000, frame_stack=2, eval_every=0, progress=False)
    assert run.evaluate(episodes=20)["mean_return"] >= 0.9 * 10


class Asymmetric(Match):
    observation_space = spaces.Dict({"seen": spaces.Box(-1, 1, (1,)), "secret": spaces.Box(-1, 1, (2,))})

    def observe(self):
        return {"seen": super().observe(), "secret": np.array([self.sign, 0], np.float32)}


def small_encoder(spec, key):
    class Encoder(eqx.Module):
        layers: eqx.nn.MLP

        def __call__(self, observation):
            assert set(observation) == {"seen"}
            return self.layers(observation["seen"])

    return Encoder(eqx.nn.MLP(1, 8, 8, 1, key=key))


def defy_the_reward(policy, batch, context):
    error = batch.mean((policy.mode() + 0.5 * jnp.sign(batch.step.observation["seen"]))[:, 0] ** 2)
    return 100 * error, {"error": error}


@pytest.mark.slow
def test_own_encoder_critic_only_keys_and_an_extra_loss():
    config = tandem.MPO(
        encoder=small_encoder, critic_only=["secret"], extra_losses={"half": defy_the_reward}, **QUICK
    )
    run = tandem.train(config, Asymmetric, steps=2000)
    assert run.metrics[-1]["loss/half"] == pytest.approx(100 * run.metrics[-1]["half/error"], rel=1e-3)
    policy = tandem.load(run.dir, algorithm=tandem.MPO(encoder=small_encoder))
    assert [policy.act({"seen": [sign]})[0] for sign in (-1, 1)] == pytest.approx([0.5, -0.5], abs=0.1)
    with pytest.raises(tandem.UsageError, match=r"encoder.*Pass it again"):
        tandem.load(run.dir)


@pytest.mark.slow
@pytest.mark.parametrize("member", OFF_POLICY)
def test_the_reference_preset_improves_the_policy(member):
    # Its episodes must outlast n_step, since published MPO never fits an episode's first states.
    small = {"critic_hidden": (32, 32), "num_envs": 8, "updates_per_decision": 0.5, "lr": 1e-3, "gamma": 0.5}
    small |= {"support": (-3, 3)} if member in ("dmpo", "d4pg") else {}
    small |= {} if member in ("ddpg", "td3", "sac", "exact-dual") else {"target_every": 10}
    small |= {"mixture_samples": 5} if member == "mog-mpo" else {}
    small |= {"action_samples": 16} if member == "exact-dual" else {}
    small |= {"initial_temperature": 0.1} if member == "sac" else {}
    assert Bench(member, lambda: Match(length=20), preset="reference", **small).train(4000).score() / 20 > 0.5

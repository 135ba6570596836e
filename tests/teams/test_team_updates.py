"""What an update does with a rollout in which agents come and go."""

import functools

import equinox as eqx
import jax
import numpy as np
import pytest
from team_envs import Expedition, Scripted

from tandem.builder.recipe import Recipe
from tandem.collection.collector import LocalCollector
from tandem.envs.factory import EnvFactory
from tandem.learn.cycle import Cycle
from tandem.types import select

KEY = np.array([0, 1], np.uint32)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


class Bench:
    """A learner that holds `rollouts` of one environment's rows, and the raw `batch` that it samples."""

    def __init__(self, algorithm, env=Expedition, rows=16, rollouts=1, **settings):
        on_policy = algorithm.endswith("ppo")
        feed = (
            {"rollout_length": rows, "epochs": 1} if on_policy else {"buffer_size": 256, "learning_starts": 0}
        )
        small = {"hidden": (8,), "num_envs": 1, "batch_size": 32, "normalize_returns": algorithm == "mad4pg"}
        source = EnvFactory(env)
        self.actor = Recipe.of(algorithm, small | feed | settings).assemble(source.spaces)
        self.learner, cycle = self.actor.learner, Cycle(self.actor, 1)
        self.cycle, self.weights = cycle, self.actor.blank_weights()
        collector = LocalCollector(self.actor, source)
        collected = [collector.collect(self.weights, rows).rollout for _ in range(rollouts)]

        def fill(parameters, collected):
            state = cycle.init(parameters, self.weights.non_trainable, KEY)
            state = functools.reduce(cycle.add, collected, state)
            return state.learner, cycle.sample(state).batch

        self.state, self.batch = jax.device_get(jax.jit(fill)(self.learner.initial_parameters(), collected))
        self._gradients = jax.jit(self._differentiate)

    def _differentiate(self, state, batch):
        batch, losses = self.cycle.encode(state.non_trainable, batch), list(self.learner.algorithm.losses)
        gradients, outcome = self.learner.compute_gradients(
            state, batch, self.learner.prepare(state, batch), losses
        )
        return gradients, {name: total[0] for name, total in outcome.totals.items()}, outcome.priority

    def gradients(self, batch=None, state=None):
        """The gradients, metrics and priorities."""
        return jax.device_get(self._gradients(state or self.state, batch or self.batch))

    def with_outputs(self, parameters, group, bias):
        """The parameters with a one-layer group's outputs made constant."""
        prefix = next(name for name in parameters[group] if name.endswith("layers.1.bias"))[:-4]
        constant = {
            f"{prefix}weight": 0 * parameters[group][f"{prefix}weight"],
            f"{prefix}bias": np.float32(bias),
        }
        return parameters | {group: parameters[group] | constant}


def spoil(counted, tree, rubbish):
    def fill(leaf):
        return np.full_like(leaf, rubbish) if leaf.dtype.kind == "f" else np.ones_like(leaf)

    return jax.device_get(select(counted, tree, jax.tree.map(fill, tree)))


def spoil_absent(step, rubbish):
    teams, present = step.observation
    spoilt = {name: spoil(present[name], team, rubbish) for name, team in teams.items()}
    spoilt = {
        name: own._replace(alive=teams[name].alive, first=teams[name].first) for name, own in spoilt.items()
    }
    action = {name: spoil(present[name], own, rubbish) for name, own in step.action.items()}
    return step._replace(observation=step.observation._replace(teams=spoilt), action=action)


def spoil_padding(batch, rubbish):
    """The batch with rubbish for absent agents, and in rows that weigh nothing."""

    def by_team(values):
        teams = batch.step.observation.teams
        return values and {name: spoil(teams[name].alive, own, rubbish) for name, own in values.items()}

    batch = batch._replace(
        step=spoil_absent(batch.step, rubbish),
        next_step=spoil_absent(batch.next_step, rubbish),
        **{field: by_team(getattr(batch, field)) for field in ("action", "extras", "team_returns")},
    )
    history = batch.history and batch.history._replace(steps=spoil_absent(batch.history.steps, rubbish))
    rows = spoil(batch.weight > 0, batch._replace(history=None), rubbish)
    return rows._replace(weight=batch.weight, history=history)


@pytest.mark.parametrize(
    ("algorithm", "continuous", "settings"),
    [
        ("qmix", False, {"recurrent": True, "sequence_length": 8, "burn_in": 2}),
        ("mappo", True, {}),
        ("mad4pg", True, {"rewards": "team"}),
        slow("iql", False, {"rewards": "team", "prioritized": True}),
        slow("vdn", False, {"frame_stack": 2}),
        slow("ippo", False, {"recurrent": True, "rewards": "team"}),
        slow("maddpg", True, {"recurrent": True, "critic_view": "own", "critics": 2}),
        slow("maddpg", True, {"critic": "mixture"}),
    ],
)
def test_padding_and_absent_agents_change_nothing(algorithm, continuous, settings):
    bench = Bench(algorithm, lambda: Expedition(continuous), **settings)
    expected = bench.gradients()
    for group, values in expected[0].items():
        assert not values or any(leaf.any() for leaf in values.values()), group
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(expected))
    for rubbish in (1e6, np.nan):
        jax.tree.map(
            np.testing.assert_array_equal, bench.gradients(spoil_padding(bench.batch, rubbish)), expected
        )


def times(step):
    """The time of each row, as the agent that lives throughout saw it."""
    return step.observation.teams["a"].observation[-1]["observation"][:, 0, 0].astype(int)


@pytest.mark.parametrize(
    ("algorithm", "settings", "errors"),
    [
        # At times 0 to 3 the team has 2, 2, 1 and 2 members, each with Q = 1 and Q' = 10.
        ("vdn", {}, [2 + 10 - 2, 2 + 5 - 2, 1 + 10 - 1, 2 + 10 - 2]),
        slow("iql", {}, [5, (5 + 0) / 2, 5, 5]),
        slow("iql", {"rewards": "team"}, [2 + 5 - 1, 2 + 5 - 1, 1 + 5 - 1, 2 + 5 - 1]),
    ],
)
def test_targets_through_a_death_an_arrival_and_a_time_limit(algorithm, settings, errors):
    env = Scripted([("a", 0, 99), ("b", 0, 2), ("c", 3, 99)], limit=4)
    bench = Bench(algorithm, env, gamma=0.5, n_step=1, **settings)
    state = bench.state._replace(
        parameters=bench.with_outputs(bench.state.parameters, "a/q", [1, 1]),
        targets=bench.with_outputs(bench.state.targets, "a/q", [10, 10]),
    )
    counted = bench.batch.weight > 0
    now, following = times(bench.batch.step)[counted], times(bench.batch.next_step)[counted]
    assert set(now) == {0, 1, 2, 3} and (following == now + 1).all()
    np.testing.assert_allclose(bench.gradients(state=state)[2][counted], np.take(errors, now), rtol=1e-6)


def test_a_return_ends_where_an_agent_leaves_and_counts_its_last_reward_once():
    bench = Bench("iql", Scripted([("a", 0, 99), ("b", 0, 2), ("c", 3, 99)]), rows=18, gamma=0.5, n_step=3)
    batch = bench.batch
    rewards, discounts = batch.team_returns["a"]
    found = {
        now: (times(batch.next_step)[row], rewards[row].tolist(), discounts[row, 1], batch.reward[row])
        for row, now in enumerate(times(batch.step))
        if batch.weight[row]
    }
    assert found[0] == (2, [1.5, 1.5, 0], 0, 3) and found[1] == (2, [1, 1, 0], 0, 2)
    assert (found[2][0], found[2][1], found[2][3]) == (5, [1.75, 0, 0], 1 + 1 + 0.5)


@pytest.mark.parametrize("rollouts", [1, slow(2)])
def test_a_death_at_a_rollouts_edge_is_learnt_from_once(rollouts):
    # The first rollout's last row is b's final observation.
    bench = Bench(
        "ippo", Scripted([("a", 0, 99), ("b", 0, 2)], limit=9), rows=3, rollouts=rollouts, gamma=1.0
    )
    batch = bench.batch.team("a")
    assert batch.weight[:, 1].tolist() == ([0, 1, 1] if rollouts == 1 else [0, 0, 0])
    assert np.sum(batch.weight * batch.reward, 0).tolist() == ([2, 2] if rollouts == 1 else [3, 0])


@pytest.mark.usefixtures("in_float32")
def test_with_memory_the_learner_sees_what_the_actor_saw():
    env = Scripted([("a", 0, 99), ("b", 0, 2), ("b", 4, 99)], limit=6)
    bench = Bench("ippo", env, rows=5, rollouts=2, recurrent=True, normalize_observations=False)

    def compare(parameters, batch):
        own, torso = (
            bench.cycle.encode(bench.state.non_trainable, batch).team("a"),
            bench.learner.models(parameters),
        )
        features, _ = torso["a/torso"].over(own)
        fresh, _ = torso["a/torso"](own.step, np.zeros((5, 2, 64), np.float32))
        return (
            torso["a/policy"](features).log_prob(own.action),
            features,
            fresh,
            own.step.first,
            own.weight > 0,
        )

    log_probs, features, fresh, first, live = jax.device_get(
        jax.jit(compare)(bench.state.parameters, bench.batch)
    )
    np.testing.assert_allclose(log_probs[live], bench.batch.extras["a"][live], atol=2e-7)
    assert first[0].tolist() == [False, True]  # b's second life starts in the middle of an episode
    np.testing.assert_allclose(features[first], fresh[first], atol=1e-6)
    assert np.abs(features - fresh)[live & ~first].max(-1).min() > 0.01


def test_shared_networks_and_the_mixer_step_once_and_their_targets_follow():
    bench = Bench("qmix", lr=0.01, lr_schedule="constant", tau=0.5, mixer_lr_share=1)
    before = bench.state
    after, _ = jax.jit(
        lambda s, b: bench.learner.update(
            s, bench.learner.gradient_fn(s, bench.cycle.encode(s.non_trainable, b))
        )
    )(before, bench.batch)
    for group in ("scout/q", "carrier/q", "mixer"):
        old, new, target = before.parameters[group], after.parameters[group], after.targets[group]
        # Adam's first step has the size of its rate.
        assert max(np.abs(new[name] - old[name]).max() for name in old) == pytest.approx(0.01, rel=0.01)
        for name in old:
            np.testing.assert_allclose(target[name], (old[name] + new[name]) / 2, atol=1e-6)


def encoder(spec, key):
    linear = eqx.nn.Linear(spec.observation_size, 4, key=jax.numpy.asarray(key))
    return eqx.nn.Sequential([eqx.nn.Lambda(spec.flatten), linear])


@pytest.mark.parametrize("algorithm", [slow("mappo"), slow("maddpg")])
def test_the_encoder_gets_the_gradients_of_the_chosen_losses(algorithm):
    def gradient(trained_by):
        bench = Bench(algorithm, encoder=encoder, encoder_trained_by=trained_by)
        return np.concatenate([leaf.ravel() for leaf in bench.gradients()[0]["scout/torso"].values()])

    policy, critic, both = map(gradient, ("policy", "critic", "both"))
    assert policy.any() and critic.any()
    np.testing.assert_allclose(both - critic, policy, atol=np.abs(policy).max() / 100)


@pytest.mark.parametrize(
    ("algorithm", "settings", "centralised"),
    [
        slow("ippo", {}, False),
        slow("mappo", {}, True),
        slow("maddpg", {"critic_view": "own"}, False),
        slow("maddpg", {}, True),
    ],
)
def test_only_a_centralised_critic_sees_other_teams(algorithm, settings, centralised):
    bench = Bench(algorithm, **settings)
    joint = bench.batch.step.observation
    carrier = joint.teams["carrier"]
    carrier = carrier._replace(observation=jax.tree.map(lambda x: 1 - x, carrier.observation))
    step = bench.batch.step._replace(observation=joint._replace(teams=joint.teams | {"carrier": carrier}))
    before, after = (
        bench.gradients(b)[1]["scout/critic/loss"] for b in (None, bench.batch._replace(step=step))
    )
    assert (before != after) == centralised


@pytest.mark.parametrize("algorithm", [slow("mappo"), slow("maddpg")])
def test_extra_losses_train_each_teams_policy(algorithm):
    def first_action(policy, batch, context):
        return -1000 * batch.mean(policy.logits[..., 0])

    gradients, metrics, _ = Bench(algorithm, extra_losses={"first": first_action}).gradients()
    for team in ("scout", "carrier"):
        bias = next(value for name, value in gradients[f"{team}/policy"].items() if name.endswith("1.bias"))
        assert bias[0] == pytest.approx(-1000, rel=0.01) and f"loss/{team}/first" in metrics


def test_a_head_over_whole_sequences_gives_what_it_would_on_their_features():
    bench = Bench("qmix", recurrent=True, sequence_length=8, n_step=3)

    def both_ways(parameters, batch):
        batch, models = bench.cycle.encode(bench.state.non_trainable, batch), bench.learner.models(parameters)
        team = next(iter(batch.action))
        own, torso, head = batch.team(team), models[f"{team}/torso"], models[f"{team}/q"]
        return torso.over(own, head), tuple(map(head, torso.over(own)))

    found, expected = jax.jit(both_ways)(bench.state.parameters, bench.batch)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert not np.allclose(*expected, atol=1e-4)

"""When the scale of returns moves, what has been learnt keeps its meaning in the reward's units."""

import functools

import jax
import numpy as np
import pytest
from harness import Bench, fast_only
from signal_envs import Plant, Plants

import tandem
from tandem.algorithms.critics import value_head
from tandem.learn.cycle import with_non_trainable
from tandem.learn.return_scale import return_scale
from tandem.ops.values import CategoricalValue

CASES = {
    "sac": ("sac", Plant, {"prioritized": True}),
    "mpo": ("mpo", Plant, {"temperature": "learnt"}),
    "dmpo": ("dmpo", Plant, {}),
    "mog-mpo": ("mog-mpo", Plant, {}),
    "td3": ("td3", Plant, {}),
    "dqn": ("dqn", functools.partial(Plant, discrete=True), {}),
    "vdn": ("vdn", functools.partial(Plants, discrete=True), {}),
    "qmix": ("qmix", functools.partial(Plants, discrete=True), {}),
    "maddpg": ("maddpg", Plants, {}),
}


@pytest.mark.parametrize("name", fast_only(CASES, "sac"))
def test_values_targets_temperatures_and_priorities_stay_put(name):
    algorithm, env, settings = CASES[name]
    bench = Bench(algorithm, env, update_every=64, updates_per_decision=0.25, gamma=0.8, **settings).train(
        2500
    )
    cycle, state, rollout = bench.cycle, bench.state, bench.runtime.pending

    @jax.jit
    def read(state, sample):
        """An update's metrics, with the online networks and then with their targets in their place."""
        state = with_non_trainable(state, moments=bench.state.learner.non_trainable.moments)
        state = state._replace(learner=state.learner._replace(updates=state.learner.updates * 0 + 1))
        learner = state.learner._replace(parameters=state.learner.parameters | state.learner.targets)
        results = [cycle.update(own, sample) for own in (state, state._replace(learner=learner))]
        priorities = results[0][0].store.priorities
        slots = state.store.ring.slot(sample.position, sample.column)
        totals = [{key: total[0] for key, total in own.items()} for _, own in results]
        return totals, priorities and priorities.levels[0].ravel()[slots]

    def tripled(leaf_path, leaf):
        return 3 * leaf if "reward" in jax.tree_util.keystr(leaf_path) else leaf

    richer, add = jax.tree.map_with_path(tripled, rollout), jax.jit(cycle.add)
    moved = functools.reduce(add, [richer] * 6, state)
    growth = (
        moved.learner.non_trainable.return_peaks["reward"]
        / state.learner.non_trainable.return_peaks["reward"]
    )
    assert growth > 2

    sample = jax.jit(cycle.sample)(state)
    (before, old_priorities), (after, new_priorities) = read(state, sample), read(moved, sample)
    tolerance = {"rel": 1e-3}
    if name == "dmpo":  # atoms are interpolated, which is good to one of the new ones
        atoms, scale = value_head(cycle.settings).atoms, moved.learner.non_trainable.return_peaks["reward"]
        tolerance = {"abs": float((atoms[1] - atoms[0]) * return_scale(scale))}
        assert tolerance["abs"] < before[0]["critic/q"] / 3  # unscaled values would more than double
    for old, new in zip(before, after, strict=True):
        kept = [key for key in old if key.endswith(("critic/q", "sac/temperature"))]
        assert kept and {key: float(new[key]) for key in kept} == pytest.approx(
            {key: float(old[key]) for key in kept}, **tolerance
        )
    if name == "mpo":  # its temperature is logged in the critic's units
        assert float(after[0]["mpo/temperature"] * growth / before[0]["mpo/temperature"]) == pytest.approx(
            1, rel=1e-3
        )
    if name == "sac":
        assert np.median(new_priorities / old_priorities) == pytest.approx(1, abs=1e-2)


@pytest.mark.slow
def test_ppos_values_stay_put():
    agent = tandem.Agent("ppo", Plant().observation_space, Plant().action_space, rollout_length=64, gamma=0.5)

    def rollout(reward):
        for _ in range(64):
            agent.observe([0.0], agent.act([0.0]), reward, [0.0], False, False)
        return agent.update()["critic/value"]

    learnt = [rollout(1.0) for _ in range(30)][-1]
    agent.set(lr=0)
    assert learnt == pytest.approx(2, abs=0.1)
    assert [rollout(10.0) for _ in range(3)] == pytest.approx([learnt] * 3, abs=0.05)
    assert agent.get_weights()["statistics"]["return_peaks.reward"] == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize("factor", [1.5, 0.97, 0.5, 0.1, 1e-4])
def test_a_histogram_keeps_its_mean_to_within_half_an_atom(factor):
    head = CategoricalValue(-6, 6, 51)
    means, widths = np.meshgrid(np.linspace(-3, 3, 13), [0.2, 0.6])
    logits = np.maximum(-0.5 * ((head.atoms - means.reshape(-1, 1, 1)) / widths.reshape(-1, 1, 1)) ** 2, -20)
    moved = jax.jit(lambda raw: head.mean(head.rescale(raw, np.float32([factor]))))(logits)
    np.testing.assert_allclose(moved[:, 0], factor * means.ravel(), atol=0.12)

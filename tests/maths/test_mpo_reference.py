"""MPO's losses and gradients against values computed by DeepMind's Acme 0.4.0 (TensorFlow, float32).

Each case goes through the policy loss that training calls, with the networks' outputs given.
"""

import dataclasses
import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import tandem
from tandem.algorithms.mpo import Candidates, MPOLosses
from tandem.builder.recipe import Recipe
from tandem.ops.distributions import Gaussian
from tandem.ops.values import CategoricalValue
from tandem.spaces.description import EnvSpaces
from tandem.types import Batch

CASES = {
    case["name"]: case
    for case in json.loads((Path(__file__).parents[1] / "data/acme_mpo_losses.json").read_text())
}
KEY = np.zeros(2, np.uint32)


def settings_for(case, objectives):
    given = case["settings"]
    budgets = np.broadcast_to(given["epsilon"], objectives).tolist()
    preference = (
        {"multi_objective": True, "kl_budgets": budgets} if objectives > 1 else {"epsilon": budgets[0]}
    )
    return tandem.MPO(
        preset="reference",
        hidden=(4,),
        critic_hidden=(4,),
        epsilon_mean=given["epsilon_mean"],
        epsilon_stddev=given["epsilon_stddev"],
        per_dimension=given["per_dimension"],
        epsilon_penalty=given.get("epsilon_penalty"),
        **preference,
    )


@pytest.mark.parametrize("name", ["mpo", "mpo_bounds_penalty", "mpo_joint_constraint", "mo_mpo"])
def test_policy_loss_and_gradients(name):
    case = CASES[name]
    inputs = {key: np.array(value, np.float32) for key, value in case["inputs"].items()}
    samples, rows, size = inputs["actions"].shape
    q = inputs["q"].reshape(samples, rows, -1).swapaxes(0, 1)
    env = EnvSpaces.single(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (size,)), reward_size=q.shape[-1])
    actor = Recipe.of(settings_for(case, q.shape[-1])).assemble(env)
    losses = MPOLosses(actor.interface.spec, KEY)
    batch = Batch(*[None] * 6, weight=np.ones(rows, np.float32), team_returns={}, history=None)
    target = Gaussian(inputs["target_mean"], inputs["target_stddev"])
    log_prior = np.full((rows, samples), -math.log(samples), np.float32)
    candidates = Candidates(target, inputs["actions"].swapaxes(0, 1), log_prior, q[None, ..., None])

    def loss(trained):
        context = actor.learner.context(actor.initial_non_trainable(), KEY)
        context = dataclasses.replace(
            context,
            prepared={"e_step": losses._e_step(losses.networks.teams[0], candidates, None, batch, context)},
        )
        temperatures = [
            trained[key].ravel() for key in ("u_temperature", "u_penalty_temperature") if key in trained
        ]
        models = {
            "temperature": {"raw": jnp.concatenate(temperatures)},
            "multipliers": {kind: trained[f"u_alpha_{kind}"].ravel() for kind in ("mean", "stddev")},
        }
        policy = Gaussian(trained["mean"], trained["stddev"])
        return losses.policy_loss(losses.networks.teams[0], policy, models, batch, context)[0]

    value, gradients = jax.jit(jax.value_and_grad(loss))({key: inputs[key] for key in case["gradients"]})
    np.testing.assert_allclose(value, case["loss"], atol=1e-4, rtol=0)
    assert {"mean", "stddev", "u_temperature", "u_alpha_mean", "u_alpha_stddev"} <= set(gradients)
    for key, expected in case["gradients"].items():
        np.testing.assert_allclose(gradients[key], expected, atol=1e-4, rtol=0, err_msg=key)


def test_categorical_critic_loss_and_gradient():
    case = CASES["dmpo_critic"]
    inputs = {key: np.array(value, np.float32) for key, value in case["inputs"].items()}
    atoms, next_logits = inputs["atoms"], inputs["next_logits"].swapaxes(0, 1)
    head = CategoricalValue(float(atoms[0]), float(atoms[-1]), len(atoms))
    probs = np.full(next_logits.shape[:2], 1 / next_logits.shape[1], np.float32)

    def loss(logits):
        target = head.target(
            next_logits[:, :, None], probs, inputs["reward"][:, None], inputs["discount"], KEY
        )
        return head.loss(logits[:, None], target).mean()

    value, gradient = jax.jit(jax.value_and_grad(loss))(inputs["logits"])
    np.testing.assert_allclose(value, case["loss"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(gradient, case["gradients"]["logits"], atol=1e-4, rtol=0)

"""Algorithms as users write them, from public names only, and small enough to compile at once; and a loop."""

import jax.numpy as jnp
import numpy as np

import tandem
from tandem import Agent, Algorithm, Group, Loss, nets, ops

SMALL = {"hidden": (8,), "batch_size": 16, "learning_starts": 0, "buffer_size": 1000, "update_every": 8}


def reward_loss(models, batch, context):
    predicted = models["critic"](batch.step.observation, batch.action)[:, 0]
    return batch.mean((predicted - batch.reward) ** 2)


def greed_loss(models, batch, context):
    action = jnp.tanh(models["policy"](batch.step.observation))
    return -batch.mean(models["critic"](batch.step.observation, action)[:, 0])


def noisy_policy(models, step, memory, context):
    mean = jnp.tanh(models["policy"](step.observation))
    return ops.Gaussian(mean, jnp.full_like(mean, 0.3)), memory


def bandit(spec, key):
    """Predicts an action's reward, and climbs the prediction."""
    policy_key, critic_key = nets.split(key)
    policy = nets.MLP(spec.observation_size, spec.action_size, spec.settings, policy_key)
    critic = nets.MLP(spec.observation_size + spec.action_size, 1, spec.settings, critic_key)
    return Algorithm(
        groups={"policy": Group(policy), "critic": Group(critic, target=tandem.Target())},
        losses={"critic": Loss(reward_loss, "critic"), "policy": Loss(greed_loss, "policy")},
        policy=noisy_policy,
        acts_with=["policy"],
    )


def agent_for(env, algorithm=bandit, **settings):
    return Agent(algorithm, env.observation_space, env.action_space, **settings)


def drive(agent, env, steps, observation=None, learn=True):
    """Returns the observation to go on from, and the actions."""
    observation, actions = env.reset(seed=0)[0] if observation is None else observation, []
    for _ in range(steps):
        actions.append(agent.act(observation))
        following, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(observation, actions[-1], reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following
        if learn:
            agent.update()
    return observation, np.array(actions)

"""Demonstrations, and an extra loss that pulls the policy toward them.

The car is paid only for reaching the flag, which random actions almost never do. Ten episodes of a
driver who pushes the way that the car is already moving are enough.

python examples/behaviour_cloning.py
"""

import gymnasium
import jax.numpy as jnp
import numpy as np

import tandem
from tandem import ops

ENV = "MountainCarContinuous-v0"


def demonstrate(seed: int) -> dict:
    env = gymnasium.make(ENV)
    observations, actions, rewards = [env.reset(seed=seed)[0]], [], []
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(np.float32([0.8 if observations[-1][1] >= 0 else -0.8]))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return {"observations": observations, "actions": actions, "rewards": rewards, "terminated": terminated}


def cloning(policy: ops.Distribution, batch: tandem.Batch, context: tandem.Context) -> tuple:
    """The mean squared distance from the demonstrated actions, with a weight that falls as the run goes."""
    shown = batch._replace(weight=batch.weight * batch.extras["demonstrated"])
    error = shown.mean(jnp.sum((policy.mode() - batch.action) ** 2, -1))
    return (2 - context.progress) * error, {"error": error}


def main(steps: int = 4000) -> float:
    run = tandem.train(
        "sac",
        ENV,
        steps=steps,
        demonstrations=[demonstrate(seed) for seed in range(10)],
        extra_losses={"cloning": cloning},
        learning_starts=0,
        hidden=(32, 32),
        eval_every=0,
    )
    score = run.evaluate(episodes=5)["mean_return"]
    print(f"Mean return: {score:.1f}. Without reaching the flag it is at most 0.")
    return score


if __name__ == "__main__":
    main()

"""Times rejax's SAC or PPO on its defaults, given that, an environment and steps."""

import sys

import jax
import rejax
import turns

algorithm, env, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
own = {"SAC": {"fill_buffer": 0}, "PPO": {"agent_kwargs": {"activation": "relu"}}}[algorithm]
learner = getattr(rejax, algorithm).create(env=env, total_timesteps=steps, eval_freq=steps, **own)
learner = learner.replace(eval_callback=lambda *_: (), skip_initial_evaluation=True)
key = jax.random.PRNGKey(0)
train = jax.jit(lambda key: learner.train(key)[0].actor_ts.params).lower(key).compile()
turns.serve(lambda: jax.block_until_ready(train(key)), steps)

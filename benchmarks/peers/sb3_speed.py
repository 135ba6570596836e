"""Times Stable-Baselines3 or SBX.

Arguments: the package (sbx or stable_baselines3), the algorithm, the environment, the steps between
bursts of updates, and the steps in a turn.
"""

import importlib
import sys

import turns

package, algorithm, env, burst, steps = sys.argv[1:]
model = getattr(importlib.import_module(package), algorithm.upper())(
    "MlpPolicy",
    env,
    batch_size=256,
    policy_kwargs={"net_arch": [256, 256]},
    learning_starts=256,
    train_freq=int(burst),
    gradient_steps=int(burst),
)
model.learn(256 + 96)  # past the warm-up and any compilation
turns.serve(lambda: model.learn(int(steps), reset_num_timesteps=False), int(steps))

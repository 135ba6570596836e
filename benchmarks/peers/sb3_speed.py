"""Prints the steps a second of Stable-Baselines3 or SBX.

Arguments: the package (sbx or stable_baselines3), the algorithm, the environment, the steps between
bursts of updates, and the steps to time.
"""

import importlib
import sys
import time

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
start = time.perf_counter()
model.learn(int(steps), reset_num_timesteps=False)
print(int(steps) / (time.perf_counter() - start))

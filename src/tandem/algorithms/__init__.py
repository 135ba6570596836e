"""The built-in algorithms, one module for each family. Each has a `build(spec, key)`."""

# The module for each settings class, imported only when that family is used.
FAMILIES = {
    "MPO": "tandem.algorithms.mpo",
    "DDPG": "tandem.algorithms.ddpg",
    "SAC": "tandem.algorithms.sac",
    "QLearning": "tandem.algorithms.q_learning",
    "PPO": "tandem.algorithms.ppo",
    "MADDPG": "tandem.algorithms.maddpg",
}

"""Tiny runs of each kind, kept in `stored/` as a release wrote them.

Run this file to add those of a new format version. Never replace an old one.
"""

import json
import shutil
from pathlib import Path

import numpy as np

import tandem
from tandem.envs.source import EnvSource
from tandem.run.storage.files import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"
_TINY = {"steps": 160, "hidden": (4,), "num_envs": 2, "eval_every": 0, "log_every": 80, "keep_checkpoints": 1}
_REPLAY = _TINY | {"batch_size": 8, "learning_starts": 40, "buffer_size": 64, "update_every": 16}
KINDS = {
    "one-agent": ("mpo", "Pendulum-v1", _REPLAY | {"prioritized": True}),
    "memory": (
        "ppo",
        "CartPole-v1",
        _TINY | {"recurrent": True, "memory_size": 4, "rollout_length": 20},
    ),
    "team": (
        "qmix",
        "pettingzoo/mpe2.simple_spread_v4",
        _REPLAY | {"recurrent": False, "mixer_width": 2, "hypernet_width": 2},
    ),
    "objectives": (
        "mo-mpo",
        "deep-sea-treasure-v0",
        _REPLAY | {"objectives": ["treasure", "time"], "kl_budgets": [0.2, 0.1]},
    ),
}


def behaviour(policy, observations):
    """Over one episode: each action and its log-probability."""
    state, results = policy.initial_state(1), []
    for observation in observations:
        batch = (
            {agent: [own] for agent, own in observation.items()}
            if isinstance(observation, dict)
            else [observation]
        )
        actions, state, details = policy.act_batch(batch, state, details=True)
        for part in (actions, details["log_prob"]):
            results += np.ravel(list(part.values()) if isinstance(part, dict) else part).tolist()
    return results


def _observations(env):
    spaces, random = EnvSource(env).spaces, np.random.default_rng(0)

    def draw(space):
        return (
            random.uniform(np.maximum(space.low, -2), np.minimum(space.high, 10)).astype(space.dtype).tolist()
        )

    steps = [{name: draw(agent.observation) for name, agent in spaces.agents.items()} for _ in range(6)]
    return steps if spaces.several_agents else [step["agent"] for step in steps]


def main():
    for kind, (algorithm, env, settings) in KINDS.items():
        run = tandem.train(
            algorithm, env, out=STORED / f"{kind}-v{FORMAT_VERSION}", progress=False, **settings
        )
        shutil.rmtree(run.dir / "tensorboard")  # its file names hold the machine's
        (run.dir / ".lock").unlink(missing_ok=True)
        observations = _observations(env)
        expected = {"observations": observations, "behaviour": behaviour(run.policy, observations)}
        (run.dir / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()

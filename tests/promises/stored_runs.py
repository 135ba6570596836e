"""Tiny runs of each kind, kept in `stored/` as a release wrote them.

Run this file with a release's code to add the runs that its format lacks, or those named. It replaces none.
"""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
from promises.stored_envs import Costly, Cue, Float64, Goal, Grid, JointMask, Logged, Mixed, Picture

import tandem
from tandem.envs.factory import EnvFactory

STORED = Path(__file__).parent / "stored"
_TINY = {"steps": 160, "hidden": (4,), "num_envs": 2, "eval_every": 0, "log_every": 80, "keep_checkpoints": 1}
_REPLAY = _TINY | {"batch_size": 8, "learning_starts": 40, "buffer_size": 64, "update_every": 16}
_ROLLOUTS = _TINY | {"rollout_length": 20}
_SPREAD = "pettingzoo/mpe2.simple_spread_v4"
_GAME = "open_spiel/kuhn_poker"
_SINCE_1 = {
    "one-agent": ("mpo", "Pendulum-v1", _REPLAY | {"prioritized": True}),
    "memory": ("ppo", "CartPole-v1", _ROLLOUTS | {"recurrent": True, "memory_size": 4}),
    "team": ("qmix", _SPREAD, _REPLAY | {"recurrent": False, "mixer_width": 2, "hypernet_width": 2}),
    "objectives": (
        "mo-mpo",
        "deep-sea-treasure-v0",
        _REPLAY | {"objectives": ["treasure", "time"], "kl_budgets": [0.2, 0.1]},
    ),
    "sac": ("sac", "Pendulum-v1", _REPLAY | {"eval_every": 80, "eval_episodes": 1}),
    "ddpg": ("ddpg", "Pendulum-v1", _REPLAY | {"preset": "reference"}),
    "maddpg": ("maddpg", _SPREAD, _REPLAY),
    "agent": ("td3", "Pendulum-v1", _REPLAY | {"num_envs": 1}),
    "compiled": ("ppo", "gymnax/CartPole-v1", _ROLLOUTS),
    "joint-mask": ("dmpo", JointMask, _REPLAY | {"atoms": 5}),
    "frame-stack": ("dqn", Cue, _REPLAY | {"frame_stack": 3}),
    "grid": ("dqn", Grid, _REPLAY | {"hidden": (2,), "buffer_size": 48}),
    "image": ("ppo", Picture, _ROLLOUTS | {"rollout_length": 8}),
    "float64": ("mpo", Float64, _REPLAY | {"frame_stack": 2}),
    "reference-dqn": (
        "dqn",
        "CartPole-v1",
        _REPLAY
        | {"preset": "reference", "memory_size": 4, "sequence_length": 4, "updates_per_decision": 0.25},
    ),
    "reference-mappo": ("mappo", _SPREAD, _ROLLOUTS | {"preset": "reference", "epochs": 2}),
}
_SINCE_2 = {
    "explorer": ("mpo", "MountainCarContinuous-v0", _REPLAY),
    "mixed-actions": ("sac", Mixed, _REPLAY),
    "hindsight": ("dqn", Goal, _REPLAY | {"hindsight": True}),
    "limits": ("ppo", Costly, _ROLLOUTS | {"cost_limits": {"wear": 2}}),
    "logs": (
        "mpo",
        Logged,
        {"steps": 160, "hidden": (4,), "batch_size": 8, "log_every": 80, "keep_checkpoints": 1},
    ),
    "conditioned": ("mo-mpo", "deep-sea-treasure-v0", _REPLAY | {"conditioned": True}),
    "self-play": ("ppo", _GAME, _ROLLOUTS | {"pool_size": 2}),
    "team-mpo": ("mpo", _SPREAD, _REPLAY),
}
KINDS = _SINCE_1 | _SINCE_2
ADDED_IN = {1: _SINCE_1, 2: _SINCE_2}  # by format


def behaviour(policy, observations, several_agents):
    """Over one episode: each action and its log-probability."""
    state, results = policy.initial_state(1), []
    for observation in observations:
        batch = {agent: [own] for agent, own in observation.items()} if several_agents else [observation]
        actions, state, details = policy.act_batch(batch, state, details=True)
        for part in (actions, details["log_prob"]):
            for own in part.values() if isinstance(part, dict) else [part]:
                results += np.ravel(own).tolist()
    return results


def drive(folder, until, **settings):
    """The kind "agent": start or resume it, and play Pendulum up to the step `until`."""
    algorithm, name, _ = KINDS["agent"]
    env = gymnasium.make(name)
    agent = tandem.Agent(
        algorithm, env.observation_space, env.action_space, out=folder, resume=True, **settings
    )
    observation, _ = env.reset(seed=agent.steps)
    while agent.steps < until:
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        agent.update()
        observation = env.reset()[0] if terminated or truncated else following
    agent.save()
    return agent


def _observations(env):
    if isinstance(env, type):
        shown = [env().reset(seed=seed)[0] for seed in range(6)]
        return json.loads(json.dumps(shown, default=np.ndarray.tolist))
    spaces, random = EnvFactory(env).spaces, np.random.default_rng(0)

    def draw(space):
        if isinstance(space, gymnasium.spaces.Dict):
            return {"observation": draw(space["observation"]), "action_mask": [1, 1]}
        return (
            random.uniform(np.maximum(space.low, -2), np.minimum(space.high, 10)).astype(space.dtype).tolist()
        )

    steps = [{name: draw(agent.observation) for name, agent in spaces.agents.items()} for _ in range(6)]
    return steps if spaces.several_agents else [step["agent"] for step in steps]


def main():
    from tandem.storage.files import FORMAT_VERSION

    for kind in sys.argv[1:] or KINDS:
        algorithm, env, settings = KINDS[kind]
        folder = STORED / f"{kind}-v{FORMAT_VERSION}"
        if folder.exists():
            continue
        if kind == "agent":
            agent = drive(folder, settings["steps"], **settings)
            np.savez_compressed(folder / "get_state.npz", **agent.get_state())
        else:
            source = tandem.Dataset(env.logs()) if env is Logged else env
            tandem.train(algorithm, source, out=folder, progress=False, **settings)
        shutil.rmtree(folder / "tensorboard")  # its file names hold the machine's
        (folder / ".lock").unlink(missing_ok=True)
        observations = _observations(env)
        acted = behaviour(tandem.load(folder), observations, several_agents=env in (_SPREAD, _GAME))
        (folder / "expected.json").write_text(
            json.dumps({"observations": observations, "behaviour": acted}) + "\n"
        )


if __name__ == "__main__":
    main()

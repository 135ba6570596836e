"""A robot arm, from demonstrations to a file that runs without JAX.

The policy sees the joints and the target. Only the critics see the payload, which a real arm could not
measure, and a callback widens its range as training goes.

python examples/robot_arm.py
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from run_onnx import Controller, play

import tandem


class Arm(gymnasium.Env):
    """Two joints in a plane, whose tip must reach a target. A payload slows them."""

    action_space = spaces.Box(-2, 2, (2,))  # radians a second
    observation_space = spaces.Dict(
        {
            "joints": spaces.Box(np.float32([-1.5, 0.3]), np.float32([1.5, 2.5])),
            "to_target": spaces.Box(-2, 2, (2,)),  # metres from the tip
            "payload": spaces.Box(0, 2, (1,)),  # kilograms
        }
    )
    heaviest = 0.0

    def set_heaviest(self, kilograms: float) -> None:
        self.heaviest = kilograms

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.joints, self.goal = self.np_random.uniform([-0.8, 0.8], [0.8, 2.0], (2, 2))
        self.payload, self.time = self.np_random.uniform(0, self.heaviest), 0
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        limits = self.observation_space["joints"]
        self.joints = np.clip(self.joints + 0.1 * action / (1 + self.payload), limits.low, limits.high)
        self.time += 1
        observation = self.observe()
        distance = float(np.linalg.norm(observation["to_target"]))
        return observation, -distance, False, self.time == 30, {"is_success": distance < 0.08}

    def observe(self) -> dict:
        parts = {
            "joints": self.joints,
            "to_target": tip(self.goal) - tip(self.joints),
            "payload": [self.payload],
        }
        return {name: np.float32(part) for name, part in parts.items()}


def tip(joints: np.ndarray) -> np.ndarray:
    angles = np.cumsum(joints)
    return 0.5 * np.array([np.cos(angles).sum(), np.sin(angles).sum()])


def demonstrate(seed: int) -> dict:
    """An unsteady operator, who knows the angles that reach the target."""
    arm = Arm()
    episode = {"observations": [arm.reset(seed=seed)[0]], "actions": [], "rewards": [], "terminated": False}
    for _ in range(30):
        action = np.clip(4 * (arm.goal - arm.joints) + arm.np_random.normal(0, 0.5, 2), -2, 2)
        observation, reward, *_ = arm.step(action)
        for name, value in (("observations", observation), ("actions", action), ("rewards", reward)):
            episode[name].append(value)
    return episode


def loaded_arm() -> Arm:
    arm = Arm()
    arm.set_heaviest(1.0)
    return arm


def main(steps: int = 6000) -> float:
    run = tandem.train(
        "mpo",
        Arm,
        steps=steps,
        hidden=(64, 64),
        gamma=0.9,
        critic_only=["payload"],
        demonstrations=[demonstrate(seed) for seed in range(20)],
        learning_starts=0,
        callback=lambda run, metrics: run.call_envs("set_heaviest", min(2 * metrics["step"] / steps, 1.0)),
        eval_env=loaded_arm,
        info_keys=["is_success"],
    )
    (file,) = run.policy.export(run.dir / "arm.onnx")

    controller = Controller(str(file))  # from here on, only onnxruntime
    score = float(np.mean([play(controller, loaded_arm(), seed) for seed in range(20)]))
    print(f"{file} takes {sorted(controller.inputs)}, and has a mean return of {score:.2f}.")
    return score


if __name__ == "__main__":
    main()

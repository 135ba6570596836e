"""Run an exported policy with NumPy and onnxruntime alone: neither JAX nor Tandem is imported.

tandem export runs/pendulum policy.onnx
python examples/run_onnx.py policy.onnx Pendulum-v1
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or onnxruntime reports to its makers

import argparse
from typing import Any

import numpy as np
import onnxruntime

TYPES = {"tensor(float)": "float32"} | {
    f"tensor({name})": name for name in ("uint8", "int8", "int64", "bool")
}


class Controller:
    """One agent's file, one decision at a time."""

    def __init__(self, path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one small decision gains nothing from more
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = {port.name: port for port in self.session.get_inputs()}
        self.action_repeat = int(self.session.get_modelmeta().custom_metadata_map["action_repeat"])
        self.reset()

    def reset(self) -> None:
        port = self.inputs.get("state")
        self.state = None if port is None else np.zeros((1, port.shape[1]), np.float32)

    def act(self, observation: Any, info: dict) -> np.ndarray:
        feed = {} if self.state is None else {"state": self.state}
        for name in self.inputs.keys() - feed.keys():
            value = observation
            if name == "action_mask":
                value = info[name] if name in info else observation[name]
            for key in name.split(".")[1:]:  # "observation.arm.angles" is observation["arm"]["angles"]
                value = value[int(key) if isinstance(value, tuple) else key]
            feed[name] = np.asarray(value, TYPES[self.inputs[name].type])[None]
        action, *state = self.session.run(None, feed)
        self.state = state[0] if state else None
        return action[0]


def play(controller: Controller, env: Any, seed: int) -> float:
    """One episode's return."""
    (observation, info), total = env.reset(seed=seed), 0.0
    controller.reset()
    while True:
        action = controller.act(observation, info)
        for _ in range(controller.action_repeat):
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                return total


if __name__ == "__main__":
    import gymnasium

    parser = argparse.ArgumentParser(description="Play episodes with an exported policy.")
    parser.add_argument("file")
    parser.add_argument("env", help="a Gymnasium id")
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    controller, env = Controller(arguments.file), gymnasium.make(arguments.env)
    print("Mean return:", np.mean([play(controller, env, seed) for seed in range(arguments.episodes)]))

"""How long one decision takes: `Policy.act`, the ONNX file, and Stable-Baselines3's `predict`.

Each is SAC's deterministic policy with the same layers, from a raw observation to a raw action. The
weights are untrained, which changes no time. Stable-Baselines3 runs in an environment of its own:

    python benchmarks/latency.py --peer-python path/to/its/bin/python
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

# HalfCheetah's sizes.
OBSERVATIONS = gymnasium.spaces.Box(-np.inf, np.inf, (17,))
ACTIONS = gymnasium.spaces.Box(-1, 1, (6,))


def measure(decide: Callable[[np.ndarray], Any], calls: int) -> dict[str, float]:
    warm_up, microseconds = calls // 10, []
    for observation in np.random.default_rng(0).normal(size=(warm_up + calls, 17)).astype(np.float32):
        start = time.perf_counter_ns()
        decide(observation)
        microseconds.append((time.perf_counter_ns() - start) / 1000)
    median, tail = np.percentile(microseconds[warm_up:], [50, 99])
    return {"median_us": round(median, 1), "p99_us": round(tail, 1)}


def ours(hidden: list[int], calls: int) -> dict[str, Any]:
    import onnxruntime

    import tandem

    policy = tandem.Agent("sac", OBSERVATIONS, ACTIONS, hidden=hidden, buffer_size=1000).policy
    figures = {"act": measure(policy.act, calls)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        (path,) = policy.export(Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return figures | {"onnx": measure(lambda raw: session.run(None, {"observation": raw[None]})[0][0], calls)}


def peer(hidden: list[int], calls: int) -> dict[str, Any]:
    """With PyTorch's own number of threads and with one, since either may be faster."""
    import stable_baselines3
    import torch

    env = gymnasium.Env()
    env.observation_space, env.action_space = OBSERVATIONS, ACTIONS
    model = stable_baselines3.SAC(
        "MlpPolicy", env, buffer_size=1000, policy_kwargs={"net_arch": hidden}, device="cpu"
    )
    figures: dict[str, Any] = {"sb3_version": stable_baselines3.__version__}
    for name, threads in (("sb3_predict", torch.get_num_threads()), ("sb3_predict_one_thread", 1)):
        torch.set_num_threads(threads)
        figures[name] = measure(lambda raw: model.predict(raw, deterministic=True), calls)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--hidden", type=int, nargs="+", default=[256, 256])
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--peer-python", help="a Python that has Stable-Baselines3")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(peer(options.hidden, options.calls)))
        return
    from common import record

    figures = {"calls": options.calls, **ours(options.hidden, options.calls)}
    if options.peer_python:
        command = [options.peer_python, __file__, *sys.argv[1:], "--as-peer"]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        figures |= json.loads(output.splitlines()[-1])
    record("latency", "sac-" + "-".join(map(str, options.hidden)), figures)


if __name__ == "__main__":
    main()

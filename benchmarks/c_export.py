"""The size and speed of a policy in C, beside its ONNX file in onnxruntime.

Each is an untrained policy with default layers, for HalfCheetah's sizes. Both are timed from Python, a
call at a time, with their arrays bound beforehand; and C also from a loop in C.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ctypes
import functools
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from common import record
from latency import ACTIONS, OBSERVATIONS

import tandem

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "--specs=nosys.specs"]
CALLS = 2000
LOOP = """#include "policy.h"
void loop(const float *observation, float *action, int calls)
{
    while (calls--) policy_act(observation, 0, 0, action);
}
"""


def microseconds(call: Callable[[], object], calls: int = CALLS) -> float:
    return float(np.median(timeit.repeat(call, number=calls, repeat=25)) / calls * 1e6)


def measure(algorithm: str, folder: Path) -> dict[str, Any]:
    policy = tandem.Agent(algorithm, OBSERVATIONS, ACTIONS, buffer_size=1000).policy
    source, _ = policy.export(folder / "policy.c")
    (folder / "loop.c").write_text(LOOP)
    observation, action = (
        np.random.default_rng(0).normal(size=(1, 17)).astype(np.float32),
        np.zeros((1, 6), np.float32),
    )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(policy.export(folder / "policy.onnx", batch_size=1)[0], options)
    binding = session.io_binding()
    binding.bind_cpu_input("observation", observation)
    binding.bind_ortvalue_output("action", onnxruntime.OrtValue.ortvalue_from_numpy(action))
    times = {
        "onnxruntime": microseconds(lambda: session.run(None, {"observation": observation})),
        "onnxruntime, bound": microseconds(lambda: session.run_with_iobinding(binding)),
    }
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (observation, action)]
    for number, flags in enumerate(["-O2", "-O2 -march=native"]):
        path = folder / f"{number}.so"
        subprocess.run(
            ["cc", *STRICT, *flags.split(), "-shared", "-fPIC", source, folder / "loop.c", "-o", path, "-lm"],
            check=True,
        )
        library = ctypes.CDLL(str(path))
        times[f"{flags}, from Python"] = microseconds(
            functools.partial(library.policy_act, pointers[0], None, None, pointers[1])
        )
        times[f"{flags}, from C"] = microseconds(functools.partial(library.loop, *pointers, CALLS), 1) / CALLS

    linking = ["-nostartfiles", "-Wl,--entry=policy_act,--gc-sections", "-lm", "-o", folder / "policy.elf"]
    subprocess.run(
        ["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-O2", "-fstack-usage", source, *linking], check=True
    )
    flash, data, zeroed = map(
        int, subprocess.check_output(["arm-none-eabi-size", folder / "policy.elf"]).split()[6:9]
    )
    frames = [line.split() for path in folder.glob("*.su") for line in path.read_text().splitlines()]
    return {
        "microseconds": {name: round(value, 2) for name, value in times.items()},
        "source_bytes": source.stat().st_size,
        "cortex_m4": {
            "flash": flash + data,
            "static": data + zeroed,
            "stack": sum(int(frame[1]) for frame in frames),
        },
    }


if __name__ == "__main__":
    for name in ("mpo", "sac"):
        with tempfile.TemporaryDirectory() as temporary:
            record("c_export", name, measure(name, Path(temporary)))

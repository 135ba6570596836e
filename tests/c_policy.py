"""Exported C files, built and called as a user would: by what their header says."""

import ctypes
import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


class CPolicy:
    def __init__(self, source):
        source = Path(source)
        library = Path(tempfile.mkdtemp(dir=".")).absolute() / "policy.so"
        subprocess.run(["cc", *STRICT, "-O2", "-shared", "-fPIC", "-o", library, source, "-lm"], check=True)
        self.header = source.with_suffix(".h").read_text(encoding="utf-8")
        (name,) = re.findall(r"void (\w+)_act\(", self.header)
        self.function = ctypes.CDLL(str(library))[f"{name}_act"]
        found = re.findall(rf'#define {name.upper()}_(\w+) (\d+)(?: /\* ("(?:[^"\\]|\\.)*"))?', self.header)
        self.macros = {macro: int(value) for macro, value, _ in found}
        self.places = {
            kind: {
                json.loads(text): int(value) for macro, value, text in found if macro.startswith(f"{kind}_")
            }
            for kind in ("IN", "OUT", "LEGAL", "AGENT")
        }
        self.reset()

    def reset(self):
        self.state = np.zeros(self.macros["STATE_SIZE"], np.float32)

    def act(self, observation, mask=()):
        observation, mask = np.array(observation, np.float32), np.array(mask, np.uint8)
        assert (observation.size, mask.size) == (self.macros["OBSERVATION_SIZE"], self.macros["MASK_SIZE"])
        action = np.zeros(self.macros["ACTION_SIZE"], np.float32)
        arrays = observation, mask, self.state, action
        self.function(*(ctypes.c_void_p(array.ctypes.data if array.size else None) for array in arrays))
        return action

    def flattened(self, observation):
        """One agent's raw observation, with each part at its place."""
        values = []
        for name, place in self.places["IN"].items():
            part = observation
            for key in name.split(".")[1:]:
                part = part[int(key) if isinstance(part, tuple) else key]
            assert place == len(values)
            values.extend(np.ravel(part))
        return values

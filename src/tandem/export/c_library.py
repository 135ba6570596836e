"""A policy's C files, compiled for this machine and called from Python."""

from __future__ import annotations

import ctypes
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tandem.export import c_header
from tandem.export.c_source import Files
from tandem.export.check import Disagreement
from tandem.inference.deployed import DeployedTeam
from tandem.spaces.description import MASK_KEY
from tandem.types import Array


def find_compiler() -> str | None:
    """Not $CC, which may build for the target."""
    return next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)


class CompiledPolicy:
    """A `Runner`. It builds in `folder`, which must be new: a path's library is loaded only once."""

    def __init__(self, compiler: str, files: Files, stem: str, team: DeployedTeam, folder: Path) -> None:
        self._team, source, library = team, folder / f"{stem}.c", folder / f"{stem}.so"
        source.write_text(files.source, encoding="utf-8")
        (folder / f"{stem}.h").write_text(files.header, encoding="utf-8")
        command = [compiler, "-std=c99", "-O1", "-shared", "-fPIC", "-o", str(library), str(source), "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            self._act = ctypes.CDLL(str(library))[c_header.function_name(stem)]
        except (subprocess.CalledProcessError, OSError) as error:
            reason = getattr(error, "stderr", None) or error
            raise Disagreement(f"{compiler} could not build and load it ({reason!s:.300})") from None

    def __call__(self, given: Mapping[str, Array]) -> list[np.ndarray]:
        team, sizes = self._team, c_header.sizes_of(self._team)
        leading = next(iter(given.values())).shape[: 2 if team.agents else 1]
        parts = [given[name].reshape(*leading, -1) for name in c_header.observation_parts(team)]
        observation = np.concatenate(parts, -1).astype(np.float32)
        mask = np.array(given.get(MASK_KEY, np.zeros((*leading, 0))), np.uint8)
        state = np.array(given.get("state", np.zeros((*leading, 0))), np.float32)
        action = np.empty((*leading, sizes["action"]), np.float32)
        for rows in zip(observation, mask, state, action, strict=True):
            self._act(*(ctypes.c_void_p(row.ctypes.data if row.size else None) for row in rows))
        leaves = team.codec.actions.layout.parts
        pieces = np.split(action, np.cumsum([leaf.size for leaf in leaves])[:-1], -1)
        actions = [x.reshape((*leading, *leaf.space.shape)) for x, leaf in zip(pieces, leaves, strict=True)]
        return [*actions, state] if team.state_size else actions

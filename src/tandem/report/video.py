"""Filming evaluation episodes. Frames stream to ffmpeg, so memory does not grow with a video's length."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
import tempfile
from typing import Any, Self

import numpy as np

from tandem.envs.factory import EnvFactory
from tandem.envs.protocol import Simulator
from tandem.errors import RunError, UsageError, import_extra
from tandem.report.output import output_file

_ENCODINGS = {
    # Players need even sides and yuv420p.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast "
    "-pix_fmt yuv420p -movflags +faststart -f mp4",
    # A palette for each frame: one for the whole film would hold all of it in memory. Frames must
    # then be stored whole (gifflags), since ffmpeg finds what has changed by palette index.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none "
    "-gifflags 0 -f gif",
}
_FASTEST = 50  # frames a second; browsers slow a faster GIF down
_USUAL_RATE = 30


class Film:
    """While open, `watch` takes frames at the environment's own pace. The file appears once it is whole."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = output_file(path, list(_ENCODINGS))
        self._ffmpeg = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
        self._partial = self.path.absolute().with_name(f".{self.path.name}.partial")
        self._encoder: subprocess.Popen[bytes] | None = None
        self._shape: tuple[int, ...] = ()
        self._decisions, self._stride, self._rate = 0, 1, float(_USUAL_RATE)

    def camera_on(self, factory: EnvFactory, action_repeat: int) -> EnvFactory:
        """The same environment, made so that it draws, and in this process."""
        if factory.in_subprocesses:
            factory = EnvFactory(factory.given, factory.kwargs, conventions=factory.conventions)
        with contextlib.suppress(UsageError, TypeError):  # from a maker that takes no such argument
            drawing = EnvFactory(
                factory.given, factory.kwargs | {"render_mode": "rgb_array"}, conventions=factory.conventions
            )
            drawing.peek()
            factory = drawing
        simulator = factory.peek()
        if not isinstance(simulator, Simulator):
            raise UsageError(
                f"{factory.label} is a JAX or vector environment, which cannot be filmed. "
                "Name an ordinary one with the same spaces with --env, or leave --video out."
            )
        with contextlib.suppress(AttributeError):  # most environments read this only when they draw
            getattr(simulator.env, "unwrapped", simulator.env).render_mode = "rgb_array"
        rate = _steps_a_second(simulator.env) / action_repeat
        self._stride = math.ceil(rate / _FASTEST)
        self._rate = rate / self._stride
        return factory

    def watch(self, envs: Any, result: object) -> None:
        if self._decisions % self._stride == 0:
            self._add(_picture(envs.simulators.members[0]))
        self._decisions += 1

    def __enter__(self) -> Self:
        self._complaints = tempfile.TemporaryFile()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._complaints:
            if self._encoder is None:
                return
            try:
                self._encoder.communicate()
                if self._encoder.returncode and kind in (None, BrokenPipeError):
                    self._complaints.seek(0)
                    reason = self._complaints.read().decode(errors="replace").strip()[-300:]
                    raise RunError(f"ffmpeg could not write {self.path}: {reason}")
                if kind is None:
                    self._partial.replace(self.path)
            finally:
                self._partial.unlink(missing_ok=True)

    def _add(self, frame: np.ndarray) -> None:
        if self._encoder is None:
            self._shape = height, width, _ = frame.shape
            self.path.parent.mkdir(parents=True, exist_ok=True)
            factory = (
                f"-y -loglevel error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._rate} -i -"
            )
            command = [
                self._ffmpeg,
                *factory.split(),
                *_ENCODINGS[self.path.suffix.lower()].split(),
                self._partial,
            ]
            self._encoder = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=self._complaints)
        if frame.shape != self._shape:
            raise UsageError(
                f"The environment drew {self._shape} and then {frame.shape}: a video needs one size."
            )
        assert self._encoder.stdin is not None
        self._encoder.stdin.write(frame.tobytes())


def _steps_a_second(env: object) -> float:
    if hasattr(env, "control_timestep"):  # dm_control
        return 1 / env.control_timestep()
    return getattr(env, "metadata", {}).get("render_fps") or _USUAL_RATE


def _picture(simulator: Simulator) -> np.ndarray:
    """[height, width, 3] bytes."""
    try:
        frame = simulator.render()
    except NotImplementedError:
        frame = None
    except Exception as error:
        raise UsageError(
            f"The environment could not draw itself: {type(error).__name__}: {error}. "
            "With no screen, MuJoCo needs EGL (Debian's libegl1 and libgl1-mesa-dri) or MUJOCO_GL=osmesa."
        ) from error
    frame = np.asarray(frame)
    if not (frame.ndim == 3 and frame.shape[2] in (3, 4) and frame.dtype.kind in "ui"):
        raise UsageError(
            "The environment draws no pictures. To be filmed, it must take render_mode='rgb_array', and its "
            "`render` must return a uint8 array [height, width, 3]."
        )
    return np.asarray(frame, np.uint8)[..., :3]

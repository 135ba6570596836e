"""Getting pictures from environments on a machine that may have no screen."""

import ctypes
import os
import sys


def choose_mujoco_renderer() -> None:
    """Call before MuJoCo is imported, which fixes the choice. With no screen, its default fails."""
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ.setdefault("MUJOCO_GL", "egl" if has_egl() else "disable")


def draw_offscreen() -> None:
    """Call before an environment that will be filmed is imported. The user's own choices stand."""
    choose_mujoco_renderer()
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame's
        os.environ.setdefault(driver, "dummy")


def has_egl() -> bool:
    try:
        ctypes.CDLL("libEGL.so.1")
    except OSError:
        return False
    return True

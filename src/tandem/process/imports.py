"""Spares large imports Python's garbage collector, whose passes over their objects find next to nothing."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def without_garbage_collection(stack: contextlib.ExitStack) -> Iterator[None]:
    """For a block of imports. If it loads any module, what exists by then is spared until `stack` closes."""
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():  # another's frozen objects stay so
            gc.freeze()
            stack.callback(gc.unfreeze)
        if enabled:
            gc.enable()

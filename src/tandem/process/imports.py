"""Spares large imports Python's garbage collector, whose passes over their objects find next to nothing."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Iterator

_freezing = weakref.WeakSet[contextlib.ExitStack]()


@contextlib.contextmanager
def without_garbage_collection(stack: contextlib.ExitStack) -> Iterator[None]:
    """For a block of imports. If it loads any module, what exists by then is spared until `stack` closes."""
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        # Another's frozen objects stay so.
        if len(sys.modules) > modules and (stack in _freezing or not gc.get_freeze_count()):
            _freezing.add(stack)
            gc.freeze()
            stack.callback(gc.unfreeze)
        if enabled:
            gc.enable()

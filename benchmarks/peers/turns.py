"""The peer's side of being timed in turns."""

import sys
import time
from collections.abc import Callable


def serve(train: Callable[[], object], steps: int) -> None:
    """Time `train`, which takes `steps` steps: once at the start, and again for each line of input."""
    while True:
        start = time.perf_counter()
        train()
        print(f"\nrate {steps / (time.perf_counter() - start)}", flush=True)
        if not sys.stdin.readline():
            return

"""What the benchmark scripts share: a description of the machine, and results kept on disk."""

import json
import os
import platform
import time
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if "model name" in line), None)
    return {"processor": model or platform.processor(), "cores": os.cpu_count()}


def matrix_product_rate(tries: int = 6) -> float:
    """GFLOP/s of float32 products at 5120 × 256 × 256: the best of several tries."""
    import jax
    import jax.numpy as jnp

    product, left, right = jax.jit(jnp.matmul), jnp.ones((5120, 256)), jnp.ones((256, 256))
    seconds = []
    for _ in range(tries):
        start = time.perf_counter()
        for _ in range(20):
            product(left, right).block_until_ready()
        seconds.append((time.perf_counter() - start) / 20)
    return 2 * 5120 * 256 * 256 / min(seconds) / 1e9


def recorded(name: str, folder: Path = RESULTS) -> dict[str, Any]:
    path = folder / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(name: str, key: str, figures: dict[str, Any], folder: Path = RESULTS) -> None:
    """Print figures, and keep them under `key` in <folder>/<name>.json, in place of any older ones."""
    folder.mkdir(parents=True, exist_ok=True)
    results = recorded(name, folder) | {key: figures | {"machine": machine()}}
    lines = [f" {json.dumps(each)}: {json.dumps(value)}" for each, value in sorted(results.items())]
    (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(key, json.dumps(figures), flush=True)

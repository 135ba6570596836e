"""Time and peak memory of loading ten million rows. Each load has a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import record

ROWS = 10_000_000
SENSORS, VALVES = [f"sensor {number}" for number in range(8)], ["valve 0", "valve 1"]
NUMBERS = [*SENSORS, *VALVES, "profit"]


def write(folder: Path) -> None:
    import duckdb

    numbers = ", ".join(f'round(100 * random(), 3) AS "{name}"' for name in NUMBERS)
    times = "TIMESTAMP '2024-01-01' + to_seconds(range) AS time, 'batch ' || range // 1000 AS batch"
    table = duckdb.sql(f"SELECT {times}, {numbers} FROM range({ROWS})")
    table.to_csv(str(folder / "log.csv"))
    table.to_parquet(str(folder / "log.parquet"))


def memory(field: str) -> float:
    """In megabytes, as Linux counts it."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def measure(path: str) -> dict[str, float]:
    from tandem import Dataset

    before, started = memory("VmRSS"), time.perf_counter()
    data = Dataset(path, observations=SENSORS, actions=VALVES, reward="profit", episode="batch", time="time")
    assert data.summary["rows"] == ROWS
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "file_megabytes": round(Path(path).stat().st_size / 1e6),
        "megabytes_as_float32": round(ROWS * len(NUMBERS) * 4 / 1e6),
        "peak_megabytes_added": round(memory("VmHWM") - before),
    }


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
        return
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        for kind in ("csv", "parquet"):
            output = subprocess.check_output([sys.executable, __file__, f"{folder}/log.{kind}"])
            record("table_loading", kind, json.loads(output))


if __name__ == "__main__":
    main()

"""Train on default settings, then score the final policy on 20 fresh episodes.

python benchmarks/scores.py mpo Pendulum-v1 --steps 15000 --seeds 0 1 2 3 4
"""

import argparse
import json
import tempfile
import time

from common import record

import tandem


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("algorithms", help="one name, or several joined by commas")
    parser.add_argument("env")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--settings", type=json.loads, default={}, help="e.g. '{\"action_repeat\": 2}'")
    options = parser.parse_args()
    for algorithm in options.algorithms.split(","):
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as out:
                started = time.process_time()
                quiet = {
                    "eval_every": 0,
                    "checkpoint_every": 0,
                    "log_every": options.steps // 10,
                    "progress": False,
                }
                run = tandem.train(
                    algorithm,
                    options.env,
                    steps=options.steps,
                    seed=seed,
                    out=out,
                    **quiet | options.settings,
                )
                figures = {"cpu_seconds": round(time.process_time() - started)}
                figures["score"] = round(run.evaluate(episodes=20)["mean_return"], 1)
                figures["training_returns"] = [
                    round(row["train/return"]) for row in run.metrics if "train/return" in row
                ]
            changed = [f"{name}={value}" for name, value in options.settings.items()]
            record(
                "scores",
                " ".join([algorithm, options.env, f"steps={options.steps}", *changed, f"seed={seed}"]),
                figures,
            )


if __name__ == "__main__":
    main()

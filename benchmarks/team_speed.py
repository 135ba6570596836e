"""Steps a second of recurrent QMIX and MAPPO on JaxMARL's simple_spread, at the work of JaxMARL's scripts.

Those scripts are not in its package, so their rates are stated ones, seen on a 2-core machine whose
matrix products reach 230 GFLOP/s, and scaled here by this machine's rate. Where the work differs:

- Both: an episode's final observation takes a row of its own, and that row is not counted as a step.
  Each head sees the observation beside the GRU's output.
- QMIX: the 32 sequences of 26 steps start anywhere, from stored memory, rather than being whole episodes.
- MAPPO: the critic shares the policy's GRU where JaxMARL's has its own. In its place the critic has a
  layer of 384 between two of 128, which takes as many multiplications but need not run step by step.
"""

import argparse
import tempfile
from typing import Any

from common import matrix_product_rate, record

import tandem

STATED_MACHINE = 230  # GFLOP/s
STATED = {"qmix": 17_000, "mappo": 3_500}
WORK: dict[str, dict[str, Any]] = {
    "qmix": {
        "num_envs": 8,
        "update_every": 8 * 26,
        "updates_per_decision": 1 / (8 * 26),
        "batch_size": 32 * 26,
        "sequence_length": 26,
        "n_step": 1,
        "buffer_size": 5000 * 26,
        "memory_size": 64,
        "hidden": (),
        "mixer_width": 32,
        "hypernet_width": 128,
    },
    "mappo": {
        "num_envs": 16,
        "rollout_length": 128,
        "epochs": 4,
        "batch_size": 16 * 128 // 4,
        "memory_size": 128,
        "hidden": (128,),
        "critic_hidden": (128, 384, 128),
    },
}


def steps_a_second(algorithm: str, seconds: float) -> float:
    """The rate between the first row of metrics after learning has begun and one `seconds` later."""
    rows = []

    def watch(run: tandem.Run, metrics: dict[str, Any]) -> None:
        if metrics["updates"]:
            rows.append(metrics)
            if metrics["time"] - rows[0]["time"] >= seconds:
                run.stop()

    with tempfile.TemporaryDirectory() as folder:
        tandem.train(
            algorithm,
            "jaxmarl/MPE_simple_spread_v3",
            steps=100_000_000,
            out=folder,
            callback=watch,
            recurrent=True,
            layer_norm="off",
            normalize_observations=False,
            normalize_returns=False,
            log_every=8000,
            eval_every=0,
            checkpoint_every=0,
            progress=False,
            **WORK[algorithm],
        )
    return (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["time"] - rows[0]["time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--algorithms", nargs="+", choices=list(WORK), default=list(WORK))
    parser.add_argument("--seconds", type=float, default=15, help="of training to time, after start-up")
    args = parser.parse_args()
    for algorithm in args.algorithms:
        before, rate = matrix_product_rate(), steps_a_second(algorithm, args.seconds)
        gflops = (before + matrix_product_rate()) / 2
        baseline = STATED[algorithm] * gflops / STATED_MACHINE
        figures = {
            "steps_a_second": round(rate),
            "jaxmarl_stated_and_scaled": round(baseline),
            "ratio": round(rate / baseline, 2),
            "gflops": round(gflops),
        }
        record("team_speed", algorithm, figures)


if __name__ == "__main__":
    main()

"""rliable's figures for {method: scores[runs][tasks]}, from JSON on standard input to standard output.

It runs in an environment of its own: pip install rliable 'pandas<3'
"""

import itertools
import json
import sys

import numpy as np
from rliable import library, metrics

RESAMPLES = 10_000
THRESHOLDS = [0.0, 0.25, 0.5, 0.75, 1.0]
AGGREGATES = {
    "IQM": metrics.aggregate_iqm,
    "median": metrics.aggregate_median,
    "mean": metrics.aggregate_mean,
    "optimality gap": metrics.aggregate_optimality_gap,
}


def main() -> None:
    np.random.seed(0)
    given = json.load(sys.stdin)
    scores = {method: np.array(table) for method, table in given.items()}
    pairs = {f"{a}>{b}": (scores[a], scores[b]) for a, b in itertools.combinations(scores, 2)}
    found = {
        "aggregates": library.get_interval_estimates(
            scores, lambda table: np.array([each(table) for each in AGGREGATES.values()]), reps=RESAMPLES
        ),
        "improvements": library.get_interval_estimates(pairs, metrics.probability_of_improvement, reps=2000),
        "profiles": library.create_performance_profile(scores, THRESHOLDS, reps=RESAMPLES),
    }
    # Each entry is [value, low, high], with a column for each aggregate or threshold.
    figures = {
        kind: {name: np.vstack([values[name], ends[name]]).tolist() for name in values}
        for kind, (values, ends) in found.items()
    }
    print(json.dumps({"scores": given, "names": list(AGGREGATES), "thresholds": THRESHOLDS, **figures}))


if __name__ == "__main__":
    main()

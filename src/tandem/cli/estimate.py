"""`tandem estimate`."""

import dataclasses
import json
from collections.abc import Sequence

from tandem.cli.parsing import Parser, preference_from
from tandem.cli.tables import add_columns, dataset_of
from tandem.storage.folder import RunFolder


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        "estimate", "Estimate a policy's value from logs, beside that of the controller that made them."
    )
    parser.add_policy_arguments()
    parser.add_argument(
        "logs", metavar="LOGS", help="a CSV or Parquet file, by default with the run's own columns"
    )
    parser.add_argument("--gamma", type=float, metavar="G", help="the discount (default: the run's)")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="for the value networks (default: 0)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    parser.add_preference()
    add_columns(parser)
    options = parser.parse_args(arguments)

    from tandem.evidence.estimate import estimate
    from tandem.policy import load

    policy = load(options.dir, options.checkpoint, options.algorithm)
    columns = (RunFolder(options.dir).description().get("logs") or {}).get("columns")
    found = estimate(
        policy,
        dataset_of(options.logs, options, columns),
        gamma=options.gamma,
        seed=options.seed,
        preference=preference_from(options.preference),
    )
    print(json.dumps(dataclasses.asdict(found)) if options.json else found)

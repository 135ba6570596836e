"""`tandem train`."""

import shlex
import sys
from collections.abc import Sequence

from tandem.cli.parsing import TrainingParser


def main(arguments: Sequence[str]) -> None:
    options, settings = TrainingParser("train", "Train a policy.").parse(arguments)
    from tandem.api.train import train

    run = train(options.algorithm, options.env, out=options.out, resume=options.resume, **settings)
    print(
        f"Trained for {run.steps:,} steps. Score it with: tandem eval {shlex.quote(str(run.dir))}",
        file=sys.stderr,
    )

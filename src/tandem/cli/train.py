"""`tandem train`."""

import shlex
import sys
from collections.abc import Sequence

from tandem.api.run import Run
from tandem.api.train import train
from tandem.cli.parsing import TrainingParser


def main(arguments: Sequence[str]) -> None:
    options, settings = TrainingParser("train", "Train a policy.").parse(arguments)
    announce(train(options.algorithm, options.env, out=options.out, resume=options.resume, **settings))


def announce(run: Run) -> None:
    print(
        f"Trained for {run.steps:,} steps. Score it with: tandem eval {shlex.quote(str(run.dir))}",
        file=sys.stderr,
    )

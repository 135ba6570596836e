"""`tandem train`."""

import shlex
import sys
from collections.abc import Sequence

from tandem.builder.recipe import Recipe
from tandem.cli.parsing import TrainingParser
from tandem.cli.tables import env_or_logs
from tandem.training.run import Run
from tandem.training.train import follow


def main(arguments: Sequence[str]) -> None:
    options, settings = TrainingParser("train", "Train a policy.").parse(arguments)
    recipe = Recipe.of(options.algorithm, settings)
    announce(follow(recipe, env_or_logs(options), options.out, options.resume, always_show_scores=True))


def announce(run: Run) -> None:
    folder = shlex.quote(str(run.dir))
    advice = f"Trained for {run.steps:,} steps. Score it with: tandem eval {folder}"
    if run.description.get("logs") and run.settings["eval_env"] is None:
        advice = (
            f"Trained for {run.steps:,} updates. Judge it by other logs with: tandem estimate {folder} LOGS"
        )
    print(advice, file=sys.stderr)

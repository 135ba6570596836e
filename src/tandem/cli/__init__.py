"""The `tandem` command. Each command is a module with `main(arguments)`, imported only when it runs."""

import argparse
import importlib
import importlib.metadata
import os
import sys
from collections.abc import Sequence

from tandem.errors import RunError, UsageError, nearest
from tandem.process.streams import forgiving_streams

COMMANDS = {
    "train": "train a policy",
    "resume": "continue a run from its folder",
    "eval": "score a run's policy on fresh episodes",
    "estimate": "judge a run's policy by logs that it has not seen",
    "export": "write a run's policy as ONNX or C",
    "sweep": "train several seeds and settings",
    "plot": "draw learning curves, a Pareto front or a report",
    "check": "try an environment, and say which algorithms fit it",
}


def main(arguments: Sequence[str] | None = None) -> None:
    # These are meant for other programs: Tandem makes its own random keys.
    for name in ("JAX_DEFAULT_PRNG_IMPL", "JAX_LEGACY_PRNG_KEY"):
        os.environ.pop(name, None)
    with forgiving_streams():
        try:
            _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        except (UsageError, RunError) as error:
            print(f"tandem: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            print("tandem: interrupted.", file=sys.stderr)
            sys.exit(130)


def _dispatch(arguments: list[str]) -> None:
    if arguments and arguments[0] in COMMANDS:
        importlib.import_module(f"tandem.cli.{arguments[0]}").main(arguments[1:])
        return
    if arguments and not arguments[0].startswith("-"):
        raise UsageError(
            f"There is no command '{arguments[0]}'.{nearest(arguments[0], COMMANDS)} "
            f"Choose from {', '.join(COMMANDS)}."
        )
    parser = argparse.ArgumentParser(
        "tandem",
        usage="tandem COMMAND ...",
        description="Deep reinforcement learning on JAX. Try: tandem train mpo Pendulum-v1 --steps 15000",
        epilog="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("tandem-rl"))
    parser.parse_args(arguments)
    parser.print_help()

"""`tandem export`."""

from collections.abc import Sequence

from tandem.cli.parsing import Parser


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        "export", "Write a run's deterministic policy as ONNX or C, and check it against the policy."
    )
    parser.add_policy_arguments()
    parser.add_argument(
        "file", metavar="FILE", help=".onnx, or .c with a header beside it; one for each team"
    )
    parser.add_argument(
        "--batch-size", type=int, metavar="N", help="fixes that of an ONNX file (default: any)"
    )
    options = parser.parse_args(arguments)
    from tandem.export.c_library import find_compiler
    from tandem.policy import load

    checked = {".onnx": " In onnxruntime it acts as the policy does."}
    if find_compiler():
        checked[".c"] = " Compiled here, it acts as the policy does."
    policy = load(options.dir, options.checkpoint, options.algorithm)
    for path in policy.export(options.file, batch_size=options.batch_size):
        print(f"Wrote {path}.{checked.get(path.suffix.lower(), '')}")

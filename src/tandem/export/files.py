"""Writing a policy as ONNX or C: convert, check against the policy, and only then write."""

from __future__ import annotations

import logging
import os
import re
import tempfile
from pathlib import Path

import jax
import numpy as np

from tandem.errors import RunError, UsageError, import_extra
from tandem.export import c_header, c_source
from tandem.export.c_library import CompiledPolicy, find_compiler
from tandem.export.check import Disagreement, check
from tandem.inference.deployed import Deployed
from tandem.learn.actor import Weights
from tandem.storage.files import write_whole

logger = logging.getLogger("tandem")

_LARGEST_BATCH = 65_536
_COARSE = 0.05  # a step between float32's numbers, as a share of a feature's standard deviation


def export(deployed: Deployed, weights: Weights, path: Path, batch_size: int | None = None) -> list[Path]:
    """A file for each team, and in C its header. If any fails, none is left."""
    kind = {".onnx": "ONNX", ".c": "C"}.get(path.suffix.lower())
    if kind is None or path.is_dir():
        raise UsageError(f"'{path}' is not the name of a file to export: give one that ends in .onnx or .c.")
    if batch_size is not None and kind == "C":
        raise UsageError("'batch_size' is for ONNX. The C function makes one decision a call: leave it out.")
    if batch_size is not None and (type(batch_size) is not int or not 0 < batch_size <= _LARGEST_BATCH):
        raise UsageError(
            f"'batch_size' must be a whole number from 1 to {_LARGEST_BATCH:,}, not {batch_size!r}."
        )
    try:
        files = (
            _as_c(deployed, weights, path) if kind == "C" else _as_onnx(deployed, weights, path, batch_size)
        )
    except Disagreement as reason:
        raise UsageError(
            f"The {kind} file failed its check, so none was written: {reason}. If your own code is part of "
            "the policy, use plainer operations there; a team's policy may read only that team's inputs."
        ) from reason.__cause__
    written: list[Path] = []
    try:
        for place, content in files.items():
            write_whole(place, content)
            written.append(place)
    except (RunError, OSError):
        for done in written:
            done.unlink()
        raise UsageError(f"{place} cannot be written: choose a folder that you can write to.") from None
    _warn_of_lost_precision(deployed, weights, kind)
    return written


def _as_onnx(deployed: Deployed, weights: Weights, path: Path, batch_size: int | None) -> dict[Path, bytes]:
    # onnxruntime reports to its makers unless this is set before anything imports it.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for module in ("onnxruntime", "onnx"):
        import_extra(module, "onnx")
    from tandem.export.onnx_graph import convert
    from tandem.export.onnx_session import OnnxPolicy

    paths = _paths(deployed, path, r"[^\w-]")
    files = {team: convert(deployed, weights, team, batch_size).SerializeToString() for team in paths}
    check({team: OnnxPolicy(content, batch_size) for team, content in files.items()}, deployed, weights)
    return {paths[team]: content for team, content in files.items()}


def _as_c(deployed: Deployed, weights: Weights, path: Path) -> dict[Path, bytes]:
    if not re.fullmatch(r"[A-Za-z][\w.-]*", path.stem, re.ASCII):
        raise UsageError(
            f"The C function is named after its file, so '{path.name}' will not do. Start with a letter, and "
            "use only A to Z, digits, _ and -."
        )
    paths = _paths(deployed, path, r"[^A-Za-z0-9]")
    for place in (place for source in paths.values() for place in (source, source.with_suffix(".h"))):
        if place.is_dir() or (place.exists() and c_header.ORIGIN.encode() not in place.read_bytes()):
            raise UsageError(f"{place} is there already, and Tandem did not write it: choose another name.")
    files = {team: c_source.convert(deployed, weights, team, place.stem) for team, place in paths.items()}
    if compiler := find_compiler():
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            runners = {
                name: CompiledPolicy(compiler, files[name], paths[name].stem, team, Path(folder))
                for name, team in deployed.teams.items()
            }
            check(runners, deployed, weights)
    else:
        logger.warning(
            "No C compiler (cc, gcc or clang) was found, so %s is not checked against the policy.", path
        )
    return {
        place: text.encode()
        for team, source in paths.items()
        for place, text in zip((source, source.with_suffix(".h")), files[team], strict=True)
    }


def _warn_of_lost_precision(deployed: Deployed, weights: Weights, kind: str) -> None:
    """The file's inputs are float32, where the policy may have learnt from more digits."""
    everyone = jax.device_get(weights.non_trainable.moments)
    for team_name, team in deployed.teams.items():
        visible = team.codec.visible.blank()
        for name, moments in (everyone["teams"][team_name] if deployed.several_agents else everyone).items():
            if moments.mean_remainder is None or name not in visible:
                continue
            step, stddev = np.spacing(np.abs(moments.mean)).ravel(), np.ravel(moments.stddev(np))
            entry = int(np.argmax(step / stddev))
            if step[entry] > _COARSE * stddev[entry]:
                logger.warning(
                    "The %s input '%s' is float32, which rounds its entry %d to steps of %.3g, where "
                    "training saw %.9g ± %.3g. The file will act otherwise than the policy does. To export "
                    "it, subtract an offset in the environment, and train again.",
                    *(kind, name, entry, step[entry], moments.mean.ravel()[entry], stddev[entry]),
                )


def _paths(deployed: Deployed, path: Path, unfit: str) -> dict[str, Path]:
    """`unfit` matches the characters of a team's name that its file's may not have."""
    if len(deployed.teams) == 1:
        return dict.fromkeys(deployed.teams, path)
    labels = {team: re.sub(unfit, "_", team) for team in deployed.teams}
    if len({label.lower() for label in labels.values()}) < len(labels):
        labels = {team: f"{index}-{label}" for index, (team, label) in enumerate(labels.items())}
    return {team: path.with_suffix(f".{label}{path.suffix}") for team, label in labels.items()}

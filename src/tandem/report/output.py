"""Checking where a picture or a video is to go, before the work of making it."""

import os
from collections.abc import Sequence
from pathlib import Path

from tandem.errors import UsageError


def output_file(given: str | os.PathLike[str], endings: Sequence[str]) -> Path:
    path = Path(given).expanduser()
    if path.suffix.lower() not in endings:
        raise UsageError(
            f"The file's ending picks its format: end '{path}' with one of {', '.join(endings)}."
        )
    if path.is_dir():
        raise UsageError(f"{path} is a folder: name a file to write.")
    above = next(folder for folder in path.absolute().parents if folder.exists())
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise UsageError(
            f"{path} cannot be written, as {above} is not a writable folder: choose another place."
        )
    return path

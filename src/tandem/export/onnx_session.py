"""An ONNX file, run by onnxruntime."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import onnxruntime

from tandem.export.check import Disagreement
from tandem.types import Array


class OnnxPolicy:
    """A `Runner`. A file with a fixed `batch_size` gets its rows in batches of that size."""

    def __init__(self, content: bytes, batch_size: int | None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._batch_size = batch_size
        with _explaining():
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def __call__(self, given: Mapping[str, Array]) -> list[np.ndarray]:
        count = len(next(iter(given.values())))
        size, batches = self._batch_size or count, []
        for start in range(0, count, size):
            rows = np.arange(start, start + size) % count
            feed = {name: _widened(value[rows]) for name, value in given.items()}
            with _explaining():
                batches.append(self._session.run(None, feed))
        return [np.concatenate(parts)[:count] for parts in zip(*batches, strict=True)]


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no common base
        raise Disagreement(f"onnxruntime could not run it ({error!s:.300})") from error


def _widened(value: Array) -> Array:
    return value.astype(np.int64) if value.dtype == np.int32 else value

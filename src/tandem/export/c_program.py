"""The body of a C function as it is being written: arrays, loops over them, and constants."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tandem.types import Shape

Index = Sequence[str]  # a C expression for each axis

_TYPES = {"float32": "float", "int32": "int32_t", "int8": "int32_t", "uint8": "int32_t", "bool": "int32_t"}
_LOCAL, _CONSTANT = re.compile(r"\bv\d+\b"), re.compile(r"\bc\d+\b")


class NoCounterpart(Exception):
    """Names something in a policy that cannot be written as C."""


@dataclasses.dataclass(frozen=True)
class Value:
    """An array, as the C expression for any one of its entries. A chain of operations so makes one loop."""

    shape: Shape
    type: str
    at: Callable[[Index], str]
    computed: bool = False  # reading an entry takes arithmetic, which should be done only once
    name: str | None = None  # of the C array that holds it whole, row by row
    known: np.ndarray | None = None  # its entries, if they are constants


def c_type(dtype: np.dtype) -> str:
    if str(dtype) not in _TYPES:
        raise NoCounterpart(f"numbers of the type {dtype}")
    return _TYPES[str(dtype)]


def in_array(name: str, shape: Shape, type: str) -> Value:
    def at(index: Index) -> str:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return f"{name}[{affine(zip(index, strides, strict=True))}]"

    return Value(shape, type, at, name=name)


def affine(terms: Iterable[tuple[str, int]], offset: int = 0) -> str:
    """The sum of expressions, each times its factor, and the `offset`."""
    parts = []
    for term, factor in terms:
        if term.isdigit():
            offset += int(term) * factor
        else:
            parts.append(term if factor == 1 else f"{factor} * {term if term.isalnum() else f'({term})'}")
    return " + ".join([*parts, str(offset)] if offset or not parts else parts)


def literal(number: np.generic) -> str:
    if number.dtype.kind != "f":
        return "INT32_MIN" if int(number.item()) == -(2**31) else str(int(number.item()))
    special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    return special.get(str(number), f"{number!s}f")


def loops(shape: Shape, body: Callable[[Index], Sequence[str]], letter: str = "i") -> list[str]:
    """The lines that `body` gives for an index, within a loop for each axis that needs one."""
    index = ["0" if size == 1 else f"{letter}{axis}" for axis, size in enumerate(shape)]
    lines = list(body(index))
    for name, size in reversed(list(zip(index, shape, strict=True))):
        if size != 1:
            lines = [f"for (long {name} = 0; {name} < {size}; ++{name}) {{", *indented(lines), "}"]
    return lines


class Program:
    """Local arrays are v0, v1 and so on, and constants c0, c1."""

    def __init__(self) -> None:
        self._locals: dict[str, Value] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._statements: list[tuple[str, str]] = []  # each with the array that it writes

    def constant(self, array: np.ndarray) -> Value:
        type = c_type(array.dtype)
        if array.size and (array.size == 1 or (array == array.flat[0]).all()):
            text = re.sub("^-.*", r"(\g<0>)", literal(array.flat[0]))
            return Value(array.shape, type, lambda index: text, known=array)
        name = f"c{len(self._constants)}"
        self._constants[name] = array
        return dataclasses.replace(in_array(name, array.shape, type), known=array)

    def local(self, shape: Shape, type: str) -> Value:
        name = f"v{len(self._locals)}"
        self._locals[name] = in_array(name, shape, type)
        return self._locals[name]

    def write(self, target: Value, lines: Sequence[str]) -> Value:
        """Add `lines` that set entries of `target`."""
        assert target.name is not None
        self._statements.append((target.name, "\n".join(indented(lines))))
        return target

    def copy(self, target: Value, value: Value, place: Callable[[Index], Index] = lambda same: same) -> Value:
        """Set entries of `target` to those of `value`. `place` says where each goes."""
        if not math.prod(value.shape):
            return target
        return self.write(target, loops(value.shape, lambda i: [f"{target.at(place(i))} = {value.at(i)};"]))

    def stored(self, value: Value) -> Value:
        return value if value.name else self.copy(self.local(value.shape, value.type), value)

    def settled(self, value: Value) -> Value:
        """Ready to be read more than once."""
        return self.stored(value) if value.computed else value

    def finish(self) -> tuple[str, str, int]:
        """The constants' definitions, the function's body, and the bytes that its arrays take."""
        needed: set[str] = set()
        statements: list[str] = []
        for name, text in reversed(self._statements):
            if name in needed or name not in self._locals:
                needed.update(_LOCAL.findall(text))
                statements.insert(0, text)
        names, arrays = self._shared_arrays(statements)
        declarations = [f"{type} {name}[{size}];" for name, (type, size) in arrays.items()]
        body = _LOCAL.sub(lambda found: names[found[0]], "\n".join(statements))
        used = set(_CONSTANT.findall(body))
        constants = [_definition(name, array) for name, array in self._constants.items() if name in used]
        stack = 4 * sum(size for _, size in arrays.values())
        return "\n\n".join(constants), "\n".join([*indented(declarations), "", body]), stack

    def _shared_arrays(self, statements: Sequence[str]) -> tuple[dict[str, str], dict[str, tuple[str, int]]]:
        """Values that are never needed at once share an array, since a microcontroller's stack is small."""
        mentions = [dict.fromkeys(_LOCAL.findall(text)) for text in statements]
        last = {name: place for place, names in enumerate(mentions) for name in names}
        shared: dict[str, str] = {}
        arrays: dict[str, tuple[str, int]] = {}
        fresh = (f"t{number}" for number in itertools.count())
        for place, names in enumerate(mentions):
            for name in [name for name in names if name not in shared]:
                type, size = self._locals[name].type, math.prod(self._locals[name].shape)
                busy = {array for other, array in shared.items() if last[other] >= place}
                free = {key: abs(n - size) for key, (t, n) in arrays.items() if t == type and key not in busy}
                array = shared[name] = min(free, key=free.__getitem__) if free else next(fresh)
                arrays[array] = type, max(size, arrays.get(array, (type, 1))[1])
        return shared, arrays


def _definition(name: str, array: np.ndarray) -> str:
    numbers = textwrap.wrap(", ".join(map(literal, array.flat)), 104, break_on_hyphens=False)
    return "\n".join(
        [f"static const {c_type(array.dtype)} {name}[{array.size}] = {{", *indented(numbers), "};"]
    )


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]

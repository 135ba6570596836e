"""JAX's primitive operations, written as C99. Whatever follows from the weights alone is worked out here."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from tandem.export.c_program import (
    Index,
    NoCounterpart,
    Program,
    Value,
    affine,
    c_type,
    in_array,
    indented,
    loops,
)
from tandem.types import Shape

# Those of libm have an f appended.
_LIBM = (
    *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "cbrt", "pow", "erf", "erfc", "floor", "ceil"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
)
_OPERATORS = {
    "add": "+",
    "add_any": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Each is an expression in its operands, {0} and {1}, and their {type}.
_ENTRYWISE = {
    **{name: f"({{0}} {operator} {{1}})" for name, operator in _OPERATORS.items()},
    "max": "max_{type}({0}, {1})",
    "min": "min_{type}({0}, {1})",
    "clamp": "min_{type}(max_{type}({1}, {0}), {2})",
    "neg": "(-{0})",
    "abs": "max_{type}({0}, -{0})",
    "square": "({0} * {0})",
    "sign": "({type})(({0} > 0) - ({0} < 0))",
    "rsqrt": "(1.0f / sqrtf({0}))",
    "logistic": "(1.0f / (1.0f + expf(-{0})))",
    "is_finite": "(isfinite({0}) != 0)",
}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}
_UNCHANGED = ("stop_gradient", "copy", "copy_p", "optimization_barrier", "device_put", "name")
_BLOCKS = (32, 8, 4, 2, 1)  # how many of a layer's outputs are summed side by side

Rule = Callable[..., Value | list[Value]]  # of the program, the result's shape, the operands and the options
R = TypeVar("R", bound=Rule)
_RULES: dict[str, Rule] = {}


def helpers(body: str) -> list[str]:
    """The definitions of the small functions that `body` calls."""
    functions = {
        f"{name}_{type}": f"static {type} {name}_{type}({type} a, {type} b) {{ return a {sign} b ? a : b; }}"
        for name, sign in (("max", ">"), ("min", "<"))
        for type in ("float", "int32_t")
    }
    functions |= {f"dense{block}": _dense(block) for block in _BLOCKS}
    return [text for name, text in functions.items() if f"{name}(" in body]


def _dense(block: int) -> str:
    """Separate sums stay in registers, and a compiler may vectorise them without reordering any."""
    sums = range(block)
    lines = [
        f"/* y = x w. The weights of each {block} output(s) lie together, input by input. */",
        f"static void dense{block}(const float *x, const float *w, float *y, long inputs, long outputs)",
        "{",
        f"    for (; outputs > 0; outputs -= {block}, y += {block}) {{",
        *(f"        float s{n} = 0;" for n in sums),
        f"        for (long i = 0; i < inputs; ++i, w += {block}) {{",
        *(f"            s{n} += x[i] * w[{n}];" for n in sums),
        "        }",
        *(f"        y[{n}] = s{n};" for n in sums),
        "    }",
        "}",
    ]
    return "\n".join(lines)


def translate(program: Program, traced: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
    """Add a traced function's operations to `program`, and give its results."""
    jaxpr = traced.jaxpr
    reads = [*(atom for equation in jaxpr.eqns for atom in equation.invars), *jaxpr.outvars]
    uses = collections.Counter(atom for atom in reads if not isinstance(atom, Literal))
    values: dict[object, Value] = {}

    def read(atom: Any) -> Value:
        if isinstance(atom, Literal):
            return program.constant(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return values[atom]

    def assign(variables: Sequence[Any], results: Sequence[Value]) -> None:
        for variable, value in zip(variables, results, strict=True):
            values[variable] = program.settled(value) if uses[variable] > 1 else value

    assign(jaxpr.constvars, [program.constant(np.asarray(jax.numpy.asarray(c))) for c in traced.consts])
    assign(jaxpr.invars, inputs)
    for equation in jaxpr.eqns:
        assign(equation.outvars, _apply(program, equation, [read(atom) for atom in equation.invars]))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(program: Program, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    name, options = equation.primitive.name, equation.params
    if name in ("custom_jvp_call", "custom_vjp_call", "jit", "closed_call"):
        return translate(program, options.get("call_jaxpr") or options["jaxpr"], operands)
    if name in _UNCHANGED:
        return operands
    result: Any = equation.outvars[0].aval
    type = c_type(result.dtype)
    if all(operand.known is not None for operand in operands):
        results = equation.primitive.bind(*(operand.known for operand in operands), **options)
        return [program.constant(np.asarray(array)) for array in jax.tree.leaves(results)]
    if name in _RULES:
        options = {key: option for key, option in options.items() if key != "shape"}
        results = _RULES[name](program, result.shape, *operands, **options)
        return results if isinstance(results, list) else [results]
    template = _template(equation, operands)
    operands = [
        program.settled(x) if template.count(f"{{{n}}}") > 1 or x.shape != result.shape else x
        for n, x in enumerate(operands)
    ]

    def at(index: Index) -> str:
        return template.format(*(x.at(_stretched(x.shape, index)) for x in operands), type=operands[0].type)

    return [Value(result.shape, type, at, computed=True)]


def _template(equation: JaxprEqn, operands: Sequence[Value]) -> str:
    name, options = equation.primitive.name, equation.params
    source: Any = equation.invars[0].aval
    match name:
        case "convert_element_type":
            kind = np.dtype(options["new_dtype"])
            return "({0} != 0)" if kind.kind == "b" else f"({c_type(kind)}){{0}}"
        case "select_n" if source.dtype == bool:
            return "({0} ? {2} : {1})"
        case "not":
            return "(!{0})" if source.dtype == bool else "(~{0})"
        case "rem":
            return "fmodf({0}, {1})" if operands[0].type == "float" else "({0} % {1})"
        case "round":
            return "rintf({0})" if options["rounding_method"] else "roundf({0})"
        case "integer_pow":
            product = f"({' * '.join(['{0}'] * abs(options['y'])) or 1})"
            return product if options["y"] >= 0 else f"(1.0f / {product})"
    if name in _LIBM:
        return f"{name}f({', '.join(f'{{{n}}}' for n in range(len(operands)))})"
    if name not in _ENTRYWISE:
        raise NoCounterpart(f"the operation '{name}'")
    return _ENTRYWISE[name]


def _stretched(shape: Shape, index: Index) -> Index:
    """Where an axis of 1, or no axes, stand for a longer one."""
    return ["0" if size == 1 else place for size, place in zip(shape, index, strict=False)]


def _rule(*names: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _view(x: Value, shape: Shape, source: Callable[[Index], Index]) -> Value:
    return Value(shape, x.type, lambda index: x.at(source(index)), x.computed)


@_rule("reshape", "squeeze")
def _reshape(program: Program, shape: Shape, x: Value, **options: Any) -> Value:
    if "new_sizes" in options and options["dimensions"] is not None:
        x = _transpose(
            program, tuple(x.shape[axis] for axis in options["dimensions"]), x, options["dimensions"]
        )
    if x.name or [size for size in shape if size != 1] != [size for size in x.shape if size != 1]:
        return in_array(program.stored(x).name or "", shape, x.type)

    def source(index: Index) -> Index:
        places = (place for place, size in zip(index, shape, strict=True) if size != 1)
        return ["0" if size == 1 else next(places) for size in x.shape]

    return _view(x, shape, source)


@_rule("broadcast_in_dim")
def _broadcast(program: Program, shape: Shape, x: Value, broadcast_dimensions: Shape, **_: object) -> Value:
    if math.prod(shape) == math.prod(x.shape):
        return _reshape(program, shape, x)
    x = program.settled(x)
    return _view(x, shape, lambda index: _stretched(x.shape, [index[axis] for axis in broadcast_dimensions]))


@_rule("transpose")
def _transpose(program: Program, shape: Shape, x: Value, permutation: Shape) -> Value:
    return _view(x, shape, lambda index: [index[axis] for axis in np.argsort(permutation)])


@_rule("slice")
def _slice(
    program: Program, shape: Shape, x: Value, start_indices: Shape, strides: Sequence[int] | None, **_: object
) -> Value:
    steps = list(zip(start_indices, strides or [1] * len(shape), strict=True))
    return _view(
        x,
        shape,
        lambda index: [affine([(i, by)], start) for i, (start, by) in zip(index, steps, strict=True)],
    )


@_rule("rev")
def _reverse(program: Program, shape: Shape, x: Value, dimensions: Shape) -> Value:
    starts = tuple(size - 1 if axis in dimensions else 0 for axis, size in enumerate(shape))
    return _slice(program, shape, x, starts, [-1 if start else 1 for start in starts])


@_rule("split")
def _split(program: Program, shape: Shape, x: Value, sizes: Shape, axis: int) -> list[Value]:
    return [
        _view(x, (*shape[:axis], size, *shape[axis + 1 :]), _moved(axis, sum(sizes[:number])))
        for number, size in enumerate(sizes)
    ]


def _moved(axis: int, distance: int) -> Callable[[Index], Index]:
    return lambda index: [*index[:axis], affine([(index[axis], 1)], int(distance)), *index[axis + 1 :]]


@_rule("concatenate")
def _concatenate(program: Program, shape: Shape, *parts: Value, dimension: int) -> Value:
    whole, start = program.local(shape, parts[0].type), 0
    for part in parts:
        program.copy(whole, part, _moved(dimension, start))
        start += part.shape[dimension]
    return whole


@_rule("stack")
def _stack(program: Program, shape: Shape, *parts: Value, axis: int) -> Value:
    rows = [_reshape(program, (*shape[:axis], 1, *shape[axis + 1 :]), part) for part in parts]
    return _concatenate(program, shape, *rows, dimension=axis)


def _interleaved(axes: Sequence[int], inner: Index, outer: Index) -> Index:
    """An index with `inner` at the `axes`, and `outer` at the others."""
    by_axis, others = dict(zip(axes, inner, strict=True)), iter(outer)
    return [by_axis[axis] if axis in by_axis else next(others) for axis in range(len(inner) + len(outer))]


def _fold(
    program: Program, target: Value, inner: Shape, operation: str, term: Callable[[Index, Index], str]
) -> Value:
    """Each entry of `target` combines its terms, one for each index into the shape `inner`."""
    largest = "INFINITY" if target.type == "float" else "INT32_MAX"
    lowest = "-INFINITY" if target.type == "float" else "INT32_MIN"
    first = {"mul": "1", "and": "1", "max": lowest, "min": largest}.get(operation, "0")

    def entry(index: Index) -> list[str]:
        def step(k: Index) -> list[str]:
            return [f"total = {_ENTRYWISE[operation].format('total', term(index, k), type=target.type)};"]

        lines = [f"{target.type} total = {first};", *loops(inner, step, "k"), f"{target.at(index)} = total;"]
        return ["{", *indented(lines), "}"]

    return program.write(target, loops(target.shape, entry))


def _reduce(operation: str, program: Program, shape: Shape, x: Value, axes: Shape, **_: object) -> Value:
    inner = tuple(x.shape[axis] for axis in axes)
    return _fold(
        program, program.local(shape, x.type), inner, operation, lambda i, k: x.at(_interleaved(axes, k, i))
    )


def _place_of_best(sign: str, program: Program, shape: Shape, x: Value, axes: Shape, **_: object) -> Value:
    x, target = program.settled(x), program.local(shape, "int32_t")

    def entry(index: Index) -> list[str]:
        def step(k: Index) -> list[str]:
            found, best = (x.at(_interleaved(axes, place, index)) for place in (k, [target.at(index)]))
            return [f"if ({found} {sign} {best}) {target.at(index)} = (int32_t){k[0]};"]

        size = x.shape[axes[0]]
        return [f"{target.at(index)} = 0;", *(loops((size,), step, "k") if size > 1 else ())]

    return program.write(target, loops(shape, entry))


_RULES |= {f"reduce_{name}": functools.partial(_reduce, operation) for name, operation in _REDUCTIONS.items()}
_RULES |= {"argmax": functools.partial(_place_of_best, ">"), "argmin": functools.partial(_place_of_best, "<")}


@_rule("dot_general")
def _product(
    program: Program, shape: Shape, left: Value, right: Value, dimension_numbers: Any, **_: object
) -> Value:
    (left_summed, right_summed), (left_shared, right_shared) = dimension_numbers
    is_layer = right.known is not None and len(right.shape) == 2 and not left_shared
    if (
        is_layer
        and left.type == "float"
        and tuple(left_summed) == (len(left.shape) - 1,)
        and right.known is not None
    ):
        return _layer(program, shape, left, np.moveaxis(right.known, right_summed[0], 0))
    left, right = program.settled(left), program.settled(right)
    shared, edge = len(left_shared), len(left.shape) - len(left_summed)

    def term(index: Index, k: Index) -> str:
        inner = [*k, *index[:shared]]
        one = left.at(_interleaved([*left_summed, *left_shared], inner, index[shared:edge]))
        return f"({one} * {right.at(_interleaved([*right_summed, *right_shared], inner, index[edge:]))})"

    inner = tuple(left.shape[axis] for axis in left_summed)
    return _fold(program, program.local(shape, left.type), inner, "add", term)


def _layer(program: Program, shape: Shape, x: Value, weight: np.ndarray) -> Value:
    """`weight` is [inputs, outputs]."""
    (inputs, outputs), x, target = weight.shape, program.stored(x), program.local(shape, "float")
    block = next(block for block in _BLOCKS if outputs % block == 0)
    table = program.stored(program.constant(weight.reshape(inputs, -1, block).swapaxes(0, 1)))

    def row(index: Index) -> list[str]:
        source, result = (value.at([*index, "0"]) for value in (x, target))
        return [f"dense{block}(&{source}, {table.name}, &{result}, {inputs}, {outputs});"]

    return program.write(target, loops(shape[:-1], row))

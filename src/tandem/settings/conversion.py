"""A value in its declared type, from text as a person would mean it. Faults are ValueErrors."""

from __future__ import annotations

import math
import os
import re
import types
import typing
from collections.abc import Mapping

import msgspec

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOTHING = ("none", "null")
COMMA_ADVICE = "write decimals as 0.5, thousands as 50_000 and lists as separate items"
MOST_DIGITS = 4300  # Python neither reads nor prints a longer integer
TOO_MANY_DIGITS = f"a number has over {MOST_DIGITS:,} digits, so write a shorter one"
_TOO_LARGE = 10**MOST_DIGITS


def has_too_many_digits(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(has_too_many_digits, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, int) and abs(value) >= _TOO_LARGE


def convert(value: object, kind: object) -> object:
    options = _options(kind)
    if isinstance(value, str):
        spelling = value.strip().lower().replace("_", "-")
        if spelling in (named := {str(choice).lower().replace("_", "-"): choice for choice in choices(kind)}):
            return named[spelling]
        if spelling in _NOTHING and type(None) in options:
            return None
    value = value.tolist() if hasattr(value, "tolist") else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str | int | float) and any(typing.get_origin(option) is tuple for option in options):
        value = [value]  # one item for a list of one
    try:
        converted = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        try:
            converted = msgspec.convert(_plain(value), kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(_explain(error, kind)) from None
    _check_numbers(value, converted)
    return converted


def choices(kind: object) -> list[str]:
    """The fixed words that a type allows."""
    literals = [option for option in _options(kind) if typing.get_origin(option) is typing.Literal]
    return [choice for literal in literals for choice in typing.get_args(literal)]


def read_word(word: str) -> object:
    """A number, a flag or None if the text spells one, and otherwise the text."""
    text = word.strip()
    if re.fullmatch(r"[+-]?\d+(_\d+)*", text):
        if sum(map(str.isdigit, text)) > MOST_DIGITS:
            raise ValueError(TOO_MANY_DIGITS)
        return int(text)
    if re.fullmatch(r"[+-]?(\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    if re.fullmatch(r"[+-]?\d[\d.]*(,\d[\d.]*)+([eE][+-]?\d+)?", text):
        raise ValueError(f"a comma is ambiguous; {COMMA_ADVICE}")
    return None if text.lower() in _NOTHING else _FLAGS.get(text.lower(), text)


def _options(kind: object) -> list[object]:
    """The members of a union, without their constraints."""
    origin = typing.get_origin(kind)
    if origin is typing.Annotated:
        return _options(typing.get_args(kind)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for member in typing.get_args(kind) for option in _options(member)]
    return [kind]


def _plain(value: object) -> object:
    """NumPy values and the number formats that people type, as msgspec reads them."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return read_word(value) if isinstance(value, str) else value


def _check_numbers(given: object, converted: object) -> None:
    if isinstance(converted, msgspec.Struct):
        converted = msgspec.structs.asdict(converted)
    if isinstance(converted, dict):
        for item in converted.values():
            _check_numbers(None, item)
    elif isinstance(converted, tuple):
        for item, result in zip(
            given if isinstance(given, list | tuple) else converted, converted, strict=True
        ):
            _check_numbers(item, result)
    elif isinstance(converted, float) and not math.isfinite(converted):
        raise ValueError("expected a finite number")
    elif isinstance(converted, int) and isinstance(given, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", given):
        raise ValueError(f"that point is ambiguous; write {converted} or {converted}_000")


def _explain(error: Exception, kind: object) -> str:
    text = str(error).replace("`", "").replace("array", "a list").replace("got str", "got text")
    if words := ", ".join(map(str, choices(kind))):
        if len(_options(kind)) == 1:
            return f"choose from {words}"
        text += f"; the words that it takes are {words}"
    return text[0].lower() + text[1:]

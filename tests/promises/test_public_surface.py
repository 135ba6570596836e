"""What a program may rely on. Run this file to add new names to the list; never remove one."""

import contextlib
import dataclasses
import inspect
import io
import re
from pathlib import Path

import tandem
from tandem.cli import COMMANDS, main
from tandem.settings.names import ALGORITHMS
from tandem.settings.schema import Schema

PROMISED = Path(__file__).with_name("public_surface.txt")


def parameters(name, function):
    """Each parameter, with its place if it can be given by position, and whether it must be given."""
    own = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    for place, parameter in enumerate(own):
        position = f"{place}:" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else "=..."
        yield f"{name}({position}{stars}{parameter.name}{default})"


def describe(name, value):
    yield name
    if inspect.isclass(value) and issubclass(value, Schema):
        yield from (f"{name}({field.name}=...)" for field in dataclasses.fields(value))
    elif inspect.isclass(value) and not issubclass(value, Exception):
        yield from parameters(name, value)
        for member, definition in vars(value).items():
            if not member.startswith("_") and (
                inspect.isfunction(definition) or isinstance(definition, property)
            ):
                yield from describe(f"{name}.{member}", definition)
    elif inspect.isfunction(value):
        yield from parameters(name, value)


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return [
        f"tandem {command} {flag}"
        for flag in re.findall(r"^  (?:-\w, )?(--[\w-]+)", printed.getvalue(), re.MULTILINE)
    ]


def surface():
    lines = [f"algorithm {name}" for name in ALGORITHMS] + [
        flag for command in COMMANDS for flag in flags(command)
    ]
    for module in (tandem, tandem.nets, tandem.ops):
        for name in module.__all__:
            lines += describe(f"{module.__name__}.{name}", getattr(module, name))
    return set(lines)


def test_the_public_surface_is_what_has_been_promised():
    promised, present = set(PROMISED.read_text().splitlines()), surface()
    assert not promised - present, "programs may rely on these"
    assert not present - promised, f"if these are to be promised, run {Path(__file__).name}"


def test_type_checkers_see_the_same_names():
    stub = Path(tandem.__file__).with_suffix(".pyi").read_text()
    assert set(re.findall(r" as (\w+)$", stub, re.MULTILINE)) == {*tandem.__all__, "nets", "ops"}


if __name__ == "__main__":
    earlier = set(PROMISED.read_text().splitlines()) if PROMISED.exists() else set()
    PROMISED.write_text("\n".join(sorted(earlier | surface())) + "\n")

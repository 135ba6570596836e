"""What the commands share: a parser whose mistakes are UsageErrors, and settings as flags."""

from __future__ import annotations

import argparse
import json
import re
import textwrap
import typing
from collections.abc import Sequence
from typing import Any, NoReturn

from tandem.api.recipe import Recipe
from tandem.errors import UsageError
from tandem.settings.common import Settings
from tandem.settings.files import read_settings
from tandem.settings.names import ALGORITHMS
from tandem.settings.storage import to_json


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, **options: Any) -> None:
        options |= {"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter}
        super().__init__(f"tandem {command}", description=description, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_policy_arguments(self) -> None:
        """Those that pick a saved policy."""
        self.add_argument("dir", metavar="DIR", help="a run's folder")
        self.add_argument(
            "--checkpoint", default="final", metavar="final|best|STEP", help="which policy (default: final)"
        )
        self.add_argument(
            "--algorithm", metavar="FILE.py:BUILD", help="your own algorithm or config, if the run used one"
        )


class TrainingParser(Parser):
    """ALGO, ENV and the flags of `train`, where any flag that is not declared is a setting."""

    def __init__(self, command: str, description: str) -> None:
        usage = f"tandem {command} ALGO ENV [options] [--SETTING VALUE ...]"
        super().__init__(command, description, add_help=False, usage=usage)
        self.add_argument(
            "algorithm", metavar="ALGO", nargs="?", help=f"{', '.join(ALGORITHMS)}, or file.py:build"
        )
        self.add_argument("env", metavar="ENV", nargs="?", help="an environment's name, or file.py:make_env")
        self.add_argument("--out", metavar="DIR", help="where to write (default: a new folder under runs/)")
        self.add_argument("--resume", action="store_true", help="continue what is in DIR, if anything is")
        self.add_argument("--config", metavar="FILE", help="settings in TOML, YAML or JSON; flags beat them")
        self.add_argument("-h", "--help", action="store_true", help="after ALGO, list its settings too")

    def parse(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
        """The declared arguments, and the settings from the file and the flags."""
        own, flags = _split_flags(arguments, self._option_string_actions)
        options = self.parse_args(own)
        if options.algorithm is None and options.help:
            self.print_help()
            self.exit()
        if options.algorithm is None or (options.env is None and not options.help):
            self.error("give an algorithm and an environment before the settings, e.g. `mpo Pendulum-v1`")
        family = type(Recipe.of(options.algorithm).settings)
        settings = read_settings(options.config, family) if options.config else {}
        settings |= {name: flag_value(family, name, words) for name, words in flags.items()}
        if options.help:
            print(self.format_help() + "\n" + _describe(Recipe.of(options.algorithm, settings)))
            self.exit()
        return options, settings


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--[A-Za-z]|-h$", word))


def _split_flags(arguments: Sequence[str], declared: Any) -> tuple[list[str], dict[str, list[str]]]:
    """The words for argparse, and the words after each setting's flag."""
    own: list[str] = []
    flags: dict[str, list[str]] = {}
    words = own
    for word in arguments:
        flag, equals, value = word.partition("=")
        if not _is_flag(word):
            words.append(word)
        elif flag in declared:
            words = own
            own.append(word)
        else:
            name = flag[2:].replace("-", "_")
            if name in flags:
                raise UsageError(f"{flag} is given twice: keep one.")
            words = flags[name] = [value] if equals else []
    return own, flags


def flag_value(family: type[Settings], name: str, words: Sequence[str]) -> Any:
    """A setting from the words after its flag: none for true, several for a list, or JSON."""
    if name not in family.fields():
        family.decode(name, None)  # raises, with a hint
    kind = family.types()[name]
    if not words:
        if kind is not bool:
            raise UsageError(
                f"--{name.replace('_', '-')} needs a value. {family.fields()[name].metadata.get('help', '')}"
            )
        return True
    text = " ".join(words)
    if text.lstrip().startswith(("{", "[")):
        try:
            return family.decode(name, json.loads(text))
        except json.JSONDecodeError as error:
            raise UsageError(
                f"--{name.replace('_', '-')} is not valid JSON ({error.msg}): {text}. Keys need double quotes."
            ) from None
    is_list = len(words) > 1 or name == "objectives" or (_accepts_list(kind) and text.lower() != "none")
    return family.decode(name, list(words) if is_list else text)


def _accepts_list(kind: Any) -> bool:
    origin = typing.get_origin(kind)
    return origin is tuple or (origin is not dict and any(map(_accepts_list, typing.get_args(kind))))


def _describe(recipe: Recipe) -> str:
    lines = [f"settings of {recipe.name}, with their defaults:"]
    values = to_json(recipe.settings)
    for name, field in recipe.settings.fields().items():
        value, kind = values[name], recipe.settings.types()[name]
        shown = (
            " ".join(map(str, value)) if isinstance(value, list) else "none" if value is None else str(value)
        )
        choices = (
            f" One of: {', '.join(typing.get_args(kind))}."
            if typing.get_origin(kind) is typing.Literal
            else ""
        )
        lines.append(
            f"  --{name.replace('_', '-')} {shown.lower() if isinstance(value, bool) else shown}".rstrip()
        )
        lines += textwrap.wrap(
            field.metadata.get("help", "") + choices, 100, initial_indent=" " * 8, subsequent_indent=" " * 8
        )
    return "\n".join(lines)

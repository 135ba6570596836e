"""What the commands share: a parser whose mistakes are UsageErrors, and settings as flags."""

from __future__ import annotations

import argparse
import json
import re
import textwrap
from collections.abc import Container, Sequence
from typing import Any, NoReturn

from tandem.builder.recipe import Recipe
from tandem.cli.tables import COLUMN_FLAGS, add_columns
from tandem.errors import UsageError
from tandem.settings.common import Settings
from tandem.settings.files import read_settings, read_value, setting_name
from tandem.settings.formats import Malformed, parse_json
from tandem.settings.help import by_topic, is_python_only, meaning
from tandem.settings.names import ALGORITHMS
from tandem.settings.storage import to_json


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, **options: Any) -> None:
        options |= {"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter}
        self.flags: set[str] = set()
        super().__init__(f"tandem {command}", description=description, **options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self.flags.update(name for name in names if name.startswith("-"))
        return super().add_argument(*names, **options)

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

    def add_preference(self) -> None:
        self.add_argument(
            "--preference",
            nargs="+",
            metavar="X",
            help="for a conditioned run: a number for each objective, or JSON by name (default: equal)",
        )


def preference_from(words: Sequence[str] | None) -> Any:
    """What followed --preference: numbers, with or without commas, or JSON."""
    if words is None:
        return None
    text = " ".join(words).strip()
    try:
        return (
            parse_json(text) if text.startswith(("{", "[")) else [*map(float, text.replace(",", " ").split())]
        )
    except (ValueError, Malformed):
        raise UsageError(
            f"--preference is {text!r:.80}: give numbers, as in 0.7 0.3, or JSON by name, as in "
            """'{"speed": 0.7, "energy": 0.3}'."""
        ) from None


class TrainingParser(Parser):
    """ALGO, ENV and the flags of `train`, where any flag that is not declared is a setting."""

    def __init__(self, command: str, description: str, *other_forms: str) -> None:
        forms = ("ALGO ENV", *other_forms)
        usage = "\n       ".join(f"tandem {command} {form} [options] [--SETTING VALUE ...]" for form in forms)
        super().__init__(command, description, add_help=False, usage=usage)
        self.add_argument(
            "algorithm", metavar="ALGO", nargs="?", help=f"{', '.join(ALGORITHMS)}, or file.py:build"
        )
        self.add_argument(
            "env",
            metavar="ENV",
            nargs="?",
            help="an environment's name, file.py:make_env, or logs: a CSV or Parquet file, or minari/ID",
        )
        self.add_argument("--out", metavar="DIR", help="where to write (default: a new folder under runs/)")
        self.add_argument("--resume", action="store_true", help="continue what is in DIR, if anything is")
        self.add_argument(
            "--config",
            action="append",
            default=[],
            metavar="FILE",
            help="settings in TOML, YAML or JSON; flags beat them",
        )
        add_columns(self)
        self.add_argument("-h", "--help", action="store_true", help="after ALGO, list its settings too")

    def first_algorithm(self, options: argparse.Namespace) -> str:
        """The one by whose settings the flags are read."""
        return options.algorithm

    def parse(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
        """The declared arguments, and the settings from the file and the flags."""
        declared, flags = _split_flags(arguments, self.flags - COLUMN_FLAGS)
        options = self.parse_args(with_negative_numbers(declared))
        if options.algorithm is None and options.help:
            self.print_help()
            self.exit()
        if options.algorithm is None or (options.env is None and not options.help):
            self.error("give an algorithm and an environment before the settings, e.g. `mpo Pendulum-v1`")
        family = type(Recipe.of(self.first_algorithm(options)).settings)
        # A user's own algorithm may have a setting with the name of one of those.
        columns = [
            pair
            for pair in flags
            if pair[0] in COLUMN_FLAGS and setting_name(pair[0], family) not in family.fields()
        ]
        flags = [pair for pair in flags if pair not in columns]
        declared += [word for flag, words in columns for word in (flag, *words)]
        options = self.parse_args(with_negative_numbers(declared))
        if len(options.config) > 1:
            self.error("--config is given twice: keep one")
        settings = read_settings(options.config[0], family) if options.config else {}
        settings |= _flag_settings(family, flags)
        if options.help:
            print(self.format_help() + "\n" + _describe(Recipe.of(self.first_algorithm(options), settings)))
            self.exit()
        return options, settings


def with_negative_numbers(arguments: Sequence[str]) -> list[str]:
    """argparse takes -1e3 for a flag, but no word that holds a space, which a number's type then ignores."""
    return [
        f" {word}" if re.fullmatch(r"-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", word) else word for word in arguments
    ]


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--[A-Za-z]|-h$", word))


def _split_flags(
    arguments: Sequence[str], declared: Container[str]
) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """The words for argparse, and each setting's flag with the words after it."""
    for_argparse: list[str] = []
    flags: list[tuple[str, list[str]]] = []
    words = for_argparse
    for word in arguments:
        flag, equals, value = word.partition("=")
        if not _is_flag(word):
            words.append(word)
        elif flag in declared:
            words = for_argparse
            for_argparse.append(word)
        else:
            words = [value] if equals else []
            flags.append((flag, words))
    return for_argparse, flags


def _flag_settings(family: type[Settings], flags: Sequence[tuple[str, list[str]]]) -> dict[str, object]:
    settings = {}
    for flag, words in flags:
        name = setting_name(flag, family)
        if name not in family.fields() and not words and family.types().get(name.removeprefix("no_")) is bool:
            name, words = name.removeprefix("no_"), ["false"]
        if name in settings:
            raise UsageError(f"{flag} is given twice: keep one.")
        settings[name] = flag_value(family, name, words)
    return settings


def flag_value(family: type[Settings], name: str, words: Sequence[str]) -> Any:
    """A setting from the words after its flag: none for true, several for a list, or JSON."""
    if name not in family.fields():
        family.decode(name, None)  # raises, with a hint
    kind = family.types()[name]
    flag = f"--{name.replace('_', '-')}"
    text = " ".join(words)
    if not words:
        if kind is not bool:
            raise UsageError(f"{flag} needs a value. {family.fields()[name].metadata.get('help', '')}")
        return True
    if text.lstrip().startswith(("{", "[")):
        try:
            return read_value(family, name, parse_json(text))
        except Malformed as error:
            raise UsageError(
                f"{flag}: {error} JSON needs double quotes, and the shell single ones round it all: "
                """\'{"key": 1}\'."""
            ) from None
    if name == "objectives":
        return list(words)
    if kind is Any and text.lower() == "none":
        return None
    return family.decode(name, list(words) if len(words) > 1 else text)


def as_typed(value: object) -> str:
    """A stored value as it is typed after a flag."""
    if isinstance(value, list) and value:
        return " ".join(map(as_typed, value))
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value)


def _describe(recipe: Recipe) -> str:
    family, values = type(recipe.settings), to_json(recipe.settings)
    lines, indent = [f"settings of {recipe.name}, with their defaults"], " " * 8
    for topic, names in by_topic(family).items():
        lines += ["", f"{topic}:"]
        for name in names:
            if not is_python_only(family, name):
                lines.append(f"  --{name.replace('_', '-')} {as_typed(values[name])}")
                lines += textwrap.wrap(
                    meaning(family, name),
                    100,
                    initial_indent=indent,
                    subsequent_indent=indent,
                    break_on_hyphens=False,
                )
    return "\n".join(lines)

"""Settings from a TOML, YAML or JSON file, however it was saved."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from tandem.errors import UsageError, naming
from tandem.settings import storage
from tandem.settings.common import Settings
from tandem.settings.conversion import read_word
from tandem.settings.formats import Malformed, Word, parse_json, parse_toml, parse_yaml, without_repeats

MOST_BYTES = 100_000
_PARSERS = {".toml": parse_toml, ".yaml": parse_yaml, ".yml": parse_yaml, ".json": parse_json}
# What comes along from a web page: code fences, and no-break spaces in the layout.
_PASTED = re.compile(r"^```\w*$|(?:^|(?<=[-:=,\[{\s]))\xa0+|\xa0(?=[:=\]}#]|$)", re.MULTILINE)
_UNREADABLE = "\ufffd"  # what decoding puts in place of a byte that it cannot read


def read_settings(path: str | Path, family: type[Settings]) -> dict[str, object]:
    """The file's top-level keys as checked values of `family`'s settings."""
    document = read_document(path)
    with naming(str(path)):
        return settings_from(document, family)


def read_document(path: str | Path) -> dict[str, object]:
    """The file as it was parsed, with its values unchecked."""
    try:
        text = _read_text(Path(path).expanduser())
        document = _parser(Path(path))(text)
        if not isinstance(document, dict):
            raise Malformed("It must hold settings by name, as in `lr: 1e-4` (YAML) or `lr = 1e-4` (TOML).")
        return document
    except (Malformed, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None


def settings_from(document: Mapping[str, object], family: type[Settings]) -> dict[str, object]:
    try:
        named = without_repeats((setting_name(key, family), value) for key, value in document.items())
        return {name: read_value(family, name, value) for name, value in named.items()}
    except Malformed as error:
        raise UsageError(str(error)) from None


def is_settings_file(name: str) -> bool:
    return _ending(Path(name)) in _PARSERS


def setting_name(key: str, family: type[Settings]) -> str:
    """A key or flag as the setting is spelt: dashes and letter case make no difference."""
    name = re.sub(r"[-\s]+", "_", key.strip().removeprefix("--"))
    return name if name in family.fields() else name.lower()


def read_value(family: type[Settings], name: str, parsed: object) -> object:
    """One setting from what a parser gave."""
    if name not in family.fields():
        return family.decode(name, parsed)  # raises, with a hint
    if storage.not_stored(storage.from_json({name: parsed})[name]):
        raise UsageError(
            f"'{name}' stands for your own Python objects, of which a run stores only the names. "
            "Remove it from the file, or pass it from Python."
        )
    if name == "env_kwargs" and isinstance(parsed, dict):  # its values have no declared types
        parsed = {key: _each_text(value, key, _untyped) for key, value in _as_identifiers(parsed).items()}
    if name == "groups" and isinstance(parsed, dict):
        parsed = {
            group: _as_identifiers(values) if isinstance(values, dict) else values
            for group, values in parsed.items()
        }
    return family.decode(name, _each_text(parsed, name, str))


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        advice = " Give a file in it, such as a run's settings.json." if path.is_dir() else ""
        raise Malformed(f"It cannot be read: {error.strerror}.{advice}") from None
    if len(content) > MOST_BYTES:
        raise Malformed(f"It is larger than {MOST_BYTES:,} bytes, the most that a settings file may be.")
    # An old code page matters only if a value uses it; in a comment it does no harm.
    text = content.decode(json.detect_encoding(content), "replace").lstrip("\ufeff")
    text = re.sub(r"\r+\n?", "\n", text).rstrip("\x1a\0")
    if not text.strip():
        raise Malformed("It is empty: save your settings in it, or leave out --config.")
    return _PASTED.sub(lambda match: " " * match[0].count("\xa0"), text)


def _ending(path: Path) -> str:
    """Windows' editors may add a .txt that its file manager then hides."""
    return Path(path.name.lower().removesuffix(".txt")).suffix


def _parser(path: Path) -> Callable[[str], object]:
    ending = _ending(path)
    if ending not in _PARSERS:
        raise Malformed(f"Its name must end in {', '.join(_PARSERS)}, which says how to read it.")
    return _PARSERS[ending]


def _as_identifiers(values: Mapping[str, object]) -> dict[str, object]:
    return without_repeats((key.strip().replace("-", "_"), value) for key, value in values.items())


def _untyped(text: str) -> object:
    """Quoted text stays text, as does `none`, which many environments take as the name of a mode."""
    if not isinstance(text, Word) or text == "none":
        return str(text)
    if re.fullmatch(r"[+-]?\.(inf|nan)", text, re.IGNORECASE):
        return float(text.replace(".", ""))
    return read_word(str(text))


def _each_text(value: object, name: str, read: Callable[[str], object]) -> object:
    if isinstance(value, dict):
        return {_each_text(key, name, str): _each_text(item, name, read) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, name, read) for item in value]
    if not isinstance(value, str):
        return value
    if _UNREADABLE in value:
        raise UsageError(f"'{name}' has characters in an unknown encoding: save the file as UTF-8.")
    if isinstance(value, Word) and value.startswith(tuple("“”‘’„")):
        raise UsageError(f"'{name}' is {value}: use straight quotes, or none.")
    try:
        return read(value)
    except ValueError as error:
        raise UsageError(f"'{name}' cannot be {value:.80}: {error}. If it is text, quote it.") from None

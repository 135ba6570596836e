"""Settings from a TOML, YAML or JSON file."""

import json
from pathlib import Path
from typing import Any

from tandem.settings.common import Settings


def read_settings(path: str, family: type[Settings]) -> dict[str, Any]:
    return {name: family.decode(name, value) for name, value in json.loads(Path(path).read_bytes()).items()}

"""What the console remembers from one day to the next."""

from pathlib import Path

import platformdirs
from msgspec import Struct

from feedbench.engine.records import runs
from feedbench.workloads import stored


class Preferences(Struct):
    version: int = 1
    theme: str | None = None
    ascii_only: bool = False


def path() -> Path:
    return platformdirs.user_config_path("feedbench") / "console.json"


def load() -> Preferences:
    try:
        found: Preferences = stored.decode(path().read_bytes(), Preferences, path())
    except (FileNotFoundError, NotADirectoryError):
        return Preferences()
    return found


def save(chosen: Preferences) -> None:
    path().parent.mkdir(parents=True, exist_ok=True)
    runs.write_json(path(), chosen)

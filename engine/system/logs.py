"""The log that a bug report needs. Each entry begins with its time, and has its secrets blanked."""

import contextlib
import logging
import os
import re
from collections.abc import Callable

from feedbench.engine.system import secrets

log = logging.getLogger("feedbench")

_CONTINUED = "  | "
_ENTRY = re.compile(rf"\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d,\d{{3}} [A-Z]+ |{re.escape(_CONTINUED)}")


class _Handler(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._write, self._hidden = write, secrets.known_values(os.environ, ())

    def emit(self, record: logging.LogRecord) -> None:
        self._write(secrets.redact(self.format(record), self._hidden).replace("\n", f"\n{_CONTINUED}"))


def send_to(write: Callable[[str], None]) -> None:
    log.addHandler(_Handler(write))
    log.setLevel(logging.INFO)


def send_to_stderr() -> None:
    """Log to standard error, which for a detached process is its log file."""

    def write(entry: str) -> None:
        # A full results disk must not end the run.
        with contextlib.suppress(OSError):
            os.write(2, f"{entry}\n".encode(errors="backslashreplace"))

    send_to(write)


def is_entry(line: str) -> bool:
    """Tell the log's own lines from what else a process printed into the file, such as its last words."""
    return bool(_ENTRY.match(line))

"""Copies a watched job's output to its log, with secrets blanked.

Usage: python -m feedbench.engine.watch.output_copier LOG OVERFLOW

It is a process of its own and reads to the end whatever happens, because a job whose pipe
closes or fills would die or hang.
"""

import contextlib
import json
import os
import select
import signal
import sys
from pathlib import Path

from feedbench.engine.system import log_reader, secrets

_CHUNK_BYTES = 1 << 16
# An unfinished line waits this long for its end, since a secret cut in two would not be recognised.
_LINE_WAIT_S = 1
# The overflow file may be in memory.
MOST_OVERFLOW_BYTES = 256 << 20


class LogSink:
    """The log for as long as its disk takes it, and from then on the overflow file."""

    def __init__(self, log: Path, overflow: Path) -> None:
        self._fds = [os.open(path, os.O_WRONLY | os.O_APPEND) for path in (log, overflow)]
        self._overflowed = 0

    def write(self, data: bytes) -> None:
        while data and self._fds and self._overflowed < MOST_OVERFLOW_BYTES:
            try:
                count = os.write(self._fds[0], data)
            except OSError:
                del self._fds[0]
            else:
                data = data[count:]
                self._overflowed += count * (len(self._fds) == 1)


def copy(sink: LogSink, hidden: list[str]) -> None:
    pending, ended = b"", False
    while not ended:
        quiet = bool(pending) and not select.select([0], [], [], _LINE_WAIT_S)[0]
        data = b"" if quiet else os.read(0, _CHUNK_BYTES)
        pending, ended = pending + data, not data and not quiet
        cut = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1 if data else len(pending)
        if not cut and len(pending) > 16 * _CHUNK_BYTES:
            cut = len(pending)
        text, pending = pending[:cut].decode(errors="surrogateescape"), pending[cut:]
        sink.write(secrets.redact(text, hidden).encode(errors="surrogateescape"))


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    log, overflow = map(Path, sys.argv[1:])
    copy(LogSink(log, overflow), json.loads(os.environ[secrets.HIDDEN_VARIABLE]))
    for unused in () if overflow.stat().st_size else (log_reader.overflow_link(log), overflow):
        with contextlib.suppress(OSError):
            unused.unlink()

"""Copy a watched job's output to its log, with secrets blanked. Lines that are still being drawn go to STATUS.

Usage: python -m feedbench.engine.watch.output_copier LOG OVERFLOW STATUS

It is a process of its own and reads to the end whatever happens, because a job whose pipe
closes or fills would die or hang.
"""

import codecs
import contextlib
import json
import os
import select
import signal
import sys
import time
from pathlib import Path

from feedbench.engine.system import log_reader, secrets
from feedbench.engine.watch.redrawn_lines import RedrawnLines

_CHUNK_BYTES = 1 << 16
_QUIET_S, _STATUS_EVERY_S = 0.5, 0.1
_STATUS_CHARS = 20_000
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


def copy(sink: LogSink, status: Path, hidden: list[str]) -> None:
    lines, decoder = RedrawnLines(), codecs.getincrementaldecoder("utf-8")("surrogateescape")
    shown, shown_at, heard_at = "", 0.0, 0.0

    stream = secrets.Stream(hidden)

    def blanked(text: str) -> bytes:
        return stream.redact(text).encode(errors="surrogateescape")

    while True:
        settled = len(lines.rows) == 1 and lines.rows[0][:_STATUS_CHARS] == shown
        waiting = select.select([0], [], [], None if settled else _STATUS_EVERY_S)[0]
        now = time.monotonic()
        if waiting:
            if not (data := _read()):
                break
            heard_at = now
            sink.write(blanked(lines.add(decoder.decode(data))))
        elif now - heard_at > _QUIET_S:
            sink.write(blanked(lines.settle()))
        if now - shown_at >= _STATUS_EVERY_S and (text := "\n".join(lines.rows)[:_STATUS_CHARS]) != shown:
            shown, shown_at = text, now
            _publish(status, secrets.redact(text, hidden).encode(errors="surrogateescape"))
    _publish(status, b"")
    sink.write(blanked(lines.add(decoder.decode(b"", final=True)) + lines.rest()))


def _read() -> bytes:
    try:
        return os.read(0, _CHUNK_BYTES)
    except OSError:
        # This is how a terminal says that its last user has gone.
        return b""


def _publish(status: Path, text: bytes) -> None:
    # Its folder goes with the supervisor, which the job may outlive.
    with contextlib.suppress(OSError):
        (partial := status.with_suffix(".new")).write_bytes(text)
        partial.replace(status)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    log, overflow, status = map(Path, sys.argv[1:])
    copy(LogSink(log, overflow), status, json.loads(os.environ[secrets.HIDDEN_VARIABLE]))
    for unused in () if overflow.stat().st_size else (log_reader.overflow_link(log), overflow):
        with contextlib.suppress(OSError):
            unused.unlink()

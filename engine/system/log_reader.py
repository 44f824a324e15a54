"""Following a log file as it grows. Where its disk has filled, it goes on in a second file, which is read with it."""

import contextlib
import os
import re
from pathlib import Path

from feedbench.engine.system import procfs

_CHUNK_BYTES = 1 << 18
_LINE_END = re.compile(rb"\r\n|[\r\n]")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def overflow_link(log: Path) -> Path:
    """Return the link to the file on another disk that takes what the log's own disk will not."""
    return log.with_name(f"{log.name}.overflow")


class LogFile:
    """Its files stay open, so that a log whose folder is removed can still be followed."""

    def __init__(self, path: Path) -> None:
        self._paths = (path, overflow_link(path))
        self._fds: dict[Path, int] = {}

    def __del__(self) -> None:
        for fd in self._fds.values():
            os.close(fd)

    def size(self) -> int:
        return sum(size for _, size in self._parts())

    def read(self, offset: int, count: int) -> bytes:
        data = b""
        for fd, size in self._parts():
            if wanted := max(0, min(count - len(data), size - offset)):
                try:
                    data += os.pread(fd, wanted, offset)
                except OSError:
                    # On a disk that has failed. What follows may still be readable, so its place is kept.
                    data += b"\n".rjust(wanted)
            offset = max(0, offset - size)
        return data

    def _parts(self) -> list[tuple[int, int]]:
        """Measure the log and its overflow. That goes first: once it has anything, the log has stopped growing."""
        parts = []
        for path in reversed(self._paths):
            with contextlib.suppress(OSError):
                fd = self._fds.get(path) or self._fds.setdefault(path, os.open(path, os.O_RDONLY))
                parts.append((fd, os.lseek(fd, 0, os.SEEK_END)))
        return parts[::-1]


class Tail:
    def __init__(self, path: Path, from_end: bool = False) -> None:
        self._log = LogFile(path)
        self._offset = self._log.size() if from_end else 0
        self._pending = b""

    def lines(self) -> list[str]:
        """Return the next whole lines, a bounded number at a time."""
        data = self._log.read(self._offset, _CHUNK_BYTES)
        self._offset += len(data)
        *whole, self._pending = _LINE_END.split(self._pending + data)
        if len(self._pending) >= _CHUNK_BYTES:
            whole, self._pending = [*whole, self._pending], b""
        return [_text(line) for line in whole]

    def latest_lines(self) -> list[str]:
        """Like `lines`, but skips ahead if a job prints faster than anyone could read."""
        if (start := self._log.size() - _CHUNK_BYTES) > self._offset:
            self._offset, self._pending = start, b""
            return self.lines()[1:]
        return self.lines()

    def rest(self) -> list[str]:
        """Return the last line, if the writer has gone without ending it."""
        pending, self._pending = self._pending, b""
        return [_text(pending)] if pending else []


def last_lines(path: Path, until: int | None = None) -> list[str]:
    """Return the end of the log, or what its end was when it had `until` bytes."""
    log = LogFile(path)
    until = log.size() if until is None else until
    start = max(0, until - _CHUNK_BYTES // 2)
    data = log.read(start, until - start)
    lines = _LINE_END.split(data.rstrip(b"\r\n")) if data else []
    return [_text(line) for line in (lines[1:] or lines if start else lines)]


def _text(line: bytes) -> str:
    return _COLOURS.sub("", line.decode(errors="replace")).expandtabs()


def status_lines(path: Path) -> list[str]:
    """Return the lines that a job is still drawing, from the file in which the output copier keeps them."""
    return [text for line in (procfs.read(str(path)) or b"").split(b"\n") if (text := _text(line).rstrip()[:300])]

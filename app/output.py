"""Standard output, as plain lines or as one JSON object a line."""

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import msgspec

from feedbench.engine.jobs.metrics import Status
from feedbench.engine.records.result import EXIT_CODES, SCHEMA

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Output:
    def __init__(self, json: bool) -> None:
        self.json = json
        # The pipe was closed or the terminal hung up. That is no reason to stop a run.
        self.gone = False
        # Why standard output did not take what it was given, where somebody is still waiting for that.
        self._failure: str | None = None

    def lines(self, lines: Iterable[str]) -> None:
        if not self.json:
            self._write(sys.stdout, "".join(f"{printable(line)}\n" for line in lines))

    def passed_on(self, lines: Iterable[str]) -> None:
        self._write(sys.stderr if self.json else sys.stdout, "".join(f"{printable(line)}\n" for line in lines))

    def notice(self, text: str) -> None:
        self._write(sys.stderr, f"feedbench: {printable(text)}\n")

    def log(self, lines: Iterable[str]) -> None:
        self._write(sys.stderr, "".join(f"{printable(line)}\n" for line in lines))

    def event(self, name: str, **fields: Any) -> None:
        if self.json:
            self._write(sys.stdout, encoded(name, fields).decode() + "\n")

    def answer(self, message: str, lines: Iterable[str], **fields: Any) -> int:
        """End a command that only answers a question."""
        self.lines(lines)
        self.event("result", status="completed", message=message, **fields)
        return 0

    def not_run(self, status: Status, message: str, **fields: Any) -> int:
        """End a command that started nothing."""
        self.notice(message)
        self.event("result", status=status, message=printable(message), **fields)
        return EXIT_CODES[status]

    def exit_code(self, code: int) -> int:
        """Return the code to exit with. A command whose output was lost has not succeeded."""
        self._write(sys.stdout, "")
        if not self._failure:
            return code
        self.notice(
            f"Standard output could not be written: {self._failure}. `feedbench attach` shows a run's result again."
        )
        return code or EXIT_CODES["failed"]

    def _write(self, stream: TextIO, text: str) -> None:
        try:
            stream.write(text)
            stream.flush()
        except OSError as error:
            hung_up = error.errno in (errno.EPIPE, errno.ECONNRESET) or (
                error.errno == errno.EIO and _is_device(stream)
            )
            if stream is sys.stdout and hung_up:
                self.gone = True
            elif stream is sys.stdout:
                self._failure = "it is closed" if error.errno == errno.EBADF else error.strerror
            # Or the interpreter tries the same write again as it exits, and complains.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def encoded(event: str, fields: dict[str, Any]) -> bytes:
    return msgspec.json.encode({"event": event, "schema": SCHEMA, "unix_s": time.time()} | fields)


def _is_device(stream: TextIO) -> bool:
    """Say whether a stream is a device. A terminal that has hung up no longer answers to isatty."""
    return stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)


def fill_closed_streams() -> None:
    """Put /dev/null in place of closed streams, or the next file to be opened would get our output."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # Read-only for standard output, so that writing to it fails as it should.
            os.dup2(os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY), fd)
            setattr(sys, name, open(fd, "w" if fd else "r"))  # noqa: SIM115


def let_go_of_the_terminal() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(nowhere, fd)


def printable(text: str) -> str:
    """Make text safe to print. A path or a job's output may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]

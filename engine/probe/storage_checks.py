"""Run storage checks in child processes, so that a hung mount cannot block the probe."""

import contextlib
import os
import signal
import subprocess
import time
from typing import NamedTuple

import msgspec

from feedbench.engine.probe import cache_scan
from feedbench.engine.system import child, linux, mounts
from feedbench.engine.telemetry.protocol import LAST_SCAN_S
from feedbench.engine.telemetry.samples import CacheScan, Space

SPACE_COMMAND = ("stat", "--file-system", r"--printf=%i %S %b %a %c %d %n\0", "--")
_DEADLINE_S = 120
_PERIOD_S = 3
# A look may take one part in this many of a core.
_THRIFT = 200


class RepeatedCommand:
    """A command run again and again, one at a time, and less often the more it costs."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._output = linux.memfd("feedbench-check")
        self._started = self._due = 0.0

    def poll(self, command: list[str], given: bytes = b"") -> bytes | None:
        """Start `command` if that is due, and return the output of the last one if it has just ended."""
        now = time.monotonic()
        if self._child is None:
            if now >= self._due:
                self._start(command, given)
            return None
        pid, _, usage = os.wait4(self._child.pid, os.WNOHANG)
        if not pid:
            if now - self._started > _DEADLINE_S:
                os.kill(self._child.pid, signal.SIGKILL)
            return None
        self._child.returncode, self._child = 0, None
        self._due = self._started + max(_PERIOD_S - 0.5, _THRIFT * (usage.ru_utime + usage.ru_stime))
        return os.pread(self._output, 1 << 20, 0)

    def _start(self, command: list[str], given: bytes) -> None:
        os.ftruncate(self._output, 0)
        os.lseek(self._output, 0, os.SEEK_SET)
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._output, stderr=subprocess.DEVNULL)
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError), self._child.stdin as to_child:
            to_child.write(given)
        self._started = time.monotonic()


class SpaceWatcher:
    def __init__(self) -> None:
        self._repeated = RepeatedCommand()
        self._latest: list[Space] = []

    def sample(self, folders: list[str]) -> list[Space]:
        if folders and (output := self._repeated.poll([*SPACE_COMMAND, *folders])) is not None:
            self._latest = spaces_in(output)
        return self._latest


def spaces_in(output: bytes) -> list[Space]:
    """Read SPACE_COMMAND's output. Each file system is listed once, under its first folder."""
    found: dict[tuple[bytes, bytes], Space] = {}
    for row in output.split(b"\0")[:-1]:
        name, block, blocks, free, inodes, left, path = row.split(b" ", 6)
        # A file system that reports no blocks at all has no fixed number of them.
        if int(blocks):
            space = Space(path.decode(), int(block) * int(free), mounts.free_inodes(int(inodes), int(left)))
            found.setdefault((name, blocks), space)
    return list(found.values())


class ForeignReader(NamedTuple):
    """The watched job whose cache it is."""

    started_unix_s: float
    limit_bytes: int | None


class CacheWatcher:
    def __init__(self, folder: str, reader: ForeignReader | None) -> None:
        """Watch a cache. Without a `reader`, it is feedbench's own."""
        self._folder, self._reader = folder, reader
        self._repeated = RepeatedCommand()
        self._latest: CacheScan | None = None

    def sample(self, clock_s: float, last: bool) -> CacheScan | None:
        if reader := self._reader:
            # Once the job has ended, nobody will lower any count.
            since_unix_s = time.time() if last else reader.started_unix_s
            given = child.call(cache_scan.of_foreign_cache, self._folder, since_unix_s, reader.limit_bytes or 0)
        else:
            given = child.call(cache_scan.of_own_cache, self._folder)
        if last:
            self._latest, repeated, deadline = None, RepeatedCommand(), time.monotonic() + LAST_SCAN_S
            while (output := repeated.poll(child.COMMAND, given)) is None and time.monotonic() < deadline:
                time.sleep(0.02)
        else:
            output = self._repeated.poll(child.COMMAND, given)
        if output:
            self._latest = msgspec.structs.replace(child.answer(output.decode(), CacheScan), clock_s=clock_s)
        return self._latest

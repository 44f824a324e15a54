"""Write a file's bytes from Python, in the requests that the native `Stream` makes."""

import fcntl
import os
from collections.abc import Callable

from feedbench.engine.io.problems import Stopped
from feedbench.engine.io.writer import Writing
from feedbench.engine.storage import posix
from feedbench.engine.system import linux
from feedbench.engine.system.page_cache import CHUNK_BYTES, DROPPED_BYTES
from feedbench.engine.telemetry.counter_page import CLOSE, OPEN, WRITTEN_BYTES, Meter
from feedbench.workloads.content import Content
from feedbench.workloads.noise import Stamp


class PythonStream(Content):
    def __init__(self, folder_fd: int, flags: int, alignment: int, how: Writing, stopping: Callable[[], bool]) -> None:
        super().__init__(how.seed, how.request_bytes)
        self._folder_fd, self._flags, self._alignment = folder_fd, flags, alignment
        self._how, self._stopping = how, stopping

    def open(self, slot: memoryview, histograms: memoryview, name: bytes, size: int, index: int, stamp: Stamp) -> int:
        self._meter = Meter(slot, histograms)
        self._meter.resume()
        self._fd = os.open(name, self._flags, 0o666, dir_fd=self._folder_fd)
        self._meter.lap(OPEN)
        self.begin(index, size, self._write, stamp)
        return self._fd

    def close(self) -> None:
        self._meter.resume()
        os.close(self._fd)
        self._meter.lap(CLOSE)

    def _write(self, data: memoryview) -> None:
        fd, written, odd = self._fd, self._offset + len(data), len(data) % self._alignment
        self._meter.resume()
        posix.write(fd, data[: len(data) - odd])
        # Direct I/O takes whole blocks, so a file's last few bytes go without it.
        if odd:
            fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_DIRECT)
            posix.write(fd, data[-odd:])
        if self._how.streams and not written % CHUNK_BYTES and not self._flags & os.O_DIRECT:
            # This starts the last chunk on its way, and drops those before it that have arrived.
            start = max(0, written - DROPPED_BYTES)
            os.posix_fadvise(fd, start, written - start, os.POSIX_FADV_DONTNEED)
        self._meter.returned(WRITTEN_BYTES, len(data))
        if self._how.reserves and written == len(data) < self._size:
            linux.reserve(fd, self._size)
        if self._stopping():
            raise Stopped

"""Write files of noise in order, or upload them, and time each request."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from feedbench.engine.io.problems import Stopped
from feedbench.engine.storage.posix import HUGE_PAGE, PosixFolder, aligned_buffer
from feedbench.engine.system import linux
from feedbench.engine.telemetry.counter_page import FLUSHING, SYNC, WRITTEN_BYTES, Meter
from feedbench.workloads.formats.base import Out
from feedbench.workloads.noise import UNSTAMPED, Stamp

if TYPE_CHECKING:
    from feedbench.engine.io import c_engine
    from feedbench.engine.io.python_stream import PythonStream
    from feedbench.engine.io.session import Session
    from feedbench.engine.storage.objects import Prefix
    from feedbench.workloads.content import Content

# Goes through a file, and puts in it what is not noise. If it returns early, the file ends there.
Lay = Callable[[Out], None]


class Writing(NamedTuple):
    """How a load's files are written."""

    seed: int
    # It is whole MiB, or divides one.
    request_bytes: int
    # Otherwise a file that is there already is an error.
    replaces: bool = False
    # Each file ends with an fsync.
    syncs: bool = False
    # Its space is reserved after its first piece, which has the mark by which it is known as ours.
    reserves: bool = False
    # It is large, and the rank's only one. So the next request's bytes are made while one is written, it leaves the
    # page cache as it goes, and the rank shows as flushing at its end.
    streams: bool = False
    # A file that fails or is stopped is removed, and an upload counts only once the server has taken it.
    all_or_nothing: bool = False


def headed(head: bytes, size: int) -> Lay:
    def lay(out: Out) -> None:
        out.put(head[:size])
        out.skip(max(0, size - len(head)))

    return lay


class Writer(ABC):
    """It makes one request at a time, from one thread. The caller begins and ends each file on the meter."""

    def __init__(self, session: "Session", meter: Meter, how: Writing, spares: list[Any]) -> None:
        self._session, self.meter, self._how, self._spares = session, meter, how, spares
        # An fsync of gigabytes may be long and silent.
        self.is_syncing = False
        self.last_sync_s: float | None = None
        # So that the first file does not pay for the imports and the pool of noise.
        spares += [] if spares else [self._new_stream()]

    def write(self, name: bytes, size: int, index: int, lay: Lay, stamp: Stamp = UNSTAMPED) -> int:
        """Make a file whose noise follows from `index`, and return how many bytes it has."""
        try:
            stream = self._spares.pop()
        except IndexError:
            stream = self._new_stream()
        try:
            return self._write(stream, name, size, index, lay, stamp)
        finally:
            self._spares.append(stream)

    @abstractmethod
    def flush(self) -> None:
        """Return when all that was written is on stable storage."""

    @abstractmethod
    def _new_stream(self) -> Any: ...

    @abstractmethod
    def _write(self, stream: Any, name: bytes, size: int, index: int, lay: Lay, stamp: Stamp) -> int: ...


class FileWriter(Writer):
    def flush(self) -> None:
        self._sync(partial(linux.sync_file_system, self._folder_fd))

    @property
    def _folder_fd(self) -> int:
        return cast(PosixFolder, self._session.folder).fd

    def _new_stream(self) -> "c_engine.Stream | PythonStream":
        # Not at the top, because it brings numpy into ranks that only read.
        from feedbench.engine.io.python_stream import PythonStream

        session, how, direct = self._session, self._how, self._session.target.direct
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_DIRECT * direct
        flags |= os.O_TRUNC if how.replaces else os.O_EXCL
        opening = (self._folder_fd, flags, session.target.direct_alignment if direct else 1)
        if not session.is_native:
            return PythonStream(*opening, how, lambda: session.stopping)
        from feedbench.engine.io import c_engine

        buffers = aligned_buffer(how.request_bytes * (1 + how.streams), how.request_bytes)
        stream = c_engine.Stream(
            *opening, how.request_bytes, how.reserves, how.streams, how.seed, _pool(how.seed), buffers
        )
        session.adopt(stream)
        return stream

    def _write(
        self, stream: "c_engine.Stream | PythonStream", name: bytes, size: int, index: int, lay: Lay, stamp: Stamp
    ) -> int:
        session, how, written = self._session, self._how, 0
        fd = stream.open(self.meter.slot, self.meter.histograms, name, size, index, stamp)
        try:
            try:
                lay(stream)
                written = stream.end()
            # It is synced all the same, so that all bytes which were counted have reached the storage.
            except Stopped:
                pass
            if how.streams:
                session.page.enter(FLUSHING)
            if how.syncs:
                self._sync(partial(os.fsync, fd))
            if how.streams:
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            if session.stopping:
                raise Stopped
        except (OSError, Stopped):
            if how.all_or_nothing:
                with contextlib.suppress(OSError):
                    os.unlink(name, dir_fd=self._folder_fd)
            raise
        finally:
            stream.close()
        return written

    def _sync(self, call: Callable[[], None]) -> None:
        self.meter.resume()
        self.is_syncing, started = True, monotonic()
        call()
        self.is_syncing, self.last_sync_s = False, monotonic() - started
        self.meter.lap(SYNC)


class Uploader(Writer):
    def flush(self) -> None:
        """Do nothing, because an object is stable once its upload has been answered."""

    def _new_stream(self) -> "Content":
        from feedbench.workloads.content import Content

        return Content(self._how.seed, self._how.request_bytes)

    def _write(self, stream: "Content", name: bytes, size: int, index: int, lay: Lay, stamp: Stamp) -> int:
        counts_early = not self._how.all_or_nothing

        def write(data: memoryview) -> None:
            if self._session.stopping:
                raise Stopped
            upload(data)
            self.meter.uploading(len(data) * counts_early)

        self.meter.resume()
        with cast("Prefix", self._session.folder).create(name, size) as upload:
            stream.begin(index, size, write, stamp)
            lay(stream)
            written = stream.end()
            if self._how.streams:
                self._session.page.enter(FLUSHING)
        self.meter.returned(WRITTEN_BYTES, 0 if counts_early else size)
        return written


@cache
def _pool(seed: int) -> memoryview:
    """Return the pool of noise in a huge page. After each write, small ones would all have to be looked up again."""
    from feedbench.workloads.content import pool

    copy = aligned_buffer(HUGE_PAGE, HUGE_PAGE)
    copy[: len(pool(seed))] = pool(seed)
    return copy

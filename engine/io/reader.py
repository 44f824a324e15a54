"""Read files and ranges into one reused buffer, count the bytes, and find out when a file is short."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from feedbench.engine.io import engines
from feedbench.engine.io.problems import FileProblem, Stopped, short
from feedbench.engine.storage.base import Source
from feedbench.engine.storage.posix import aligned_buffer, round_up
from feedbench.engine.system.page_cache import CHUNK_BYTES
from feedbench.engine.telemetry.counter_page import CLOSE, OPEN, READ_BYTES, Meter
from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Read

if TYPE_CHECKING:
    from feedbench.engine.io import c_engine
    from feedbench.engine.io.session import Session

# A file's number, its name, and where its data begins and ends. An end of 0 is the file's own.
FileEntry = tuple[int, bytes, int, int]
# Looks at a file of this size through the function that it is given, and raises Damaged.
Inspect = Callable[[int, Read], None]


class Reader:
    """It makes one request at a time, from one thread."""

    def __init__(self, session: "Session", source: Source[Any], meter: Meter, buffer: memoryview) -> None:
        self._session, self.source, self.meter, self.buffer = session, source, meter, buffer
        self._alignment = source.alignment
        # The bytes of the current file that the buffer holds.
        self._held = range(0)
        self._engine = session.native(meter.slot, meter.histograms, buffer) if session.is_native else None

    def claim(self) -> None:
        """Take this reader for the calling thread. With io_uring, that can be done only once."""
        self.meter.claim()
        if self._engine and self._session.engine == "io_uring":
            self._engine.use_ring(engines.may_block(self._session.target), self._session.target.direct)

    def read_files(self, entries: list[FileEntry], inspect: Inspect | None = None) -> None:
        """Open, read and close each file in turn. Only Python can `inspect` them."""
        if not self._engine:
            for entry in entries:
                self._read_file(*entry, inspect)
        else:
            self._session.run_lane(self.meter, self._engine.read_files, entries, self._session.urls(entries))
        self.meter.end()

    def _read_file(self, number: int, name: bytes, start: int, end: int, inspect: Inspect | None) -> None:
        self.meter.begin(number)
        try:
            fd = self.open_cold(name, start, end)
            try:
                size = end or self.size(fd, len(self.buffer))
                self.read(fd, start, size, size, keep=bool(inspect))
                if inspect:
                    inspect(size, partial(self.fetch, fd, size))
            finally:
                self.close(fd)
        # Not `named`, which would work out a path for every file.
        except (OSError, Damaged) as error:
            raise FileProblem(self._session.path_of(number), error) from None

    def size(self, fd: Any, then_reading: int = 0) -> int:
        """Return the size of an open file, which must not be empty."""
        if size := self.source.size(fd, then_reading):
            return size
        raise short(0, 0)

    def stream(self, fd: Any, start: int, stop: int, size: int) -> Iterator[memoryview]:
        """Yield a large range as `pieces` does, and keep it out of the page cache both before and after."""
        advise = os.posix_fadvise if self._session.target.backend.has_page_cache else lambda *_: None
        advise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        self.forget()
        if start < stop:
            self.source.evict(fd, start, stop)
        for chunk in range(start, stop, CHUNK_BYTES):
            end = min(stop, chunk + CHUNK_BYTES)
            for piece in self.pieces(fd, chunk, end, size):
                yield piece
                self.meter.leave_out()
            # Or hundreds of GB would push all else out of the cache, and every read would wait for a page.
            advise(fd, chunk, end - chunk, os.POSIX_FADV_DONTNEED)

    def open(self, name: bytes) -> Any:
        self.meter.resume()
        fd = self.source.open(name)
        if self.source.opens_files:
            self.meter.lap(OPEN)
        return fd

    def open_cold(self, name: bytes, start: int = 0, stop: int = 0) -> Any:
        """Open a file, and evict the range that is to be read if the plan says so. A `stop` of 0 is the file's end."""
        fd = self.open(name)
        if self.source.opens_files:
            self.source.evict(fd, start, stop)
            self.meter.leave_out()
        return fd

    def close(self, fd: Any) -> None:
        self.meter.resume()
        self.source.close(fd)
        if self.source.opens_files:
            self.meter.lap(CLOSE)

    def pieces(self, fd: Any, start: int, stop: int, size: int) -> Iterator[memoryview]:
        """Yield exactly the bytes from `start` to `stop`, a request at a time."""
        while start < stop:
            if start not in self._held:
                begin = start - start % self._alignment
                self.read(fd, begin, min(stop, begin + len(self.buffer)), size, keep=True, once=True)
                if start not in self._held:
                    raise short(self._held.stop, size)
            end = min(stop, self._held.stop)
            yield self.buffer[start - self._held.start : end - self._held.start]
            start = end

    def forget(self) -> None:
        """Forget what the buffer holds. Call this before `pieces` of another file."""
        self._held = range(0)

    def read(self, fd: Any, start: int, stop: int, size: int, keep: bool = False, once: bool = False) -> None:
        """Read a range of a file of this size. With `keep`, the last request's bytes can be looked at afterwards."""
        if self._engine and not keep:
            return self._read_natively(self._engine, fd, start, stop, size)
        if self._session.gets:
            self._session.page.note_engine("obstore")
        buffer, alignment = self.buffer, self._alignment
        start -= start % alignment
        while start < stop:
            if self._session.stopping:
                raise Stopped
            target = buffer[: round_up(stop - start, alignment)]
            # An object's first bytes may have come already, with its size.
            if self.source.opens_files:
                self.meter.resume()
            count = self.source.read(fd, target, start, keep)
            self._held = range(start, start + count * keep)
            self.meter.returned(READ_BYTES, count)
            start += count
            # A direct read cannot go on from the middle of a block, and stops there only at the file's end.
            if start < stop and (not count or count % alignment):
                raise short(start, size)
            if once:
                break
        return None

    def _read_natively(self, engine: "c_engine.Engine", fd: Any, start: int, stop: int, size: int) -> None:
        session, self._held = self._session, range(0)
        # A device fills any buffer as quickly, and a ring may have pinned this one.
        spares = [self.buffer] if self._alignment > 1 else session.spare_buffers[len(self.buffer)]
        try:
            buffer = spares.pop()
        except IndexError:
            buffer = aligned_buffer(len(self.buffer), session.fold_bytes or len(self.buffer))
        try:
            if session.gets:
                failure = engine.read_range(buffer, -1, start, stop, fd.name, session.gets.urls([fd.name]))
            else:
                failure = engine.read_range(buffer, fd, start, stop)
        finally:
            spares.append(buffer)
        if failure:
            raise engines.cause_of(failure, size)

    def fetch(self, fd: Any, size: int, offset: int, count: int) -> bytearray:
        data, filled = bytearray(count), 0
        for piece in self.pieces(fd, offset, offset + count, size):
            memoryview(data)[filled : filled + len(piece)] = piece
            filled += len(piece)
        return data

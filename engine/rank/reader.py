"""Reads files and ranges into one reused buffer, counts the bytes, and finds out when a file is short."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from feedbench.engine.rank import io_engine
from feedbench.engine.rank.files import FileEntry, Files
from feedbench.engine.rank.io_engine import short
from feedbench.engine.rank.link import FileProblem
from feedbench.engine.storage.base import Source
from feedbench.engine.storage.posix import PosixFolder, round_up
from feedbench.engine.telemetry.counter_page import CLOSE, OPEN, READ_BYTES, Meter
from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Extents, Follower
from feedbench.workloads.schedule import Part


class OpenFile:
    """A file that is read in ranges, perhaps by several readers. The first opens it, and the last closes it."""

    def __init__(self, part: Part) -> None:
        self.index = part.file
        self.samples_left = part.stop - part.start
        self.lock = threading.Condition(threading.Lock())
        self.fd: Any = None
        self.source: Source[Any] | None = None
        self.size = 0
        self.extents: Extents | None = None
        # With one, the ranges take turns.
        self.follower: Follower | None = None
        self.next_sample = part.start

    def close(self) -> None:
        if self.source:
            self.source.close(self.fd)
            self.source = None


class RangeReader:
    def __init__(self, source: Source[Any], meter: Meter, buffer: memoryview, native: bool) -> None:
        self.source, self.meter, self.buffer, self._alignment = source, meter, buffer, source.alignment
        # The bytes of the current file that the buffer holds.
        self._held = range(0)
        self._engine = None
        if native:
            assert isinstance(source, PosixFolder)
            self._engine = io_engine.native(source, meter.histograms, meter.slot, buffer)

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
        """Exactly the bytes from `start` to `stop`, a request at a time."""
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
        """Before `pieces` of another file."""
        self._held = range(0)

    def read(self, fd: Any, start: int, stop: int, size: int, keep: bool = False, once: bool = False) -> None:
        """With `keep`, the last request's bytes can be looked at afterwards."""
        if self._engine and not keep:
            self._held = range(0)
            if failure := self._engine.read_range(fd, start, stop):
                raise io_engine.cause_of(failure, size)
            return
        buffer, alignment = self.buffer, self._alignment
        start -= start % alignment
        while start < stop:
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
                return

    def _fetch(self, fd: Any, size: int, offset: int, count: int) -> bytearray:
        data, filled = bytearray(count), 0
        for piece in self.pieces(fd, offset, offset + count, size):
            memoryview(data)[filled : filled + len(piece)] = piece
            filled += len(piece)
        return data


class FileReader(RangeReader):
    """Reads a dataset's files."""

    def __init__(self, files: Files, meter: Meter) -> None:
        super().__init__(files.source(meter), meter, files.new_buffer(), files.engine in ("threads", "io_uring"))
        self._files = files

    def claim(self) -> None:
        """From now on the calling thread, and no other, uses this reader."""
        self.meter.claim()
        if self._engine and self._files.engine == "io_uring":
            io_engine.use_ring(self._engine, self._files.plan, pin_buffers=self._files.plan.direct)

    def read_files(self, entries: list[FileEntry]) -> None:
        if not self._engine:
            self._read_in_python(entries)
        elif failure := self._engine.read_files(entries):
            raise FileProblem(self._files.names.path(failure[0]), io_engine.cause_of(failure))
        self.meter.end()

    def _read_in_python(self, entries: list[FileEntry]) -> None:
        files, meter, checks = self._files, self.meter, self._files.checks_framing
        for index, name, start, end in entries:
            meter.begin(index)
            try:
                fd = self.open_cold(name, start, end)
                try:
                    size = end or self._own_size(fd, len(self.buffer))
                    self.read(fd, start, size, size, checks)
                    if checks:
                        files.format.check(size, partial(self._fetch, fd, size))
                finally:
                    self.close(fd)
            except (OSError, Damaged) as error:
                raise FileProblem(files.names.path(index), error) from None

    def _own_size(self, fd: Any, then_reading: int = 0) -> int:
        if size := self.source.size(fd, then_reading):
            return size
        raise short(0, 0)

    def read_range(self, file: OpenFile, samples: Part) -> None:
        files = self._files
        self.forget()
        try:
            with file.lock:
                self.meter.begin(file.index)
                checks = file.extents is None and files.checks_framing
                extents = file.extents or self._open(file)
            start, stop = extents.offset(samples.start), extents.offset(samples.stop)
            if file.follower:
                self._follow(file, samples, start, stop)
            else:
                if samples.stop < extents.samples[-1]:
                    # With direct I/O, the next range starts on this block and reads it.
                    stop -= stop % self._alignment
                self.read(file.fd, start, stop, file.size, checks)
            if checks:
                files.format.check(file.size, partial(self._fetch, file.fd, file.size))
        except (OSError, Damaged) as error:
            raise FileProblem(files.names.path(file.index), error) from None
        with file.lock:
            file.samples_left -= samples.stop - samples.start
            if not file.samples_left:
                file.source = None
                self.close(file.fd)
        self.meter.end()

    def _follow(self, file: OpenFile, samples: Part, start: int, stop: int) -> None:
        assert file.follower
        with file.lock:
            file.lock.wait_for(lambda: file.next_sample == samples.start)
            for piece in self.pieces(file.fd, start, stop, file.size):
                file.follower(piece)
            file.next_sample = samples.stop
            file.lock.notify_all()

    def _open(self, file: OpenFile) -> Extents:
        files = self._files
        file.close()
        _, name, start, wanted = files.entries([file.index])[0]
        file.fd = self.open_cold(name, start, wanted)
        file.source = self.source
        # Now, and not when the missing range is reached, which may be hours away or never.
        if (found := self._own_size(file.fd)) < wanted:
            raise short(found, wanted)
        file.size, file.follower = found, files.format.follower(found)
        if files.common_footer and found == wanted:
            file.extents, requests = files.common_footer
            for offset, count in requests:
                self.read(file.fd, offset, offset + count, found)
        else:
            file.extents = files.extents(file.index, found, partial(self._fetch, file.fd, found))
        return file.extents

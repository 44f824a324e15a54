"""Read a dataset's files of many samples, a range of samples at a time."""

import threading
from functools import partial
from typing import Any

from feedbench.engine.io.problems import FileProblem, short
from feedbench.engine.io.reader import Reader
from feedbench.engine.jobs.dataset.files import Files
from feedbench.engine.jobs.dataset.schedule import Part
from feedbench.engine.storage.base import Source
from feedbench.workloads.errors import Damaged
from feedbench.workloads.formats.base import Extents, Follower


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
    def __init__(self, files: Files, reader: Reader) -> None:
        self._files, self._reader = files, reader

    def read_ranges(self, ranges: list[tuple[OpenFile, Part]]) -> None:
        for file, samples in ranges:
            self.read_range(file, samples)

    def read_range(self, file: OpenFile, samples: Part) -> None:
        files, reader = self._files, self._reader
        reader.forget()
        try:
            with file.lock:
                reader.meter.begin(file.index)
                checks = file.extents is None and bool(files.inspect)
                extents = file.extents or self._open(file)
            start, stop = extents.offset(samples.start), extents.offset(samples.stop)
            if file.follower:
                self._follow(file, samples, start, stop)
            else:
                if samples.stop < extents.samples[-1]:
                    # With direct I/O, the next range starts on this block and reads it.
                    stop -= stop % reader.source.alignment
                reader.read(file.fd, start, stop, file.size, checks)
            if checks:
                files.format.check(file.size, partial(reader.fetch, file.fd, file.size))
        except (OSError, Damaged) as error:
            raise FileProblem(files.names.path(file.index), error) from None
        with file.lock:
            file.samples_left -= samples.stop - samples.start
            if not file.samples_left:
                file.source = None
                reader.close(file.fd)
        reader.meter.end()

    def _follow(self, file: OpenFile, samples: Part, start: int, stop: int) -> None:
        assert file.follower
        with file.lock:
            file.lock.wait_for(lambda: file.next_sample == samples.start)
            for piece in self._reader.pieces(file.fd, start, stop, file.size):
                file.follower(piece)
            file.next_sample = samples.stop
            file.lock.notify_all()

    def _open(self, file: OpenFile) -> Extents:
        files, reader = self._files, self._reader
        file.close()
        _, name, start, wanted = files.entries([file.index])[0]
        file.fd = reader.open_cold(name, start, wanted)
        file.source = reader.source
        # Now, and not when the missing range is reached, which may be hours away or never.
        if (found := reader.size(file.fd)) < wanted:
            raise short(found, wanted)
        file.size, file.follower = found, files.format.follower(found)
        if files.common_footer and found == wanted:
            file.extents, requests = files.common_footer
            for offset, count in requests:
                reader.read(file.fd, offset, offset + count, found)
        else:
            file.extents = files.extents(file.index, found, partial(reader.fetch, file.fd, found))
        return file.extents

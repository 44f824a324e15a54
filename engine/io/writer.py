"""Write files in order, or upload them, and time each request."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from feedbench.engine.io.problems import Stopped
from feedbench.engine.io.reader import CHUNK_BYTES
from feedbench.engine.storage import posix
from feedbench.engine.storage.base import Sink
from feedbench.engine.system import linux
from feedbench.engine.telemetry.counter_page import CLOSE, OPEN, SYNC, WRITTEN_BYTES, Meter

if TYPE_CHECKING:
    from feedbench.engine.io.session import Session
    from feedbench.engine.storage.objects import Prefix


class Writing(NamedTuple):
    """How a load's files are written."""

    # Otherwise a file that is there already is an error.
    replaces: bool = False
    # Each file ends with an fsync.
    syncs: bool = False
    # Its space is reserved after its first piece, which has the mark by which it is known as ours.
    reserves: bool = False
    # It leaves the page cache as it goes.
    streams: bool = False
    # A file that fails or is stopped is removed, and an upload counts only once the server has taken it.
    all_or_nothing: bool = False


class Writer(ABC):
    """It makes one request at a time, from one thread. The caller begins and ends each file on the meter."""

    def __init__(self, session: "Session", meter: Meter, how: Writing) -> None:
        self._session, self.meter, self._how = session, meter, how
        # An fsync of gigabytes may be long and silent.
        self.is_syncing = False
        self.last_sync_s: float | None = None

    @abstractmethod
    def create(self, name: bytes, size: int) -> AbstractContextManager[Sink]:
        """Make a file. The sink takes its bytes in order, and is done with each piece when it returns."""

    @abstractmethod
    def flush(self) -> None:
        """Return when all that was written is on stable storage."""


class FileWriter(Writer):
    def __init__(self, session: "Session", folder: posix.PosixFolder, meter: Meter, how: Writing) -> None:
        super().__init__(session, meter, how)
        target, self._folder_fd = session.target, folder.fd
        self._alignment = target.direct_alignment if target.direct else 1
        self._flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_DIRECT * target.direct
        self._flags |= os.O_TRUNC if how.replaces else os.O_EXCL

    @contextlib.contextmanager
    def create(self, name: bytes, size: int) -> Iterator[Sink]:
        meter, how, written = self.meter, self._how, 0

        def write(data: memoryview) -> None:
            nonlocal written
            meter.resume()
            posix.write(fd, data, self._alignment)
            written += len(data)
            if how.streams and not written % CHUNK_BYTES and not self._session.target.direct:
                # This starts the last chunk on its way, and drops those before it that have arrived.
                start = max(0, written - 8 * CHUNK_BYTES)
                os.posix_fadvise(fd, start, written - start, os.POSIX_FADV_DONTNEED)
            meter.returned(WRITTEN_BYTES, len(data))
            if how.reserves and written == len(data) < size:
                linux.reserve(fd, size)
            if self._session.stopping:
                raise Stopped

        meter.resume()
        fd = os.open(name, self._flags, 0o666, dir_fd=self._folder_fd)
        meter.lap(OPEN)
        try:
            # One that is stopped is synced too, so that all bytes which were counted have reached the storage.
            with contextlib.suppress(Stopped):
                yield write
            if how.syncs:
                self._sync(partial(os.fsync, fd))
            if how.streams:
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            if self._session.stopping:
                raise Stopped
        except (OSError, Stopped):
            if how.all_or_nothing:
                with contextlib.suppress(OSError):
                    os.unlink(name, dir_fd=self._folder_fd)
            raise
        finally:
            meter.resume()
            os.close(fd)
            meter.lap(CLOSE)

    def flush(self) -> None:
        self._sync(partial(linux.sync_file_system, self._folder_fd))

    def _sync(self, call: Callable[[], None]) -> None:
        self.meter.resume()
        self.is_syncing, started = True, monotonic()
        call()
        self.is_syncing, self.last_sync_s = False, monotonic() - started
        self.meter.lap(SYNC)


class Uploader(Writer):
    def __init__(self, session: "Session", prefix: "Prefix", meter: Meter, how: Writing) -> None:
        super().__init__(session, meter, how)
        self._prefix = prefix

    @contextlib.contextmanager
    def create(self, name: bytes, size: int) -> Iterator[Sink]:
        counts_early = not self._how.all_or_nothing

        def write(data: memoryview) -> None:
            if self._session.stopping:
                raise Stopped
            upload(data)
            self.meter.uploading(len(data) * counts_early)

        self.meter.resume()
        with self._prefix.create(name, size) as upload:
            yield write
        self.meter.returned(WRITTEN_BYTES, 0 if counts_early else size)

    def flush(self) -> None:
        """Do nothing, because an object is stable once its upload has been answered."""

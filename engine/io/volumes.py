"""A rank's own data as one range of bytes, in files or in objects, and the requests that can be made beside it."""

import contextlib
import os
import sys
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

from feedbench.engine.io.pattern import ASKING_SERVER, CREATING, DELETING
from feedbench.engine.io.problems import short
from feedbench.engine.io.session import Session
from feedbench.engine.storage.posix import PosixFolder
from feedbench.engine.system import linux

if TYPE_CHECKING:
    from feedbench.engine.storage.objects import Prefix

# Many file systems take one write at a time for each file.
MOST_FILES = 32
_MOST_SPARE_OBJECTS = 256


class Volume(ABC):
    """Its range is cut into stripes, which no request crosses. Its files are in the folder `data`."""

    def __init__(self, session: Session, rank: int, stripe_bytes: int, most_stripes: int) -> None:
        self._session, self._rank, self.stripe_bytes, self.most_stripes = session, rank, stripe_bytes, most_stripes

    def open(self) -> None:
        """Get ready for reads and writes."""
        return

    @abstractmethod
    def locate(self, offset: int) -> tuple[int, int]:
        """Return the number of the file that holds an offset, and the offset in that file."""

    def evict(self, offset: int, count: int) -> None:
        return

    @abstractmethod
    def read(self, target: memoryview, offset: int, keep: bool) -> None: ...

    @abstractmethod
    def write(self, data: memoryview, offset: int) -> None: ...

    @contextlib.contextmanager
    def rewriting(self, request_bytes: int) -> Iterator[int]:
        """Let writes of this size be made anywhere, and yield how many may be in flight."""
        yield sys.maxsize

    def unsynced(self) -> list[int]:
        """Return the descriptors that have to be synced, for all that was written to be on stable storage."""
        return []

    @abstractmethod
    def on_name(self, operation: int, name: bytes) -> None:
        """Create, stat or delete an empty file."""

    @abstractmethod
    def close(self) -> Iterator[bytes]:
        """Yield the name of each file that it may have made."""

    def _name(self, number: int, folder: bytes = b"data") -> bytes:
        return b"%s/%d-%d" % (folder, self._rank, number)


class StripedFiles(Volume):
    """Its stripes are dealt out to a few files, which stay open."""

    def __init__(self, session: Session, rank: int, stripe_bytes: int, most_stripes: int) -> None:
        super().__init__(session, rank, stripe_bytes, most_stripes)
        self._folder, self.fds = cast(PosixFolder, session.folder), array("i")

    def open(self) -> None:
        # Without either, a write would end in the page cache, and be overwritten there by the next.
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | (os.O_DIRECT if self._folder.access.direct else os.O_DSYNC)
        for number in range(min(MOST_FILES, self.most_stripes)):
            with self._session.named(number, "written"):
                self.fds.append(os.open(self._name(number), flags, 0o666, dir_fd=self._folder.fd))
            os.posix_fadvise(self.fds[-1], 0, 0, os.POSIX_FADV_RANDOM)

    def locate(self, offset: int) -> tuple[int, int]:
        stripe, within = divmod(offset, self.stripe_bytes)
        row, file = divmod(stripe, len(self.fds))
        return file, row * self.stripe_bytes + within

    def evict(self, offset: int, count: int) -> None:
        file, start = self.locate(offset)
        self._folder.evict(self.fds[file], start, start + count)

    def read(self, target: memoryview, offset: int, keep: bool) -> None:
        file, start = self.locate(offset)
        while target:
            if not (count := os.preadv(self.fds[file], [target], start)):
                raise short(start, start + len(target))
            target, start = target[count:], start + count

    def write(self, data: memoryview, offset: int) -> None:
        file, start = self.locate(offset)
        while data:
            count = os.pwrite(self.fds[file], data, start)
            data, start = data[count:], start + count

    def unsynced(self) -> list[int]:
        return self.fds.tolist() if self._folder.access.direct else []

    def on_name(self, operation: int, name: bytes) -> None:
        folder = self._folder.fd
        if operation == CREATING:
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
        elif operation == DELETING:
            os.unlink(name, dir_fd=folder)
        elif operation == ASKING_SERVER:
            linux.stat_at_server(folder, name)
        else:
            os.stat(name, dir_fd=folder)

    def close(self) -> Iterator[bytes]:
        for number, fd in enumerate(self.fds):
            with contextlib.suppress(OSError):
                os.close(fd)
            yield self._name(number)


class Objects(Volume):
    """Each stripe is an object. A part of one cannot be replaced, so while it is `rewriting` it writes spares."""

    def __init__(self, session: Session, rank: int, stripe_bytes: int, most_stripes: int) -> None:
        super().__init__(session, rank, stripe_bytes, most_stripes)
        self._prefix = cast("Prefix", session.folder)
        self._made: set[bytes] = set()
        # Those that no request is writing. Stores make writers of one key wait for each other.
        self._spares: deque[bytes] | None = None

    def locate(self, offset: int) -> tuple[int, int]:
        return divmod(offset, self.stripe_bytes)

    def read(self, target: memoryview, offset: int, keep: bool) -> None:
        stripe, start = self.locate(offset)
        if (count := self._prefix.read(self._prefix.open(self._name(stripe)), target, start, keep)) < len(target):
            raise short(start + count, self.stripe_bytes)

    def write(self, data: memoryview, offset: int) -> None:
        name = self._name(offset // self.stripe_bytes) if self._spares is None else self._spares.popleft()
        self._made.add(name)
        self._prefix.put(name, data)
        if self._spares is not None:
            self._spares.append(name)

    @contextlib.contextmanager
    def rewriting(self, request_bytes: int) -> Iterator[int]:
        count = min(_MOST_SPARE_OBJECTS, self.most_stripes * self.stripe_bytes // request_bytes)
        self._spares = deque(self._name(number, b"spare") for number in range(count))
        yield count
        written, self._spares = self._made.intersection(self._spares), None
        with self._session.named(-1, "emptied"), ThreadPoolExecutor(MOST_FILES) as threads:
            list(threads.map(self._prefix.remove, written))
        self._made -= written

    def on_name(self, operation: int, name: bytes) -> None:
        if operation == CREATING:
            self._prefix.put(name, memoryview(b""))
        elif operation == DELETING:
            self._prefix.remove(name)
        elif not self._prefix.version(name):
            raise FileNotFoundError

    def close(self) -> Iterator[bytes]:
        yield from self._made


def volume_of(session: Session, rank: int, stripe_bytes: int, most_stripes: int) -> Volume:
    return (StripedFiles if session.target.backend.is_mounted else Objects)(session, rank, stripe_bytes, most_stripes)

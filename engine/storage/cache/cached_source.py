"""Any back end's folder, read through the node-local cache."""

import errno
import hashlib
import os
from typing import Any

from feedbench.engine.storage import posix
from feedbench.engine.storage.base import Folder, Source
from feedbench.engine.storage.cache.shared_cache import Cache
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import Meter
from feedbench.workloads.errors import Damaged


class Cached(Source[int]):
    """For one reader. An open file is a pinned shard."""

    def __init__(self, cache: Cache, folder: Folder[Any], path: str, buffer: memoryview, meter: Meter) -> None:
        self._cache, self._folder, self._path, self._buffer, self._meter = cache, folder, path.encode(), buffer, meter

    def open(self, name: bytes) -> int:
        # Asked each time, so that a file that has changed has another key.
        if (version := self._folder.version(name)) is None:
            raise FileNotFoundError(errno.ENOENT, "there is no such file")
        identity = b"%b/%b\0%d %b" % (self._path, name, version.size, version.stamp.encode())
        key, fetched = hashlib.blake2b(identity, digest_size=16).hexdigest(), False

        def fetch(fd: int) -> None:
            nonlocal fetched
            fetched = True
            self._copy(name, version.size, fd)

        fd, evicted = self._cache.obtain(key, version.size, fetch, self._meter.advancing)
        self._meter.add(counter_page.MISSES if fetched else counter_page.HITS, 1)
        self._meter.add(counter_page.EVICTED_BYTES, evicted)
        return fd

    def close(self, file: int) -> None:
        os.close(file)

    def size(self, file: int, then_reading: int = 0) -> int:
        return os.fstat(file).st_size

    def read(self, file: int, target: memoryview, offset: int, keep: bool) -> int:
        return os.preadv(file, (target,), offset)

    def _copy(self, name: bytes, size: int, fd: int) -> None:
        original, done = self._folder.open(name), 0
        try:
            self._folder.evict(original)
            while done < size:
                target = self._buffer[: posix.round_up(size - done, self._folder.alignment)]
                count = self._folder.read(original, target, done, keep=True)
                if not count or done + count > size:
                    raise Damaged("changed while it was being fetched")
                try:
                    posix.write(fd, self._buffer[:count])
                except OSError as error:
                    raise OSError(
                        error.errno, f"the cache in {self._cache.folder} cannot take it: {error.strerror}"
                    ) from None
                done += count
                self._meter.add(counter_page.FETCHED_BYTES, count)
                self._meter.advancing()
        finally:
            self._folder.close(original)

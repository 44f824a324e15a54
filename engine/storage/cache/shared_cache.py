"""A node-local cache that any number of processes share: reserve, fetch, and publish by rename.

A reader holds a shared lock on its shard, and a fetcher an exclusive one on its part. Both die with the process.
"""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Callable
from pathlib import Path

from feedbench.engine.storage.cache import cache_folder, cache_ledger
from feedbench.engine.storage.cache.cache_folder import FIXED_BYTES, PARTS, ROOT, SHARDS, USERS, remove_unless_held
from feedbench.engine.storage.cache.cache_ledger import Ledger
from feedbench.engine.system import procfs
from feedbench.workloads.errors import Refusal

_NO_ROOM_S = 60
# In one eviction, so that none takes long.
_MOST_SPARED = 64
_LONGEST_PAUSE_S = 0.02


class Cache:
    def __init__(self, folder: str, limit_bytes: int) -> None:
        self.folder, self._root, self._room = folder, Path(folder, ROOT), limit_bytes - FIXED_BYTES
        self._shards, self._parts = f"{self._root}/{SHARDS}/", f"{self._root}/{PARTS}/"
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for path in (self._root, self._root / SHARDS, self._root / PARTS):
                path.mkdir(0o700, exist_ok=True)
            self._ledger = Ledger(self._root)
            with self._ledger.locked():
                self._join(limit_bytes)
        except OSError as error:
            raise Refusal(f"Cannot use the cache in {folder}: {error.strerror}.") from None

    def pin(self, key: str) -> int | None:
        """Open a shard, which then stays until it is closed."""
        try:
            fd = os.open(self._shards + key, os.O_RDONLY)
        except FileNotFoundError:
            return None
        fcntl.flock(fd, fcntl.LOCK_SH)
        # It may have been evicted between those two calls.
        if not os.fstat(fd).st_nlink:
            os.close(fd)
            return None
        os.utime(fd)
        return fd

    def obtain(self, key: str, size: int, fetch: Callable[[int], None], waiting: Callable[[], None]) -> tuple[int, int]:
        """Like `pin`, after this process or another has fetched it. Also returns the bytes evicted for it."""
        if (charge := cache_folder.charge(size)) > self._room:
            raise OSError(errno.EFBIG, f"it is larger than the cache in {self.folder}. Raise --cache-size")
        pause_s, evicted, roomless_s = 0.0002, 0, 0.0
        while (fd := self.pin(key)) is None:
            with self._ledger.locked():
                if os.path.exists(self._shards + key):
                    continue
                # A part that nobody holds was left by a dead fetcher.
                if ours := remove_unless_held(self._parts + key) is not None:
                    self._ledger.remove(key)
                    evicted += self._evict(self._room - charge)
                    fd = self._reserve(key, charge) if self._ledger.used_bytes + charge <= self._room else None
            if fd is not None:
                self._fill(key, fd, fetch)
                break
            if (roomless_s := roomless_s + pause_s if ours else 0) > _NO_ROOM_S:
                raise OSError(
                    errno.ENOBUFS,
                    f"the cache has had no room for {_NO_ROOM_S} s. Raise --cache-size",
                )
            waiting()
            time.sleep(pause_s := min(_LONGEST_PAUSE_S, 2 * pause_s))
        return fd, evicted

    def _join(self, limit_bytes: int) -> None:
        self._users_fd = os.open(self._root / USERS, os.O_RDWR | os.O_CREAT, 0o600)
        boot = (procfs.read("/proc/sys/kernel/random/boot_id") or b"unknown").strip()
        try:
            fcntl.flock(self._users_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if (other := cache_folder.limit_of(self._root)) != limit_bytes:
                raise Refusal(
                    f"The cache in {self.folder} is in use with another limit. Give --cache-size {other}."
                ) from None
        else:
            # Nothing is synced, so after a crash of the machine nothing can be trusted.
            if (
                not os.pread(self._users_fd, 100, 0).startswith(boot)
                or not (self._root / cache_ledger.FILES[0]).exists()
            ):
                _empty(self._root, in_use=False)
            os.pwrite(self._users_fd, b"%b %d" % (boot, limit_bytes) + b" " * 20, 0)
        fcntl.flock(self._users_fd, fcntl.LOCK_SH)
        self._ledger.connect()
        for entry in cache_folder.entries(self._root, PARTS):
            if remove_unless_held(entry.path) is not None:
                self._ledger.remove(entry.name)
        self._evict(self._room)

    def _reserve(self, key: str, charge: int) -> int:
        self._ledger.add(key, charge, time.time_ns())
        fd = os.open(self._parts + key, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(fd, fcntl.LOCK_EX)
        return fd

    def _fill(self, key: str, fd: int, fetch: Callable[[int], None]) -> None:
        try:
            fetch(fd)
            # So that only a later use counts as one.
            os.utime(fd, (0, 0))
            # Under the lock, because for a moment the change of lock leaves the file unheld.
            with self._ledger.locked():
                os.rename(self._parts + key, self._shards + key)
                fcntl.flock(fd, fcntl.LOCK_SH)
        except BaseException:
            os.ftruncate(fd, 0)
            os.close(fd)
            raise

    def _evict(self, down_to: int) -> int:
        """Make room. The oldest shards go first, but one that was used since it was queued gets another turn."""
        evicted, spared, held = 0, set[str](), set[str]()
        while self._ledger.used_bytes > down_to and (oldest := self._ledger.oldest()) and oldest[0] not in held:
            key, queued_ns = oldest
            shard, part = self._shards + key, self._parts + key
            if key not in spared and len(spared) < _MOST_SPARED and _used_ns(shard) > queued_ns:
                spared.add(key)
            elif (size := remove_unless_held(shard)) is None or remove_unless_held(part) is None:
                held.add(key)
            else:
                self._ledger.remove(key)
                evicted += size
                continue
            self._ledger.requeue(key, time.time_ns())
        return evicted


def clear(folder: str) -> tuple[int, int]:
    """Empty the cache, and return the bytes removed and the shards that are in use and stay."""
    root = Path(folder, ROOT)
    with Ledger(root).locked(), open(root / USERS, "ab") as users:
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return _empty(root, in_use=True)
        return _empty(root, in_use=False)


def _empty(root: Path, in_use: bool) -> tuple[int, int]:
    """Remove the shards that nobody holds. In a cache that is in use, their rows stay until they are evicted."""
    removed = held = 0
    for entry in cache_folder.entries(root, SHARDS, PARTS):
        size = remove_unless_held(entry.path)
        removed, held = removed + (size or 0), held + (size is None)
    for name in () if in_use else cache_ledger.FILES:
        (root / name).unlink(missing_ok=True)
    return removed, held


def _used_ns(path: str) -> int:
    with contextlib.suppress(FileNotFoundError):
        return os.stat(path).st_mtime_ns
    return 0

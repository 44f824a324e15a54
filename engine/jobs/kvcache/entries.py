"""A rank's folder of entries. Each is written and read with upstream's calls, but through small reused buffers."""

import contextlib
import math
import os
import re
from array import array
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from feedbench.engine.io.problems import named
from feedbench.engine.io.reader import Reader
from feedbench.engine.io.writer import Writer, Writing, headed
from feedbench.engine.jobs.kvcache import own_entries
from feedbench.engine.jobs.kvcache.group import EntryGroup
from feedbench.engine.jobs.kvcache.own_entries import HEADER_BYTES
from feedbench.engine.jobs.kvcache.preflight import READ_BUFFER_BYTES, UPLOAD_PARTS, WRITE_BUFFER_BYTES, lock_of
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World
from feedbench.engine.system import linux, mounts
from feedbench.engine.telemetry import counter_page
from feedbench.workloads.content import BUFFER_BYTES, SMALL_BUFFER_BYTES
from feedbench.workloads.keys import key as mixed

_MOST_NAMES = 100_000
# Only this host's ranks fill one of these.
_LOCAL = (*mounts.ON_A_DEVICE, *mounts.IN_MEMORY, "zfs")


class Worker(NamedTuple):
    """What one thread moves entries with. The two share a meter."""

    reader: Reader
    writer: Writer


class Entries:
    def __init__(self, link: Link, group: EntryGroup, rank: int, threads: int, writers: int) -> None:
        self._link, self._group, self._rank, self._backend = link, group, rank, group.target.backend
        self._store, self._path = link.store(), group.rank_folder(rank)
        with named(self._path, "written"):
            self._store.make_folder(self._path)
        self.session = link.session(self._path, parts=UPLOAD_PARTS)
        # A scattered read touches only a little of its buffer.
        self._request_bytes = BUFFER_BYTES if self.session.fold_bytes else _share(READ_BUFFER_BYTES, threads)
        # The page cache gathers small writes. Where there is none, storage gets large ones.
        gathered = self._backend.has_page_cache and not group.target.direct
        block_bytes = SMALL_BUFFER_BYTES if gathered else _share(WRITE_BUFFER_BYTES, writers)
        self._writing = Writing(group.random_seed, block_bytes, syncs=True, reserves=True, all_or_nothing=True)
        self.workers = list(map(self._worker_of, self.session.readers(threads, self._request_bytes)))
        # The times that the rules call the device's: a read from its open to its last byte, and a write's fsync.
        self.read_s, self.sync_s = array("d"), array("d")

    @contextlib.contextmanager
    def in_use(self, world: World) -> Iterator[None]:
        """Hold the rank's folder. Outside the rules' divisions, remove its entries afterwards, also after a stop."""
        with named(self._path, "written"), linux.sigterm_raised(), contextlib.ExitStack() as hold:
            if self._backend.has_locks:
                hold.enter_context(lock_of(self._group, self._rank).held())
            # Nobody removes an entry until every rank has its folder to itself.
            world.sync()
            if world.leads:
                self._clear_other_folders()
            try:
                yield
            finally:
                if self._group.removes_its_files:
                    self.clear()
        self._store.remove_if_empty(self._path)

    def uncounted_worker(self) -> Worker:
        """Return one for a transfer that is no part of the run's load, and so of none of its figures."""
        return self._worker_of(self.session.reader(self._request_bytes, meter=counter_page.private_meter()))

    def _worker_of(self, reader: Reader) -> Worker:
        return Worker(reader, self.session.writer(self._writing, reader.meter))

    def clear(self) -> None:
        # Removing a terabyte can be as long and as silent as flushing one.
        self._link.page.enter(counter_page.FLUSHING)
        with named(self._path, "emptied"):
            own_entries.remove_from(self._store, self._path)
        self.session.resume()
        self.read_s, self.sync_s = array("d"), array("d")

    def usual_capacity_bytes(self) -> float:
        if not self._backend.is_mounted or not (room := os.statvfs(self._path)).f_blocks:
            return self._group.usual_capacity_bytes(math.inf)
        sharers = self._link.ranks_here if self._group.target.file_system in _LOCAL else self._group.ranks
        return self._group.usual_capacity_bytes(room.f_bavail * room.f_frsize / sharers)

    def state(self) -> int:
        """Return the rank's state for the probe."""
        if any(worker.writer.is_syncing for worker in self.workers):
            return counter_page.FLUSHING
        busy = any(worker.reader.meter.slot[counter_page.SINCE] for worker in self.workers)
        return counter_page.IO_WAIT if busy else counter_page.RESTING

    def read(self, worker: Worker, key: int, payload_bytes: int) -> None:
        reader, name, size = worker.reader, self._group.entry_name(key).encode(), HEADER_BYTES + payload_bytes
        with self.session.working(reader.meter, key):
            if self._backend.has_page_cache:
                self.session.size(name)
                reader.close(reader.open_cold(name))
            started, fd = monotonic(), reader.open(name)
            try:
                reader.read(fd, 0, size, size)
                self.read_s.append(monotonic() - started)
            finally:
                reader.close(fd)

    def write(self, worker: Worker, key: int, payload_bytes: int) -> None:
        writer, name, size = worker.writer, self._group.entry_name(key).encode(), HEADER_BYTES + payload_bytes
        with self.session.working(writer.meter, key, "written"):
            writer.write(name, size, mixed(self._rank, key), headed(own_entries.header(payload_bytes), size))
        if writer.last_sync_s is not None:
            self.sync_s.append(writer.last_sync_s)

    def remove(self, worker: Worker, key: int) -> None:
        with self.session.working(worker.writer.meter, key, "removed"):
            self.session.remove(key)

    def _clear_other_folders(self) -> None:
        """Remove the entries that an earlier run with more ranks has left, which no capacity would count."""
        self._link.page.enter(counter_page.FLUSHING)
        for name in self._store.first_names(self._group.folder, _MOST_NAMES):
            if (match := re.fullmatch(r"rank_(\d+)", name)) and int(match[1]) >= self._group.ranks:
                with contextlib.suppress(NotADirectoryError, PermissionError):
                    own_entries.remove_from(self._store, folder := f"{self._group.folder}/{name}")
                    self._store.remove_if_empty(folder)


def _share(total_bytes: int, users: int) -> int:
    """Return a power of two, from 256 KiB to 4 MiB."""
    return max(SMALL_BUFFER_BYTES, min(BUFFER_BYTES, 1 << (total_bytes // users).bit_length() - 1))

"""A rank's folder of entries. Each is written and read with upstream's calls, but through small reused buffers."""

import contextlib
import math
import os
import re
from array import array
from collections.abc import Generator, Iterator
from queue import Empty, SimpleQueue
from time import monotonic

from feedbench.engine.jobs.kvcache import own_entries
from feedbench.engine.jobs.kvcache.own_entries import HEADER_BYTES
from feedbench.engine.jobs.kvcache.plan import EntryPlan
from feedbench.engine.jobs.kvcache.preflight import READ_BUFFER_BYTES, UPLOAD_PARTS, WRITE_BUFFER_BYTES, lock_of
from feedbench.engine.rank import HAS_C_READS
from feedbench.engine.rank.link import FileProblem, Link
from feedbench.engine.rank.reader import RangeReader
from feedbench.engine.rank.world import World
from feedbench.engine.storage import backend_of, posix
from feedbench.engine.system import linux, mounts
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import Meter
from feedbench.workloads.content import BUFFER_BYTES, SMALL_BUFFER_BYTES, Content
from feedbench.workloads.errors import Damaged
from feedbench.workloads.keys import key as mixed
from feedbench.workloads.units import MIB

# A read can be given up after each stretch of this size.
_STRETCH_BYTES = 16 * MIB
_MOST_NAMES = 100_000
# Only this host's ranks fill one of these.
_LOCAL = (*mounts.ON_A_DEVICE, *mounts.IN_MEMORY, "zfs")


class Abandoned(Exception):
    """The trial is over, and waits no longer for this transfer."""


class Entries:
    def __init__(self, link: Link, plan: EntryPlan, rank: int, threads: int, writers: int) -> None:
        self._link, self._plan, self._rank, self._backend = link, plan, rank, backend_of(plan.folder)
        self._store, self._path = link.store(UPLOAD_PARTS), plan.rank_folder(rank)
        with self._named(self._path, "written"):
            self._store.make_folder(self._path)
            self._folder = self._store.folder(self._path)
        fold_bytes = self._folder.fold_bytes if isinstance(self._folder, posix.PosixFolder) else 0
        engine = "obstore" if not self._backend.is_mounted else "threads" if HAS_C_READS else "python"
        link.page.note_engine(engine, scatters=bool(fold_bytes))
        # A scattered read touches only a little of its buffer.
        each = BUFFER_BYTES if fold_bytes else _share(READ_BUFFER_BYTES, threads)
        self._buffer_shape, self._native = (each, fold_bytes or each), engine == "threads"
        self.readers = [self._new_reader(link.page.new_meter()) for _ in range(threads)]
        # The page cache gathers small writes. Where there is none, storage gets large ones.
        gathered = self._backend.has_page_cache and not plan.direct
        self._block_bytes = SMALL_BUFFER_BYTES if gathered else _share(WRITE_BUFFER_BYTES, writers)
        self._contents: SimpleQueue[Content] = SimpleQueue()
        self._syncing: set[int] = set()
        self.abandoning = False
        # The times that the rules call the device's: a read from its open to its last byte, and a write's fsync.
        self.read_s, self.sync_s = array("d"), array("d")

    @contextlib.contextmanager
    def in_use(self, world: World) -> Iterator[None]:
        """Hold the rank's folder. Outside the rules' divisions, remove its entries afterwards, also after a stop."""
        with self._named(self._path, "written"), linux.sigterm_raised(), contextlib.ExitStack() as hold:
            if self._backend.has_locks:
                hold.enter_context(lock_of(self._plan, self._rank).held())
            # Nobody removes an entry until every rank has its folder to itself.
            world.sync()
            if world.leads:
                self._clear_other_folders()
            try:
                yield
            finally:
                if self._plan.removes_its_files:
                    self.clear()
        self._store.remove_if_empty(self._path)

    def uncounted_reader(self) -> RangeReader:
        """Return one for a transfer that is no part of the run's load, and so of none of its figures."""
        return self._new_reader(counter_page.private_meter())

    def _new_reader(self, meter: Meter) -> RangeReader:
        return RangeReader(self._folder, meter, posix.aligned_buffer(*self._buffer_shape), self._native)

    def clear(self) -> None:
        # Removing a terabyte can be as long and as silent as flushing one.
        self._link.page.enter(counter_page.FLUSHING)
        with self._named(self._path, "emptied"):
            own_entries.remove_from(self._store, self._path)
        self.abandoning, self.read_s, self.sync_s = False, array("d"), array("d")

    def usual_capacity_bytes(self) -> float:
        if not self._backend.is_mounted or not (room := os.statvfs(self._path)).f_blocks:
            return self._plan.usual_capacity_bytes(math.inf)
        sharers = self._link.ranks_here if self._plan.file_system in _LOCAL else self._plan.ranks
        return self._plan.usual_capacity_bytes(room.f_bavail * room.f_frsize / sharers)

    def state(self) -> int:
        """Return the rank's state for the probe. An fsync of gigabytes may be long and silent."""
        if self._syncing:
            return counter_page.FLUSHING
        busy = any(reader.meter.slot[counter_page.SINCE] for reader in self.readers)
        return counter_page.IO_WAIT if busy else counter_page.RESTING

    def read(self, reader: RangeReader, key: int, payload_bytes: int) -> None:
        name, size = self._plan.entry_name(key).encode(), HEADER_BYTES + payload_bytes
        with self._working(reader.meter, key, "read"):
            if self._backend.has_page_cache:
                self._folder.version(name)
                reader.close(reader.open_cold(name))
            started, fd = monotonic(), reader.open(name)
            try:
                for start in range(0, size, _STRETCH_BYTES):
                    self._go_on()
                    reader.read(fd, start, min(size, start + _STRETCH_BYTES), size)
                self.read_s.append(monotonic() - started)
            finally:
                reader.close(fd)

    def write(self, meter: Meter, key: int, payload_bytes: int) -> None:
        with self._working(meter, key, "written"), contextlib.closing(self._blocks(key, payload_bytes)) as blocks:
            (self._upload if self._backend.uploads else self._write_file)(
                meter, key, HEADER_BYTES + payload_bytes, blocks
            )

    def remove(self, meter: Meter, key: int) -> None:
        with self._working(meter, key, "removed"):
            self._store.remove(self._plan.file_path(self._rank, key))

    def _clear_other_folders(self) -> None:
        """An earlier run with more ranks may have left entries, which no capacity would count."""
        self._link.page.enter(counter_page.FLUSHING)
        for name in self._store.first_names(self._plan.folder, _MOST_NAMES):
            if (match := re.fullmatch(r"rank_(\d+)", name)) and int(match[1]) >= self._plan.ranks:
                with contextlib.suppress(NotADirectoryError, PermissionError):
                    own_entries.remove_from(self._store, folder := f"{self._plan.folder}/{name}")
                    self._store.remove_if_empty(folder)

    def _write_file(self, meter: Meter, key: int, size: int, blocks: Iterator[memoryview]) -> None:
        self._link.page.note_engine("python")
        direct = self._plan.direct
        fd = os.open(
            self._plan.file_path(self._rank, key), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_DIRECT * direct, 0o666
        )
        meter.lap(counter_page.OPEN)
        try:
            for nth, block in enumerate(blocks):
                meter.resume()
                posix.write(fd, block, self._plan.direct_alignment if direct else 1)
                meter.returned(counter_page.WRITTEN_BYTES, len(block))
                # The header comes first, so that whatever is left of the file can be known as ours.
                if not nth and size > len(block):
                    linux.reserve(fd, size)
                if self.abandoning:
                    break
            # One that is given up is synced too, so that all bytes which were counted have reached the storage.
            meter.resume()
            started = monotonic()
            self._syncing.add(key)
            os.fsync(fd)
            self._syncing.remove(key)
            meter.lap(counter_page.SYNC)
            self.sync_s.append(monotonic() - started)
            self._go_on()
        except (OSError, Abandoned):
            with contextlib.suppress(OSError):
                os.unlink(self._plan.file_path(self._rank, key))
            raise
        finally:
            meter.resume()
            os.close(fd)
            meter.lap(counter_page.CLOSE)

    def _upload(self, meter: Meter, key: int, size: int, blocks: Iterator[memoryview]) -> None:
        with self._folder.create(self._plan.entry_name(key).encode(), size) as write:
            for block in blocks:
                self._go_on()
                write(block)
                meter.advancing()
        # Only an object that the server has taken counts.
        meter.returned(counter_page.WRITTEN_BYTES, size)

    def _blocks(self, key: int, payload_bytes: int) -> Generator[memoryview, None, None]:
        try:
            content = self._contents.get_nowait()
        except Empty:
            content = Content(self._plan.random_seed, self._block_bytes)
        size = HEADER_BYTES + payload_bytes
        try:
            for offset in range(0, size, self._block_bytes):
                block = content.block(mixed(self._rank, key, offset), min(self._block_bytes, size - offset))
                if not offset:
                    block[:HEADER_BYTES] = own_entries.header(payload_bytes)
                yield block
        finally:
            self._contents.put(content)

    def _go_on(self) -> None:
        if self.abandoning:
            raise Abandoned

    @contextlib.contextmanager
    def _working(self, meter: Meter, key: int, verb: str) -> Iterator[None]:
        meter.claim()
        meter.begin(key)
        try:
            with self._named(self._plan.file_path(self._rank, key), verb):
                yield
        finally:
            meter.end()

    @contextlib.contextmanager
    def _named(self, path: str, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, Damaged) as error:
            raise FileProblem(path, error, verb) from None


def _share(total_bytes: int, users: int) -> int:
    """Return a power of two, from 256 KiB to 4 MiB."""
    return max(SMALL_BUFFER_BYTES, min(BUFFER_BYTES, 1 << (total_bytes // users).bit_length() - 1))

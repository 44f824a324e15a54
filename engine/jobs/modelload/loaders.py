"""Read a model as each kind of real loader does, but into small buffers that are used again."""

import contextlib
import mmap
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from feedbench.engine.io.mapping import Mapped
from feedbench.engine.io.queues import Lane, ThreadQueue
from feedbench.engine.io.reader import FileEntry
from feedbench.engine.io.session import Session
from feedbench.engine.jobs.modelload import methods
from feedbench.engine.jobs.modelload.group import ModelLoadGroup
from feedbench.engine.rank.link import Link
from feedbench.engine.storage.posix import round_up
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import private_meter
from feedbench.workloads.units import MIB
from feedbench.workloads.weights import safetensors

# A loader asks for a whole file, or 16 MiB, in one call. The kernel's read-ahead makes the same requests of this.
_BUFFERED_BYTES = 2 * MIB


class Loader:
    def __init__(self, link: Link, group: ModelLoadGroup, rank: int) -> None:
        self._link, self._group, self._place = link, group, rank % group.workload.tensor_parallel
        self._files: list[FileEntry] = [(n, name.encode(), 0, size) for n, (name, size) in enumerate(group.files)]
        self._open = cache(self._new_session)
        self._session = self._open(False)
        self._reader = self._session.reader(_BUFFERED_BYTES)
        self._prefetch_session = session = self._new_session(False)
        lanes = methods.PREFETCH_LANES * ("prefetch" in group.workload.methods)
        self._prefetchers = [session.reader(_BUFFERED_BYTES, meter=private_meter()) for _ in range(lanes)]

    def evict(self) -> float:
        """Evict every file from the page cache, and return the percentage of them that stayed."""
        return 100 * sum(not self._session.evict(number) for number, *_ in self._files) / len(self._files)

    @contextlib.contextmanager
    def loaded(self, method: str) -> Iterator[None]:
        """Load the model, and yield at the moment that the rank has its tensors."""
        with contextlib.ExitStack() as afterwards:
            if method == "prefetch":
                afterwards.enter_context(self._prefetching())
            if method in ("mmap", "prefetch"):
                self._map()
            elif method == "read":
                self._read_whole()
            else:
                self._stream(direct=method == "direct")
            yield

    def _new_session(self, direct: bool) -> Session:
        # Only the start of a method is cold. After that, a host's ranks share its page cache as real ones do.
        target = replace(self._group.target, evicts=False, direct=direct)
        return self._link.session(self._group.folder, target=target)

    def _read_whole(self) -> None:
        self._reader.claim()
        for file in self._files:
            self._link.page.enter(counter_page.IO_WAIT)
            self._reader.read_files([file])
            self._link.page.enter(counter_page.RESTING)
            # The real loader holds the file's bytes and then its tensors, and on fast storage that is most of its time.
            _fill_new_memory(2 * file[-1])

    def _map(self) -> None:
        """Copy this rank's part of each tensor out of a mapping, in the order of their names, as vLLM does."""
        for number, name, _, size in self._files:
            with self._session.working(self._reader.meter, number), Mapped(self._reader, name) as file:
                header = safetensors.read_header(size, file.read)
                for tensor in sorted(header.tensors):
                    part = self._group.division.slice_of(tensor, header.tensors[tensor], self._place)
                    file.copy(header.data_start + part.start, part.length, part.stripes, part.stride)

    @contextlib.contextmanager
    def _prefetching(self) -> Iterator[None]:
        """Read this rank's share of the files in the background. The bytes count when they are copied, and not here."""
        session, own = self._prefetch_session, self._files[self._place :: self._group.workload.tensor_parallel]
        session.resume()
        queue = ThreadQueue(session, (Lane(reader.claim, reader.read_files) for reader in self._prefetchers))
        queue.submit(own)
        yield
        session.stop()
        queue.stop()

    def _stream(self, direct: bool) -> None:
        """Read the headers, and then give each of many lanes one stretch of the tensors."""
        ranges, sharers = list(map(self._data_of, self._files)), self._group.workload.tensor_parallel
        lanes, request_bytes = methods.lanes_of(direct, self._group.target.backend.is_mounted)
        if direct:
            # Its ranks read the model once between them, and pass it on over the GPUs' own links.
            ranges = _divided(ranges, sharers)[self._place]
        tasks = _divided(ranges, lanes, request_bytes if direct else 1)
        queue = self._open(direct).file_queue(lanes, request_bytes, request_bytes, None, None)
        for task in filter(None, tasks):
            queue.submit(task, len(task))
        queue.wait(sum(map(len, tasks)))
        queue.stop()

    def _data_of(self, entry: FileEntry) -> FileEntry:
        (number, name, _, size), reader = entry, self._reader
        with self._session.working(reader.meter, number), contextlib.ExitStack() as cleanup:
            cleanup.callback(reader.close, fd := reader.open(name))
            reader.forget()
            return number, name, safetensors.read_header(size, partial(reader.fetch, fd, size)).data_start, size


def _divided(ranges: list[FileEntry], count: int, unit: int = 1) -> list[list[FileEntry]]:
    """Divide ranges of files into so many stretches, as equal as cuts at offsets of whole units allow."""
    total, passed = sum(end - start for _, _, start, end in ranges), 0
    stretches: list[list[FileEntry]] = [[] for _ in range(count)]
    for number, name, start, end in ranges:
        into = (total * nth // count - passed for nth in range(count + 1))
        cuts = [start if bytes_in <= 0 else min(end, round_up(start + bytes_in, unit)) for bytes_in in into]
        for stretch, (first, last) in zip(stretches, pairwise(cuts), strict=True):
            stretch += [(number, name, first, last)] * (first < last)
        passed += end - start
    return stretches


def _fill_new_memory(size: int) -> None:
    """Take as long as it does to fill this much new memory, which the kernel has to clear page by page."""
    with mmap.mmap(-1, _BUFFERED_BYTES, mmap.MAP_PRIVATE) as memory:
        for _ in range(0, size, _BUFFERED_BYTES):
            np.frombuffer(memory, np.uint8).fill(1)
            memory.madvise(mmap.MADV_DONTNEED)

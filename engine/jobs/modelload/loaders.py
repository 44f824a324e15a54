"""Read a model as each kind of real loader does, but into small buffers that are used again."""

import contextlib
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from feedbench.engine.io.mapping import Mapped
from feedbench.engine.io.queues import Lane, ThreadQueue
from feedbench.engine.io.reader import FileEntry
from feedbench.engine.io.session import Session
from feedbench.engine.jobs.modelload import methods
from feedbench.engine.jobs.modelload.group import ModelLoadGroup
from feedbench.engine.rank.link import Link
from feedbench.engine.telemetry.counter_page import private_meter
from feedbench.workloads.units import MIB
from feedbench.workloads.weights import safetensors

# A loader asks for a whole file, or 16 MiB, in one call. The kernel's read-ahead makes the same requests of this.
_BUFFERED_BYTES = 2 * MIB


class Loader:
    def __init__(self, link: Link, group: ModelLoadGroup, rank: int) -> None:
        self._link, self._group, self._place = link, group, rank % group.workload.tensor_parallel
        self._files: list[FileEntry] = [(n, name.encode(), 0, size) for n, (name, size) in enumerate(group.files)]
        self._session = self._open()
        self._reader = self._session.reader(_BUFFERED_BYTES)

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
                self._reader.claim()
                self._reader.read_files(self._files)
            else:
                self._stream(direct=method == "direct")
            yield

    def _open(self, direct: bool = False) -> Session:
        # Only the start of a method is cold. After that, a host's ranks share its page cache as real ones do.
        target = replace(self._group.target, evicts=False, direct=direct)
        return self._link.session(self._group.folder, target=target)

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
        session, own = self._open(), self._files[self._place :: self._group.workload.tensor_parallel]
        readers = (session.reader(_BUFFERED_BYTES, meter=private_meter()) for _ in own[: methods.PREFETCH_LANES])
        queue = ThreadQueue(session, (Lane(reader.claim, reader.read_files) for reader in readers))
        queue.submit(own)
        yield
        session.stop()
        queue.stop()

    def _stream(self, direct: bool) -> None:
        """Read the headers, and then give each of many lanes one stretch of the tensors."""
        ranges = list(map(self._data_of, self._files))
        if direct:
            # Its ranks read the model once between them, and pass it on over the GPUs' own links.
            ranges = _cut(ranges, self._group.workload.tensor_parallel)[self._place]
        mounted = self._group.target.backend.is_mounted
        lanes = methods.STREAM_LANES if mounted else methods.OBJECT_LANES
        request_bytes = methods.STREAM_BYTES if mounted else methods.OBJECT_BYTES
        queue = self._open(direct).file_queue(lanes, request_bytes, request_bytes, None, None)
        stretches = list(filter(None, _cut(ranges, lanes)))
        for stretch in stretches:
            queue.submit(stretch, len(stretch))
        queue.wait(sum(map(len, stretches)))
        queue.stop()

    def _data_of(self, entry: FileEntry) -> FileEntry:
        (number, name, _, size), reader = entry, self._reader
        with self._session.working(reader.meter, number), contextlib.ExitStack() as cleanup:
            cleanup.callback(reader.close, fd := reader.open(name))
            reader.forget()
            return number, name, safetensors.read_header(size, partial(reader.fetch, fd, size)).data_start, size


def _cut(ranges: list[FileEntry], count: int) -> list[list[FileEntry]]:
    """Cut ranges of files into so many stretches of equal length."""
    total, passed = sum(end - start for _, _, start, end in ranges), 0
    stretches: list[list[FileEntry]] = [[] for _ in range(count)]
    for number, name, start, end in ranges:
        for nth, stretch in enumerate(stretches):
            first, last = (min(end, max(start, start + total * each // count - passed)) for each in (nth, nth + 1))
            stretch += [(number, name, first, last)] * (first < last)
        passed += end - start
    return stretches

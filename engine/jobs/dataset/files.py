"""A dataset, as all of a rank's readers share it: where each file is, and what it should hold."""

from collections.abc import Iterable
from itertools import repeat

from feedbench.engine.io.queues import Queue
from feedbench.engine.io.reader import FileEntry, Inspect, Reader
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.reading import checks_framing, wanted_engine
from feedbench.engine.rank.link import Link
from feedbench.engine.telemetry.counter_page import Meter
from feedbench.workloads.formats import format_of
from feedbench.workloads.formats.base import Extents, Read
from feedbench.workloads.index import Index


class Files:
    def __init__(self, link: Link, group: DatasetGroup, looks: bool = False) -> None:
        self.group, self.names, self.manifest = group, group.names, group.manifest
        self._layout = group.layout
        self.format = format_of(group.workload.dataset, group.manifest)
        self.inspect: Inspect | None = self.format.check if checks_framing(group) else None
        # Our files of one size are laid out alike. So one footer is parsed, and the others get the same requests.
        self.common_footer: tuple[Extents, list[tuple[int, int]]] | None = None
        engine, target = ("python", group.target.unscattered) if looks else (wanted_engine(group), group.target)
        self.session = link.session(self.names.train, engine, target=target)
        dataset = group.workload.dataset
        self._usual_bytes = min(group.request_bytes, dataset.record_bytes * dataset.num_samples_per_file)

    def reader(self, meter: Meter | None = None) -> Reader:
        return self.session.reader(self.group.request_bytes, self._usual_bytes, meter)

    def queue(self, lanes: int) -> Queue[FileEntry]:
        largest_bytes = self.manifest.file_bytes if self.manifest else None
        return self.session.file_queue(lanes, self.group.request_bytes, self._usual_bytes, largest_bytes, self.inspect)

    def entries(self, indices: list[int]) -> list[FileEntry]:
        sizes: Iterable[int] = repeat((self.manifest.file_bytes or 0) if self.manifest else 0)
        if self.manifest and not self.manifest.file_bytes:
            sizes = map(self.format.size, indices)
        return list(zip(indices, self._layout.names(indices), repeat(0), sizes, strict=False))

    def extents(self, index: int, size: int, read: Read) -> Extents:
        requests = []

        def noted(offset: int, count: int) -> bytes | bytearray:
            requests.append((offset, count))
            return read(offset, count)

        extents = self.format.extents(size, noted)
        if self.manifest and size == self.manifest.file_bytes:
            self.common_footer = extents, requests
        return extents


class _IndexedFiles(Files):
    names: Index

    def entries(self, indices: list[int]) -> list[FileEntry]:
        return [(index, *self.names.entry(index)) for index in indices]

    def extents(self, index: int, size: int, read: Read) -> Extents:
        return Extents([0, self.format.dataset.num_samples_per_file], list(self.names.entry(index)[1:]))


def files_of(link: Link, group: DatasetGroup) -> Files:
    return _IndexedFiles(link, group) if group.index else Files(link, group)

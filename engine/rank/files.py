"""A dataset, as all of a rank's readers share it: where each file is, and what it should hold."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

from feedbench.engine.rank import io_engine
from feedbench.engine.rank.link import FileProblem, Link
from feedbench.engine.storage.base import Source
from feedbench.engine.storage.posix import PosixFolder, aligned_buffer
from feedbench.engine.telemetry.counter_page import Meter
from feedbench.workloads.formats import format_of
from feedbench.workloads.formats.base import Extents, Read
from feedbench.workloads.index import Index
from feedbench.workloads.plan import DatasetPlan

# A file's index, its name, and where its data begins and ends. An end of 0 is the file's own.
FileEntry = tuple[int, bytes, int, int]


class Files:
    def __init__(self, link: Link, plan: DatasetPlan) -> None:
        self.plan, self.names, self.manifest = plan, plan.names, plan.manifest
        self._layout = plan.layout
        self.format = format_of(plan.workload.dataset, plan.manifest)
        self.checks_framing, self.engine = io_engine.checks_framing(plan), io_engine.choose(plan)
        # Our files of one size are laid out alike. So one footer is parsed, and the others get the same requests.
        self.common_footer: tuple[Extents, list[tuple[int, int]]] | None = None
        self.store = link.store()
        try:
            self.folder = folder = self.store.folder(self.names.train)
        except OSError as error:
            raise FileProblem(self.names.train, error) from None
        dataset, fold_bytes = plan.workload.dataset, folder.fold_bytes if isinstance(folder, PosixFolder) else 0
        usual_request = min(plan.request_bytes, dataset.record_bytes * dataset.num_samples_per_file)
        # How much of a buffer a request usually fills.
        self.touched_bytes = fold_bytes or usual_request
        link.page.note_engine(self.engine, scatters=0 < 2 * fold_bytes < usual_request and not plan.cache_dir)
        self._cache = None
        if plan.cache_dir and plan.cache_bytes:
            from feedbench.engine.storage.cache.shared_cache import Cache

            self._cache = Cache(plan.cache_dir, plan.cache_bytes)

    def source(self, meter: Meter) -> Source[Any]:
        """For one reader."""
        if not self._cache:
            return self.folder
        from feedbench.engine.storage.cache.cached_source import Cached

        return Cached(self._cache, self.folder, self.names.train, self.new_buffer(), meter)

    def new_buffer(self) -> memoryview:
        return aligned_buffer(self.plan.request_bytes, self.touched_bytes)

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


def files_of(link: Link, plan: DatasetPlan) -> Files:
    return _IndexedFiles(link, plan) if plan.index else Files(link, plan)

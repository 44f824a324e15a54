"""Writing a dataset. Each rank takes every n-th file, and leaves alone those that are already whole."""

import contextlib
import os
from itertools import chain
from pathlib import Path, PurePath
from time import monotonic

from feedbench.engine.jobs.datagen.claim import Claim, ObjectClaim, not_ours
from feedbench.engine.rank.link import FileProblem, Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.base import Store
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads import layout, manifest
from feedbench.workloads.content import BUFFER_BYTES, SMALL_BUFFER_BYTES, Content
from feedbench.workloads.errors import Refusal
from feedbench.workloads.formats import format_of
from feedbench.workloads.plan import DatasetPlan


def main(link: Link, plan: DatasetPlan) -> None:
    take_part(link, plan, _generate)


def _generate(link: Link, world: World, plan: DatasetPlan) -> Finished:
    try:
        # One rank makes the folders. All at once is a storm that some file systems answer with errors.
        store = link.store()
        claim = None if world.rank else _claim(store, plan)
        world.sync()
        if world.leads and world.rank:
            # NFS remembers that preflight found no such folder. Trying to make it asks the server again.
            _make_afresh(plan)
        world.sync()
        writer = _Writer(link, store, plan)
        started, cpu_s = monotonic(), link.cpu_s()
        link.page.enter(counter_page.RUNNING)
        written = 0
        for index in range(world.rank, plan.workload.dataset.num_files_train, world.size):
            written += writer.ensure(index)
            link.page.words[counter_page.STEP] += 1
        link.page.enter(counter_page.FLUSHING)
        writer.flush()
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
        if claim:
            claim.complete()
    except OSError as error:
        raise FileProblem(error.filename or plan.folder, error, "written") from None
    return link.finished(monotonic() - started, cpu_s=link.cpu_s() - cpu_s, files=written)


def _claim(store: Store, plan: DatasetPlan) -> Claim | ObjectClaim:
    assert plan.manifest
    if not backend_of(plan.folder).has_locks:
        return ObjectClaim(store, plan.folder, plan.manifest)
    claim, subfolders = Claim(Path(plan.folder), plan.manifest), plan.layout.subfolders
    nested = (f"{layout.TRAIN}/{layout.subfolder(number, subfolders)}" for number in range(subfolders))
    index = [layout.INDEX] if plan.workload.dataset.format == "tfrecord" else []
    for name in chain([layout.TRAIN], layout.EMPTY_FOLDERS, index, nested):
        store.make_folder(f"{plan.folder}/{name}")
    return claim


def _make_afresh(plan: DatasetPlan) -> None:
    train = PurePath(plan.layout.train)
    for folder in (*reversed(train.parents), train) if backend_of(plan.folder).is_mounted else ():
        with contextlib.suppress(OSError):
            os.mkdir(folder)


class _Enough(Exception):
    """Ends the generation of a file of which only the start is wanted."""


class _Writer:
    def __init__(self, link: Link, store: Store, plan: DatasetPlan) -> None:
        workload = plan.workload
        self._store, self._layout, self._uploads = store, plan.layout, backend_of(plan.folder).uploads
        self._folder = store.folder(self._layout.train)
        # Otherwise no file is there, and asking would double the requests.
        self._resumes = plan.resumes
        # After a crash of the machine, a file that was being written can hold zeros.
        self._zeros_are_ours = plan.resumes and store.size(f"{plan.folder}/{manifest.COMPLETE}") is None
        self._format = format_of(workload.dataset, plan.manifest)
        # The page cache gathers small writes. Where there is none, storage gets large ones.
        gathered = backend_of(plan.folder).has_page_cache and not plan.direct
        self._content = Content(workload.dataset.seed, SMALL_BUFFER_BYTES if gathered else BUFFER_BYTES)
        self._words = link.page.words
        self._meter = link.page.new_meter()
        self._meter.claim()
        link.page.note_engine("obstore" if self._uploads else "python")

    def flush(self) -> None:
        self._meter.resume()
        self._folder.flush()
        if not self._uploads:
            self._meter.lap(counter_page.SYNC)

    def ensure(self, index: int) -> bool:
        """True if the file had to be written. It is written in order, so its size tells whether it is whole."""
        name, size = self._layout.name(index), self._format.size(index)
        self._meter.begin(index)
        try:
            found = self._folder.version(name) if self._resumes else None
            if lacking := not found or found.size != size:
                if found and found.size and (found.size > size or not self._begins_as_ours(index, size)):
                    raise Refusal(not_ours(self._layout.path(index)))
                self._write(index, name, size)
            else:
                self._words[counter_page.SKIPPED_BYTES] += size
        except OSError as error:
            raise FileProblem(self._layout.path(index), error, "written") from None
        if text := self._format.index_text(index):
            path = self._layout.index_path(index)
            if lacking or self._store.size(path) != len(text):
                if self._resumes and not text.startswith((self._store.load(path, len(text) + 1) or b"").rstrip(b"\0")):
                    raise Refusal(not_ours(path))
                self._store.save(path, text)
        self._meter.end()
        return lacking

    def _begins_as_ours(self, index: int, size: int) -> bool:
        """Whether a short file is the start of the one that we would write."""
        there = self._store.load(self._layout.path(index), SMALL_BUFFER_BYTES) or b""
        ours = bytearray()

        def sink(data: memoryview) -> None:
            ours.extend(data[:SMALL_BUFFER_BYTES])
            raise _Enough

        with contextlib.suppress(_Enough):
            self._content.begin(index, size, sink)
            self._format.write(index, self._content)
            self._content.end()
        return ours.startswith(there.rstrip(b"\0") if self._zeros_are_ours else there)

    def _write(self, index: int, name: bytes, size: int) -> None:
        meter = self._meter
        meter.resume()
        with self._folder.create(name, size) as write:

            def to_file(data: memoryview) -> None:
                meter.resume()
                write(data)
                meter.returned(counter_page.WRITTEN_BYTES, len(data))

            def to_upload(data: memoryview) -> None:
                write(data)
                meter.uploading(len(data))

            if not self._uploads:
                meter.lap(counter_page.OPEN)
            self._content.begin(index, size, to_upload if self._uploads else to_file)
            self._format.write(index, self._content)
            self._content.end()
        if self._uploads:
            meter.returned(counter_page.WRITTEN_BYTES, 0)
        else:
            meter.lap(counter_page.CLOSE)

"""Writing a dataset. Each rank takes every n-th file, and leaves alone those that are already whole."""

import contextlib
import os
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from time import monotonic

from feedbench.engine.io.problems import FileProblem
from feedbench.engine.io.writer import Writing
from feedbench.engine.jobs.datagen.claim import Claim, ObjectClaim, not_ours
from feedbench.engine.jobs.datagen.group import DatagenGroup
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.storage.base import Store
from feedbench.engine.system import mounts
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads import layout, manifest
from feedbench.workloads.content import BUFFER_BYTES, SMALL_BUFFER_BYTES, Content
from feedbench.workloads.errors import Refusal
from feedbench.workloads.formats import format_of

# Like FUSE, these get only the written pages from a syncfs, and are never told to make them stable.
_DEAF_TO_SYNCFS = ("cifs", "smb3", "9p")


def main(link: Link, group: DatagenGroup) -> None:
    take_part(link, group, _generate)


def _generate(link: Link, world: World, group: DatagenGroup) -> Finished:
    try:
        # One rank makes the folders. All at once is a storm that some file systems answer with errors.
        store = link.store()
        claim = None if world.rank else _claim(store, group)
        world.sync()
        if world.leads and world.rank:
            # NFS remembers that preflight found no such folder. Trying to make it asks the server again.
            _make_afresh(group)
        world.sync()
        generator = _Generator(link, group)
        started, cpu_s = monotonic(), link.cpu_s()
        link.page.enter(counter_page.RUNNING)
        written = 0
        for index in range(world.rank, group.workload.dataset.num_files_train, world.size):
            written += generator.ensure(index)
            link.page.words[counter_page.STEP] += 1
        link.page.enter(counter_page.FLUSHING)
        generator.writer.flush()
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
        if claim:
            claim.complete()
    except OSError as error:
        raise FileProblem(error.filename or group.folder, error, "written") from None
    return link.finished(monotonic() - started, cpu_s=link.cpu_s() - cpu_s, files=written)


def _claim(store: Store, group: DatagenGroup) -> Claim | ObjectClaim:
    assert group.manifest
    if not group.target.backend.has_locks:
        return ObjectClaim(store, group.folder, group.manifest)
    claim, subfolders = Claim(Path(group.folder), group.manifest), group.layout.subfolders
    nested = (f"{layout.TRAIN}/{layout.subfolder(number, subfolders)}" for number in range(subfolders))
    index = [layout.INDEX] if group.workload.dataset.format == "tfrecord" else []
    for name in chain([layout.TRAIN], layout.EMPTY_FOLDERS, index, nested):
        store.make_folder(f"{group.folder}/{name}")
    return claim


def _make_afresh(group: DatagenGroup) -> None:
    train = PurePath(group.layout.train)
    for folder in (*reversed(train.parents), train) if group.target.backend.is_mounted else ():
        with contextlib.suppress(OSError):
            os.mkdir(folder)


class _Enough(Exception):
    """Ends the generation of a file of which only the start is wanted."""


class _Generator:
    def __init__(self, link: Link, group: DatagenGroup) -> None:
        workload, file_system, self._layout = group.workload, group.target.file_system, group.layout
        self._session = link.session(self._layout.train)
        self._store = store = self._session.store
        syncs_each_file = mounts.is_fuse(file_system) or file_system in _DEAF_TO_SYNCFS
        # Otherwise no file is there, and asking would double the requests.
        self._resumes = group.resumes
        # After a crash of the machine, a file that was being written can hold zeros.
        self._zeros_are_ours = group.resumes and store.size(f"{group.folder}/{manifest.COMPLETE}") is None
        self._format = format_of(workload.dataset, group.manifest)
        # A Parquet footer takes a fifth of a second to encode, which is not the storage's time.
        self._format.size(0)
        # The page cache gathers small writes. Where there is none, storage gets large ones.
        gathered = group.target.backend.has_page_cache and not group.target.direct
        self._seed, request_bytes = workload.dataset.seed, SMALL_BUFFER_BYTES if gathered else BUFFER_BYTES
        self.writer = self._session.writer(Writing(self._seed, request_bytes, replaces=True, syncs=syncs_each_file))
        self._words = link.page.words
        self._meter = self.writer.meter
        self._meter.claim()

    def ensure(self, index: int) -> bool:
        """Write a file unless it is whole, and say whether it had to be. It is written in order, so its size tells."""
        name, size = self._layout.name(index), self._format.size(index)
        self._meter.begin(index)
        try:
            found = self._session.size(name) if self._resumes else None
            if lacking := found != size:
                if found and (found > size or not self._begins_as_ours(index, size)):
                    raise Refusal(not_ours(self._layout.path(index)))
                written = self.writer.write(name, size, index, partial(self._format.write, index))
                assert written == size, "a format wrote another size than it announced"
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
        """Say whether a short file is the start of the one that we would write."""
        there = self._store.load(self._layout.path(index), SMALL_BUFFER_BYTES) or b""
        ours, content = bytearray(), Content(self._seed, SMALL_BUFFER_BYTES)

        def sink(data: memoryview) -> None:
            ours.extend(data)
            raise _Enough

        with contextlib.suppress(_Enough):
            content.begin(index, size, sink)
            self._format.write(index, content)
            content.end()
        return ours.startswith(there.rstrip(b"\0") if self._zeros_are_ours else there)

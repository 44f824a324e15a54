"""Checking a dataset. Ours is generated again and compared, byte for byte; another's can only show its framing."""

import itertools
from time import monotonic

import numpy as np

from feedbench.engine.io.problems import FileProblem
from feedbench.engine.jobs.dataset import eviction
from feedbench.engine.jobs.dataset.files import Files
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.ranges import OpenFile, RangeReader
from feedbench.engine.jobs.dataset.schedule import Part
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads.content import Content
from feedbench.workloads.errors import Damaged

_PROBLEMS_NAMED = 20


def main(link: Link, group: DatasetGroup) -> None:
    take_part(link, group, _verify)


def _verify(link: Link, world: World, group: DatasetGroup) -> Finished:
    checker = _Checker(link, group)
    indices = range(world.rank, group.workload.dataset.num_files_train, world.size)
    stuck_percent = eviction.prepare(link, group, indices)
    CacheDropper(link, world).drop()
    link.wait_for_start()
    world.sync()
    started, cpu_s, before = monotonic(), link.cpu_s(), link.fetched()
    link.page.enter(counter_page.RUNNING)
    problems: list[str] = []
    count = files = 0
    # In a mix it goes round them again, unless it has found damage.
    for index in itertools.cycle(indices) if group.mixing else indices:
        if link.is_over() or (count and files >= len(indices)):
            break
        files += 1
        try:
            checker.check(index)
        except FileProblem as problem:
            count += 1
            if count <= _PROBLEMS_NAMED:
                problems.append(str(problem))
        link.page.words[counter_page.STEP] += 1
    checker.reader.meter.end()
    wall_s, cpu_s = monotonic() - started, link.cpu_s() - cpu_s
    return link.finished(
        wall_s,
        cpu_s=cpu_s,
        fetched_bytes=link.fetched(before),
        stuck_percent=stuck_percent,
        files=min(files, len(indices)),
        problem_count=count,
        problems=problems,
    )


class _Checker:
    def __init__(self, link: Link, group: DatasetGroup) -> None:
        self._dataset = group.workload.dataset
        self._files = Files(link, group, looks=bool(group.manifest))
        self._layout = group.layout
        self._content = Content(self._dataset.seed)
        self.reader = self._files.reader()
        self.reader.meter.claim()

    def check(self, index: int) -> None:
        if not self._files.manifest:
            self._read_through(index)
            return
        path = self._layout.path(index)
        try:
            self._compare(index)
            if text := self._files.format.index_text(index):
                path = self._layout.index_path(index)
                if (found := self._files.session.store.load(path)) != text:
                    raise Damaged("is missing" if found is None else "has changed")
        except (OSError, Damaged) as error:
            raise FileProblem(path, error) from None

    def _read_through(self, index: int) -> None:
        whole = Part(index, 0, self._dataset.num_samples_per_file)
        file = OpenFile(whole)
        try:
            RangeReader(self._files, self.reader).read_range(file, whole)
        finally:
            file.close()

    def _compare(self, index: int) -> None:
        files, size, offset = self._files, self._files.format.size(index), 0
        self.reader.meter.begin(index)
        self.reader.forget()
        fd = self.reader.open_cold(self._layout.name(index))

        def sink(expected: memoryview) -> None:
            nonlocal offset
            for piece in self.reader.pieces(fd, offset, offset + len(expected), size):
                different = np.frombuffer(piece, np.uint8) != np.frombuffer(expected[: len(piece)], np.uint8)
                if different.any():
                    raise Damaged(f"has changed, first at byte {offset + int(different.argmax()):,}")
                expected = expected[len(piece) :]
                offset += len(piece)

        try:
            if (found := self.reader.source.size(fd)) > size:
                raise Damaged(f"has changed: it has {found:,} bytes, not {size:,}")
            self._content.begin(index, size, sink)
            files.format.write(index, self._content)
            self._content.end()
        finally:
            self.reader.close(fd)

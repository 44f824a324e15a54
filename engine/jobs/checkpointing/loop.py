"""Writing and reading checkpoints. Each rank streams its own files through a few fixed buffers."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from time import monotonic, sleep

from feedbench.engine.io.problems import FileProblem
from feedbench.engine.io.session import Session
from feedbench.engine.io.writer import Writing, headed
from feedbench.engine.jobs.checkpointing import own_files
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.checkpointing.messages import Checkpointed
from feedbench.engine.jobs.checkpointing.preflight import lock_of, upload_parts
from feedbench.engine.jobs.checkpointing.reader import CheckpointReader
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part, turns
from feedbench.engine.storage.base import Store
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads import stamps
from feedbench.workloads.checkpoint import MARK
from feedbench.workloads.content import BUFFER_BYTES
from feedbench.workloads.formats.base import Out
from feedbench.workloads.keys import key


def main(link: Link, group: CheckpointGroup) -> None:
    take_part(link, group, _under_lock)


def _under_lock(link: Link, world: World, group: CheckpointGroup) -> Finished:
    with contextlib.ExitStack() as hold:
        if not world.rank and group.target.backend.has_locks:
            try:
                hold.enter_context(lock_of(group).held())
            except OSError as error:
                raise FileProblem(error.filename or group.folder, error, "written") from None
        finished = _write_and_read(link, world, group)
        # The lock is for all ranks, and others may be slower.
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
    return finished


def _write_and_read(link: Link, world: World, group: CheckpointGroup) -> Finished:
    writes = group.workload.checkpoint.num_checkpoints_write
    _prepare(link, world, link.store(), group)
    opened = partial(link.session, group.folder, parts=upload_parts(link.ranks_here), target=group.target.unscattered)
    # Python reads, because it checks the stamps. A side that is not needed would add its engine to the result.
    writer = _CheckpointWriter(opened("threads"), group, link.is_over) if writes else None
    reader = CheckpointReader(opened("python"), group, link.is_over) if group.steps > writes else None
    link.wait_for_start()
    started, cpu_s, fetched = monotonic(), link.cpu_s(), 0
    for done, turn in enumerate(turns(link, world, group.steps, group.step_s)):
        if done and not turn:
            _prepare(link, world, link.store(), group)
        if writer and turn < writes:
            link.report(_checkpoint(link, world, group, turn + 1, writer.write, saving=True))
            continue
        assert reader
        if turn == writes:
            CacheDropper(link, world).drop()
        number, before = turn - writes + 1, link.fetched()
        read = _checkpoint(link, world, group, number, reader.read, saving=False)
        read.unchecked_files, fetched = reader.unchecked_files(number), fetched + (link.fetched(before) or 0)
        link.report(read)
    counted = None if link.fetched() is None else fetched
    return link.finished(monotonic() - started, cpu_s=link.cpu_s() - cpu_s, fetched_bytes=counted)


def _prepare(link: Link, world: World, store: Store, group: CheckpointGroup) -> None:
    """Remove earlier checkpoints and make the folders. Nobody removes a file until all have found only our own."""
    numbers = range(1, group.workload.checkpoint.num_checkpoints_write + 1)
    paths = [path for number in numbers for path, _ in group.paths(world.rank, number)]
    try:
        earlier = [path for path in paths if own_files.replaceable_bytes(store, path) is not None]
        world.sync()
        # Removing terabytes can be as long and as silent as flushing them.
        link.page.enter(counter_page.FLUSHING)
        for path in earlier:
            store.remove(path)
        # The first rank makes the folders, and then one of each host, in case that has a disk of its own.
        for turn in (not world.rank, world.leads):
            for folder in {group.folder, *map(os.path.dirname, paths)} if turn and paths else ():
                store.make_folder(folder)
            world.sync()
    except OSError as error:
        raise FileProblem(error.filename, error, "written") from None


def _checkpoint(
    link: Link, world: World, group: CheckpointGroup, number: int, move: Callable[[int, str, int], None], saving: bool
) -> Checkpointed:
    """Write or read one checkpoint as DLIO times it: after a sleep and a sync, each rank on its own clock."""
    files = group.paths(world.rank, number)
    link.page.enter(counter_page.COMPUTING)
    sleep(group.step_s)
    link.page.enter(counter_page.SYNC_WAIT)
    world.sync()
    counter = counter_page.WRITTEN_BYTES if saving else counter_page.READ_BYTES
    before, started = link.page.total(counter), monotonic()
    with link.burst("write" if saving else "read"):
        for file, (path, size) in enumerate(files, (number - 1) * len(files)):
            link.page.enter(counter_page.IO_WAIT)
            move(file, path, size)
            if link.is_over():
                break
    link.page.words[counter_page.STEP] += 1
    seconds, moved = monotonic() - started, link.page.total(counter) - before
    return Checkpointed(saving, seconds, moved, partial=moved < sum(size for _, size in files))


class _CheckpointWriter:
    def __init__(self, session: Session, group: CheckpointGroup, is_over: Callable[[], bool]) -> None:
        self._session, self._group, self._is_over = session, group, is_over
        syncs = group.workload.checkpoint.fsync
        self._writer = session.writer(Writing(group.random_seed, BUFFER_BYTES, syncs=syncs, streams=True))

    def write(self, file: int, path: str, size: int) -> None:
        name, index = self._group.name_of(path), key(int.from_bytes(os.fsencode(path)[-64:]) % (2**61 - 1), file)
        stamp = stamps.of_file(stamps.run_number(self._group.random_seed), name)
        with self._session.working(self._writer.meter, file, "written"):
            self._writer.write(name.encode(), size, index, partial(self._lay, size), stamp)

    def _lay(self, size: int, out: Out) -> None:
        # Only a mix can be over before the file is, and has to look at the clock after each request.
        each = BUFFER_BYTES if self._group.mixing else size
        headed(MARK, min(each, size))(out)
        for offset in range(each, size, each):
            if self._is_over():
                break
            out.skip(min(each, size - offset))

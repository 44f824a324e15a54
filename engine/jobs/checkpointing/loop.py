"""Writing and reading checkpoints. Each rank streams its own files through a few fixed buffers."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic, sleep

from feedbench.engine.jobs.checkpointing import own_files
from feedbench.engine.jobs.checkpointing.messages import Checkpointed
from feedbench.engine.jobs.checkpointing.plan import CheckpointPlan
from feedbench.engine.jobs.checkpointing.preflight import lock_of, upload_parts
from feedbench.engine.jobs.checkpointing.reader import CHUNK_BYTES, CheckpointReader
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import FileProblem, Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.storage import backend_of, posix
from feedbench.engine.storage.base import Store
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads import stamps
from feedbench.workloads.checkpoint import MARK
from feedbench.workloads.content import BUFFER_BYTES, Content
from feedbench.workloads.errors import Damaged
from feedbench.workloads.keys import key


def main(link: Link, plan: CheckpointPlan) -> None:
    take_part(link, plan, _under_lock)


def _under_lock(link: Link, world: World, plan: CheckpointPlan) -> Finished:
    with contextlib.ExitStack() as hold:
        if not world.rank and backend_of(plan.folder).has_locks:
            try:
                hold.enter_context(lock_of(plan).held())
            except OSError as error:
                raise FileProblem(error.filename or plan.folder, error, "written") from None
        finished = _write_and_read(link, world, plan)
        # The lock is for all ranks, and others may be slower.
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
    return finished


def _write_and_read(link: Link, world: World, plan: CheckpointPlan) -> Finished:
    counts = plan.workload.checkpoint
    store = link.store(upload_parts(link.ranks_here))
    _prepare(link, world, store, plan)
    writer = _Uploader(link, store, plan) if backend_of(plan.folder).uploads else _CheckpointWriter(link, plan)
    reader = CheckpointReader(link, store, plan)
    started, cpu_s = monotonic(), link.cpu_s()
    for number in range(1, counts.num_checkpoints_write + 1):
        link.report(_checkpoint(link, world, plan, number, writer.write, saving=True))
    if counts.num_checkpoints_read:
        CacheDropper(link, world).drop()
    before = link.fetched()
    for number in range(1, counts.num_checkpoints_read + 1):
        done = _checkpoint(link, world, plan, number, reader.read, saving=False)
        done.unchecked_files = reader.unchecked_files(number)
        link.report(done)
    return link.finished(monotonic() - started, cpu_s=link.cpu_s() - cpu_s, fetched_bytes=link.fetched(before))


def _prepare(link: Link, world: World, store: Store, plan: CheckpointPlan) -> None:
    """Before any clock: nobody removes a file until every rank has found only our own."""
    numbers = range(1, plan.workload.checkpoint.num_checkpoints_write + 1)
    paths = [path for number in numbers for path, _ in plan.paths(world.rank, number)]
    try:
        earlier = [path for path in paths if own_files.replaceable_bytes(store, path) is not None]
        world.sync()
        # Removing terabytes can be as long and as silent as flushing them.
        link.page.enter(counter_page.FLUSHING)
        for path in earlier:
            store.remove(path)
        # The first rank makes the folders, and then one of each host, in case that has a disk of its own.
        for turn in (not world.rank, world.leads):
            for folder in {plan.folder, *map(os.path.dirname, paths)} if turn and paths else ():
                store.make_folder(folder)
            world.sync()
    except OSError as error:
        raise FileProblem(error.filename, error, "written") from None


def _checkpoint(
    link: Link, world: World, plan: CheckpointPlan, number: int, move: Callable[[int, str, int], None], saving: bool
) -> Checkpointed:
    """DLIO's timing: sleep, sync, and then each rank stops its own clock when its own files are done."""
    files = plan.paths(world.rank, number)
    link.page.enter(counter_page.COMPUTING)
    sleep(plan.step_s)
    link.page.enter(counter_page.SYNC_WAIT)
    world.sync()
    counter = counter_page.WRITTEN_BYTES if saving else counter_page.READ_BYTES
    before, started = link.page.total(counter), monotonic()
    for file, (path, size) in enumerate(files, (number - 1) * len(files)):
        link.page.enter(counter_page.IO_WAIT)
        try:
            move(file, path, size)
        except (OSError, Damaged) as error:
            raise FileProblem(path, error, "written" if saving else "read") from None
    link.page.words[counter_page.STEP] += 1
    return Checkpointed(saving, number, monotonic() - started, link.page.total(counter) - before)


def _blocks(
    plan: CheckpointPlan, contents: list[Content], file: int, path: str, size: int
) -> Iterator[tuple[int, memoryview]]:
    """Yield a file's offsets and its bytes, from each of `contents` in turn."""
    own, run = int.from_bytes(os.fsencode(path)[-64:]) % (2**61 - 1), stamps.run_number(plan.random_seed)
    for nth, offset in enumerate(range(0, size, BUFFER_BYTES)):
        block = contents[nth % len(contents)].block(key(own, file, nth), min(BUFFER_BYTES, size - offset))
        stamps.put(block, run, plan.name_of(path), offset)
        if not offset:
            block[: len(MARK)] = MARK[: len(block)]
        yield offset, block


class _Uploader:
    def __init__(self, link: Link, store: Store, plan: CheckpointPlan) -> None:
        self._page, self._store, self._plan, self._content = link.page, store, plan, Content(plan.random_seed)
        self._meter = link.page.new_meter()
        self._meter.claim()

    def write(self, file: int, path: str, size: int) -> None:
        self._page.note_engine("obstore")
        self._meter.begin(file)
        folder, _, name = path.rpartition("/")
        with self._store.folder(folder).create(name.encode(), size) as write:
            for _, block in _blocks(self._plan, [self._content], file, path, size):
                write(block)
                self._meter.uploading(len(block))
            self._page.enter(counter_page.FLUSHING)
        self._meter.returned(counter_page.WRITTEN_BYTES, 0)
        self._meter.end()


class _CheckpointWriter:
    """One thread writes in order while this one fills the other buffer."""

    def __init__(self, link: Link, plan: CheckpointPlan) -> None:
        self._page, self._plan = link.page, plan
        self._contents = [Content(plan.random_seed) for _ in range(2)]
        self._meter = link.page.new_meter()
        self._thread = ThreadPoolExecutor(1, "writer", self._meter.claim)

    def write(self, file: int, path: str, size: int) -> None:
        self._page.note_engine("python")
        self._meter.begin(file)
        fd = self._thread.submit(self._open, path).result()
        pending: Future[None] | None = None
        for offset, block in _blocks(self._plan, self._contents, file, path, size):
            if pending:
                pending.result()
            pending = self._thread.submit(self._write_block, fd, offset, block)
        if pending:
            pending.result()
        self._page.enter(counter_page.FLUSHING)
        self._thread.submit(self._close, fd).result()
        self._meter.end()

    def _open(self, path: str) -> int:
        self._meter.resume()
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | (os.O_DIRECT if self._plan.direct else 0), 0o666)
        self._meter.lap(counter_page.OPEN)
        return fd

    def _write_block(self, fd: int, offset: int, block: memoryview) -> None:
        self._meter.resume()
        posix.write(fd, block, self._plan.direct_alignment if self._plan.direct else 1)
        if (end := offset + len(block)) % CHUNK_BYTES == 0 and not self._plan.direct:
            # This starts the last chunk on its way, and drops those before it that have arrived.
            start = max(0, end - 8 * CHUNK_BYTES)
            os.posix_fadvise(fd, start, end - start, os.POSIX_FADV_DONTNEED)
        self._meter.returned(counter_page.WRITTEN_BYTES, len(block))

    def _close(self, fd: int) -> None:
        if self._plan.workload.checkpoint.fsync:
            self._meter.resume()
            os.fsync(fd)
            self._meter.lap(counter_page.SYNC)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        self._meter.resume()
        os.close(fd)
        self._meter.lap(counter_page.CLOSE)

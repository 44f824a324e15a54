"""Read a rank's checkpoint files, and check the stamps in them."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

from feedbench.engine.jobs.checkpointing.plan import CheckpointPlan
from feedbench.engine.rank.io_engine import short
from feedbench.engine.rank.link import FileProblem, Link
from feedbench.engine.rank.reader import RangeReader
from feedbench.engine.storage import backend_of, posix
from feedbench.engine.storage.base import Store
from feedbench.engine.telemetry.counter_page import Meter
from feedbench.workloads import stamps
from feedbench.workloads.content import BUFFER_BYTES
from feedbench.workloads.errors import Damaged
from feedbench.workloads.units import MIB

# Both as in DLIO 3.0: each chunk is handed to the storage and dropped from the cache, and four readers share a file.
CHUNK_BYTES = 32 * MIB
_READERS = 4


class CheckpointReader:
    def __init__(self, link: Link, store: Store, plan: CheckpointPlan) -> None:
        self._plan, self._page, self._source = plan, link.page, store.folder(plan.folder)
        self._lanes = [self._lane(link.page.new_meter()) for _ in range(_READERS)]
        # Of the checkpoint that is being read.
        self._seen: dict[str, stamps.Seen] = {}

    def read(self, file: int, path: str, size: int) -> None:
        self._page.note_engine("python" if backend_of(path).is_mounted else "obstore")
        work = [
            thread.submit(self._read_part, reader, file, path, size, nth)
            for nth, (reader, thread) in enumerate(self._lanes)
        ]
        whole = self._seen[path] = stamps.Seen(self._plan.name_of(path))
        for part in work:
            whole.merge(part.result())

    def unchecked_files(self, number: int) -> int:
        """Judge the checkpoint that has just been read. Return how many of its files have no stamps, or raise."""
        plan, seen, self._seen = self._plan, self._seen, {}
        # A rank's files of one checkpoint are all from one run, which is this one if it wrote them.
        run = stamps.run_number(plan.random_seed) if number <= plan.workload.checkpoint.num_checkpoints_write else None
        # Twice, so that a file with no stamps is held to a later one that has them.
        for path in (*seen, *seen):
            try:
                run = seen[path].run(run)
            except Damaged as error:
                raise FileProblem(path, error, "read") from None
        return 0 if run else len(seen)

    def _lane(self, meter: Meter) -> tuple[RangeReader, ThreadPoolExecutor]:
        reader = RangeReader(self._source, meter, posix.aligned_buffer(BUFFER_BYTES, BUFFER_BYTES), native=False)
        return reader, ThreadPoolExecutor(1, "reader", meter.claim)

    def _read_part(self, reader: RangeReader, file: int, path: str, size: int, nth: int) -> stamps.Seen:
        """Read a quarter of a file through a descriptor of its own, so that the kernel sees one stream on each."""
        seen = stamps.Seen(name := self._plan.name_of(path))
        reader.meter.begin(file)
        reader.forget()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(reader.close, fd := reader.open(name.encode()))
            advise = os.posix_fadvise if backend_of(path).has_page_cache else lambda *_: None
            # DLIO 2.0's archives are a little larger than their tensors, and are read whole.
            if (found := self._source.size(fd)) < size:
                raise short(found, size)
            share = -(-found // _READERS // BUFFER_BYTES) * BUFFER_BYTES
            advise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)
            offset, stop = nth * share, min(found, (nth + 1) * share)
            if offset < stop:
                self._source.evict(fd, offset, stop)
            for start in range(offset, stop, CHUNK_BYTES):
                for piece in reader.pieces(fd, start, min(stop, start + CHUNK_BYTES), found):
                    seen.add(piece, offset)
                    offset += len(piece)
                    reader.meter.leave_out()
                # Or hundreds of GB would push all else out of the cache, and every read would wait for a page.
                advise(fd, start, offset - start, os.POSIX_FADV_DONTNEED)
        reader.meter.end()
        return seen

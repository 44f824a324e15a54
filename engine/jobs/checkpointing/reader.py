"""Read a rank's checkpoint files, and check the stamps in them."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from feedbench.engine.io.problems import FileProblem, short
from feedbench.engine.io.queues import Lane, ThreadQueue
from feedbench.engine.io.reader import Reader
from feedbench.engine.io.session import Session
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.storage.posix import Access
from feedbench.workloads import stamps
from feedbench.workloads.content import BUFFER_BYTES
from feedbench.workloads.errors import Damaged

# As in DLIO 3.0, four readers share a file.
_READERS = 4
# Stamps rule out scattering. Where the kernel only copies, a piece of this size stays in the CPU's cache instead.
_COPIED_BYTES = 1 << 19


class _Share(NamedTuple):
    """One reader's part of a file."""

    file: int
    name: str
    size: int
    nth: int
    seen: stamps.Seen


class CheckpointReader:
    def __init__(self, session: Session, group: CheckpointGroup, is_over: Callable[[], bool]) -> None:
        self._session, self._group, self._is_over = session, group, is_over
        piece_bytes = _COPIED_BYTES if Access.of(group.target).fold_bytes else BUFFER_BYTES
        readers = [session.reader(piece_bytes) for _ in range(_READERS)]
        self._queue = ThreadQueue(session, (Lane(each.claim, partial(self._read_share, each)) for each in readers))
        self._submitted = 0
        # Of the checkpoint that is being read.
        self._seen: dict[str, stamps.Seen] = {}

    def read(self, file: int, path: str, size: int) -> None:
        name = self._group.name_of(path)
        shares = [_Share(file, name, size, nth, stamps.Seen(name)) for nth in range(_READERS)]
        self._submitted += len(shares)
        self._queue.submit(shares)
        self._queue.wait(self._submitted)
        whole = self._seen[path] = stamps.Seen(name)
        for share in shares:
            whole.merge(share.seen)

    def unchecked_files(self, number: int) -> int:
        """Judge the checkpoint that has just been read. Return how many of its files have no stamps, or raise."""
        group, seen, self._seen = self._group, self._seen, {}
        # A rank's files of one checkpoint are all from one run, which is this one if it wrote them.
        run = (
            stamps.run_number(group.random_seed) if number <= group.workload.checkpoint.num_checkpoints_write else None
        )
        # Twice, so that a file with no stamps is held to a later one that has them.
        for path in (*seen, *seen):
            try:
                run = seen[path].run(run)
            except Damaged as error:
                raise FileProblem(path, error, "read") from None
        return 0 if run else len(seen)

    def _read_share(self, reader: Reader, task: list[_Share]) -> None:
        """Read a quarter of a file through a descriptor of its own, so that the kernel sees one stream on each."""
        [(file, name, size, nth, seen)] = task
        with self._session.working(reader.meter, file), contextlib.ExitStack() as cleanup:
            cleanup.callback(reader.close, fd := reader.open(name.encode()))
            # DLIO 2.0's archives are a little larger than their tensors, and are read whole.
            if (found := reader.source.size(fd)) < size:
                raise short(found, size)
            each = -(-found // _READERS // BUFFER_BYTES) * BUFFER_BYTES
            offset = nth * each
            for piece in reader.stream(fd, offset, min(found, offset + each), found):
                seen.add(piece, offset)
                offset += len(piece)
                if self._is_over():
                    break

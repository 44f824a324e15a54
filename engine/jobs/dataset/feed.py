"""Decide how far a training rank reads ahead, which is no further than DLIO would, and hand batches out in order."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Generic

from feedbench.engine.io.queues import Lane, Queue, ThreadQueue, Work
from feedbench.engine.io.reader import FileEntry
from feedbench.engine.jobs.dataset import schedule
from feedbench.engine.jobs.dataset.files import Files
from feedbench.engine.jobs.dataset.ranges import OpenFile, RangeReader
from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.dataset.schedule import Part

# Each read empties the CPU's caches, so names and sizes cost far less when several are worked out together.
_ENTRIES_AT_ONCE = 64


class Feed(ABC, Generic[Work]):
    def __init__(self, files: Files, queue: Queue[Work]) -> None:
        self._files, self._group, self._queue = files, files.group, queue
        reader, self._per_task = files.group.workload.reader, Reading(files.group).per_task
        self._batch, self._ahead = reader.batch_size, reader.batches_ahead
        # Samples are counted within an epoch, and requests over all epochs, as the queue counts them.
        self._issued = self._needed = self._submitted = 0

    def prepare(self, rank: int, epoch: int) -> None:
        """Get ready for an epoch. This reads nothing, because its clock has not started."""
        self._issued = 0
        self.end_at(self._group.most_steps)

    @abstractmethod
    def release(self, taken: int) -> None:
        """Let readers go on, now that `taken` batches have been handed out."""

    @abstractmethod
    def wait(self, step: int) -> None:
        """Return once the batch for `step`, counted from 0, has been read."""

    def end_at(self, steps: int) -> None:
        """Read for no more steps than these in this epoch."""
        self._needed = steps * self._batch

    def finish(self) -> None:
        """Wait for what was read past the epoch's last step."""
        self._queue.wait(self._submitted)

    def close(self) -> None:
        self._queue.stop()


class FileFeed(Feed[FileEntry]):
    """Each file is one sample, and one request of the queue."""

    def __init__(self, files: Files) -> None:
        super().__init__(files, files.queue(Reading(files.group).threads))

    def prepare(self, rank: int, epoch: int) -> None:
        super().prepare(rank, epoch)
        self._first = self._submitted
        self._entries = chain.from_iterable(self._in_blocks(schedule.whole_files(self._group, rank, epoch)))

    def release(self, taken: int) -> None:
        self._issue_until(min(self._needed, (taken + self._ahead) * self._batch))

    def wait(self, step: int) -> None:
        wanted = (step + 1) * self._batch
        self._issue_until(wanted)
        self._queue.wait(self._first + wanted)

    def _issue_until(self, count: int) -> None:
        if count > self._issued:
            self._queue.submit(list(islice(self._entries, count - self._issued)), self._per_task)
            self._issued, self._submitted = count, self._first + count

    def _in_blocks(self, indices: Iterator[int]) -> Iterator[list[FileEntry]]:
        while block := self._files.entries(list(islice(indices, _ENTRIES_AT_ONCE))):
            yield block


class RangeFeed(Feed[tuple[OpenFile, Part]]):
    """A request is a range of a file. That can hold many batches, so each reader may be one range ahead."""

    def __init__(self, files: Files) -> None:
        readers = [files.reader() for _ in range(Reading(files.group).threads)]
        lanes = (Lane(reader.claim, RangeReader(files, reader).read_ranges) for reader in readers)
        super().__init__(files, ThreadQueue(files.session, lanes))
        self._ranges_ahead = files.group.workload.reader.read_threads

    def prepare(self, rank: int, epoch: int) -> None:
        super().prepare(rank, epoch)
        self._open: dict[int, OpenFile] = {}
        self._ranges = schedule.ranges(self._group, rank, epoch, max(1, self._ranges_ahead), self._per_task)
        self._ready = 0
        # The sample at which each range ends: those not yet waited for, and those not yet used up.
        self._unread: deque[int] = deque()
        self._unused: deque[int] = deque()

    def release(self, taken: int) -> None:
        used, unused = taken * self._batch, self._unused
        while unused and unused[0] <= used:
            unused.popleft()
        bound = used + self._ahead * self._batch
        while self._issued < self._needed and (self._issued < bound or len(unused) < self._ranges_ahead):
            self._issue()

    def wait(self, step: int) -> None:
        wanted = (step + 1) * self._batch
        while self._issued < wanted:
            self._issue()
        while self._ready < wanted:
            self._ready = self._unread.popleft()
            self._queue.wait(self._submitted - len(self._unread))

    def finish(self) -> None:
        super().finish()
        # The epoch may have ended in the middle of these.
        for file in self._open.values():
            file.close()

    def _issue(self) -> None:
        samples, part = next(self._ranges)
        if samples.start == part.start:
            self._open[part.file] = OpenFile(part)
        file = self._open.pop(part.file) if samples.stop == part.stop else self._open[part.file]
        self._issued, self._submitted = self._issued + samples.stop - samples.start, self._submitted + 1
        self._unread.append(self._issued)
        self._unused.append(self._issued)
        self._queue.submit([(file, samples)])

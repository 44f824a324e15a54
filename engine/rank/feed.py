"""The read scheduler: hands tasks to reader threads, no further ahead than DLIO would, and batches out in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from queue import SimpleQueue

from feedbench.engine.rank.files import Files
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.reader import FileReader, OpenFile
from feedbench.engine.rank.reading import Reading
from feedbench.engine.system.linux import libc
from feedbench.workloads import schedule

Work = Callable[[FileReader], None]

# Each read empties the CPU's caches, so names and sizes cost far less when several are worked out together.
_ENTRIES_AT_ONCE = 32


class Feed:
    def __init__(self, link: Link, files: Files) -> None:
        self._link, self._files = link, files
        self._plan = plan = files.plan
        reader, reading = plan.workload.reader, Reading(plan)
        self._batch, self._ahead = reader.batch_size, reader.batches_ahead
        self.end_at(plan.most_steps)
        self._in_ranges, self._per_task = reading.in_ranges, reading.per_task
        # A range can hold many batches. Each reader may then be one range ahead.
        self._ranges_ahead = reader.read_threads if self._in_ranges else 0
        self._queue: SimpleQueue[tuple[Work, threading.Lock]] = SimpleQueue()
        for _ in range(reading.threads):
            worker = FileReader(files, link.page.new_meter())
            threading.Thread(target=self._serve, args=(worker,), name="reader", daemon=True).start()

    def prepare(self, rank: int, epoch: int) -> None:
        """Reads nothing: storage sees an epoch's first request only after its clock has started."""
        self._rank = rank
        self._open: dict[int, OpenFile] = {}
        self._tasks = self._range_tasks(epoch) if self._in_ranges else self._file_tasks(epoch)
        self._issued = self._ready = 0
        # The sample at which each task ends: those not yet waited for, and those not yet used up.
        self._unread: deque[tuple[int, threading.Lock]] = deque()
        self._unused: deque[int] = deque()

    def release(self, taken: int) -> None:
        """Let readers go on, now that `taken` batches have been handed out."""
        used, unused = taken * self._batch, self._unused
        while unused and unused[0] <= used:
            unused.popleft()
        bound = used + self._ahead * self._batch
        while self._issued < self._needed and (self._issued < bound or len(unused) < self._ranges_ahead):
            self._issue()

    def wait(self, step: int) -> None:
        """Return once the batch for `step`, counted from 0, has been read."""
        wanted = (step + 1) * self._batch
        while self._issued < wanted:
            self._issue()
        while self._ready < wanted:
            self._ready, done = self._unread.popleft()
            done.acquire()

    def end_at(self, steps: int) -> None:
        """Read for no more steps than these in an epoch."""
        self._needed = steps * self._batch

    def finish(self) -> None:
        """Close the files that the epoch ended in the middle of."""
        for _, done in self._unread:
            done.acquire()
        for file in self._open.values():
            file.close()

    def _issue(self) -> None:
        samples, work = next(self._tasks)
        done = threading.Lock()
        done.acquire()
        self._issued += samples
        self._unread.append((self._issued, done))
        self._unused.append(self._issued)
        self._queue.put((work, done))

    def _file_tasks(self, epoch: int) -> Iterator[tuple[int, Work]]:
        indices, each = schedule.whole_files(self._plan, self._rank, epoch), self._per_task
        while entries := self._files.entries(list(islice(indices, max(1, _ENTRIES_AT_ONCE // each) * each))):
            for start in range(0, len(entries), each):
                task = entries[start : start + each]
                yield len(task), partial(FileReader.read_files, entries=task)

    def _range_tasks(self, epoch: int) -> Iterator[tuple[int, Work]]:
        for samples, part in schedule.ranges(self._plan, self._rank, epoch, max(1, self._ranges_ahead), self._per_task):
            if samples.start == part.start:
                self._open[part.file] = OpenFile(part)
            file = self._open.pop(part.file) if samples.stop == part.stop else self._open[part.file]
            yield samples.stop - samples.start, partial(FileReader.read_range, file=file, samples=samples)

    def _serve(self, reader: FileReader) -> None:
        with self._link.failures_reported():
            reader.claim()
            while True:
                work, done = self._queue.get()
                work(reader)
                done.release()
                # On a busy core the step loop would wait out our time slice, while the read-ahead ran dry.
                libc.sched_yield()

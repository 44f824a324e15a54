"""The same reads, issued by the worker processes of a real PyTorch DataLoader."""

import contextlib
import errno
import multiprocessing
import os
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from feedbench.engine.io.queues import Lane, ThreadQueue
from feedbench.engine.jobs.dataset import schedule
from feedbench.engine.jobs.dataset.files import files_of
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.ranges import OpenFile, RangeReader
from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.dataset.schedule import Part
from feedbench.engine.rank.link import Failure, Link
from feedbench.engine.system import linux
from feedbench.engine.telemetry.counter_page import HISTOGRAM_WORDS, Meter
from feedbench.engine.telemetry.rank_messages import Exited, Failed


class _Range(NamedTuple):
    samples: Part
    whole: Part


# A batch's files, or a range. With no files, it only passes a worker's turn.
Task = list[int] | _Range


class _Tasks:
    """The sampler. It is empty until an epoch begins, so that starting the workers reads nothing."""

    def __init__(self) -> None:
        self.pending: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.pending


class _Reads(Dataset[torch.Tensor]):
    """An item is a tensor, which goes through shared memory: the task's samples, and its requests' latencies."""

    def __init__(self, link: Link, group: DatasetGroup, meters: list[list[Meter]]) -> None:
        self._link, self._group, self._meters = link, group, meters
        self._file: OpenFile | None = None

    def start(self, worker: int) -> None:
        if get_worker_info():
            linux.die_with_parent()
            with contextlib.suppress(KeyError, OSError):
                os.close(int(os.environ.pop("PMI_FD")))
        with self._link.failures_reported():
            self._files, self._latencies = files_of(self._link, self._group), array("q", bytes(8 * HISTOGRAM_WORDS))
            meters = [meter.counting_into(memoryview(self._latencies)) for meter in self._meters[worker]]
            readers = list(map(self._files.reader, meters))
            self._reader, self._ranges = readers[0], RangeReader(self._files, readers[0])
            self._reader.claim()
            lanes = [Lane(each.claim, partial(each.read_files, inspect=self._files.inspect)) for each in readers]
            self._queue = ThreadQueue(self._files.session, lanes) if lanes[1:] else None
            self._submitted = 0

    def __getitem__(self, task: Task) -> torch.Tensor:
        with self._link.failures_reported(), _shared_memory_named():
            samples = self._read_range(task) if isinstance(task, _Range) else self._read_files(task)
            counts = torch.frombuffer(self._latencies, dtype=torch.int64)
            buckets = counts.nonzero().flatten()
            item = torch.cat([torch.tensor([samples]), buckets, counts[buckets]])
            counts.zero_()
            # Here, and not in the queue's thread, where a failure would only be printed.
            return item.share_memory_() if get_worker_info() else item  # type: ignore[no-untyped-call]

    def _read_files(self, indices: list[int]) -> int:
        if self._queue:
            self._submitted += len(indices)
            self._queue.submit(self._files.entries(indices))
            self._queue.wait(self._submitted)
        else:
            self._reader.read_files(self._files.entries(indices), self._files.inspect)
        return len(indices)

    def _read_range(self, task: _Range) -> int:
        if not self._file or task.samples.start == task.whole.start:
            if self._file:
                self._file.close()
            self._file = OpenFile(task.whole)
        self._ranges.read_range(self._file, task.samples)
        return task.samples.stop - task.samples.start


class TorchFeed:
    def __init__(self, link: Link, group: DatasetGroup) -> None:
        self._page, self._group, self._reading = link.page, group, Reading(group)
        reading, workers = self._reading, group.workload.reader.read_threads
        depth = 1 if reading.in_ranges else max(1, min(reading.threads // reading.lanes, reading.per_task))
        reads = _Reads(link, group, [[link.page.new_meter() for _ in range(depth)] for _ in range(reading.lanes)])
        self._tasks, self._steps = _Tasks(), group.most_steps
        self._loader = DataLoader(
            reads,
            batch_size=None,
            sampler=self._tasks,
            num_workers=workers,
            worker_init_fn=reads.start,
            prefetch_factor=-(-reading.tasks_ahead // workers) if workers else None,
            persistent_workers=bool(workers),
            multiprocessing_context="fork" if workers else None,
        )
        if not workers:
            reads.start(0)
        with _shared_memory_named():
            self._items = iter(self._loader)
        self._workers = multiprocessing.active_children()

    def prepare(self, rank: int, epoch: int) -> None:
        self._ready = 0
        self._tasks.pending = self._ranges(rank, epoch) if self._reading.in_ranges else self._batches(rank, epoch)

    def release(self, taken: int) -> None:
        """Start the epoch's reads. After that, the DataLoader keeps its own bound."""
        if not taken:
            self._items = iter(self._loader)

    def wait(self, step: int) -> None:
        while self._ready < (step + 1) * self._group.workload.reader.batch_size:
            self._count(next(self._items))

    def end_at(self, steps: int) -> None:
        self._steps = steps

    def finish(self) -> None:
        """Take what was read past the last step. The workers stay for the next epoch."""
        for item in self._items:
            self._count(item)

    def _count(self, item: torch.Tensor) -> None:
        samples, *counted = item.tolist()
        self._ready += samples
        for bucket, count in zip(counted, counted[len(counted) // 2 :], strict=False):
            self._page.histograms[bucket] += count

    @contextlib.contextmanager
    def deaths_named(self) -> Iterator[None]:
        """Report a worker's death as such. PyTorch raises from a signal handler, wherever the rank happens to be."""
        try:
            yield
        except (RuntimeError, OSError, EOFError):
            for worker in self._workers:
                worker.join(0.05)
                if worker.exitcode:
                    raise Failure(Exited(worker.exitcode, worker.pid)) from None
            raise

    def _batches(self, rank: int, epoch: int) -> Iterator[Task]:
        files, issued = schedule.whole_files(self._group, rank, epoch), 0
        while issued < self._steps:
            issued += 1
            yield list(islice(files, self._reading.per_task))

    def _ranges(self, rank: int, epoch: int) -> Iterator[Task]:
        """Yield ranges so that the DataLoader, which deals tasks in turn, gives all of a file's to one worker."""
        lanes, batch = self._reading.lanes, self._group.workload.reader.batch_size
        lane_of: dict[int, int] = {}
        turn = opened = issued = 0
        for samples, whole in schedule.ranges(self._group, rank, epoch, lanes, self._reading.per_task):
            if samples.start == whole.start:
                lane_of[whole.file], opened = opened % lanes, opened + 1
            lane = lane_of.pop(whole.file) if samples.stop == whole.stop else lane_of[whole.file]
            yield from ([] for _ in range((lane - turn) % lanes))
            yield _Range(samples, whole)
            turn, issued = lane + 1, issued + samples.stop - samples.start
            if issued >= self._steps * batch:
                return


@contextlib.contextmanager
def _shared_memory_named() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        if "No space left" not in str(error):
            raise
        raise Failure(Failed(error="/dev/shm, which the DataLoader needs, is full", errno=errno.ENOSPC)) from None

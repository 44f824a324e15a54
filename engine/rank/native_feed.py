"""The read scheduler for files that are read whole by the native engine. It keeps the same bounds as `Feed`."""

import threading
from collections.abc import Iterator
from itertools import chain, islice

from feedbench.engine.rank import io_engine
from feedbench.engine.rank.files import FileEntry, Files
from feedbench.engine.rank.link import FileProblem, Link
from feedbench.engine.rank.reading import Reading
from feedbench.engine.storage.posix import PosixFolder, aligned_buffer, round_up
from feedbench.engine.telemetry.counter_page import Meter
from feedbench.workloads import schedule

# Each read empties the CPU's caches, so names and sizes cost far less when several are worked out together.
_ENTRIES_AT_ONCE = 64


class NativeFeed:
    def __init__(self, link: Link, files: Files) -> None:
        self._link, self._files, plan, folder = link, files, files.plan, files.folder
        assert isinstance(folder, PosixFolder)
        reader, reading = plan.workload.reader, Reading(plan)
        self._batch, self._ahead, self._per_task = reader.batch_size, reader.batches_ahead, reading.per_task
        # Files are counted over all epochs, as the engine counts them.
        self._issued = self._first = self._end = 0
        meters, slots = link.page.new_meters(reading.threads)
        largest = plan.manifest.file_bytes if plan.manifest else None
        each = min(reader.transfer_size, round_up(largest or reader.transfer_size, max(4096, folder.alignment)))
        # Direct I/O costs least in huge pages. Where buffers are filled, those waste nothing.
        self._filled = plan.direct and 2 * min(largest or plan.workload.dataset.record_bytes, each) >= each
        buffers = aligned_buffer(each * len(meters), each * len(meters) if self._filled else files.touched_bytes)
        self._engine = io_engine.native(folder, link.page.histograms, slots, buffers)
        groups = [meters] if files.engine == "io_uring" else [[meter] for meter in meters]
        ready = threading.Semaphore(0)
        for lane, group in enumerate(groups):
            threading.Thread(target=self._serve, args=(lane, group, ready), name="reader", daemon=True).start()
        for _ in groups:
            ready.acquire()

    def prepare(self, rank: int, epoch: int) -> None:
        """This reads nothing: storage sees an epoch's first request only after its clock has started."""
        plan = self._files.plan
        self._first = self._issued
        self.end_at(plan.most_steps)
        self._entries = chain.from_iterable(self._in_blocks(schedule.whole_files(plan, rank, epoch)))

    def release(self, taken: int) -> None:
        """Let readers go on, now that `taken` batches have been handed out."""
        self._issue_until(min(self._end, self._first + (taken + self._ahead) * self._batch))

    def wait(self, step: int) -> None:
        """Return once the batch for `step`, counted from 0, has been read."""
        wanted = self._first + (step + 1) * self._batch
        if self._issued < wanted:
            self._issue_until(wanted)
        self._engine.wait(wanted)

    def end_at(self, steps: int) -> None:
        self._end = self._first + steps * self._batch

    def finish(self) -> None:
        """No file stays open."""

    def _issue_until(self, count: int) -> None:
        if count > self._issued:
            self._engine.submit(list(islice(self._entries, count - self._issued)), self._per_task)
            self._issued = count

    def _in_blocks(self, indices: Iterator[int]) -> Iterator[list[FileEntry]]:
        while block := self._files.entries(list(islice(indices, _ENTRIES_AT_ONCE))):
            yield block

    def _serve(self, lane: int, meters: list[Meter], ready: threading.Semaphore) -> None:
        with self._link.failures_reported():
            for meter in meters:
                meter.claim()
            if self._files.engine == "io_uring":
                io_engine.use_ring(self._engine, self._files.plan, pin_buffers=self._filled)
            ready.release()
            failure = self._engine.serve(lane)
            raise FileProblem(self._files.names.path(failure[0]), io_engine.cause_of(failure))

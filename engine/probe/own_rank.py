"""One of our own ranks, read from outside: its counter page, /proc, and the file that it writes stacks to."""

import contextlib
import os
import signal
import time
from functools import partial

from feedbench.engine.plan.group import Group
from feedbench.engine.probe import stacks
from feedbench.engine.system import linux, mounts, procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.system.threads import Sleeps, Spin, is_held
from feedbench.engine.system.time_scale import SECOND
from feedbench.engine.telemetry import counter_page, latency
from feedbench.engine.telemetry.counter_page import CounterPage
from feedbench.engine.telemetry.rank_messages import Hello
from feedbench.engine.telemetry.samples import RankSample, ReaderLoad, Request, Stack, State, Times, Workers

_STATES: dict[int, State] = {
    counter_page.STARTING: "starting",
    counter_page.COMPUTING: "computing",
    counter_page.IO_WAIT: "io-wait",
    counter_page.SYNC_WAIT: "sync-wait",
    counter_page.RUNNING: "running",
    counter_page.FLUSHING: "io-wait",
    counter_page.DONE: "done",
    counter_page.RESTING: "running",
    counter_page.WAITING: "waiting",
}
_AT_REST = (counter_page.RESTING, counter_page.WAITING)
_MAX_STACK_BYTES = 1 << 13
_SUSPECT_S = SECOND
# Reading every thread's scheduler counters is the dearest part of a sample.
_READERS_EVERY = 4


class OwnRank:
    def __init__(self, hello: Hello, group: Group, page_fd: int) -> None:
        self.number, self.pid = hello.rank, hello.pid
        self.stacks_fd = linux.memfd("feedbench-stacks")
        self.finished, self.busy_ns = False, 0
        self.end: State | None = None
        self.cgroup: Cgroup | None = None
        # These are from the last time that it was seen alive.
        self.resident: procfs.Resident | None = None
        self._stat: procfs.Stat | None = None
        self.workers: dict[int, procfs.Stat] = {}
        self._fetched: int | None = None
        self._readers: ReaderLoad | None = None
        self._looks = hello.rank
        self._spin, self._sleeps = Spin(hello.pid), Sleeps()
        self._step = -1
        self.page = CounterPage(page_fd)
        self._path = partial(group.file_path, hello.rank)
        self._has_workers, self._cached = group.uses_torch, bool(group.cache_dir)
        self._training, self._counts_io = group.has_au, group.target.file_system in mounts.COUNTS_IO
        # A request to S3 waits on a lock, as one that only wants the GIL does.
        self._waits_on_locks = not group.target.backend.is_mounted

    def look(self) -> procfs.Stat | None:
        stat = None if self.end else procfs.stat(self.pid)
        if stat and not stat.ended:
            pids = (
                {slot[counter_page.PID] for slot in self.page.slots()} - {0, self.pid} if self._has_workers else set()
            )
            self.workers = {pid: found for pid in pids if (found := procfs.stat(pid))}
            self._stat, self._fetched = stat, procfs.fetched([self.pid, *self.workers]) if self._counts_io else None
            if sizes := list(filter(None, map(procfs.resident, (self.pid, *self.workers)))):
                self.resident = procfs.Resident(*map(sum, zip(*sizes, strict=True)))
            step_before, self._step = self._step, self.page.words[counter_page.STEP]
            self._spin.look(stat, halted=self._step == step_before)
            self._looks += 1
            if self._training and (not self._readers or self._looks % _READERS_EVERY == 0):
                self._readers = self.page.reader_load()
        return stat

    def sample(self) -> RankSample:
        words, slots, now = (
            self.page.words[: counter_page.SLOT_COUNT].tolist(),
            self.page.slots(),
            time.monotonic_ns(),
        )
        # An operation that is still out counts too, or a hang would show nothing in flight.
        still_out = (now - slot[counter_page.LAP] for slot in slots if slot[counter_page.SINCE] and not self.end)
        self.busy_ns = sum(slot[counter_page.BUSY_NS] for slot in slots) + sum(still_out)
        stat, resident = self._stat, None if self.end else self.resident
        stopped = next((pid for pid, worker in self.workers.items() if worker.stopped), None)
        workers = Workers(len(self.workers), sum(worker.cpu_s for worker in self.workers.values()), stopped)
        return RankSample(
            rank=self.number,
            pid=self.pid,
            state=self.end or ("stopped" if stat and stat.stopped else _STATES[words[counter_page.STATE]]),
            step=words[counter_page.STEP],
            epoch=words[counter_page.EPOCH] or None,
            read_bytes=sum(slot[counter_page.READ_BYTES] for slot in slots),
            written_bytes=sum(slot[counter_page.WRITTEN_BYTES] for slot in slots),
            skipped_bytes=words[counter_page.SKIPPED_BYTES],
            rss_bytes=resident.total if resident else None,
            private_bytes=resident.total - resident.mapped if resident else None,
            fetched_bytes=self._fetched,
            cpu_s=stat.cpu_s + workers.cpu_s if stat else None,
            spinning=self._spin.spinning,
            flushing=words[counter_page.STATE] == counter_page.FLUSHING,
            resting=words[counter_page.STATE] in _AT_REST and not (self.end or (stat and stat.stopped)),
            times=_times(words, 0 if self.end else now) if self._training else None,
            oldest_request=None if self.end else self._oldest_request(slots, now),
            readers=self._readers,
            workers=workers if self.workers else None,
            cache=counter_page.cache_use(slots) if self._cached else None,
            retries=self.page.retries(),
        )

    def latencies(self) -> dict[int, int]:
        return latency.sparse(self.page.requests.tolist())

    def last_file(self) -> str | None:
        used = [slot for slot in self.page.slots() if slot[counter_page.FILE] >= 0]
        return self._path(max(used, key=lambda slot: slot[counter_page.BEGAN])[counter_page.FILE]) if used else None

    def written_stack(self) -> str | None:
        """Return what faulthandler has written since the last call. It puts the main thread last."""
        size = os.fstat(self.stacks_fd).st_size
        blocks = os.pread(self.stacks_fd, size, 0).decode(errors="replace").strip().split("\n\n")
        os.ftruncate(self.stacks_fd, 0)
        os.lseek(self.stacks_fd, 0, os.SEEK_SET)
        blocks.sort(key=lambda block: (not block.startswith("Fatal"), not block.startswith("Current")))
        # Most readers are in the same place, and one of them is enough.
        distinct = {block.partition("\n")[2]: block for block in blocks}
        return "\n\n".join(distinct.values())[:_MAX_STACK_BYTES] or None

    def take_stack(self) -> Stack:
        """Take the stack with py-spy. Where tracing is forbidden, a signal makes the rank write its own."""
        stack = stacks.spy(self.number, self.pid, can_pause=False)
        answers = (
            self._stat and self._stat.state in "RS" and self.page.words[counter_page.STATE] != counter_page.STARTING
        )
        if stack.captured or not answers or self.end:
            return stack
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)
        time.sleep(0.3)
        return Stack(self.number, text) if (text := self.written_stack()) else stack

    def _oldest_request(self, slots: list[list[int]], now: int) -> Request | None:
        for slot in slots:
            slot[counter_page.SINCE] = slot[counter_page.SINCE] and max(
                slot[counter_page.SINCE], slot[counter_page.ADVANCED]
            )
        waiting = sorted(
            (slot for slot in slots if slot[counter_page.SINCE]), key=lambda slot: slot[counter_page.SINCE]
        )
        if not waiting:
            return None
        old = (slot for slot in waiting if now - slot[counter_page.SINCE] > _SUSPECT_S * 1e9)
        blocked = next(filter(self._waits_for_storage, old), None)
        slot = blocked or waiting[0]
        return Request(self._path(slot[counter_page.FILE]), (now - slot[counter_page.SINCE]) / 1e9, blocked is not None)

    def _waits_for_storage(self, slot: list[int]) -> bool:
        pid, thread = slot[counter_page.PID], slot[counter_page.THREAD_ID]
        return (self._waits_on_locks or self._sleeps.in_kernel(pid, thread)) and not is_held(pid, thread)


def _times(words: list[int], now: int) -> Times:
    """Return where a rank's time went. The page counts a wait when it ends, so one that goes on is added."""
    state, current = words[counter_page.STATE], max(0, now - words[counter_page.STATE_SINCE])
    waiting = words[counter_page.IN_AU_WINDOW] and state in (counter_page.IO_WAIT, counter_page.SYNC_WAIT)
    au_total_ns = words[counter_page.AU_TOTAL_NS] + (current if waiting else 0)
    earlier, epochs = words[counter_page.EARLIER_AU] / 1e6, words[counter_page.EPOCH] - 1
    # An epoch has an AU once its second step has ended, and counts from then on.
    if computed := words[counter_page.AU_COMPUTE_NS] - words[counter_page.EARLIER_COMPUTE_NS]:
        earlier, epochs = (
            earlier + computed / max(computed, au_total_ns - words[counter_page.EARLIER_TOTAL_NS]),
            epochs + 1,
        )
    return Times(
        compute_s=(words[counter_page.COMPUTE_NS] + current * (state == counter_page.COMPUTING)) / 1e9,
        io_wait_s=(words[counter_page.IO_WAIT_NS] + current * (state == counter_page.IO_WAIT)) / 1e9,
        sync_wait_s=(words[counter_page.SYNC_WAIT_NS] + current * (state == counter_page.SYNC_WAIT)) / 1e9,
        au_compute_s=words[counter_page.AU_COMPUTE_NS] / 1e9,
        au_total_s=au_total_ns / 1e9,
        au_percent=100 * earlier / epochs if words[counter_page.AU_COMPUTE_NS] else None,
    )

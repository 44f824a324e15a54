"""A replaying rank. This thread decides in the trace's order, and two pools of threads move the blocks."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from time import monotonic, sleep

from feedbench.engine.jobs.kvcache.entries import Abandoned, Entries
from feedbench.engine.jobs.kvreplay.messages import Replayed
from feedbench.engine.jobs.kvreplay.plan import ReplayPlan
from feedbench.engine.jobs.kvreplay.preflight import THREADS
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.reader import RangeReader
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.system import linux
from feedbench.engine.telemetry import counter_page, latency
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads.kvcache import trace
from feedbench.workloads.kvcache.blocks import BlockStore, Storing

# How many requests may be under way. With no pace to keep, more would only make each one wait longer.
_AT_ONCE_PACED, _AT_ONCE_UNPACED = 256, 4
_TURN_S, _FILES_TRACKED = 0.05, 16_384
# Gives the time at which a transfer ended.
Done = Future[float]


def main(link: Link, plan: ReplayPlan) -> None:
    take_part(link, plan, _replay)


def _replay(link: Link, world: World, plan: ReplayPlan) -> Finished:
    entries = Entries(link, plan, world.rank, 2 * THREADS, THREADS)
    with entries.locked():
        world.sync()
        entries.clear()
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
        store = BlockStore(
            max(1, (plan.workload.capacity_bytes or entries.share_of_space()) / plan.workload.block_bytes)
        )
        world.sync()
        started, cpu_s, fetched = monotonic(), link.cpu_s(), link.fetched()
        with linux.sigterm_raised(), contextlib.closing(_Player(link, plan, entries)) as player:
            behind_s = player.play(store, started)
        finished = link.finished(monotonic() - started, cpu_s=link.cpu_s() - cpu_s, fetched_bytes=link.fetched(fetched))
    link.report(
        Replayed(
            hit_blocks=store.hits,
            stored_blocks=store.stored,
            evicted_blocks=store.evicted,
            loads=player.loads,
            behind_s=behind_s,
        )
    )
    return finished


class _Player:
    def __init__(self, link: Link, plan: ReplayPlan, entries: Entries) -> None:
        self._link, self._workload, self._entries = link, plan.workload, entries
        self._reading, self._writing = ThreadPoolExecutor(THREADS, "reader"), ThreadPoolExecutor(THREADS, "writer")
        self._free: SimpleQueue[RangeReader] = SimpleQueue()
        for reader in entries.readers:
            self._free.put(reader)
        # The latest transfer of each file that has one under way. The next waits for it.
        self._latest: dict[int, Done] = {}
        # Of each request under way: when it was due, its reads, and its writes.
        self._open: deque[tuple[float, list[Done], list[Done]]] = deque()
        self.loads: Counter[int] = Counter()

    def play(self, store: BlockStore, started: float) -> float:
        """Return how long after the last request was due it was done."""
        speed, first_ms, due_s = self._workload.speed, None, started
        for request in trace.read(Path(self._workload.trace)):
            first_ms = request.timestamp if first_ms is None else first_ms
            self._until_at_most((_AT_ONCE_PACED if speed else _AT_ONCE_UNPACED) - 1)
            due_s = started + (request.timestamp - first_ms) / 1000 / speed if speed else monotonic()
            while (left_s := due_s - monotonic()) > 0:
                sleep(min(left_s, _TURN_S))
                self._collect()
            hits, storing = store.serve(request.full_blocks)
            reads = [self._after(self._reading, [file], partial(self._read, file)) for file in hits]
            writes = [self._after(self._writing, each, partial(self._write, each)) for each in storing]
            self._open.append((due_s, reads, writes))
        self._until_at_most(0)
        return monotonic() - due_s

    def close(self) -> None:
        """After a stop, this makes the uploads abort."""
        self._entries.abandoning = True
        for pool in (self._reading, self._writing):
            pool.shutdown()

    def _after(
        self, pool: ThreadPoolExecutor, files: Iterable[int | None], transfer: Callable[[RangeReader], None]
    ) -> Done:
        """A transfer waits only for earlier ones, and each pool starts its own in order, so none waits for ever."""
        own = [file for file in files if file is not None]
        earlier = [self._latest[file] for file in own if file in self._latest]

        def work() -> float:
            wait(earlier)
            earlier.clear()
            reader = self._free.get()
            with self._link.failures_reported(), contextlib.suppress(Abandoned):
                if not self._entries.abandoning:
                    transfer(reader)
            self._free.put(reader)
            return monotonic()

        done = pool.submit(work)
        self._latest |= dict.fromkeys(own, done)
        return done

    def _read(self, file: int, reader: RangeReader) -> None:
        self._entries.read(reader, file, self._workload.block_bytes)

    def _write(self, storing: Storing, reader: RangeReader) -> None:
        if storing.replaces is not None:
            self._entries.remove(reader.meter, storing.replaces)
        self._entries.write(reader.meter, storing.file, self._workload.block_bytes)

    def _until_at_most(self, count: int) -> None:
        while len(self._open) > count:
            _, reads, writes = self._open[0]
            wait([*reads, *writes], _TURN_S)
            self._collect()

    def _collect(self) -> None:
        """Count the requests that are done. Taking them in order keeps this cheap however many are open."""
        page = self._link.page
        while self._open and all(each.done() for transfers in self._open[0][1:] for each in transfers):
            due_s, reads, _ = self._open.popleft()
            if reads:
                self.loads[latency.bucket_of(max(read.result() for read in reads) - due_s)] += 1
            page.words[counter_page.STEP] += 1
        if len(self._latest) > _FILES_TRACKED:
            self._latest = {file: done for file, done in self._latest.items() if not done.done()}
        page.enter(self._entries.state())

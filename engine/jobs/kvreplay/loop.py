"""A replaying rank. This thread decides in the trace's order, and two pools of threads move the blocks."""

import contextlib
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import wait
from functools import partial
from itertools import islice
from pathlib import Path
from time import monotonic, sleep

from feedbench.engine.jobs.kvcache.entries import Entries, Worker
from feedbench.engine.jobs.kvreplay.group import ReplayGroup
from feedbench.engine.jobs.kvreplay.messages import Replayed
from feedbench.engine.jobs.kvreplay.preflight import THREADS
from feedbench.engine.jobs.kvreplay.transfers import Done, Pool
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.telemetry import counter_page, latency
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import trace
from feedbench.workloads.kvcache.blocks import BlockStore, Storing

# How many requests may be under way. With no pace to keep, more would only make each one wait longer.
_AT_ONCE_PACED, _AT_ONCE_UNPACED = 256, 4
_TURN_S, _FILES_TRACKED = 0.05, 16_384
# Added to a block's id, it gives one that no trace has.
_NEW_BLOCKS = 1 << 256
# Stands for the write of a file that is no longer tracked.
_LONG_DONE = Done()
_LONG_DONE.set_result(0)


def main(link: Link, group: ReplayGroup) -> None:
    take_part(link, group, _replay)


def _replay(link: Link, world: World, group: ReplayGroup) -> Finished:
    workload, entries = group.workload, Entries(link, group, world.rank, 2 * THREADS, THREADS)
    with entries.in_use(world):
        entries.clear()
        CacheDropper(link, world).drop()
        link.wait_for_start()
        link.page.enter(counter_page.SYNC_WAIT)
        world.sync()
        store = BlockStore(max(1, (workload.capacity_bytes or entries.usual_capacity_bytes()) / workload.block_bytes))
        world.sync()
        started, cpu_s, fetched = monotonic(), link.cpu_s(), link.fetched()
        with contextlib.closing(_Player(link, group, entries)) as player:
            behind_s = player.play(store, started)
            wall_s, cpu_s = monotonic() - started, link.cpu_s() - cpu_s
            finished = link.finished(wall_s, cpu_s=cpu_s, fetched_bytes=link.fetched(fetched))
            link.page.enter(counter_page.SYNC_WAIT)
            world.sync()
            slowdown = player.slowdown() if behind_s > workload.allowed_late_s(player.span_s) else None
    link.report(
        Replayed(
            requests=player.requests,
            span_s=player.span_s,
            hit_blocks=store.hits,
            stored_blocks=store.stored,
            evicted_blocks=store.evicted,
            loads=player.loads,
            behind_s=behind_s,
            slowdown=slowdown,
        )
    )
    return finished


class _Player:
    def __init__(self, link: Link, group: ReplayGroup, entries: Entries) -> None:
        self._link, self._workload, self._entries = link, group.workload, entries
        self._reading = Pool("reader", entries.session, entries.workers[:THREADS])
        self._writing = Pool("writer", entries.session, entries.workers[THREADS:])
        # Each file's write and reads, while any is under way. A read waits for the write, and a removal for all.
        self._transfers: dict[int, list[Done]] = {}
        self._newest_file = 0
        # Of each request under way: when it was due, its reads, and its writes.
        self._open: deque[tuple[float, list[Done], list[Done]]] = deque()
        self.loads: Counter[int] = Counter()
        # How many requests it has played, and the last one's time in the trace.
        self.requests, self.span_s = 0, 0.0

    def play(self, store: BlockStore, started: float) -> float:
        """Return how long after the last request was due it was done."""
        speed, due_s = self._workload.speed, started
        for at_s, blocks in self._requests():
            self._until_at_most((_AT_ONCE_PACED if speed else _AT_ONCE_UNPACED) - 1)
            next_s = started + at_s / speed if speed else monotonic()
            if self.requests and self._link.left_s() < max(0, next_s - monotonic()):
                break
            due_s, self.requests, self.span_s = next_s, self.requests + 1, at_s
            while (left_s := due_s - monotonic()) > 0:
                sleep(min(left_s, _TURN_S))
                self._collect()
            hits, storing = store.serve(blocks)
            self._open.append((due_s, list(map(self._start_read, hits)), list(map(self._start_write, storing))))
        self._until_at_most(0)
        return monotonic() - due_s

    def _requests(self) -> Iterator[tuple[float, list[int]]]:
        """Yield each request's time in the trace, and its blocks. A mix plays it again and again, with new blocks."""
        workload = self._workload
        lap_s = workload.span_s * workload.requests / max(1, workload.requests - 1)
        for lap in itertools.count() if self._link.group.mixing else (0,):
            first_ms, count, span_s = None, 0, 0.0
            for request in islice(trace.read(Path(workload.trace)), workload.requests):
                first_ms = request.timestamp if first_ms is None else first_ms
                count, span_s = count + 1, (request.timestamp - first_ms) / 1000
                yield lap * lap_s + span_s, [block + lap * _NEW_BLOCKS for block in request.full_blocks]
            if (count, span_s) != (workload.requests, workload.span_s):
                raise Refusal(
                    f"{workload.trace} changed during the replay, after {count:,} of its {workload.requests:,} "
                    "requests. Replay a copy that nothing writes to."
                )

    def slowdown(self) -> float | None:
        """Return how many times as long the transfers that queued took as one more does now, on its own.

        Saturated storage is slower for each transfer that is added. If it was not, the queue was our own.
        """
        pool = max(self._reading, self._writing, key=lambda each: each.queued_s)
        if pool.queued_s <= pool.moving_s / THREADS:
            return None
        self._link.page.enter(counter_page.FLUSHING)
        worker, file, started = self._entries.uncounted_worker(), self._newest_file, monotonic()
        if pool is self._reading:
            self._read(file, worker)
        else:
            self._write(Storing(file, replaces=file), worker)
        return pool.moving_s / pool.count / (monotonic() - started)

    def close(self) -> None:
        """End the threads. After a stop, this makes the uploads abort."""
        self._entries.session.stop()
        self._reading.close()
        self._writing.close()

    def _start_read(self, file: int) -> Done:
        written, *reads = self._transfers.get(file) or [_LONG_DONE]
        done = self._reading.submit(partial(self._read, file), [written])
        self._transfers[file] = [written, *(read for read in reads if not read.done()), done]
        return done

    def _start_write(self, storing: Storing) -> Done:
        earlier = [] if storing.replaces is None else self._transfers.pop(storing.replaces, [])
        done = self._writing.submit(partial(self._write, storing), earlier)
        self._transfers[storing.file], self._newest_file = [done], storing.file
        return done

    def _read(self, file: int, worker: Worker) -> None:
        self._entries.read(worker, file, self._workload.block_bytes)

    def _write(self, storing: Storing, worker: Worker) -> None:
        if storing.replaces is not None:
            self._entries.remove(worker, storing.replaces)
        self._entries.write(worker, storing.file, self._workload.block_bytes)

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
        if len(self._transfers) > _FILES_TRACKED:
            busy = self._transfers.items()
            self._transfers = {file: each for file, each in busy if not all(done.done() for done in each)}
        page.enter(self._entries.state())

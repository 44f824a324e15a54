"""A KV cache rank: for each trial, one thread for each of the server's workers, and this one for its users."""

import contextlib
import threading
import time
from array import array
from time import monotonic

import numpy as np

from feedbench.engine.io.problems import Stopped
from feedbench.engine.jobs.kvcache.entries import Entries, Worker
from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.engine.jobs.kvcache.messages import Rest, Trial
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads.kvcache.server import WORKER_GRACE_S, Server
from feedbench.workloads.kvcache.steps import Gate, Steps, Transfer

# The users' requests are queued this often. Each waits at least 80 ms between two.
_TURN_S = 0.02


def main(link: Link, group: KvGroup) -> None:
    take_part(link, group, _all_trials)


def _all_trials(link: Link, world: World, group: KvGroup) -> Finished:
    workload, page = group.workload, link.page
    threads = max(setting.workers for setting in workload.settings) + bool(workload.rag_documents)
    entries = Entries(link, group, world.rank, threads, max(setting.writers for setting in workload.settings))
    caches, wall_s, cpu_s, fetched = CacheDropper(link, world), 0.0, 0.0, 0
    with entries.in_use(world):
        for number, (setting, rest_s) in enumerate(group.trials, 1):
            page.words[counter_page.EPOCH] = number
            page.enter(counter_page.RESTING)
            if rest_s:
                link.report(Rest(over=False))
                time.sleep(rest_s)
                link.report(Rest(over=True))
            entries.clear()
            caches.drop()
            link.wait_for_start()
            page.enter(counter_page.SYNC_WAIT)
            world.sync()
            capacity = workload.capacity_bytes or entries.usual_capacity_bytes()
            world.sync()
            server = Server(workload, setting, world.rank, capacity, time.time())
            cpu_before, fetched_before = link.cpu_s(), link.fetched()
            grace_s = WORKER_GRACE_S * setting.workers
            trial = _Trial(link, entries, server).run(
                workload.duration_s, grace_s if group.rests else min(grace_s, workload.duration_s)
            )
            wall_s, cpu_s = wall_s + trial.wall_s, cpu_s + link.cpu_s() - cpu_before
            fetched += link.fetched(fetched_before) or 0
            link.report(trial)
            page.enter(counter_page.SYNC_WAIT)
            world.sync()
    return link.finished(wall_s, cpu_s=cpu_s, fetched_bytes=None if link.fetched() is None else fetched)


class _Trial:
    def __init__(self, link: Link, entries: Entries, server: Server) -> None:
        self._link, self._entries, self._server = link, entries, server
        # Held by whoever is running the server's own code.
        self._deciding = threading.Lock()
        self._given_up = threading.Event()
        self._wakers: list[threading.Semaphore] = []
        self._served_before = link.page.words[counter_page.STEP]

    def run(self, duration_s: float, grace_s: float) -> Trial:
        page, server = self._link.page, self._server
        before = [page.total(counter) for counter in (counter_page.READ_BYTES, counter_page.WRITTEN_BYTES)]
        threads = []
        for steps, worker in zip(server.workers(), self._entries.workers, strict=False):
            self._wakers.append(waker := threading.Semaphore(0))
            threads.append(
                threading.Thread(target=self._drive, args=(steps, worker, waker), name="worker", daemon=True)
            )
            threads[-1].start()
        started = monotonic()
        try:
            while (now_s := monotonic() - started) < duration_s:
                with self._deciding:
                    server.traffic.advance(now_s)
                self._show()
                time.sleep(min(_TURN_S, duration_s - now_s))
            with self._deciding:
                server.traffic.advance(duration_s)
                server.close()
            self._wait_for(threads, started + duration_s + grace_s)
        finally:
            # After a stop too, so that uploads are aborted.
            self._give_up()
            self._wait_for(threads, float("inf"))
        wall_s, tiers = monotonic() - started, server.tiers
        return Trial(
            wall_s=wall_s,
            read_bytes=page.total(counter_page.READ_BYTES) - before[0],
            written_bytes=page.total(counter_page.WRITTEN_BYTES) - before[1],
            offered=server.traffic.offered,
            served=server.served,
            tokens=server.tokens,
            io_s=sum(server.io_s),
            entry_writes=tiers.writes,
            entry_bytes=tiers.written_bytes,
            entry_reads=tiers.reads,
            misses=tiers.misses,
            evictions=tiers.evictions,
            too_large=tiers.too_large,
            request_p95_s=_p95(server.io_s),
            read_p95_s=_p95(self._entries.read_s),
            sync_p95_s=_p95(self._entries.sync_s),
        )

    def _show(self) -> None:
        self._link.page.words[counter_page.STEP] = self._served_before + len(self._server.io_s)
        self._link.page.enter(self._entries.state())

    def _wait_for(self, threads: list[threading.Thread], until_s: float) -> None:
        for thread in threads:
            while thread.is_alive() and monotonic() < until_s:
                thread.join(_TURN_S)
                self._show()
        self._show()

    def _give_up(self) -> None:
        self._entries.session.stop()
        self._given_up.set()
        for waker in self._wakers:
            waker.release()

    def _drive(self, steps: Steps[None], worker: Worker, waker: threading.Semaphore) -> None:
        took_s = None
        with self._link.failures_reported(), contextlib.suppress(StopIteration, Stopped):
            while not self._given_up.is_set():
                with self._deciding:
                    step = next(steps) if took_s is None else steps.send(took_s)
                    if isinstance(step, Gate):
                        step.waiting.append(waker.release)
                started = monotonic()
                if isinstance(step, Gate):
                    waker.acquire()
                elif not isinstance(step, Transfer):
                    self._given_up.wait(step)
                elif step.verb == "read":
                    self._entries.read(worker, step.key, step.size)
                elif step.verb == "write":
                    self._entries.write(worker, step.key, step.size)
                else:
                    self._entries.remove(worker, step.key)
                took_s = monotonic() - started


def _p95(seconds: "array[float]") -> float | None:
    return float(np.percentile(seconds, 95)) if seconds else None

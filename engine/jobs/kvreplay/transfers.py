"""A pool of threads that moves a replay's blocks. A transfer takes a thread only when what it depends on is done."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from time import monotonic

from feedbench.engine.jobs.kvcache.entries import Abandoned, Entries
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.reader import RangeReader

# Gives the time at which a transfer ended.
Done = Future[float]
Transfer = Callable[[RangeReader], None]


class Pool:
    def __init__(self, name: str, link: Link, entries: Entries, readers: Sequence[RangeReader]) -> None:
        self._link, self._entries = link, entries
        self._threads = ThreadPoolExecutor(len(readers), name)
        self._free: SimpleQueue[RangeReader] = SimpleQueue()
        for reader in readers:
            self._free.put(reader)
        self._lock = threading.Lock()
        # Summed over the transfers: their number, their wait for a thread, and their own time.
        self.count, self.queued_s, self.moving_s = 0, 0.0, 0.0

    def submit(self, transfer: Transfer, after: Sequence[Done]) -> Done:
        done: Done = Future()
        left = list(after)

        def start_when_ready(_: object = None) -> None:
            while left:
                if not (earlier := left.pop()).done():
                    return earlier.add_done_callback(start_when_ready)
            # After a stop the pool may have closed meanwhile, and then nobody waits for this one.
            with contextlib.suppress(RuntimeError):
                self._threads.submit(self._make, transfer, done, monotonic())
            return None

        start_when_ready()
        return done

    def close(self) -> None:
        self._threads.shutdown()

    def _make(self, transfer: Transfer, done: Done, ready_s: float) -> None:
        reader, started = self._free.get(), monotonic()
        with self._link.failures_reported(), contextlib.suppress(Abandoned):
            if not self._entries.abandoning:
                transfer(reader)
        self._free.put(reader)
        ended = monotonic()
        with self._lock:
            self.count += 1
            self.queued_s += started - ready_s
            self.moving_s += ended - started
        done.set_result(ended)

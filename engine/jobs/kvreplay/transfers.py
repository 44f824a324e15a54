"""A pool of threads that moves a replay's blocks. A transfer takes a thread only when what it depends on is done."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic

from feedbench.engine.io.queues import Lane, ThreadQueue
from feedbench.engine.io.session import Session
from feedbench.engine.jobs.kvcache.entries import Worker

# Gives the time at which a transfer ended.
Done = Future[float]
Transfer = Callable[[Worker], None]


class Pool:
    def __init__(self, name: str, session: Session, workers: Sequence[Worker]) -> None:
        lanes = (Lane(worker.reader.claim, partial(self._make, worker)) for worker in workers)
        self._queue = ThreadQueue(session, lanes, name)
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
            return self._queue.submit([(transfer, done, monotonic())])

        start_when_ready()
        return done

    def close(self) -> None:
        self._queue.stop()

    def _make(self, worker: Worker, task: list[tuple[Transfer, Done, float]]) -> None:
        [(transfer, done, ready_s)], started = task, monotonic()
        transfer(worker)
        ended = monotonic()
        with self._lock:
            self.count += 1
            self.queued_s += started - ready_s
            self.moving_s += ended - started
        done.set_result(ended)

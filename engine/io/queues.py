"""Queues of requests, which lanes serve. A lane has one request in flight, so a queue has as many as it has lanes."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from feedbench.engine.io import engines
from feedbench.engine.io.problems import Stopped
from feedbench.engine.io.reader import FileEntry
from feedbench.engine.storage.posix import round_up
from feedbench.engine.system.linux import libc
from feedbench.engine.telemetry.counter_page import Meter

if TYPE_CHECKING:
    from feedbench.engine.io.session import Session

Work = TypeVar("Work")
_SIGNED_AT_ONCE = 32


class Queue(ABC, Generic[Work]):
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._threads: list[threading.Thread] = []

    @abstractmethod
    def submit(self, requests: list[Work], per_task: int = 1) -> None:
        """Add requests. A task is so many of them, which one lane makes in turn. Tasks start in order."""

    @abstractmethod
    def wait(self, count: int) -> None:
        """Return once the first `count` of all requests that were ever submitted are done."""

    def stop(self) -> None:
        """Begin no further task, and return when the lanes have ended."""
        self._wake_lanes()
        for thread in self._threads:
            thread.join()

    @abstractmethod
    def _wake_lanes(self) -> None: ...

    def _start(self, name: str, lanes: Iterable[tuple[Callable[[], None], Callable[[], None]]]) -> None:
        """Start a thread for each pair of a set-up and a loop, and return when all are set up."""
        ready = threading.Semaphore(0)

        def run(set_up: Callable[[], None], loop: Callable[[], None]) -> None:
            with self._session.guard(), contextlib.suppress(Stopped):
                set_up()
                ready.release()
                loop()

        for lane in lanes:
            self._threads.append(threading.Thread(target=run, args=lane, name=name, daemon=True))
            self._threads[-1].start()
        for _ in self._threads:
            ready.acquire()


class Lane(NamedTuple, Generic[Work]):
    # Called once, on the lane's thread.
    claim: Callable[[], None]
    serve: Callable[[list[Work]], None]


@dataclass(slots=True)
class _Task(Generic[Work]):
    requests: list[Work]
    done: bool = False


class ThreadQueue(Queue[Work]):
    """Its lanes are Python threads, which can make any kind of request."""

    def __init__(self, session: "Session", lanes: Iterable[Lane[Work]], name: str = "reader") -> None:
        super().__init__(session)
        self._unstarted: SimpleQueue[_Task[Work] | None] = SimpleQueue()
        self._changed = threading.Condition(threading.Lock())
        self._unfinished: deque[_Task[Work]] = deque()
        self._finished = self._awaited = 0
        self._stopping = False
        self._start(name, ((lane.claim, partial(self._serve, lane.serve)) for lane in lanes))

    def submit(self, requests: list[Work], per_task: int = 1) -> None:
        with self._changed:
            for start in range(0, len(requests), per_task):
                self._unfinished.append(task := _Task(requests[start : start + per_task]))
                self._unstarted.put(task)

    def wait(self, count: int) -> None:
        with self._changed:
            self._awaited = count
            while self._finished < count and not self._stopping:
                self._changed.wait()

    def _wake_lanes(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for _ in self._threads:
            self._unstarted.put(None)

    def _serve(self, serve: Callable[[list[Work]], None]) -> None:
        while (task := self._unstarted.get()) and not self._stopping:
            serve(task.requests)
            with self._changed:
                task.done, before = True, self._finished
                while self._unfinished and self._unfinished[0].done:
                    self._finished += len(self._unfinished.popleft().requests)
                if before < self._awaited <= self._finished:
                    self._changed.notify()
            # On a busy core the step loop would wait out our time slice, while the read-ahead ran dry.
            libc.sched_yield()


class NativeQueue(Queue[FileEntry]):
    """It reads whole files with no Python in a request: a thread for each lane, or one for all through io_uring."""

    def __init__(self, session: "Session", lanes: int, buffers: memoryview, pins_buffers: bool) -> None:
        super().__init__(session)
        meters, slots = session.lane_meters(lanes)
        self._meters = meters
        self._engine, self._pins_buffers = session.native(slots, session.page.histograms, buffers), pins_buffers
        shares = [meters] if session.engine == "io_uring" else [[meter] for meter in meters]
        self._start("reader", ((partial(self._claim, each), partial(self._serve, n)) for n, each in enumerate(shares)))

    def submit(self, requests: list[FileEntry], per_task: int = 1) -> None:
        if not self._session.gets:
            return self._engine.submit(requests, per_task)
        # Signing takes time, in which the first requests can be under way.
        for start in range(0, len(requests), each := round_up(_SIGNED_AT_ONCE, per_task)):
            self._engine.submit(some := requests[start : start + each], per_task, self._session.urls(some))
        return None

    def wait(self, count: int) -> None:
        self._engine.wait(count)

    def _wake_lanes(self) -> None:
        self._engine.stop()
        self._session.forget(self._engine)

    def _claim(self, meters: list[Meter]) -> None:
        for meter in meters:
            meter.claim()
        if self._session.engine == "io_uring":
            self._engine.use_ring(engines.may_block(self._session.target), self._pins_buffers)

    def _serve(self, lane: int) -> None:
        self._session.run_lane(self._meters[lane], self._engine.serve, lane)

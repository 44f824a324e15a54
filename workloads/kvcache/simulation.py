"""A trial on a simulated clock, with storage that shares one bandwidth equally between the transfers under way."""

import heapq
import math
from collections import deque
from functools import partial
from itertools import count

from feedbench.workloads.kvcache.server import WORKER_GRACE_S, Server
from feedbench.workloads.kvcache.settings import KvWorkload, Setting
from feedbench.workloads.kvcache.steps import Gate, Steps, Transfer


class Simulation:
    def __init__(self, workload: KvWorkload, setting: Setting, bytes_per_s: float, rank: int = 0) -> None:
        self.server = Server(workload, setting, rank, workload.capacity_bytes or math.inf, 0)
        self.moved_bytes = {"read": 0, "write": 0}
        self._bytes_per_s, self._order = bytes_per_s, count()
        # The bytes that a transfer would have moved by now, had it been under way from the start.
        self.now_s = self._progress = 0.0
        # Heaps of workers, by the progress or the time at which each goes on. Each has when it began to wait.
        self._moving: list[tuple[float, int, float, Steps[None]]] = []
        self._sleeping: list[tuple[float, int, float, Steps[None]]] = []
        self._ready: deque[tuple[Steps[None], float | None]] = deque((worker, None) for worker in self.server.workers())
        self._run(workload.duration_s, arrivals=True)
        self.server.close()
        self._run(workload.duration_s + WORKER_GRACE_S * setting.workers, arrivals=False)

    def _run(self, until_s: float, arrivals: bool) -> None:
        moving, sleeping, traffic = self._moving, self._sleeping, self.server.traffic
        while True:
            while self._ready:
                self._resume(*self._ready.popleft())
            each_per_s = self._bytes_per_s / max(1, len(moving))
            moved_s = self.now_s + (moving[0][0] - self._progress) / each_per_s if moving else math.inf
            woken_s = sleeping[0][0] if sleeping else math.inf
            if (next_s := min(moved_s, woken_s, traffic.next_s if arrivals else math.inf)) > until_s:
                return
            self._progress += (next_s - self.now_s) * each_per_s
            self.now_s = next_s
            if next_s in (moved_s, woken_s):
                _, _, began_s, worker = heapq.heappop(moving if next_s == moved_s else sleeping)
                self._ready.append((worker, next_s - began_s))
            else:
                traffic.advance(next_s)

    def _resume(self, worker: Steps[None], took_s: float | None) -> None:
        try:
            step = next(worker) if took_s is None else worker.send(took_s)
        except StopIteration:
            return
        if isinstance(step, Gate):
            step.waiting.append(partial(self._ready.append, (worker, 0)))
        elif not isinstance(step, Transfer):
            heapq.heappush(self._sleeping, (self.now_s + step, next(self._order), self.now_s, worker))
        elif step.verb == "remove":
            self._ready.append((worker, 0))
        else:
            self.moved_bytes[step.verb] += step.size
            heapq.heappush(self._moving, (self._progress + step.size, next(self._order), self.now_s, worker))

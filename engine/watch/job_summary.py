"""Add up a watched job's ticks into the figures of its result."""

from collections import Counter
from statistics import fmean
from typing import NamedTuple, get_args

from feedbench.engine.telemetry.samples import Activity, FileSizes, Tick
from feedbench.engine.watch.metrics import JobShape

_LEAST_STACK_SAMPLES = 10


class _Mark(NamedTuple):
    """The job at a tick in which its step had just gone up."""

    elapsed_s: float
    step: int
    read_bytes: int
    waited_s: float | None


class JobSummary:
    def __init__(self) -> None:
        self.peak_rss_bytes: int | None = None
        self.peak_pss_bytes: int | None = None
        self.activities: Counter[Activity] = Counter()
        self.blind = self.storage_unknown = False
        self.doubtful_bytes = 0
        self._counter: int | None = None
        self._marks: list[_Mark] = []
        # The latest, which counts only once a later one has come.
        self._held: _Mark | None = None
        self._ranks = 0
        # For how many ticks a rank had each number of workers. Validation brings workers of its own.
        self._workers: Counter[int] = Counter()
        self._files: FileSizes | None = None

    def add(self, tick: Tick) -> None:
        ranks = tick.ranks
        self.peak_rss_bytes = max(self.peak_rss_bytes or 0, sum(rank.rss_bytes or 0 for rank in ranks)) or None
        self.peak_pss_bytes = max(self.peak_pss_bytes or 0, sum(rank.pss_bytes or 0 for rank in ranks)) or None
        self.doubtful_bytes = max(self.doubtful_bytes, sum(rank.outside.doubtful_bytes for rank in ranks))
        for rank in ranks:
            self.activities.update(rank.outside.activities)
            self.blind |= rank.read_bytes is None and bool(rank.rss_bytes)
            self.storage_unknown |= rank.read_bytes is not None and rank.outside.storage_read_bytes is None
        self._files = next((host.files for host in tick.hosts if host.files), self._files)
        self._mark(tick)

    @property
    def steps_per_s(self) -> float | None:
        if len(self._marks) < 2:
            return None
        first, last = self._marks[0], self._marks[-1]
        return (last.step - first.step) / (last.elapsed_s - first.elapsed_s)

    def time_percent(self) -> dict[str, float] | None:
        if (count := self.activities.total()) < _LEAST_STACK_SAMPLES:
            return None
        return {name: 100 * self.activities[name] / count for name in get_args(Activity)}

    def shape(self) -> JobShape | None:
        if len(self._marks) < 2:
            return None
        first, last = self._marks[0], self._marks[-1]
        steps = last.step - first.step
        waited = None if first.waited_s is None or last.waited_s is None else (last.waited_s - first.waited_s) / steps
        return JobShape(
            ranks=self._ranks,
            workers=self._workers.most_common(1)[0][0],
            step_s=(last.elapsed_s - first.elapsed_s) / steps,
            step_bytes=max(0, last.read_bytes - first.read_bytes) / steps / self._ranks,
            data_wait_s=waited,
            files=self._files,
        )

    def _mark(self, tick: Tick) -> None:
        """Keep the first mark and the last but one, because the job stops stepping somewhere in its last second."""
        if tick.counter != self._counter:
            self._counter, self._marks, self._held = tick.counter, [], None
        ranks, step = tick.ranks, tick.step
        if not step or not ranks or (self._held and step <= self._held.step):
            return
        if self._held:
            self._marks[1:] = [self._held]
        waits = [rank.times.io_wait_s for rank in ranks if rank.times]
        read_bytes = sum(rank.read_bytes or 0 for rank in ranks)
        self._held = _Mark(tick.elapsed_s, step, read_bytes, fmean(waits) if waits else None)
        self._ranks = len(ranks)
        self._workers[min(rank.workers.count if rank.workers else 0 for rank in ranks)] += 1

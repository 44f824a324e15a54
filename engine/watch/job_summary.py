"""Add up a watched job's ticks into the figures of its result."""

from collections import Counter, deque
from statistics import fmean, median
from typing import NamedTuple, get_args

from feedbench.engine.telemetry.samples import Activity, FileSizes, Tick
from feedbench.engine.watch.metrics import JobShape
from feedbench.workloads.units import MIB

_LEAST_MOMENTS = 10
_STRETCHES_KEPT = 4096
_DOUBTFUL_SHARE, _NO_DATA_BYTES = 0.1, MIB // 16
# Steps that take this many times the usual had a pause among them. Ticks alone can make a step seem twice as long.
_PAUSED_TIMES = 2.5


class _Mark(NamedTuple):
    """The job at a tick in which its step had just gone up, or the difference between two such."""

    seconds: float
    steps: int
    read_bytes: int
    waited_s: float
    moments: int
    moments_in_data_wait: int
    doubtful_bytes: int
    written_bytes: int


class JobSummary:
    def __init__(self) -> None:
        self.peak_rss_bytes: int | None = None
        self.peak_pss_bytes: int | None = None
        self.stack_samples = 0
        # All looks at the ranks, those since the latest step, and those from the first step to the latest.
        self._moments: Counter[Activity] = Counter()
        self._since_step: Counter[Activity] = Counter()
        self._stepping: Counter[Activity] = Counter()
        self.blind = self.storage_unknown = False
        self.doubtful_bytes = 0
        self._counter: int | None = None
        self._mark: _Mark | None = None
        self._stretches: deque[_Mark] = deque(maxlen=_STRETCHES_KEPT)
        self._is_tracked = False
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
            self.stack_samples += len(rank.outside.activities)
            for counted in (self._moments, self._since_step):
                counted.update(rank.outside.moments)
            self.blind |= rank.read_bytes is None and bool(rank.rss_bytes)
            self.storage_unknown |= rank.read_bytes is not None and rank.outside.storage_read_bytes is None
        self._files = next((host.files for host in tick.hosts if host.files), self._files)
        self._add_mark(tick)

    @property
    def steps_per_s(self) -> float | None:
        whole = _sum(self._whole_stretches)
        return whole.steps / whole.seconds if whole else None

    def time_percent(self) -> dict[str, float] | None:
        """Return where the time went from the first step to the last, or in all of a job that showed too few."""
        counts = self._stepping if self._stepping.total() >= _LEAST_MOMENTS else self._moments
        if (total := counts.total()) < _LEAST_MOMENTS:
            return None
        return {name: 100 * counts[name] / total for name in get_args(Activity)}

    def shape(self) -> JobShape | None:
        """Describe the usual step, so that a validation or a checkpoint does not count."""
        if not (stretches := self._whole_stretches):
            return None
        # Mapped files and downloads take a while to be found, and are not counted until then.
        counted_from = next((at for at, each in enumerate(stretches) if each.read_bytes > _NO_DATA_BYTES), 0)
        stretches = stretches[counted_from + bool(counted_from) :] or stretches
        most_s = _PAUSED_TIMES * median(each.seconds / each.steps for each in stretches)
        unpaused = [each for each in stretches if each.seconds / each.steps <= most_s]
        most_written = MIB + _PAUSED_TIMES * max(0, median(each.written_bytes for each in unpaused))
        usual = _sum([each for each in unpaused if each.written_bytes <= most_written])
        assert usual
        return JobShape(
            ranks=self._ranks,
            workers=self._workers.most_common(1)[0][0],
            step_s=usual.seconds / usual.steps,
            step_bytes=max(0, usual.read_bytes) / usual.steps / self._ranks,
            data_wait_s=usual.waited_s / usual.steps if self._is_tracked else None,
            files=self._files,
            counted_in_part=usual.doubtful_bytes > _DOUBTFUL_SHARE * usual.read_bytes,
            data_wait_percent=100 * usual.moments_in_data_wait / usual.moments
            if usual.moments >= _LEAST_MOMENTS
            else None,
        )

    @property
    def _whole_stretches(self) -> list[_Mark]:
        """All but the last, because the job stops stepping somewhere in that."""
        return list(self._stretches)[:-1]

    def _add_mark(self, tick: Tick) -> None:
        if tick.counter != self._counter:
            self._counter, self._mark, self._stepping = tick.counter, None, Counter()
            self._stretches.clear()
        ranks, step, before = tick.ranks, tick.step, self._mark
        if not step or not ranks or (before and step == before.steps):
            return
        waits = [rank.times.io_wait_s for rank in ranks if rank.times]
        read_bytes = sum((rank.read_bytes or 0) + rank.outside.network_read_bytes for rank in ranks)
        moments = self._moments.total(), self._moments["data_wait"]
        others = self.doubtful_bytes, sum(rank.written_bytes or 0 for rank in ranks)
        self._mark = _Mark(tick.elapsed_s, step, read_bytes, fmean(waits or [0]), *moments, *others)
        # After a restart the step goes back.
        if before and step > before.steps and tick.elapsed_s > before.seconds:
            self._stretches.append(_Mark._make(now - then for now, then in zip(self._mark, before, strict=True)))
            self._stepping += self._since_step
        self._ranks, self._is_tracked, self._since_step = len(ranks), bool(waits), Counter()
        self._workers[min(rank.workers.count if rank.workers else 0 for rank in ranks)] += 1


def _sum(stretches: list[_Mark]) -> _Mark | None:
    return _Mark._make(map(sum, zip(*stretches, strict=True))) if stretches else None

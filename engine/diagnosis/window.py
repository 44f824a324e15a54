"""A run's recent samples, and the little that has to be remembered of older ones."""

from collections import Counter, deque
from collections.abc import Callable

from feedbench.engine.diagnosis import blame, thresholds
from feedbench.engine.diagnosis.blame import Blame
from feedbench.engine.diagnosis.kept_tick import KeptTick
from feedbench.engine.diagnosis.rhythm import Rhythm
from feedbench.engine.diagnosis.signs_of_life import SignsOfLife
from feedbench.engine.diagnosis.span import Span
from feedbench.engine.plan import Plan
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry.samples import Death, RankSample, Stack, Tick

_TICKS, _LATELY_TICKS = 31, 4
# With fewer, all ticks together take less than 20 MB.
_PACKED_FROM_RANKS = 512
_TREND_POINTS = thresholds.LASTING_POINTS + 1


class Window:
    """The window of a group of our own ranks, whose counters tell all that they do."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._least_limit_s = thresholds.STALL_S
        self.ticks: deque[KeptTick] = deque(maxlen=_TICKS)
        # Far apart, for what grows slowly.
        self.trend: deque[KeptTick] = deque(maxlen=_TREND_POINTS)
        self.deaths: list[Death] = []
        self.stacks: dict[int, Stack] = {}
        # When each rank that is stopped, or has a stopped worker, was last seen otherwise.
        self.stopped_since: dict[int, float] = {}
        # When a stall last ended. Rates from before then say nothing of the run's pace.
        self.calm_since = 0.0
        self.progressed_s = self._stepped_s = 0.0
        self._gaps: deque[float] = deque(maxlen=8)

    @property
    def now(self) -> Tick:
        return self.ticks[-1].whole()

    @property
    def idle_s(self) -> float:
        return self.now.elapsed_s - self.progressed_s

    @property
    def just_halted(self) -> bool:
        """The first tick at which a pause is longer than a step."""
        return 0 <= self.idle_s - self.plan.subject.step_s - TICK_S / 2 < TICK_S

    @property
    def stepless_s(self) -> float:
        return self.now.elapsed_s - self._stepped_s

    @property
    def limit_s(self) -> float:
        """How long this run, in this phase, may show no progress."""
        limit = max(self._least_limit_s, thresholds.GRACE_STEPS * self.plan.subject.step_s, 2 * self._usual_gap_s)
        if self.now.phase == "starting":
            limit = thresholds.START_UP_S
        if any(rank.flushing for rank in self.now.ranks):
            limit = max(limit, thresholds.FLUSH_S)
        # A run that is stopped for a stall is always told why.
        return min(limit, self.timeout_s or limit)

    @property
    def _usual_gap_s(self) -> float:
        """The gap that is the job's habit. One long gap may have been a stall, so that takes two."""
        longest = sorted((0.0, 0.0, *self._gaps))
        return longest[-1] if longest[-1] < thresholds.STALL_S else longest[-2]

    @property
    def timeout_s(self) -> float:
        return self.plan.stall_timeout_s and self.plan.stall_timeout_s + self.plan.subject.step_s

    def span(self, seconds: float) -> Span:
        """Return the last `seconds`, or as much of them as is kept."""
        since = self.now.elapsed_s - seconds - TICK_S / 2
        return Span(next(kept for kept in self.ticks if kept.elapsed_s >= since).whole(), self.now)

    def latest(self, count: int) -> list[Tick]:
        return [kept.whole() for kept in list(self.ticks)[-count:]]

    def lately(self, holds: Callable[[RankSample], object]) -> set[int]:
        """Return the ranks of which this was true in three of the last four ticks."""
        counts = Counter(rank.rank for tick in self.latest(_LATELY_TICKS) for rank in tick.ranks if holds(rank))
        return {rank for rank, count in counts.items() if count >= 3}

    def blame(self, live: list[RankSample], spinning: list[int]) -> Blame:
        return blame.by_steps(live, in_step=self.now.phase == "training")

    def add(self, tick: Tick) -> None:
        before = self.now if self.ticks else None
        now_s = tick.elapsed_s
        if before is None:
            self.progressed_s = self._stepped_s = now_s
        else:
            span = Span(before, tick)
            stepped = tick.phase != before.phase or tick.logged != before.logged
            stepped = stepped or any(old.step != new.step or old.pid != new.pid for old, new in span.pairs)
            if stepped:
                self._stepped_s = now_s
            if self._is_flushing(span, tick) or self._moved(span, tick) or stepped:
                if self.idle_s >= self.limit_s / 2 and now_s - self.progressed_s > 1.5 * self._usual_gap_s:
                    self.calm_since = now_s
                if (gap := now_s - self.progressed_s) > thresholds.LONG_GAP_S:
                    self._gaps.append(gap)
                self.progressed_s = now_s
        stopped = (r.rank for r in tick.ranks if r.state == "stopped" or (r.workers and r.workers.stopped_pid))
        self.stopped_since = {rank: self.stopped_since.get(rank, now_s) for rank in stopped}
        self.ticks.append(kept := KeptTick(tick))
        if not self.trend or now_s - self.trend[-1].elapsed_s >= thresholds.TREND_EVERY_S:
            self.trend.append(kept)
        if len(tick.ranks) >= _PACKED_FROM_RANKS and len(self.ticks) > _LATELY_TICKS:
            self.ticks[-_LATELY_TICKS - 1].pack()

    def _is_flushing(self, span: Span, tick: Tick) -> bool:
        if any(rank.flushing for rank in tick.ranks):
            sent = span.host_rate(lambda load: load.net_sent_bytes) or 0
            written = span.host_rate(lambda load: load.disk_written_bytes) or 0
            if sent > thresholds.NETWORK_NOISE_BYTES_PER_S or written > thresholds.DISK_NOISE_BYTES_PER_S:
                return True
        return False

    def _moved(self, span: Span, tick: Tick) -> bool:
        if any(rank.resting for rank in tick.ranks):
            return True
        if tick.phase == "starting":
            return bool(span.rate(lambda rank: rank.rss_bytes))
        return bool(
            span.rate(
                lambda rank: (
                    (rank.read_bytes or 0) + (rank.written_bytes or 0) + (rank.cache.fetched_bytes if rank.cache else 0)
                )
            )
        )


class WatchedWindow(Window):
    """The window of somebody else's job, whose progress has to be told from the outside."""

    def __init__(self, plan: Plan, quiet_limit_s: float) -> None:
        super().__init__(plan)
        self.quiet_limit_s = quiet_limit_s
        self._least_limit_s = min(thresholds.WATCHED_STALL_S, max(thresholds.LEAST_WATCHED_STALL_S, quiet_limit_s))
        self.rhythm, self._signs = Rhythm(), SignsOfLife()

    def blame(self, live: list[RankSample], spinning: list[int]) -> Blame:
        return blame.by_stacks(live, spinning, self.stacks)

    @property
    def may_be_at_work(self) -> bool:
        """Whether it has lately done what is no progress, but what a healthy job may do too."""
        return self.now.elapsed_s - self._signs.doubted_s < self.limit_s

    def add(self, tick: Tick) -> None:
        if self.ticks:
            self.rhythm.add(self.now, tick, Span(self.now, tick))
        super().add(tick)

    @property
    def _usual_gap_s(self) -> float:
        return sorted((0.0, 0.0, *self._gaps))[-2]

    def _moved(self, span: Span, tick: Tick) -> bool:
        return self._signs.seen(self.now, tick, span)

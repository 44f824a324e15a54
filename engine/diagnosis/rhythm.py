"""Remember how fast a watched job has been going, and what the samples of its ranks' stacks have shown."""

from collections import Counter, deque
from statistics import median
from typing import NamedTuple

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.signs_of_life import new_reads
from feedbench.engine.diagnosis.span import Span
from feedbench.engine.telemetry.samples import Activity, RankSample, Tick

# A long validation must not fill a rank's samples, so one step gives only a few.
_SAMPLES_KEPT, _SAMPLES_A_BEAT = 16, 4
_USUAL_KEPT = 600


class Interval(NamedTuple):
    seconds: float
    # Steps, or bytes read where the job reports no steps.
    work: float

    @property
    def rate(self) -> float:
        return self.work / self.seconds


class Rhythm:
    def __init__(self) -> None:
        self.samples: dict[int, deque[Activity]] = {}
        self.usual: deque[Interval] = deque(maxlen=_USUAL_KEPT)
        # The latest intervals, while they are far below the usual rate.
        self.slow: deque[Interval] = deque(maxlen=_USUAL_KEPT)
        self.by_steps = False
        self._counter: int | None = None
        self._since_s: float | None = None
        self._work = 0.0
        self._fast_in_a_row = 0
        # The ranks that have done something since all last had, and how many samples each has given since.
        self._moved: set[int] = set()
        self._taken: Counter[int] = Counter()
        self._beats = 0
        self._suspicious = False

    @property
    def usual_rate(self) -> float:
        return median(interval.rate for interval in self.usual)

    @property
    def undecided(self) -> bool:
        return any(len(seen) < thresholds.DECIDING_SAMPLES for seen in self.samples.values())

    @property
    def wants_samples(self) -> bool:
        """Say whether there is a suspicion that more stack samples would settle."""
        short = [rank for rank, seen in self.samples.items() if len(seen) < thresholds.DECIDING_SAMPLES]
        if not any(self._taken[rank] < _SAMPLES_A_BEAT for rank in short):
            return False
        waits = [seen.count("sync_wait") / len(seen) for seen in self.samples.values() if len(seen) > 1]
        return self._suspicious or (
            self._beats > 2 and bool(waits) and max(waits) - min(waits) > thresholds.SUSPICIOUS_SHARE
        )

    def add(self, before: Tick, tick: Tick, span: Span) -> None:
        counter = tick.counter if tick.step else None
        if counter != self._counter or len(before.ranks) != len(tick.ranks):
            self._counter, self.by_steps, self._since_s, self._work = counter, counter is not None, None, 0
            self.usual.clear()
            self._start_afresh()
        stepped = max(0, (tick.step or 0) - (before.step or 0))
        live = {rank.rank for rank in tick.ranks if rank.state not in ("done", "dead")}
        self._moved |= {new.rank for old, new in span.pairs if _work_of(new) > _work_of(old)}
        self._work += stepped if self.by_steps else span.rate(new_reads) * span.seconds
        beat = bool(stepped) or live <= self._moved
        if beat:
            self._moved, self._taken, self._beats = set(), Counter(), self._beats + 1
        if self._work and (stepped if self.by_steps else beat):
            if self._since_s is not None and tick.elapsed_s > self._since_s:
                self._add_interval(Interval(tick.elapsed_s - self._since_s, self._work))
            self._since_s, self._work = tick.elapsed_s, 0
        self.samples = {rank: self.samples.get(rank) or deque(maxlen=_SAMPLES_KEPT) for rank in live}
        for rank in (rank for rank in tick.ranks if rank.rank in live):
            taken = rank.outside.activities[: max(0, _SAMPLES_A_BEAT - self._taken[rank.rank])]
            self.samples[rank.rank] += taken
            self._taken[rank.rank] += len(taken)

    def _add_interval(self, interval: Interval) -> None:
        if (
            len(self.usual) >= thresholds.LEAST_USUAL_INTERVALS
            and interval.rate * thresholds.SLOWER_TIMES < self.usual_rate
        ):
            self.slow.append(interval)
            self._fast_in_a_row = 0
            if len(self.slow) == thresholds.SUSPICIOUS_INTERVALS:
                self.samples, self._suspicious = {}, True
            return
        self.usual.append(interval)
        self._fast_in_a_row += 1
        # One fast interval among slow ones is no recovery: a loader delivers in bursts.
        if len(self.slow) < thresholds.SUSPICIOUS_INTERVALS:
            self.slow.clear()
        elif self._fast_in_a_row > 2:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self.slow.clear()
        self.samples, self._suspicious = {}, False


def _work_of(rank: RankSample) -> int:
    return new_reads(rank) + rank.outside.output_bytes

"""Work out how a group of a mix did while the others were active, and how it did the same work alone.

A load that works in bursts is judged burst by burst, against the baseline's bursts of the same kind. Any other is
judged second by second, against the same seconds of its baseline, because a cache warms up and a trace has busy times.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np

from feedbench.engine.plan.subject import Subject
from feedbench.engine.records import journal
from feedbench.engine.records.journal import Pulse
from feedbench.engine.records.mix import Overlap, Pace
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.operations import READS, WRITES
from feedbench.engine.telemetry.work_times import Burst, WorkTimes

# A second or a burst counts as beside the others if they were at work for this much of it.
COVERED_SHARE = 0.9
# If those make up less than this of the shared time, the others' bursts are too short, and all that they touch count.
_ENOUGH_SHARE = 1 / 3
Span = tuple[float, float]


class Course:
    """A run's counters over time, which counts from the group's start."""

    def __init__(self, work_times: WorkTimes, pulses: Sequence[tuple[float, Pulse]], subject: Subject) -> None:
        self.work_times, self._demand, self._step_s = work_times, subject.demanded_bytes_per_s, subject.step_s
        self._times = [elapsed_s - work_times.start_s for elapsed_s, _ in pulses]
        self._pulses = [pulse for _, pulse in pulses]
        totals = [pulse.totals for pulse in self._pulses]
        self._computed = [each.compute_s or 0 for each in totals]
        self._steps = [each.step or 0 for each in totals]
        self._moved = [(each.read_bytes or 0) + (each.written_bytes or 0) for each in totals]

    @property
    def length_s(self) -> float:
        return self.work_times.end_s - self.work_times.start_s

    def seconds(self, until_s: float) -> list[Span]:
        """Return the intervals between ticks that lie wholly inside its work."""
        return [span for span in pairwise(self._times) if span[0] >= 0 and span[1] <= min(until_s, self.length_s)]

    def pace(self, spans: list[Span]) -> Pace:
        seconds = _length(spans)
        counters = (self._moved, self._computed, self._steps)
        moved, computed, steps = (np.diff(np.interp(spans, self._times, counter)) for counter in counters)
        if not self._demand:
            return Pace(bytes_per_s=float(moved.sum()) / seconds, au_percent=None, p99_s=self.p99_s(spans))
        # Steps are too coarse to measure by, but they show a client that oversleeps, which counts as computing.
        share = min(1, float(np.minimum(computed, (steps + 1) * self._step_s).sum()) / seconds)
        return Pace(bytes_per_s=share * self._demand, au_percent=100 * share, p99_s=self.p99_s(spans))

    def p99_s(self, spans: list[Span]) -> dict[str, float]:
        """Return the tail latency of the ticks that these spans touch."""
        ticks: set[int] = set()
        for start_s, end_s in spans:
            ticks.update(range(bisect_right(self._times, start_s), bisect_left(self._times, end_s) + 1))
        counts: dict[str, Counter[int]] = {name: Counter() for name in (*READS, *WRITES, "sync")}
        for at in ticks.intersection(range(len(self._pulses))):
            before, after = self._pulses[at - 1].histograms if at else {}, self._pulses[at].histograms
            for name in counts.keys() & after.keys():
                counts[name] += Counter(after[name].counts) - Counter(before[name].counts if name in before else {})
        by_time = sorted(counts, key=lambda name: -latency.total_s(counts[name]))
        return {name: found["p99"] for name in by_time if (found := latency.percentiles(counts[name]))}


def of_run(run: Run, baseline: Run | None, others: list[Run]) -> Overlap | None:
    """Return None if the run broke off, or was never at work with another. With no others, all of it counts."""
    if not run.final_result().finished or not (beside := _course(run)):
        return None
    worked = [work_times for other in others if (work_times := other.final_result().work_times)]
    busy = [span for work_times in worked for span in work_times.spans()] if others else beside.work_times.spans()
    until_s = run.subject.mixing.span_s if run.subject.mixing else 0
    return measure(beside, _course(baseline) if baseline else None, busy, until_s)


def measure(beside: Course, alone: Course | None, busy: list[Span], until_s: float) -> Overlap | None:
    """Measure over the times at which the others were `busy`, which are on the run's clock."""
    zero_s, bursts = beside.work_times.start_s, beside.work_times.bursts
    busy = _merged((start_s - zero_s, end_s - zero_s) for start_s, end_s in busy)
    if bursts is None:
        spans = _chosen(beside.seconds(min(until_s, alone.length_s) if alone else until_s), busy)
        paces = (beside.pace(spans), alone.pace(spans) if alone else None) if spans else None
    else:
        usual = (alone.work_times.bursts or []) if alone else bursts
        kinds = {burst.kind for burst in usual if burst.moved_bytes}
        by_span = {(burst.start_s, burst.end_s): burst for burst in bursts if burst.kind in kinds and burst.moved_bytes}
        spans = _chosen(list(by_span), busy)
        paces = _of_bursts([by_span[span] for span in spans], beside, alone) if spans else None
    if not paces:
        return None
    active = sum(_shared_s(span, busy) for span in spans) / _length(spans)
    return Overlap(seconds=_length(spans), others_active_percent=100 * active, beside=paces[0], alone=paces[1])


def _of_bursts(bursts: list[Burst], beside: Course, alone: Course | None) -> tuple[Pace, Pace | None]:
    moved, spans = sum(burst.moved_bytes for burst in bursts), _spans(bursts)
    pace = Pace(bytes_per_s=_rate(bursts), au_percent=None, p99_s=beside.p99_s(spans))
    if not alone:
        return pace, None
    kinds = {burst.kind for burst in bursts}
    usual = [burst for burst in alone.work_times.bursts or () if burst.kind in kinds]
    rates = {kind: _rate([burst for burst in usual if burst.kind == kind]) for kind in kinds}
    usual_s, p99_s = sum(burst.moved_bytes / rates[burst.kind] for burst in bursts), alone.p99_s(_spans(usual))
    return pace, Pace(bytes_per_s=moved / usual_s, au_percent=None, p99_s=p99_s)


def _rate(bursts: list[Burst]) -> float:
    return sum(burst.moved_bytes for burst in bursts) / _length(_spans(bursts))


def _course(run: Run) -> Course | None:
    if not (work_times := run.final_result().work_times):
        return None
    with closing(journal.JournalReader(run.journal_file)) as reader:
        pulses = list(zip(reader.pulses.seconds, reader.pulses, strict=True))
    return Course(work_times, pulses, run.subject) if pulses else None


def _chosen(spans: list[Span], busy: list[Span]) -> list[Span]:
    shared = {span: seconds for span in spans if (seconds := _shared_s(span, busy))}
    covered = [span for span, seconds in shared.items() if seconds >= COVERED_SHARE * _length([span])]
    return covered if _length(covered) >= _ENOUGH_SHARE * sum(shared.values()) else list(shared)


def _shared_s(span: Span, busy: list[Span]) -> float:
    near = busy[max(0, bisect_left(busy, span) - 1) : bisect_left(busy, (span[1], span[1]))]
    return sum(max(0, min(span[1], end_s) - max(span[0], start_s)) for start_s, end_s in near)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end_s, merged[-1][1])
        else:
            merged.append((start_s, end_s))
    return merged


def _spans(bursts: Iterable[Burst]) -> list[Span]:
    return [(burst.start_s, burst.end_s) for burst in bursts]


def _length(spans: Iterable[Span]) -> float:
    return sum(end_s - start_s for start_s, end_s in spans)

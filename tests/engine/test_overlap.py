"""A group's loss, from counters whose right answer is known."""

import msgspec
import pytest

from feedbench.engine.plan.subject import Subject
from feedbench.engine.records.journal import Pulse
from feedbench.engine.sequences.overlap import Course, measure
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.operations import Histogram
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.engine.telemetry.work_times import Burst, WorkTimes


def course(rates, start_s=0, bursts=None):
    """A run that reads at these rates, one for each second, in requests that take as long as one byte does."""
    pulses, counts = [], {}
    for second in range(len(rates) + 1):
        if second:
            bucket = latency.bucket_of(1 / rates[second - 1])
            counts = counts | {bucket: counts.get(bucket, 0) + 100}
        totals = msgspec.structs.replace(Totals(*[None] * 11), read_bytes=sum(rates[:second]))
        pulses.append((start_s + second, Pulse("running", totals, 0, {"read": Histogram(counts, 0)})))
    return Course(WorkTimes(start_s, start_s + len(rates), bursts), pulses, Subject(job="verify"))


def test_only_the_others_time_counts_and_against_the_same_seconds_alone():
    alone, beside = course([10, 10, 100, 100, 100, 10], 2), course([10, 10, 70, 25, 25, 10], 5)
    found = measure(beside, alone, [(7.6, 9), (8.5, 10)], 6)
    assert (found.seconds, found.others_active_percent, found.slowdown_percent) == pytest.approx((2, 100, 75))
    assert (found.alone.p99_s["read"], found.beside.p99_s["read"]) == pytest.approx((0.01, 0.04), rel=0.05)


def test_bursts_shorter_than_a_second_are_not_passed_off_as_whole_ones():
    found = measure(course([100, 80, 100, 80]), course([100] * 4), [(1.2, 1.4), (3.5, 3.7)], 4)
    assert (found.others_active_percent, found.slowdown_percent) == pytest.approx((20, 20))


def test_a_group_that_met_no_other_has_no_loss():
    assert measure(course([1, 1]), course([1, 1]), [(5, 9)], 2) is None


def test_a_burst_is_compared_with_those_of_its_kind():
    alone = course([1] * 9, bursts=[Burst("write", 0, 2, 100), Burst("read", 3, 3.5, 100)])
    beside = course([1] * 9, bursts=[Burst("write", 0, 4, 100), Burst("read", 7, 7.5, 100)])
    assert measure(beside, alone, [(0, 5)], 9).slowdown_percent == pytest.approx(50)
    assert measure(beside, alone, [(6, 9)], 9).slowdown_percent == pytest.approx(0)

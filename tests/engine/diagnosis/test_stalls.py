"""Each kind of stall, diagnosed from a recording: a healthy run of four ranks that goes wrong in its 21st second."""

import pytest
from msgspec.structs import replace
from support.recordings import plan_for, ticks

from feedbench.engine.diagnosis import window
from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.telemetry.samples import Request

PLAN = plan_for(4, 400, hosts=2)
FAULT_S, CULPRIT = 21, 3


def alarms(change, stalled_s=20, seconds=40):
    """`change` gives each rank's sample during the stall, from the sample and the stall's age."""
    tracker, stall, told = FindingTracker(PLAN), range(FAULT_S, FAULT_S + stalled_s), []
    for tick in ticks(PLAN, seconds, stall, CULPRIT):
        for host in tick.hosts if tick.elapsed_s in stall else ():
            host.ranks = [change(rank, tick.elapsed_s - FAULT_S + 1) for rank in host.ranks]
        told += [found for found in tracker.add(tick) if found.severity != "info"]
    assert tracker.guard.broken == []
    return told


def culprit_only(change):
    return lambda rank, age_s: change(rank, age_s) if rank.rank == CULPRIT else rank


def stopped(rank, age_s):
    return rank


@culprit_only
def hung(rank, age_s):
    return replace(rank, state="io-wait", oldest_request=Request(age_s=age_s, file="/mnt/a.jpeg", blocked=True))


@culprit_only
def asleep(rank, age_s):
    return replace(rank, state="computing")


@culprit_only
def spinning(rank, age_s):
    return replace(rank, state="computing", spinning=True, cpu_s=rank.cpu_s + age_s)


@culprit_only
def flushing(rank, age_s):
    return replace(rank, state="io-wait", flushing=True)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (stopped, "straggler", "stopped by a signal"),
        (hung, "storage-hang", "/mnt/a.jpeg has not come back"),
        (asleep, "straggler", "has not reached the sync"),
        (spinning, "busy-poll", "burned CPU"),
    ],
)
def test_a_stall_gets_one_finding_that_names_its_rank_and_host(change, kind, words):
    first, *later = alarms(change)
    assert (first.kind, first.severity, first.culprits, first.evidence["hosts"]) == (kind, "critical", [3], ["node001"])
    assert words in first.summary
    assert FAULT_S + 5 < first.raised_s < FAULT_S + 15
    assert {found.id for found in later} <= {first.id}


@pytest.mark.parametrize("change", [stopped, hung, asleep, spinning])
def test_a_pause_of_a_few_seconds_is_no_stall(change):
    assert alarms(change, stalled_s=4) == []


def test_a_long_flush_is_given_two_minutes():
    assert alarms(flushing, stalled_s=100, seconds=120) == []
    assert [found.kind for found in alarms(flushing, stalled_s=130, seconds=150)][:1] == ["storage-hang"]


def test_a_finding_is_cleared_when_the_run_goes_on():
    first, *_, last = alarms(stopped, stalled_s=12)
    assert (first.state, last.state, last.id) == ("raised", "cleared", first.id)


def test_a_silent_host_is_named_in_place_of_the_stall_that_it_causes():
    tracker = FindingTracker(PLAN)
    for tick in ticks(PLAN, 40, range(FAULT_S, 41)):
        tick.hosts[1].silent_s = max(0, tick.elapsed_s - FAULT_S)
        tracker.add(tick)
    assert [(found.kind, found.culprits) for found in tracker.findings.values()] == [("host-lost", [2, 3])]


def test_a_large_runs_packed_ticks_give_the_same_findings(monkeypatch):
    told = alarms(hung)
    monkeypatch.setattr(window, "_PACKED_FROM_RANKS", 1)
    assert alarms(hung) == told != []

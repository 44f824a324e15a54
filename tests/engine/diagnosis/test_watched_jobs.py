"""How severity follows evidence in a watched job, on generated recordings of two ranks that step for 30 s first."""

import pytest

from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.plan import Plan
from feedbench.engine.plan.watched import WatchedJob
from feedbench.engine.system.cgroup import Memory
from feedbench.engine.telemetry.samples import HostLoad, HostSample, Logged, Outside, RankSample, Stack, Tick, Workers
from feedbench.workloads.units import GIB, MIB

FAULT_S = 30
IN_A_COLLECTIVE = "MainThread:\n  all_reduce (torch/distributed/distributed_c10d.py:1)"


def told(seconds, rank_at, step_at, stack="MainThread:\n  step (train.py:1)", free_at=lambda second: 20 * GIB, **plan):
    timeout_s = plan.pop("stall_timeout_s", 0)
    tracker, found = FindingTracker(Plan(watched=WatchedJob(command=("job",), **plan), stall_timeout_s=timeout_s)), []
    for second in range(1, seconds):
        # The host's network is always busy, with somebody else's traffic.
        host = HostSample(
            "a", second, [rank_at(second, 0), rank_at(second, 1)], HostLoad(net_received_bytes=second << 24)
        )
        host.memory = Memory(24 * GIB, free_at(second))
        found += tracker.add(Tick(second, "running", [host], Logged(step=step_at(second), counter=1)))
        for rank in tracker.stacks_due():
            tracker.add(Stack(rank, stack if rank else IN_A_COLLECTIVE))
    assert tracker.guard.broken == []
    return found


def rank(number, worked, cpu_s=0, private=GIB, **outside):
    return RankSample(
        number, 9, "running", read_bytes=worked * MIB, cpu_s=cpu_s, private_bytes=private, watched=Outside(**outside)
    )


def halted(second):
    return min(second, FAULT_S)


def test_a_rank_that_is_parked_while_another_waits_is_critical_within_15_s():
    first, *_ = told(50, lambda s, n: rank(n, halted(s), parked=s > FAULT_S), halted)
    assert (first.kind, first.severity, first.culprits, first.raised_s < FAULT_S + 15) == (
        "straggler",
        "critical",
        [1],
        True,
    )


@pytest.mark.parametrize("computes", [False, True])
def test_a_rank_that_sleeps_or_computes_is_a_warning_until_the_quiet_limit(computes):
    found = told(80, lambda s, n: rank(n, halted(s), cpu_s=s * n * computes, parked=not n), halted, quiet_limit_s=40)
    assert {(each.id, each.kind, *each.culprits) for each in found} == {("straggler-1", "straggler", 1)}
    assert {(each.severity, each.elapsed_s >= FAULT_S + 40) for each in found} == {
        ("warning", False),
        ("critical", True),
    }


def test_the_last_slow_reads_before_a_barrier_are_not_taken_for_decoding():
    def rank_at(second, number):
        sample = rank(number, halted(second), cpu_s=0 if number else second)
        sample.read_bytes += 50_000 * min(second, FAULT_S + 3)
        return sample

    assert {(each.kind, *each.culprits) for each in told(50, rank_at, halted)} == {("busy-poll", 1)}


def test_a_decoding_worker_that_gets_little_cpu_is_still_the_limit():
    def rank_at(second, number):
        sample = rank(number, halted(second), cpu_s=second / 10)
        sample.read_bytes += 8000 * second
        sample.workers = Workers(1, second / 10, spinning=True)
        return sample

    first, *_ = told(50, rank_at, halted)
    assert (first.kind, "the client is the limit" in first.summary) == ("flat-reads", True)


def test_compiling_is_only_information():
    found = told(
        60, lambda s, n: rank(n, halted(s), cpu_s=s * n), halted, "MainThread:\n  run (torch/_inductor/graph.py:1)"
    )
    assert {(each.severity, "compiling" in each.summary) for each in found} == {("info", True)}


def test_the_jobs_own_sockets_are_progress():
    assert told(60, lambda s, n: rank(n, halted(s), socket_bytes=s * MIB), halted) == []


def slowed(second):
    return 10 * halted(second) + max(0, second - FAULT_S)


def test_two_ranks_that_are_slow_in_turn_are_two_findings():
    def rank_at(second, number):
        late = None if second < FAULT_S else int(second < 60)
        return rank(
            number,
            slowed(second),
            activities=("computing" if late is None else "data_wait" if number == late else "sync_wait",) * 2,
        )

    raised = [each for each in told(90, rank_at, slowed) if each.state == "raised"]
    assert [(each.kind, each.culprits) for each in raised] == [("straggler", [1]), ("straggler", [0])]


@pytest.mark.parametrize(("activities", "words"), [(("data_wait",), "100% waiting for data"), ((), "cannot be told")])
def test_a_whole_job_that_slows_is_a_slowdown(activities, words):
    first, *_ = told(70, lambda s, n: rank(n, slowed(s), activities=activities), slowed)
    assert (first.kind, first.culprits, "from 10 to 1 steps" in first.summary, words in first.summary) == (
        "slowdown",
        [],
        True,
        True,
    )


def climbing(seconds, mib_per_s, free_gib, step_at, reads=lambda second: second):
    return told(
        seconds,
        lambda s, n: rank(n, reads(s), private=GIB + n * s * mib_per_s * MIB),
        step_at,
        free_at=lambda second: free_gib * GIB - second * mib_per_s * MIB,
    )


def test_a_young_climb_far_from_the_limit_is_no_leak():
    assert climbing(50, 30, 20, lambda second: second) == []


def test_a_climb_that_lasts_across_steps_is_forecast():
    first, *_ = climbing(90, 30, 20, lambda second: second)
    assert (first.kind, first.culprits) == ("memory-growth", [1])


def test_a_dataset_that_is_loaded_for_minutes_is_no_leak():
    assert climbing(300, 30, 20, lambda second: 0, reads=lambda second: 15 * second) == []


def test_a_fast_climb_is_forecast_5_s_before_the_limit():
    assert climbing(15, 200, 3, lambda second: 0)[0].evidence["time_to_limit_s"] > 5

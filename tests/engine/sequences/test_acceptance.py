"""The parts of a qualification that decide something from figures alone."""

import pytest
from msgspec.structs import replace

from feedbench.engine.jobs.datasheet import course, points
from feedbench.engine.jobs.datasheet.messages import Silence
from feedbench.engine.jobs.metrics import Caveat
from feedbench.engine.options.requirements import gather
from feedbench.engine.records.qualification import AcceleratorTrial, Brief, Qualification
from feedbench.engine.sequences.qualify import accelerators, answer, hosts, intent, outliers
from feedbench.engine.sequences.qualify.time_shares import Need, first_share_s
from feedbench.workloads.errors import Refusal
from feedbench.workloads.units import GIB


@pytest.mark.parametrize(
    ("odd", "named"),
    [([50, 52, 51], True), ([50, 99, 51], False), ([50], False), ([90, 91, 92], False), ([200, 201, 202], False)],
)
def test_only_a_host_that_is_slow_every_time_is_named(odd, named):
    trials = {"a": [100, 98, 103], "b": [97, 101, 99], "c": [102, 100, 100], "odd": odd}
    assert outliers.slow_hosts(trials) == ({"odd"} if named else set())


def test_only_what_most_others_have_in_common_is_a_difference():
    others = [{"kernel": "6.1", "mount option nconnect": "8", "memory": f"{n} GiB"} for n in (1, 2, 3)]
    assert outliers.differences({"kernel": "6.1", "memory": "4 GiB"}, others) == [
        "its mount option nconnect is not set, and the others' is 8"
    ]


def test_a_sample_of_hundreds_has_the_hosts_that_got_least_and_an_even_spread():
    names = [f"n{number}" for number in range(500)]
    shares = [dict.fromkeys(names, 100) | {"n123": 40}, dict.fromkeys(names, 7) | {"n321": 3}]
    chosen = hosts.sample(names, shares, 10)
    assert (len(set(chosen)), chosen[:2], chosen[-1]) == (10, ["n123", "n321"], "n457")


@pytest.mark.parametrize(
    ("trials", "met"),
    [
        ([(8, True)] * 3, True),
        ([(8, True), (9, True), (12, True), (13, False)], True),
        ([(8, True), (8, True), (8, True), (7, False)], None),
        ([(2, False)] * 3, False),
        ([(9, False)] * 3, None),
        ([(7, True)] * 3, None),
    ],
)
def test_eight_accelerators_are_decided_only_by_trials_that_bear_on_eight(trials, met):
    assert accelerators.outcome_of([AcceleratorTrial(count, None, None, held) for count, held in trials], 8) is met


@pytest.mark.parametrize(("left_s", "share_s"), [(5, 5), (25, 10), (30, 10), (70, 20)])
def test_a_stage_gets_more_than_its_least_only_if_the_later_ones_can_have_theirs(left_s, share_s):
    assert first_share_s([Need(10, 1), Need(20, 3)], left_s) == share_s


@pytest.mark.parametrize(("asked", "free", "most"), [(None, 1000, 105), (None, 110, 55), (20, 1000, 20)])
def test_a_requirement_raises_the_default_size_if_the_space_is_free(asked, free, most):
    required = gather(["checkpoint.llama3-8b=60s"], None)
    assert round(intent.most_bytes(asked and asked * GIB, free * GIB, required, 1) / GIB) == most


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [((True, True), "passed"), ((True, None), "inconclusive"), ((False, None), "below-threshold")],
)
def test_the_requirements_alone_decide_the_status(outcomes, status):
    required = [replace(each, met=met) for each, met in zip(gather(["iops=1", "stats=1"], None), outcomes, strict=True)]
    found = Qualification(brief=Brief("/mnt", (), (), 60, None), max_bytes=1, direct=True, requirements=required)
    assert answer.verdict(found, [Caveat("page-cache", "Of another load.", inconclusive=True)])[0] == status


def test_a_soak_tells_a_pause_from_a_drift():
    moved = [100] * 10 + [50, 0, 0, 30, 60, 60] + [90] * 14
    silences = [(0, Silence(10.5, 13.4)), (1, Silence(10.6, 13.5)), (0, Silence(25, 26.1))]
    found = course.of_soak(moved, 1000, silences, hosts=["a", "b"])
    assert (found.worst_bytes_per_s, found.worst_at_s, round(found.drift_percent)) == (0, 11, -10)
    pauses = [(each.start_unix_s, round(each.duration_s, 1), each.recovery_s, each.only_on) for each in found.pauses]
    assert pauses == [(1010.5, 3, 2.5, []), (1025, 1.1, 0, ["a"])]


def test_every_point_reads_back_as_it_is_written():
    every = [*points.whole_sheet(), points.Point("read", 4096, depth=3, host="n1", part=8, rate=10**7)]
    assert [points.parse(str(point)) for point in every] == every


@pytest.mark.parametrize(
    "text",
    ["read", "read:3K", "read:32M", "erase:4K", "files:4K", "read:4K,shared", "read:4K,x=1", "read:16M,depth=64"],
)
def test_a_wrong_point_is_refused(text):
    with pytest.raises(Refusal, match="Cannot use the point"):
        points.parse(text)

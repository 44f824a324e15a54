from itertools import accumulate, pairwise

import pytest
from support.recordings import group_for

from feedbench.engine.diagnosis.timeline import Timeline
from feedbench.engine.telemetry.samples import HostLoad, HostSample, LinkLoad, RankSample, Request, Tick


def followed(each_second, speed=None, others=0):
    """One rank reads so much in each second, and waits in a request while it reads nothing."""
    ticks, waited_s = [], 0
    for second, (amount, read) in enumerate(zip([1, *each_second], accumulate(each_second, initial=0), strict=True)):
        waited_s = 0 if amount else waited_s + 1
        waiting = Request("f", waited_s + 0.5, blocked=True) if waited_s else None
        link = LinkLoad("eth0", read + others * second, 0, speed)
        rank = RankSample(0, read_bytes=read, oldest_request=waiting)
        ticks.append(Tick(second, "training", [HostSample("n1", second, [rank], links=[link])]))
    timeline = Timeline(group_for(1, 10))
    for before, now in pairwise(ticks):
        timeline.add(before, now, 1000 + now.elapsed_s)
    return timeline


@pytest.mark.parametrize(
    ("each_second", "speed", "others", "expected"),
    [
        # The last requests came in late, or caches were dropped. Either takes the mean below 85%.
        ([99, 99, 99, 30], 100, 0, [(99, 75)]),
        ([96, 98, 0, 0, 98, 96, 97, 97], 100, 0, [(97, 100)]),
        # Storage that answers in bursts fills the link only now and then.
        ([99, 5, 5, 99, 5], 100, 0, []),
        ([80, 80, 80], 100, 0, []),
        ([9, 9, 9], 100, 90, []),
        # A virtual link's stated speed is often not its own.
        ([300, 300], 100, 0, []),
        ([99, 99], None, 0, []),
    ],
)
def test_a_link_is_full_if_our_traffic_filled_it_for_most_of_the_run(each_second, speed, others, expected):
    links = followed(each_second, speed, others).full_links()
    assert [(link.used_percent, link.time_percent) for link in links] == expected


@pytest.mark.parametrize(
    ("each_second", "usual_request_s", "expected"),
    [
        ([9, 9, 9, 0, 0, 0, 0, 0, 9, 9], 0.01, [(1002.5, 6, True)]),
        ([9, 9, 0, 0, 0], 0.01, [(1001.5, 3.5, False)]),
        ([9, 9, 9, 9], 0.01, []),
        # Every request takes seconds, and they end together.
        ([9, 0, 0, 9, 0, 0, 9], 3, []),
    ],
)
def test_an_outage_has_its_time_and_length(each_second, usual_request_s, expected):
    outages = followed(each_second).outages(usual_request_s)
    assert [(each.start_unix_s, each.duration_s, each.ended) for each in outages] == expected


def test_the_ranks_own_time_in_the_kernel_is_not_counted_again_as_the_nfs_clients():
    """Of two CPUs, the rank uses 0.9 in the kernel, and the NFS client's threads 0.1."""

    def tick(second):
        load = HostLoad(cpu_busy_s=second, cpu_total_s=2 * second, cpu_system_s=second, cpu_interrupt_s=0)
        rank = RankSample(0, read_bytes=100 * second, cpu_s=0.9 * second)
        return Tick(second, "training", [HostSample("node000", second, [rank], load, usable_cpus=2)])

    timeline = Timeline(group_for(1, 10).with_target(file_system="nfs4"))
    for second in range(1, 5):
        timeline.add(tick(second), tick(second + 1))
    cpu = timeline.cpu_of(0, 0.9, 100)
    assert (cpu.ranks_share, cpu.helpers_share, cpu.busy_share) == pytest.approx((0.45, 0.05, 0.5))

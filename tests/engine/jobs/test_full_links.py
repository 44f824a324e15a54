from itertools import accumulate, pairwise

import pytest
from feedbench.engine.jobs.full_links import FullLinks

from feedbench.engine.telemetry.samples import HostSample, LinkLoad, Tick


@pytest.mark.parametrize(
    ("each_second", "speed", "expected"),
    [
        # The last requests came in late, or caches were dropped. Either takes the mean below 85%.
        ([99, 99, 99, 30], 100, [("eth0", 99, 99, 75)]),
        ([96, 98, 0, 0, 98, 96, 97, 97], 100, [("eth0", 97, 97, 75)]),
        # Storage that answers in bursts fills the link only now and then.
        ([99, 5, 5, 99, 5], 100, []),
        ([80, 80, 80], 100, []),
        # A virtual link's stated speed is often not its own.
        ([300, 300], 100, []),
        ([99, 99], None, []),
    ],
)
def test_a_link_is_full_if_it_was_for_most_of_the_run(each_second, speed, expected):
    ticks = [
        Tick(second, "training", [HostSample("n1", second, [], links=[LinkLoad("eth0", received, 0, speed)])])
        for second, received in enumerate(accumulate(each_second, initial=0))
    ]
    links = FullLinks()
    for before, now in pairwise(ticks):
        links.add(before, now)
    assert (links.on("n1"), links.on("n2")) == (expected, [])

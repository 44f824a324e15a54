import pytest
from support.recordings import group_for

from feedbench.engine.diagnosis import laggards
from feedbench.engine.diagnosis.laggards import Spent
from feedbench.engine.telemetry.samples import ReaderLoad


def rank(number, io_wait, sync_wait, request_s):
    return Spent(number, 0.84, io_wait, sync_wait, ReaderLoad(request_s, 0.02))


def slow_ranks(plan, ranks):
    return found.ranks if (found := laggards.find(plan, ranks, steps=50)) else []


@pytest.mark.parametrize(("others_request_s", "blamed"), [(6.2, False), (0.5, True)])
@pytest.mark.parametrize(
    ("hosts", "late"),
    [
        pytest.param(1, [(0.15, 0)], id="one rank"),
        pytest.param(2, [(0.1, 0.05), (0.1, 0.05)], id="a host's ranks in turn"),
    ],
)
def test_the_last_in_a_shared_queue_is_not_a_slow_rank(hosts, late, others_request_s, blamed):
    prompt = 4 - len(late)
    ranks = [rank(number, 0.01, 0.14, others_request_s) for number in range(prompt)]
    ranks += [rank(number, *waits, 7.5) for number, waits in enumerate(late, prompt)]
    assert slow_ranks(group_for(4, 10, hosts), ranks) == (list(range(prompt, 4)) if blamed else [])


def test_a_rank_that_lacks_cpu_is_slow_though_its_requests_are_not():
    ranks = [rank(0, 0.01, 0.14, 0.5), rank(1, 0.01, 0.14, 0.5), rank(2, 0.01, 0, 0.5)]
    found = laggards.find(group_for(3, 10), ranks, steps=50)
    assert (found.ranks, found.slow_requests) == ([2], False)


def test_a_rank_that_is_nearly_as_slow_as_the_last_is_blamed_with_it():
    ranks = [rank(0, 0, 0.15, 0.5), rank(1, 0, 0.15, 0.5), rank(2, 0.15, 0, 7.5), rank(3, 0.11, 0.05, 7.5)]
    assert slow_ranks(group_for(4, 10), ranks) == [2, 3]


@pytest.mark.parametrize(
    ("slow", "endpoints", "blamed"),
    [
        pytest.param((1, 3), "ab", ([], ["b"]), id="an endpoint that both hosts use"),
        pytest.param((2, 3), "ab", (["node001"], []), id="a host that uses both endpoints"),
        pytest.param((2, 3), "abcd", (["node001"], ["c", "d"]), id="a host and the endpoints that only it uses"),
    ],
)
def test_what_the_slow_ranks_have_in_common_is_blamed(slow, endpoints, blamed):
    ranks = [rank(n, 0.15, 0, 7.5) if n in slow else rank(n, 0, 0.15, 0.5) for n in range(4)]
    found = laggards.find(group_for(4, 10, hosts=2).with_target(endpoints=tuple(endpoints)), ranks, steps=50)
    assert (found.hosts, found.endpoints) == blamed

import pytest
from support.recordings import plan_for

from feedbench.engine.diagnosis.pace import Spent, Stretch, limited_by
from feedbench.engine.telemetry.samples import ReaderLoad


def rank(number, io_wait, sync_wait, request_s):
    return Spent(number, 0.84, io_wait, sync_wait, ReaderLoad(request_s, 0.02))


@pytest.mark.parametrize(("others_request_s", "limit"), [(6.2, "storage"), (0.5, "slow-rank")])
@pytest.mark.parametrize(
    ("hosts", "late"),
    [
        pytest.param(1, [(0.15, 0)], id="one rank"),
        pytest.param(2, [(0.1, 0.05), (0.1, 0.05)], id="a host's ranks in turn"),
    ],
)
def test_the_last_in_a_shared_queue_is_not_a_slow_rank(hosts, late, others_request_s, limit):
    prompt = 4 - len(late)
    ranks = [rank(number, 0.01, 0.14, others_request_s) for number in range(prompt)]
    ranks += [rank(number, *waits, 7.5) for number, waits in enumerate(late, prompt)]
    found = limited_by(plan_for(4, 10, hosts), Stretch(ranks, 50, 60, 500_000, None))
    assert found == (limit, list(range(prompt, 4)) if limit == "slow-rank" else [])


def test_a_rank_that_lacks_cpu_is_slow_though_its_requests_are_not():
    ranks = [rank(0, 0.01, 0.14, 0.5), rank(1, 0.01, 0.14, 0.5), rank(2, 0.01, 0, 0.5)]
    assert limited_by(plan_for(3, 10), Stretch(ranks, 50, 60, 500_000, None)) == ("slow-rank", [2])


def test_a_rank_that_is_nearly_as_slow_as_the_last_is_blamed_with_it():
    ranks = [rank(0, 0, 0.15, 0.5), rank(1, 0, 0.15, 0.5), rank(2, 0.15, 0, 7.5), rank(3, 0.11, 0.05, 7.5)]
    assert limited_by(plan_for(4, 10), Stretch(ranks, 50, 60, 500_000, None)) == ("slow-rank", [2, 3])

"""Find the ranks that are slower than the rest, and the host or S3 endpoint that they have in common."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean, median
from typing import NamedTuple

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.plan.group import Group
from feedbench.engine.telemetry.evidence import Laggard
from feedbench.engine.telemetry.samples import ReaderLoad


class Spent(NamedTuple):
    """One rank's time over some stretch, as shares of it."""

    rank: int
    compute: float
    io_wait: float
    sync_wait: float
    readers: ReaderLoad | None
    # In cores.
    cpu: float = 0
    bytes_per_s: float = 0
    # The mean number of its operations that were under way.
    in_flight: float = 0

    @property
    def own_wait(self) -> float:
        return max(0, 1 - self.compute - self.sync_wait)

    @property
    def waits_on_io(self) -> bool:
        return self.io_wait > self.own_wait / 2


def find(group: Group, ranks: list[Spent], steps: float) -> Laggard | None:
    hosts = [host.name for host in group.placement.hosts for _ in range(host.ranks)]
    by_host = _grouped(ranks, lambda rank: hosts[rank] if hosts else None)
    by_endpoint = _grouped(ranks, lambda rank: group.target.endpoint_of(rank))
    groupings = [list(sets.values()) for sets in (by_endpoint, by_host) if len(sets) > 1]
    candidates: list[list[Spent]] = []
    if not group.has_au:
        candidates = [_with_slow_requests(sets) for sets in groupings]
    elif steps >= thresholds.COMPARED_STEPS:
        candidates = [_last_to_arrive(ranks), *(_waited_for(ranks, sets) for sets in groupings)]
    if not (slow := next(filter(None, candidates), None)):
        return None
    blamed, on_io = {rank.rank for rank in slow}, all(rank.waits_on_io for rank in slow)
    if on_io and len(by_endpoint) > 1:
        blamed |= _beside_them(blamed, ranks, by_endpoint)

    def sharing(sets: dict[str, list[Spent]], holds: Callable[[Iterator[bool]], bool]) -> list[str]:
        names = [name for name, peers in sets.items() if holds(rank.rank in blamed for rank in peers)]
        return names if len(names) < len(sets) else []

    endpoints = sharing(by_endpoint, all) if on_io and sharing(by_endpoint, all) == sharing(by_endpoint, any) else []
    # An endpoint is to blame, and not the host, if other ranks of that host are quick.
    whole_hosts = sharing(by_host, all) == sharing(by_host, any)
    own_hosts = sharing(by_host, any) if whole_hosts or not endpoints else []
    return Laggard(ranks=sorted(blamed), hosts=own_hosts, endpoints=endpoints, slow_requests=on_io)


def _grouped(ranks: list[Spent], name_of: Callable[[int], str | None]) -> dict[str, list[Spent]]:
    sets = defaultdict(list)
    for rank in ranks:
        if name := name_of(rank.rank):
            sets[name].append(rank)
    return sets


def _beside_them(blamed: set[int], ranks: list[Spent], by_endpoint: dict[str, list[Spent]]) -> set[int]:
    """Return the ranks on the same endpoints whose requests are slow too, though their read-ahead hides it."""
    beside = [rank for peers in by_endpoint.values() if any(each.rank in blamed for each in peers) for rank in peers]
    numbers = {rank.rank for rank in beside}
    others = [rank.readers.request_s for rank in ranks if rank.readers and rank.rank not in numbers]
    least_s = thresholds.SLOWER_REQUESTS_TIMES * median(others) if others else math.inf
    return {rank.rank for rank in beside if rank.readers and rank.readers.request_s > least_s}


def _with_slow_requests(sets: list[list[Spent]]) -> list[Spent]:
    """Return the ranks whose bytes take much longer, which is all there is to compare where none waits for another."""
    if not all(sum(rank.bytes_per_s for rank in peers) for peers in sets):
        return []
    costs = [sum(rank.in_flight for rank in peers) / sum(rank.bytes_per_s for rank in peers) for peers in sets]
    usual = sorted(costs)[(len(costs) - 1) // 2]
    return [
        rank
        for peers, cost in zip(sets, costs, strict=True)
        if cost > thresholds.STANDS_OUT_TIMES * usual
        for rank in peers
    ]


def _waited_for(ranks: list[Spent], sets: list[list[Spent]]) -> list[Spent]:
    """Return the ranks of a slow host or endpoint. They take turns at being the last, so no one of them stands out."""
    *others, worst = sorted(sets, key=lambda peers: fmean(rank.own_wait for rank in peers))
    stands_out = fmean(rank.own_wait for rank in worst) > thresholds.STANDS_OUT_TIMES * fmean(
        rank.own_wait for rank in others[-1]
    )
    return worst if stands_out and _holds_up(worst, [rank for peers in others for rank in peers]) else []


def _last_to_arrive(ranks: list[Spent]) -> list[Spent]:
    # A slow rank is the one that never waits in the sync, because it is what the sync waits for.
    most_sync = max(rank.sync_wait for rank in ranks)
    last = {rank.rank: rank.own_wait for rank in ranks if rank.sync_wait < most_sync / 4}
    # So is one that loses nearly as much time of its own, and only happens to come in a little earlier.
    nearly = min(last.values(), default=math.inf) / 2
    blamed = {*last, *(rank.rank for rank in ranks if rank.own_wait > nearly)}
    slow, rest = ([rank for rank in ranks if (rank.rank in blamed) == wanted] for wanted in (True, False))
    if not slow or len(slow) > len(ranks) / 2:
        return []
    stands_out = min(rank.own_wait for rank in slow) > thresholds.STANDS_OUT_TIMES * median(
        rank.own_wait for rank in rest
    )
    return slow if stands_out and _holds_up(slow, rest) else []


def _holds_up(slow: list[Spent], rest: list[Spent]) -> bool:
    """Say whether the rest lose their time to these ranks, for a cause that only these have."""
    if median(rank.sync_wait for rank in rest) <= thresholds.HELD_UP_SHARE * median(1 - rank.compute for rank in rest):
        return False
    # At saturated storage, one rank may be last in the queue at every step. Its requests are no slower for that.
    theirs, others = ([rank.readers.request_s for rank in peers if rank.readers] for peers in (slow, rest))
    if theirs and others and all(rank.waits_on_io for rank in slow):
        return median(theirs) > thresholds.SLOWER_REQUESTS_TIMES * median(others)
    return True

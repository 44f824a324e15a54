"""Gather the evidence of a stretch of work from how its ranks spent it, for a live run and a whole one alike."""

from itertools import islice
from typing import NamedTuple

from feedbench.engine.diagnosis import laggards, thresholds
from feedbench.engine.diagnosis.laggards import Spent
from feedbench.engine.diagnosis.timeline import Timeline
from feedbench.engine.plan.group import Group
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.evidence import Evidence, HostCpu


class Stretch(NamedTuple):
    seconds: float
    ranks: list[Spent]
    steps: float = 0
    au_percent: float | None = None
    # `Evidence` explains these four.
    target_share: float | None = None
    lacks_threads: bool = False
    paces_itself: bool = False
    cached_percent: float | None = None
    retries: float = 0


def share_of_target(group: Group, au_percent: float | None) -> float | None:
    """Return an AU as a share of its target. A run with no compute time has none."""
    return (au_percent or 0) / (group.au_threshold_percent or thresholds.USUAL_TARGET_PERCENT) if group.step_s else None


def evidence_of(group: Group, stretch: Stretch, timeline: Timeline) -> Evidence:
    ranks = stretch.ranks
    return Evidence(
        seconds=stretch.seconds,
        bytes_per_s=sum(rank.bytes_per_s for rank in ranks),
        target_share=stretch.target_share,
        lacks_threads=stretch.lacks_threads,
        paces_itself=stretch.paces_itself,
        through_node_cache=bool(group.cache_dir),
        cached_percent=stretch.cached_percent,
        in_memory=group.target.in_memory,
        on_fuse=mounts.is_fuse(group.target.file_system),
        waits_for_requests=sum(rank.io_wait for rank in ranks) > sum(rank.own_wait for rank in ranks) / 2,
        request_cpu_share=_request_cpu_share(ranks),
        shares_threads=any(rank.readers and rank.readers.requests_a_thread > 1 for rank in ranks),
        cpu=_busiest_host(group, ranks, timeline),
        full_links=timeline.full_links(),
        laggard=laggards.find(group, ranks, stretch.steps),
    )


def _request_cpu_share(ranks: list[Spent]) -> float | None:
    if not (loads := [rank.readers for rank in ranks if rank.readers]):
        in_flight = sum(rank.in_flight for rank in ranks)
        return sum(rank.cpu for rank in ranks) / in_flight if in_flight else None
    request_s = sum(load.request_s / load.requests_a_thread for load in loads)
    return sum(load.wanted_cpu_s for load in loads) / request_s if request_s else None


def _busiest_host(group: Group, ranks: list[Spent], timeline: Timeline) -> HostCpu | None:
    left = iter(ranks)
    sets = [list(islice(left, count)) for count in group.placement.ranks_per_host]
    hosts = (
        timeline.cpu_of(nth, sum(rank.cpu for rank in peers), sum(rank.bytes_per_s for rank in peers))
        for nth, peers in enumerate(sets)
    )
    return max(filter(None, hosts), key=lambda cpu: cpu.ranks_share + (cpu.helpers_share or 0), default=None)

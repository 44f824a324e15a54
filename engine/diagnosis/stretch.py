"""Gather the evidence of a stretch of work from how its ranks spent it, for a live run and a whole one alike."""

from itertools import islice
from typing import NamedTuple

from feedbench.engine.diagnosis import laggards
from feedbench.engine.diagnosis.laggards import Spent
from feedbench.engine.diagnosis.timeline import Timeline
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.evidence import Evidence, HostCpu
from feedbench.workloads.plan import OwnPlan

# A run with metric.au=0 passes whatever happens, but has not kept up for that.
_USUAL_TARGET_PERCENT = 90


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


def share_of_target(plan: OwnPlan, au_percent: float | None) -> float | None:
    """Return an AU as a share of its target. A run with no compute time has none."""
    return (au_percent or 0) / (plan.au_threshold_percent or _USUAL_TARGET_PERCENT) if plan.step_s else None


def evidence_of(plan: OwnPlan, stretch: Stretch, timeline: Timeline) -> Evidence:
    ranks = stretch.ranks
    return Evidence(
        seconds=stretch.seconds,
        bytes_per_s=sum(rank.bytes_per_s for rank in ranks),
        target_share=stretch.target_share,
        lacks_threads=stretch.lacks_threads,
        paces_itself=stretch.paces_itself,
        through_node_cache=bool(plan.cache_dir),
        cached_percent=stretch.cached_percent,
        in_memory=plan.file_system in mounts.IN_MEMORY,
        on_fuse=mounts.is_fuse(plan.file_system),
        waits_for_requests=sum(rank.io_wait for rank in ranks) > sum(rank.own_wait for rank in ranks) / 2,
        request_cpu_share=_request_cpu_share(ranks),
        shares_threads=any(rank.readers and rank.readers.requests_a_thread > 1 for rank in ranks),
        cpu=_busiest_host(plan, ranks, timeline),
        full_links=timeline.full_links(),
        laggard=laggards.find(plan, ranks, stretch.steps),
    )


def _request_cpu_share(ranks: list[Spent]) -> float | None:
    if not (loads := [rank.readers for rank in ranks if rank.readers]):
        in_flight = sum(rank.in_flight for rank in ranks)
        return sum(rank.cpu for rank in ranks) / in_flight if in_flight else None
    request_s = sum(load.request_s / load.requests_a_thread for load in loads)
    return sum(load.wanted_cpu_s for load in loads) / request_s if request_s else None


def _busiest_host(plan: OwnPlan, ranks: list[Spent], timeline: Timeline) -> HostCpu | None:
    left = iter(ranks)
    groups = [list(islice(left, count)) for count in plan.ranks_per_host]
    hosts = (
        timeline.cpu_of(nth, sum(rank.cpu for rank in group), sum(rank.bytes_per_s for rank in group))
        for nth, group in enumerate(groups)
    )
    return max(filter(None, hosts), key=lambda cpu: cpu.ranks_share + (cpu.helpers_share or 0), default=None)

"""What is running out: memory, disk space, and room in a node-local cache."""

import math
from collections.abc import Sequence
from itertools import pairwise

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.kept_tick import Footprint, KeptTick
from feedbench.engine.diagnosis.observation import CacheGrowth, DiskSpace, Grounds, MemoryGrowth, Observation
from feedbench.engine.diagnosis.span import Span
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.telemetry.finding import name_ranks
from feedbench.engine.telemetry.samples import HostSample, Space
from feedbench.workloads import units


def memory(window: Window) -> Observation[Grounds] | None:
    # Our own ranks grow only while they start.
    ticks = [tick for tick in window.ticks if tick.phase != "starting"]
    trend = [tick for tick in window.trend if tick.phase != "starting"]
    stepping = len(trend) > thresholds.LASTING_WITH_STEPS_POINTS and 0 < (
        trend[-thresholds.LASTING_WITH_STEPS_POINTS - 1].step or 0
    ) < (trend[-1].step or 0)
    lasting = (
        trend,
        thresholds.LASTING_WITH_STEPS_POINTS if stepping else thresholds.LASTING_POINTS,
        thresholds.HORIZON_S,
    )
    for history, points, horizon_s in (lasting, *((ticks, *climb) for climb in reversed(thresholds.YOUNG_CLIMBS))):
        if len(history) <= points:
            continue
        for host in window.now.hosts:
            if found := _growth(history[-points - 1 :], host, horizon_s):
                return found
    return None


def _growth(ticks: Sequence[KeptTick], host: HostSample, horizon_s: float) -> Observation[Grounds] | None:
    private, mapped, _ = zip(*(tick.footprints.get(host.host) or Footprint() for tick in ticks), strict=True)
    grown = private[-1] - private[0]
    if not host.memory or grown < thresholds.LEAST_GROWTH_BYTES * (2 if horizon_s == thresholds.HORIZON_S else 1):
        return None
    rises = [after - before > grown / len(ticks) / 4 for before, after in pairwise(private)]
    # Loading libraries and starting workers also climb for a while, and then end.
    if sum(rises) < 0.8 * len(rises) or not any(rises[-2:]) or mapped[-1] - mapped[0] > grown / 10:
        return None
    rate, limit = grown / max(ticks[-1].elapsed_s - ticks[0].elapsed_s, 1e-3), host.memory
    if (left_s := limit.free_bytes / rate) > horizon_s:
        return None
    span, here = Span(ticks[0].whole(), ticks[-1].whole()), {rank.rank for rank in host.ranks}
    read = sum(value for rank, value in span.by_rank(lambda rank: rank.read_bytes).items() if rank in here)
    # Between steps, memory that grows as fast as the reads is a dataset being loaded, which ends when the dataset does.
    if horizon_s == thresholds.HORIZON_S and ticks[0].step == ticks[-1].step and 0.7 < rate / (read or math.inf) < 1.5:
        return None
    rates = {rank: value for rank, value in span.by_rank(lambda rank: rank.private_bytes).items() if rank in here}
    fastest = max(rates.values())
    culprits = [rank for rank, value in rates.items() if value >= fastest / 4]
    whose = "its cgroup's" if limit.cgroup else f"{host.host}'s"
    return Observation(
        kind="memory-growth",
        severity="critical" if left_s < thresholds.URGENT_S else "warning",
        summary=f"The memory of {name_ranks(culprits)} grows by {units.rate(rate)}, and will reach {whose} limit "
        f"of {units.size(limit.limit_bytes)} in {units.duration(left_s)}.",
        advice="Look for a list, an index or a cache that grows with the dataset or with the steps.",
        ranks=sorted(here),
        culprits=culprits,
        evidence=MemoryGrowth(
            growth_bytes_per_s=round(rate), time_to_limit_s=round(left_s, 1), private_bytes=private[-1], limit=limit
        ),
    )


def disk(window: Window) -> Observation[Grounds] | None:
    for host in window.now.hosts:
        for space in host.spaces:
            if problem := _space_problem(window, host.host, space):
                return Observation(
                    kind="disk-full",
                    severity="critical" if space.free_bytes < thresholds.FULL_BYTES else "warning",
                    summary=f"The file system of {space.path} on {host.host} {problem}.",
                    advice="Free space there, or write elsewhere.",
                    ranks=[rank.rank for rank in host.ranks],
                    evidence=DiskSpace(space=space),
                )
    return None


def _space_problem(window: Window, name: str, space: Space) -> str | None:
    free = units.size(space.free_bytes)
    if group := next((group for group in window.plan.groups if space.path == group.data_folder), None):
        left = (group.lacking_bytes or 0) - sum(rank.written_bytes or 0 for rank in window.now.ranks)
        return f"has {free} free, and {units.size(left)} is still to be written" if left > space.free_bytes else None
    if space.free_bytes < thresholds.FULL_BYTES or space.free_inodes == 0:
        return "is full" if space.free_bytes < thresholds.FULL_BYTES else "has no inodes left"
    seen = [
        (tick.elapsed_s, other.free_bytes)
        for tick in list(window.ticks)[-thresholds.FILLING_TICKS - 1 :]
        for host in tick.hosts
        for other in host.spaces
        if (host.host, other.path) == (name, space.path)
    ]
    falls = sum(after < before for (_, before), (_, after) in pairwise(seen))
    used, seconds = seen[0][1] - space.free_bytes, seen[-1][0] - seen[0][0]
    if falls < 2 or used <= 0 or seconds <= 0:
        return None
    rate = used / seconds
    left_s = space.free_bytes / rate
    return (
        f"has {free} free, which at {units.rate(rate)} lasts {units.duration(left_s)}"
        if left_s < thresholds.FILLING_S
        else None
    )


def cache(window: Window) -> Observation[Grounds] | None:
    job, ended = window.plan.subject, window.now.phase == "ending"
    if not job.cache_bytes:
        return None
    for host in window.now.hosts:
        scan = host.cache
        if not scan or scan.used_bytes <= job.cache_bytes * (1 if ended else thresholds.CACHE_SLACK_TIMES):
            continue
        first = next(h.cache for tick in window.ticks for h in tick.hosts if h.host == host.host and h.cache)
        rate = (scan.used_bytes - first.used_bytes) / (scan.clock_s - first.clock_s) if scan != first else None
        summary = f"The cache in {job.cache_dir} {'was left with' if ended else 'holds'} {units.size(scan.used_bytes)}"
        summary += f", over its limit of {units.size(job.cache_bytes)}"
        summary += f", and grows by {units.rate(rate)}" if rate and rate > 0 and not ended else ""
        advice = "Check that the job was given the same limit, and that it has the cache to itself."
        if scan.orphaned_shards:
            summary += f"; {units.counted(scan.orphaned_shards, 'shard')} ({units.size(scan.orphaned_bytes)}) "
            summary += f"{'has' if scan.orphaned_shards == 1 else 'have'} a reader count but no reader"
            advice = "A count that a dead reader left is never lowered. Clear the cache once no job uses it."
        ranks = [rank.rank for rank in host.ranks]
        return Observation(
            kind="cache-overflow",
            severity="warning",
            summary=f"{summary}.",
            advice=advice,
            ranks=ranks,
            evidence=CacheGrowth(scan=scan, limit_bytes=job.cache_bytes, growth_bytes_per_s=rate),
        )
    return None

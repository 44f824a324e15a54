"""Judge whether a run's reads were cold: whether they came from the storage, and not from a cache on the client.

They count as cold when the page cache is shown not to have answered them, and the file system either has no cache of
its own or that was gone round. The hosts' link and disk counters can confirm what nothing else shows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from feedbench.engine.diagnosis import cached_reads
from feedbench.engine.diagnosis.thresholds import MOST_CACHED_PERCENT
from feedbench.engine.jobs.metrics import Caveat, ColdBy, ReadingMetrics
from feedbench.engine.plan.group import Group
from feedbench.engine.storage.own_caches import OwnCache, own_cache
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import HostSample, RankSample, Tick, from_server, total_use
from feedbench.workloads.units import MIB

# The rules ask for five times the memory, and an epoch leaves out the files that do not fill a step.
_TIMES_MEMORY = 4.9
# Traffic confirms the reads if it is between these multiples of them. Far more than that is somebody else's.
_CONFIRMING = 1 - MOST_CACHED_PERCENT / 100, 2
# Any host receives this much by chance.
_LEAST_CONFIRMED_BYTES = 32 * MIB


class Coldness(NamedTuple):
    cached_percent: float | None = None
    cold_by: ColdBy | None = None
    caveat: Caveat | None = None


def judge(group: Group, figures: ReadingMetrics, finished: Sequence[Finished], last: Tick | None) -> Coldness:
    """Say how cold the reads were. `finished` is empty for a run of which only the last tick is known."""
    ranks: Sequence[Finished | RankSample] = finished or (last.ranks if last else [])
    read = sum(rank.read_bytes or 0 for rank in ranks) - sum(rank.shared_bytes for rank in finished)
    if not last or not read or (group.shares_page_cache and not finished):
        return Coldness()
    counts = [rank.fetched_bytes for rank in ranks]
    fetched = None if None in counts else sum(filter(None, counts))
    percent = cached_reads.cached_percent(group, read, fetched, from_server(last))
    use = total_use(rank.cache for rank in ranks)

    if use and (hits := 100 * (1 - use.fetched_bytes / read)) > MOST_CACHED_PERCENT:
        text = f"The node-local cache answered {hits:.0f}% of the reads. To measure the storage, leave --cache-dir out."
        return Coldness(caveat=Caveat("node-cache", text, inconclusive=True))
    if group.target.in_memory:
        text = f"The folder is on {group.target.file_system}, which is memory."
        return Coldness(percent, caveat=Caveat("page-cache", f"{text} The figures say nothing of any disk or server."))
    if not group.target.backend.has_page_cache:
        return Coldness(percent)
    if found := cached_reads.observe(group, percent):
        return Coldness(
            percent, caveat=Caveat("page-cache", f"{found[0].summary} {found[0].advice}", inconclusive=True)
        )

    method = _method(group, figures, read)
    if percent is None and (gap := _gap(group, method, finished)) and not all(_confirms(group, h) for h in last.hosts):
        text = f"The reads cannot be shown to have come from the storage: {gap}. {cached_reads.remedy(group)}"
        return Coldness(caveat=Caveat("maybe-cached", text, inconclusive=True))
    return Coldness(percent, method)


def _method(group: Group, figures: ReadingMetrics, read: int) -> ColdBy | None:
    """Return the strongest of the ways in which this run was kept cold."""
    direct_is_cached = any((check.name, check.outcome) == ("direct-io", "warning") for check in group.checks)
    drops = figures.cache_drops or []
    ways: dict[ColdBy, object] = {
        "direct": group.target.reads_direct and not (direct_is_cached and group.target.evicts),
        "drop-caches": drops and not any(host.error for host in drops),
        "evict": group.target.evicts,
        "size": _is_too_large(group, read),
    }
    return next((way for way, used in ways.items() if used), None)


def _is_too_large(group: Group, read: int) -> bool:
    return group.distinct_bytes(read) >= _TIMES_MEMORY * group.placement.memory_bytes > 0


def _gap(group: Group, method: ColdBy | None, finished: Sequence[Finished]) -> str | None:
    """Say what is missing from the evidence, on a file system whose reads the kernel does not count."""
    cache, read = own_cache(group.target), sum(rank.read_bytes for rank in finished)
    if cache is OwnCache.ALWAYS_USED:
        return f"{group.target.file_system} has a cache of its own that may answer even direct I/O"
    if _is_too_large(group, read):
        return None
    if cache is OwnCache.BYPASSED_BY_DIRECT_IO and method != "direct":
        return f"{group.target.file_system} has a cache of its own, which only direct I/O goes round"
    # After a drop, only the first reading of each byte is cold.
    dropped = method == "drop-caches" and not group.planned_s
    tried = any((check.name, check.outcome) == ("cold-reads", "ok") for check in group.checks)
    if not (dropped or tried):
        return (
            f"the page cache may have answered them, and on {group.target.file_system} the kernel does not count that"
        )
    stuck = [rank.stuck_percent for rank in finished if rank.stuck_percent is not None]
    if stuck and (percent := sum(stuck) / len(stuck)) > MOST_CACHED_PERCENT:
        return f"{percent:.0f}% of the files that were tried could not be evicted from the page cache"
    return None


def _confirms(group: Group, host: HostSample) -> bool:
    """Say whether about as much came in over the host's links, or from a ZFS pool's disks, as its ranks read."""
    if group.has_neighbours:
        return False
    read, written = (sum(getattr(rank, name) or 0 for rank in host.ranks) for name in ("read_bytes", "written_bytes"))
    # On loopback, what was written is received too.
    arrived = sum(max(0, link.received_bytes - written * (link.name == "lo")) for link in host.links)
    if group.target.file_system == "zfs":
        arrived = host.load.disk_read_bytes or 0
    return read >= _LEAST_CONFIRMED_BYTES and _CONFIRMING[0] * read <= arrived <= _CONFIRMING[1] * read
